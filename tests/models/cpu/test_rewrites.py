import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from oncofed import Study
from oncofed.data.images.cache import Cache
from oncofed.models.classifier import build_classifier
from oncofed.models.cpu import winograd
from oncofed.models.cpu.depthwise import Convolution
from oncofed.models.cpu.rewrites import is_rewritten
from oncofed.runs.learner import learner_for
from oncofed.training.learner import place


def distance(ours, exact):
    return float((ours - exact).norm() / exact.norm())


@given(*[st.integers(1, 13)] * 3, *[st.integers(1, 37)] * 2)
def test_winograds_convolution_and_its_gradients_are_the_direct_ones(
    images, inputs, outputs, height, width
):
    random = torch.Generator().manual_seed(0)
    maps = torch.randn(4 * images, inputs, height, width, generator=random, requires_grad=True)
    weight = torch.randn(outputs, inputs, 3, 3, generator=random, requires_grad=True)
    gradient = torch.randn(4 * images, outputs, height, width, generator=random)
    ours = winograd.Convolution.apply(maps, weight)
    exact = torch.conv2d(maps.double(), weight.double(), padding=1)
    found = ([o.detach(), *torch.autograd.grad(o, (maps, weight), gradient)] for o in (ours, exact))
    for one, other in zip(*found, strict=True):
        assert distance(one, other) < 1e-4


@pytest.mark.parametrize("frozen", [0, 1], ids=["maps", "weight"])
def test_winograds_gradient_of_one_input_is_the_same_when_the_other_is_frozen(frozen):
    random = torch.Generator().manual_seed(0)
    inputs = [torch.randn(8, 3, side, side, generator=random).requires_grad_() for side in (9, 3)]
    both = torch.autograd.grad(winograd.Convolution.apply(*inputs).square().sum(), inputs)
    inputs[frozen].requires_grad_(False)
    winograd.Convolution.apply(*inputs).square().sum().backward()
    assert inputs[1 - frozen].grad.equal(both[1 - frozen])


# From 2 pixels, the least that a network of stride 32 strides over: at 1, oneDNN's own bfloat16
# gradient is wrong.
@given(st.sampled_from([(3, 1), (3, 2), (5, 1), (5, 2)]), *[st.integers(2, 11)] * 4, st.booleans())
def test_a_depthwise_convolutions_gradients_are_pytorchs(
    kernel, images, depth, down, across, coarse
):
    (side, stride), random = kernel, torch.Generator().manual_seed(0)
    maps = torch.randn(4 * images, down, across, 3 * depth, generator=random).permute(0, 3, 1, 2)
    weight = torch.randn(3 * depth, 1, side, side, generator=random, requires_grad=True)
    maps = (maps.bfloat16() if coarse else maps).requires_grad_()
    ours = Convolution.apply(maps, weight, None, stride)
    exact = torch.conv2d(maps.double(), weight.double(), None, stride, side // 2, 1, 3 * depth)
    found = (torch.autograd.grad(o.square().sum(), (maps, weight)) for o in (ours, exact))
    for one, other in zip(*found, strict=True):
        assert distance(one, other) < (0.02 if coarse else 1e-5)


@pytest.mark.parametrize("live", [True, False], ids=["live", "frozen"])
@pytest.mark.parametrize("name", ["mobilenet_v2", "efficientnet_b0", "resnet18"])
def test_a_rewritten_model_computes_what_the_original_does_in_double_precision(name, live):
    original = build_classifier(Study(model=name, weights="none", pooling="last"), 64, 64, 0)
    random = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (8, 64, 64, 3), generator=random, dtype=torch.uint8)
    with torch.no_grad():
        for norm in original.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.weight.uniform_(0.5, 1.5, generator=random)
                norm.bias.uniform_(-0.5, 0.5, generator=random)
                norm.momentum = 0.9
        original.train()(pixels.flip(1))
    rewritten = place(copy.deepcopy(original), torch.device("cpu"), fast_layers=True)
    assert any("forward" in vars(module) for module in rewritten.modules())
    found = []
    for model in (rewritten, original.double()):
        outputs = model.train(live)(pixels)
        torch.nn.functional.cross_entropy(outputs, torch.arange(8) % 2).backward()
        statistics = torch.cat([b for n, b in model.named_buffers() if "running" in n])
        found.append((outputs.detach(), statistics))
    for ours, exact, most in zip(*found, (1e-3, 1e-4), strict=True):
        assert distance(ours, exact) < most
    # Rounding flips a few ReLUs, so the gradient of any float32 model is this far off. A bias
    # that BatchNorm cancels has a gradient of zero, and so only rounding.
    least = 1e-4 * max(float(p.grad.norm()) for p in original.parameters())
    for (key, ours), exact in zip(rewritten.named_parameters(), original.parameters(), strict=True):
        assert (ours.grad - exact.grad).norm() < 0.1 * exact.grad.norm() + least, key


@pytest.mark.parametrize("fast_layers", [True, False])
def test_the_switch_decides_whether_layers_are_rewritten(fast_layers):
    study = Study(model="resnet18", weights="none", image_size=32, fast_layers=fast_layers)
    learner = learner_for(study, torch.device("cpu"), Cache(), "float32")
    assert is_rewritten(learner.model) == fast_layers
