"""The tables of a grid's report."""

import csv
from importlib.resources import files
from statistics import fmean

from oncofed.base.grouping import gather
from oncofed.report.compare import words
from oncofed.report.run.tables import dealt
from oncofed.report.run.words import method_title
from oncofed.report.scores import NAMES
from oncofed.report.table import Estimate, Spread, Table
from oncofed.runs.results.grid import Arm, Condition, GridResults, MeanScore, Row

_SCORES = ("loss", "accuracy", "sensitivity", "specificity", "precision", "f1", "auc")
_INFLATED = ("accuracy", "sensitivity", "f1", "auc")
_PUBLISHED = ("balanced", "label-skew", "multi-source", "rare-cancer", "distorted")


def published(study: str) -> list[dict[str, str]]:
    text = (files("oncofed.report") / "published" / f"{study}.csv").read_text("utf-8")
    return list(csv.DictReader(text.splitlines()))


def published_aggregation() -> dict[tuple[str, str], dict[str, float]]:
    """Returns the aggregation study's scores under our names, by scenario and method."""
    return {
        (_PUBLISHED[int(row["scenario"]) - 1], row["method"]): {
            "accuracy": float(row["accuracy_percent"]) / 100,
            "sensitivity": float(row["recall"]),
            "f1": float(row["f1"]),
        }
        for row in published("aggregation")
    }


def finished_rows(results: GridResults, arm: Arm) -> list[Row]:
    return [r for r in results.rows if r["folder"] in arm.runs and not r["problem"]]


def mean(rows: list[Row], name: str) -> float | None:
    values = [row[name] for row in rows if row.get(name) is not None]
    return fmean(values) if values else None


def with_interval(summary: MeanScore, *, signed: bool = False) -> Estimate:
    return Estimate(summary.mean, summary.interval, signed)


def tables_of(results: GridResults) -> dict[str, Table]:
    tables = {"verdicts": verdicts(results), "cost": cost(results)}
    for condition in results.conditions:
        key = words.key_of(condition.condition)
        tables[f"scores-{key}"] = scores(results, condition)
        tables[f"differences-{key}"] = differences(results, condition)
    for scenario in results.scenarios:
        tables[f"dealt-{words.key_of(scenario.condition)}"] = dealt(scenario.asked)
    tables["inflated"] = inflated(results, ["Comparison", "Method"], _INFLATED)
    if results.settings["published"]:
        tables["published"] = _beside_published(results)
    return tables


def verdicts(results: GridResults) -> Table:
    rows = []
    for condition in results.conditions:
        best, score = condition.best, results.settings["score"]
        best_mean = Estimate(None, None)
        if best is not None:
            best_mean = with_interval(condition.arms[best].compared[score])
        title = words.title_of(condition.condition)
        if condition.kept_round_0:
            title += " (last round)"
        leader = "" if best is None else words.arm_names(condition)[best]
        rows.append([title, leader, best_mean, words.verdict(results, condition)])
    header = ["Comparison", "Best mean", NAMES[results.settings["score"]], "Verdict"]
    return Table(header, rows, "The best mean over seeds, with its 95% interval.")


def scores(results: GridResults, condition: Condition) -> Table:
    score_names = list(dict.fromkeys([*_SCORES, results.settings["score"]]))
    rows = []
    for name, arm in zip(words.arm_names(condition), condition.arms, strict=True):
        failed = len(arm.runs) - len(finished_rows(results, arm))
        summaries = (arm.kept[score] for score in score_names)
        rows.append(
            [name + (f" ({failed} of {len(arm.runs)} failed)" if failed else "")]
            + [Spread(s.mean, s.interval, deviation=s.deviation) for s in summaries]
        )
    where = words.title_of(condition.condition)
    caption = f"Test scores of the kept models ({where}): mean ± standard deviation over seeds."
    return Table(["Method", *(NAMES[score] for score in score_names)], rows, caption)


def differences(results: GridResults, condition: Condition) -> Table:
    names = words.arm_names(condition)
    rows = [
        [*(names[n] for n in gap.arms), with_interval(gap, signed=True), gap.p, gap.seeds]
        for gap in condition.differences
    ]
    caption = (
        f"Paired differences in {words.score_name(results)}, the first method less the second "
        f"({words.title_of(condition.condition)}). The 95% intervals and p are corrected for all "
        "pairs (Bonferroni)."
    )
    return Table(["This", "Less this", "Difference", "p", "Seeds"], rows, caption)


def cost(results: GridResults) -> Table:
    score = results.settings["score"]
    runs = [
        (condition.condition["recipe"], name, row)
        for condition in results.conditions
        for name, arm in zip(words.arm_names(condition), condition.arms, strict=True)
        for row in finished_rows(results, arm)
    ]
    rows = []
    for (recipe, name), group in gather(runs, lambda run: run[:2]).items():
        finished = [row for *_, row in group]
        megabytes = (mean(finished, "bytes_sent") or 0) / 1e6
        rows.append([name, recipe, mean(finished, "seconds"), megabytes, mean(finished, score)])
    header = ["Method", "Recipe", "Seconds", "Megabytes sent", NAMES[score]]
    return Table(header, rows, "What a run costs: means over all runs.")


def inflated(results: GridResults, axes: list[str], names: tuple[str, ...]) -> Table:
    """Tabulates the scores that a leak inflates, and held-out ones. axes: the first headings."""
    rows = []
    for condition in results.conditions:
        for name, arm in zip(words.arm_names(condition), condition.arms, strict=True):
            if mean(runs := finished_rows(results, arm), "inflated_accuracy") is not None:
                cells = [mean(runs, kind + score) for score in names for kind in ("inflated_", "")]
                rows.append([words.title_of(condition.condition), name, *cells])
    header = [f"{NAMES[score]}, {kind}" for score in names for kind in ("inflated", "held out")]
    return Table([*axes, *header], rows)


def _beside_published(results: GridResults) -> Table:
    rows, printed = [], published_aggregation()
    for condition in results.conditions:
        for arm in condition.arms:
            method = arm.arm["method"]
            key = condition.condition["scenario"], method.removesuffix("-printed")
            if values := printed.get(key):
                cells = [c for n, value in values.items() for c in (value, arm.kept[n].mean)]
                rows.append([words.title_of(condition.condition), method_title(method), *cells])
    titles = ("Accuracy", "Sensitivity", "F1")
    header = [f"{score}, {kind}" for score in titles for kind in ("published", "held out here")]
    return Table(["Comparison", "Method", *header], rows)
