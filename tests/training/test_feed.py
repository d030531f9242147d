import numpy as np
import torch
from making import texture

from oncofed.data.augment import draw_changes
from oncofed.data.settings import AugmentSettings
from oncofed.training.feed import on_device, on_processor


def test_a_device_gets_the_batches_that_the_processor_does():
    random, settings = np.random.default_rng(0), AugmentSettings(rotation=90, contrast=0.5)
    pixels = np.stack([texture(seed, 64, blur=2, colour=True)[:40] for seed in range(12)])
    drawn = [(lot, np.arange(4), draw_changes(4, settings, random)) for lot in np.split(pixels, 3)]
    ours, theirs = (list(f(iter(drawn), torch.device("cpu"))) for f in (on_device, on_processor))
    assert len(ours) == 3
    for (changed, labels), (expected, truth) in zip(ours, theirs, strict=True):
        assert torch.equal(labels, truth)
        assert (changed - expected).abs().max() < 2.5
