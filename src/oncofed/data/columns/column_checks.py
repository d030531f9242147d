"""Warns of a column of covariates or subgroups whose cells may not mean one thing throughout.

The checks compare sites' tables, so they need all on one machine. Real sites must agree on units
and categories beforehand.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from scipy.cluster.hierarchy import DisjointSet

from oncofed.base.grouping import gather
from oncofed.base.wording import some_of, with_details
from oncofed.data.columns.cells import is_a_code, is_an_age
from oncofed.data.records import Image
from oncofed.data.tables.categories import first_spellings, scale_and_rank
from oncofed.data.tables.values import number_in

# A site needs this many distinct numbers for its range to count. Ages vary less than most.
_FEWEST_NUMBERS, _FEWEST_AGES = 12, 3
_OTHER_UNIT_RATIO = 8  # between sites' medians: a little less than from centimetres to millimetres


def warn_of_unit_mismatch(column: str, cells: Sequence[str], images: Sequence[Image]) -> list[str]:
    """Warns if all of one site's numbers lie far above another's, as days do above years."""
    fewest = _FEWEST_AGES if is_an_age(column) else _FEWEST_NUMBERS
    sites = {
        site: numbers
        for site, texts in _by_site(cells, images).items()
        if len(numbers := {n for n in map(number_in, texts) if n is not None}) >= fewest
    }
    medians = {site: median(map(abs, numbers)) for site, numbers in sites.items()}
    if not sites or is_a_code(column):
        return []
    low, high = min(medians, key=medians.__getitem__), max(medians, key=medians.__getitem__)
    is_far = medians[high] >= _OTHER_UNIT_RATIO * medians[low]
    if not is_far or max(map(abs, sites[low])) >= min(map(abs, sites[high])):
        return []
    message = (
        f"The {column} is about {medians[high] / medians[low]:,.0f} times as large at the site "
        f'"{high}" as at "{low}". If their units differ, as days and years do, write it in one.'
    )
    return [message]


def warn_of_category_mismatch(
    column: str, cells: Sequence[str], images: Sequence[Image]
) -> list[str]:
    """Warns if sites share no category, or if a bare rank stands beside the same one in words."""
    if is_a_code(column):
        return []
    spelling = first_spellings(filter(None, cells))
    by_site = {
        s: sorted({spelling[c] for c in part}) for s, part in _by_site(cells, images).items()
    }
    # A site of one category shows nothing of what it would call the others.
    sites = {site: names for site, names in by_site.items() if len(names) > 1}
    linked = DisjointSet(spelling.values())
    for first, *others in sites.values():
        for name in others:
            linked.merge(first, name)
    apart = [first for first, *_ in gather(sites, lambda site: linked[sites[site][0]]).values()]
    remedy = "If they mean the same, write each one way."
    if len(apart) > 1:
        message = f'The sites "{apart[0]}" and "{apart[1]}" share no value of {column}. {remedy}'
        return [with_details(message, " against ".join(some_of(sites[s]) for s in apart[:2]))]
    ranked = [(name, *scale_and_rank(name)) for name in sorted(linked)]
    bare = {rank: name for name, scale, rank in ranked if scale == ""}
    pairs = [f"{bare[rank]} and {name}" for name, scale, rank in ranked if scale and rank in bare]
    message = (
        f"Some values of {column} are bare numbers, and count apart from those in words. {remedy}"
    )
    return [with_details(message, some_of(pairs, 3, "; "))] if pairs else []


def _by_site(cells: Sequence[str], images: Sequence[Image]) -> dict[str, set[str]]:
    sites: dict[str, set[str]] = defaultdict(set)
    for cell, image in zip(cells, images, strict=True):
        if cell:
            sites[image.site].add(cell)
    return sites
