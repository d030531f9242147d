"""A trained model put to use on images without labels."""

import logging
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.files import PathLike, absolute
from oncofed.base.progress import in_parallel
from oncofed.base.wording import counted
from oncofed.data.appearance import alarm_on, measured, sample_of
from oncofed.data.cells import column_of
from oncofed.data.images.decode import decode
from oncofed.data.images.decoded import UnreadableError
from oncofed.data.images.pixels import MOST_DECODERS, prepared
from oncofed.data.images.prepare import as_rgb, prepare
from oncofed.data.images.preview import claim_folder, overlay_name, write_png
from oncofed.data.records import Cells, Entry
from oncofed.data.sources.columns import read_paths
from oncofed.data.sources.listing import TABLE_SUFFIXES, list_folder
from oncofed.data.sources.locate import Locator
from oncofed.data.sources.patients import patient_as_written, spelt_plainly
from oncofed.metrics.decision import Decision
from oncofed.models.classifier import Classifier
from oncofed.models.file import read_model
from oncofed.models.gradcam import heat_of, overlaid
from oncofed.runs.folder import MODEL
from oncofed.study.schema import Evaluation
from oncofed.training.hardware import using
from oncofed.training.learner import place
from oncofed.training.outputs import logits_of

_FAR = 6  # standard deviations
SYNTHETIC = "This model learnt from synthetic images, and knows nothing of real cancers."
_BATCH = 64  # images in memory at once
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Prediction:
    """One image's result. If it could not be read, `problem` says why and the scores are None."""

    path: Path
    probability: float | None
    predicted: int | None
    problem: str | None = None
    patient: str | None = None
    source: Path | None = None  # the folder or table, within which a patient's ID holds
    explanation: Path | None = None


class LoadedModel:
    """A model file, loaded and ready to run."""

    def __init__(self, path: Path, settings: Evaluation) -> None:
        self.path, self.settings = path / MODEL if path.is_dir() else path, settings
        self.classifier, self.metadata = read_model(self.path)
        self.view, calibration = prepared(self.metadata.preprocessing), self.metadata.calibration
        self.decision = Decision(calibration.scale, calibration.shift, self.metadata.threshold)

    def far_covariates(self, values: np.ndarray) -> list[str]:
        """Warns of numbers unlike those of training. values: (images, covariates)."""
        inputs, found = self.classifier.covariates, []
        for at, covariate in enumerate(inputs.columns):
            mean, deviation = float(inputs.mean[at]), float(inputs.deviation[at])
            far = values[:, at][abs(values[:, at] - mean) > _FAR * deviation]
            if len(far) and not covariate.categories:
                found.append(
                    f"The {covariate.column} of {counted(len(far), 'image')}, such as {far[0]:g}, "
                    f"is far from that of training ({mean:.3g} ± {deviation:.3g}), and may sway "
                    "the result. Check that it is in the same unit."
                )
        return found


class Model:
    """What `oncofed.load_model` returns."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded

    @property
    def threshold(self) -> float:
        """Cancer is called at or above this probability."""
        return self._loaded.metadata.threshold

    def predict(
        self, images: PathLike | Iterable[PathLike], explain: PathLike | None = None
    ) -> list[Prediction]:
        """Scores image files, and the images in folders and tables, in the order given.

        `explain` names a folder for a Grad-CAM overlay of each. No image is cached.
        """
        settings = self._loaded.settings
        given = [images] if isinstance(images, str | os.PathLike) else images
        listed, covariates = [], list[np.ndarray]()
        for item in map(absolute, given):
            rows = list(_entries_in(item, settings))
            listed += [(entry, item if item != entry.path else None) for entry, _ in rows]
            covariates += list(self._covariates_in(item, rows))
        # Before any work, since a pattern that misses one path is an error.
        blanks = [
            Prediction(
                entry.path,
                None,
                None,
                patient=patient_as_written(entry, None, settings),
                source=source,
            )
            for entry, source in listed
        ]
        maps = None if explain is None else absolute(explain)
        if maps:
            claim_folder(maps, "--explain")
        if self._loaded.metadata.synthetic:
            log.warning(SYNTHETIC)
        threads, found = min(settings.reading_threads, MOST_DECODERS), list[Prediction]()
        sample, measures = set(sample_of(len(blanks))), []
        with using(settings) as device, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # decoders remark on harmless oddities of headers
            model = place(self._loaded.classifier, device, fast_layers=settings.fast_layers)
            read = in_parallel("Predicting", self._read, blanks, threads)
            while batch := list(islice(read, _BATCH)):
                readable = [
                    (pixels, covariates[place])
                    for place, (_, pixels) in enumerate(batch, start=len(found))
                    if pixels is not None
                ]
                inputs = map(np.stack, zip(*readable, strict=True))
                logits = iter(logits_of(model, *inputs) if readable else ())
                for row, pixels in batch:
                    if len(found) in sample and pixels is not None:
                        measures.append(measured(pixels))
                    found.append(row if pixels is None else self._scored(row, next(logits)))
                    if maps and pixels is not None:
                        found[-1] = self.explained(found[-1], model, pixels, maps)
        known, named = self._loaded.metadata.appearances, f"these {counted(len(found), 'image')}"
        if len(found) > 1 and (alarm := alarm_on(np.array(measures), known, named)):
            log.warning(alarm)
        return found

    def _covariates_in(self, item: Path, rows: list[tuple[Entry, Cells]]) -> np.ndarray:
        """(rows, covariates), as the model reads them."""
        columns = []
        for covariate in self._loaded.metadata.covariates:
            cells = column_of([own for _, own in rows], covariate.column)
            if None in cells:
                raise OncofedError(
                    f'This model reads "{covariate.column}" beside each image, and {item} has no '
                    "such column. Give a table that has it; a cell may be blank."
                )
            names = [f"{item}, {entry.path.name}" for entry, _ in rows]
            values, remarks = covariate.values([cell or "" for cell in cells], names)
            columns.append(values)
            for remark in remarks:
                log.warning(remark)
        found = np.array(columns, np.float32).reshape(len(columns), len(rows)).T
        for remark in self._loaded.far_covariates(found):
            log.warning(remark)
        return found

    def _read(self, row: Prediction) -> tuple[Prediction, np.ndarray | None]:
        """Returns the row with its patient or its problem, and the model's input, if any."""
        try:
            decoded = decode(row.path)
        except UnreadableError as error:
            return replace(row, problem=str(error)), None
        patient = patient_as_written(
            Entry(row.path, "", row.patient), decoded.patient, self._loaded.settings
        )
        pixels = as_rgb(prepare(decoded.pixels, self._loaded.metadata.preprocessing))
        return replace(row, patient=patient if spelt_plainly(patient) else None), pixels

    def _scored(self, row: Prediction, logit: np.ndarray) -> Prediction:
        if not np.isfinite(logit):
            return replace(row, problem="the model's output is not finite.")
        decision = self._loaded.decision
        return replace(
            row,
            probability=float(decision.probabilities(logit)),
            predicted=int(decision.calls(logit)),
        )

    def explained(
        self, row: Prediction, model: Classifier, pixels: np.ndarray, folder: Path
    ) -> Prediction:
        if (heat := heat_of(model, pixels)) is None:
            raise OncofedError(
                f"{self._loaded.metadata.architecture.model} has no feature maps for --explain to "
                "draw. Leave it out."
            )
        write_png(
            np.hstack([pixels, overlaid(pixels, heat)]), path := folder / overlay_name(row.path)
        )
        return replace(row, explanation=path)


def _entries_in(path: Path, settings: Evaluation) -> Iterator[tuple[Entry, Cells]]:
    if path.is_dir():
        if not (images := list_folder(path).images):
            raise OncofedError(f"There are no images in {path}. Check the path.")
        yield from ((Entry(image, ""), {}) for image in images)
    elif not path.exists():
        raise OncofedError(f"{path} does not exist. Check the path.")
    elif path.suffix.lower() in TABLE_SUFFIXES:
        rows = read_paths(path, settings)
        found = Locator(path.parent).find_all([name for _, name, *_ in rows])
        for (number, name, patient, cells), files in zip(rows, found, strict=True):
            if len(files) > 1:
                raise OncofedError(
                    f'{path}, row {number}: "{name}" fits several files. Give its whole path.'
                )
            image = files[0] if files else path.parent / (name or f"row {number}")
            yield Entry(image, "", patient), cells
    else:
        yield Entry(path, ""), {}
