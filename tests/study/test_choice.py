import logging

import numpy as np
import PIL.Image
import pytest
from federations import Direct, marked_sites, run_as_given
from films import screening_unit
from making import TINY, class_folders, in_this_process, save, texture
from slides import bag_table

from oncofed.deploy.real_study import study_for_sites
from oncofed.experiments.compare.plan import Planner
from oncofed.privacy.ledger import Ledger
from oncofed.runs.definition import WHEN_ABSENT, definition_of
from oncofed.study.choice import with_choice
from oncofed.study.file import to_toml
from oncofed.study.given import GivenSettings, given_settings
from oncofed.study.grids import Comparison
from oncofed.study.schema import Study

SMALL, BASE = "facebook/dinov2-small", "facebook/dinov2-base"


def chosen(begun=None, **settings):
    return with_choice(GivenSettings(settings, {}), begun).study()


def gist(study):
    return study.model, study.image_size, study.pooling, study.crop_breast


def coloured(root, colour, width, height):
    for number in range(6):
        grain = texture(number, max(width, height))[:height, :width, None] / 110
        name = f"{('benign', 'malignant')[number % 2]}/{number}.png"
        save(root / name, (grain * colour).clip(0, 255).astype(np.uint8))
    return root


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("kinds")
    films, boxes = screening_unit(root / "films", patients=4)
    return {
        "skin": coloured(root / "skin", (190, 140, 135), 200, 150),
        "large": coloured(root / "large", (190, 140, 135), 1200, 300),
        "tiles": coloured(root / "tiles", (170, 110, 180), 300, 300),
        "tiny": class_folders(root / "tiny", benign=3, malignant=3),
        "films": films,
        "boxes": boxes,
        "features": bag_table(root / "features", (3, 3), names=("benign", "malignant")),
    }


@pytest.mark.parametrize(
    ("kind", "expected", "reason"),
    [
        ("skin", (SMALL, "196x140", "depths", False), "other than mammograms"),
        ("large", (SMALL, "308x154", "depths", False), "other than mammograms"),
        ("tiny", (SMALL, 112, "depths", False), "other than mammograms"),
        ("tiles", (SMALL, 224, "tokens", False), "tiles of stained tissue"),
        ("films", (SMALL, "252x448", "masses", True), "look like mammograms"),
    ],
)
def test_each_kind_of_image_gets_its_encoder_and_one_line_says_why(
    data, caplog, kind, expected, reason
):
    with caplog.at_level(logging.INFO, "oncofed"):
        study = chosen(data=data[kind])
    assert gist(study) == expected and (study.frozen_stages, study.patience) == ("all", 2)
    (line,) = caplog.messages
    assert SMALL in line and reason in line


def test_the_users_settings_overrule_the_choice(data):
    films, skin = data["films"], data["skin"]
    assert gist(chosen(data=films, boxes=data["boxes"])) == (BASE, "252x448", "lesions", True)
    assert gist(chosen(data=films, crop_breast=False))[2:] == ("depths", False)
    assert gist(chosen(data=skin, crop_breast=True))[2] == "masses"
    assert gist(chosen(data=skin, image_size=280)) == (SMALL, 280, "depths", False)
    assert gist(chosen(data=skin, model="resnet50")) == ("resnet50", 160, "multiscale", False)
    for asked in ({"weights": "none"}, {"batchnorm": "local"}, {"frozen_stages": 2}):
        assert gist(chosen(data=skin, **asked)) == gist(Study())
    for asked, patience in (({"rounds": 7}, 0), ({"method": "scaffold"}, 5)):
        study = chosen(data=skin, **asked)
        assert (study.model, study.patience) == (SMALL, patience)
        assert study.rounds == asked.get("rounds", 10)


@pytest.mark.parametrize("recipe", ["robust", "paper"])
def test_a_named_recipe_chooses_nothing(data, recipe):
    assert chosen(data=data["films"], recipe=recipe) == Study(data=data["films"], recipe=recipe)


def test_a_run_goes_on_as_it_began_whatever_its_images_look_like_now(data):
    for first in (Study(data=data["skin"]), chosen(data=data["skin"]), chosen(data=data["films"])):
        begun = WHEN_ABSENT | definition_of(first)
        assert definition_of(chosen(begun, data=data["tiles"], rounds=20)) == definition_of(first)


@pytest.mark.parametrize("kind", ["skin", "tiles", "films", "features"])
def test_a_runs_study_file_repeats_it_and_serves_a_private_federation(data, tmp_path, kind):
    study = chosen(data=data[kind])
    (file := tmp_path / "study.toml").write_text(to_toml(study))
    assert with_choice(given_settings(file, {}), None).study().model_dump() == study.model_dump()
    real = study_for_sites(given_settings(file, {}, for_real_sites=True), 3)
    assert (gist(real), real.epsilon, real.most_features) == (gist(study), 3, 576)


def test_a_coordinator_who_sees_no_image_can_say_that_they_are_mammograms():
    def real(**flags):
        return study_for_sites(GivenSettings(flags, {}), 3)

    assert gist(real()) == (SMALL, 154, "depths", False) and real().personal_heads
    assert gist(real(crop_breast=True)) == (SMALL, "252x448", "masses", True)
    assert gist(real(pooling="lesions", exact=True)) == (BASE, "252x448", "lesions", True)


def test_sites_that_are_dealt_get_no_heads_of_their_own(data):
    assert chosen(data=data["skin"]).personal_heads
    assert not chosen(data=data["skin"], sites=3).personal_heads


def test_images_that_are_set_apart_for_the_test_have_no_say(data, tmp_path):
    alone = gist(chosen(data=data["tiny"]))
    both = [data["tiny"], coloured(tmp_path / "other", (170, 110, 180), 300, 300)]
    assert gist(chosen(data=both, test_only="other")) == alone != gist(chosen(data=both))
    splits = zip(both, ("train", "test"), strict=True)
    rows = [f"{f},{f.parent.name},{split}" for root, split in splits for f in root.rglob("*.png")]
    (table := tmp_path / "labels.csv").write_text("\n".join(["path,label,split", *rows]))
    assert gist(chosen(data=table)) == alone


def test_a_private_study_that_stops_in_round_0_keeps_its_recipe_and_is_charged_once(tmp_path):
    def stopping(site, query, reply):
        if query.name == "SumContrasts":
            raise KeyboardInterrupt
        return reply

    tables, flags = (
        marked_sites(tmp_path / "data"),
        TINY | {"rounds": 0, "allow_few_patients": True},
    )
    with pytest.raises(KeyboardInterrupt):
        run_as_given(Direct(tables, tmp_path, stopping), tmp_path / "run", **flags)
    found = run_as_given(Direct(tables, tmp_path), tmp_path / "run", **flags | {"recipe": None})
    assert found["settings"]["recipe"] == "robust" and Ledger(tmp_path / "a").spent()[0] == 3


def test_a_scenario_gets_the_same_encoder_as_its_images_would(data):
    films = data["films"]
    assert gist(chosen(data=films, scenario="balanced")) == gist(chosen(data=films))


def test_a_comparison_under_auto_chooses_as_train_does(data):
    def gists(**settings):
        shared = GivenSettings({"data": data["skin"]}, {})
        cells = Planner(Comparison(seeds=1, methods="fedavg", **settings), shared).cells()
        return [gist(cell.study) for cell, _ in cells]

    robust, auto = gists(recipes="robust,auto")
    assert auto == gist(chosen(data=data["skin"])) and robust[0] == "resnet18"
    frozen, tuned = gists(recipes="auto", sweep="frozen_stages=all,2")
    assert frozen == auto and tuned == gist(chosen(data=data["skin"], frozen_stages=2))


@pytest.mark.parametrize(
    ("kind", "flags", "size"),
    [
        ("films", {}, (252, 448)),
        ("skin", {}, (196, 140)),
        ("films", {"image_size": 64}, (64, 64)),
        ("skin", {"config": "histopathology"}, (224, 224)),
    ],
)
def test_a_preview_is_the_input_that_train_would_choose(data, tmp_path, kind, flags, size):
    in_this_process("inspect", data[kind], preview=tmp_path, **flags)
    shown = [path for path in tmp_path.glob("*.png") if path.stem != "contact-sheet"]
    assert {PIL.Image.open(path).size for path in shown} == {size}
    given = given_settings(flags.get("config"), flags | {"data": data[kind], "config": None})
    assert with_choice(given, None).study().width_and_height == size


@pytest.mark.parametrize("crop", [{}, {"crop_breast": True}, {"crop_breast": False}], ids=str)
def test_a_named_model_is_not_given_whole_films_in_silence(data, caplog, crop):
    with caplog.at_level(logging.INFO, "oncofed"):
        chosen(data=data["films"], model="resnet18", **crop)
    assert ("reads them whole" in caplog.text) == (not crop)
