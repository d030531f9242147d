"""`oncofed runs`, and `oncofed inspect` on a model."""

import json
import shutil
from pathlib import Path

import pytest
from making import in_this_process

from oncofed import OncofedError
from oncofed.runs.folder import RunFolder


def printed(capsys, *arguments):
    in_this_process(*arguments)
    return capsys.readouterr().out


def test_runs_lists_each_run_once_with_its_state_and_its_own_score(finished, tmp_path, capsys):
    folder, metrics = finished
    for name in ("done", "deep/er/stopped", "busy", "done/folds/1", ".hidden/run"):
        shutil.copytree(folder, tmp_path / name)
    (tmp_path / "deep/er/stopped/metrics.json").unlink()
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    with RunFolder(tmp_path / "busy").locked():
        runs = json.loads(printed(capsys, "runs", tmp_path, "--json"))
    by_name = {Path(run["folder"]).name: run for run in runs}
    states = sorted((name, run["state"]) for name, run in by_name.items())
    assert states == [("busy", "running"), ("done", "finished"), ("stopped", "unfinished")]
    score = {"value": metrics["test"]["auc"], "interval": metrics["intervals"]["auc"]}
    assert len(runs) == 3 and by_name["done"]["score"] == score
    assert f"AUC {score['value']:.2f}" in printed(capsys, "runs", tmp_path)
    assert "No run lies in" in printed(capsys, "runs", tmp_path / "done/tables")


def test_inspect_gives_a_runs_scores_only_to_the_model_that_earned_them(finished, tmp_path, capsys):
    folder, metrics = finished
    (model,) = json.loads(printed(capsys, "inspect", folder, "--json"))["models"]
    assert model["threshold"] == metrics["threshold"] and model["predicts"] == "cancer or not"
    assert model["test"]["score"]["value"] == metrics["test"]["auc"]
    copy = shutil.copytree(folder, tmp_path / "run")
    shutil.copy(copy / "model.safetensors", copy / "other.safetensors")
    text = printed(capsys, "inspect", copy / "other.safetensors")
    assert "32 × 32 pixels" in text and "holds no scores" in text
    with pytest.raises(OncofedError, match="by itself"):
        in_this_process("inspect", folder, "--preview", tmp_path / "previews")
