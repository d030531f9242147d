"""The second half of `tune`: a study file for each scheme, and a federation trained on it."""

import json
from statistics import fmean

from oncofed.base.files import safe_name, write_csv, write_text
from oncofed.base.seeds import derive
from oncofed.experiments.collect import collect
from oncofed.experiments.contest import gap_between, mean_scores
from oncofed.experiments.grid import Grid, GridCell
from oncofed.experiments.tune.schemes import Scheme
from oncofed.experiments.tune.space import Values
from oncofed.experiments.workers import Workers
from oncofed.metrics.paired import Sample, mean_of
from oncofed.runs import folder as files
from oncofed.runs.definition import definition_of
from oncofed.runs.results.grid import Condition, CurvePoint, Gap, Recommendation, TransferResults
from oncofed.study.file import to_toml
from oncofed.study.given import GivenSettings

_COLUMNS = "model scheme learning_rate batch_size optimizer validation_loss validation_f1"


def write_schemes(
    schemes: list[Scheme], shared: GivenSettings, folder: files.RunFolder
) -> list[Values]:
    rows = []
    for scheme in schemes:
        name = f"{files.SCHEME_FILES}/{safe_name(f'{scheme.model}-{scheme.name}')}.toml"
        write_text(folder / name, to_toml(shared.study(**scheme.changes(shared))))
        row = {"model": scheme.model, "scheme": scheme.name, "file": name}
        row |= {"learning_rate" if key == "lr" else key: v for key, v in scheme.values.items()}
        rows.append(row | {"validation_loss": scheme.loss, "validation_f1": scheme.f1})
    columns = list(dict.fromkeys([*_COLUMNS.split(), *(key for key in rows[0] if key != "file")]))
    write_csv(folder / files.SCHEMES, columns, [list(map(row.get, columns)) for row in rows])
    return rows


def cells_of(schemes: list[Scheme], grid: Grid, shared: GivenSettings) -> list[GridCell]:
    """Lists a federation for each scheme under each seed."""
    first, cells = shared.study().seed, []
    for seed in range(first, first + grid.settings.seeds):
        for scheme in schemes:
            study = shared.study(**scheme.changes(shared), seed=seed)
            # More trials can change a scheme, whose runs then get new folders.
            code = f"{derive(0, json.dumps(definition_of(study) | {'seed': 0})):x}"[:6]
            parts = scheme.model, f"{scheme.name}-{code}", f"seed-{seed}"
            place = "/".join([files.RUNS, *map(safe_name, parts)])
            cells.append(GridCell({"model": scheme.model}, {"scheme": scheme.name}, study, place))
    return cells


def transfer(
    schemes: list[Scheme], grid: Grid, shared: GivenSettings, workers: Workers, report: files.Report
) -> TransferResults:
    """Trains a federation on each scheme under each seed, and compares the schemes."""
    cells = cells_of(schemes, grid, shared)
    to_run = [c for c, state in zip(cells, grid.states(cells), strict=True) if state == "to run"]
    collected, samples = collect(grid, cells, grid.run(to_run, workers, report))
    names = [arm.arm["scheme"] for arm in collected.conditions[0].arms]
    # A model with failed runs would take their seeds from every other.
    failed = {row["model"] for row in collected.rows if row["problem"]}
    models = [condition.condition["model"] for condition in collected.conditions]
    if failed and (whole := [s for s, m in zip(samples, models, strict=True) if m not in failed]):
        samples = whole
        collected.warnings.append(
            f"The mean over models leaves out {', '.join(sorted(failed))}, for failed runs."
        )
    overall = {
        name: {
            score: mean_of([model[number][score] for model in samples]) for score in samples[0][0]
        }
        for number, name in enumerate(names)
    }
    return TransferResults(
        **collected.given,
        over_models={name: mean_scores(sample) for name, sample in overall.items()},
        combined_less=against_combined({n: s[grid.settings.score] for n, s in overall.items()}),
        recommended=list(filter(None, map(_recommended, collected.conditions))),
    )


def against_combined(by_scheme: dict[str, Sample]) -> dict[str, Gap]:
    """Returns the combined scheme's lead over each other scheme."""
    rivals = dict(by_scheme)
    if (combined := rivals.pop("combined", None)) is None:
        return {}
    return {name: gap_between(combined, rival, len(rivals)) for name, rival in rivals.items()}


def _recommended(condition: Condition) -> Recommendation | None:
    """Picks a model's scheme by its validation loss in the federation, never by a test score."""

    def loss(curve: list[CurvePoint]) -> float | None:
        """Returns the kept round's loss, or the last's if any run kept round 0.

        No scheme changes round 0, so its loss could not tell them apart.
        """
        kept = next(record for record in curve if record.is_kept)
        return (curve[-1] if condition.kept_round_0 else kept).loss

    losses = {}
    for arm in condition.arms:
        by_seed = [value for curve in arm.curves if curve and (value := loss(curve)) is not None]
        if len(by_seed) == len(arm.runs):
            losses[arm.arm["scheme"]] = fmean(by_seed)
    if not losses:
        return None
    scheme = min(losses, key=lambda name: losses[name])
    return Recommendation(
        model=condition.condition["model"], scheme=scheme, validation_loss=losses[scheme]
    )
