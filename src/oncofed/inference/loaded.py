"""A model file, loaded and ready to run; and what it makes of one example."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.files import absolute
from oncofed.base.wording import counted
from oncofed.data.columns.cells import column_of
from oncofed.data.images.pixels import prepared
from oncofed.data.records import Cells
from oncofed.data.slides.kinds import BagKind, Embedding, common_kind
from oncofed.models.file import read_model
from oncofed.models.input_check import Problem
from oncofed.runs.folder import METRICS, MODEL, RunFolder
from oncofed.runs.results import read_results
from oncofed.study.settings import InferenceSettings
from oncofed.targets.survival import RISK_GROUPS

SYNTHETIC = "This model learnt from synthetic images, and knows nothing of real cancers."
_FAR = 6  # standard deviations


@dataclass(frozen=True, slots=True)
class Prediction:
    """One image's or slide's result. `problem` says why its scores are None, or not to be trusted.

    A model of named classes predicts a name, and `probability` is then that class's.
    """

    path: Path  # for a bag of tiles, which is no file, the table that lists them
    probability: float | None
    predicted: int | str | None
    problem: str | None = None
    patient: str | None = None
    source: Path | None = None  # the folder or table, within which a patient's ID holds
    explanation: Path | None = None
    probabilities: Mapping[str, float] | None = None  # of each named class
    # Of a model of lesions: the most suspicious place, in the file's pixels from the top left;
    mark_x: int | None = None
    mark_y: int | None = None
    # and the result of all this breast's films together, where its patient and side are known.
    breast: str | None = None
    breast_probability: float | None = None
    breast_predicted: int | None = None
    site: str | None = None  # as its table names it
    head: str | None = None  # where sites have their own: the site whose head scored it, or shared
    bag: str | None = None  # the cell that its tiles share
    # Of a model of survival: the chance of the event by the horizon, and "low" or "high".
    risk: float | None = None
    risk_group: str | None = None
    withheld: bool = False  # the image could be read, but the model makes no call on it

    def without_scores(self) -> "Prediction":
        return replace(
            self, probability=None, predicted=None, probabilities=None, risk=None, risk_group=None
        )

    @property
    def name(self) -> str:
        """What messages call it, within its folder or table."""
        parts = (self.site, self.patient, self.bag) if self.bag else (self.path.name,)
        return " ".join(dict.fromkeys(filter(None, parts)))


class LoadedModel:
    """A model file, loaded and ready to run."""

    def __init__(self, path: Path, settings: InferenceSettings) -> None:
        self.named, self.settings = path, settings  # a run's folder, or a file
        RunFolder(path).refuse_several_outcomes()
        self.path = path / MODEL if path.is_dir() else path
        self.classifier, self.metadata = read_model(self.path)
        self.view, self.target = (
            prepared(self.metadata.preprocessing),
            self.metadata.signature.target,
        )
        self.decision = self.target.decided(self.metadata.decision)

    @property
    def example(self) -> str:
        """The word for what the model scores: "image" or "slide"."""
        return "slide" if self.metadata.bags else "image"

    def far_covariates(self, values: np.ndarray) -> list[str]:
        """Warns of numbers unlike those of training. values: (images, covariates)."""
        inputs, warnings = self.classifier.covariates, []
        for index, covariate in enumerate(inputs.columns):
            mean, deviation = float(inputs.mean[index]), float(inputs.deviation[index])
            far = values[:, index][abs(values[:, index] - mean) > _FAR * deviation]
            if len(far) and not covariate.categories:
                warnings.append(
                    f"The {covariate.column} of {counted(len(far), self.example)}, such as "
                    f"{far[0]:g}, is far from that of training ({mean:.3g} ± {deviation:.3g}), and "
                    "may sway the result. Check that it is in the same unit."
                )
        return warnings

    def scored(
        self, row: Prediction, logits: np.ndarray, problem: Problem = Problem.NONE
    ) -> Prediction:
        if problem:
            return replace(row, problem=f"{problem.in_words}.", withheld=True)
        if not np.isfinite(logits).all():
            return replace(row, problem="the model's output is not finite.")
        calibrated, call = self.decision.probabilities(logits), int(self.decision.calls(logits))
        return replace(row, **self.target.prediction_fields(calibrated, call))

    def toward(self, row: Prediction) -> int:
        """Returns the label that a map shows the evidence for: cancer, or the predicted class."""
        return self.metadata.classes.index(row.predicted) if isinstance(row.predicted, str) else 1

    @property
    def embedding(self) -> Embedding:
        """How to make the features that a model of slides reads."""
        bags = self.metadata.bags
        assert bags
        if not (embedding := bags.embedding):
            raise OncofedError(
                f"This model reads {bags}, and does not know how to make them. Give feature files "
                "that were made as its training slides' were."
            )
        embedding = self._embedding_of_its_run() or embedding
        if encoder := self.settings.encoder:
            changed = "weights" if absolute(encoder).is_file() else "model"
            return embedding.model_copy(update={changed: str(absolute(encoder))})
        for path in map(Path, (embedding.model, embedding.weights)):
            if path.is_absolute() and not path.exists():
                raise OncofedError(
                    f"This model's tiles were embedded by {path}, which cannot be found. "
                    "Say where your copy is, with --encoder."
                )
        return embedding

    def _embedding_of_its_run(self) -> Embedding | None:
        """Reads a local encoder's path from the run's metrics.json, as a model file omits it."""
        for folder in self.path.parents[:2]:  # a site's own model lies one folder down
            with suppress(OncofedError):
                bags = read_results(folder / METRICS).data.bags
                if bags and bags.without_paths() == self.metadata.bags:
                    return bags.embedding
        return None

    @property
    def slide_settings(self) -> InferenceSettings:
        """The user's settings, with slides cut or joined as those that trained the model were."""
        embedding = self.metadata.bags and self.metadata.bags.embedding
        tiling = (
            embedding.model_dump(include={"bag", "tile_microns"}, exclude_none=True)
            if embedding
            else {}
        )
        return self.settings.model_copy(update=tiling)

    def check_sites(self, rows: Sequence[Cells]) -> None:
        """Refuses rows of tiles if the column that told the training's slides apart goes unread."""
        column = self.embedding.site_column
        if column and not self.settings.site_column and any(column_of(rows, column)):
            raise OncofedError(
                f'This model\'s training took its sites from "{column}", which your table has too. '
                "Name it with --site-column, so that two sites' slides of one number stay apart; "
                "or give --site-column none."
            )

    def check_kind(self, kinds: Mapping[str, BagKind]) -> list[str]:
        """Refuses features of another encoder, and returns any warning. kinds: by their holder."""
        assert self.metadata.bags
        return common_kind({"The model": self.metadata.bags, **kinds})[1]


def as_one_patient(rows: list[Prediction]) -> Prediction:
    """Returns a patient's most suspicious image; for other outcomes, the mean and majority call."""
    if risks := [row.risk for row in rows if row.risk is not None]:
        groups = Counter(row.risk_group for row in rows)
        return replace(
            rows[0], risk=fmean(risks), risk_group=max(RISK_GROUPS[::-1], key=groups.__getitem__)
        )
    if not (scored := [row.probabilities for row in rows if row.probabilities]):
        return max(rows, key=lambda row: -1 if row.probability is None else row.probability)
    means = {name: fmean(image[name] for image in scored) for name in scored[0]}
    calls = Counter(row.predicted for row in rows)
    return replace(
        rows[0], probabilities=means, predicted=max(means, key=lambda n: (calls[n], means[n]))
    )
