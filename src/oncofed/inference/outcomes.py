"""Puts the models of a run of several outcomes to use."""

from collections.abc import Sequence
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.outputs import prepare_folder
from oncofed.base.wording import listed, printable
from oncofed.inference.evaluate import evaluate, folder_and_digest
from oncofed.inference.loaded import LoadedModel
from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder, no_report
from oncofed.runs.outcomes.command import for_each
from oncofed.runs.outcomes.surveys import by_outcome, of_outcome
from oncofed.runs.results import Evaluated, read_results
from oncofed.runs.results.outcomes import OutcomesResults
from oncofed.study.settings import EvaluateSettings


def runs_by_outcome(run: Path) -> dict[str, Path]:
    """Returns each outcome's own run. A run of one outcome, or a model file, has none."""
    if not RunFolder(run).has_several_outcomes:
        return {}
    if not (run / files.METRICS).exists():
        raise OncofedError(f"{run} is not finished. Run its command again, which goes on with it.")
    results = read_results(run / files.METRICS)
    folders = results.folders if isinstance(results, OutcomesResults) else {}
    return {column: run / files.OUTCOMES / Path(place).name for column, place in folders.items()}


def cautions_of(run: Path) -> list[str]:
    """Names the outcomes whose models the run did not show to work."""
    results = RunFolder(run).has_several_outcomes and read_results(run / files.METRICS)
    tests = results.significance if isinstance(results, OutcomesResults) else {}
    unproven = [printable(column) for column, test in tests.items() if not test.is_found]
    caution = (
        f"Do not rely on the scores of {listed(unproven)}, which were not shown to beat chance."
    )
    return [caution] * bool(unproven)


def evaluate_outcomes(
    run: Path, data: Sequence[Path], settings: EvaluateSettings, out: Path | None, report: Report
) -> OutcomesResults:
    """Scores each outcome's model on its own column of the data."""
    runs = runs_by_outcome(run)
    first = next(iter(runs.values()))
    if settings.label_column:
        raise OncofedError(
            f"{run} holds several outcomes, each with its own column. Leave out --label-column, "
            f"or give the folder of one outcome, such as {first}."
        )
    name = folder_and_digest(LoadedModel(first, settings), data)[0].name
    each, _ = by_outcome(settings, list(runs), data)
    folder = RunFolder(out or run / files.EVALUATIONS / name)
    prepare_folder(folder.path, "--out")
    if folder.mark("evaluate outcomes") is None:
        folder.set_mark("evaluate outcomes")

    def work(column: str, place: RunFolder) -> Evaluated:
        asked = each[column]
        with of_outcome(column):
            loaded = LoadedModel(runs[column], asked)
            return evaluate(loaded, data, asked, place.path, no_report, no_report)

    return for_each(list(runs), work, folder, report, folder=str(folder.path))
