import shutil

import pytest
from making import TINY, class_folders, rows_of
from sklearn.metrics import log_loss, recall_score, roc_auc_score

import oncofed
from oncofed import OncofedError
from oncofed.deploy.real_study import study_for_sites
from oncofed.study.given import GivenSettings

SMALL = TINY | {"rounds": 0, "test_share": 0.7, "report_images": False}
SCANNERS = ("<b>$x$", "=old")


@pytest.fixture
def table(tmp_path):
    root = class_folders(tmp_path / "first/data", benign=40, malignant=40)
    rows = [
        f"{label}/{n}.png,{label},{label}{n},{SCANNERS[n % 2]},{30 + n if n % 9 else ''}"
        for label in ("benign", "malignant")
        for n in range(40)
    ]
    (root / "labels.csv").write_text("\n".join(["path,label,patient,scanner,age", *rows]))
    return root / "labels.csv"


def check_against_scikit_learn(metrics, folder):
    rows = rows_of(folder / "predictions.csv")
    assert all(row["class"] == ("benign", "malignant")[int(row["label"])] for row in rows)
    for parity, scanner in enumerate(SCANNERS):
        own = [row for row in rows if int(row["patient"][-1]) % 2 == parity]
        labels, scores, calls = (
            [float(row[name]) for row in own] for name in ("label", "probability", "predicted")
        )
        found = metrics["subgroups"]["scanner"][scanner]["test"]
        assert found["images"] == len(own)
        assert found["loss"] == pytest.approx(log_loss(labels, scores), abs=1e-6)
        assert found["auc"] == pytest.approx(roc_auc_score(labels, scores))
        assert found["sensitivity"] == pytest.approx(recall_score(labels, calls))


def test_a_finished_run_gains_subgroups_without_its_checkpoint_though_its_data_moved(
    table, tmp_path, monkeypatch
):
    run = tmp_path / "run"
    with monkeypatch.context() as undrawn:
        undrawn.setattr("oncofed.api.draw_report", lambda run: None)
        before = oncofed.train(table, out=run, **SMALL)
    shutil.rmtree(run / "checkpoint")
    moved = (tmp_path / "first").rename(tmp_path / "second") / "data/labels.csv"
    monkeypatch.setattr("oncofed.runs.run.run", None)
    with monkeypatch.context() as undrawn:
        undrawn.setattr("oncofed.api.draw_report", lambda run: None)
        oncofed.train(moved, out=run, subgroup=["scanner", "Age:30"], **SMALL)
    metrics = oncofed.train(moved, out=run, subgroup="age:50", **SMALL)
    assert list(metrics["subgroups"]) == ["scanner", "age"]
    check_against_scikit_learn(metrics, run)
    assert metrics["test"] == before["test"]
    assert list(metrics["subgroups"]["age"]) == ["under 50", "50 and over", "(blank)"]
    assert metrics["subgroup_tests"]["scanner"]["auc"]["compared"] == list(SCANNERS)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "By scanner, the model" in page and "&lt;b&gt;$x$" in page and "<b>$x$" not in page
    assert "'=old" in (run / "tables/subgroups.csv").read_text(encoding="utf-8")
    assert "By age" in (run / "model-card.md").read_text(encoding="utf-8")
    methods = (run / "methods-paragraph.md").read_text(encoding="utf-8")
    assert "Subgroups by scanner and age were compared by Cochran's Q" in methods
    assert "covariates" not in methods and "Bayes" not in methods
    written = (run / "metrics.json").stat().st_mtime_ns
    assert oncofed.train(config=run / "study.toml", out=run) == metrics
    assert (run / "metrics.json").stat().st_mtime_ns == written


@pytest.mark.usefixtures("no_report")
def test_an_evaluation_has_subgroups_and_each_p_is_corrected_for_all(
    table, finished, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "oncofed.runs.evaluation.analyses.heterogeneity", lambda _, own: (0.01, list(own))
    )
    asked = {"subgroup": ["scanner", "age"], "find_copies": False, "report_images": False}
    metrics = oncofed.evaluate(finished[0], table, tmp_path / "scored", **asked)
    check_against_scikit_learn(metrics, tmp_path / "scored")
    test = metrics["subgroup_tests"]["age"]["auc"]
    assert test["p"] == pytest.approx(0.06) and "(blank)" not in test["compared"]


@pytest.mark.usefixtures("no_report")
def test_a_finished_grids_runs_gain_subgroups(table, tmp_path):
    settings = SMALL | {"methods": "fedavg", "seeds": 1, "out": tmp_path / "grid"}
    oncofed.compare(table, **settings)
    (row,) = oncofed.compare(table, subgroup="scanner", **settings)["results"]
    assert '"subgroups"' in (tmp_path / "grid" / row["folder"] / "metrics.json").read_text("utf-8")


def test_a_wrong_column_is_refused_before_training_and_real_sites_need_its_values(table, tmp_path):
    with pytest.raises(OncofedError, match='has a column "sex"'):
        oncofed.train(table, out=tmp_path / "run", subgroup="sex", **SMALL)
    assert not (tmp_path / "run").exists()
    with pytest.raises(OncofedError, match="List the values"):
        study_for_sites(GivenSettings({"subgroup": "age", "exact": True}, {}), 2)


def test_a_percentage_for_a_share_is_refused_with_the_share():
    with pytest.raises(oncofed.OncofedError, match=r"For 7%, give 0\.07\."):
        oncofed.Study(prevalence="0.01,7")
    with pytest.raises(oncofed.OncofedError, match=r"less than 1\.$"):
        oncofed.Study(optimizer="sgd", momentum=7)
