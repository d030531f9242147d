import pytest
import torch
from federations import largest_gap
from making import TINY
from safetensors.torch import load_file

import oncofed
from oncofed.data.images.cache import Cache
from oncofed.models.classifier import ImageClassifier
from oncofed.runs.learner import learner_for
from oncofed.study.grids import DEFAULT_METHODS

pytestmark = pytest.mark.usefixtures("no_report")
STILL = {"rotation": 0, "flips": "none", "zoom": 0, "contrast": 0}


@pytest.fixture
def settings(finished):
    weights = str(finished[0] / "model.safetensors")
    return TINY | {"weights": weights, "frozen_stages": "all", "keep": "last", "lr": 0.01}


def test_rounds_on_stored_features_are_rounds_on_unchanged_images(hospitals, tmp_path, settings):
    settings |= {"optimizer": "sgd", "head": "random", "batch_size": 64}  # so order cannot matter
    stored = oncofed.train(hospitals, out=tmp_path / "stored", **settings)
    oncofed.train(hospitals, out=tmp_path / "pixels", **settings | STILL | {"frozen_stages": 5})
    oncofed.train(hospitals, out=tmp_path / "sooner", **settings | {"rounds": 1})
    assert largest_gap(tmp_path / "stored", tmp_path / "pixels") < 1e-6
    assert largest_gap(tmp_path / "stored", tmp_path / "sooner") > 1e-4
    head = load_file(tmp_path / "stored/model.safetensors")["head.weight"].nbytes
    assert stored["history"][-1]["bytes_sent"] < 2 * (2 * head + 1000)  # to and from two sites


@pytest.mark.usefixtures("empty_cache")
def test_each_image_passes_the_encoder_once_for_all_folds_and_methods(
    hospitals, tmp_path, settings, monkeypatch
):
    seen, features = [], ImageClassifier.features

    def watched(model, pixels):
        seen.extend(image.numpy().tobytes() for image in pixels if image.any())
        return features(model, pixels)

    monkeypatch.setattr(ImageClassifier, "features", watched)
    monkeypatch.setattr("oncofed.runs.simulation.time_estimate.is_slight", lambda *_, **__: True)
    monkeypatch.setattr("oncofed.runs.simulation.time_estimate.TimeEstimator.seconds", lambda *_: 0)
    settings |= {"report_images": False, "rounds": 1}
    oncofed.train(hospitals, out=tmp_path / "folds", folds=2, **settings)
    for method in DEFAULT_METHODS[1:]:
        oncofed.train(hospitals, out=tmp_path / method, method=method, **settings)
    assert len(seen) == len(set(seen)) == 70


def test_weights_that_were_changed_in_place_are_loaded_again(settings):
    learner = learner_for(oncofed.Study(**settings), torch.device("cpu"), Cache())
    learner.load(weights := learner.read())
    before = learner.identity
    weights["head.bias"].add_(1)
    learner.load(weights)
    assert learner.identity == before and learner.model.head.bias.equal(weights["head.bias"])
    next(tensor for name, tensor in weights.items() if "conv" in name).add_(1)
    learner.load(weights)
    assert learner.identity != before
