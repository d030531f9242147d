import json
import os
import shutil
import subprocess

import pytest
from making import TINY, rows_of
from sklearn.metrics import recall_score, roc_auc_score

import oncofed
from oncofed import OncofedError

SMALL = TINY | {"rounds": 0, "report_images": False}


def column(rows, name):
    return [float(row[name]) for row in rows]


def auc_in(path, site=None):
    rows = [row for row in rows_of(path) if site in (None, row["site"])]
    return pytest.approx(roc_auc_score(column(rows, "label"), column(rows, "probability")))


@pytest.fixture(scope="module")
def paper(clinics, tmp_path_factory):
    """A cross-validation with all that a paper needs."""
    out = tmp_path_factory.mktemp("paper") / "run"
    asked = {"unit": "side", "covariate": "marker", "subgroup": "scanner", "prevalence": 0.01}
    asked |= {"folds": "sites", "test_share": 0.5, "baselines": True, "report_images": True}
    return out, oncofed.train(clinics, out=out, **SMALL | asked)


@pytest.mark.usefixtures("no_report")
def test_folds_are_ordinary_runs_whose_predictions_are_pooled(clinics, tmp_path):
    settings = SMALL | {"folds": 2, "rounds": 1}
    metrics = oncofed.train(clinics, out=(run := tmp_path / "run"), **settings)
    rows = rows_of(run / "predictions.csv")
    assert len({row["path"] for row in rows}) == len(rows) == metrics["test"]["images"] == 160
    assert metrics["test"]["auc"] == auc_in(run / "predictions.csv")
    assert "final model" in metrics["models"]["model.safetensors"]
    assert {row["split"] for row in rows_of(run / "splits.csv")} == {"train", "validation"}
    splits = {row["path"]: row["split"] for row in rows_of(run / "folds/2/splits.csv")}
    assert set(splits.values()) == {"train", "validation", "test"}
    learnt = {row["patient"] for row in rows if splits[row["path"]] != "test"}
    assert not learnt & {row["patient"] for row in rows if row["fold"] == "2"}

    alone = oncofed.train(config=run / "folds/2/study.toml", out=tmp_path / "alone")
    assert rows_of(tmp_path / "alone/predictions.csv") == [r for r in rows if r["fold"] == "2"]
    assert alone["test"] == metrics["folds"][1]["test"]

    first = (run / "folds/1/metrics.json").stat().st_mtime_ns
    shutil.rmtree(run / "folds/2")
    (run / "metrics.json").unlink()
    assert oncofed.train(clinics, out=run, **settings)["test"] == metrics["test"]
    assert (run / "folds/1/metrics.json").stat().st_mtime_ns == first
    oncofed.train(clinics, out=run, **settings | {"rounds": 2})
    assert json.loads((run / "folds/1/metrics.json").read_bytes())["last_round"]["round"] == 2
    with pytest.raises(OncofedError, match="folds = 2"):
        oncofed.train(clinics, out=run, **settings | {"folds": 3, "rounds": 2})


def test_a_left_out_site_is_set_against_the_same_images_when_seen(paper):
    run, metrics = paper
    assert [fold["sites"] for fold in metrics["folds"]] == [["east"], ["west"]]
    assert {r["split"] for r in rows_of(run / "folds/1/splits.csv") if r["site"] == "east"} == {
        "test"
    }
    seen, unseen = metrics["seen"]["sites"]["east"], metrics["sites"]["east"]["test"]
    assert seen["test"]["auc"] == auc_in(run / "other-predictions/seen.csv", "east")
    assert seen["test"]["images"] == unseen["images"] == 80
    assert seen["gain"]["loss"] == pytest.approx(unseen["loss"] - seen["test"]["loss"])
    # Both sites have as many pairs of a cancer and another image.
    change = sum(own["gain"]["auc"] for own in metrics["seen"]["sites"].values()) / 2
    assert metrics["seen"]["within_sites"]["change"]["value"] == pytest.approx(change)
    alone = metrics["baselines"]["alone"]["west"]["test"]
    assert alone["images"] == 80 and alone["auc"] == auc_in(
        run / "other-predictions/alone.csv", "west"
    )
    assert metrics["covariates"]["image_alone"]["test"]["images"] == 160


def test_units_are_called_at_their_own_folds_threshold(paper):
    run, metrics = paper
    units = rows_of(run / "unit-predictions.csv")
    assert units == [
        r for fold in "12" for r in rows_of(run / f"folds/{fold}/unit-predictions.csv")
    ]
    theirs = recall_score(column(units, "label"), column(units, "predicted"))
    assert metrics["units"]["test"]["sensitivity"] == pytest.approx(theirs)


def test_the_manuscripts_parts_say_what_the_run_did(paper):
    run, metrics = paper
    methods = (run / "methods-paragraph.md").read_text(encoding="utf-8")
    for said in (
        "160 images, 40 of them",
        "each of the 2 sites",
        "also read marker",
        "not fine-tuned",
    ):
        assert said in methods
    lines = (run / "tripod-ai.md").read_text(encoding="utf-8").splitlines()
    items = {line.split()[1]: line for line in lines if line[2:3].isdigit() and line[0] == "|"}
    assert len(items) == 52 and f"AUC {metrics['test']['auc']:.3f}" in items["23a"]
    assert "For the author" in items["17"] and "For the author" not in items["21"]
    cohort = rows_of(run / "tables/cohort.csv")
    assert [list(row.values())[2:] for row in cohort] == [["20", "80", "20"]] * 2
    assert all((run / case["file"]).is_file() for case in metrics["cases"]) and metrics["cases"]


@pytest.mark.skipif(not (shutil.which("pdflatex") or os.environ.get("CI")), reason="no LaTeX")
def test_every_table_compiles_and_fits_the_page(paper, tmp_path):
    tables = paper[0] / "tables"
    parts = sorted(path for path in tables.glob("*.tex") if path.stem != "all-tables")
    whole = (tables / "all-tables.tex").read_text(encoding="utf-8")
    assert whole.count(r"\caption") == len(parts) > 10
    (tmp_path / "tables.tex").write_text(whole, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "tables.tex"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, input="")
    assert said.returncode == 0, said.stdout
    assert "Overfull" not in said.stdout and "too large" not in said.stdout


@pytest.mark.usefixtures("no_report")
def test_one_seed_of_folds_gives_a_comparison_an_interval(clinics, tmp_path):
    settings = SMALL | {"rounds": 1, "folds": 2, "seeds": 1, "keep_checkpoints": False}
    found = oncofed.compare(clinics, out=tmp_path, methods="fedavg,fedavgm", **settings)
    assert [row["images"] for row in found["results"]] == [160, 160]
    assert found["conditions"][0]["differences"][0]["interval"]
    assert not list(tmp_path.rglob("checkpoint"))


@pytest.mark.servers
@pytest.mark.usefixtures("no_report")
def test_folds_side_by_side_give_the_same_predictions(clinics, tmp_path):
    for jobs in (1, 2):
        oncofed.train(clinics, out=tmp_path / str(jobs), folds=2, jobs=jobs, **SMALL)
    assert rows_of(tmp_path / "1/predictions.csv") == rows_of(tmp_path / "2/predictions.csv")


def test_jobs_need_folds_and_a_search_takes_none(clinics, tmp_path):
    with pytest.raises(OncofedError, match="Add `folds="):
        oncofed.train(clinics, out=tmp_path, jobs=2, **SMALL)
    with pytest.raises(OncofedError, match="tune takes no `folds`"):
        oncofed.tune(clinics, out=tmp_path, folds=2, **SMALL)
