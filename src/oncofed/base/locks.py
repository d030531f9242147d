"""Tells whether some process holds a lock file, as each long command does while it runs."""

from pathlib import Path

from filelock import FileLock, Timeout

PATIENCE = 0.5  # seconds that a command waits for its lock, since `is_held` takes it for a moment


def lock_of(folder: Path, command: str) -> Path:
    return folder / f".{command}.lock"


def is_held(lock: Path) -> bool:
    if not lock.exists():
        return False
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # the folder is another user's, or is read-only
        return False
