"""Sets a run's test scores beside those of the external evaluations in its folder."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.files import digest_of
from oncofed.base.wording import counted, listed
from oncofed.metrics.heterogeneity import TESTED
from oncofed.report.run.folds import pooling_caveat
from oncofed.report.run.tables import count_headings, counts_of, score_headings
from oncofed.report.run.words import calibration_caution
from oncofed.report.scores import WITH_INTERVALS, estimate, slope
from oncofed.report.sharing import disambiguated, shareable
from oncofed.report.survival import words as of_survival
from oncofed.report.table import Table
from oncofed.report.targets import target_report
from oncofed.runs import folder as files
from oncofed.runs.results import Evaluated, Trained, read_results
from oncofed.runs.results.model import EvaluationResults, OfOneModel, RunResults


@dataclass(frozen=True)
class Evaluations:
    """The results of `oncofed evaluate` that lie in a run's folder."""

    of_the_model: list[Evaluated] = field(default_factory=list)
    others: int = 0  # how many are damaged, or not known to be of this model file
    folders: list[Path] = field(default_factory=list)  # of those of the model

    @property
    def by_name(self) -> dict[str, Evaluated]:
        """The evaluations by their sites' names, with a number where a name recurs."""
        names = disambiguated(list(map(_name, self.of_the_model)))
        return dict(zip(names, self.of_the_model, strict=True))

    @property
    def notes(self) -> list[str]:
        notes = [
            f"{name}: {doubt}"
            for name, evaluation in self.by_name.items()
            for doubt in filter(None, [*evaluation.alarms, _calibration_caution(evaluation)])
        ]
        if self.others:
            notes.append(
                f"This leaves out {counted(self.others, 'evaluation')} that may be of another "
                "model file, such as an earlier one. Evaluate again to have them here."
            )
        return notes


def evaluations_in(folder: files.RunFolder) -> Evaluations:
    paths, model = (
        sorted((folder / files.EVALUATIONS).glob(f"*/{files.METRICS}")),
        folder / files.MODEL,
    )
    # A member's copy of the joint results has no model beside it, and no digests.
    digest, matching = digest_of(model) if paths and model.is_file() else None, {}
    for path in paths:
        with suppress(OncofedError):
            results = read_results(path)
            if (
                isinstance(results, Evaluated)
                and results.kind == "evaluate"
                and results.model_digest == digest
            ):
                matching[path.parent] = shareable(results)
    return Evaluations(list(matching.values()), len(paths) - len(matching), list(matching))


def table(results: RunResults, evaluations: Evaluations) -> Table:
    internal = (
        "left-out sites"
        if results.seen
        else "out of fold"
        if results.is_cross_validated
        else f"held-out {results.data.noun}s"
    )
    rows: list[tuple[str, OfOneModel]] = [(f"Internal: {internal}", results)]
    for name, external in evaluations.by_name.items():
        assert isinstance(external, EvaluationResults)  # since it is of the same model
        doubts = ", but with a training site's name" * _shares_a_site(external, results)
        doubts += ", by sites' own heads" * bool(external.own_heads)
        doubts += ", with an alarm" * bool(external.alarms)
        doubts += ", not searched for copies" * (
            not (external.data.searched_for_copies or external.data.bags or external.is_from_sums)
        )
        doubts += f", with noise at ε = {external.privacy.epsilon:.3g}" if external.privacy else ""
        rows.append((f"External{doubts}: {name}", external))
    groups = "Groups" if results.data.noun == "patient" else "Patients"
    header = ["Data", groups, *count_headings(results), *score_headings(results)]
    caption = f"Internal and external results{WITH_INTERVALS} {pooling_caveat(results)}".strip()
    whole = Table([*header, "Calibration slope"], [_row(*row) for row in rows], caption)
    twice = ["Groups"] * all(row[1] == row[2] for row in whole.rows)
    return whole.without(*twice, *target_report(results).lacking_columns)


def _shares_a_site(external: Evaluated, results: Trained) -> bool:
    """Goes by names, which other hospitals may have too. So its callers claim no more."""
    return bool(external.sites.keys() & results.sites.keys())


def _row(title: str, results: OfOneModel) -> list[object]:
    scores = (estimate(results, name) for name in TESTED)
    counts = counts_of(results, results)
    return [title, results.test.groups, *counts, *scores, slope(results.calibration)]


def _calibration_caution(results: Evaluated) -> str:
    if isinstance(results, EvaluationResults):
        return calibration_caution(results)
    return of_survival.calibration_caution(results)


def _name(results: Evaluated) -> str:
    sites = list(results.sites)
    name = " + ".join(sites) if len(sites) <= 3 else f"{sites[0]} and {len(sites) - 1} other sites"
    excluded = results.settings.get("exclude")
    return f"{name}, without {listed(excluded)}" if excluded else name


def described_for(results: Trained, name: str, external: Evaluated) -> str:
    """Adds to `described` what would make the evaluation less external than it sounds."""
    text = described(name, external)
    has_own_heads = isinstance(external, EvaluationResults) and external.own_heads
    text += ", scored by the sites' own heads" * bool(has_own_heads)
    return text + ", where a site has the name of a training site" * _shares_a_site(
        external, results
    )


def described(name: str, results: Evaluated) -> str:
    """Returns an evaluation's name and size, for a manuscript."""
    size = counted(results.test.images, results.data.noun)
    positives = target_report(results).positives(results.test.sizes, ", {}")
    return f"{name} ({'about ' * results.has_noisy_scores}{size}{positives})"
