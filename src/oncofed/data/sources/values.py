"""Reads one cell of any table: as a blank, a number, a masked number or a category."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from oncofed.data.sources.labels import plain

# As R, pandas, SQL, spreadsheets, the GDC, cBioPortal and registries write them. "None" is not
# among them, since it is as often an answer, as under "treatment".
_BLANK = re.compile(
    r"[-\u2010-\u2015\u2212?.\s]*|n[/.]a|na|nan|nat|null|\\n|n[/.][dk]|k\.a"
    r"|unk(nown)?|missing|blank|pending|unavailable|unspecified|unreported"
    r"|no (data|value|information|result)"
    r"|not ?(available|applicable|reported|evaluated|evaluable|assessed|known|specified|stated"
    r"|recorded|done|tested|performed|provided|collected|determined|allowed to collect)"
    r"|#(n/a( n/a)?|na|value!|div/0!|null!|ref!|num!|name\?)"
)
_BRACKETED_BLANKS = ("[discrepancy]", "[completed]", "[redacted]")  # TCGA's
# A comma before just three digits may part thousands or decimals, so that is no number.
_NUMBER = re.compile(r"[-+]?(\d{1,15}([.]\d*|,(?!\d{3}$)\d+)?|[.]\d+)([eE][-+]?\d{1,2})?")
# Thousands that are parted beyond doubt: by spaces, more than once, or before decimals.
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<gap>[ ,.'’])\d{3}((?P=gap)\d{3}){0,3}((?!(?P=gap))[.,]\d+)?"
)
_ONE_GROUP = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_MASKED = re.compile(r"(?P<before>[^\d.,-]*)(?P<number>-?[\d.,]+) ?(y|yrs?|years?)?(?P<after>\D*)")
# The words around a masked number, with whether the value lies above it, and may equal it.
_MASKS = {
    (True, False): r"(>|over|above|olderthan|morethan|greaterthan)#",
    (True, True): r"(>=|=>|≥)#|#(\+|plus|(or|and)(older|over|above|more|greater))(years?)?",
    (False, False): r"(<|under|below|youngerthan|lessthan)#",
    (False, True): r"(<=|=<|≤)#|#(or|and)(younger|under|below|less)",
}


DOUBTFUL = "may have thousands or decimals, among numbers with decimal commas. Write it plainly."


@dataclass(frozen=True)
class Bound:
    """A number of which only one side is told, as ages over 89 are for privacy."""

    number: float
    is_lower: bool
    is_inclusive: bool


@lru_cache(2**16)
def is_blank(cell: str) -> bool:
    """Whether the cell says nothing, as NA, [Not Available] and '-- do."""
    text = plain(cell)
    return text in _BRACKETED_BLANKS or bool(_BLANK.fullmatch(text.strip("[]<>()'\" ")))


def number_in(cell: str) -> float | None:
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if (grouped := _GROUPED.fullmatch(text)) and not _ONE_GROUP.fullmatch(text):
        text = text.replace(grouped["gap"], "")
        return float(text.replace(",", "."))
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def doubtful_numbers(cells: Iterable[str]) -> set[str]:
    """Such as 1.200 among numbers with decimal commas, where its point may part thousands."""
    numbers = {cell for cell in set(cells) if number_in(cell) is not None}
    if not any(re.fullmatch(r"[^,]*,\d+", cell) for cell in numbers):
        return set()
    return set(filter(_ONE_GROUP.fullmatch, numbers))


def bound_in(cell: str) -> Bound | None:
    """The bound in a cell such as >89, <18 or 90+."""
    match = _MASKED.fullmatch(unicodedata.normalize("NFKC", cell).casefold())
    if not match or (number := number_in(match["number"])) is None:
        return None
    words = re.sub(r"[\s_]", "", f"{match['before']}#{match['after']}")
    fitting = (sides for sides, pattern in _MASKS.items() if re.fullmatch(pattern, words))
    return next((Bound(number, *sides) for sides in fitting), None)


def value_of(cell: str) -> float | str:
    """What two cells share if they say the same, as 2 and 2.0 do, or "Left" and "LEFT."."""
    return plain(cell) if (number := number_in(cell)) is None else number
