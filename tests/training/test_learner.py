import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from making import TINY

from oncofed import Study
from oncofed.models.classifier import build_classifier
from oncofed.models.roles import roles_of
from oncofed.runs.partition import partition, survey_for
from oncofed.training import learner as module
from oncofed.training.feed import batches
from oncofed.training.learner import Learner


def learner_and_examples(hospitals, **settings):
    study = Study(data=hospitals, **TINY | settings)
    learner = Learner(build_classifier(study, 32, 32, 0), study, torch.device("cpu"))
    return learner, partition(study, survey_for(study)).examples(["south"], "train")


@given(st.integers(1, 100), st.integers(2, 40))
def test_batches_hold_every_image_once_and_never_one_alone(images, size):
    found = batches(images, size, np.random.default_rng(0))
    assert sorted(np.concatenate(found)) == list(range(images))
    assert all(min(2, images) <= len(batch) <= size + 1 for batch in found)


def test_a_batch_run_in_pieces_has_the_same_gradient(hospitals, monkeypatch):
    learner, examples = learner_and_examples(hospitals, batchnorm="frozen")
    whole = learner.full_gradient(examples, np.random.default_rng(0))
    monkeypatch.setattr(module.features, "chunk_size", lambda *_: 3)
    pieces = learner.full_gradient(examples, np.random.default_rng(0))
    torch.testing.assert_close(dict(pieces), dict(whole), atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize(("loss", "expected"), [("plain", 0.5 - 7 / 21), ("adjusted", 0)])
def test_only_the_plain_loss_teaches_a_blind_model_the_cancer_rate(hospitals, loss, expected):
    learner, examples = learner_and_examples(hospitals, loss=loss)
    torch.nn.init.zeros_(learner.model.head.weight)
    gradient = learner.full_gradient(examples, np.random.default_rng(0))
    assert float(gradient["head.bias"][1]) == pytest.approx(expected, abs=1e-6)


def test_local_batchnorm_is_found_by_type_not_by_name():
    model = build_classifier(Study(weights="none"), 32, 32, 0)
    roles = roles_of(model, "local")
    assert "backbone.layer2.0.downsample.1.weight" in set(roles.averaged) - set(roles.shared)
    assert roles_of(model, "frozen").averaged == ()
