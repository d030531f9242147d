"""A run's own scores beside those of the evaluations that its folder holds."""

from contextlib import suppress
from dataclasses import dataclass, field

from oncofed.base.errors import OncofedError
from oncofed.base.files import digest_of
from oncofed.base.wording import counted, listed
from oncofed.metrics.heterogeneity import TESTED
from oncofed.report.run.folds import pooling_caveat
from oncofed.report.run.tables import (
    WITH_INTERVALS,
    count_headings,
    counts_of,
    estimate,
    names_for,
    slope,
)
from oncofed.report.run.words import calibration_caution
from oncofed.report.sharing import shareable, told_apart
from oncofed.report.table import Table
from oncofed.runs import folder as files
from oncofed.runs.results import read_results
from oncofed.runs.results.model import EvaluationResults, OfOneModel, RunResults


@dataclass(frozen=True)
class Evaluations:
    of_the_model: list[EvaluationResults] = field(default_factory=list)
    others: int = 0  # that are damaged, or not known to be of this model file

    @property
    def by_name(self) -> dict[str, EvaluationResults]:
        """Each under its sites' names, and with a number if another has the same."""
        names = told_apart(list(map(_name, self.of_the_model)))
        return dict(zip(names, self.of_the_model, strict=True))

    @property
    def notes(self) -> list[str]:
        found = [
            f"{name}: {doubt}"
            for name, own in self.by_name.items()
            for doubt in filter(None, [*own.alarms, calibration_caution(own)])
        ]
        if self.others:
            found.append(
                f"This leaves out {counted(self.others, 'evaluation')} that may be of another "
                "model file, such as an earlier one. Evaluate again to have them here."
            )
        return found


def evaluations_in(folder: files.RunFolder) -> Evaluations:
    paths, model = (
        sorted((folder / files.EVALUATIONS).glob(f"*/{files.METRICS}")),
        folder / files.MODEL,
    )
    digest, found = digest_of(model) if paths and model.is_file() else "", []
    for path in paths:
        with suppress(OncofedError):
            if (own := read_results(path)).kind == "evaluate" and own.model_digest == digest:
                found.append(shareable(own))
    return Evaluations(found, len(paths) - len(found))


def table(results: RunResults, evaluations: Evaluations) -> Table:
    internal = (
        "left-out sites"
        if results.seen
        else "out of fold"
        if results.folds
        else f"held-out {results.data.noun}s"
    )
    rows: list[tuple[str, OfOneModel]] = [(f"Internal: {internal}", results)]
    for name, own in evaluations.by_name.items():
        doubts = ", with an alarm" * bool(own.alarms)
        doubts += ", not searched for copies" * (
            not (own.data.searched_for_copies or own.data.bags)
        )
        rows.append((f"External{doubts}: {name}", own))
    return Table(
        [
            "Data",
            "Groups" if results.data.noun == "patient" else "Patients",
            *count_headings(results),
            *map(names_for(results).__getitem__, TESTED),
            *([] if results.classes else ["Calibration slope"]),
        ],
        [
            [
                title,
                own.test.groups,
                *counts_of(own),
                *(estimate(own, s) for s in TESTED),
                *([] if results.classes else [slope(own.calibration)]),
            ]
            for title, own in rows
        ],
        f"Internal and external results{WITH_INTERVALS} {pooling_caveat(results)}".strip(),
    )


def _name(results: EvaluationResults) -> str:
    sites = list(results.sites)
    name = " + ".join(sites) if len(sites) <= 3 else f"{sites[0]} and {len(sites) - 1} other sites"
    excluded = results.settings.get("exclude")
    return f"{name}, without {listed(excluded)}" if excluded else name


def described(name: str, results: EvaluationResults) -> str:
    """Its name and size, for a manuscript."""
    size = counted(results.test.images, results.data.noun)
    cancers = "" if results.classes else f", {results.test.cancers:,} with cancer"
    return f"{name} ({size}{cancers})"
