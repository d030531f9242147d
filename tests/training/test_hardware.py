"""No GPU is needed here: each test fakes what one would answer."""

from functools import partial

import pytest
import torch

from oncofed import OncofedError, Study
from oncofed.data.images.cache import Cache
from oncofed.models import classic, encoder
from oncofed.runs.learner import learner_for
from oncofed.training import hardware, probes
from oncofed.training.hardware import choose_device, using

CPU = torch.device("cpu")
pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def machine(monkeypatch):
    def fake(gpus=0, mps=False, broken=()):
        def ones(size, device):
            if device in broken:
                raise RuntimeError("CUDA error: no kernel image is available\nMore lines")
            return torch.zeros(size)

        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(torch, "ones", ones)
        hardware._warn_once.cache_clear()

    return fake


@pytest.mark.parametrize(
    ("gpus", "mps", "expected"), [(2, False, "cuda:0"), (0, True, "mps"), (0, False, "cpu")]
)
def test_the_best_device_is_picked_and_a_missing_one_refused(machine, gpus, mps, expected):
    machine(gpus, mps)
    assert str(choose_device("auto")) == expected
    with pytest.raises(OncofedError, match="--device cuda:2 is not available"):
        choose_device("cuda:2")


def test_a_gpu_that_is_listed_but_cannot_compute_gives_way_to_the_processor(machine, caplog):
    machine(gpus=1, broken=["cuda:0"])
    assert choose_device("auto") == choose_device("auto") == CPU
    (warning,) = caplog.messages
    assert "no kernel image" in warning and "driver" in warning
    with pytest.raises(OncofedError, match="--device cuda cannot be used"):
        choose_device("cuda")


@pytest.mark.parametrize(
    "words",
    [
        "CUDA out of memory. Tried to allocate 2 GiB",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "Invalid buffer size: 21.00 GiB",
    ],
)
def test_running_out_of_memory_on_any_device_names_the_settings_to_lower(words):
    for fail in (lambda: torch.empty(2**55), lambda: torch._check(False, lambda: words)):
        with pytest.raises(OncofedError, match="Lower --batch-size"), using(Study(device="cpu")):
            fail()


def test_float32_is_exact_within_a_job_whatever_its_caller_set(request):
    for owner, value in ((torch.backends.cuda.matmul, "tf32"), (torch.backends.cudnn.rnn, "ieee")):
        request.addfinalizer(partial(setattr, owner, "fp32_precision", owner.fp32_precision))
        owner.fp32_precision = value

    def precisions():
        return torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision

    with using(Study(device="cpu")):
        assert precisions() == ("ieee", "ieee") and torch.backends.cudnn.deterministic
    assert precisions() == ("tf32", "tf32") and not torch.backends.cudnn.deterministic


def test_a_build_without_onednn_trains_in_float32(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    assert probes.choose_arithmetic("auto", CPU, Cache()) == "float32"


def test_on_mps_no_layer_gets_channels_last(monkeypatch):
    on_mps, seen = encoder.layout_for(torch.device("mps")), []
    for user in ("models.encoder", "training.learner"):
        monkeypatch.setattr(f"oncofed.{user}.layout_for", lambda _: on_mps)
    learner = learner_for(Study(weights="none", image_size=64, fast_layers=False), CPU, Cache())
    for layer in learner.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.register_forward_pre_hook(lambda _, maps: seen.append(maps[0].is_contiguous()))
    learner.model(torch.zeros(2, 64, 64, 3, dtype=torch.uint8))
    assert seen == [True] * 20


@pytest.mark.parametrize("shape", [(4, 4), (6, 6), (7, 13)])
def test_alexnets_pooling_for_mps_is_pytorchs_adaptive_one(shape):
    maps = torch.randn(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.adaptive_avg_pool2d(maps, 6)
    torch.testing.assert_close(classic._pooled_by_slices(maps, (6, 6)), expected)


def test_the_time_estimate_tries_no_more_images_than_a_batch_has(monkeypatch):
    study = Study(model="test_resnet", weights="none", image_size=32, batch_size=3)
    learner, tried = learner_for(study, CPU, Cache()), set()
    monkeypatch.setattr(learner, "backward", lambda pixels, _: tried.add(len(pixels)) or 0)
    probes.measure_seconds_per_image(learner, 32, 32, Cache())
    assert tried == {3}
