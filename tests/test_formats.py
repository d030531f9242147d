"""What each released format stored must open for good. Never change the files in formats/."""

import json
import shutil
from pathlib import Path

import pytest
from making import rows_of

import oncofed
from oncofed.api import draw_report
from oncofed.experiments.run_folder import RunFolder
from oncofed.study_file import load_study


@pytest.fixture(params=sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda p: p.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_the_model_file_alone_gives_its_stored_probabilities(stored, tmp_path):
    rows = rows_of(stored / "run/predictions.csv")
    model = oncofed.load_model(shutil.copy(stored / "run/model.safetensors", tmp_path))
    found = model.predict([stored / "run" / row["path"] for row in rows])
    expected = [float(row["probability"]) for row in rows]
    assert [row.probability for row in found] == pytest.approx(expected, abs=1e-4)
    assert max(expected) - min(expected) > 0.01


def test_both_study_files_mean_what_they_did(stored):
    then = json.loads((stored / "run/metrics.json").read_text())["settings"]
    del then["data"]
    for path in (stored / "study.toml", stored / "run/study.toml"):
        assert load_study(path, {}).model_dump(mode="json", include=set(then)) == then


@pytest.mark.usefixtures("no_report")
def test_the_run_draws_its_report_and_goes_on_from_its_sites_state(stored):
    then = json.loads((stored / "run/metrics.json").read_text())
    assert f"{then['test']['auc']:.3f}" in draw_report(RunFolder(stored / "run")).read_text()
    now = oncofed.train(config=stored / "run/study.toml", out=stored / "run", rounds=2)
    assert now["history"][:-1] == then["history"] and now["last_round"]["round"] == 2
