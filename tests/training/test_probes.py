import logging

import pytest
import torch
from making import TINY

import oncofed
from oncofed import OncofedError
from oncofed.data.images.cache import Cache
from oncofed.models.classifier import build_classifier
from oncofed.runs.learner import learner_for
from oncofed.runs.simulation import time_estimate as forecast
from oncofed.training import probes

pytestmark = pytest.mark.usefixtures("empty_cache", "no_report")
CPU = torch.device("cpu")


def bfloat16_gains(monkeypatch, gain):
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    monkeypatch.setattr(probes, "_bfloat16_gain", lambda: gain)


@pytest.mark.parametrize(("gain", "expected"), [(0.07, "float32"), (2.5, "bfloat16")])
def test_bfloat16_is_chosen_only_where_it_is_faster_and_probed_once(monkeypatch, gain, expected):
    for measured in (gain, 1 / gain):
        bfloat16_gains(monkeypatch, measured)
        assert probes.choose_arithmetic("auto", CPU, Cache()) == expected


def test_a_run_keeps_its_arithmetic_on_a_machine_that_would_choose_another(
    hospitals, tmp_path, monkeypatch
):
    def trained(name, **settings):
        return oncofed.train(hospitals, out=tmp_path / name, **TINY | settings)

    bfloat16_gains(monkeypatch, 3)
    trained("moved", arithmetic="auto", rounds=1, keep="last")
    Cache().clear()
    bfloat16_gains(monkeypatch, 0.1)
    models = {}
    for name, asked in (("moved", "auto"), ("coarse", "bfloat16"), ("fine", "auto")):
        metrics = trained(name, arithmetic=asked, keep="last")
        assert metrics["arithmetic"] == ("float32" if name == "fine" else "bfloat16")
        assert metrics["test"]["auc"] > 0.9
        models[name] = (tmp_path / name / "model.safetensors").read_bytes()
    assert models["moved"] == models["coarse"] != models["fine"]


def test_bfloat16_is_kept_from_maps_too_narrow_for_its_gradient(monkeypatch):
    def arithmetic(**settings):
        study = oncofed.Study(model="resnet18", weights="none", **settings)
        return learner_for(study, CPU, Cache()).arithmetic

    def of_stride_64(*arguments):
        model = build_classifier(*arguments)
        model.encoder.backbone.conv1.stride = (4, 4)
        return model

    bfloat16_gains(monkeypatch, 3)
    assert arithmetic(image_size=32) == "bfloat16"
    monkeypatch.setattr("oncofed.runs.learner.build_classifier", of_stride_64)
    assert (arithmetic(image_size="32x64"), arithmetic(image_size="64x32")) == (
        "float32",
        "bfloat16",
    )
    with pytest.raises(OncofedError, match=r"32 pixels wide.*Raise --image-size"):
        arithmetic(image_size=32, arithmetic="bfloat16")


def test_a_long_run_says_how_long_and_the_trial_changes_no_weight(
    hospitals, tmp_path, monkeypatch, caplog
):
    settings = TINY | {"recipe": "paper"}
    oncofed.train(hospitals, out=tmp_path / "untried", **settings)
    monkeypatch.setattr(forecast, "_SLIGHT", 0)
    monkeypatch.setattr(probes, "_TRIAL_PIXELS", 4 * 32**2)
    monkeypatch.setattr(probes, "best_time", lambda work, _: (work(), 4 * 6)[1])
    with caplog.at_level(logging.INFO, "oncofed"):
        oncofed.train(hospitals, out=tmp_path / "tried", **settings)
    # 6 s an image, for two rounds of 49 to train and 7 to validate, and 14 to test.
    assert "Estimated time: about 13 minutes." in caplog.messages
    tried, untried = (tmp_path / name / "model.safetensors" for name in ("tried", "untried"))
    assert tried.read_bytes() == untried.read_bytes()


def test_a_batch_that_cannot_fit_is_refused_before_any_work(hospitals, tmp_path, monkeypatch):
    monkeypatch.setattr(probes, "memory_limit", lambda: 10**8)
    settings = TINY | {"model": "resnet18", "image_size": 256}
    with pytest.raises(OncofedError, match=r"over 0\.2 GB.*Lower `batch_size`"):
        oncofed.train(hospitals, out=tmp_path, **settings)
    assert not (tmp_path / "study.toml").exists()


def test_memory_is_known_where_windows_will_not_tell_the_swap(monkeypatch):
    def refuse():
        raise RuntimeError("Performance counters may be disabled.")

    monkeypatch.setattr(probes.psutil, "swap_memory", refuse)
    monkeypatch.setattr(probes, "_LIMITS", ())
    assert probes.memory_limit() == probes.psutil.virtual_memory().total
