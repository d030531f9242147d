"""A whole federation on this machine: real certificates, a real server, a process for each site."""

import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from oncofed.algorithms.registry import SHIPPED
from oncofed.base.errors import OncofedError
from oncofed.base.files import write_csv, write_text
from oncofed.base.process import PARENT
from oncofed.base.progress import announce, hushed
from oncofed.base.seeds import derive
from oncofed.data.settings import ALL_CLASSES, OF_SURVIVAL
from oncofed.data.sources.detect import read_source
from oncofed.data.sources.labels import plain
from oncofed.data.survey import Survey
from oncofed.data.tables.categories import category_of
from oncofed.deploy.delivery import score_pending
from oncofed.deploy.desk import Desk
from oncofed.deploy.flare import engine, identities
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.deploy.flare.mail import MailLink
from oncofed.deploy.guards.review import Proposals
from oncofed.deploy.question import Question
from oncofed.deploy.real_study import columns_read_by, study_for_sites
from oncofed.deploy.settings import RESERVED, SiteSettings, check_is_embedded
from oncofed.privacy.identity import KeyRoster, Keys
from oncofed.privacy.settings import (
    FEWEST_SITES,
    SMALLEST_GROUP,
    PrivacySettings,
    check_enough_sites,
)
from oncofed.runs.folder import EVALUATIONS, REPORT, Report, RunFolder
from oncofed.runs.outcomes.surveys import read_outcomes
from oncofed.runs.partition import check_are_sites, read_data
from oncofed.runs.results import Trained
from oncofed.runs.results.outcomes import OutcomesResults
from oncofed.study.analyses import analyses_in
from oncofed.study.file import as_toml
from oncofed.study.given import GivenSettings
from oncofed.study.schema import Study


def rehearse(given: GivenSettings, folder: RunFolder, report: Report) -> Trained | OutcomesResults:
    given = GivenSettings({"min_class_images": SMALLEST_GROUP} | given.values, given.files)
    given = folder.with_proposed_recipe(given)
    plain_study = given.without(PrivacySettings.model_fields).study()
    count = len(plain_study.data) - len(plain_study.test_only)
    study = study_for_sites(given, count, folder.definition("federation"), has_data=True)
    if study.classes == ALL_CLASSES and study.has_several_outcomes:
        raise OncofedError("Real sites need one list of classes for all outcomes: --classes A,B,C.")
    if study.classes != ALL_CLASSES:
        folder.check(study, kind="federation")
    # Sites join with the first outcome's labels, and answer for the others from their columns.
    outcomes = list(read_outcomes(study).values()) if study.has_several_outcomes else []
    joined, survey = outcomes[0] if outcomes else (study, read_data(study))
    _check_lists_values(study, outcomes)
    check_is_embedded(survey, study)
    study = study.model_copy(update={"classes": survey.classes})
    rows = sorted(
        " ".join(map(str, (i.source, i.info.digest, i.label, i.group, *further)))
        for i in survey.images
        for further in [(*map(astuple, i.boxes), *{i.time} - {None})]
    )
    fingerprint = f"{derive(0, *_names(survey), *rows):x}"
    folder.check(study, fingerprint, kind="federation")
    results: Trained | OutcomesResults | None = folder.finished(study)
    is_tested = not study.test_only or any(folder.path.glob(f"{EVALUATIONS}/at-*/{REPORT}"))
    if results and is_tested and analyses_in(study).items() <= results.settings.items():
        return results
    if len({image.site for image in survey.images}) > len(survey.sources):
        raise OncofedError(
            "A DATA names several sites, but a real site joins with one DATA. Give a table for "
            "each, or add --site-column none."
        )
    check_are_sites(study.test_only, _names(survey))
    if study.secure_aggregation:
        check_enough_sites(count)
    work = folder / "rehearsal"
    work.mkdir(parents=True, exist_ok=True)
    with engine.only_one(work, "rehearse"), ExitStack() as stack:
        announce("Making certificates, and starting the server and the sites.")
        home, sites = set_up(work, _names(survey))
        processes = {home.path: stack.enter_context(started(home.path, "serve"))}
        settings = {}
        for number, site in enumerate(sites):
            values = _site_settings(
                joined.model_copy(update={"classes": survey.classes}), survey, number
            ) | {"boxes": _site_boxes(survey, number, site)}
            write_text(config := site / "site.toml", as_toml(values, "This site's settings."))
            arguments = [study.data[number], "--config", config]
            if study.method not in SHIPPED:  # whoever rehearses is every site's engineer
                arguments += ["--allow-method", study.method]
            settings[site] = SiteSettings(**values, allow_method=(study.method,))
            processes[site] = stack.enter_context(started(site, "join", *arguments))

        def watch() -> None:
            for place, process in processes.items():
                if process.poll() is not None:
                    output = (place / "output.log").read_text(errors="replace").strip()[-300:]
                    raise OncofedError(
                        f"The process of {place} ended: {output or 'it was killed.'}"
                    )

        from oncofed.deploy.real_sites import train_on_real_sites

        link = MailLink(home, watch)
        results = train_on_real_sites(study, folder, link, report, fingerprint, _Officers(sites))
        with hushed():  # or the sites would be stopped before they had written their reports
            for site, data in zip(sites, study.data, strict=True):
                score_pending(site.name, site, data, settings[site], report)
    announce(f"Each site's own model, report and message log are under {work / 'sites'}.")
    return results


def _check_lists_values(study: Study, outcomes: list[tuple[Study, Survey]]) -> None:
    """Refuses an outcome of which real sites, who go by the study's lists, would use no case."""
    listed = set(map(category_of, Question.of(study).sides[1]))
    for one, survey in () if study.classes else outcomes:
        found = sorted({image.class_name for image in survey.images if image.label})
        if found and not listed & set(map(category_of, found)):
            raise OncofedError(
                f"Real sites use only the values that a study lists, and this one lists none of "
                f"{one.label_column}. Add --positive {found[0]}."
            )


class _Officers(Desk):
    """Stands in for each site's officer."""

    def __init__(self, sites: list[Path]) -> None:
        self._sites = sites

    def hold(self, name: str, sites: Collection[str]) -> None:
        announce("Approving the study at each site, as its officer would.")
        for proposals in (Proposals(site) for site in self._sites if site.name in sites):
            for proposed, proposal in proposals.all().items():
                if proposal.verdict == "waiting":
                    proposals.decide(proposed, "approved", "the rehearsal")


def set_up(work: Path, names: list[str]) -> tuple[CoordinatorFolder, list[Path]]:
    """Makes new keys, and picks a free port. What sites stored stays, so that a run resumes."""
    home, sites = CoordinatorFolder(work / "coordinator"), [work / "sites" / name for name in names]
    shutil.rmtree(home.path, ignore_errors=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    identities.create(home, "127.0.0.1", port)
    for site in sites:
        shutil.rmtree(site / "flare", ignore_errors=True)
        (site / identities.SITE).unlink(missing_ok=True)
        identities.accept(site, identities.approve(home, identities.request(site, site.name))[1])
    for site in sites if len(sites) >= FEWEST_SITES else ():
        Keys(site).confirm(KeyRoster(home.record["keys"]))
    return home, sites


@contextmanager
def started(folder: Path, command: str, *arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    words = [sys.executable, "-P", "-m", "oncofed", "federation", command, folder, *arguments]
    with (folder / "output.log").open("ab") as log:
        process = subprocess.Popen(
            list(map(str, words)),
            env=os.environ | {PARENT: str(os.getpid())},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        engine.stop(process)


def _names(survey: Survey) -> list[str]:
    names = [re.sub(r"[^A-Za-z0-9_]+", "-", s.name).strip("-_")[:40] for s in survey.sources]
    lowered = [name.lower() for name in names]
    is_usable = len(set(lowered)) == len(names) and not {"", *RESERVED} & set(lowered)
    return (
        names if is_usable else [f"site-{n}-{name}".strip("-") for n, name in enumerate(names, 1)]
    )


def _site_settings(study: Study, survey: Survey, number: int) -> dict[str, Any]:
    """Returns one site's settings, whose flags name only the classes that it has."""
    values = study.model_dump(
        mode="json", include=set(SiteSettings.model_fields), exclude_none=True
    )
    for name in OF_SURVIVAL:  # which the study itself asks for
        values.pop(name, None)
    if study.event_column:
        values["label_column"] = study.event_column
    source = read_source(study.data[number], study.with_event_as_label())
    present = {plain(entry.class_name) for entry in source.entries}
    values["exclude"] = [name for name in study.exclude if plain(name) in present]
    if study.where:  # a site reads all its rows, and other cohorts may have other classes
        known = set(map(category_of, [*survey.labels[number], *values["exclude"]]))
        values["exclude"] += sorted(name for name in present if category_of(name) not in known)
    values["allow_exact"] = study.exact
    values["allow_column"] = [
        *Question.of(study).columns,
        *study.label_columns,
        *columns_read_by(study),
    ]
    values["where"] = []  # which the study itself asks for
    for side, flag in enumerate(() if study.classes else ("negative", "positive")):
        values[flag] = [name for name, label in survey.labels[number].items() if label == side]
    return values | {"threads": study.threads or max(1, study.reading_threads // len(study.data))}


def _site_boxes(survey: Survey, number: int, site: Path) -> list[str]:
    """Writes one site's boxes as a table, since it would refuse a file of only the others'."""
    rows = [
        (str(i.path), *np.multiply(astuple(box), (i.info.width, i.info.height) * 2).tolist())
        for i in survey.images
        for box in i.boxes
        if i.source == number
    ]
    write_csv(table := site / "boxes.csv", ("path", "xmin", "ymin", "xmax", "ymax"), rows)
    return [str(table)] if rows else []
