import errno
import os
import shutil
import stat
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from making import TINY, class_folders, in_this_process, oncofed_cli, rows_of, save, texture
from safetensors.torch import load_file
from sklearn.metrics import recall_score, roc_auc_score

import oncofed
from oncofed import OncofedError
from oncofed.api import draw_report
from oncofed.models.classifier import ImageClassifier
from oncofed.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_report")


def model_of(run):
    return (run / "model.safetensors").read_bytes()


def test_the_run_folder_holds_what_the_scores_were_computed_from(finished):
    run, metrics = finished
    splits, predictions = rows_of(run / "splits.csv"), rows_of(run / "predictions.csv")
    assert list(splits[0]) == ["path", "site", "split", "label", "group"]
    assert list(predictions[0])[:5] == ["path", "site", "label", "probability", "predicted"]
    assert Counter(row["split"] for row in splits) == {"train": 49, "validation": 7, "test": 14}
    assert {r["path"] for r in predictions} == {r["path"] for r in splits if r["split"] == "test"}
    assert all(("malignant" in row["path"]) == int(row["label"]) for row in predictions)
    y, p, called = (
        np.array([float(r[c]) for r in predictions]) for c in ("label", "probability", "predicted")
    )
    assert np.array_equal(called, p >= metrics["threshold"])
    assert metrics["test"]["auc"] == pytest.approx(roc_auc_score(y, p))
    assert metrics["test"]["sensitivity"] == pytest.approx(recall_score(y, called))
    assert metrics["test"]["auc"] > 0.9


def test_the_study_file_repeats_the_run_and_another_seed_does_not(finished, tmp_path):
    run, _ = finished
    oncofed.train(config=run / "study.toml", out=tmp_path / "same", baselines=False)
    oncofed.train(config=run / "study.toml", out=tmp_path / "other", baselines=False, seed=1)
    assert model_of(run) == model_of(tmp_path / "same") != model_of(tmp_path / "other")


def test_the_split_does_not_depend_on_the_method_or_the_model(finished, hospitals, tmp_path):
    other = {"method": "feddyn", "recipe": "paper", "model": "test_efficientnet", "image_size": 48}
    oncofed.train(hospitals, out=tmp_path, **TINY | other)
    assert rows_of(tmp_path / "splits.csv") == rows_of(finished[0] / "splits.csv")


def test_test_images_have_no_say_in_the_model_round_or_threshold(finished, tmp_path):
    rows = rows_of(finished[0] / "splits.csv")
    lines = ["path,label,site,split"]
    for number, row in enumerate(rows):
        if row["split"] == "test":
            row |= {"path": save(tmp_path / f"{number}.png", texture(number)), "label": number % 2}
        lines.append(",".join(str(row[key]) for key in ("path", "label", "site", "split")))
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    metrics = oncofed.train(tmp_path / "labels.csv", out=tmp_path / "run", **TINY)
    ours, theirs = (load_file(run / "model.safetensors") for run in (tmp_path / "run", finished[0]))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)
    assert metrics["threshold"] == finished[1]["threshold"]
    assert metrics["test"] != finished[1]["test"]


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "scaffold", "batchnorm": "local", "participation": 0.5},
        {
            "method": "feddyn",
            "model": "test_efficientnet",
            "recipe": "paper",
            "lr": 1e-5,
            "pooling": "peaks",
        },
    ],
    ids=["scaffold", "feddyn"],
)
def test_a_disk_that_fills_at_any_write_costs_nothing(hospitals, tmp_path, monkeypatch, settings):
    settings, sync, room = TINY | settings, os.fsync, [np.inf]

    def sync_or_fail(file):
        room[0] -= not stat.S_ISDIR(os.fstat(file).st_mode)
        if room[0] < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(file)

    monkeypatch.setattr(os, "fsync", sync_or_fail)
    expected = oncofed.train(hospitals, out=tmp_path / "whole", **settings)
    for writes in range(99):
        room[0] = writes
        try:
            oncofed.train(hospitals, out=tmp_path / str(writes), **settings)
            break
        except OncofedError as error:
            assert "No space left" in str(error)
        room[0] = np.inf
        metrics = oncofed.train(hospitals, out=tmp_path / str(writes), **settings)
        assert model_of(tmp_path / str(writes)) == model_of(tmp_path / "whole")
        assert metrics["test"] == expected["test"]
    assert writes > 10


def test_more_rounds_extend_a_run_to_the_weights_of_a_longer_one(hospitals, tmp_path):
    settings = TINY | {"method": "fedadam", "keep": "last"}
    oncofed.train(hospitals, out=tmp_path / "whole", **settings)
    for rounds in (0, 1, 2):
        oncofed.train(hospitals, out=tmp_path / "grown", **settings | {"rounds": rounds})
    assert model_of(tmp_path / "grown") == model_of(tmp_path / "whole")


def test_a_finished_run_is_left_as_it_is_and_a_changed_one_is_refused(tmp_path):
    data = class_folders(tmp_path / "data", benign=10, malignant=10)
    run = data / "run"  # inside its own data
    metrics = oncofed.train(data, out=run, **TINY)
    save(run / "figures/plot.png", texture(0))
    written = {path: path.stat().st_mtime_ns for path in run.rglob("[!.]*")}
    assert oncofed.train(data, out=run, **TINY | {"threads": 2}) == metrics
    with pytest.raises(OncofedError, match=r"seed = 0 \(now 1\).*another `out`"):
        oncofed.train(data, out=run, seed=1, **TINY)
    with pytest.raises(OncofedError, match="already holds 2 rounds"):
        oncofed.train(data, out=run, **TINY | {"rounds": 1})
    save(data / "benign/0.png", texture(99))
    with pytest.raises(OncofedError, match="other data"):
        oncofed.train(data, out=run, **TINY)
    assert written == {path: path.stat().st_mtime_ns for path in run.rglob("[!.]*")}


def test_a_folder_in_use_or_holding_someone_elses_files_is_refused(hospitals, tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(OncofedError, match="Another run is writing"):
        oncofed.train(hospitals, out=tmp_path, **TINY)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(OncofedError, match=r"report\.html that would be replaced"):
        oncofed.train(hospitals, out=tmp_path, **TINY)


def test_skipped_files_stop_the_run_or_are_recorded(tmp_path):
    data = class_folders(tmp_path / "data", benign=10, malignant=10)
    (data / "benign/broken.png").write_text("not a picture")
    with pytest.raises(OncofedError, match=r"broken\.png"):
        oncofed.train(data, out=tmp_path / "run", **TINY)
    assert not (tmp_path / "run").exists()
    metrics = oncofed.train(data, out=tmp_path / "run", skip_unreadable=True, **TINY)
    assert "broken.png" in metrics["data"]["skipped"][0]


def test_copies_at_two_sites_stay_there_but_share_a_split(hospitals, tmp_path):
    twin = shutil.copytree(hospitals[0], tmp_path / "twin")
    class_folders(twin / "more", 9, benign=7)
    shutil.move(twin / "more/benign", twin / "benign/more")
    oncofed.train([hospitals[0], twin], out=tmp_path / "run", **TINY | {"rounds": 0})
    rows = rows_of(tmp_path / "run/splits.csv")
    assert Counter(row["site"] for row in rows) == {"north": 40, "twin": 47}
    assert len({(Path(row["path"]).read_bytes(), row["split"]) for row in rows}) == 47


def test_round_zero_reuses_cached_features(hospitals, tmp_path, monkeypatch):
    settings, seen, features = (
        TINY | {"rounds": 0, "batchnorm": "frozen"},
        [],
        ImageClassifier.features,
    )
    oncofed.train(hospitals, out=tmp_path / "first", **settings)
    monkeypatch.setattr(
        ImageClassifier,
        "features",
        lambda m, x: seen.append(int(x.flatten(1).any(1).sum())) or features(m, x),
    )
    oncofed.train(hospitals, out=tmp_path / "second", **settings)
    assert seen and not sum(seen)
    assert model_of(tmp_path / "first") == model_of(tmp_path / "second")


def test_fedbn_writes_the_model_that_scored_each_site_beside_an_average(hospitals, tmp_path):
    metrics = oncofed.train(hospitals, out=tmp_path, batchnorm="local", keep="last", **TINY)
    assert "averaged" in metrics["models"]["model.safetensors"] and metrics["averaged_model"]
    files = [tmp_path / f"site-models/{name}.safetensors" for name in ("1-north", "2-south")]
    (north, south), mean = map(load_file, files), load_file(tmp_path / "model.safetensors")
    assert torch.equal(north["head.weight"], south["head.weight"])
    for name in ("backbone.bn1.weight", "backbone.bn1.running_mean"):
        assert not torch.equal(north[name], south[name])
        torch.testing.assert_close(mean[name], (28 * north[name] + 21 * south[name]) / 49)
    rows = [row for row in rows_of(tmp_path / "predictions.csv") if row["site"] == "south"]
    again = oncofed.load_model(files[1], threads=1).predict(row["path"] for row in rows)
    assert [p.probability for p in again] == pytest.approx([float(r["probability"]) for r in rows])


def test_a_sites_baseline_is_what_it_would_get_by_running_alone(finished, hospitals, tmp_path):
    metrics = finished[1]
    alone, baseline = (
        oncofed.train(hospitals[1], out=tmp_path, **TINY),
        metrics["baselines"]["alone"]["south"],
    )
    assert baseline["test"] == pytest.approx(alone["test"], rel=1e-12)
    gain = metrics["sites"]["south"]["test"]["loss"] - alone["test"]["loss"]
    assert baseline["gain"]["loss"] == pytest.approx(gain)
    assert metrics["baselines"]["pooled"]["test"]["images"] == metrics["test"]["images"]


def test_the_robust_recipe_does_not_learn_the_site_where_the_paper_recipe_does(tmp_path):
    """Unlike looks, opposite cancer rates, and nothing to see."""
    sites = [tmp_path / "fine", tmp_path / "coarse"]
    for number, site in enumerate(sites):
        for index in range(300):
            is_cancer = (index % 10 == 0) != number
            save(
                site / f"{int(is_cancer)}/{index}.png",
                texture([number, index], blur=0.6 + 2 * number),
            )
    settings = TINY | {"model": "resnet18", "weights": "imagenet", "batch_size": 32}
    settings |= {"test_share": 0.4, "keep": "last", "batchnorm": "frozen"}
    paper = oncofed.train(
        sites, out=tmp_path / "paper", optimizer="sgd", **settings | {"recipe": "paper"}
    )
    assert paper["site_only_auc"] == pytest.approx(0.9)
    assert paper["test"]["auc"] > 0.8
    assert any("recognising the site" in alarm for alarm in paper["alarms"])
    for rounds in (0, 2):
        robust = oncofed.train(sites, out=tmp_path / "robust", **settings | {"rounds": rounds})
        assert robust["test"]["auc"] == pytest.approx(0.5, abs=0.15)


@pytest.mark.skipif(sys.platform != "linux", reason="others refuse such names")
def test_a_name_that_is_not_unicode_or_holds_an_escape_is_shown_safely(tmp_path, caplog, capsys):
    caplog.set_level("ERROR", "oncofed")  # xdist cannot carry such text
    data = class_folders(tmp_path / os.fsdecode(b"h\xf4pital\x1b[2J"), benign=10, malignant=10)
    (data / os.fsdecode(b"benign/cass\xe9.png")).write_text("not a picture")
    metrics = oncofed.train(data, out=tmp_path / "run", skip_unreadable=True, **TINY)
    assert len(metrics["data"]["skipped"]) == 1
    assert oncofed.train(data, out=tmp_path / "run", skip_unreadable=True, **TINY) == metrics
    assert "h\\xf4pital\\x1b[2J" in draw_report(RunFolder(tmp_path / "run")).read_text("utf-8")
    for kind in ("html", "md", "tex", "svg"):
        assert not any("\x1b" in path.read_text("utf-8") for path in tmp_path.rglob(f"*.{kind}"))
    in_this_process("inspect", data)
    shown = capsys.readouterr().out + oncofed_cli("train", data, out=tmp_path / "other").stderr
    assert shown.count("\\x1b[2J") >= 3 and "\x1b" not in shown


def test_the_shipped_defaults_train_a_useful_model_and_keep_a_copy_with_its_original(tmp_path):
    data = class_folders(tmp_path / "data", benign=20, malignant=20)
    for name, change in (("one", np.array), ("two", np.rot90)):
        save(data / f"benign/{name}.png", change(texture(0, 160, blur=2.5)))
    metrics = oncofed.train(data, out=tmp_path / "run", rounds=1)
    assert (metrics["data"]["images"], metrics["data"]["groups"]) == (42, 41)
    assert metrics["test"]["auc"] > 0.9


@pytest.mark.parametrize(
    "name", ["other-predictions/a.csv", "unit-predictions.csv", "tripod-ai.md"]
)
def test_a_users_file_under_any_of_our_names_is_spared(hospitals, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(oncofed.OncofedError, match=name.split("/")[0]):
        oncofed.train(hospitals, out=tmp_path, **TINY)
    assert (tmp_path / name).read_text("utf-8") == "mine"


@pytest.mark.usefixtures("no_report")
def test_no_personal_model_of_an_earlier_round_stays_behind(hospitals, tmp_path):
    oncofed.train(hospitals, out=tmp_path, personal_heads=True, **TINY | {"rounds": 0})
    assert len(list(tmp_path.glob("site-models/*"))) == 2
    oncofed.train(hospitals, out=tmp_path, **TINY | {"rounds": 1})
    assert not list(tmp_path.glob("site-models/*"))
