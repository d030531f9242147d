"""The report's section on named classes: each one's scores and curves, and the confusions."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from oncofed.base.wording import counted, listed
from oncofed.metrics.scores import ranked
from oncofed.report.figures import (
    GREY,
    draw_matrix,
    reliability_bins,
    shortened,
    style_of,
    unit_square,
)
from oncofed.report.run.tables import NAMES, WITH_INTERVALS, estimate, heading_of, slope
from oncofed.report.table import Table
from oncofed.runs.results.model import OfOneModel

AgainstTheRest = Mapping[str, tuple[np.ndarray, np.ndarray]]  # labels and probabilities
_SCORES = ("auc", "sensitivity", "specificity", "precision", "f1")
_MOST_IN_A_LEGEND = 10


def tables(results: OfOneModel) -> dict[str, Table]:
    scores, classes = table(results, _SCORES), results.classes
    slopes = (slope(scored.calibration) for scored in classes.values())
    rows = [[*row, slope] for row, slope in zip(scores.rows, slopes, strict=True)]
    return {
        "classes": Table([*scores.header, "Calibration slope"], rows, scores.caption),
        "confusion": Table(
            ["Label", *(f"Called {name}" for name in classes)],
            [[name, *row] for name, row in zip(classes, results.test.confusion, strict=True)],
            f"The confusion matrix, in {results.data.noun}s.",
        ),
    }


def table(results: OfOneModel, score_names: Sequence[str]) -> Table:
    rows = [
        [name, scored.test.sizes[1], *(estimate(scored, score) for score in score_names)]
        for name, scored in results.classes.items()
    ]
    header = ["Class", heading_of(results), *(NAMES[score] for score in score_names)]
    return Table(header, rows, f"Each class against the rest{WITH_INTERVALS}")


def commonest_error(results: OfOneModel) -> str:
    errors = np.array(results.test.confusion) * (1 - np.eye(len(results.classes), dtype=int))
    if not errors.any():
        return ""
    label, call = (list(results.classes)[i] for i in divmod(int(errors.argmax()), len(errors)))
    count = counted(int(errors.max()), results.data.noun)
    return f"The commonest error is to take {label} for {call}: {count}."


def rule(results: OfOneModel) -> str:
    """Says how the probabilities become a call."""
    if len(set(results.thresholds.values())) == 1:
        return "The call is the likeliest class."
    shares = listed(f"{name} {share:.0%}" for name, share in results.thresholds.items())
    return (
        "So that a rare class is not passed over, the call is the class whose probability is the "
        f"most times its share in training ({shares})."
    )


def figures(results: OfOneModel, one_vs_rest: AgainstTheRest) -> dict[str, Figure]:
    drawn = {"confusion": _confusion(results)}
    one_vs_rest = {
        name: pair
        for name, pair in one_vs_rest.items()
        if results.classes[name].test.auc is not None and len(set(pair[0])) > 1
    }
    if one_vs_rest:
        drawn["roc"] = _roc(results, one_vs_rest)
    if one_vs_rest and not results.has_noisy_scores:
        drawn["reliability"] = _reliability(results, one_vs_rest)
    return drawn


def _confusion(results: OfOneModel) -> Figure:
    names = list(map(shortened, results.classes))
    side = max(1, (len(names) / 6) ** 0.7)
    axes = (figure := Figure((4.2 * side, 3.8 * side))).subplots()
    draw_matrix(axes, np.array(results.test.confusion), names, size=np.clip(50 / len(names), 7, 16))
    axes.set(xlabel="The model's call", ylabel="The label")
    return figure


def _roc(results: OfOneModel, one_vs_rest: AgainstTheRest) -> Figure:
    figure, axes = unit_square(
        "Others taken for it (1 − specificity)", "A class found (sensitivity)"
    )
    axes.plot([0, 1], [0, 1], "--", color=GREY, lw=1)
    has_areas = not results.has_noisy_scores  # a noisy AUC allows for noise; its curve does not
    for name, (labels, probabilities) in one_vs_rest.items():
        negatives, positives = (
            c.cumsum() for c in ranked(labels, probabilities, np.ones(len(labels)))
        )
        test, style = results.classes[name].test, style_of(list(results.classes).index(name))
        axes.plot(
            np.r_[0, negatives / negatives[-1]],
            np.r_[0, positives / positives[-1]],
            color=style["color"],
            lw=1.5,
        )
        point = test.fp / test.others, test.tp / test.cancers
        auc = f": {test.auc:.3f}" if has_areas else ""
        axes.plot(*point, ls="none", label=f" {shortened(name)}{auc}", **style)
    if len(one_vs_rest) <= _MOST_IN_A_LEGEND:
        axes.legend(loc="lower right", title="AUC" if has_areas else None)
    return figure


def _reliability(results: OfOneModel, one_vs_rest: AgainstTheRest) -> Figure:
    figure, axes = unit_square("Probability given to a class", "Share that were of it")
    axes.plot([0, 1], [0, 1], "--", color=GREY, lw=1)
    for name, (labels, probabilities) in one_vs_rest.items():
        count, positives, summed = reliability_bins(labels, probabilities)
        style, used = style_of(list(results.classes).index(name)), count > 0
        axes.plot(summed[used] / count[used], positives[used] / count[used], lw=1.2, ms=5, **style)
    return figure
