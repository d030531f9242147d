"""Finds sites whose names are likely to be spellings of one institution's."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from itertools import combinations

from oncofed.base.wording import some_of
from oncofed.data.records import Image

_MOST_SITES = 500  # No more are compared, since each is compared with every other.
_FILLERS = frozenset({"of", "the", "at", "for", "and", "de", "s"})
_SHORT_FORMS = {"saint": "st", "univ": "university", "centre": "center", "ctr": "center"}
_SHORT_FORMS |= {"hosp": "hospital", "med": "medical", "inst": "institute", "mt": "mount"}
# These are left off a name at will, as in "Fox Chase" for "Fox Chase Cancer Center".
_GENERIC = frozenset(
    {"cancer", "center", "hospital", "hospitals", "medical", "health", "healthcare", "system"}
    | {"clinic", "university", "institute", "comprehensive", "site"}
)


def likely_one_site(images: Sequence[Image]) -> list[tuple[str, str]]:
    """Returns the pairs of site names that may mean the same site."""
    sites = sorted({image.site for image in images})[:_MOST_SITES]
    words = {site: _words(site.rpartition(": ")[2]) for site in sites}  # without DATA's name
    return [(a, b) for a, b in combinations(sites, 2) if _are_alike(words[a], words[b])]


def pairs_in_words(pairs: Sequence[tuple[str, str]]) -> str:
    return some_of([f'"{one}" and "{other}"' for one, other in pairs], 8, "; ")


def _words(name: str) -> list[str]:
    letters = unicodedata.normalize("NFKD", name).casefold()
    bare = re.sub(r"[\u0300-\u036f.'’]", "", letters)
    words = [_SHORT_FORMS.get(word, word) for word in re.findall(r"[^\W\d_]+|\d+", bare)]
    return [word for word in words if word not in _FILLERS]


def _are_alike(one: list[str], other: list[str]) -> bool:
    short, long = sorted((one, other), key=len)
    if not any(len(word) > 2 and word.isalpha() for word in set(short) - _GENERIC):
        return False  # such as "site 1", which any DATA may have
    if "".join(short) == "".join(long) or (set(short) <= set(long) <= {*short, *_GENERIC}):
        return True
    if len(short) == 1 and len(long) > 2:  # "UNC", or "MSKCC" for "Memorial Sloan Kettering"
        initials = _initials(long)
        return short[0] in (initials, f"{initials}cc") or (
            long[-1] == short[0] == _initials(long[:-1])
        )
    if long[: len(short)] == short and long[len(short)] == _initials(short):
        return True  # a name, and the same with its initials in brackets
    differing = [pair for pair in zip(short, long, strict=False) if pair[0] != pair[1]]
    return len(short) == len(long) and len(differing) == 1 and _is_misspelt(*differing[0])


def _initials(words: list[str]) -> str:
    return "".join(word[0] for word in words)


def _is_misspelt(one: str, other: str) -> bool:
    """The last letter alone may tell sites apart, as in "clinicA" and "clinicB"."""
    is_close = difflib.SequenceMatcher(None, one, other).ratio() >= 0.87
    return is_close and one.isalpha() and one[:-1] != other[:-1]
