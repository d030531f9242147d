"""Folds, baselines and units in an exact study at real sites."""

from collections import Counter

import numpy as np
import pytest
from federations import Direct, Interrupted, altered, largest_gap, own_results, run, swapped
from making import TINY
from sklearn.metrics import roc_auc_score
from slides import NAMES, bag_table

import oncofed
from oncofed import OncofedError
from oncofed.base.tensors import Tensors
from oncofed.deploy import messages
from oncofed.federation import queries
from oncofed.report import draw_report
from oncofed.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_report")
CANCER, SUBTYPES = {"positive": NAMES[1]}, {"classes": NAMES[:2]}
MASKED = {"secure_aggregation": True, "rounds": 0, "batchnorm": "frozen"}


def scores_in(results):
    """The values that a real run and its simulation must share, by their paths."""
    within = (results["baselines"] or {}).get("within_sites", {})
    parts = {"test": results["test"], "units": results.get("units", {}).get("test", {})}
    parts |= {f"fold {fold['fold']}": fold["test"] for fold in results.get("folds", [])}
    names = "images", "auc", "balanced_accuracy", "sensitivity"
    scores = {f"{part} {name}": test.get(name) for part, test in parts.items() for name in names}
    return scores | {name: measured["value"] for name, measured in within.items()}


@pytest.mark.parametrize("task", [CANCER, SUBTYPES], ids=["cancer", "subtypes"])
@pytest.mark.parametrize(
    "settings",
    [
        {"folds": 3, "rounds": 1, "baselines": True, "unit": "patient"},
        {"folds": 3, "baselines": True, **MASKED},
        {"folds": "sites", "rounds": 0, "baselines": True},
        {"rounds": 1, "baselines": True, "unit": "patient"},
    ],
    ids=str,
)
def test_real_sites_give_the_scores_and_the_model_of_a_simulation(
    consortium, tmp_path, task, settings
):
    link, settings = Direct(consortium[:3], tmp_path, **task), settings | {"test_share": 0.34}
    real = run(link, tmp_path / "run", **settings, classes=task.get("classes", ()))
    simulated = oncofed.train(consortium[:3], out=tmp_path / "own", **TINY | task | settings)
    assert 0.6 < real["test"]["auc"] < 0.98 and real["baselines"]["pooled"] is None
    assert scores_in(real) == pytest.approx(scores_in(simulated), abs=2e-3)
    assert largest_gap(tmp_path / "run", tmp_path / "own") <= 1e-5


def test_every_patient_is_tested_once_and_each_site_learns_its_own_gain(consortium, tmp_path):
    link = Direct(consortium[:3], tmp_path, **CANCER)
    joint = run(link, tmp_path / "run", folds=4, baselines=True, **MASKED)
    right = pairs = alone = 0
    for site, images in zip("abc", (64, 54, 48), strict=True):
        own, rows = own_results(tmp_path / site)
        assert len({row["path"] for row in rows}) == len(rows) == images
        labels = [int(row["label"]) for row in rows]
        auc = roc_auc_score(labels, [float(row["probability"]) for row in rows])
        assert own["test"]["auc"] == pytest.approx(auc, abs=1e-3)
        assert own["alone"]["gain"]["auc"] == pytest.approx(auc - own["alone"]["test"]["auc"])
        pairs += (n := sum(labels) * (len(labels) - sum(labels)))
        right, alone = right + n * auc, alone + n * own["alone"]["test"]["auc"]
        assert joint["sites"][site]["test"]["auc"] is None
    gain = joint["baselines"]["within_sites"]["gain"]
    assert gain["value"] == pytest.approx((right - alone) / pairs, abs=1e-3)
    assert gain["interval"][0] < gain["value"] < gain["interval"][1]
    assert joint["test"]["images"] == 166 == sum(f["test"]["images"] for f in joint["folds"])


@pytest.mark.parametrize("folds", [3, "sites"])
def test_under_masks_no_total_lacks_a_site_and_no_two_sums_share_a_mask(
    consortium, tmp_path, folds
):
    link = Direct(consortium[:4], tmp_path, **CANCER)
    run(link, tmp_path / "run", folds=folds, baselines=True, unit="patient", **MASKED)
    attempts = [message.attempt for _, message, _ in link.received if message.attempt]
    assert attempts and all(list(attempt.keys) == list("abcd") for attempt in attempts)
    replies = [messages.decode_reply(reply) for site, _, reply in link.sent if site == "a"]
    parts = Counter(name for reply in replies if isinstance(reply, Tensors) for name in reply)
    in_the_clear = "key meanings signature fewest shares remainders counts tallies minimum "
    in_the_clear += "withheld split_remainders bags verdict seed"
    assert parts.keys() <= {"masked", *in_the_clear.split()} and parts["verdict"] <= 2
    # Had two sums one mask, then the difference of their first values would be small.
    firsts = np.sort(
        [int(r["masked"][0]) for r in replies if isinstance(r, Tensors) and "masked" in r]
    )
    assert np.diff(firsts.astype(float)).min() > 2**40


def test_under_masks_a_left_out_sites_labels_do_not_choose_how_it_is_ranked(consortium, tmp_path):
    aucs = []
    for name, first in (("true", consortium[0]), ("swapped", None)):
        tables = [first or altered(consortium[0], tmp_path / "data/a", swapped), *consortium[1:4]]
        link = Direct(tables, tmp_path / name, **CANCER)
        run(link, tmp_path / name / "run", folds="sites", **MASKED)
        aucs.append(own_results(tmp_path / name / "a")[0]["test"]["auc"])
    assert aucs[0] > 0.7 and aucs[0] + aucs[1] == pytest.approx(1, abs=0.01)


def test_a_class_that_is_too_small_in_one_fold_trains_none_under_masks(consortium, tmp_path):
    """Otherwise one fold's total, less another's, would hold that site's class alone."""
    link = Direct(consortium[:4], tmp_path, min_class_images=12, **CANCER)
    run(link, tmp_path / "run", folds=3, **MASKED)
    withheld = {site: set() for site in "abcd"}
    for site, query, reply in link.sent:
        if isinstance(query, queries.Enrol):
            withheld[site].add(tuple(messages.decode_reply(reply)["withheld"][0].tolist()))
    assert all(len(of_folds) == 1 for of_folds in withheld.values())
    assert {any(*of_folds) for of_folds in withheld.values()} == {True, False}


def test_folds_travel_together(consortium, tmp_path):
    trips = []
    for name, folds in (("one", {}), ("five", {"folds": 5})):
        link = Direct(consortium[:3], tmp_path / name, **CANCER)
        run(link, tmp_path / name / "run", **MASKED | folds | {"rounds": 2})
        trips.append(link.trips)
    assert trips[0] < trips[1] < 1.5 * trips[0]


@pytest.mark.parametrize("is_masked", [False, True])
def test_both_ends_may_die_at_any_point_without_changing_a_result(consortium, tmp_path, is_masked):
    settings = {"folds": 2, "rounds": 1, "baselines": True, "secure_aggregation": is_masked}
    calm = run(Direct(consortium[:3], tmp_path / "calm", **CANCER), tmp_path / "own", **settings)
    link = Interrupted(consortium[:3], tmp_path, **CANCER)
    results, deaths = link.to_the_end(lambda: run(link, tmp_path / "run", **settings), every=2)
    assert deaths > 5 and scores_in(results) == scores_in(calm)
    assert largest_gap(tmp_path / "run", tmp_path / "own") == 0


def test_a_finished_study_takes_a_baseline_later_but_only_with_a_new_approval(consortium, tmp_path):
    run(Direct(consortium[:2], tmp_path, **CANCER), tmp_path / "run", folds=2, rounds=0)
    holding = Direct(consortium[:2], tmp_path, hold_studies=True, **CANCER)
    with pytest.raises(OncofedError, match="awaits approval"):
        run(holding, tmp_path / "run", folds=2, rounds=0, baselines=True)
    link = Direct(consortium[:2], tmp_path, **CANCER)
    later = run(link, tmp_path / "run", folds=2, rounds=0, baselines=True)
    assert list(later["baselines"]["alone"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"folds": "sites:2"}, "only a simulation"),
        ({"folds": 21}, "limit of 20"),
        (
            {"folds": "sites", "secure_aggregation": True, "rounds": 1},
            "--folds sites with --rounds",
        ),
        ({"folds": 2, "epsilon": 3, "rounds": 1}, "--folds with --rounds"),
        ({"baselines": True, "epsilon": 3, "rounds": 1}, "--baselines with --rounds"),
    ],
    ids=str,
)
def test_what_real_sites_cannot_do_is_refused_before_any_is_asked(tmp_path, settings, said):
    with pytest.raises(OncofedError, match=said):
        run(None, tmp_path / "run", **settings)


@pytest.mark.parametrize("task", [CANCER, SUBTYPES], ids=["cancer", "subtypes"])
@pytest.mark.parametrize(
    "settings",
    [
        {"folds": 2, "rounds": 0},
        {"folds": "sites", **MASKED},
        {"folds": 2, "epsilon": 30, "rounds": 0, "validation_share": 0},
        {"epsilon": 30, "rounds": 0},
    ],
    ids=str,
)
def test_each_site_draws_its_own_report_and_the_joint_one(consortium, tmp_path, task, settings):
    link, named = Direct(consortium[:3], tmp_path, **task), {"classes": task.get("classes", ())}
    run(link, tmp_path / "run", baselines=True, title="<b>Kidneys</b>", **settings | named)
    (own,) = tmp_path.glob("a/runs/run-*")
    for folder in (own, own / "joint"):
        draw_report(RunFolder(folder))
        page = (folder / "report.html").read_text("utf-8")
        assert "Was it worth joining?" in page and "<b>Kidneys" not in page
    methods = (own / "joint/methods-paragraph.md").read_text("utf-8")
    assert "validation patients" not in methods or "folds" not in settings
    assert "Kidneys" in (own / "joint/model-card.md").read_text("utf-8")
    assert "trained alone" in (own / "joint/methods-paragraph.md").read_text("utf-8")


@pytest.mark.parametrize(("cancers", "is_shown"), [((13, 40, 40), False), ((13, 14, 40, 40), True)])
def test_the_whole_test_less_its_folds_is_never_one_sites_own(tmp_path, cancers, is_shown):
    tables = [
        bag_table(tmp_path / "data" / site, (40, n), seed, names=NAMES[:2])
        for seed, (site, n) in enumerate(zip("abcd", cancers, strict=False))
    ]
    link = Direct(tables, tmp_path, min_class_images=5, **CANCER)
    results = run(link, tmp_path / "run", folds=5, **MASKED)
    assert any(isinstance(query, queries.TestFolds) for _, query, _ in link.sent) == is_shown
    assert bool(results["folds"][0]["test"]["images"]) == is_shown


def test_a_masked_run_with_more_rounds_has_a_baseline_with_more_rounds(consortium, tmp_path):
    def alone(name, rounds):
        link = Direct(consortium[:3], tmp_path / name, **CANCER)
        settings = MASKED | {"rounds": rounds, "baselines": True, "lr": 0.05}
        results = run(link, tmp_path / name / "run", **settings)
        return results["selected_round"], results["baselines"]["within_sites"]["alone"]["value"]

    before = alone("extended", 0)
    assert alone("extended", 3) == alone("fresh", 3) != before


def test_one_site_cannot_be_left_out(consortium, tmp_path):
    with pytest.raises(OncofedError, match="the only site"):
        run(Direct(consortium[:1], tmp_path), tmp_path / "run", folds="sites")
