"""Partitions images as a scenario asks: each site has a source, class counts and distortions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.data.groups import class_counts, shuffled_groups
from oncofed.data.records import Image, Source
from oncofed.data.splits.plans import SitePlan

_MOST_SHORTFALL = 0.25  # of a class


def deal_scenario(
    images: Sequence[Image],
    sources: Sequence[Source],
    plans: dict[str, SitePlan],
    seed: int,
    *,
    up_to: float | None = None,
) -> tuple[list[Image], list[str]]:
    """Returns the images that got a site, and notes on any source that stood in for another.

    up_to: take this many times the counts, or all that each class has, whatever the class ratios.
    """
    pools, notes = _pools(images, sources, sorted({plan.source for plan in plans.values()}))
    by_site: dict[str, list[Image]] = {}
    used: set[int] = set()  # a group that two DATA share still goes to one site
    for pool, names in gather(plans, lambda name: pools[plans[name].source]).items():
        supply = [image for image in images if image.source in pool and image.group not in used]
        planned = np.array([[plans[name].benign, plans[name].cancer] for name in names])
        demand = planned.sum(axis=0)
        coverage = np.where(demand, class_counts(supply) / demand.clip(1), np.inf)
        scale = np.minimum(coverage, up_to) if up_to else min(1, *coverage)
        wanted = np.where(planned > 0, np.maximum(np.rint(planned * scale), 1), 0)
        by_site |= zip(
            names, _best_fill(shuffled_groups(supply, seed, "deal"), wanted), strict=True
        )
        used |= {image.group for name in names for image in by_site[name]}
        if not coverage.all() or not all(by_site[name] for name in names):
            raise OncofedError(
                f"{' and '.join(str(sources[number].path) for number in pool)} cannot fill "
                f"{', '.join(names)} of the scenario. It needs more patients, of both classes."
            )
    return [replace(image, site=name) for name in plans for image in by_site[name]], notes


def _pools(
    images: Sequence[Image], sources: Sequence[Source], wanted: list[str]
) -> tuple[dict[str, tuple[int, ...]], list[str]]:
    """Finds which DATA serve each named source. A missing one is served by the spare DATA."""
    pools = {}
    spare = list(range(len(sources)))
    for name in sorted(wanted, key=len, reverse=True):  # "site-10" before "site-1" can take it
        pools[name] = tuple(number for number in spare if has_name(sources[number], name))
        spare = [number for number in spare if number not in pools[name]]
    stand_in = tuple(spare) or max(
        pools.values(), key=lambda pool: sum(image.source in pool for image in images)
    )
    missing = [name for name in wanted if not pools[name]]
    stood_in = " and ".join(str(sources[number].path) for number in stand_in)
    notes = (
        [f"No DATA is {' or '.join(filter(None, missing))}: {stood_in} stood in."]
        if any(missing)
        else []
    )
    return pools | dict.fromkeys(missing, stand_in), notes


def has_name(source: Source, name: str) -> bool:
    location = source.path.name if source.path.is_dir() else "/".join(source.path.parts[-2:])
    return bool(name) and name.lower() in f"{source.layout} {location}".lower()


def _best_fill(groups: list[list[Image]], wanted: np.ndarray) -> list[list[Image]]:
    """Takes groups in their random order, unless that leaves a class well short.

    A patient with cancer in one breast brings benign images too, and finds no room once benign
    patients have taken it. Then those who bring most of the short class go first.
    """
    sites = _fill(groups, wanted)
    shortfall = 1 - sum(map(class_counts, sites)) / wanted.sum(axis=0).clip(1)
    short = int(np.where(wanted.any(axis=0), shortfall, 0).argmax())
    if shortfall[short] <= _MOST_SHORTFALL or not wanted[:, short].any():
        return sites
    retry = _fill(
        sorted(groups, key=lambda group: -class_counts(group)[short] / len(group)), wanted
    )
    return min(sites, retry, key=lambda option: abs(wanted - [*map(class_counts, option)]).sum())


def _fill(groups: list[list[Image]], wanted: np.ndarray) -> list[list[Image]]:
    """Gives each group to the emptiest site that it fits, and then leftovers where they help."""
    sites: list[list[Image]] = [[] for _ in wanted]
    room = wanted.copy()
    for may_overfill in (False, True):
        leftovers = []
        for group in groups:
            counts = class_counts(group)
            if may_overfill:
                gain = (abs(room) - abs(room - counts)).sum(axis=1)
                fits = (gain > 0) | np.array([not site for site in sites])
                fits &= ((wanted > 0) | (counts == 0)).all(axis=1)
            else:
                fits = (counts <= room).all(axis=1)
            if not fits.any():
                leftovers.append(group)
                continue
            emptiness = (room / np.maximum(wanted, 1)) @ counts
            site = int(np.where(fits, emptiness, -np.inf).argmax())
            sites[site] += group
            room[site] -= counts
        groups = leftovers
    return sites
