import numpy as np
import torch
from timm.layers import EvoNorm2dB0
from torch import nn

from oncofed.data.images.cache import Cache
from oncofed.models.hub.blueprint import Blueprint
from oncofed.runs.learner import learner_for
from oncofed.runs.partition import partition, read_data
from oncofed.study.schema import Study
from oncofed.training.private import by_patient, clipped_sum, mixes_images


def test_no_layers_running_statistics_keep_anything_of_a_patient(hospitals):
    study = Study(data=hospitals[0], weights="none", image_size=64, epsilon=3, find_copies=False)
    arguments = {"norm_layer": "evonormb0", "channels": (32, 32, 32, 32), "layers": (1, 1, 1, 1)}
    blueprint = Blueprint(
        architecture="resnetv2_50", arguments=arguments, mean=(0.5,) * 3, std=(0.5,) * 3
    )
    learner = learner_for(study, torch.device("cpu"), Cache(), "float32", blueprint=blueprint)
    assert any(isinstance(layer, EvoNorm2dB0) for layer in learner.model.modules())
    dealt, before = partition(study, read_data(study)), learner.read()
    patients = by_patient(dealt.examples(list(dealt.sites), "train"))[:2]
    total = clipped_sum(learner, patients, np.ones(2), 1, np.random.default_rng(0))
    assert total["head.weight"].any()
    assert all(torch.equal(before[name], now) for name, now in learner.read().items())


def test_a_layer_that_always_normalises_by_its_batch_is_recognised():
    layers = (nn.BatchNorm2d(2, track_running_stats=keeps) for keeps in (False, True))
    assert [mixes_images(nn.Sequential(layer)) for layer in layers] == [True, False]
