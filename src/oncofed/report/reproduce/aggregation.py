"""The report of `oncofed reproduce aggregation`."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from oncofed.base.wording import counted, listed
from oncofed.report.compare.content import panels
from oncofed.report.compare.tables import mean, published_aggregation
from oncofed.report.content import Content
from oncofed.report.figures import SLANTED, draw_scores
from oncofed.report.reproduce.findings import CLOSE, Findings, claims
from oncofed.report.run.words import method_title
from oncofed.report.table import Table, p_value
from oncofed.runs.folder import REPORT
from oncofed.runs.results.reproduction import DEFAULT_RECIPE, METHODS, AggregationResults

_METHODS = ("fedavg", "fedprox", "fednova", "feddyn", "scaffold")
_TITLES = [*map(method_title, _METHODS), "Default recipe"]
_SCORES = {"f1": "F1", "accuracy": "Accuracy", "sensitivity": "Sensitivity"}
_PUBLISHED, _INFLATED, _HELD_OUT = _KINDS = "Published", "Inflated", "Held out"
_LEVEL = 0.05  # of the test that the rankings agree


@dataclass(frozen=True)
class Cells:
    """Each scenario's scores, as one row of the five methods and the default recipe."""

    results: AggregationResults

    @property
    def scenarios(self) -> list[str]:
        return list(dict.fromkeys(row["scenario"] for row in self.results.parts[METHODS].rows))

    def row(self, scenario: str, kind: str, score: str) -> list[float | None]:
        """Returns means over seeds. A cell whose runs all failed is None."""
        if kind == _PUBLISHED:
            printed = published_aggregation()
            return [*(printed[scenario, method][score] for method in _METHODS), None]
        columns = [(METHODS, method) for method in _METHODS] + [(DEFAULT_RECIPE, "fedavg")]
        name = f"inflated_{score}" if kind == _INFLATED else score
        return [self._mean(scenario, *column, name) for column in columns]

    def of_methods(self, scenario: str, kind: str, score: str = "f1") -> np.ndarray:
        """Returns the five methods' scores, with NaN for a failed one."""
        return np.array(self.row(scenario, kind, score)[:-1], float)

    def _mean(self, scenario: str, place: str, method: str, name: str) -> float | None:
        rows = (row for row in self.results.parts[place].rows if row["scenario"] == scenario)
        return mean([row for row in rows if row["method"].removesuffix("-printed") == method], name)


def content(results: AggregationResults) -> Content:
    cells, found = Cells(results), findings(results)
    tables = {"claims": found.claims, "ranking": _ranking(cells), "held-out-auc": _aucs(cells)}
    tables |= {score: _beside_published(cells, score) for score in _SCORES}
    helpers = {"found": found, "budget": _budget(results)}
    return Content({REPORT: "aggregation.html"}, tables, {"grid": _heat_maps(cells)}, helpers)


def findings(results: AggregationResults) -> Findings:
    cells = Cells(results)
    rows = [_on_equal_sites(cells)] if "balanced" in cells.scenarios else []
    rows += [_under_distortions(cells)] if "distorted" in cells.scenarios else []
    correlations = [rho for s in cells.scenarios if (rho := _correlation(cells, s)) is not None]
    if not correlations:
        headline = "These runs do not rank the methods."
        return Findings(headline, claims(rows), _beside_published(cells, "f1"))
    p = p_of_agreement(correlations, len(_METHODS))
    here = f"The mean rank correlation is {fmean(correlations):+.2f} ({p_value(p)})."
    rows.append(("The methods rank as in its tables of F1.", here, p < _LEVEL))
    verb = "rank as they do in the study" if p < _LEVEL else "do not clearly rank as in the study"
    return Findings(f"The five methods {verb}.", claims(rows), _beside_published(cells, "f1"))


def p_of_agreement(correlations: list[float], n_ranked: int) -> float:
    """Returns how often rankings that were drawn at random would agree at least this well.

    Then Spearman's correlation has a mean of 0 and a variance of 1 / (n − 1), even with ties. The
    scenarios' mean is taken to be normal, as in Page's test.
    """
    return float(stats.norm.sf(fmean(correlations) * np.sqrt(len(correlations) * (n_ranked - 1))))


def _correlation(cells: Cells, scenario: str) -> float | None:
    """Returns Spearman's, of the published and the inflated F1. A failed method ranks last."""
    ours = np.nan_to_num(cells.of_methods(scenario, _INFLATED), nan=-1)
    if not np.ptp(ours):
        return None
    return float(stats.spearmanr(cells.of_methods(scenario, _PUBLISHED), ours).statistic)


def _on_equal_sites(cells: Cells) -> tuple[str, str, bool]:
    theirs, ours, held_out = (cells.of_methods("balanced", kind, "accuracy") for kind in _KINDS)
    return (
        f"On equal sites every method does well: its accuracy is {_span(theirs)}.",
        f"Inflated, it is {_span(ours)}. Held out, it is {_span(held_out)}.",
        bool((ours >= theirs - CLOSE).all()),
    )


def _under_distortions(cells: Cells) -> tuple[str, str, bool]:
    def in_words(kind: str) -> str:
        found = cells.of_methods("distorted", kind, "sensitivity")
        return f"{_span(found[1:2], '.0%')}, and the others {_span(np.delete(found, 1), '.0%')}"

    ours = np.nan_to_num(cells.of_methods("distorted", _INFLATED, "sensitivity"))
    return (
        f"With rare cancers and distortions, FedProx finds the most: {in_words(_PUBLISHED)}.",
        f"Inflated, it finds {in_words(_INFLATED)}. Held out, it finds {in_words(_HELD_OUT)}.",
        bool(ours[1] > np.delete(ours, 1).max() + CLOSE),
    )


def _span(values: np.ndarray, form: str = ".3f") -> str:
    if np.isnan(values).all():
        return "unknown"
    return " to ".join(dict.fromkeys(format(end(values), form) for end in (np.nanmin, np.nanmax)))


def _beside_published(cells: Cells, score: str) -> Table:
    rows = [
        [scenario, kind, *cells.row(scenario, kind, score)]
        for scenario in cells.scenarios
        for kind in _KINDS
    ]
    return Table(["Scenario", _SCORES[score], *_TITLES], rows, f"{_SCORES[score]} of each method.")


def _aucs(cells: Cells) -> Table:
    rows = [[name, *cells.row(name, _HELD_OUT, "within_site_auc")] for name in cells.scenarios]
    return Table(["Scenario", *_TITLES], rows, "The AUC within sites, on held-out patients.")


def _ranking(cells: Cells) -> Table:
    def best(scenario: str, kind: str) -> str:
        scores = np.nan_to_num(cells.of_methods(scenario, kind), nan=-1)
        leaders = [_TITLES[number] for number in np.flatnonzero(scores == scores.max())]
        return "All alike" if len(leaders) == len(_METHODS) else listed(leaders)

    rows = [
        [s, *(best(s, kind) for kind in _KINDS), _correlation(cells, s)] for s in cells.scenarios
    ]
    header = ["Scenario", *(f"Best, {kind.lower()}" for kind in _KINDS), "Rank correlation"]
    return Table(header, rows, "The methods' ranking by F1.")


def _heat_maps(cells: Cells) -> Figure:
    scenarios = cells.scenarios
    figure, all_axes = panels(len(_KINDS), len(_KINDS), 0.7 + 0.36 * len(scenarios), sharey=True)
    for axes, kind in zip(all_axes, _KINDS, strict=True):
        draw_scores(axes, np.array([cells.row(name, kind, "f1") for name in scenarios], float), 0)
        axes.set_xticks(np.arange(len(_TITLES)) + 0.5, _TITLES, size=9, **SLANTED)
        axes.set_yticks(np.arange(len(scenarios)) + 0.5, scenarios, size=9)
        axes.set_title(f"{kind}: F1")
    return figure


def _budget(results: AggregationResults) -> str:
    settings = results.settings
    sizes = "the study's" if settings["shrink"] == 1 else f"1/{settings['shrink']} of the study's"
    side = results.parts[METHODS].settings["image_size"]
    epochs = results.parts[METHODS].settings.get("local_epochs")
    rounds = counted(results.parts[METHODS].settings["rounds"], "round")
    rounds += f" of {counted(epochs, 'epoch')}" if epochs else " of the study's epochs"
    augmented = "" if settings.get("rotation", True) else "no augmentation and "
    return (
        f"Each site here has {sizes} images, at {side} pixels. Each method trained for {rounds}, "
        f"with {augmented}{counted(settings['seeds'], 'seed')}. The study had 224 pixels, "
        "augmentation, and 20 or 100 epochs in a round. It does not give its rounds."
    )
