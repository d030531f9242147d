"""A coordinator's commands for its studies: to train, inspect and evaluate, and to follow them."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from oncofed.base.events import log
from oncofed.base.files import absolute
from oncofed.base.progress import announce, say
from oncofed.base.wording import listed
from oncofed.cli.arguments import Config, Json, Out
from oncofed.cli.flags import command_with
from oncofed.cli.terminal import run_and_show
from oncofed.deploy.flare import needs_flare
from oncofed.deploy.offered import OF_AN_EVALUATION, OF_AN_INSPECTION, OF_TRAINING, REAL_DEFAULTS
from oncofed.deploy.real_study import study_for_sites, without_local_settings
from oncofed.privacy.settings import PrivacySettings
from oncofed.study.given import GivenSettings, given_settings
from oncofed.study.schema import Study

if TYPE_CHECKING:
    from oncofed.deploy.flare.home import CoordinatorFolder
    from oncofed.deploy.flare.mail import MailLink
    from oncofed.deploy.flare.register import Register
    from oncofed.deploy.inspection_record import Inspection

Federation = Annotated[Path, typer.Argument(metavar="FEDERATION", help="The coordinator's folder.")]
Without = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Leave this site out. Repeatable.")
]


def add_commands(app: typer.Typer, panel: str) -> None:
    register = partial(command_with, app, Study, defaults=REAL_DEFAULTS, rich_help_panel=panel)
    example = "Example: oncofed federation"
    app.command(rich_help_panel=panel, epilog=f"{example} status fed")(status)
    register(
        only=OF_AN_INSPECTION, common="classes exact epsilon", epilog=f"{example} inspect fed"
    )(inspect)
    register(
        only=OF_TRAINING,
        common="classes label_column where model exact epsilon folds baselines test_only title",
        epilog=f"{example} train fed --folds 5 --baselines --out runs/first",
    )(train)
    register(
        only=OF_AN_EVALUATION,
        common="exact epsilon subgroup",
        epilog=f"{example} evaluate fed runs/first",
    )(evaluate)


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
    values = {name: value for name, value in given.values.items() if name in OF_AN_INSPECTION}
    if values.get("pooling") == "lesions":  # whose finder would be training
        del values["pooling"]
    asked = GivenSettings(values | {"rounds": 0, "batchnorm": "frozen"}, given.files)
    study = without_local_settings(study_for_sites(asked, len(_taking_part(home, without or []))))
    from oncofed.deploy.inspection_record import next_inspection
    from oncofed.deploy.real_inspection import inspect_sites

    with _connected(home, without or []) as (link, desk):
        inspection = inspect_sites(study, place := next_inspection(home.path), link, desk)
    if as_json:
        print(json.dumps(inspection.stored(), indent=2))
    else:
        _show_inspection(inspection)
        print(f"This is stored in {place.path}.")


def _show_inspection(inspection: "Inspection") -> None:
    from oncofed.cli.tables import show_table

    print()
    show_table(inspection.table)
    for note in inspection.notes:
        say(note)
    print()
    for finding in inspection.findings:
        say(finding)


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
    from oncofed.deploy.flare.status import status_of

    now = status_of(home)
    if as_json:
        listing = [
            study.model_dump(include={"name", "aim", "title", "folder", "awaited"})
            | {"sites": list(study.sites), "stage": study.state}
            for study in now.studies
        ]
        seen = {
            name: datetime.fromtimestamp(site.last_seen, UTC).isoformat(timespec="seconds")
            for name, site in now.sites.items()
            if site.last_seen
        }
        states = {name: site.state for name, site in now.sites.items()}
        whole = {"address": now.address, "serving": now.is_serving, "sites": states}
        print(json.dumps(whole | {"last_seen": seen, "studies": listing}, indent=2))
        return
    print(f"The server at {now.address} is {'running' if now.is_serving else 'not running'}.")
    first_step = f"No site is invited yet: oncofed federation invite {folder} NAME"
    print("Sites:" if now.sites else first_step)
    for name, site in now.sites.items():
        print(f"  {name}: {', '.join(filter(None, [site.state, site.when_seen]))}")
    print("Studies:" if now.studies else "No study has been proposed yet.")
    for study in now.studies:
        title = f' "{study.title}"' if study.title else ""
        say(f"  {study.name}{title} ({study.aim_in_words}): {study.state_with_sites}")
