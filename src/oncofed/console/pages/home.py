"""The first page, and what can be done to any job."""

from pathlib import Path

from starlette.responses import RedirectResponse, Response

from oncofed.base.commands import words_of
from oncofed.console.pages.data import chooser
from oncofed.console.pages.runs import listed_runs
from oncofed.console.visit import Page, Visit, address, go_to
from oncofed.runs.catalogue import catalogue_of

_RECENT = 5  # runs
# The page that shows a job of each kind, given its subject. Any other job has a page by its ID.
_SHOWN_ON = {"run": "/run", "evaluate": "/run", "serve": "/federation", "join": "/site"}
_SHOWN_ON |= {"agreement": "/federation", "check": "/site/health", "predict": "/scores"}


def home(visit: Visit) -> Response:
    root = visit.workspace.root
    catalogue = catalogue_of(root)
    pages = {"/site": catalogue.sites, "/federation": catalogue.federations, "/run": catalogue.runs}
    for path, places in pages.items():
        if root in places:
            return go_to(path)
    runs = listed_runs(visit, catalogue.runs)
    recent = [describe() for describe in runs[:_RECENT]]
    return visit.page(
        "home.html",
        live=any(run.state == "running" for run in recent),
        runs=recent,
        n_runs=len(runs),
        catalogue=catalogue,
        **chooser(visit, root),
    )


def demo(visit: Visit) -> Response:
    out = visit.workspace.free_name("runs/demo")
    visit.start("run", visit.workspace.inside(out), words_of("demo", out=out))
    return go_to("/run", at=out)


def act_on_job(visit: Visit) -> Response:
    job = visit.jobs.with_id(visit["job"])
    kind, subject = job.order.kind, Path(job.order.subject)
    if visit["action"] == "forget":
        visit.jobs.forget(job)
        return go_to("/")
    if visit["action"] == "stop":
        job.stop()
    else:
        visit.jobs.start(job.order)
    if kind not in _SHOWN_ON:
        return go_to("/data", job=job.id)
    return RedirectResponse(address(_SHOWN_ON[kind], at=visit.workspace.shown(subject)), 303)


PAGES: dict[str, Page] = {"/": home}
ACTIONS: dict[str, Page] = {"/demo": demo, "/job": act_on_job}
