"""Phrases that messages and reports share."""

import difflib
import re
from collections.abc import Iterable, Sequence

DETAILS = " Details: "
_UNPRINTABLE = re.compile(
    r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def with_details(message: str, details: object) -> str:
    """Appends to a warning or a note the files, folders, IDs or cells that it is about.

    Reports leave the details out (see `report/sharing.py`), so the message must be whole without
    them, and must itself name no file or patient. It may hold the path of a DATA.
    """
    return f"{message}{DETAILS}{str(details).removesuffix('.')}."


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that suggests the nearest known word, or nothing if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return f' Did you mean "{by_lower_case[nearest[0]]}"?' if nearest else ""


def some_of(items: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    """Lists the first few items, and says how many more there are."""
    shown = [str(item) for item in items[:most]]
    if len(items) > most:
        shown.append(f"and {len(items) - most:,} more")
    return separator.join(shown)


def listed(items: Iterable[str]) -> str:
    """Joins the items as in "age, sex and location"."""
    names = list(items)
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(number: int, noun: str, plural: str = "") -> str:
    """Returns a number with its noun, such as "1 image" or "1,200 images"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 1.5 * size:
            return counted(round(seconds / size), unit)
    return counted(round(seconds), "second")


def printable(text: str) -> str:
    """Escapes the text's control characters, and any bytes that are not Unicode.

    Such a name could steer a terminal, or spoil a page. Line breaks and tabs stay.
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1].replace("udc", "x"), text)
