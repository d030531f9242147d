import re
from itertools import permutations

import numpy as np
import pytest
from making import class_folders, in_this_process, rows_of
from scipy.stats import spearmanr

import oncofed
from oncofed import OncofedError
from oncofed.report import draw_report
from oncofed.report.compare.tables import published_aggregation
from oncofed.report.reproduce.aggregation import findings, p_of_agreement
from oncofed.runs.results import parse_results
from oncofed.study.choice import Choice

TOY = {"scenarios": "balanced", "shrink": 50, "weights": "none", "image_size": 32, "rounds": 1}
TOY |= {"local_epochs": 1, "threads": 1, "find_copies": False}
SCENARIOS = "balanced", "label-skew", "multi-source", "rare-cancer", "distorted"
METHODS = "fedavg", "fedprox", "fednova", "feddyn", "scaffold"


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("films") / "ddsm", benign=40, malignant=40)


@pytest.fixture(scope="module", autouse=True)
def a_tiny_default_encoder():
    choice = Choice({"model": "test_resnet", "weights": "none", "image_size": 40}, "")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("oncofed.study.choice.choice_for", lambda *_: choice)
        yield


@pytest.fixture(scope="module")
def study(films, tmp_path_factory, a_tiny_default_encoder):
    def draw(folder):  # all but the single runs' reports, which take long
        page = folder / "report.html"
        return page.write_text("</html>") if "seed-" in folder.path.name else draw_report(folder)

    out = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("oncofed.api.draw_report", draw)
        return out, oncofed.reproduce("aggregation", films, out=out, **TOY)


def test_the_table_sets_each_methods_scores_beside_the_published_ones(study):
    out, metrics = study
    published, inflated, held_out = rows_of(out / "tables/f1.csv")
    runs = [row for part in metrics["parts"].values() for row in part["results"]]
    assert [float(cell) for cell in [*published.values()][2:-1]] == [
        0.993,
        0.98,
        0.984,
        0.985,
        0.993,
    ]
    for row, name in ((inflated, "inflated_f1"), (held_out, "f1")):
        assert [float(c) for c in [*row.values()][2:]] == pytest.approx([r[name] for r in runs])
    assert [run["recipe"] for run in runs] == ["paper"] * 5 + ["auto"]


def test_the_default_recipe_is_tested_on_the_same_patients_and_keeps_its_own_settings(study):
    out, metrics = study
    tested = [
        [(row["path"], row["site"]) for row in rows_of(table)]
        for table in out.glob("*/runs/balanced/*/fedavg/seed-0/predictions.csv")
    ]
    assert len(tested) == 2 and tested[0] == tested[1]
    assert [part["settings"]["image_size"] for part in metrics["parts"].values()] == [32, 40]


def test_the_report_names_no_path(study, films):
    page = (study[0] / "report.html").read_text("utf-8")
    assert "1/50 of the study" in page and str(films.parent) not in page


def test_a_second_call_trains_nothing_and_prints_the_findings(study, films, capsys):
    out, _ = study
    models = {path: path.stat().st_mtime_ns for path in out.rglob("model.safetensors")}
    assert oncofed.reproduce("aggregation", films, out=out, dry_run=True, **TOY)["seconds"] == 0
    in_this_process("reproduce", "aggregation", films, out=out, **TOY)
    assert len(models) == 6 and models == {path: path.stat().st_mtime_ns for path in models}
    assert re.search(r"balanced +Published +0\.993", capsys.readouterr().out)


def test_a_dry_run_gives_the_time_and_writes_nothing(films, tmp_path):
    plan = oncofed.reproduce("aggregation", films, out=tmp_path / "run", dry_run=True, **TOY)
    assert [run["state"] for run in plan["runs"]] == ["to run"] * 2 and plan["seconds"] > 0
    assert not (tmp_path / "run").exists()


def with_scores(metrics, score_of):
    """The results as if all 25 cells had run. score_of: from the published score to ours."""
    template, printed = metrics["parts"]["methods"]["results"][0], published_aggregation()
    rows = [
        template
        | {"scenario": scenario, "method": method}
        | {f"inflated_{name}": score_of(value) for name, value in printed[scenario, method].items()}
        for scenario in SCENARIOS
        for method in METHODS
    ]
    parts = metrics["parts"] | {"methods": metrics["parts"]["methods"] | {"results": rows}}
    return parse_results(metrics | {"parts": parts})


@pytest.mark.parametrize(
    ("score_of", "headline", "verdicts"),
    [
        (lambda score: score, "rank as they do", ["Agrees"] * 3),
        (lambda score: 1 - score, "do not clearly rank", ["Not shown"] * 3),
        (lambda _: 0.5, "do not rank", ["Not shown"] * 2),
        (lambda _: None, "do not rank", ["Not shown"] * 2),
    ],
    ids=["the same", "reversed", "all alike", "all failed"],
)
def test_the_verdicts_follow_the_scores(study, score_of, headline, verdicts):
    found = findings(with_scores(study[1], score_of))
    assert headline in found.headline and [row[-1] for row in found.claims.rows] == verdicts


def test_the_test_of_agreement_is_that_of_random_rankings():
    every = [spearmanr(range(5), order).statistic for order in permutations(range(5))]
    means = np.random.default_rng(0).choice(every, (200_000, 5)).mean(axis=1)
    assert p_of_agreement([0.37] * 5, 5) == pytest.approx((means >= 0.37).mean(), abs=0.005)


@pytest.mark.parametrize(
    ("study_name", "changes", "message"),
    [
        (
            "aggregation",
            {"scenarios": None},
            "also needs INbreast, MIAS and RSNA.*balanced,label-skew",
        ),
        ("aggregation", {"scenarios": "balansed"}, 'Did you mean "balanced"'),
        ("aggregation", {"models": "resnet18"}, "`models` is not a setting of this study"),
        ("agregation", {}, 'Did you mean "aggregation"'),
        ("transfer", {"scenarios": None, "shrink": None}, "needs two DATA"),
    ],
)
def test_what_does_not_suit_the_study_is_refused(films, tmp_path, study_name, changes, message):
    with pytest.raises(OncofedError, match=message):
        oncofed.reproduce(study_name, films, out=tmp_path / "run", **TOY | changes)
    assert not (tmp_path / "run").exists()
