import pickle
import re
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import torchvision
from making import texture
from safetensors.torch import save_file
from timm.models import get_pretrained_cfg

from oncofed import OncofedError, Study
from oncofed.models.backbones import licence_of
from oncofed.models.classifier import build_classifier

SEVEN = [
    "resnet18",
    "resnet34",
    "resnet50",
    "mobilenet_v2",
    "efficientnet_b0",
    "alexnet",
    "squeezenet1_1",
]
PIXELS = torch.from_numpy(np.stack([texture(seed, 64, colour=True) for seed in range(8)]))


def build(side=64, seed=0, **settings):
    return build_classifier(Study(**{"weights": "none"} | settings), side, side, seed)


def first_loss(model):
    return torch.nn.functional.cross_entropy(model.train()(PIXELS), torch.arange(8) % 2)


def publishers_model(name):
    if name in ("alexnet", "squeezenet1_1"):
        return torchvision.models.get_model(name)
    return timm.create_model({"mobilenet_v2": "mobilenetv2_100"}.get(name, name))


@pytest.mark.parametrize("name", [*SEVEN, "test_vit", "convnext_atto"])
@pytest.mark.parametrize("pooling", ["last", "multiscale", "peaks"])
def test_every_model_starts_near_log_two_and_trains_all_its_weights(name, pooling):
    model = build(model=name, pooling=pooling)
    loss = first_loss(model)
    loss.backward()
    assert loss.item() == pytest.approx(0.693, abs=0.03)
    assert [name for name, p in model.named_parameters() if p.grad is None] == []


@pytest.mark.parametrize("name", SEVEN)
def test_a_publishers_weights_load_from_a_file(tmp_path, name):
    state = publishers_model(name).state_dict()
    save_file(state, tmp_path / "w.safetensors")
    model = build(model=name, pooling="last", weights=str(tmp_path / "w.safetensors"))
    loaded = model.encoder.backbone.state_dict()
    assert len(loaded) == len(state) - 2  # all but the last layer
    assert all(torch.equal(tensor, state[key]) for key, tensor in loaded.items())


def test_imagenet_weights_give_timms_own_features():
    model = build(weights="imagenet", pooling="last").eval()
    reference = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    expected = reference(normalise(PIXELS.permute(0, 3, 1, 2) / 255))
    torch.testing.assert_close(model.features(PIXELS), expected, atol=1e-4, rtol=1e-4)
    assert first_loss(model).item() == pytest.approx(0.693, abs=0.03)


@pytest.mark.parametrize("name", SEVEN)
def test_weights_torchvision_gives_the_features_of_its_first_imagenet_weights(monkeypatch, name):
    """The downloads are stood in for. The hub holds the ResNets under torchvision's own names."""
    theirs, asked = torchvision.models.get_model(name), []
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    images = normalise(PIXELS.permute(0, 3, 1, 2) / 255)
    for layer in theirs.modules():
        layer.momentum = 1.0  # so that BatchNorm's statistics become those of these images
    with torch.no_grad():
        theirs.train()(images)

    def download(source, *_, **__):
        asked.append(source)
        return theirs.state_dict()

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", download)
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", download)
    ours = build(model=name, weights="TorchVision", pooling="last").eval()
    address = torchvision.models.get_model_weights(name).IMAGENET1K_V1.url
    assert asked == [f"timm/{name}.tv_in1k" if "resnet" in name else address]
    if name == "squeezenet1_1":
        theirs.classifier = torch.nn.AdaptiveAvgPool2d(1)
    elif "resnet" in name:
        theirs.fc = torch.nn.Identity()
    else:
        theirs.classifier[-1] = torch.nn.Identity()
    with torch.no_grad():
        expected = theirs.eval()(images)
        torch.testing.assert_close(ours.features(PIXELS), expected, atol=1e-3, rtol=1e-3)
    said = licence_of(ours.encoder.backbone, "torchvision")
    assert re.search("(tv_in1k|torchvision): bsd-3-clause.*ImageNet", said)


@pytest.mark.parametrize("weights", ["imagenet", "torchvision"])
@pytest.mark.parametrize("name", ["resnet34", "squeezenet1_1", "mobilenet_v2"])
def test_weights_that_cannot_be_had_are_an_error_never_a_random_start(monkeypatch, name, weights):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", offline)
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    with pytest.raises(OncofedError, match=r"--weights FILE.*--weights none"):
        build(model=name, weights=weights)


def test_another_architectures_weights_are_refused_even_if_they_hold_every_name(tmp_path):
    save_file(publishers_model("resnet34").state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(OncofedError, match="does not fit --model resnet18"):
        build(weights=str(tmp_path / "w.safetensors"))


def test_a_pickle_is_never_opened(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    (tmp_path / "w.pth").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(OncofedError, match="safetensors file only"):
        build(weights=str(tmp_path / "w.pth"))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "resnt18"}, 'Did you mean "resnet18"'),
        ({"model": "local-dir:someone/resnet18"}, "not a known model"),
        ({"model": "resnet18.nonsense"}, "resnet18.a1_in1k"),
        ({"model": "alexnet", "side": 32}, "--image-size"),
        ({"model": "halonet26t", "side": 160}, "--image-size"),
        ({"model": "efficientnet_b6", "weights": "imagenet"}, "no pretrained weights.*tf_eff"),
        ({"model": "convnext_atto", "weights": "torchvision"}, "has none for convnext_atto"),
        ({"model": "resnet18.a1_in1k", "weights": "torchvision"}, "Give --model resnet18, or"),
    ],
)
def test_a_model_that_cannot_be_built_is_explained(settings, message):
    with pytest.raises(OncofedError, match=message):
        build(**settings)


def test_random_weights_depend_on_the_seed_alone_and_leave_the_global_stream_be():
    before = torch.get_rng_state()
    one, again, other = (build(model="test_resnet", seed=s).head.weight for s in (1, 1, 2))
    assert torch.equal(one, again) and not torch.equal(one, other)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("name", ["mobilenet_v2", "efficientnet_b0"])
def test_torchvisions_weights_give_torchvisions_features(tmp_path, name):
    theirs, images = torchvision.models.get_model(name), PIXELS.permute(0, 3, 1, 2) / 255
    for layer in theirs.modules():
        layer.momentum = 1.0  # so that BatchNorm's statistics become those of these images
    theirs.train()(images)
    save_file(theirs.state_dict(), tmp_path / "w.safetensors")
    ours = build(
        model=name, pooling="last", scaling="unit", weights=str(tmp_path / "w.safetensors")
    )
    expected = theirs.eval().features(images).mean((2, 3))
    torch.testing.assert_close(ours.eval().features(PIXELS), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["resnet18", "twins_svt_small", "levit_128s", "test_vit"])
def test_more_frozen_stages_freeze_more_and_leave_the_later_ones_to_train(name):
    counts = []
    for stages in (1, 2):
        model = build(side=224, model=name, pooling="last")
        model.encoder.freeze(stages, 224, 224)
        weights = list(model.encoder.parameters())
        counts.append(sum(not weight.requires_grad for weight in weights))
    assert 0 < counts[0] < counts[1] < 0.8 * len(weights)


def test_a_model_whose_first_stages_are_nearly_all_of_it_says_so(caplog):
    build(side=224, model="coat_tiny", pooling="last").encoder.freeze(2, 224, 224)
    assert "freezes nearly all" in caplog.text


def test_only_imagenets_weights_are_said_to_come_from_imagenet():
    def said(name):
        return licence_of(
            SimpleNamespace(pretrained_cfg=vars(get_pretrained_cfg(name))), "imagenet"
        )

    assert "trained on ImageNet" in said("resnet18")
    assert "ImageNet" not in said("vit_small_patch14_dinov2")
