"""Puts the pages together behind the guard, and turns errors into pages."""

from collections.abc import Awaitable, Callable
from importlib.resources import files
from urllib.parse import parse_qs

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from oncofed.base.errors import OncofedError
from oncofed.console.guard import Guard
from oncofed.console.jobs import Jobs
from oncofed.console.pages import data, federation, home, models, runs, site, studies
from oncofed.console.visit import Page, Visit
from oncofed.console.workspace import NotHereError, Workspace

_MODULES = home, data, runs, models, federation, studies, site
_MOST_UPLOAD = 2**20  # bytes that are read of a file. Only an invitation is ever uploaded.
_ASSETS = {
    "/report.css": ("oncofed.report", "templates/style.css", "text/css"),
    "/console.css": ("oncofed.console", "static/console.css", "text/css"),
    "/console.js": ("oncofed.console", "static/console.js", "text/javascript"),
}


def create_app(workspace: Workspace, jobs: Jobs, token: str) -> Starlette:
    def endpoint(page: Page) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            query = parse_qs(request.url.query, errors="surrogateescape")
            query.pop("token", None)  # so that no link of a page holds it
            visit = Visit(workspace, jobs, request.url.path, query, *await _form_of(request))
            return await run_in_threadpool(_answer, page, visit)

        return answer

    pages = {path: page for module in _MODULES for path, page in module.PAGES.items()}
    pages |= dict.fromkeys(_ASSETS, _asset) | {"/{unknown:path}": _unknown}
    actions = {path: page for module in _MODULES for path, page in module.ACTIONS.items()}
    routes = [Route(path, endpoint(page), methods=["POST"]) for path, page in actions.items()]
    routes += [Route(path, endpoint(page)) for path, page in pages.items()]
    return Starlette(routes=routes, middleware=[Middleware(BaseHTTPMiddleware, Guard(token))])


async def _form_of(request: Request) -> tuple[dict[str, list[str]], dict[str, bytes]]:
    sent, uploads = dict[str, list[str]](), dict[str, bytes]()
    async with request.form(max_files=1, max_fields=20_000) as form:
        for name, value in form.multi_items():
            if isinstance(value, str):
                sent.setdefault(name, []).append(value)
            elif value.filename:
                uploads[name] = await value.read(_MOST_UPLOAD)
    return sent, uploads


def _answer(page: Page, visit: Visit) -> Response:
    try:
        return page(visit)
    except OncofedError as error:
        return visit.page(
            "error.html", 404 if isinstance(error, NotHereError) else 400, error=error
        )
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return visit.page("error.html", 400, error=f"{place}{error.strerror or error}.")


def _asset(visit: Visit) -> Response:
    package, name, kind = _ASSETS[visit.path]
    return Response((files(package) / name).read_bytes(), media_type=kind)


def _unknown(_visit: Visit) -> Response:
    raise NotHereError("The console has no such page.")
