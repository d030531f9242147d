"""The list of runs, one run with its progress and its files, and two runs compared."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from pydantic import Field
from starlette.responses import FileResponse, Response

from oncofed.base.commands import words_of
from oncofed.base.errors import OncofedError, SettingsError
from oncofed.base.settings import Settings
from oncofed.console.forms import Form
from oncofed.console.jobs import Job
from oncofed.console.visit import Page, Visit, go_to
from oncofed.console.workspace import NotHereError
from oncofed.data.sources.listing import RUN_MARK
from oncofed.experiments import pairing_words
from oncofed.experiments.pairing import compare_runs
from oncofed.inference.mistakes import has_single_predictions
from oncofed.report.overview import RunOverview, last_change, overview_of
from oncofed.runs import folder as files
from oncofed.runs.catalogue import catalogue_of
from oncofed.runs.folder import RunFolder

_A_PAGE = 50  # runs
_JOINT_REPORT = f"joint/{files.REPORT}"
_DOWNLOADS = {
    files.MODEL: "The model",
    files.MODEL_CARD: "Model card",
    files.METHODS: "Methods paragraph",
    files.CHECKLIST: "TRIPOD+AI checklist",
    files.STUDY: "Study file",
    files.PREDICTIONS: "Test predictions",
    files.RESULTS: "Every run's scores",
    files.METRICS: "All scores, as JSON",
}
# A run folder may come from anyone, so its report gets no script, and none of the console's rights.
_OF_A_REPORT = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_RESUMED_BY_ITS_FILE = ("train", "compare", "tune")


class NewRun(Settings):
    out: str = Field(description="A new folder, within the one that the console was opened on.")


def check_is_free(visit: Visit, form: Form) -> Path:
    """Returns the folder for a new run, unless that would be outside, or is another run's."""
    try:
        out = visit.workspace.inside(form.checked_arguments().out)
        if (
            out == visit.workspace.root
            or (out / files.METRICS).exists()
            or RunFolder(out).is_in_use
        ):
            raise OncofedError("That folder is taken. Choose another name.")
    except SettingsError:
        raise
    except OncofedError as error:
        (refusal := SettingsError(str(error))).causes = {"out": str(error)}
        raise refusal from None
    return out


def listed_runs(visit: Visit, runs: list[Path]) -> list[Callable[[], RunOverview]]:
    """Returns a function that describes each run, the newest first, since that takes a while."""
    jobs = {Path(job.order.subject): job for job in visit.jobs.all() if job.order.kind == "run"}
    jobs = {run: job for run, job in jobs.items() if visit.workspace.holds(run)}
    times = {run: last_change(run) for run in runs}
    for run, job in jobs.items():
        if run in times or job.state != "finished":  # else its folder has been deleted
            times[run] = max(times.get(run, 0), job.last_word)
    newest = sorted(times, key=times.__getitem__, reverse=True)
    return [partial(_overview, run, jobs.get(run)) for run in newest]


def _overview(run: Path, job: Job | None) -> RunOverview:
    """Adds what the console's own job knows, which begins before the run has a folder."""
    if (run / RUN_MARK).exists():
        overview = overview_of(run)
    elif job:
        changed, data = datetime.fromtimestamp(job.last_word, UTC), job.order.typed.get("data", [])
        kind = "federation" if job.order.words[0] == "federation" else "train"
        overview = RunOverview(
            folder=str(run), kind=kind, state="unfinished", changed=changed, data=data
        )
    else:
        raise NotHereError(f"{run} is not a run. It may have been moved or deleted.")
    if job and (job.state == "running" or overview.state == "unfinished"):
        return overview.model_copy(update={"state": job.state.replace("finished", "unfinished")})
    return overview


def runs(visit: Visit, refusal: str = "") -> Response:
    listed = listed_runs(visit, catalogue_of(visit.workspace.root).runs)
    if words := visit["find"].casefold().split():
        listed = [run for run in listed if all(word in _text_of(visit, run()) for word in words)]
    page = visit.paged(listed, _A_PAGE)
    shown = [describe() for describe in page.items]
    is_busy = any(run.state == "running" for run in shown)
    return visit.page("runs.html", live=is_busy, page=page, runs=shown, refusal=refusal)


def _text_of(visit: Visit, run: RunOverview) -> str:
    texts = visit.workspace.shown(run.folder), run.kind_in_words, run.state, run.data_in_words
    return " ".join([*texts, run.task]).casefold()


def run(visit: Visit) -> Response:
    place = visit.workspace.inside(visit["at"])
    job, evaluation = visit.jobs.of("run", place), visit.jobs.of("evaluate", place)
    overview = _overview(place, job)
    parts = [*place.glob(f"{files.EVALUATIONS}/*"), *place.glob(f"{files.OUTCOMES}/*")]
    is_finished = overview.state == "finished"
    return visit.page(
        "run.html",
        live=overview.state == "running" or (evaluation and evaluation.state == "running"),
        run=overview,
        job=job,
        evaluation=evaluation,
        scores=_scored_by(visit, place),
        parts_of_it=[overview_of(part) for part in sorted(parts) if (part / RUN_MARK).exists()],
        reports=[name for name in (files.REPORT, _JOINT_REPORT) if (place / name).is_file()],
        downloads={name: title for name, title in _DOWNLOADS.items() if (place / name).is_file()},
        has_model=(place / files.MODEL).is_file() or RunFolder(place).has_several_outcomes,
        has_mistakes=is_finished and has_single_predictions(place),
        resumption=_resumption(visit, place, overview),
    )


def _scored_by(visit: Visit, run: Path) -> list[str]:
    """Lists the folders of scores that the console has had this run's model write."""
    orders = (job.order for job in visit.jobs.all() if job.order.kind == "predict")
    places = (Path(o.subject) for o in orders if Path(o.directory, o.words[1]) == run)
    return sorted(
        visit.workspace.shown(p) for p in places if visit.workspace.holds(p) and p.exists()
    )


def _resumption(visit: Visit, place: Path, overview: RunOverview) -> list[str] | None:
    """Returns the command that finishes a run which was begun at a terminal."""
    if overview.kind not in _RESUMED_BY_ITS_FILE or not (place / files.STUDY).is_file():
        return None
    out, config = visit.workspace.shown(place), visit.workspace.shown(place / files.STUDY)
    return words_of(
        overview.kind, **{"config": config} if overview.kind != "train" else {}, out=out
    )


def resume(visit: Visit) -> Response:
    place = visit.place(RUN_MARK)
    if words := _resumption(visit, place, overview_of(place)):
        visit.start("run", place, words)
    return go_to("/run", at=visit["at"])


def file(visit: Visit) -> Response:
    place, name = visit.place(RUN_MARK), visit["name"]
    path, is_a_report = place / name, name in (files.REPORT, _JOINT_REPORT)
    is_offered = (is_a_report or name in _DOWNLOADS) and path.is_file()
    if not (is_offered and path.resolve().is_relative_to(place.resolve())):
        raise NotHereError("This run has no such file.")
    if is_a_report:
        return FileResponse(path, headers={"Content-Security-Policy": _OF_A_REPORT})
    return FileResponse(path, filename=name, media_type="application/octet-stream")


def compare(visit: Visit) -> Response:
    if len(names := visit.query.get("run", [])) != 2:
        return runs(visit, "Tick exactly two finished runs to compare them.")
    try:
        pairing = compare_runs(*(RunFolder(visit.workspace.inside(name)) for name in names))
    except OncofedError as error:
        return runs(visit, str(error))
    return visit.page(
        "compare.html",
        names=names,
        pairing=pairing,
        phrases=pairing_words,
        words=words_of("compare-runs", *names),
    )


PAGES: dict[str, Page] = {"/runs": runs, "/run": run, "/run/file": file, "/compare": compare}
ACTIONS: dict[str, Page] = {"/run": resume}
