"""Folds of whole sites, which show how a model does at a hospital that it has never seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.data.checks.site_names import likely_one_site, pairs_in_words
from oncofed.data.groups import class_counts, classes_among
from oncofed.data.records import Image
from oncofed.data.settings import MOST_FOLDS
from oncofed.data.splits.apportion import apportion
from oncofed.data.splits.splitters.folds import Folds, as_folds


class LeaveSitesOut(Folds):
    """Cross-validation in which each fold tests on whole sites that it did not train on."""

    leaves_sites_out = True

    def with_folds(self, images: Sequence[Image], seed: int) -> list[Image]:
        site_folds = _by_site(images, str(self.settings.folds))
        return [replace(image, fold=site_folds[image.site]) for image in images]

    def alarms(self, images: Sequence[Image]) -> list[str]:
        """Warns where a site that is left out may be trained on under another spelling."""
        folds = {image.site: image.fold for image in images}
        pairs = [(a, b) for a, b in likely_one_site(images) if folds[a] != folds[b]]
        alarm = (
            "A site that is left out may still be trained on under another name: "
            f"{pairs_in_words(pairs)}. If those are one site, its score as an unseen one is "
            "inflated: write it one way."
        )
        return [alarm] if pairs else []

    def passes(self, images: Sequence[Image]) -> int:
        """Adds the folds by patient, which are run too, to compare the left-out sites with."""
        return super().passes(images) + self.settings.folds_by_patient - 1


def _by_site(images: Sequence[Image], spec: str) -> dict[str, int]:
    """Returns each site's fold. Groups of sites are made about equal in each class."""
    sites = gather(images, lambda image: image.site)
    folds = int(spec.partition(":")[2] or len(sites))
    if len(sites) < max(folds, 2):
        raise OncofedError(
            f"--folds {spec} needs {max(folds, 2)} sites or more, and the data has {len(sites)}. "
            "Give more DATA or a table with a site column, or use --folds 5 for folds by patient."
        )
    if folds > MOST_FOLDS:
        raise OncofedError(
            f"--folds sites would make {folds} folds, and the limit is {MOST_FOLDS}. Group the "
            "sites, as with --folds sites:5."
        )
    if folds == len(sites):
        return {site: number for number, site in enumerate(sites, start=1)}
    largest_first = sorted(sites, key=lambda site: -len(sites[site]))
    classes = classes_among(images)
    counts = np.array([class_counts(sites[site], classes) for site in largest_first])
    bins = apportion(counts, np.full((folds, classes), 1 / folds))
    return dict(zip(largest_first, as_folds(bins, folds), strict=True))
