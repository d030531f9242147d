"""Lets a caller hear of a run's rounds as they end."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from oncofed.federation.coordinator.history import RoundRecord
from oncofed.runs.folder import CHECKPOINT, RunFolder

Watcher = Callable[[Sequence[RoundRecord]], None]  # is given all rounds so far
_watched: ContextVar[tuple[Path, Watcher] | None] = ContextVar("watched", default=None)


@contextmanager
def watching(folder: RunFolder, watcher: Watcher) -> Iterator[None]:
    token = _watched.set((folder / CHECKPOINT, watcher))
    try:
        yield
    finally:
        _watched.reset(token)


def notify_watcher(checkpoints: Path, history: Sequence[RoundRecord]) -> None:
    """Calls any watcher of this run. Folds and baselines have other checkpoints, and go unheard."""
    if (watched := _watched.get()) and watched[0] == checkpoints:
        watched[1](history)
