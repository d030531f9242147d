"""Partitions pooled images among simulated sites, evenly (IID) or with Dirichlet skew."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.base.seeds import derive, stream
from oncofed.data.groups import class_counts, classes_among, shuffled_groups
from oncofed.data.records import Image
from oncofed.data.settings import PartitionSettings
from oncofed.data.splits.apportion import apportion, with_none_empty
from oncofed.data.splits.plans import site_name


def match_sizes(images: Sequence[Image], seed: int) -> list[Image]:
    """Subsamples each DATA to no more images of a class than the smallest DATA has."""
    sources = gather(images, lambda image: image.source).values()
    limits = class_counts(min(sources, key=len), classes_among(images))
    kept = set()
    for source_images in sources:
        for label, of_class in gather(source_images, lambda image: image.label).items():
            of_class.sort(key=lambda image: derive(seed, "match", image.info.picture))
            kept |= set(of_class[: limits[label]])
    return [image for image in images if image in kept]


def deal(
    images: Sequence[Image],
    sites: int,
    settings: PartitionSettings,
    seed: int,
    *,
    fill: bool = True,
) -> list[Image]:
    """Assigns whole groups to sites. fill: every site must get some."""
    groups = shuffled_groups(images, seed, "deal")
    if fill and len(groups) < sites:
        raise OncofedError(
            f"--sites {sites} is more than the {len(groups)} patients or distinct pictures in "
            "the data. Ask for fewer sites."
        )
    classes = classes_among(images)
    counts = np.array([class_counts(group, classes) for group in groups])
    bins = apportion(counts, _shares(sites, counts.sum(axis=0), settings, seed))
    if fill:  # harsh skew can starve a site
        bins = with_none_empty(bins, sites)
    return [
        replace(image, site=site_name(site, sites))
        for site in range(sites)
        for index in np.flatnonzero(bins == site)
        for image in groups[index]
    ]


def _shares(sites: int, totals: np.ndarray, settings: PartitionSettings, seed: int) -> np.ndarray:
    """Returns (sites, classes): the fraction of each class that each site should get."""
    shares = np.ones((sites, len(totals)))
    if settings.label_skew:
        drawn = stream(seed, "label skew").dirichlet([settings.label_skew] * sites, len(totals))
        shares *= drawn.T + 1e-9
    if settings.size_skew:
        sizes = stream(seed, "size skew").dirichlet([settings.size_skew] * sites) + 1e-9
        for _ in range(100):  # proportional fitting: these sizes, with the label skew's odds
            shares *= (sizes / (shares @ totals))[:, None]
            shares /= shares.sum(axis=0)
    return shares / shares.sum(axis=0)
