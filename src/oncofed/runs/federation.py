"""A federation, as a run sees it: all that differs between simulated and real sites."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from oncofed.algorithms.contract import Method
from oncofed.base.tensors import Tensors
from oncofed.data.account import DataAccount
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.checkpoint import Snapshot, State
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.failures import Failure
from oncofed.models.classifier import Classifier
from oncofed.models.input_check import InputCheck
from oncofed.models.roles import Roles
from oncofed.runs.evaluation.evidence.contract import TestResults
from oncofed.runs.evaluation.marks import marks_at
from oncofed.runs.folder import RunFolder
from oncofed.runs.protections import protection_for
from oncofed.runs.protections.contract import Protection
from oncofed.runs.results.model import FurtherScores, Marks, RunResults
from oncofed.study.schema import Study


@dataclass(frozen=True)
class Fit:
    """A trained model, and the sites that trained it."""

    roster: Roster
    state: State
    kept: Snapshot  # the round that becomes the model
    input_check: InputCheck | None = None  # of that model


class Trainers:
    """The sites of one fit, and the way to reach them: all that training a model needs."""

    round_log_level: ClassVar[int]  # at which each round's scores are told

    study: Study
    model: Classifier  # for its architecture and scaling; its weights may be any site's
    initial: Tensors  # the weights to start from
    method: Method
    roles: Roles
    aggregator: Aggregator
    checkpoints: Path

    @property
    def protection(self) -> Protection:
        return protection_for(self.study)

    def working(self, what: str, images: int) -> AbstractContextManager[object]:
        """Shows the progress of work on so many images, where that can be seen."""
        return nullcontext()


class Federation(Trainers, ABC):
    """The sites of one run, which are enrolled, train its model and test it."""

    kind: ClassVar[Literal["train", "federation"]]  # the command, as a run's folder records it

    @abstractmethod
    def enrol(self) -> Roster:
        """Returns the run's sites, with their appearances."""

    @abstractmethod
    def test(self, fitted: Fit) -> TestResults:
        """Scores the models, in the way that suits what these sites disclose."""

    @abstractmethod
    def account(self, roster: Roster) -> tuple[DataAccount, list[str]]:
        """Returns what is known of the data, and the warnings that it gave."""

    def with_folds(self, train: Callable[[], State]) -> State:
        """Trains the run's own model as given, and beside it any folds that are still to do."""
        return train()

    def marks(self, fitted: Fit, failures: dict[str, Failure]) -> Marks | None:
        """Scores any lesion finder. failures: sites not to ask, to which it adds."""
        return marks_at(self.aggregator, fitted.roster, fitted.kept.weights, failures)

    def further_scores(self, fitted: Fit) -> FurtherScores:
        """Computes the fields of `RunResults` that only this kind of federation has."""
        return {}

    def write_own_files(self, results: RunResults, fitted: Fit, folder: RunFolder) -> RunResults:
        """Writes the files that only this kind has, and returns the results with its analyses."""
        return results
