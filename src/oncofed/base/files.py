"""Reads text as people save it, and writes files atomically: whole or not at all."""

import csv
import hashlib
import io
import json
import os
import platform
import re
import secrets
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from oncofed.base.errors import OncofedError
from oncofed.base.events import log

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"
_RETRY_PAUSES = (0.01, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)  # seconds
# Latin-1 fits any bytes, so a stray one in a column of notes does not cost the whole table.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_text(path: Path, most_bytes: int) -> str:
    """Reads UTF-8, Windows-1252, or UTF-16 or UTF-32 that has a byte-order mark."""
    from charset_normalizer import from_bytes  # slow to import

    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > most_bytes
            raw = b"" if too_large else file.read(most_bytes)
    except OSError as error:
        raise OncofedError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if too_large:
        raise OncofedError(
            f"{path} is larger than the limit of {most_bytes // 2**20} MB. "
            "Check that it is the right file, and leave out what is not needed."
        )
    # Given no chunk to judge, the library takes the first encoding that fits. Judging how natural
    # the text looks, it takes some UTF-8 for Windows-1252, since file names look like no language.
    matches = from_bytes(
        raw, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    text = str(matches.best())
    if re.match(r"\0?([^\0]\0){3}", text):
        raise OncofedError(
            f"{path} seems to be UTF-16 without a byte-order mark. Save it as UTF-8."
        )
    return text.lstrip("\ufeff").rstrip("\x1a\0").replace("\r\n", "\n").replace("\r", "\n")


def safe_name(text: str) -> str:
    """Returns a file name for any system: the text if it is plain, or else a slug and a digest."""
    plain = re.sub(r"[^a-z0-9_=.,-]+", "-", text.lower()).strip(".-")[:60]
    return (
        text if plain == text else f"{plain}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:6]}"
    )


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def this_machine() -> str:
    """Returns a short digest of the host name."""
    return hashlib.sha256(platform.node().encode()).hexdigest()[:6]


def partial_beside(path: Path) -> Path:
    """Returns a temporary path beside `path`, named for the machine and process that write it."""
    return path.with_name(f".{this_machine()}-{os.getpid()}-{secrets.token_hex(6)}{PARTIAL}")


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yields a temporary path to write, which replaces `path` once it is complete.

    A durable file also outlasts a power cut.
    """
    partial = partial_beside(path)
    try:
        missing = list(takewhile(lambda folder: not folder.exists(), path.parents))
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        _move(partial, path)
        for folder in (path.parent, *(created.parent for created in missing)) if durable else ():
            _sync_folder(folder)
    except OSError as error:
        cure = "Make room or choose another --out"
        if isinstance(error, PermissionError):
            cure = "Close any program that has it open, such as Excel, or check its permissions"
        raise OncofedError(
            f"Cannot write {path}: {error.strerror or error}. "
            f"{cure}, then run the same command again."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def _move(partial: Path, path: Path) -> None:
    """Renames the file, with retries, since Windows refuses while a reader has the target open."""
    for pause in _RETRY_PAUSES:
        with suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(pause)
    partial.replace(path)


def _sync_folder(folder: Path) -> None:
    """Flushes a folder, since a file's new name is on disk only once its folder is."""
    with suppress(OSError):  # Windows, and some network file systems, cannot
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def write_bytes(path: Path, *chunks: bytes | memoryview, durable: bool = True) -> None:
    with replacing(path, durable=durable) as partial, partial.open("wb") as file:
        file.writelines(chunks)


def write_text(path: Path, text: str) -> None:
    # A file name that is not valid Unicode keeps its bytes.
    write_bytes(path, text.encode("utf-8", errors="surrogateescape"))


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes a table in which no text can run as a spreadsheet formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_formula_escaped, header))
    writer.writerows([_formula_escaped(cell) for cell in row] for row in rows)
    write_text(path, text.getvalue())


def rows_in(table: Path) -> list[dict[str, str]]:
    """Reads the rows of a table that oncofed wrote."""
    with table.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        return list(csv.DictReader(file))


def check_replaceable(
    path: Path, header: Sequence[str], flag: str, optional: Sequence[str] = ()
) -> None:
    """Refuses to replace any table but one like our own, so that a slip costs no label table."""
    if path.is_dir():
        raise OncofedError(f"{flag} {path} is a folder. Name a CSV file.")
    if path.is_file():
        with path.open("rb") as file:
            first_line = file.readline(10_000).strip().decode(errors="replace").replace("\r", " ")
        names = [name for name in next(csv.reader([first_line])) if name not in optional]
        if first_line and names != list(header):
            raise OncofedError(f"{flag} {path} would replace a file of yours. Name another.")


def _formula_escaped(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def unescape_formula(cell: str) -> str:
    """Returns the text that `write_csv` was given for this cell, before it escaped formulas."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def absolute(path: str | os.PathLike[str]) -> Path:
    """Returns the absolute path, without `..`. Links stay: their names may be labels or sites."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def close_to_other_users(folder: Path) -> None:
    """Leaves the folder to its owner and its group. On Windows it does nothing."""
    if not (folder.is_dir() and (mode := stat.S_IMODE(folder.stat().st_mode)) & stat.S_IRWXO):
        return
    try:
        folder.chmod(mode & ~stat.S_IRWXO)
    except OSError as error:
        log.warning(
            f"Every account on this machine can read {folder}, and oncofed could not change that: "
            f"{error.strerror}. Have its owner close it, since it may hold keys and patient IDs."
        )
