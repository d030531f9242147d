"""Runs oncofed's commands as processes of their own, which outlive the console.

All results lie in the user's folders. A job's folder holds only its command, and what that said.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import platformdirs
import psutil
from pydantic import ValidationError

from oncofed.base.commands import as_typed
from oncofed.base.errors import OncofedError
from oncofed.base.event_log import EVENT_LOG, Event, read_events
from oncofed.base.files import write_json
from oncofed.base.formats import Record
from oncofed.console.workspace import NotHereError

Typed = Mapping[str, Sequence[str]]  # a form's fields, as they were sent
_ORDER, _EVENTS, _OUTPUT, _ERRORS, _STOPPED = "job.json", "events", "output", "errors", "stopped"
UPLOAD = ".invitation"  # the suffix of the one kind of file that is kept beside the jobs
_KEPT_FOR = 90 * 86_400  # seconds after a job's last word
_starting = threading.Lock()  # or a double click could start a command twice


class Order(Record):
    """What a job was started with."""

    kind: str
    subject: str  # what it works on, such as a run's folder. Each has one job of a kind.
    words: list[str]
    directory: str
    form: str = ""  # the address of the page that ordered it
    typed: dict[str, list[str]] = {}  # noqa: RUF012
    process: int = 0
    process_started: float = 0


@dataclass(frozen=True)
class Job:
    folder: Path
    order: Order

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def command(self) -> str:
        return as_typed(self.order.words)

    @cached_property
    def state(self) -> Literal["running", "finished", "failed", "stopped"]:
        if self._process:
            return "running"
        endings = {event.kind for event in self._read_events()}
        if "success" in endings and not (self.folder / _STOPPED).exists():
            return "finished"
        return "failed" if "error" in endings or self.crash else "stopped"

    @cached_property
    def events(self) -> list[Event]:
        return self._read_events()

    @property
    def progress(self) -> Event | None:
        """The latest step, unless that is done."""
        last = next((event for event in reversed(self.events) if event.kind == "progress"), None)
        return last if last and last.share != 1 else None

    def said(self, kind: str) -> list[str]:
        return list(dict.fromkeys(event.text for event in self.events if event.kind == kind))

    @property
    def error(self) -> OncofedError | None:
        if self.state != "failed":
            return None
        errors = [event.text for event in self._read_events() if event.kind == "error"]
        return OncofedError(errors[-1] if errors else "The command crashed, by a fault of ours.")

    @property
    def crash(self) -> str:
        """The end of what the process printed, if it died of a fault of ours."""
        text = (self.folder / _ERRORS).read_text("utf-8", errors="replace")[-4000:]
        return text if "Traceback (most recent" in text or "Usage: oncofed" in text else ""

    @property
    def output(self) -> Path:
        return self.folder / _OUTPUT

    @property
    def last_word(self) -> float:
        return (self.folder / _EVENTS).stat().st_mtime

    @property
    def age(self) -> float:
        return time.time() - self.order.process_started

    def waited_for(self, seconds: float) -> Self:
        """Returns the job as it is once it has ended, or after that time."""
        deadline = time.monotonic() + seconds
        while self._process and time.monotonic() < deadline:
            time.sleep(0.05)
        return type(self)(self.folder, self.order)

    def stop(self) -> None:
        """Ends the process. Every command goes on from its last finished step."""
        if process := self._process:
            (self.folder / _STOPPED).touch()
            with suppress(psutil.NoSuchProcess):
                process.terminate()
            self.waited_for(10)

    def _read_events(self) -> list[Event]:
        return read_events(self.folder / _EVENTS)

    @property
    def _process(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.order.process)
            # The system reuses a process's number, and may correct its clock by a few seconds.
            is_ours = abs(process.create_time() - self.order.process_started) < 10
            is_ours = is_ours or process.cmdline()[-len(self.order.words) :] == self.order.words
            if is_ours and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


@dataclass(frozen=True)
class Jobs:
    """One user's jobs. They lie outside the console's folder, which may come from anyone."""

    folder: Path

    @classmethod
    def of_this_user(cls) -> Self:
        jobs = cls(platformdirs.user_state_path("oncofed") / "jobs")
        jobs.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for job in jobs.all():
            if time.time() - job.last_word > _KEPT_FOR:
                jobs.forget(job)
        for upload in jobs.folder.glob(f"*{UPLOAD}"):
            if time.time() - upload.stat().st_mtime > _KEPT_FOR:
                upload.unlink()
        return jobs

    def all(self) -> list[Job]:
        return list(filter(None, map(self._read, self.folder.glob("*"))))

    def of(self, kind: str, subject: object) -> Job | None:
        return self._read(self._place(kind, subject))

    def with_id(self, id: str) -> Job:
        if not (id.isalnum() and (job := self._read(self.folder / id))):
            raise NotHereError("The console no longer has a record of that. Start it again.")
        return job

    def start(self, order: Order) -> Job:
        """Starts the command in the place of its subject's last one, unless that is running."""
        with _starting:
            if (earlier := self.of(order.kind, order.subject)) and earlier.state == "running":
                if earlier.order.words == order.words:
                    return earlier
                raise OncofedError(f"`{earlier.command}` is still running. Stop that first.")
            shutil.rmtree(place := self._place(order.kind, order.subject), ignore_errors=True)
            place.mkdir(mode=0o700, parents=True)
            (place / _EVENTS).touch()
            process = _detached(order, place)
            started = psutil.Process(process.pid).create_time()
            order = order.model_copy(update={"process": process.pid, "process_started": started})
            write_json(place / _ORDER, order.model_dump())
        threading.Thread(target=process.wait, daemon=True).start()
        return Job(place, order)

    def forget(self, job: Job) -> None:
        if job.state != "running":
            shutil.rmtree(job.folder, ignore_errors=True)

    def _place(self, kind: str, subject: object) -> Path:
        return self.folder / hashlib.sha256(ascii((kind, str(subject))).encode()).hexdigest()[:24]

    def _read(self, place: Path) -> Job | None:
        try:
            return Job(place, Order.model_validate_json((place / _ORDER).read_bytes()))
        except (OSError, ValidationError):
            return None


def _detached(order: Order, place: Path) -> subprocess.Popen[bytes]:
    with (place / _OUTPUT).open("wb") as output, (place / _ERRORS).open("wb") as errors:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "oncofed", *order.words],  # -P: import nothing from there
            cwd=order.directory,
            env=os.environ | {EVENT_LOG: str(place / _EVENTS), "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
            creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),  # on Windows
        )
