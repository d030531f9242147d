"""A run of the recipe auto stores its encoder once, and goes on when it is asked for rounds."""

import pytest
from encoders import timm_folder
from making import DEVICE, rows_of
from safetensors.torch import load_file

import oncofed
from oncofed import OncofedError

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    timm_folder(folder := tmp_path_factory.mktemp("encoder") / "tiny")
    settings = {"model": str(folder), "image_size": 48, "threads": 1, "device": DEVICE}
    return settings | {"arithmetic": "float32", "find_copies": False, "report_images": False}


def test_folds_and_baselines_store_no_copy_of_the_encoders_matrices(hospitals, plain, tmp_path):
    oncofed.train(hospitals, out=tmp_path, folds=2, baselines=True, **plain)
    has_matrices = {
        str(path.parent.relative_to(tmp_path)): "backbone.blocks.0.mlp.fc1.weight"
        in load_file(path)
        for path in tmp_path.rglob("frozen.safetensors")
    }
    assert len(has_matrices) == 1 + 2 * 4  # in each fold: its own, two sites alone, and pooled
    assert [place for place, has in has_matrices.items() if has] == ["checkpoint"]


@pytest.mark.parametrize("design", [{}, {"folds": 2, "baselines": True}])
@pytest.mark.parametrize("names_the_data", [True, False])
def test_rounds_that_are_asked_for_later_give_the_run_that_had_them_at_once(
    hospitals, plain, tmp_path, design, names_the_data
):
    later, at_once = tmp_path / "later", tmp_path / "at-once"
    brief = oncofed.train(hospitals, out=later, **plain, **design)
    again = {"data": hospitals} | plain | design if names_the_data else {}
    longer = oncofed.train(out=later, rounds=12, **again)
    assert brief["stopped_early"] and longer["last_round"]["round"] == 12
    whole = oncofed.train(hospitals, out=at_once, rounds=12, **plain, **design)
    assert longer["last_round"] == whole["last_round"] and longer["baselines"] == whole["baselines"]
    assert rows_of(later / "predictions.csv") == rows_of(at_once / "predictions.csv")
    assert oncofed.train(out=later) == longer


def test_a_patience_that_the_user_chose_outlasts_more_rounds_and_the_study_file(
    hospitals, plain, tmp_path
):
    oncofed.train(hospitals, out=tmp_path / "three", patience=3, rounds=20, **plain)
    assert oncofed.train(out=tmp_path / "three", rounds=40)["settings"]["patience"] == 3
    first = oncofed.train(hospitals, out=tmp_path / "two", patience=2, rounds=20, **plain)
    again = oncofed.train(config=tmp_path / "two/study.toml", out=tmp_path / "again")
    assert again["settings"] == first["settings"]


def test_patience_can_grow_but_never_shrink(hospitals, plain, tmp_path, caplog):
    (file := tmp_path / "mine.toml").write_text("patience = 2")
    asked = {"data": hospitals, "out": tmp_path / "run", "config": file, "rounds": 7} | plain
    brief = oncofed.train(**asked)
    assert brief["stopped_early"] and oncofed.train(**asked) == brief
    assert "No further round" not in caplog.text
    assert oncofed.train(**asked | {"rounds": 9}) == brief and "patience=0" in caplog.text
    assert oncofed.train(patience=0, **asked)["last_round"]["round"] == 7
    with pytest.raises(OncofedError, match=r"patience = 0 \(now 2\)"):
        oncofed.train(**asked)
