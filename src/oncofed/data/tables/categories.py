"""Tells which spellings name one class or category, such as "G2" and "Grade II"."""

import re
from collections.abc import Hashable, Iterable, Sequence

from oncofed.base.grouping import gather
from oncofed.data.sources.labels import plain
from oncofed.data.tables.values import number_in, value_of

_ROMAN = {"i": "1", "ii": "2", "iii": "3", "iv": "4", "v": "5"}
_RANKED = re.compile(
    r"(?:(grade|g|stage|type|class|group|bi ?rads|gleason|isup) ?)?(\d+|iv|v|i{1,3}) ?([a-c]?)"
)
_SHORT_FORMS = {"male": "m", "man": "m", "female": "f", "woman": "f", "left": "l", "right": "r"}
_SHORT_FORMS |= {"yes": "y", "true": "y", "no": "n", "false": "n"}
_SHORT_FORMS |= {"positive": "pos", "negative": "neg"}


def scale_and_rank(name: str) -> tuple[str | None, str]:
    """Splits "Grade II" into ("grade", "2").

    The scale is "" for a bare rank, and None for a name that is not a rank.
    """
    if not (match := _RANKED.fullmatch(text := plain(name))):
        text = text.replace("tumour", "tumor")
        return None, re.sub(r"(?<=[^\W\d]) | (?=[^\W\d])", "", text)  # "3 4" is not "34"
    scale = "grade" if match[1] == "g" else (match[1] or "").replace(" ", "")
    return scale, _ROMAN.get(match[2], match[2]) + match[3]


def category_of(cell: str) -> Hashable:
    """Returns what all spellings of a category share. It depends on no other cell.

    A bare "2" is not taken for "Grade 2", since its site may count from 0.
    """
    if (number := number_in(cell)) is not None:
        return number
    scale, rank = scale_and_rank(cell)
    if scale == "" and rank.isdecimal():
        return float(rank)
    return scale, _SHORT_FORMS.get(rank, rank)


def first_spellings(cells: Iterable[str]) -> dict[str, str]:
    """Maps each cell to the spelling of its category that sorts first."""
    alike = gather(sorted(set(cells)), category_of).values()
    return {cell: spellings[0] for spellings in alike for cell in spellings}


def category_indices(categories: Sequence[str], cells: Iterable[str]) -> dict[str, int]:
    """Maps each cell that spells one of the categories to that category's index.

    A stored model may have two spellings of one category, each with weights of its own. So the
    closest spelling comes first, and a cell that fits two equally is left out.
    """
    places, filled = dict[str, int](), set(cells) - {""}
    for key in (category_of, value_of, str.casefold):
        fitting = gather(range(len(categories)), list(map(key, categories)).__getitem__)
        for cell in filled:
            indices = fitting.get(key(cell), [])
            if len(indices) == 1 or (indices and key is not category_of):
                places[cell] = indices[-1]
    return places
