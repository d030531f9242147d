"""Gathers a grid's runs into results.csv, and says which arms differ."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import combinations
from typing import Any

from oncofed.data.groups import gather
from oncofed.errors import OncofedError
from oncofed.experiments import run_folder as files
from oncofed.experiments.grid import Cell, Grid, dealing_of
from oncofed.experiments.pictures import write_samples
from oncofed.experiments.scoring import read_predictions, versions
from oncofed.files import write_csv, write_json
from oncofed.metrics.paired import Sample, samples_of, summary_of

SHOWN = ("auc", "sensitivity", "specificity", "balanced_accuracy", "accuracy", "precision", "f1")
SHOWN_TOO = ("average_precision", "weighted_precision", "weighted_recall", "weighted_f1", "loss")
_FIRST = ("scenario", "method", "recipe", "seed")
Samples = dict[str, Sample]  # by score


def collect(
    grid: Grid, cells: Sequence[Cell], failures: Mapping[str, str]
) -> tuple[dict[str, Any], list[list[Samples]]]:
    """The grid's metrics, and the compared samples of each condition's arms."""
    failures = {c.place: f for c in cells if (f := failures.get(c.place) or grid.failure(c))}
    done = {
        cell.place: files.read_json(grid.home(cell) / files.METRICS)
        for cell in cells
        if cell.place not in failures
    }
    conditions = [
        _condition(grid, held, done)
        for held in gather(cells, lambda cell: json.dumps(cell.condition)).values()
    ]
    first = grid.partitions.of(cells[0].study)
    warnings = warnings_of(grid, cells)
    if len({metrics["arithmetic"] for metrics in done.values()}) > 1:
        warnings.append(
            "Some runs trained in bfloat16 and some in float32, on unlike processors. "
            "--arithmetic float32, with a new --out, makes them alike."
        )
    alike = [cell.study.model_dump(mode="json", exclude={"custom_scenarios"}) for cell in cells]
    metrics = {
        "format_version": files.FORMAT_VERSION,
        "versions": versions(),
        "results": [_row(cell, done.get(cell.place), failures.get(cell.place)) for cell in cells],
        "conditions": [described for described, _ in conditions],
        "scenarios": _scenarios(grid, cells),
        "data": first.account,
        "warnings": warnings,
        "settings": grid.settings.model_dump(mode="json")
        | {key: value for key, value in alike[0].items() if all(a[key] == value for a in alike)},
    }
    return metrics, [samples for _, samples in conditions]


def warnings_of(grid: Grid, cells: Sequence[Cell]) -> list[str]:
    """Of the data, as each scenario first deals it."""
    found: list[str] = []
    for cell, *_ in gather(cells, lambda cell: dealing_of(cell.study)).values():
        found += (dealt := grid.partitions.of(cell.study)).warnings
        if len(dealt.sites) == 1:
            found.append(
                "There is only one site, so no method has anything to combine. Add --sites 5."
            )
    return list(dict.fromkeys(found))


def finish(
    folder: files.RunFolder, metrics: dict[str, Any], report: files.Report
) -> dict[str, Any]:
    if rows := metrics["results"]:
        fullest = max(rows, key=len)
        columns = list(dict.fromkeys([*_FIRST, *(k for r in rows for k in _axes(r)), *fullest]))
        write_csv(folder / files.RESULTS, columns, [list(map(row.get, columns)) for row in rows])
    write_json(folder / files.METRICS, metrics)
    report(folder)
    if rows and all(row["problem"] for row in rows):
        raise OncofedError(f"Every run failed. {rows[0]['folder']}: {rows[0]['problem']}")
    return files.read_json(folder / files.METRICS)


def _axes(row: dict[str, Any]) -> list[str]:
    return list(row)[: list(row).index("status")]


def _row(cell: Cell, metrics: dict[str, Any] | None, failure: str | None) -> dict[str, Any]:
    study = cell.study
    row: dict[str, Any] = {"scenario": dealing_of(study), "method": study.method}
    row |= {"recipe": study.recipe, "seed": study.seed, **cell.condition, **cell.arm}
    row["status"] = "failed" if metrics is None else "finished"
    if metrics is not None:
        last, history = metrics["last_round"], metrics["history"]
        row |= metrics["test"] | {"selected_round": metrics["selected_round"]}
        row |= {"last_round": last["round"]} | {
            f"last_{n}": last["test"][n] for n in last["intervals"]
        }
        row["seconds"] = sum(record["seconds"] for record in history)
        row["bytes_sent"] = sum(record.get("bytes_sent", 0) for record in history)
        others = {
            "patient": metrics.get("patients"),
            "pooled": (metrics["baselines"] or {}).get("pooled"),
        }
        for kind, scored in others.items():
            row |= {f"{kind}_{name}": scored["test"][name] for name in SHOWN} if scored else {}
        if metrics["inflated"]:
            row |= {f"inflated_{name}": v for name, v in metrics["inflated"]["test"].items()}
        row["site_only_auc"], row["within_site_auc"] = (
            metrics["site_only_auc"],
            metrics["within_site_auc"],
        )
        row["alarms"] = " ".join(metrics["alarms"]) or None
    return row | {"folder": cell.place, "problem": failure}


def _condition(
    grid: Grid, cells: list[Cell], done: Mapping[str, dict[str, Any]]
) -> tuple[dict[str, Any], list[Samples]]:
    # Round 0 is the same under every method, so where it was kept, only the last rounds differ.
    at_zero = sum(done[c.place]["selected_round"] == 0 for c in cells if c.place in done)
    arms, compared = [], []
    for held in gather(cells, lambda cell: json.dumps(cell.arm)).values():
        finished = [cell for cell in held if cell.place in done]
        kept = _samples(grid, finished, files.PREDICTIONS)
        compared.append(_samples(grid, finished, files.LAST_PREDICTIONS) if at_zero else kept)
        arms.append(
            {
                "arm": held[0].arm,
                "runs": [cell.place for cell in held],
                "kept": summaries(kept),
                "compared": summaries(compared[-1]),
                "curves": [_curve(done[cell.place]) for cell in finished],
            }
        )
    described = {"condition": cells[0].condition, "arms": arms, "kept_round_0": at_zero}
    return described | contest([each[grid.settings.score] for each in compared]), compared


def _samples(grid: Grid, cells: list[Cell], table: str) -> Samples:
    runs = {}
    for cell in cells:
        home = grid.home(cell)
        path = home / table if (home / table).exists() else home / files.PREDICTIONS
        runs[cell.study.seed] = read_predictions(path, home / files.SPLITS)
    return samples_of(runs, SHOWN + SHOWN_TOO)


def summaries(samples: Samples) -> dict[str, dict[str, Any]]:
    found = {}
    for name, sample in samples.items():
        summary = summary_of(sample)
        if ends := summary.interval:
            top = ends[1] if name == "loss" else min(1, ends[1])
            summary = replace(summary, interval=(max(0, ends[0]), top))
        found[name] = {key: value for key, value in asdict(summary).items() if key != "p"}
    return found


def contest(samples: Sequence[Sample]) -> dict[str, Any]:
    """Every pair's difference; the arm with the best mean; those clearly behind it; any winner."""
    means = {n: mean for n, s in enumerate(samples) if (mean := summary_of(s).mean) is not None}
    # An arm that failed on a hard seed must not lead by its easy ones.
    order = sorted(means, key=lambda n: (-len(samples[n].by_seed), -means[n]))
    pairs = list(combinations(order, 2))
    gaps = {(a, b): summary_of(samples[a] - samples[b], len(pairs)) for a, b in pairs}
    best = next(iter(order), None)
    behind = [
        b for (a, b), gap in gaps.items() if a == best and gap.interval and gap.interval[0] > 0
    ]
    return {
        "differences": [{"arms": pair, **asdict(gap)} for pair, gap in gaps.items()],
        "best": best,
        "behind": behind,
        "winner": best if behind and len(behind) == len(means) - 1 else None,
    }


def _curve(metrics: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"round": r["round"], "is_kept": r["round"] == metrics["selected_round"], **r["validation"]}
        for r in metrics["history"]
    ]


def _scenarios(grid: Grid, cells: Sequence[Cell]) -> list[dict[str, Any]]:
    """Each way of dealing the data, as the first seed dealt it."""
    shutil.rmtree(grid.folder / files.PICTURES, ignore_errors=True)

    def dealing(cell: Cell) -> str:
        return json.dumps({k: v for k, v in cell.condition.items() if k not in ("recipe", "model")})

    described = []
    for number, (key, (cell, *_)) in enumerate(gather(cells, dealing).items(), start=1):
        dealt = grid.partitions.of(cell.study)
        described.append(
            {
                "condition": json.loads(key),
                "sites": {site: {"counts": dealt.counts(site)} for site in dealt.sites},
                "asked": dealt.account["scenario"],
                "notes": dealt.account["notes"],
                "pictures": write_samples(dealt, grid.folder, f"scenario-{number}"),
            }
        )
    return described
