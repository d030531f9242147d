"""The report of `oncofed reproduce transfer`."""

from statistics import fmean
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from oncofed.base.wording import counted, listed
from oncofed.report.compare.content import panels
from oncofed.report.compare.tables import finished_rows, mean, published, with_interval
from oncofed.report.content import Content
from oncofed.report.figures import INK, style_of
from oncofed.report.reproduce.findings import CLOSE, Findings, claims
from oncofed.report.table import Estimate, Table
from oncofed.runs.folder import REPORT
from oncofed.runs.results.reproduction import SCHEMES, SEARCH, TransferStudyResults

_SCHEMES = ("colon", "ovary", "combined")
_SEARCHED = ("ovary", "colon")  # in the order of the DATA
_MEAN = "Mean"
_OPTIMIZERS = {"adam": "Adam", "sgd": "SGD"}
_WEIGHTS = {"torchvision": "torchvision's", "imagenet": "timm's", "none": "random"}


class Cell(NamedTuple):
    """The weighted F1 of one model under one scheme."""

    published: float
    inflated: float | None
    held_out: Estimate


def content(results: TransferStudyResults) -> Content:
    found = findings(results)
    tables = {"claims": found.claims, "f1": found.scores, "search": _searches(results)}
    tables |= {"combined": _differences(results), "scores": _further_scores(results)}
    helpers = {"found": found, "budget": _budget(results), "counted": counted}
    return Content({REPORT: "transfer.html"}, tables, {"schemes": _bars(results)}, helpers)


def findings(results: TransferStudyResults) -> Findings:
    cells = _cells(results)
    scores = Table(
        ["Model", "Scheme", "Published", "Inflated", "Held out"],
        [[model, name, *cell] for model, row in cells.items() for name, cell in row.items()],
        "Weighted F1 of each model under each scheme.",
    )
    if random := [model for model, kind in _weights(results).items() if kind == "none"]:
        headline = f"From random weights, {listed(random)} cannot test the study's claims."
        return Findings(headline, claims([]), scores)
    if not results.averaged:
        return Findings("Every model had a run that failed.", claims([]), scores)
    means = cells.get(_MEAN, cells[results.averaged[0]])
    gaps = {name: with_interval(gap, signed=True) for name, gap in results.combined_less.items()}
    printed_gaps = {
        name: Estimate(means["combined"].published - means[name].published, None, signed=True)
        for name in gaps
    }
    theirs = fmean(cell.published for cell in means.values())
    ours = fmean(cell.inflated or 0 for cell in means.values())
    held_out = fmean(cell.held_out.value or 0 for cell in means.values())
    rows = [
        (
            f"The combined setting is best. For these models, {_leads(printed_gaps)}.",
            f"Held out, {_leads(gaps)}.",
            all(gap.sign > 0 for gap in gaps.values()),
        ),
        (
            f"The federation reaches a weighted F1 of {theirs:.3f}, on average.",
            f"Inflated, it reaches {ours:.3f}. Held out, it reaches {held_out:.3f}.",
            ours >= theirs - CLOSE,
        ),
    ]
    if searches := _searches(results).rows:
        there, here = (sum(row[n].startswith("Adam") for row in searches) for n in (2, 4))
        rows.append(
            (
                f"The search prefers Adam, in {there} of these {len(searches)} searches.",
                f"It does in {here}.",
                2 * here > len(searches),
            )
        )
    return Findings(_headline(list(gaps.values())), claims(rows), scores)


def _leads(gaps: dict[str, Estimate]) -> str:
    leads = (f"{gap.text()} against {name}'s" for name, gap in gaps.items())
    return f"it scores {listed(leads)}"


def _headline(gaps: list[Estimate]) -> str:
    if not all(gap.interval for gap in gaps):
        return "These runs cannot say whether the combined setting is the best."
    if all(gap.sign > 0 for gap in gaps):
        return "The combined setting is clearly the best, as in the study."
    if any(gap.sign < 0 for gap in gaps):
        return "The combined setting is clearly not the best, unlike in the study."
    return "The combined setting is not clearly the best."


def _printed() -> dict[tuple[str, str], dict[str, str]]:
    return {(row["model"], row["scheme"]): row for row in published("transfer")}


def _weights(results: TransferStudyResults) -> dict[str, str]:
    return {model: part.settings["weights"] for model, part in results.by_model(SCHEMES).items()}


def _cells(results: TransferStudyResults) -> dict[str, dict[str, Cell]]:
    """Returns the cells by model and scheme. Several models also have a row of their mean."""
    cells, printed = {}, _printed()
    for model, part in results.by_model(SCHEMES).items():
        arms = {arm.arm["scheme"]: arm for arm in part.conditions[0].arms}
        cells[model] = {
            name: Cell(
                float(printed[model, name]["f1"]),
                mean(finished_rows(part, arms[name]), "inflated_weighted_f1"),
                with_interval(arms[name].kept["weighted_f1"]),
            )
            for name in _SCHEMES
        }
    if len(rows := [cells[model] for model in results.averaged]) > 1:
        cells[_MEAN] = {
            name: Cell(
                fmean(row[name].published for row in rows),
                fmean(row[name].inflated or 0 for row in rows),
                with_interval(results.over_models[name]),
            )
            for name in _SCHEMES
        }
    return cells


def _further_scores(results: TransferStudyResults) -> Table:
    rows, printed = [], _printed()
    for model, part in results.by_model(SCHEMES).items():
        for arm in part.conditions[0].arms:
            theirs, runs = printed[model, arm.arm["scheme"]], finished_rows(part, arm)
            cells = [
                cell
                for name, ours in (("accuracy", "accuracy"), ("precision", "weighted_precision"))
                for cell in (float(theirs[name]), mean(runs, f"inflated_{ours}"), mean(runs, ours))
            ]
            rows.append([model, arm.arm["scheme"], *cells, mean(runs, "auc")])
    kinds = ("published", "inflated", "held out")
    header = [f"{score}, {kind}" for score in ("Accuracy", "Precision") for kind in kinds]
    return Table(["Model", "Scheme", *header, "AUC, held out"], rows, "The other scores.")


def _differences(results: TransferStudyResults) -> Table:
    rows = [
        [name, with_interval(gap, signed=True), gap.p]
        for name, gap in results.combined_less.items()
    ]
    caption = "Paired differences in the mean over models."
    return Table(["Combined, less", "Difference in held-out weighted F1", "p"], rows, caption)


def _searches(results: TransferStudyResults) -> Table:
    rows, printed = [], _printed()
    for model, part in results.by_model(SEARCH).items():
        for name, ours in zip(_SEARCHED, part.schemes, strict=False):  # the rest are rules
            cells = [
                cell
                for best in (printed[model, name], ours)
                for cell in (
                    f"{_OPTIMIZERS[best['optimizer']]}, {float(best['learning_rate']):.1e}, "
                    f"batch {best['batch_size']}",
                    float(best["validation_loss"]),
                )
            ]
            rows.append([model, name, *cells])
    header = ["Model", "Set", "Published optimum", "Its loss", "Optimum here", "Its loss here"]
    return Table(header, rows, "The best trial of each search, with its validation loss.")


def _bars(results: TransferStudyResults) -> Figure:
    cells = _cells(results)
    figure, all_axes = panels(3, 1, 1.9, sharex=True)
    places, width = np.arange(len(cells)), 0.8 / len(_SCHEMES)
    for kind, (axes, title) in enumerate(zip(all_axes, Cell._fields, strict=True)):
        for number, name in enumerate(_SCHEMES):
            values = [row[name][kind] for row in cells.values()]
            shown = [v if isinstance(v, Estimate) else Estimate(v, None) for v in values]
            means = np.array([estimate.value for estimate in shown], float)
            ends = np.array([estimate.interval or (None, None) for estimate in shown], float).T
            at, colour = places + (number - 1) * width, style_of(number)["color"]
            axes.bar(at, means, 0.92 * width, color=colour, label=name, alpha=0.85)
            for place, estimate in zip(at, shown, strict=True):
                axes.text(place, 0.05, estimate.number(2), ha="center", size=7.5, color="white")
            axes.errorbar(at, means, abs(ends - means), fmt="none", color=INK, lw=1)
        axes.set(title=f"{title.replace('_', ' ').capitalize()}: weighted F1", ylim=(0, 1.02))
    all_axes[-1].set_xticks(places, list(cells))
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def _budget(results: TransferStudyResults) -> str:
    first = next(iter(results.parts.values())).settings
    weights = (
        f"{model} from {_WEIGHTS.get(kind, 'a file’s')} weights"
        for model, kind in _weights(results).items()
    )
    return (
        f"Each federation here trained at {first['image_size']} pixels, for "
        f"{counted(first['rounds'], 'round')} of {counted(first['local_epochs'], 'epoch')}, with "
        f"{counted(first['seeds'], 'seed')}. The study had 224 pixels, 3 rounds of 50 epochs and "
        f"one seed. We started {listed(weights)}."
    )
