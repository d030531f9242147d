"""Gathers a grid's runs into results.csv and metrics.json."""

import json
import shutil
from collections.abc import Mapping, Sequence

from oncofed.base.errors import OncofedError
from oncofed.base.files import write_csv
from oncofed.base.grouping import gather
from oncofed.experiments.contest import Samples, contest, mean_scores
from oncofed.experiments.grid import Grid, GridCell, scenario_name_of
from oncofed.metrics import scores
from oncofed.metrics.intervals import Scorer
from oncofed.metrics.paired import samples_of
from oncofed.runs import folder as files
from oncofed.runs.pictures import write_samples
from oncofed.runs.predictions import read_predictions
from oncofed.runs.results import read_run_results, write_results
from oncofed.runs.results.common import provenance
from oncofed.runs.results.grid import (
    Arm,
    ComparisonResults,
    Condition,
    CountedSite,
    CurvePoint,
    Dealing,
    GridResults,
    Row,
    TuningResults,
)
from oncofed.runs.results.model import RunResults
from oncofed.study.schema import ROUND_ZERO_SETTINGS

SHOWN = ("auc", "sensitivity", "specificity", "balanced_accuracy", "accuracy", "precision", "f1")
SHOWN_TOO = ("average_precision", "weighted_precision", "weighted_recall", "weighted_f1", "loss")
_WITHIN_SITES = ("auc", "balanced_accuracy")
_FIRST = ("scenario", "method", "recipe", "seed")


def collect(
    grid: Grid, cells: Sequence[GridCell], failures: Mapping[str, str]
) -> tuple[GridResults, list[list[Samples]]]:
    """Returns the grid's results, and the compared samples of each condition's arms."""
    failures = {c.place: f for c in cells if (f := failures.get(c.place) or grid.failure(c))}
    done = {
        cell.place: read_run_results(grid.home(cell) / files.METRICS)
        for cell in cells
        if cell.place not in failures
    }
    conditions = [
        _condition(grid, group, done)
        for group in gather(cells, lambda cell: json.dumps(cell.condition)).values()
    ]
    first = grid.partitions.of(cells[0].study)
    warnings = warnings_of(grid, cells)
    if len({run.arithmetic for run in done.values()}) > 1:
        warnings.append(
            "Some runs trained in bfloat16 and some in float32, on unlike processors. "
            "--arithmetic float32, with a new --out, makes them alike."
        )
    studies = [cell.study.model_dump(mode="json", exclude={"custom_scenarios"}) for cell in cells]
    common = {k: v for k, v in studies[0].items() if all((k, v) in s.items() for s in studies)}
    results = GridResults(
        **provenance(),
        rows=[_row(cell, done.get(cell.place), failures.get(cell.place)) for cell in cells],
        conditions=[described for described, _ in conditions],
        scenarios=_scenarios(grid, cells),
        data=first.account,
        warnings=warnings,
        settings=grid.settings.model_dump(mode="json") | common,
    )
    return results, [samples for _, samples in conditions]


def warnings_of(grid: Grid, cells: Sequence[GridCell]) -> list[str]:
    """Returns the warnings on the data, from the first partition of each scenario."""
    warnings: list[str] = []
    for cell, *_ in gather(cells, lambda cell: scenario_name_of(cell.study)).values():
        warnings += (partition := grid.partitions.of(cell.study)).warnings
        if len(partition.sites) == 1:
            warnings.append(
                "There is only one site, so no method has anything to combine. Add --sites 5."
            )
    return list(dict.fromkeys(warnings))


def write_grid(
    folder: files.RunFolder, results: ComparisonResults | TuningResults, report: files.Report
) -> None:
    """Writes results.csv, metrics.json and the report. Raises if every run failed."""
    if rows := results.rows:
        axes = (name for row in rows for name in list(row)[: list(row).index("status")])
        columns = list(dict.fromkeys([*_FIRST, *axes, *max(rows, key=len)]))
        write_csv(folder / files.RESULTS, columns, [list(map(row.get, columns)) for row in rows])
    write_results(folder / files.METRICS, results)
    report(folder)
    if rows and all(row["problem"] for row in rows):
        raise OncofedError(f"Every run failed. {rows[0]['folder']}: {rows[0]['problem']}")


def _row(cell: GridCell, run: RunResults | None, failure: str | None) -> Row:
    study = cell.study
    row: Row = {"scenario": scenario_name_of(study), "method": str(study.method)}
    row |= {"recipe": study.recipe, "seed": study.seed, **cell.condition, **cell.arm}
    row["status"] = "failed" if run is None else "finished"
    if run is not None:
        last = run.last_round
        row |= run.test.stored() | {"selected_round": run.selected_round, "last_round": last.round}
        row |= {f"last_{name}": last.test[name] for name in last.intervals.stored()}
        row["seconds"] = sum(record.seconds for record in run.history)
        row["bytes_sent"] = sum(record.bytes_sent for record in run.history)
        others = {
            "patient": run.patients,
            "unit": run.units,
            "pooled": run.baselines.pooled if run.baselines else None,
        }
        for kind, scored in others.items():
            row |= {f"{kind}_{name}": scored.test[name] for name in SHOWN} if scored else {}
        if run.inflated:
            row |= {f"inflated_{name}": v for name, v in run.inflated.test.stored().items()}
        row["site_only_auc"], row["within_site_auc"] = run.site_only_auc, run.within_site_auc
        row["alarms"] = " ".join(run.alarms) or None
    return row | {"folder": cell.place, "problem": failure}


def _condition(
    grid: Grid, cells: list[GridCell], done: Mapping[str, RunResults]
) -> tuple[Condition, list[Samples]]:
    # Round 0 is the same under every method, so where it was kept, only the last rounds differ.
    at_zero = sum(0 in done[c.place].kept_rounds for c in cells if c.place in done)
    if cells[0].arm.keys() & ROUND_ZERO_SETTINGS:
        at_zero = 0
    score, table = grid.settings.score, files.LAST_PREDICTIONS if at_zero else files.PREDICTIONS
    is_within = score in _WITHIN_SITES and _do_sites_predict(cells, done)
    arms, compared, ranked_by = [], [], []
    for arm_cells in gather(cells, lambda cell: json.dumps(cell.arm)).values():
        finished = [cell for cell in arm_cells if cell.place in done]
        kept = _samples(grid, finished, files.PREDICTIONS)
        compared.append(_samples(grid, finished, table) if at_zero else kept)
        within = is_within and _samples(
            grid, finished, table, _WITHIN_SITES, scores.scores_within_sites
        )
        ranked_by.append((within or compared[-1])[score])
        arms.append(
            Arm(
                arm=arm_cells[0].arm,
                runs=[cell.place for cell in arm_cells],
                kept=mean_scores(kept),
                compared=mean_scores(compared[-1]),
                curves=[_curve(done[cell.place]) for cell in finished],
            )
        )
    verdict = contest(ranked_by)
    condition = Condition(
        **verdict.given,
        condition=cells[0].condition,
        arms=arms,
        kept_round_0=at_zero,
        within_sites=is_within,
    )
    return condition, compared


def _do_sites_predict(cells: list[GridCell], done: Mapping[str, RunResults]) -> bool:
    """Says whether real sites predict the label, so that an arm could win by recognising them."""
    runs = [
        done[c.place] for c in cells if c.place in done and scenario_name_of(c.study) == "as-given"
    ]
    return 2 * sum(run.leads_within_sites for run in runs) > len(runs)


def _samples(
    grid: Grid,
    cells: list[GridCell],
    table: str,
    names: Sequence[str] = SHOWN + SHOWN_TOO,
    scorer: Scorer = scores.score,
) -> Samples:
    runs, folds = {}, {}
    for cell in cells:
        home = grid.home(cell)
        path = home / table if (home / table).exists() else home / files.PREDICTIONS
        stored = read_predictions(path)
        runs[cell.study.seed] = stored.predictions
        if cell.study.cross_validates:
            folds[cell.study.seed] = stored.folds
    return samples_of(runs, names, folds, scorer)


def _curve(run: RunResults) -> list[CurvePoint]:
    return [
        CurvePoint(**r.validation.given, round=r.round, is_kept=r.round == run.selected_round)
        for r in run.history
    ]


def _scenarios(grid: Grid, cells: Sequence[GridCell]) -> list[Dealing]:
    """Describes each scenario by its first seed's partition, and draws sample pictures of it."""
    shutil.rmtree(grid.folder / files.PICTURES, ignore_errors=True)

    def key_of(cell: GridCell) -> str:
        return json.dumps({k: v for k, v in cell.condition.items() if k not in ("recipe", "model")})

    described = []
    for number, (key, (cell, *_)) in enumerate(gather(cells, key_of).items(), start=1):
        partition = grid.partitions.of(cell.study)
        described.append(
            Dealing(
                condition=json.loads(key),
                sites={
                    site: CountedSite(counts=partition.counts(site)) for site in partition.sites
                },
                asked=partition.account.scenario,
                notes=partition.account.notes,
                pictures=write_samples(partition, grid.folder, f"scenario-{number}"),
            )
        )
    return described
