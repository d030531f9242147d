"""Whole runs under ε, simulated and real."""

import numpy as np
import pytest
from federations import Direct, holding_marker, largest_gap, marked_sites, run
from making import TINY, rows_of
from slides import NAMES, bag_table

import oncofed
from oncofed import OncofedError
from oncofed.api import draw_report
from oncofed.federation import queries
from oncofed.privacy.settings import ProtectionKind
from oncofed.report.compare.privacy import series_in
from oncofed.report.targets import target_report
from oncofed.runs.folder import RunFolder
from oncofed.runs.results import parse_results, read_run_results

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    root = tmp_path_factory.mktemp("slides")
    return [
        bag_table(root / name, (40, 30, 30), seed, strength=4) for seed, name in enumerate("abc")
    ]


def test_the_head_learns_under_noise_and_a_simulation_says_that_it_protects_nobody(
    slides, tmp_path
):
    def train(name, **settings):
        return oncofed.train(slides, out=tmp_path / name, classes=NAMES, **settings)

    shared = train("shared", epsilon=8, secure_aggregation=True)
    assert shared["test"]["auc"] > 0.9 > train("drowned", epsilon=0.02)["test"]["auc"]
    assert shared["last_round"]["round"] == 0 and shared["test"]["images"] == 60
    privacy = shared["privacy"]
    assert (privacy["epsilon"], privacy["delta"], privacy["unit"]) == (8, 1e-5, "patient")
    assert privacy["simulated"] and privacy["epsilon_alone"] > 12
    page = draw_report(RunFolder(tmp_path / "shared")).read_text("utf-8")
    assert "protects nobody" in page and "with all other sites" in page
    oncofed.train(config=tmp_path / "shared/study.toml", out=tmp_path / "again")
    assert largest_gap(tmp_path / "shared", tmp_path / "again") == 0
    with pytest.raises(OncofedError, match=r"rounds under epsilon = 0 \(now 1\)"):
        train("shared", epsilon=8, secure_aggregation=True, rounds=1)


@pytest.mark.parametrize(
    "settings",
    [{"secure_aggregation": True, "rounds": 8, "lr": 0.02}, {"method": "scaffold", "lr": 0.02}],
    ids=str,
)
def test_private_gradients_train_a_random_head(slides, tmp_path, monkeypatch, settings):
    monkeypatch.setattr("oncofed.models.bags._GAIN", 1)
    asked = {"classes": NAMES, "epsilon": 8, "head": "random", "rounds": 3} | settings
    metrics = oncofed.train(slides, out=tmp_path, **asked)
    assert metrics["test"]["auc"] > 0.85
    assert {record["train_loss"] for record in metrics["history"]} == {None}


@pytest.mark.parametrize("is_masked", [False, True])
def test_real_sites_send_only_noisy_numbers_and_other_ones_each_run(tmp_path, finished, is_masked):
    tables = marked_sites(tmp_path / "data")
    link, settings = Direct(tables, tmp_path).with_roster(), {"epsilon": 3, "rounds": 1}
    settings |= {"secure_aggregation": is_masked, "personal_heads": True}
    first = run(link, tmp_path / "first", draw_report, **settings)
    kinds = {type(query) for _, query, _ in link.sent} - {queries.Identify}
    assert kinds <= {q for q in queries.QUERIES if q.answered_under & ProtectionKind.WITH_NOISE}
    assert {queries.SumDirections, queries.CountScores, queries.CountTestScores} < kinds
    assert not first["privacy"]["simulated"] and first["privacy"]["shared_noise"] == is_masked
    assert not first["data"]["appearances"] and first["test"]["loss"] is None
    assert "Every count here has that noise" in (tmp_path / "first/report.html").read_text("utf-8")
    # Real noise has no seed, and may leave no cancer and so no curve. These scores have both.
    scores = {"test": read_run_results(finished[0] / "metrics.json").test}
    results = read_run_results(tmp_path / "first/metrics.json").model_copy(update=scores)
    roc = target_report(results).figures(results, [(np.arange(2), np.arange(2.0))])["roc"]
    assert roc.axes[0].get_legend_handles_labels()[1] == [" Cancer"]  # without an AUC
    assert not holding_marker(tmp_path / "first")
    assert "outside their guarantee" in next(tmp_path.glob("a/runs/*/metrics.json")).read_text(
        "utf-8"
    )
    second = run(link, tmp_path / "second", **settings)
    assert first["sites"] != second["sites"]
    assert largest_gap(tmp_path / "first", tmp_path / "second") > 0
    one, other = (rows_of(path) for path in tmp_path.glob("a/runs/*/splits.csv"))
    assert one == other


def test_real_sites_score_named_classes_from_noisy_counts(slides, tmp_path):
    link = Direct(slides, tmp_path, classes=NAMES).with_roster()
    asked = {"classes": NAMES, "epsilon": 30, "secure_aggregation": True, "rounds": 0}
    metrics = run(link, tmp_path / "run", draw_report, **asked)
    own = [row for path in tmp_path.glob("?/runs/*/predictions.csv") for row in rows_of(path)]
    right = sum(row["label"] == row["predicted"] for row in own) / len(own)
    assert metrics["test"]["accuracy"] == pytest.approx(right, abs=0.1)
    assert metrics["test"]["images"] == pytest.approx(len(own), abs=9)
    assert (tmp_path / "run/figures/roc.svg").exists()


def test_a_large_epsilon_does_not_lift_a_sites_minimum(tmp_path):
    link = Direct(marked_sites(tmp_path / "data", ((200, 4),)), tmp_path, min_class_images=5)
    in_training = {"validation_share": 0, "test_share": 1e-6}  # whatever the site's secret key
    with pytest.raises(OncofedError, match="nothing to learn"):
        run(link, tmp_path / "run", epsilon=1000, rounds=0, **in_training)
    assert {type(query) for _, query, _ in link.sent} == {queries.Propose, queries.Enrol}


def test_without_patients_the_guarantee_is_said_to_be_for_images(hospitals, tmp_path):
    real = run(Direct(hospitals, tmp_path), tmp_path / "real", epsilon=3, rounds=0)
    simulated = oncofed.train(hospitals, out=tmp_path / "own", baselines=True, epsilon=3, **TINY)
    for metrics in (real, simulated):
        assert metrics["privacy"]["unit"] == "image" and "no patient ID" in str(metrics["warnings"])


def test_a_sweep_draws_the_cost_against_the_same_run_without_noise(slides, tmp_path):
    found = oncofed.compare(slides, out=tmp_path, classes=NAMES, sweep="epsilon=8,0.05", seeds=1)
    auc = {row["epsilon"]: row["auc"] for row in found["results"]}
    assert auc.keys() == {"8", "0.05", "inf"} and auc["0.05"] < min(auc["8"], auc["inf"])
    assert {row["last_round"] for row in found["results"]} == {0}
    page = draw_report(RunFolder(tmp_path)).read_text("utf-8")
    assert f"{auc['inf']:.3f} without noise, and {auc['8']:.3f} at ε = 8" in page
    assert (tmp_path / "figures/privacy.svg").exists()
    again = oncofed.compare(config=tmp_path / "study.toml", out=tmp_path)
    assert again["results"] == found["results"]


def test_every_series_of_a_sweep_is_set_against_the_run_without_noise(slides, tmp_path):
    sweep = ["epsilon=8", "delta=1e-6,1e-3"]
    found = oncofed.compare(slides, out=tmp_path, classes=NAMES, sweep=sweep, seeds=1)
    series = series_in(parse_results(found)).values()
    assert [[arm.arm["epsilon"] for arm in arms] for arms in series] == [["8", "inf"]] * 2


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"secure_aggregation": True, "method": "median"}, "--method median"),
        ({"secure_aggregation": True, "compress": True}, "--compress"),
        ({"secure_aggregation": True, "participation": 0.5}, "--participation"),
        ({"secure_aggregation": True, "epsilon": 3, "method": "feddyn"}, "share the noise"),
        ({"epsilon": 3, "keep": "best"}, "--keep last"),
        ({"epsilon": 3, "batchnorm": "shared"}, "--batchnorm frozen"),
        ({"epsilon": 3, "covariate": "age"}, "--covariate"),
        ({"epsilon": 3, "method": "scaffold", "control": "full-gradient"}, "has no noise"),
        ({"delta": 1e-6}, "either it or --exact"),
        ({"epsilon": 3, "exact": True}, "Keep one"),
        ({"epsilon": 0}, "epsilon = 0"),
    ],
    ids=str,
)
def test_what_cannot_be_combined_is_refused_before_anything_is_sent(tmp_path, settings, said):
    with pytest.raises(OncofedError, match=said):
        run(None, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
