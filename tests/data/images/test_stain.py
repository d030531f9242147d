import logging

import numpy as np
import pytest
from making import TINY, save, texture

import oncofed
from oncofed.data.images.stain import restained

HAEMATOXYLIN, EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])


def tissue(seed, haematoxylin=1.0, eosin=1.0, blur=1.0):
    """By Beer and Lambert's law. Each tile has its own amounts of nuclei and of stroma."""
    amounts = np.random.default_rng(seed).uniform(0.8, 1.2, 2) * [haematoxylin, eosin]
    nuclei, stroma = (texture([*seed, dye], blur=blur)[..., None] / 255 for dye in (0, 1))
    density = amounts[0] * nuclei * HAEMATOXYLIN + amounts[1] * stroma * EOSIN
    return (256 * np.exp(-density) - 1).round().astype(np.uint8)


def slides(root, seed, **stain):
    for name, blur in (("benign", 2.0), ("malignant", 0.7)):
        for number in range(20):
            pixels = tissue([seed, len(name), number], blur=blur, **stain)
            save(root / name / f"{number}.png", pixels)
    return root


class Drawing:
    def __init__(self, *factors):
        self.uniform = lambda *_: np.array([factors, (0, 0, 0)])


def test_restaining_gives_the_tissue_with_more_of_one_dye_and_less_of_the_other():
    found = restained(tissue([0]), 0.3, Drawing(0.3, -0.2, 0))
    assert abs(found.astype(int) - tissue([0], 1.3, 0.8)).max() <= 1
    assert (restained(tissue([0]), 0, np.random.default_rng(0)) == tissue([0])).all()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("stained")
    oncofed.train(slides(root / "data", 0), out=root / "run", **TINY | {"rounds": 0})
    return root


@pytest.mark.usefixtures("no_report")
def test_a_shift_of_stain_that_no_single_image_shows_raises_an_alarm(trained, tmp_path, caplog):
    same, paler = slides(tmp_path / "same", 1), slides(tmp_path / "paler", 1, haematoxylin=0.75)
    alarms = [
        oncofed.evaluate(trained / "run", d, find_copies=False)["alarms"] for d in (same, paler)
    ]
    assert ["stain or colour" in str(own) for own in alarms] == [False, True]
    logging.getLogger("oncofed").addHandler(caplog.handler)
    for data in (same, paler):
        caplog.clear()
        oncofed.load_model(trained / "run").predict(data)
        assert ("stain or colour" in caplog.text) == (data == paler)
    logging.getLogger("oncofed").removeHandler(caplog.handler)


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("settings", [{"rounds": 0}, {"head": "random", "rounds": 4, "lr": 0.01}])
def test_stain_augmentation_hides_a_giveaway_in_the_stain(tmp_path, settings):
    for name, dye in (("benign", 0.85), ("malignant", 1.15)):
        for number in range(40):
            pixels = tissue([len(name), number], dye, 2 - dye)
            save(tmp_path / "data" / name / f"{number}.png", pixels)
    settings = TINY | {"keep": "last", "calibrate": False} | settings
    plain, varied = (
        oncofed.train(tmp_path / "data", out=tmp_path / f"{stain}", stain=stain, **settings)["test"]
        for stain in (0, 0.8)
    )
    assert plain["auc"] > 0.9 and varied["loss"] > 1.3 * plain["loss"]


@pytest.mark.usefixtures("no_report")
def test_a_cropped_breast_is_grey_and_so_is_left_alone(tmp_path):
    for number in range(12):
        name = ("benign", "malignant")[number % 2]
        save(tmp_path / "data" / name / f"{number}.png", texture(number, colour=True))
    asked = TINY | {"rounds": 0, "crop_breast": True}
    plain, stained = (
        oncofed.train(tmp_path / "data", out=tmp_path / str(stain), stain=stain, **asked)
        for stain in (0, 0.3)
    )
    assert stained["test"] == plain["test"]
