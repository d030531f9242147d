import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from encoders import MEAN, SMALL, STD, normalised, shaken, timm_folder
from making import TINY, load_study, rows_of
from timm.layers import SwiGLUPacked
from torchvision.transforms import Normalize

import oncofed
from oncofed import OncofedError, Study
from oncofed.inference.export import export_onnx
from oncofed.inference.loaded import LoadedModel
from oncofed.models.hub.published import blueprint_of
from oncofed.runs.learner import model_for
from oncofed.study.settings import ReadingSettings

LAYERS = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "patch_size": 8}
LAYERS |= {"image_size": 48}
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
RUN = TINY | {"weights": "imagenet"}


def pixels(width=48, height=48):
    random = torch.Generator().manual_seed(0)
    return torch.randint(256, (2, height, width, 3), dtype=torch.uint8, generator=random)


def features(folder, images, **settings):
    size = f"{images.shape[2]}x{images.shape[1]}"
    with torch.no_grad():
        return model_for(Study(model=folder, image_size=size, **settings)).features(images)


def saved_by_transformers(folder, kind, **config):
    import transformers

    model = getattr(transformers, kind)
    model = shaken(model(model.config_class(**config)))
    model.save_pretrained(folder)
    steps = {"image_mean": MEAN, "image_std": STD}
    (folder / "preprocessor_config.json").write_text(json.dumps(steps))
    return model.base_model


@pytest.mark.parametrize("size", [(48, 48), (56, 32)])
@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("ViTModel", {"intermediate_size": 50}),  # as Phikon
        ("ViTForImageClassification", {"intermediate_size": 64, "qkv_bias": False}),
        ("Dinov2Model", {}),  # as Phikon-v2
        ("Dinov2Model", {"use_swiglu_ffn": True}),  # as Midnight
        ("Dinov2WithRegistersModel", {"num_register_tokens": 3}),
    ],
)
def test_a_transformers_features_are_those_of_its_own_library(tmp_path, kind, config, size):
    theirs, images = saved_by_transformers(tmp_path, kind, **LAYERS, **config), pixels(*size)
    options = {"interpolate_pos_encoding": True} if kind.startswith("ViT") else {}
    with torch.no_grad():
        states = theirs(normalised(images), output_hidden_states=True, **options).hidden_states
        tokens = [theirs.layernorm(states[block]) for block in (2, 3, 4)]
    first = 1 + config.get("num_register_tokens", 0)
    expected = torch.cat([part for t in tokens for part in (t[:, 0], t[:, first:].mean(1))], 1)
    torch.testing.assert_close(features(tmp_path, images), expected, atol=1e-4, rtol=1e-4)
    last = features(tmp_path, images, pooling="last")
    torch.testing.assert_close(last, tokens[-1][:, 0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layer", ["basic", "bottleneck"])
def test_a_resnets_features_are_those_of_transformers(tmp_path, layer):
    config = {"layer_type": layer, "depths": [1, 2, 1, 1], "hidden_sizes": [16, 32, 48, 64]}
    theirs = saved_by_transformers(tmp_path, "ResNetForImageClassification", **config)
    with torch.no_grad():
        maps = theirs(normalised(pixels()), output_hidden_states=True).hidden_states[-3:]
    expected = torch.cat([stage.mean((2, 3)) for stage in maps], 1)
    torch.testing.assert_close(features(tmp_path, pixels()), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("name", "registers"), [("Virchow", 0), ("Virchow2", 4)])
def test_a_folder_gets_the_arguments_that_its_publisher_gives_only_on_the_card(
    tmp_path, name, registers
):
    unstated = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU, "init_values": 1e-5}
    unstated |= {"reg_tokens": registers, "mlp_ratio": 5.3375}
    theirs = timm_folder(folder := tmp_path / name, unstated=unstated)
    with torch.no_grad():
        images = Normalize(*IMAGENET)(pixels().permute(0, 3, 1, 2) / 255)
        tokens = theirs.forward_features(images)
    expected = torch.cat([tokens[:, 0], tokens[:, 1 + registers :].mean(1)], 1)
    torch.testing.assert_close(features(folder, pixels())[:, -64:], expected, atol=1e-5, rtol=1e-4)
    with pytest.raises(OncofedError, match=r"do not fit.*the model's own name"):
        features(renamed := folder.rename(tmp_path / "renamed"), pixels())
    config = json.loads((renamed / "config.json").read_text("utf-8"))
    config["model_args"] |= unstated | {"mlp_layer": "SwiGLUPacked", "act_layer": "torch.nn.SiLU"}
    config["pretrained_cfg"] |= dict(zip(("mean", "std"), IMAGENET, strict=True))
    (renamed / "config.json").write_text(json.dumps(config))  # as the message advises
    torch.testing.assert_close(features(renamed, pixels())[:, -64:], expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "architecture", "millions", "width"),
    [
        ("UNI", "vit_large_patch16_224", 303, 1024),
        ("UNI2-h", "vit_giant_patch14_224", 681, 1536),
        ("Virchow", "vit_huge_patch14_224", 631, 2560),
        ("Virchow2", "vit_huge_patch14_224", 631, 2560),
        ("prov-gigapath", "vit_giant_patch14_dinov2", 1135, 1536),
        ("H-optimus-0", "vit_giant_patch14_reg4_dinov2", 1135, 1536),
    ],
)
def test_pathology_encoders_have_their_published_sizes(
    tmp_path, name, architecture, millions, width
):
    (folder := tmp_path / name).mkdir()
    config = {"architecture": architecture, "pretrained_cfg": {"mean": MEAN, "std": STD}}
    (folder / "config.json").write_text(json.dumps(config))
    with torch.device("meta"):
        model = model_for(Study(model=folder, weights="none", frozen_stages="all"))
    assert round(sum(p.numel() for p in model.encoder.parameters()) / 1e6) == millions
    assert model.head.in_features == width


def test_a_size_that_patches_do_not_fill_loses_no_edge(tmp_path):
    timm_folder(folder := tmp_path / "encoder")
    marked = pixels(51, 35)
    marked[:, -2:, -2:] = 0
    assert not features(folder, marked).allclose(features(folder, pixels(51, 35)))


def test_the_cards_licence_beats_an_earlier_one_in_the_config(tmp_path):
    timm_folder(folder := tmp_path / "encoder")
    assert blueprint_of(str(folder)).licence == "cc-by-nc-4.0"
    (folder / "README.md").write_text("---\r\nlicense: apache-2.0\r\n---\r\nlicense: none")
    assert blueprint_of(str(folder)).licence == "apache-2.0"


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_weights_in_a_pickle_are_read_but_nothing_in_it_is_run(tmp_path):
    theirs = timm_folder(folder := tmp_path / "encoder")
    expected = features(folder, pixels())
    (folder / "model.safetensors").unlink()
    torch.save(theirs.state_dict(), folder / "pytorch_model.bin")
    assert features(folder, pixels()).equal(expected)
    torch.save({"weight": Touching(tmp_path / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(OncofedError, match="runs no code"):
        features(folder, pixels())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"auto_map": {"AutoModel": "own.Model"}}, "needs code of its own"),
        ({"model_args": {"checkpoint_path": "a.pt"}}, "does not pass on its checkpoint_path"),
        ({"model_args": SMALL | {"depth": 3}}, "do not fit"),
        ({"model_args": SMALL | {"depth": "deep"}}, "cannot be built"),
        ({"architecture": "hf-hub:some/other"}, "this timm has no"),
        ({"architecture": None, "model_type": "bert"}, "it is a 'bert'"),
        ({"architecture": None, "model_type": "vit"}, "config.json is not complete"),
        ({"pretrained_cfg": {"mean": [1], "std": [1]}}, "config.json is not complete"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(tmp_path, change, message):
    timm_folder(folder := tmp_path / "encoder")
    config = json.loads((folder / "config.json").read_text("utf-8")) | change
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v}))
    with pytest.raises(OncofedError, match=message):
        features(folder, pixels())


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [(401, "GatedRepo", "is gated. Ask for access at"), (404, "RepoNotFound", "Check its name")],
)
def test_the_hubs_refusals_are_explained(tmp_path, monkeypatch, status, code, message):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        changes = {"ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": False}
        changes["HUGGINGFACE_CO_URL_TEMPLATE"] = (
            address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        for name, value in changes.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        with pytest.raises(OncofedError, match=message):
            model_for(Study(model=f"hf-hub:Some/Encoder-{status}"))
        hub.shutdown()


def test_names_keep_their_case_and_a_files_folder_lies_beside_it(tmp_path, own_folder):
    assert Study(model=" MahmoodLab/UNI ").model == "MahmoodLab/UNI"
    assert Study(model="HF_HUB:MahmoodLab/UNI").frozen_stages == "all"
    timm_folder(tmp_path / "resnet18")
    assert Study(model="ResNet18").model == Study(model="resnet18").model == "resnet18"
    assert Study(model="./resnet18").model == str(tmp_path / "resnet18")
    timm_folder(tmp_path / "study/models/Mine")
    (tmp_path / "study/a.toml").write_text('model = "models/Mine"')
    assert load_study(tmp_path / "study/a.toml", {}).model == str(tmp_path / "study/models/Mine")


def test_a_model_needs_its_encoders_folder_no_more_and_names_no_path(hospitals, tmp_path):
    timm_folder(folder := tmp_path / "Mine")
    run, settings = tmp_path / "run", RUN | {"views": 2, "image_size": 36}
    metrics = oncofed.train(hospitals, out=run, **settings | {"model": folder})
    assert metrics["weights_licence"].startswith("Mine: cc-by-nc-4.0")
    moved = folder.rename(tmp_path / "moved")
    assert (
        oncofed.train(hospitals, out=run, **settings | {"model": moved})["test"] == metrics["test"]
    )
    timm_folder(folder, seed=1)
    with pytest.raises(OncofedError, match="holds a run with model = folder"):
        oncofed.train(hospitals, out=run, **settings | {"model": folder})
    for gone in (folder, moved):
        shutil.rmtree(gone)
    for name in ("model.safetensors", "methods-paragraph.md"):
        assert str(tmp_path).encode() not in (run / name).read_bytes()
    row = rows_of(run / "predictions.csv")[0]
    (found,) = oncofed.load_model(run).predict(row["path"], explain=tmp_path / "maps")
    assert found.probability == pytest.approx(float(row["probability"]), abs=1e-5)
    assert list((tmp_path / "maps").iterdir())
    assert export_onnx(LoadedModel(run, ReadingSettings()), tmp_path / "model.onnx") < 1e-4


def test_four_views_give_every_flip_of_an_image_the_same_features(tmp_path):
    timm_folder(folder := tmp_path / "encoder")
    for views, axes, is_same in ((4, 1, True), (4, 2, True), (2, (1, 2), True), (2, 1, False)):
        one, other = (features(folder, p, views=views) for p in (pixels(), pixels().flip(axes)))
        assert one.allclose(other, atol=1e-6) == is_same
