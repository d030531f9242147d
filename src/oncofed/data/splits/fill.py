"""The leak that the aggregation study's counts imply: augmented copies, made before the split.

Validation then holds copies of training images, so its scores are inflated too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from oncofed.base.grouping import gather
from oncofed.base.seeds import stream
from oncofed.data.records import SPLITS, Image
from oncofed.data.settings import PartitionSettings
from oncofed.data.splits.plans import SitePlan


def fill_with_copies(
    images: Sequence[Image], plans: Mapping[str, SitePlan], settings: PartitionSettings, seed: int
) -> tuple[list[Image], list[Image]]:
    """Returns the run's images, and the leaky test images beside them.

    The true test images stay as they are. The rest are copied up to the counts that were asked,
    and split one by one with no regard for patients or copies.
    """
    kept = [image for image in images if image.split == "test"]
    leaky: list[Image] = []
    rest = sorted((i for i in images if i.split != "test"), key=lambda image: image.info.picture)
    ends = np.array([1 - settings.validation_share - settings.test_share, 1 - settings.test_share])
    for (site, label), originals in gather(rest, lambda image: (image.site, image.label)).items():
        count = max(len(originals), plans[site].cancer if label else plans[site].benign)
        ranks = stream(seed, site, label, "leaky split").permutation(count)
        splits = np.searchsorted(ends * count, ranks, side="right")
        for number, image in enumerate(islice(cycle(originals), count)):
            duplicate = replace(image, copy=number // len(originals), split=SPLITS[splits[number]])
            (leaky if duplicate.split == "test" else kept).append(duplicate)
    return kept, leaky
