"""Prints a command's output. Progress goes to stderr: bars on a terminal, or else a few notices."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from oncofed.base.events import log
from oncofed.base.wording import printable

NOTICE = 25  # between logging's INFO and WARNING
Advance = Callable[[int], None]
Each = Callable[..., Iterable[Any]]  # `map`, or that of a pool of threads
_is_hushed = ContextVar("is_hushed", default=False)
_ShowStep = Callable[[str, float], None]  # is given a step's name, and the share that is done
_show_step = ContextVar[_ShowStep | None]("show_step", default=None)
_STEP_PAUSE = 2  # seconds
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@contextmanager
def hushed() -> Iterator[None]:
    """Hides the bars and remarks of one run among many, which would bury those of the whole."""
    level, token = log.level, _is_hushed.set(True)
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
        _is_hushed.reset(token)


def announce(text: str) -> None:
    """Logs a notice, which is shown even where stderr is no terminal."""
    log.log(NOTICE, text)


def no_progress(_amount: int) -> None:
    """Does nothing. It is the `Advance` of work that has no progress bar."""


def _log_progress(description: str, share: float) -> None:
    """Goes past the logger's level, which a hushed run has raised."""
    text, extra = f"{description}: {share:.0%}", {"progress": (description, share)}
    log.handle(log.makeRecord(log.name, logging.DEBUG, "", 0, text, (), None, extra=extra))


def _telling(tell: Callable[[float], None], total: int, pause: float = 0) -> Advance:
    """Returns an `Advance` that tells the share done at each hundredth, `pause` seconds apart."""
    done, told, due = 0, -1, time.monotonic() + pause

    def advance(amount: int) -> None:
        nonlocal done, told, due
        done += amount
        percent = min(100, 100 * done // max(total, 1))
        if percent > told and time.monotonic() >= due:
            told, due = percent, time.monotonic() + pause
            tell(percent / 100)

    advance(0)
    return advance


@contextmanager
def _showing_steps(show: _ShowStep) -> Iterator[None]:
    token = _show_step.set(show)
    try:
        yield
    finally:
        _show_step.reset(token)


@contextmanager
def bar(description: str, total: int) -> Iterator[Advance]:
    """Shows progress. A hushed run's slow steps appear within the bar of the whole."""
    if _is_hushed.get():
        show = _show_step.get()
        yield _telling(partial(show, description), total, _STEP_PAUSE) if show else no_progress
        return
    if not sys.stderr.isatty():
        if not log.isEnabledFor(logging.DEBUG):
            yield no_progress
            return
        with _showing_steps(lambda step, share: _log_progress(f"{description} ({step})", share)):
            yield _telling(partial(_log_progress, description), total)
        return
    from rich.console import Console
    from rich.progress import (
        BarColumn,
        Progress,
        TaskProgressColumn,
        TextColumn,
        TimeRemainingColumn,
    )

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=600,
    ) as progress:
        task = progress.add_task(description, total=total)

        def show_step(step: str, share: float) -> None:
            progress.update(task, description=f"{description} ({step} {share:.0%})")

        with _showing_steps(show_step):
            yield lambda amount: progress.update(task, advance=amount, description=description)


def in_parallel(
    description: str, function: Callable[[_Item], _Result], items: Sequence[_Item], threads: int
) -> Iterator[_Result]:
    """Maps on threads, in order, under a bar. Work is queued in batches, so Ctrl-C acts soon."""
    batch = 32 * threads
    with bar(description, len(items)) as advance, ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(items), batch):
            for result in pool.map(function, items[start : start + batch]):
                advance(1)
                yield result


def say(text: str) -> None:
    """Prints a result to stdout. Its text may hold a user's names."""
    print(printable(text))
