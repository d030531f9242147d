"""Prints a command's output. Progress goes to stderr: bars on a terminal, or else a few notices."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from oncofed.base.events import log
from oncofed.base.wording import printable

NOTICE = 25  # between logging's INFO and WARNING
Advance = Callable[[int], None]
Each = Callable[..., Iterable[Any]]  # `map`, or that of a pool of threads
_is_hushed = ContextVar("is_hushed", default=False)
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


def _logged(description: str, total: int) -> Advance:
    """Returns an `Advance` that logs how much is done: at once, and then at each hundredth."""
    done, told = 0, -1

    def advance(amount: int) -> None:
        nonlocal done, told
        done += amount
        if (percent := min(100, 100 * done // max(total, 1))) > told:
            told = percent
            log.debug(
                f"{description}: {percent}%", extra={"progress": (description, percent / 100)}
            )

    advance(0)
    return advance


@contextmanager
def bar(description: str, total: int) -> Iterator[Advance]:
    if _is_hushed.get():
        yield no_progress
        return
    if not sys.stderr.isatty():
        yield _logged(description, total) if log.isEnabledFor(logging.DEBUG) else no_progress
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
        yield lambda amount: progress.advance(task, amount)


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
