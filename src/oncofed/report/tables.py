"""The report's tables, as rows that serve both the page and the CSV files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oncofed.files import write_csv

NAMES = {
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "f1": "F1",
    "average_precision": "Average precision",
    "weighted_precision": "Weighted precision",
    "weighted_recall": "Weighted recall",
    "weighted_f1": "Weighted F1",
    "loss": "Loss",
    "brier": "Brier score",
}
_MEANINGS = {
    "auc": "How often a cancer outranks another image; 0.5 is chance",
    "sensitivity": "Cancers that were found",
    "specificity": "Other images that were cleared",
    "balanced_accuracy": "Mean of sensitivity and specificity",
    "accuracy": "Calls that were right; flatters when cancer is rare",
    "precision": "Cancer calls that were right, at this cancer rate",
    "f1": "Harmonic mean of precision and sensitivity",
    "average_precision": "Area under the precision–recall curve",
    "weighted_precision": "Over both classes, by their sizes",
    "weighted_recall": "Over both classes; equals accuracy",
    "weighted_f1": "Over both classes, by their sizes",
    "loss": "Cross-entropy of the probabilities; lower is better",
    "brier": "Mean squared error of the probabilities; lower is better",
}
UNDEFINED = "–"
Metrics = dict[str, Any]


@dataclass(frozen=True)
class Estimate:
    value: float | None
    interval: list[float] | None
    signed: bool = False

    def number(self, digits: int = 3) -> str:
        return UNDEFINED if self.value is None else self._shown(self.value, digits)

    def range(self, digits: int = 3) -> str:
        if self.value is None or self.interval is None:
            return ""
        return (" to " if self.signed else "–").join(self._shown(v, digits) for v in self.interval)

    @property
    def short(self) -> str:
        return f"{self.number(2)} ({self.range(2)})" if self.range() else self.number(2)

    @property
    def sign(self) -> int:
        """+1 or −1 where the whole interval lies on that side of zero."""
        return (self.interval[0] > 0) - (self.interval[1] < 0) if self.interval else 0

    def _shown(self, value: float, digits: int) -> str:
        return f"{value:{'+' if self.signed else ''}z.{digits}f}".replace("-", "−")


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Any]]

    def write(self, path: Path) -> None:
        """An estimate becomes three columns of plain numbers."""
        header = []
        for name, cell in zip(self.header, self.rows[0], strict=True):
            header += (
                [name, f"{name} low", f"{name} high"] if isinstance(cell, Estimate) else [name]
            )
        write_csv(
            path, header, [[part for cell in row for part in _parts(cell)] for row in self.rows]
        )


def _parts(cell: Any) -> list[Any]:
    return [cell.value, *(cell.interval or (None, None))] if isinstance(cell, Estimate) else [cell]


def estimate(scored: Metrics, name: str) -> Estimate:
    return Estimate(scored["test"][name], scored["intervals"][name])


def gain(baseline: Metrics, name: str) -> Estimate:
    return Estimate(baseline["gain"][name], baseline["gain_intervals"][name], signed=True)


def tables_of(metrics: Metrics) -> dict[str, Table]:
    tables = {"scores": _scores(metrics), "sites": _sites(metrics)}
    if history := metrics.get("history"):
        tables["rounds"] = _rounds(history)
    if metrics.get("baselines"):
        tables["baselines"] = _baselines(metrics)
    return tables


def _scores(metrics: Metrics) -> Table:
    models = {"Test": metrics}
    last = metrics.get("last_round")
    if last and last["round"] != metrics["selected_round"]:
        models = {
            f"Round {metrics['selected_round']} (kept)": metrics,
            f"Round {last['round']} (last)": last,
        }
    if metrics.get("averaged_model"):
        models["Averaged model"] = metrics["averaged_model"]
    rows = [
        [title, *(estimate(scored, name) for scored in models.values()), _MEANINGS[name]]
        for name, title in NAMES.items()
    ]
    return Table(["Score", *models, "Meaning"], rows)


def _sites(metrics: Metrics) -> Table:
    shown = ("auc", "sensitivity", "specificity", "precision", "f1", "accuracy")
    rows = [
        [site, scored["test"]["images"], scored["test"]["tp"] + scored["test"]["fn"]]
        + [estimate(scored, name) for name in shown]
        for site, scored in [*metrics["sites"].items(), ("All sites", metrics)]
    ]
    return Table(["Site", "Images", "Cancers", *(NAMES[name] for name in shown)], rows)


def _rounds(history: list[Metrics]) -> Table:
    shown = ("loss", "auc", "sensitivity", "specificity")
    rows = [
        [record["round"], record["train_loss"], *(record["validation"][name] for name in shown)]
        for record in history
    ]
    return Table(["Round", "Training loss", *(f"Validation {name}" for name in shown)], rows)


def _baselines(metrics: Metrics) -> Table:
    alone, pooled = metrics["baselines"]["alone"], metrics["baselines"]["pooled"]
    rows = [
        [
            site,
            NAMES[name],
            estimate(alone[site], name),
            estimate(metrics["sites"][site], name),
            estimate(pooled["sites"][site], name),
            gain(alone[site], name),
        ]
        for site in alone
        for name in ("auc", "balanced_accuracy")
    ]
    return Table(["Site", "Score", "Alone", "Federated", "Pooled", "Gain from joining"], rows)
