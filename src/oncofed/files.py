"""Reading text as people save it, and writing files whole or not at all."""

import codecs
import csv
import hashlib
import io
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from oncofed.errors import OncofedError

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_text(path: Path, most_bytes: int) -> str:
    """UTF-8, UTF-16 or UTF-32 text, with or without a byte-order mark, or else Windows-1252."""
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
    try:
        text = raw.decode(_encoding(raw))
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.lstrip("\ufeff").rstrip("\x1a\0").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    start = raw[:200]
    if start.count(0) > len(start) // 4:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    return "utf-8"


def safe_name(text: str) -> str:
    """For a file or folder on any system: the text itself if it is plain, else with a digest."""
    plain = re.sub(r"[^a-z0-9_=.,-]+", "-", text.lower()).strip(".-")[:60]
    return (
        text if plain == text else f"{plain}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:6]}"
    )


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """A temporary path to write, which takes the place of `path` once it is complete.

    A durable file also outlasts a power cut.
    """
    partial = path.with_name(f".{secrets.token_hex(6)}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OncofedError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Make room or choose another --out, then run the same command again."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, *chunks: bytes | memoryview, durable: bool = True) -> None:
    with replacing(path, durable=durable) as partial, partial.open("wb") as file:
        file.writelines(chunks)


def write_text(path: Path, text: str) -> None:
    # A file name that is not valid Unicode keeps its bytes.
    write_bytes(path, text.encode("utf-8", errors="surrogateescape"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table in which no text can run as a spreadsheet formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_defused(cell) for cell in row] for row in rows)
    write_text(path, text.getvalue())


def rows_in(table: Path) -> list[dict[str, str]]:
    """Of a table that we wrote."""
    with table.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        return list(csv.DictReader(file))


def check_replaceable(
    path: Path, header: Sequence[str], flag: str, optional: Sequence[str] = ()
) -> None:
    """A slip of a flag must not cost a label table: only a table like our own is replaced."""
    if path.is_dir():
        raise OncofedError(f"{flag} {path} is a folder. Name a CSV file.")
    if path.is_file():
        with path.open("rb") as file:
            first = file.readline(200).strip().decode(errors="replace")
        if first and [name for name in first.split(",") if name not in optional] != list(header):
            raise OncofedError(f"{flag} {path} would replace a file of yours. Name another.")


def _defused(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def undefused(cell: str) -> str:
    """The text that `write_csv` was given for this cell."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
