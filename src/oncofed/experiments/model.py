"""A trained model put to use on images without labels."""

import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from oncofed.data.columns import read_paths
from oncofed.data.decode import decode
from oncofed.data.decoded import UnreadableError
from oncofed.data.listing import TABLE_SUFFIXES, absolute, list_folder
from oncofed.data.locate import Locator
from oncofed.data.manifest import Entry
from oncofed.data.patients import patient_of, spelt_plainly
from oncofed.data.pixels import MOST_DECODERS, prepared
from oncofed.data.prepare import as_rgb, prepare
from oncofed.data.preview import claim_folder, png_names, write_png
from oncofed.errors import OncofedError
from oncofed.experiments.run_folder import MODEL
from oncofed.files import PathLike
from oncofed.metrics.decision import Decision
from oncofed.models.classifier import Classifier
from oncofed.models.file import read_model
from oncofed.progress import in_parallel
from oncofed.study import Evaluation
from oncofed.training.explain import heat_of, overlaid
from oncofed.training.hardware import using
from oncofed.training.inference import logits_of
from oncofed.training.learner import place

_LOT = 64  # images in memory at once


@dataclass(frozen=True, slots=True)
class Prediction:
    """For an image that could not be read, `problem` says why and the scores are None."""

    path: Path
    probability: float | None
    predicted: int | None
    problem: str | None = None
    patient: str | None = None
    explanation: Path | None = None


class Scorer:
    """A model file, loaded and ready to run."""

    def __init__(self, path: Path, settings: Evaluation) -> None:
        self.path, self.settings = path / MODEL if path.is_dir() else path, settings
        self.classifier, self.metadata = read_model(self.path)
        self.view, calibration = prepared(self.metadata.preprocessing), self.metadata.calibration
        self.decision = Decision(calibration.scale, calibration.shift, self.metadata.threshold)


class Model:
    """What `oncofed.load_model` returns."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    @property
    def threshold(self) -> float:
        """Cancer is called at or above this probability."""
        return self._scorer.metadata.threshold

    def predict(
        self, images: PathLike | Iterable[PathLike], explain: PathLike | None = None
    ) -> list[Prediction]:
        """Scores image files, and the images in folders and tables, in the order given.

        `explain` names a folder for a Grad-CAM overlay of each. No image is cached.
        """
        settings = self._scorer.settings
        given = [images] if isinstance(images, str | os.PathLike) else images
        entries = [entry for item in given for entry in _entries_in(absolute(item), settings)]
        overlays: list[Path | None] = [None] * len(entries)
        if explain is not None:
            claim_folder(absolute(explain), "--explain")
            overlays = [*png_names([entry.path for entry in entries], absolute(explain))]
        threads, found = min(settings.reading_threads, MOST_DECODERS), list[Prediction]()
        with using(settings) as device, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # decoders remark on harmless oddities of headers
            model = place(self._scorer.classifier, device)
            read = zip(
                entries,
                overlays,
                in_parallel("Predicting", self._read, entries, threads),
                strict=True,
            )
            while lot := list(islice(read, _LOT)):
                pixels = [result[0] for *_, result in lot if not isinstance(result, str)]
                logits = iter(logits_of(model, np.stack(pixels)) if pixels else ())
                for entry, overlay, result in lot:
                    if isinstance(result, str):
                        found.append(Prediction(entry.path, None, None, result, entry.patient))
                    else:
                        found.append(
                            self._scored(model, entry.path, next(logits), *result, overlay)
                        )
        return found

    def _read(self, entry: Entry) -> tuple[np.ndarray, str | None] | str:
        """The model's input and the patient, or else the problem."""
        try:
            decoded = decode(entry.path)
        except UnreadableError as error:
            return str(error)
        patient = entry.patient or patient_of(entry, decoded.patient, self._scorer.settings)
        return as_rgb(prepare(decoded.pixels, self._scorer.metadata.preprocessing)), patient

    def _scored(
        self,
        model: Classifier,
        path: Path,
        logit: np.ndarray,
        pixels: np.ndarray,
        patient: str | None,
        overlay: Path | None,
    ) -> Prediction:
        if not np.isfinite(logit):
            return Prediction(path, None, None, "the model's output is not finite.", patient)
        if overlay:
            if (heat := heat_of(model, pixels)) is None:
                raise OncofedError(
                    f"--explain needs a convolutional model, and "
                    f"{self._scorer.metadata.architecture.model} is none. Leave it out."
                )
            write_png(np.hstack([pixels, overlaid(pixels, heat)]), overlay)
        decision = self._scorer.decision
        scores = float(decision.probabilities(logit)), int(decision.calls(logit))
        return Prediction(path, *scores, None, patient, overlay)


def _entries_in(path: Path, settings: Evaluation) -> Iterator[Entry]:
    if path.is_dir():
        if not (images := list_folder(path).images):
            raise OncofedError(f"There are no images in {path}. Check the path.")
        yield from (Entry(image, "") for image in images)
    elif not path.exists():
        raise OncofedError(f"{path} does not exist. Check the path.")
    elif path.suffix.lower() in TABLE_SUFFIXES:
        rows = read_paths(path, settings)
        found = Locator(path.parent).find_all([name for _, name, _ in rows])
        for (number, name, patient), files in zip(rows, found, strict=True):
            if len(files) > 1:
                raise OncofedError(
                    f'{path}, row {number}: "{name}" fits several files. Give its whole path.'
                )
            patient = patient if spelt_plainly(patient) else None
            yield Entry(files[0] if files else path.parent / (name or f"row {number}"), "", patient)
    else:
        yield Entry(path, "")
