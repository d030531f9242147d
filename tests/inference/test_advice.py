import json
import os
import shlex

import numpy as np
import pytest
from films import screening_unit
from making import SHARED, TINY, class_folders, in_this_process, save, surveyed
from slides import bag_table, slide_folders, tissue

import oncofed
from oncofed.data.checks.image_kind import kind_of_images
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import prepared
from oncofed.data.settings import Preparation

pytestmark = pytest.mark.usefixtures("no_report", "own_folder")


@pytest.fixture
def advised(capsys):
    def advice(*arguments):
        capsys.readouterr()
        in_this_process("inspect", *arguments, "--no-find-copies", "--json")
        return json.loads(capsys.readouterr().out)["advice"]

    return advice


def followed(advice, folder, **quicker):
    """The results of the advised command."""
    _, *words = shlex.split(advice["command"].replace(os.sep, "/"))
    settings = TINY | {"rounds": 0} | quicker
    for flag in {f"--{name.replace('_', '-')}" for name in settings} & set(words):
        del words[words.index(flag) : words.index(flag) + 2]
    in_this_process(*words, **settings)
    return json.loads((folder / words[-1] / "metrics.json").read_text("utf-8"))


def test_mammograms_beside_their_boxes_get_the_model_of_lesions(advised, tmp_path):
    screening_unit(tmp_path / "a unit", patients=12)
    advice = advised("a unit")
    assert advice["modality"] == "mammograms" and advice["seconds"] > 0
    found = followed(advice, tmp_path, image_size="48x64", folds=2, report_images=False)
    assert found["settings"]["pooling"] == "lesions" and found["marks"]["images"] == 24
    (tmp_path / "a unit/boxes.csv").unlink()
    command = advised("a unit")["command"]
    assert (
        "--boxes" not in command and "--folds 5" in command and not command.endswith("runs/first")
    )


def test_several_sites_of_subtypes_get_classes_baselines_and_folds(advised, tmp_path):
    tables = [bag_table(tmp_path / name, (6, 6, 6), seed) for seed, name in enumerate("ab")]
    advice = advised(*tables)
    found = followed(advice, tmp_path, folds=2)
    assert advice["modality"] == "features" and "--folds 5" in advice["command"]
    assert len(found["classes"]) == 3 and list(found["baselines"]["alone"]) == ["a", "b"]


def test_one_folder_of_tissue_is_dealt_out_and_keeps_the_users_flags(advised, tmp_path):
    for number in range(60):
        name = "-tumour" if number % 2 else "stroma"
        save(tmp_path / "tiles" / name / f"{number}.png", tissue(number, number % 2))
    (tmp_path / "tiles/stroma/broken.png").write_text("no image")
    advice = advised("tiles", "--positive=-tumour")
    found = followed(advice, tmp_path, folds=2, report_images=False)
    assert advice["modality"] == "tiles"
    assert len(found["sites"]) == 3 and len(found["data"]["skipped"]) == 1
    assert found["data"]["class_names"] == {"stroma": 0, "-tumour": 1}


def test_the_choice_of_a_model_is_left_to_train(advised, hospitals, tmp_path):
    slides, images = advised(slide_folders(tmp_path / "slides", each=2)), advised(*hospitals)
    assert (slides["modality"], images["modality"]) == ("slides", "images")
    assert not {"--model", "--config", "--rounds"} & set(f"{slides} {images}".split())


@pytest.mark.parametrize("counts", [{"benign": 3, "malignant": 3, "maligant": 1}, {"benign": 4}])
def test_labels_in_doubt_get_no_command(advised, tmp_path, counts):
    assert advised(class_folders(tmp_path / "data", **counts))["command"] is None


def test_a_study_file_is_kept_and_a_file_beats_a_preset_of_its_name(advised, hospitals, tmp_path):
    (tmp_path / "mammography").write_text("clahe = true")
    advice = advised(*hospitals, "--config", "mammography")
    assert advice["seconds"] is None
    settings = followed(advice, tmp_path)["settings"]
    assert settings["clahe"] and not settings["crop_breast"]
    with pytest.raises(oncofed.OncofedError, match="Cannot read"):
        advised(*hospitals, "--config", "flower-app")


@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "modality"),
    [("cbis-ddsm", "mammograms"), ("colon", "tiles"), ("ovarian", "tiles"), ("skin", "images")],
)
def test_real_sets_are_known_by_their_pixels_alone(tmp_path, name, modality):
    paths = sorted(p for p in (SHARED / "data" / name).rglob("*.*") if p.suffix != ".csv")
    chosen = np.random.default_rng(1).choice(paths, 25, replace=False)
    (tmp_path / "t.csv").write_text("path,label\n" + "".join(f"{path},0\n" for path in chosen))
    images = surveyed(tmp_path / "t.csv").images
    assert kind_of_images(images, Cache(), prepared(Preparation())) == modality
