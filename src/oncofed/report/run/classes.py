"""The report's section on named classes: each one's scores and curves, and the confusions."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from oncofed.base.wording import counted, listed
from oncofed.report.figures import (
    draw_diagonal,
    has_curves,
    reliability_bins,
    roc_curve,
    shortened,
    style_of,
    unit_square,
)
from oncofed.report.run.tables import NAMES, WITH_INTERVALS, estimate, heading_of, slope
from oncofed.report.table import Table
from oncofed.runs.results.model import OfOneModel

OneVsRest = tuple[np.ndarray, np.ndarray]  # labels and probabilities, of one class against the rest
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


def figures(results: OfOneModel, one_vs_rest: Sequence[OneVsRest]) -> dict[str, Figure]:
    """Plots the curves of each class that has any."""
    pairs = enumerate(zip(results.classes.values(), one_vs_rest, strict=True))
    curves = {label: pair for label, (scored, pair) in pairs if has_curves(scored.test, pair[0])}
    drawn = {"roc": _roc(results, curves)} if curves else {}
    if curves and not results.has_noisy_scores:
        drawn["reliability"] = _reliability(curves)
    return drawn


def _roc(results: OfOneModel, curves: Mapping[int, OneVsRest]) -> Figure:
    figure, axes = unit_square(
        "Others taken for it (1 − specificity)", "A class found (sensitivity)"
    )
    draw_diagonal(axes)
    has_areas = not results.has_noisy_scores  # a noisy AUC allows for noise; its curve does not
    for label, examples in curves.items():
        name, style = results.data.classes[label], style_of(label)
        test = results.classes[name].test
        axes.plot(*roc_curve(*examples), color=style["color"], lw=1.5)
        point = test.fp / test.others, test.tp / test.cancers
        auc = f": {test.auc:.3f}" if has_areas else ""
        axes.plot(*point, ls="none", label=f" {shortened(name)}{auc}", **style)
    if len(curves) <= _MOST_IN_A_LEGEND:
        axes.legend(loc="lower right", title="AUC" if has_areas else None)
    return figure


def _reliability(curves: Mapping[int, OneVsRest]) -> Figure:
    figure, axes = unit_square("Probability given to a class", "Share that were of it")
    draw_diagonal(axes)
    for label, examples in curves.items():
        means, positives, sizes = reliability_bins(*examples)
        axes.plot(means, positives / sizes, lw=1.2, ms=5, **style_of(label))
    return figure
