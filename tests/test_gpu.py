"""CUDA against the processor, and against itself. `make test-gpu` runs these."""

import numpy as np
import pytest
import torch
from federations import Direct, largest_gap, run
from making import TINY, surveyed, texture

import oncofed
from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import prepared
from oncofed.modalities import features
from oncofed.runs.learner import learner_for
from oncofed.training.hardware import using

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("no_report")]
GPU = "cuda"
ON_GPU = TINY | {"device": GPU, "keep": "last", "patience": 0, "report_images": False}
MODELS = ["resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0", "alexnet", "squeezenet1_1"]
MODELS += ["vit_tiny_patch16_224"]
PIXELS = np.stack([texture(seed, 96, colour=True) for seed in range(8)])


def features_and_gradient(model, device, arithmetic):
    study = oncofed.Study(
        model=model, weights="none", image_size=96, frozen_stages=0, device=device
    )
    with using(study) as chosen:
        learner = learner_for(study, chosen, Cache(), arithmetic)
        found = features.of_pixels(learner.model, PIXELS, arithmetic)  # which switches dropout off
        learner.backward(torch.from_numpy(PIXELS).to(chosen), torch.arange(8, device=chosen) // 6)
    parameters = Tensors(learner.parameters(learner.roles.shared_of_the_encoder))
    return found, torch.cat([p.grad.flatten().cpu() for p in parameters.values()]).numpy()


@pytest.mark.parametrize("model", MODELS)
def test_features_and_gradients_are_the_processors(model):
    expected = features_and_gradient(model, "cpu", "float32")
    # With TF32, features would be off by about 3e-4.
    for arithmetic, bounds in (("float32", (2e-5, 1e-2)), ("bfloat16", (0.05, 0.3))):
        found = features_and_gradient(model, GPU, arithmetic)
        for ours, theirs, bound in zip(found, expected, bounds, strict=True):
            ours, theirs = ours.astype(float), theirs.astype(float)
            error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
            assert error < bound, arithmetic


@pytest.mark.parametrize("recipe", ["robust", "paper"])
@pytest.mark.parametrize("method", ["fedavg", "fedprox", "fednova", "feddyn", "scaffold"])
def test_a_federation_ends_where_the_processors_does(hospitals, tmp_path, method, recipe):
    # Adam would turn a gradient's last digit into a whole step.
    settings = ON_GPU | {"method": method, "recipe": recipe, "optimizer": "sgd", "lr": 0.01}
    for name, own in {"gpu": {}, "cpu": {"device": "cpu"}, "short": {"rounds": 1}}.items():
        oncofed.train(hospitals, out=tmp_path / name, **settings | own)
    a_round = largest_gap(tmp_path / "gpu", tmp_path / "short")
    assert largest_gap(tmp_path / "gpu", tmp_path / "cpu") < 0.05 * a_round


@pytest.mark.parametrize("arithmetic", ["float32", "bfloat16"])
@pytest.mark.parametrize("model", MODELS)
def test_a_resumed_run_has_the_same_bits(hospitals, tmp_path, model, arithmetic):
    settings = ON_GPU | {"model": model, "arithmetic": arithmetic, "recipe": "paper", "lr": 1e-4}
    settings |= {"image_size": 192, "threads": 3}
    for name, rounds in (("whole", 2), ("resumed", 1), ("resumed", 2)):
        found = oncofed.train(hospitals, out=tmp_path / name, **settings | {"rounds": rounds})
    assert found["device"].startswith(GPU)
    assert largest_gap(tmp_path / "whole", tmp_path / "resumed") == 0


def test_real_sites_end_where_the_simulation_does(hospitals, tmp_path):
    settings = {"method": "scaffold", "arithmetic": "bfloat16", "keep": "last"}
    oncofed.train(hospitals, out=tmp_path / "simulated", **ON_GPU | settings)
    run(Direct(hospitals, tmp_path / "sites", device=GPU), tmp_path / "real", **settings)
    assert largest_gap(tmp_path / "simulated", tmp_path / "real") == 0


def test_a_run_goes_on_and_its_model_scores_alike_without_the_gpu(hospitals, tmp_path):
    oncofed.train(hospitals, out=tmp_path / "run", **ON_GPU | {"rounds": 1})
    found = oncofed.train(hospitals, out=tmp_path / "run", **ON_GPU | {"device": "cpu"})
    assert found["last_round"]["round"] == 2
    ours, theirs = (
        [p.probability for p in oncofed.load_model(tmp_path / "run", device=d).predict(hospitals)]
        for d in (GPU, "cpu")
    )
    assert np.ptp(ours) > 0.1
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("recipe", ["robust", "paper"])
def test_no_step_waits_for_the_gpu(hospitals, recipe):
    study = oncofed.Study(**ON_GPU | {"recipe": recipe})
    examples = Examples(surveyed(hospitals[0]).images, {}, Cache(), prepared(study), 0)
    learner = learner_for(study, torch.device(GPU), Cache(), "bfloat16")
    steps = learner.steps(examples, np.random.default_rng(0))
    next(steps)()
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [step() for step in steps]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(losses) == 4 and torch.stack(losses).isfinite().all()


def test_a_batch_that_does_not_fit_gets_one_message(hospitals, tmp_path):
    large = {"model": "resnet50", "recipe": "paper", "image_size": 512, "batch_size": 32}
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(oncofed.OncofedError, match="Out of memory on cuda:0"):
            oncofed.train(hospitals, out=tmp_path / "run", **ON_GPU | large)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
