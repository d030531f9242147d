"""The tables of a grid's report."""

import csv
from importlib.resources import files
from statistics import fmean

from oncofed.data.groups import gather
from oncofed.report import grid_words as words
from oncofed.report.table import Estimate, Spread, Table
from oncofed.report.tables import NAMES, Metrics, dealt
from oncofed.report.words import METHODS

_SCORES = ("loss", "accuracy", "sensitivity", "specificity", "precision", "f1", "auc")
_PUBLISHED = ("balanced", "label-skew", "multi-source", "rare-cancer", "distorted")


def published(study: str) -> list[dict[str, str]]:
    text = (files("oncofed.report") / "published" / f"{study}.csv").read_text("utf-8")
    return list(csv.DictReader(text.splitlines()))


def finished_rows(metrics: Metrics, arm: Metrics) -> list[Metrics]:
    return [r for r in metrics["results"] if r["folder"] in arm["runs"] and not r["problem"]]


def mean(rows: list[Metrics], name: str) -> float | None:
    values = [row[name] for row in rows if row.get(name) is not None]
    return fmean(values) if values else None


def with_interval(summary: Metrics, *, signed: bool = False) -> Estimate:
    return Estimate(summary["mean"], summary["interval"], signed)


def tables_of(metrics: Metrics) -> dict[str, Table]:
    tables = {"verdicts": verdicts(metrics), "cost": cost(metrics)}
    for condition in metrics["conditions"]:
        key = words.key_of(condition["condition"])
        tables[f"scores-{key}"] = scores(metrics, condition)
        tables[f"differences-{key}"] = differences(condition)
    for scenario in metrics["scenarios"]:
        tables[f"dealt-{words.key_of(scenario['condition'])}"] = dealt(scenario["asked"])
    tables["inflated"] = _inflated(metrics)
    if metrics["settings"]["published"]:
        tables["published"] = _beside_published(metrics)
    return tables


def verdicts(metrics: Metrics) -> Table:
    rows = []
    for condition in metrics["conditions"]:
        best, score = condition["best"], metrics["settings"]["score"]
        found = Estimate(None, None)
        if best is not None:
            found = with_interval(condition["arms"][best]["compared"][score])
        title = words.title_of(condition["condition"]) + " (last round)" * bool(
            condition["kept_round_0"]
        )
        leader = "" if best is None else words.arm_names(condition)[best]
        rows.append([title, leader, found, words.verdict(metrics, condition)])
    return Table(["Comparison", "Best mean", NAMES[metrics["settings"]["score"]], "Verdict"], rows)


def scores(metrics: Metrics, condition: Metrics) -> Table:
    shown = list(dict.fromkeys([*_SCORES, metrics["settings"]["score"]]))
    rows = []
    for name, arm in zip(words.arm_names(condition), condition["arms"], strict=True):
        failed = len(arm["runs"]) - len(finished_rows(metrics, arm))
        summaries = (arm["kept"][score] for score in shown)
        rows.append(
            [name + (f" ({failed} of {len(arm['runs'])} failed)" if failed else "")]
            + [Spread(s["mean"], s["interval"], deviation=s["deviation"]) for s in summaries]
        )
    return Table(["Method", *(NAMES[score] for score in shown)], rows)


def differences(condition: Metrics) -> Table:
    names = words.arm_names(condition)
    rows = [
        [*(names[n] for n in gap["arms"]), with_interval(gap, signed=True), gap["p"], gap["seeds"]]
        for gap in condition["differences"]
    ]
    return Table(["This", "Less this", "Difference", "p", "Seeds"], rows)


def cost(metrics: Metrics) -> Table:
    score = metrics["settings"]["score"]
    runs = [
        (condition["condition"]["recipe"], name, row)
        for condition in metrics["conditions"]
        for name, arm in zip(words.arm_names(condition), condition["arms"], strict=True)
        for row in finished_rows(metrics, arm)
    ]
    rows = []
    for (recipe, name), held in gather(runs, lambda run: run[:2]).items():
        own = [row for *_, row in held]
        megabytes = (mean(own, "bytes_sent") or 0) / 1e6
        rows.append([name, recipe, mean(own, "seconds"), megabytes, mean(own, score)])
    return Table(["Method", "Recipe", "Seconds", "Megabytes sent", NAMES[score]], rows)


def _inflated(metrics: Metrics) -> Table:
    shown, rows = ("accuracy", "sensitivity", "f1", "auc"), []
    for condition in metrics["conditions"]:
        for name, arm in zip(words.arm_names(condition), condition["arms"], strict=True):
            if mean(runs := finished_rows(metrics, arm), "inflated_accuracy") is not None:
                cells = [mean(runs, kind + score) for score in shown for kind in ("inflated_", "")]
                rows.append([words.title_of(condition["condition"]), name, *cells])
    header = [f"{NAMES[score]}, {kind}" for score in shown for kind in ("inflated", "held out")]
    return Table(["Comparison", "Method", *header], rows)


def _beside_published(metrics: Metrics) -> Table:
    theirs = {
        (_PUBLISHED[int(r["scenario"]) - 1], r["method"]): r for r in published("aggregation")
    }
    rows = []
    for condition in metrics["conditions"]:
        for arm in condition["arms"]:
            method = arm["arm"]["method"]
            key = condition["condition"]["scenario"], method.removesuffix("-printed")
            if printed := theirs.get(key):
                values = {"accuracy": float(printed["accuracy_percent"]) / 100}
                values |= {"sensitivity": float(printed["recall"]), "f1": float(printed["f1"])}
                cells = [c for n, value in values.items() for c in (value, arm["kept"][n]["mean"])]
                rows.append([words.title_of(condition["condition"]), METHODS[method], *cells])
    shown = ("Accuracy", "Sensitivity", "F1")
    header = [f"{score}, {kind}" for score in shown for kind in ("published", "held out here")]
    return Table(["Comparison", "Method", *header], rows)
