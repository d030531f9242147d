"""A command's events as a file of JSON lines, by which another process can follow it."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from oncofed.base.events import log

EVENT_LOG = "ONCOFED_EVENTS"  # the variable that names the file


@dataclass(frozen=True)
class Event:
    kind: Literal["progress", "notice", "warning", "error", "success"]
    text: str = ""
    share: float | None = None  # of a step's work, that is done


class _ToFile(logging.FileHandler):
    def format(self, record: logging.LogRecord) -> str:
        if (progress := getattr(record, "progress", None)) is not None:
            return _line(Event("progress", *progress))
        kind: Literal["warning", "notice"] = (
            "warning" if record.levelno >= logging.WARNING else "notice"
        )
        return _line(Event(kind, record.getMessage()))


def _line(event: Event) -> str:
    return json.dumps(asdict(event))


@contextmanager
def recording(path: str | None) -> Iterator[None]:
    """Appends every event to the file, if one is named. The last says how the command ended."""
    if not path:
        yield
        return
    log.addHandler(_ToFile(path))
    log.setLevel(logging.DEBUG)
    try:
        yield
    except SystemExit as end:  # by which every command ends, unless it crashes
        if not end.code or isinstance(end.code, str):
            error = end.code and end.code.removeprefix("Error: ")
            with Path(path).open("a") as file:
                print(_line(Event("error", error) if error else Event("success")), file=file)
        raise


def read_events(path: Path, most_bytes: int = 2**18) -> list[Event]:
    """Returns the latest events, the oldest first. A line that is not whole is left out."""
    with path.open("rb") as file:
        start = file.seek(max(0, path.stat().st_size - most_bytes))
        lines = file.read().split(b"\n")[bool(start) : -1]
    return [Event(**json.loads(line)) for line in lines]
