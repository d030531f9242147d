"""A researcher chooses data, sees it as `inspect` does, states the question, and starts a run."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import Field
from starlette.responses import Response

from oncofed.base.commands import words_of
from oncofed.base.errors import OncofedError
from oncofed.base.files import safe_name
from oncofed.base.settings import Names
from oncofed.console.forms import Form, as_typed
from oncofed.console.jobs import Job, Typed
from oncofed.console.pages.runs import NewRun, check_is_free
from oncofed.console.visit import Page, Visit, address, go_to, picture
from oncofed.console.workspace import NotHereError, holds_images
from oncofed.data.images.preview import small_picture
from oncofed.data.settings import MOST_CLASSES, SourceSettings
from oncofed.data.tables.contents import values_by_column
from oncofed.inference.inspection import Findings, SourceFindings
from oncofed.report.table import Table
from oncofed.study.checking import checked
from oncofed.study.choice import with_recipe
from oncofed.study.describing import AUTO_DEFAULTS
from oncofed.study.given import given_settings
from oncofed.study.schema import Study
from oncofed.study.settings import InspectSettings, Particulars

# These say how the data is read, so a change in any of them has it inspected again.
_OF_THE_QUESTION = SourceSettings.model_fields.keys() - {"skip_unreadable", "bag"}
_OFFERED = Study.model_fields.keys() - {*Particulars.model_fields, "exact", "allow_few_patients"}
_NAME_A_COLUMN = [name for name in Study.model_fields if name.endswith("_column")]
_MAY_BE_NONE = ("patient_column", "site_column", "split_column")
_MOST_CHOICES, _MOST_VALUES = 100, 30


class Training(NewRun):
    further_outcomes: Names = Field(
        (), description="Each of these columns gets a model too, from one pass over the images."
    )


def chooser(visit: Visit, folder: Path) -> dict[str, Any]:
    """Returns what the list of data in a folder is drawn from."""
    found = visit.workspace.data_in(folder)
    return {
        "folder": folder,
        "choices": visit.paged(found, _MOST_CHOICES),
        "is_itself_data": bool(found) or holds_images(folder),
        "refusal": None,
    }


def browse(visit: Visit) -> Response:
    return visit.page("browse.html", **chooser(visit, visit.place()))


def choose(visit: Visit) -> Response:
    texts = [visit["one"]] if visit["one"] else [*visit.sent.get("data", ()), visit["elsewhere"]]
    try:
        if not (paths := [visit.workspace.existing(t.strip()) for t in texts if t.strip()]):
            raise OncofedError("Tick some data, or type its path.")
    except OncofedError as error:
        return visit.page("browse.html", 400, **chooser(visit, visit.place()) | {"refusal": error})
    return _inspect(visit, {"data": list(dict.fromkeys(map(visit.workspace.shown, paths)))})


def _inspect(visit: Visit, typed: Typed) -> Response:
    checked(InspectSettings, question := _question(_form(typed)))
    words = [*words_of("inspect", *typed["data"], **question), "--json"]
    job = visit.start("inspect", (visit.workspace.root, words), words, typed=typed)
    return go_to("/data", job=job.id)


def show(visit: Visit) -> Response:
    job = _inspection(visit)
    form = _form_for(visit, job, _first_typed(visit, job)).with_error(job.error)
    return _page(visit, job, visit.with_retry(form))


def act(visit: Visit) -> Response:
    """Answers the form: with a preview, another inspection, or a run."""
    job = _inspection(visit)
    form = _form_for(visit, job, {**visit.sent, "data": job.order.typed["data"]})
    if visit["preview"]:
        return _page(visit, job, form)
    try:
        if visit["action"] != "train" or _has_another_question(visit, job, form):
            first = _first_typed(visit, job, with_own=False)
            own = {name: texts for name, texts in form.typed.items() if name != "action"}
            return _inspect(visit, {n: t for n, t in own.items() if _lines(t) != first.get(n, [])})
        words, _ = _training(form)
        out = check_is_free(visit, form)
        visit.start("run", out, words, typed=form.typed, form=address("/data", job=job.id))
    except OncofedError as error:
        return _page(visit, job, form.with_error(error))
    return go_to("/run", at=visit.workspace.shown(out))


def thumbnail(visit: Visit) -> Response:
    findings = _findings(_inspection(visit))
    return picture(small_picture(Path(visit.item_of(_samples(findings) if findings else []))))


def _page(visit: Visit, job: Job, form: Form) -> Response:
    findings, words, seconds, objection = _findings(job), None, None, None
    try:
        words, study = _training(form)
        seconds = findings and findings.advice and findings.advice.seconds_for(study)
    except OncofedError as error:
        objection = form.with_error(error)
    tables = [visit.workspace.typed(text) for text in job.order.typed["data"]]
    return visit.page(
        "data.html",
        live=job.state == "running",
        job=job,
        findings=findings,
        by_site=_by_site,
        samples={path: n for n, path in enumerate(_samples(findings))} if findings else {},
        form=form,
        words=words,
        seconds=seconds,
        objection=objection,
        has_another_question=_has_another_question(visit, job, form),
        tables=_tables_in(visit, tables) if job.error else [],
    )


def _training(form: Form) -> tuple[list[str], Study]:
    """Returns the command, once its settings have been checked as it would check them."""
    arguments, settings = form.checked_arguments(), form.settings
    if further := arguments.further_outcomes:
        if not (first := settings.get("label_column") or form.defaults.get("label_column")):
            raise OncofedError("Several outcomes must all be columns. Pick a --label-column too.")
        settings["label_column"] = list(dict.fromkeys([first, *further]))
    study = with_recipe(given_settings(None, settings), None).study()
    return words_of("train", *form.typed["data"], **settings, out=arguments.out), study


def _form(typed: Typed) -> Form:
    return Form(Study, _OFFERED, Training, typed, AUTO_DEFAULTS)


def _form_for(visit: Visit, job: Job, typed: Typed) -> Form:
    """Returns the form with this data's own columns and classes to pick from."""
    form, sources = _form(typed), found.sources if (found := _findings(job)) else []
    read = [Path(source.path) for source in sources]
    given = [*job.order.typed["data"], *_lines(job.order.typed.get("clinical", ()))]
    columns: dict[str, list[str]] = {}
    for table in _tables_in(visit, [*read, *map(visit.workspace.typed, given[len(read) :])]):
        columns |= _columns_of(table, table.stat().st_mtime)
    options = dict.fromkeys(_NAME_A_COLUMN, list(columns))  # noqa: RUF024
    options |= {name: [*columns, "none"] for name in _MAY_BE_NONE if columns}
    options["further_outcomes"] = [c for c in columns if 1 < len(columns[c]) <= _MOST_VALUES]
    classes = list(dict.fromkeys(name for source in sources for name in source.classes))
    options |= dict.fromkeys(("positive", "negative", "exclude"), classes[:_MOST_VALUES])
    detected = {f"{role}_column": c for source in sources for role, c in source.columns.items()}
    usual = {name: column for name, column in detected.items() if not job.order.typed.get(name)}
    return replace(form, options=options, defaults=AUTO_DEFAULTS | usual)


def _first_typed(visit: Visit, job: Job, *, with_own: bool = True) -> dict[str, list[str]]:
    """Returns the form as it first appears: what `inspect` advises, under what the user typed."""
    advice = found.advice if (found := _findings(job)) else None
    first = visit.workspace.typed(job.order.typed["data"][0])
    name = safe_name((first.parent if first.is_file() else first).name.lower() or "first")
    advised = as_typed(advice.settings if advice else {})
    advised["out"] = [visit.workspace.free_name(f"runs/{name}")]
    return advised | job.order.typed if with_own else advised


def _has_another_question(visit: Visit, job: Job, form: Form) -> bool:
    return _question(form) != _question(_form(_first_typed(visit, job)))


def _question(form: Form) -> dict[str, Any]:
    return {name: value for name, value in form.settings.items() if name in _OF_THE_QUESTION}


def _lines(texts: Any) -> list[str]:
    return [line.strip() for text in texts for line in text.splitlines() if line.strip()]


def _inspection(visit: Visit) -> Job:
    job = visit.jobs.with_id(visit["job"])
    if (job.order.kind, job.order.directory) != ("inspect", str(visit.workspace.root)):
        raise NotHereError("That page is of another folder's data. Choose the data again.")
    return job


def _findings(job: Job) -> Findings | None:
    return _parsed(job.output, job.output.stat().st_mtime) if job.state == "finished" else None


@lru_cache(4)
def _parsed(output: Path, _changed: float) -> Findings:
    return Findings.model_validate_json(output.read_bytes())


def _by_site(source: SourceFindings) -> Table:
    classes = dict(list(source.classes.items())[:MOST_CLASSES])
    rows = [
        [site, *(one.sites.get(site, 0) for one in classes.values()), total]
        for site, total in source.sites.items()
    ]
    return Table(["Site", *classes, "All"], rows)


def _samples(findings: Findings) -> list[str]:
    classes = (one for source in findings.sources for one in source.classes.values())
    return [] if findings.tiles else [path for one in classes for path in one.samples]


def _tables_in(visit: Visit, data: list[Path]) -> list[Path]:
    within = (visit.workspace.data_in(path) if path.is_dir() else [path] for path in data)
    return [path for paths in within for path in paths if path.is_file()]


@lru_cache(16)
def _columns_of(table: Path, _changed: float) -> dict[str, list[str]]:
    with suppress(OncofedError):  # which the inspection explains
        return {
            name: values[: _MOST_VALUES + 1] for name, values in values_by_column(table).items()
        }
    return {}


PAGES: dict[str, Page] = {"/browse": browse, "/data": show, "/data/thumbnail": thumbnail}
ACTIONS: dict[str, Page] = {"/browse": choose, "/data": act}
