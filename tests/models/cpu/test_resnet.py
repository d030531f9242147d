import copy

import pytest
import timm
import torch
from encoders import shaken
from hypothesis import given
from hypothesis import strategies as st

from oncofed.models.cpu import resnet
from oncofed.models.cpu.rewrites import rewrite


@given(st.integers(1, 9), st.integers(1, 9))
def test_the_pooling_is_pytorchs(height, width):
    maps = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    assert resnet._max_pool(maps).equal(torch.nn.functional.max_pool2d(maps, 3, 2, 1))


@pytest.fixture
def pair():
    torch.manual_seed(0)
    plain = shaken(timm.create_model("resnet10t", num_classes=0, stem_type="", stem_width=64))
    plain.layer1.requires_grad_(False)
    plain.conv1.requires_grad_(False)
    plain.bn1.requires_grad_(False)
    rewrite(fast := copy.deepcopy(plain))
    return plain, fast, torch.randn(4, 64, 64, 3).permute(0, 3, 1, 2)


def gap(found, expected):
    return float((found.float() - expected).norm() / expected.norm())


def test_in_bfloat16_the_gradient_is_that_of_float32_but_for_rounding(pair):
    plain, fast, images = pair
    plain(images).square().sum().backward()
    with torch.autocast("cpu", torch.bfloat16):
        outputs = fast(images)
    outputs.float().square().sum().backward()
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        assert gap(ours.grad, theirs.grad) < 0.15 if theirs.requires_grad else ours.grad is None


@torch.no_grad()
def test_folded_weights_follow_a_change_and_float32_keeps_every_bit(pair):
    plain, fast, images = pair
    for _ in range(2):
        with torch.autocast("cpu", torch.bfloat16):
            outputs = fast(images)
        assert gap(outputs, plain(images)) < 0.02
        fast.load_state_dict(shaken(plain, seed=1).state_dict())
    assert fast(images).equal(plain(images))
