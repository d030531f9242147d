"""One request, as a page sees it, and the answers that a page can give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

import cv2
import jinja2
import numpy as np
from starlette.responses import HTMLResponse, RedirectResponse, Response

from oncofed.base.commands import as_typed
from oncofed.base.errors import OncofedError
from oncofed.base.wording import counted, duration, printable
from oncofed.console.forms import Form
from oncofed.console.jobs import Job, Jobs, Order
from oncofed.console.labels import label_of, with_fields_for_flags
from oncofed.console.workspace import NotHereError, Workspace
from oncofed.report.table import Estimate, shown

_BRIEF = 120  # seconds to wait for a command that takes a few
_Item = TypeVar("_Item")


def address(path: str, **values: object) -> str:
    given = {name: value for name, value in values.items() if value not in (None, "")}
    return path + (f"?{urlencode(given, doseq=True, errors='surrogateescape')}" if given else "")


def go_to(path: str, **values: object) -> Response:
    return RedirectResponse(address(path, **values), 303)


def picture(pixels: np.ndarray) -> Response:
    """Answers with RGB pixels. No user's image is ever sent as its file is."""
    return Response(cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes(), media_type="image/jpeg")


@dataclass(frozen=True)
class Paged(Generic[_Item]):
    """One page of a long list."""

    items: Sequence[_Item]
    start: int
    total: int
    earlier: str  # the address of the page before, if there is one
    later: str


@dataclass(frozen=True)
class Visit:
    workspace: Workspace
    jobs: Jobs
    path: str
    query: Mapping[str, list[str]]
    sent: Mapping[str, list[str]] = field(default_factory=dict)  # a form's fields
    uploads: Mapping[str, bytes] = field(default_factory=dict)

    def __getitem__(self, name: str) -> str:
        return next(iter(self.sent.get(name) or self.query.get(name, [])), "").strip()

    def place(self, *marks: str) -> Path:
        """Returns the folder that the address names, which must hold these files."""
        place = self.workspace.inside(self["at"])
        if not (place.is_dir() and all((place / mark).exists() for mark in marks)):
            raise NotHereError(f'"{self["at"]}" is not here. It may have been moved or deleted.')
        return place

    def item_of(self, items: Sequence[_Item]) -> _Item:
        """Returns the item that the address numbers. An address never names a patient's file."""
        if (number := self._number("n")) is None or number >= len(items):
            raise NotHereError("There is no such picture.")
        return items[number]

    def paged(self, items: Sequence[_Item], size: int) -> Paged[_Item]:
        start = min(self._number("start") or 0, max(len(items) - 1, 0) // size * size)

        def page(start: int) -> str:
            return address(self.path, **{**self.query, "start": str(start)})

        earlier = page(max(0, start - size)) if start else ""
        later = page(start + size) if start + size < len(items) else ""
        return Paged(items[start : start + size], start, len(items), earlier, later)

    def start(self, kind: str, subject: object, words: list[str], **order: Any) -> Job:
        order = {"typed": self.sent, "directory": str(self.workspace.root)} | order
        if any("\0" in word for word in words):
            raise OncofedError("A field holds a character that no command can. Type it again.")
        return self.jobs.start(Order(kind=kind, subject=str(subject), words=words, **order))

    def run(self, subject: object, words: list[str]) -> Job:
        """Runs a brief command to its end, and raises its error."""
        job = self.start("brief", subject, words).waited_for(_BRIEF)
        if job.state != "finished":
            raise job.error or OncofedError(f"`{job.command}` has not finished. Try again.")
        return job

    def job_named(self, name: str) -> Job | None:
        return self.jobs.with_id(self[name]) if self[name] else None

    def with_retry(self, form: Form) -> Form:
        """Refills the form with what was typed for the job that the address names, if any."""
        if not (job := self.job_named("retry")):
            return form
        return replace(form, typed=job.order.typed, error=job.error)

    def page(self, template: str, status: int = 200, /, **context: Any) -> Response:
        """Draws a page. With `live`, the browser keeps its live parts up to date."""
        is_refusal = any(isinstance(value, Form) and value.error for value in context.values())
        context = {"live": False, "done": None} | context | {"visit": self}
        context["live"] = context["live"] and not self.sent  # or its message would vanish
        text = _templates().get_template(template).render(context, shown_path=self.workspace.shown)
        return HTMLResponse(text, 400 if is_refusal and self.sent else status)

    def _number(self, name: str) -> int | None:
        text = self[name]
        return int(text) if text.isdecimal() and len(text) < 10 else None


Page = Callable[[Visit], Response]


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("oncofed.console"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"address": address, "counted": counted, "label_of": label_of}
    environment.filters |= {"shown": shown, "duration": duration, "as_typed": as_typed}
    environment.filters["worded"] = with_fields_for_flags
    environment.tests["estimate"] = lambda cell: isinstance(cell, Estimate)
    return environment
