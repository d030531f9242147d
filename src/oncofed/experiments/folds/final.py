"""The model of all the images. Nothing is left to test it, so it takes the folds' scores."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from oncofed.base.files import write_bytes
from oncofed.base.grouping import gather
from oncofed.data.account import ClassCounts, DataAccount, SplitCounts
from oncofed.experiments.folds.plan import FoldRun
from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.federation.coordinator.roster import Roster
from oncofed.metrics.intervals import scored
from oncofed.runs import folder as files
from oncofed.runs.evaluation.evidence.contract import TestResults
from oncofed.runs.evaluation.marks import pooled_marks
from oncofed.runs.evaluation.others import ALONE, AVERAGED, PERSONAL, SEEN
from oncofed.runs.evaluation.summary import summary_of_predictions
from oncofed.runs.federation import Fit
from oncofed.runs.folder import RunFolder
from oncofed.runs.pictures import CASES
from oncofed.runs.predictions import ImagePredictions
from oncofed.runs.results import read_run_results
from oncofed.runs.results.model import Case, Fold, FurtherScores, RunResults
from oncofed.runs.simulation.federation import Simulation
from oncofed.runs.simulation.outcomes import RunPredictions


@dataclass(eq=False)
class FinalModel(Simulation):
    """The simulation that trains on all images, and reports the folds' pooled test results."""

    runs: list[FoldRun]

    def test(self, fitted: Fit) -> TestResults:
        outcomes = self.outcomes = _pooled([run for run, _ in self._folds])
        if seen := [run for run in self.runs if run.is_seen]:
            by_patient = _pooled(seen)
            outcomes.others[SEEN] = by_patient.kept
            for name in by_patient.others.keys() & {ALONE, PERSONAL}:  # a left-out site has neither
                outcomes.others[name] = by_patient.others[name]
        counts: dict[str, SplitCounts] = {
            site: {"test": ClassCounts.of(images, self.partition.signature.classes)}
            for site, images in self.partition.sites.items()
        }
        seed, averaged = self.study.seed, outcomes.others.get(AVERAGED)
        summary = summary_of_predictions(outcomes.kept.predictions, counts, seed)
        return TestResults(
            kept=summary,
            last=scored(outcomes.last.predictions, seed) if outcomes.last else summary,
            averaged=scored(averaged.predictions, seed) if averaged else None,
            failures={},
        )

    def account(self, roster: Roster) -> tuple[DataAccount, list[str]]:
        account, warnings = super().account(roster)
        notes = [note for run, _ in self._folds for note in run.dealt.account.notes]
        by_text = gather(
            (
                (text, str(run.dealt.study.fold))
                for run, results in self._folds
                for text in results.warnings
                if text not in warnings
            ),
            lambda pair: pair[0],
        )
        of_folds = [
            f"In fold {', '.join(fold for _, fold in pairs)}: {text}"
            for text, pairs in by_text.items()
        ]
        notes = list(dict.fromkeys(account.notes + notes))
        return account.model_copy(update={"notes": notes}), warnings + of_folds

    def further_scores(self, fitted: Fit) -> FurtherScores:
        folds = [
            Fold(
                test=results.test,
                intervals=results.intervals,
                fold=number,
                folder=run.place,
                sites=list(
                    dict.fromkeys(i.site for i in run.tested if self.study.leaves_sites_out)
                ),
                selected_round=results.selected_round,
                threshold=results.threshold,
            )
            for number, (run, results) in enumerate(self._folds, start=1)
        ]
        marks = pooled_marks(results.marks for _, results in self._folds)
        return super().further_scores(fitted) | {"folds": folds, "marks": marks}

    def unit_thresholds(self, threshold: float | None) -> np.ndarray | None:
        """Returns each test image's unit threshold, which is that of its fold.

        The final model's own will not do: its validation images are some fold's test images.
        """
        if threshold is None:
            return None
        of_folds = np.array(
            [results.units.threshold for _, results in self._folds if results.units]
        )
        return of_folds[[image.fold - 1 for image in self.outcomes.kept.images]]

    def cases(self, kept: Snapshot, folder: RunFolder) -> list[Case]:
        """Copies the most confident of the cases that the folds drew."""
        drawn = [
            (case, path)
            for run, results in self._folds
            for case in results.cases
            if (path := run.home / files.PICTURES / Path(case.file).name).is_file()
        ]
        cases: list[Case] = []
        calls = [(case.label, case.predicted, case.probability) for case, _ in drawn]
        for ranked in self.partition.signature.target.most_confident(calls):
            for case, path in map(drawn.__getitem__, ranked[:CASES]):
                place = f"{files.PICTURES}/case-{len(cases) + 1}.jpg"
                write_bytes(folder / place, path.read_bytes(), durable=False)
                cases.append(case.model_copy(update={"file": place}))
        return cases

    @cached_property
    def _folds(self) -> list[tuple[FoldRun, RunResults]]:
        scored_runs = (run for run in self.runs if not run.is_seen)
        return [(run, read_run_results(run.home / files.METRICS)) for run in scored_runs]


def _pooled(runs: list[FoldRun]) -> RunPredictions:
    parts = [RunPredictions.read(run.home, run.tested) for run in runs]
    pooled = RunPredictions(ImagePredictions.joined(part.kept for part in parts))
    if any(part.last for part in parts):
        pooled.last = ImagePredictions.joined(part.last or part.kept for part in parts)
    for name in dict.fromkeys(name for part in parts for name in part.others):
        pooled.others[name] = ImagePredictions.joined(
            p.others[name] for p in parts if name in p.others
        )
    return pooled
