"""The errors that users see, and the pieces that their messages share."""

import difflib
from collections.abc import Iterable, Sequence


class OncofedError(Exception):
    """Something that the user can put right. The message names the cause and the cure."""


class RunFailedError(OncofedError):
    """One run cannot go on, but others of a grid may."""


class DivergedError(RunFailedError):
    """The same run would fail in the same way again."""


def missing_extra(what: str, extra: str) -> OncofedError:
    return OncofedError(
        f'{what} needs the {extra} extra. Install it with: pip install "oncofed[{extra}]" '
        f'(in a clone: pip install ".[{extra}]")'
    )


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append that suggests the nearest known word, or nothing if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return f' Did you mean "{by_lower_case[nearest[0]]}"?' if nearest else ""


def some_of(items: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    """The first few items, and how many more there are."""
    shown = [str(item) for item in items[:most]]
    if len(items) > most:
        shown.append(f"and {len(items) - most:,} more")
    return separator.join(shown)


def counted(number: int, noun: str, plural: str = "") -> str:
    """Such as "1 image" or "1,200 images"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch reports it as a RuntimeError, in words that differ between devices."""
    words = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or any(word in str(error).lower() for word in words)
