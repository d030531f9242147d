"""Reads one cell of any table: as a blank, a number, a masked number or a category."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from oncofed.data.sources.labels import plain

# These are the missing values of R, pandas, SQL, spreadsheets, the GDC, cBioPortal and registries.
# "None" is not among them, since it is as often an answer, as under "treatment".
_BLANK = re.compile(
    r"[-\u2010-\u2015\u2212?.\s]*|n[/.]a|na|nan|nat|null|\\n|n[/.][dk]|k\.a"
    r"|unk(nown)?|missing|blanks?|blank\(s|pending|unavailable|unspecified|unreported|undefined"
    r"|no (data|value|information|result)|tbd|to be determined|performed but not available"
    r"|(not|cannot be) ?(available|applicable|reported|evaluated|evaluable|assessed|known|specified"
    r"|stated|recorded|done|tested|performed|provided|collected|determined|allowed to collect)"
    r"( yet)?"
    r"|#(n/a( n/a)?|na|value!|div/0!|null!|ref!|num!|name\?)"
)
_BRACKETED_BLANKS = ("[discrepancy]", "[completed]", "[redacted]")  # TCGA's
_BETWEEN_BLANKS = re.compile(r"[|;,()]|(?<!\bn)/| (?:or|-) ")  # but not the stroke of N/A
# A comma before just three digits may separate thousands or decimals, as in 1,200 but not in 0,125.
_NUMBER = re.compile(r"[-+]?(\d{1,15}([.]\d*|,\d+)?|[.]\d+)([eE][-+]?\d{1,2})?")
# A thousands separator is beyond doubt if it is a space, is repeated, or comes before decimals.
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<gap>[ ,.'’])\d{3}((?P=gap)\d{3}){0,3}((?!(?P=gap))[.,]\d+)?"
)
_ONE_GROUP = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_MASKED = re.compile(r"(?P<before>[^\d.,-]*)(?P<number>-?[\d.,]+)(?P<after>\D*)")
_YEARS = r"(?:years?|yrs?|y)\.?(?: ?old| of age|[/.]?o\.?)?"
_AGE_WORDS = re.compile(rf"(?<![a-z])({_YEARS}|aged?)(?![a-z])")
_IN_YEARS = re.compile(rf"([\d.,]+) ?{_YEARS}", re.IGNORECASE)
_DICOM_AGE = re.compile(r"(\d{3})([DWMY])")
_IN_A_YEAR = {"D": 365.25, "W": 365.25 / 7, "M": 12, "Y": 1}
# The words around a masked number (#), keyed by a `Bound`'s is_lower and is_inclusive.
_MASKS = {
    (True, False): r"(>|over|above|olderthan|morethan|greaterthan)#",
    (True, True): r"(>=|=>|≥)#|#(\+|plus|(or|and)(older|over|above|more|greater|up))",
    (False, False): r"(<|under|below|youngerthan|lessthan)#",
    (False, True): r"(<=|=<|≤)#|#(or|and)(younger|under|below|less)",
}


DOUBTFUL = "may have thousands or decimals, among numbers with decimal commas. Write it plainly."


@dataclass(frozen=True)
class Bound:
    """A masked number, known only to lie beyond a limit, as ages over 89 are for privacy."""

    number: float
    is_lower: bool
    is_inclusive: bool


@lru_cache(2**16)
def is_blank(cell: str) -> bool:
    """Says whether the cell is a missing value, such as NA, [Not Available] or '--."""
    text = plain(cell)
    parts = _BETWEEN_BLANKS.split(text) if text.islower() else [text]  # -/- is a result
    return _is_one_blank(text) or all(map(_is_one_blank, parts))


def _is_one_blank(text: str) -> bool:
    return text.strip() in _BRACKETED_BLANKS or bool(_BLANK.fullmatch(text.strip("[]<>()'\" ")))


def number_in(cell: str) -> float | None:
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if _ONE_GROUP.fullmatch(text):
        return None if "," in text else float(text)
    if grouped := _GROUPED.fullmatch(text):
        return float(text.replace(grouped["gap"], "").replace(",", "."))
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def doubtful_numbers(cells: Iterable[str]) -> set[str]:
    """Finds cells such as 1.200 among decimal commas, where the point may separate thousands."""
    distinct = set(cells)
    grouped = {cell for cell in distinct if _ONE_GROUP.fullmatch(cell) and "." in cell}
    return grouped if grouped and _has_decimals(distinct, ",") else set()


def with_commas_settled(cells: Sequence[str]) -> list[str]:
    """Rewrites 410,125 as a plain number, if the other cells have decimal commas and no points."""
    distinct = set(cells)
    if not _has_decimals(distinct, ",") or _has_decimals(distinct, "."):
        return list(cells)
    # A fourth decimal leaves no doubt.
    return [f"{cell}0" if has_an_unclear_comma(cell) else cell for cell in cells]


def has_an_unclear_comma(cell: str) -> bool:
    return "," in cell and bool(_ONE_GROUP.fullmatch(cell))


def _has_decimals(cells: Iterable[str], mark: str) -> bool:
    pattern = re.compile(rf"[^{mark}]*[{mark}]\d+")
    return any(pattern.fullmatch(cell) and number_in(cell) is not None for cell in cells)


def in_years(cell: str, *, is_an_age: bool) -> str:
    """Rewrites an age such as "45 years", or DICOM's 045Y or 018M, as a bare number of years."""
    if (coded := _DICOM_AGE.fullmatch(cell)) and (is_an_age or coded[2] == "Y"):
        return f"{int(coded[1]) / _IN_A_YEAR[coded[2]]:.4g}"
    return worded[1] if is_an_age and (worded := _IN_YEARS.fullmatch(cell)) else cell


def bound_in(cell: str) -> Bound | None:
    """Returns the bound in a cell such as >89, <18 or 90+, or None."""
    match = _MASKED.fullmatch(unicodedata.normalize("NFKC", cell).casefold())
    if not match or (number := number_in(match["number"])) is None:
        return None
    words = re.sub(r"[\s_]", "", _AGE_WORDS.sub("", f"{match['before']}#{match['after']}"))
    fitting = (sides for sides, pattern in _MASKS.items() if re.fullmatch(pattern, words))
    return next((Bound(number, *sides) for sides in fitting), None)


def value_of(cell: str) -> float | str:
    """Returns a key that equivalent cells share, such as 2 and 2.0, or "Left" and "LEFT."."""
    return plain(cell) if (number := number_in(cell)) is None else number
