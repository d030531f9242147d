"""Checks before the work that its outputs can be written, and clears what killed commands left."""

import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from oncofed.base.errors import OncofedError
from oncofed.base.files import PARTIAL, absolute, this_machine

# This matches the names that `partial_beside` makes. Earlier releases did not name the writer.
_PARTIAL = re.compile(rf"\.(?:([0-9a-f]{{6}})-(\d{{1,10}})-)?[0-9a-f]{{12}}{re.escape(PARTIAL)}")
_IDLE_SECONDS = 6 * 3600  # after which a writer is taken to be dead, wherever it ran


def prepare_file(path: Path, flag: str) -> None:
    """Refuses a file that could not be written. It leaves nothing behind."""
    with _explained(path, flag):
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "not an ordinary file"
            raise OncofedError(f"{flag} {path} is {kind}. Name a file.")
        _try_writing(absolute(path), flag)
    remove_abandoned(path.parent)


def prepare_folder(folder: Path, flag: str) -> None:
    """Refuses a folder that could not be made or written to. It leaves nothing behind."""
    with _explained(folder, flag):
        if folder.is_file():
            raise OncofedError(f"{flag} {folder} is a file. Give a folder.")
        _try_writing(absolute(folder) / "trial", flag)
    remove_abandoned(folder)


def remove_abandoned(folder: Path) -> None:
    """Removes the partial files whose writers are dead."""
    for path in folder.glob(f".*{PARTIAL}"):
        with suppress(OSError):  # another command may have removed it, or own it
            if (match := _PARTIAL.fullmatch(path.name)) and not _is_in_use(path, *match.groups()):
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)


def _is_in_use(path: Path, machine: str | None, pid: str | None) -> bool:
    if not pid or time.time() - path.stat().st_mtime > _IDLE_SECONDS:
        return False
    return machine != this_machine() or psutil.pid_exists(int(pid))


def _try_writing(path: Path, flag: str) -> None:
    """Makes the part of the path that is missing, inside a temporary folder."""
    ancestor = next(folder for folder in path.parents if folder.exists() or folder.is_symlink())
    if not ancestor.is_dir():
        raise OncofedError(
            f"Cannot write in {ancestor}: it is not a folder. Choose another {flag}."
        )
    with tempfile.TemporaryDirectory(PARTIAL, ".", ancestor) as folder:
        (trial := folder / path.relative_to(ancestor)).parent.mkdir(parents=True, exist_ok=True)
        trial.write_bytes(b"\0")  # A full disk refuses this.


@contextmanager
def _explained(path: Path, flag: str) -> Iterator[None]:
    """Turns an `OSError` into a message that names the path and the flag."""
    try:
        yield
    except OSError as error:
        raise OncofedError(
            f"Cannot write to {path}: {error.strerror}. Choose another {flag}."
        ) from error
