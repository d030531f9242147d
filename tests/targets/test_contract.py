"""What every target must do. `Grades` is a throwaway one: a class, and one registration."""

import numpy as np
import pytest
import torch
from federations import Direct, run
from making import TINY, rows_of
from sklearn.metrics import roc_auc_score
from slides import bag_table

import oncofed
from oncofed import targets
from oncofed.data.outcome import Outcome
from oncofed.metrics.balance import Balance
from oncofed.metrics.records import Intervals
from oncofed.metrics.scores import Predictions
from oncofed.metrics.settings import DecisionSettings
from oncofed.report.targets import report_of
from oncofed.targets.binary import Binary
from oncofed.targets.classes import Classes
from oncofed.targets.ordered import Ordered
from oncofed.targets.survival import Survival

GRADES = "low", "middle", "high"


class Grades(Classes):
    @staticmethod
    def suits(classes, outcome):
        return tuple(classes) == GRADES

    @property
    def question(self):
        return "give the grade"

    def probability_columns(self, probabilities):
        mean = probabilities @ np.arange(len(GRADES))
        return super().probability_columns(probabilities) | {"mean_grade": mean.tolist()}


EXAMPLES = [Binary(()), Classes(("a", "b")), Classes(("a", "b", "c")), Grades(GRADES)]
EXAMPLES += [
    Binary((), Outcome(name="TP53 = mutant")),
    Ordered(GRADES[::-1], Outcome(is_ordered=True)),
]
SETTINGS = DecisionSettings(threshold="balanced", calibrate=True)
each_target = pytest.mark.parametrize("target", EXAMPLES, ids=repr)


def drawn(target, size, seed=0):
    """Labels, and features of which one for each label tells it."""
    random = np.random.default_rng(seed)
    labels = random.integers(target.n_outputs, size=size)
    return labels, random.normal(size=(size, 6)) + 1.5 * np.eye(6)[labels]


def logits_of(target, features):
    return target.logits(features, np.eye(6)[: target.n_outputs], np.zeros(target.n_outputs))


def test_every_registered_target_has_an_example_here():
    """Survival has no validation, and no scores of labels alone. It has tests of its own."""
    assert set(targets.TARGETS) - set(map(type, EXAMPLES)) == {Survival}


@each_target
def test_its_report_titles_every_score_and_label(target):
    report = report_of(target)
    scores = Intervals.model_fields.keys() - {"kappa", "within_one"} | set(report.own_scores)
    assert report.score_titles.keys() == report.score_meanings.keys() == scores
    assert len({colour for _, colour in report.legend}) == target.n_outputs
    totals = list(range(11, 11 + target.n_outputs))
    shown = {heading: totals[label] for heading, label in report.cohort_columns.items()}
    assert shown and all(str(count) in report.composition(totals) for count in shown.values())


@each_target
def test_each_label_has_its_own_name_phrase_and_cell(target):
    for words in (target.label_names, target.label_phrases, target.stored_labels):
        assert len(set(words)) == target.n_outputs
    assert target.suits(target.classes, target.outcome)


@each_target
def test_validation_adds_up_over_sites_and_gives_scikit_learns_auc(target):
    labels, features = drawn(target, 400)
    logits = logits_of(target, features)
    whole = target.validation_sums(logits, labels)
    parts = [target.validation_sums(logits[n::2], labels[n::2]) for n in range(2)]
    for name in whole:
        assert whole[name] == pytest.approx(parts[0][name] + parts[1][name])
    validation = target.validation_of(logits, labels)
    decision, warning = validation.decision(SETTINGS, np.bincount(labels), is_prior_free=True)
    aucs = target.one_vs_rest(lambda odds, sides: roc_auc_score(sides, odds), logits, labels)
    assert validation.scores(decision).auc == pytest.approx(np.mean(aucs), abs=1e-3)
    assert not warning and target.no_validation().selection_score is None


@each_target
@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_logit_that_is_not_finite_shows_in_the_sums(target, fault):
    labels, features = drawn(target, 10)
    logits = logits_of(target, features)
    logits[0] = fault
    with np.errstate(invalid="ignore"):
        assert not np.isfinite(target.validation_sums(logits, labels)["losses"]).all()


@each_target
def test_the_head_from_two_totals_is_that_from_each_sites_moments(target):
    solver, sites = target.head_solver(), [drawn(target, 300, seed) for seed in range(3)]
    batches = [[(labels, torch.from_numpy(features))] for labels, features in sites]
    counts = np.array([np.bincount(labels) for labels, _ in sites])
    balance, moments = Balance.of(counts), [solver.moments(each, 6) for each in batches]
    direct = solver.fit(zip(moments, counts, strict=True), balance).heads([1e-3])
    first = sum(solver.class_term(*solver.class_sums(each, 6), balance) for each in batches)
    means = solver.class_means(counts, first, balance)
    second = sum(solver.square_term(each, means, balance) for each in moments)
    masked = solver.fit_totals(counts, means, second, balance).heads([1e-3])
    assert masked.weights.numpy() == pytest.approx(direct.weights.numpy(), abs=0.01)
    labels, features = drawn(target, 500, seed=9)
    (logits,) = direct.logits_of([(labels, torch.from_numpy(features))])
    assert target.validation_of(logits, labels).selection_score > (
        0.7 if target.outcome.is_ordered else 0.85
    )


@each_target
def test_a_patient_of_one_image_keeps_its_prediction_and_every_case_is_ranked_once(target):
    labels, features = drawn(target, 30)
    logits, rows = logits_of(target, features), np.arange(30)
    decision, _ = target.no_validation().decision(SETTINGS, np.bincount(labels), is_prior_free=True)
    given, calls = decision.probabilities(logits), decision.calls(logits)
    predictions = Predictions(labels, given, calls, rows, rows * 0, target.classes)
    pooled = target.by_patient(predictions, rows[:, None].tolist())
    assert (pooled.probabilities == given).all() and (pooled.predicted == calls).all()
    sureness = predictions.probability_of(target.explained_labels(calls))
    ranked = target.most_confident(list(zip(labels, calls, sureness, strict=True)))
    assert sorted(place for outcome in ranked for place in outcome) == rows.tolist()


@each_target
def test_one_example_and_an_onnx_graph_get_the_probabilities_and_calls_of_a_run(target):
    labels, features = drawn(target, 200)
    logits = logits_of(target, features)
    validation = target.validation_of(logits, labels)
    decision, _ = validation.decision(SETTINGS, 1 + np.arange(target.n_outputs), is_prior_free=True)
    given, calls = decision.probabilities(logits), decision.calls(logits)
    in_graph = target.decide_in_graph(torch.from_numpy(features[:, : target.n_outputs]), decision)
    assert in_graph[0].numpy() == pytest.approx(given) and (in_graph[1].numpy() == calls).all()
    predictions = Predictions(labels, given, calls, labels, labels, target.classes)
    rows = list(map(target.prediction_fields, given, calls))
    assert [row["predicted"] for row in rows] == [target.stored_labels[call] for call in calls]
    sureness = predictions.probability_of(target.explained_labels(calls))
    assert [row["probability"] for row in rows] == sureness.tolist()


def test_a_new_target_takes_one_class_and_one_registration(tmp_path, monkeypatch):
    monkeypatch.setattr(targets, "TARGETS", [Grades, *targets.TARGETS])
    table = bag_table(tmp_path / "east", (12, 12, 12), names=GRADES)
    oncofed.train(table, out=tmp_path / "run", classes=GRADES, **TINY | {"rounds": 0})
    assert all(
        0 < float(row["mean_grade"]) < 2 for row in rows_of(tmp_path / "run/predictions.csv")
    )
    assert "Macro AUC" in (tmp_path / "run/report.html").read_text("utf-8")
    run(Direct([table], tmp_path, classes=GRADES), tmp_path / "real", classes=GRADES, rounds=0)
    (review,) = tmp_path.glob("east/studies/*.json")
    assert "Task: give the grade" in review.read_text("utf-8")
