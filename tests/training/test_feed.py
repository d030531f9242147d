from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from making import save, surveyed, texture

from oncofed.data.examples import DomainShift, Examples
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import prepared
from oncofed.data.settings import AugmentSettings, Preparation
from oncofed.data.splits.plans import Distortion
from oncofed.training.feed import draw, on_device


def test_an_accelerator_gets_every_batch_in_order_from_its_thread():
    drawn = [(torch.zeros(size, 4, 4, 3), torch.arange(size)) for size in (3, 2, 1)]
    moved = list(on_device(lambda each: iter(drawn), torch.device("meta")))
    assert [(len(p), len(y), p.device.type, y.device.type) for p, y in moved] == [
        (size, size, "meta", "meta") for size in (3, 2, 1)
    ]


def backwards(function, *columns):
    """As threads may do it: in another order."""
    return [function(*row) for row in [*zip(*columns, strict=True)][::-1]][::-1]


@pytest.mark.parametrize(
    ("shift", "stain"),
    [
        (DomainShift(clahe=True), 0),
        (DomainShift(), 0.3),
        (DomainShift(distortions=(Distortion(kind="blur", amount=2, chance=0.5),)), 0),
    ],
)
def test_batches_are_the_same_whichever_thread_takes_an_image_first(tmp_path, shift, stain):
    for number in range(10):
        save(
            tmp_path / ("benign", "cancer")[number % 2] / f"{number}.png",
            texture(number, 40, 1, True),
        )
    images, view = surveyed(tmp_path).images, prepared(Preparation(image_size=32))
    examples = Examples(images, {images[0].site: shift}, Cache(), view, 0).stained(stain)

    def epoch(each):
        drawn = draw(examples, 4, AugmentSettings(), np.random.default_rng(0), each)
        return torch.cat([pixels for pixels, *_ in drawn])

    with ThreadPoolExecutor(3) as pool:
        assert torch.equal(epoch(map), epoch(pool.map))
    assert torch.equal(epoch(map), epoch(backwards))
