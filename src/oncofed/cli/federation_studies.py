"""A coordinator's commands for its studies: to train, inspect and evaluate, and to follow them."""

import json
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from oncofed.base.errors import missing_extra
from oncofed.base.events import log
from oncofed.base.files import absolute
from oncofed.base.progress import announce, say
from oncofed.base.wording import duration, listed
from oncofed.cli.arguments import AUTO_DEFAULTS, Config, Json, Out
from oncofed.cli.flags import command_with
from oncofed.cli.terminal import run_and_show
from oncofed.deploy.desk import HELD, REFUSED
from oncofed.deploy.real_study import study_for_sites, without_local_settings
from oncofed.deploy.settings import SITE_SETTINGS
from oncofed.privacy.settings import PrivacySettings
from oncofed.study.analyses import AnalysisSettings, UnitSettings
from oncofed.study.given import GivenSettings, given_settings
from oncofed.study.schema import ENCODER_SETTINGS, NEEDS_POOLING, Study
from oncofed.study.settings import Particulars

if TYPE_CHECKING:
    from oncofed.deploy.flare.home import CoordinatorFolder
    from oncofed.deploy.flare.mail import MailLink
    from oncofed.deploy.flare.register import Register
    from oncofed.deploy.real_inspection import Inspection
    from oncofed.runs.folder import RunFolder

Federation = Annotated[Path, typer.Argument(metavar="FEDERATION", help="The coordinator's folder.")]
Without = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Leave this site out. Repeatable.")
]
REAL_DEFAULTS = AUTO_DEFAULTS | {
    "epsilon": "3",
    "secure_aggregation": "true, with three sites or more",
    "rounds": "0 (exact: 10)",
    "test_share": "0.3 (exact: 0.2)",
    "on_bad_update": "skip",
}
_OF_THE_QUESTION = {"label_column", "positive", "negative", "exclude", "where"}
_NOT_THE_COORDINATORS = {*SITE_SETTINGS, *NEEDS_POOLING, "device", "fast_layers"} - _OF_THE_QUESTION
_OF_ANY_STUDY = {*PrivacySettings.model_fields, *Particulars.model_fields} - {"clip_norm"}
_OF_AN_INSPECTION = _OF_ANY_STUDY - {"allow_few_patients"} | {
    *ENCODER_SETTINGS,
    "classes",
    *_OF_THE_QUESTION,
}
_VERDICTS = {
    "agrees": "agrees",
    "unclear": "too little to tell",
    "reversed": "LABELS SEEM SWAPPED",
    "foreign": "FEATURES SEEM OF ANOTHER ENCODER",
}


def add_commands(app: typer.Typer, panel: str) -> None:
    register = partial(command_with, app, Study, defaults=REAL_DEFAULTS, rich_help_panel=panel)
    example = "Example: oncofed federation"
    app.command(rich_help_panel=panel, epilog=f"{example} status fed")(status)
    register(
        only=_OF_AN_INSPECTION, common="classes exact epsilon", epilog=f"{example} inspect fed"
    )(inspect)
    register(
        only=Study.model_fields.keys() - _NOT_THE_COORDINATORS,
        common="classes label_column where model exact epsilon folds baselines test_only title",
        epilog=f"{example} train fed --folds 5 --baselines --out runs/first",
    )(train)
    register(
        only=_OF_ANY_STUDY | {*AnalysisSettings.model_fields, *UnitSettings.model_fields},
        common="exact epsilon subgroup",
        epilog=f"{example} evaluate fed runs/first",
    )(evaluate)


def needs_flare() -> None:
    if not find_spec("nvflare"):
        raise missing_extra("oncofed federation", "flare")


def coordinator_folder(folder: Path) -> "CoordinatorFolder":
    needs_flare()
    from oncofed.deploy.flare.home import CoordinatorFolder

    return CoordinatorFolder(absolute(folder))


def _taking_part(home: "CoordinatorFolder", without: Collection[str]) -> list[str]:
    for name in without:
        home.check_known(name)
    return [site for site in home.members if site not in without]


@contextmanager
def _connected(
    home: "CoordinatorFolder", without: list[str]
) -> Iterator[tuple["MailLink", "Register"]]:
    """Yields the way to the sites, which only one study at a time may have."""
    from oncofed.deploy.flare.engine import only_one
    from oncofed.deploy.flare.mail import MailLink
    from oncofed.deploy.flare.register import Register

    if home.members and not home.status():
        log.warning(f"The server is not running. Start it: oncofed federation serve {home.path}")
    with only_one(home.path, "train"):
        yield MailLink(home, without=without), Register(home, without)


def train(
    folder: Federation,
    out: Out,
    config: Config = None,
    without: Without = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Train a study on the member sites, privately unless --exact. Run it again to resume."""
    given, home = given_settings(config, settings, for_real_sites=True), coordinator_folder(folder)
    from oncofed.runs.folder import RunFolder
    from oncofed.runs.partition import check_are_sites

    run, sites = RunFolder(absolute(out)), _taking_part(home, without or [])
    given = run.with_proposed_recipe(given)
    testers, begun = (
        given.without(PrivacySettings.model_fields).study().test_only,
        run.definition("federation"),
    )
    if not begun:
        check_are_sites(testers, sites)
    trainers = [site for site in sites if site not in testers]
    study = without_local_settings(study_for_sites(given, len(trainers), begun), begun)
    if (done := begun and run.finished(study)) and (late := set(trainers) - done.sites.keys()):
        announce(
            f"{listed(sorted(late))} took no part in this finished run. To train with them too: "
            f"oncofed federation train {folder} --config {out / 'study.toml'} --out NEW"
        )
    from oncofed.deploy.real_sites import train_on_real_sites
    from oncofed.report import draw_report
    from oncofed.tracking import tracked

    with _connected(home, without or []) as (link, desk):
        work = partial(train_on_real_sites, study, run, link, draw_report, desk=desk)
        run_and_show(lambda: tracked(work, given, run).stored(), out, as_json)


def inspect(
    folder: Federation,
    config: Config = None,
    without: Without = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Show each site's cohort, and whether the sites' data agree. Private unless --exact."""
    given, home = given_settings(config, settings, for_real_sites=True), coordinator_folder(folder)
    values = {name: value for name, value in given.values.items() if name in _OF_AN_INSPECTION}
    if values.get("pooling") == "lesions":  # whose finder would be training
        del values["pooling"]
    asked = GivenSettings(values | {"rounds": 0, "batchnorm": "frozen"}, given.files)
    study = without_local_settings(study_for_sites(asked, len(_taking_part(home, without or []))))
    from oncofed.deploy.real_inspection import inspect_sites

    with _connected(home, without or []) as (link, desk):
        inspection = inspect_sites(study, place := _next_inspection(home), link, desk)
    if as_json:
        print(json.dumps(inspection.stored(), indent=2))
    else:
        _show_inspection(inspection)
        print(f"This is stored in {place.path}.")


def _next_inspection(home: "CoordinatorFolder") -> "RunFolder":
    """Returns the folder of the inspection that was cut short, or else a new one."""
    from oncofed.deploy.real_inspection import INSPECTION
    from oncofed.runs.folder import RunFolder

    folders = (home.path / "inspections" / f"inspection-{n}" for n in count(1))
    return RunFolder(next(folder for folder in folders if not (folder / INSPECTION).exists()))


def _show_inspection(inspection: "Inspection") -> None:
    from oncofed.cli.tables import show_table
    from oncofed.report.table import Table

    sites = inspection.sites
    rows: list[list[Any]] = [
        [name, sum(site.counts.values()), *site.counts.values(), _VERDICTS[site.agreement]]
        for name, site in sites.items()
    ]
    totals = [sum(column) for column in zip(*(row[1:-1] for row in rows), strict=True)]
    header = ["Site", f"{inspection.noun.title()}s", *next(iter(sites.values())).counts]
    print()
    show_table(Table([*header, "Against the other sites"], [*rows, ["All", *totals, ""]]))
    if inspection.epsilon:
        say(f"These counts have noise. Each site has spent ε = {inspection.epsilon:g}.")
    if inspection.features:
        say(f"The slides have {inspection.features}.")
    print()
    for alarm in inspection.alarms or ["No site was found to disagree with the others."]:
        say(alarm)
    if inspection.epsilon and any(site.agreement == "unclear" for site in sites.values()):
        say(
            "The noise can hide swapped labels. Each site made the check without noise too, and "
            "`join` has warned there if it failed: ask the sites with too little to tell."
        )


def evaluate(
    folder: Federation,
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a finished run.")],
    site: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A site to test at. Repeatable. Default: all that did not train it.",
        ),
    ] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Test a finished model at sites that did not train it, privately unless --exact."""
    home = coordinator_folder(folder)
    from oncofed.deploy.flare.register import Register
    from oncofed.deploy.real_evaluation import evaluate_at_sites, study_to_evaluate
    from oncofed.deploy.sharing import share_results
    from oncofed.report import draw_report
    from oncofed.runs.folder import RunFolder

    (finished := RunFolder(absolute(run))).refuse_several_outcomes()
    sites = Register(home).testers_for(finished, site or [])
    study = study_to_evaluate(finished, settings, len(sites))
    with _connected(home, []) as (link, desk):
        results = evaluate_at_sites(study, finished, sites, link, draw_report, desk)
        share_results(finished, link)
    run_and_show(results.stored, Path(results.folder), as_json)


def status(folder: Federation, as_json: Json = False) -> None:
    """Show the sites, when each was last seen, and how far each study has come."""
    home = coordinator_folder(folder)
    from oncofed.deploy.flare.invitations import invited
    from oncofed.deploy.flare.register import Register

    record, server, last_seen = home.record, home.status(), home.last_seen
    sites = dict.fromkeys(record["sites"], "not connected")
    if server:
        sites |= dict.fromkeys(set(server["connected"]) & sites.keys(), "connecting")
        sites |= dict.fromkeys(server["ready"], "connected")
    sites |= dict.fromkeys(record["removed"], "removed")
    for name, expires in invited(home).items():
        sites[name] = "invited" if expires > time.time() else "invited, but that has expired"
    address, studies = f"{record['host']}:{record['port']}", Register(home).studies()
    if as_json:
        listing = [
            study.model_dump(include={"name", "aim", "title", "folder", "awaited"})
            | {"sites": list(study.sites), "stage": study.state}
            for study in studies
        ]
        seen = {
            name: datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
            for name, at in last_seen.items()
        }
        whole = {"address": address, "serving": bool(server), "sites": sites}
        print(json.dumps(whole | {"last_seen": seen, "studies": listing}, indent=2))
        return
    print(f"The server at {address} is {'running' if server else 'not running'}.")
    print("Sites:" if sites else f"No site is invited yet: oncofed federation invite {folder} NAME")
    for name, state in sites.items():
        is_away = name in record["sites"] and state != "connected"
        print(f"  {name}: {state}{f', {_when_seen(last_seen.get(name))}' if is_away else ''}")
    print("Studies:" if studies else "No study has been proposed yet.")
    for study in studies:
        link = {HELD: " at", REFUSED: " by"}.get(study.stage, ", waiting for")
        awaited = f"{link} {listed(study.awaited)}" if study.awaited else ""
        title = f' "{study.title}"' if study.title else ""
        say(f"  {study.name}{title} ({study.aim}): {study.state}{awaited}")


def _when_seen(at: float | None) -> str:
    if at is None:
        return "never seen"
    ago = duration(max(time.time() - at, 1))
    return f"last seen {ago} ago, at {datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"
