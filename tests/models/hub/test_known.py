"""Known encoders get what their makers state."""

import h5py
import numpy as np
import pytest
import torch
from encoders import SMALL, timm_folder
from making import load_study, rows_of
from slides import plan_of, slide

import oncofed
from oncofed import OncofedError, Study
from oncofed.deploy.real_study import study_for_sites, without_local_settings
from oncofed.models.gradcam import gradcam_of
from oncofed.runs.definition import definition_of
from oncofed.runs.learner import model_for
from oncofed.study.given import GivenSettings
from oncofed.study.makers import departures_from_makers

pytestmark = pytest.mark.usefixtures("no_report")
FORMER = {"pooling": "tokens", "tile_microns": 256}
MEAN, STD = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)  # on H-optimus's card


@pytest.fixture
def optimus(tmp_path):
    folder, layers = tmp_path / "H-optimus-0", SMALL | {"patch_size": 32, "img_size": 224}
    return folder, timm_folder(folder, unstated={"init_values": 1e-5}, **layers)


@pytest.mark.parametrize(
    ("model", "microns", "pooling"),
    [
        ("bioptimus/H-optimus-0", 112, "last"),
        ("hf-hub:bioptimus/h-optimus-1@main", 112, "last"),
        ("/models/h_optimus_0", 112, "last"),
        ("/hub/models--MahmoodLab--UNI/snapshots/b55a", 128, "last"),
        ("MahmoodLab/UNI2-h", 128, "last"),
        ("paige-ai/Virchow", 112, "tokens"),
        ("paige-ai/Virchow2", 112, "tokens"),
        ("prov-gigapath/prov-gigapath", 112, "last"),
        ("owkin/phikon", 112, "last"),
        ("owkin/phikon-v2", 112, "last"),
        ("kaiko-ai/midnight", 112, "tokens"),
        ("facebook/dinov2-small", 256, "tokens"),
        ("somebody/UNI", 256, "tokens"),
    ],
)
def test_the_defaults_are_the_makers(model, microns, pooling):
    study = Study(model=model)
    assert (study.image_size, study.tile_microns, study.pooling) == (224, microns, pooling)
    assert not departures_from_makers(study, cuts_slides=True)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"tile_microns": 256}, "0.5 µm a pixel, and tiles of 256 µm give it 1.14"),
        ({"image_size": 448}, "images of 224 pixels"),  # and the scale is kept
        ({"pooling": "tokens"}, "--pooling last follows"),
        ({"scaling": "unit"}, "normalised pixels"),
    ],
)
def test_a_flag_that_contradicts_the_makers_is_said(flags, said):
    study = Study(model="bioptimus/H-optimus-0", **flags)
    (warning,) = departures_from_makers(study, cuts_slides=True)
    assert said in warning


def test_a_scale_that_the_encoder_learnt_from_contradicts_nothing():
    study = Study(model="paige-ai/Virchow2", tile_microns=448)
    assert not departures_from_makers(study, cuts_slides=True)


def test_a_slides_features_are_those_of_the_makers_own_recipe(optimus, tmp_path):
    import openslide

    folder, theirs = optimus
    path = slide(tmp_path / "a.tiff", ["n" * 7] * 7, microns_per_pixel=0.5)
    oncofed.embed(path, tmp_path / "out", model=folder)
    with h5py.File(tmp_path / "out/a.h5") as file, openslide.OpenSlide(path) as opened:
        features, corners = file["features"][:], file["coords"][:].tolist()
        tiles = np.stack([opened.read_region(at, 0, (224, 224)).convert("RGB") for at in corners])
    assert sorted(corners) == [[0, 0], [0, 224], [224, 0], [224, 224]]
    images = torch.tensor((tiles / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        assert features == pytest.approx(theirs.forward_features(images)[:, 0].numpy(), abs=1e-4)


def test_an_embedding_goes_on_at_the_scale_that_it_began_with(optimus, tmp_path, caplog):
    paths = [
        slide(tmp_path / f"{name}.tiff", plan_of(0, 0), seed) for seed, name in enumerate("ab")
    ]
    first = oncofed.embed(paths[0], tmp_path / "out", model=optimus[0], **FORMER)
    caplog.clear()
    assert oncofed.embed(paths, tmp_path / "out", model=optimus[0])["encoder"] == first["encoder"]
    assert "made for 0.5 µm a pixel" in caplog.text


@pytest.mark.parametrize("command", ["train", "compare"])
def test_a_run_that_began_under_the_former_defaults_resumes_under_them(
    optimus, hospitals, tmp_path, command
):
    run, out = getattr(oncofed, command), tmp_path / "run"
    settings = {"model": optimus[0], "rounds": 0, "method": "fedavg", "find_copies": False}
    settings |= {"seeds": 1} if command == "compare" else {}
    run(hospitals, out=out, **settings, **FORMER)
    again = run(hospitals, out=out, **settings | {"rounds": 1 if command == "train" else 0})
    assert any("--pooling last follows" in warning for warning in again["warnings"])
    with pytest.raises(OncofedError, match="pooling = tokens"):
        run(hospitals, out=out, **settings, pooling="last")
    if command == "train":
        stored = load_study(out / "study.toml", {})
        assert (stored.pooling, stored.tile_microns) == ("tokens", 256)
        row = rows_of(out / "predictions.csv")[0]
        (found,) = oncofed.load_model(out).predict(row["path"])
        assert found.probability == pytest.approx(float(row["probability"]), abs=1e-5)


def test_another_runs_file_does_not_carry_its_default_scale_over(finished):
    flags = {"model": "owkin/phikon", "image_size": 224}
    assert load_study(finished[0] / "study.toml", flags).tile_microns == 112


def test_a_real_study_resumes_as_it_began(caplog):
    given = GivenSettings({"model": "owkin/phikon", "exact": True}, {})
    caplog.set_level("INFO")
    assert without_local_settings(study_for_sites(given, 2)).pooling == "last" and not caplog.text
    begun = {"epsilon": None, "secure_aggregation": False} | definition_of(given.study(**FORMER))
    assert study_for_sites(given, 2, begun | FORMER).pooling == "tokens"


def test_a_class_token_is_explained_by_the_patches_that_it_attends_to(optimus):
    model = model_for(Study(model=optimus[0]))
    pixels = np.full((224, 224, 3), 200, np.uint8)
    pixels[32:64, 160:192] = 20, 90, 10
    heats = [gradcam_of(model, pixels, toward) for toward in (0, 1)]
    assert max(heat[48, 176] for heat in heats) > 0.9 and torch.is_grad_enabled()
