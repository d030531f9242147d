"""A trained model put to use on images without labels."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from oncofed.data.cache import Cache
from oncofed.data.columns import read_paths
from oncofed.data.decoded import UnreadableError
from oncofed.data.examples import Examples
from oncofed.data.listing import TABLE_SUFFIXES, absolute, list_folder
from oncofed.data.locate import Locator
from oncofed.data.manifest import Image
from oncofed.data.pixels import examine_all, prepared
from oncofed.errors import OncofedError
from oncofed.experiments.run_folder import MODEL
from oncofed.files import PathLike
from oncofed.metrics.decision import Decision
from oncofed.metrics.scores import Predictions
from oncofed.models.file import read_model
from oncofed.progress import bar
from oncofed.study import Evaluation
from oncofed.training.hardware import using
from oncofed.training.inference import predict_images
from oncofed.training.learner import place


@dataclass(frozen=True)
class Prediction:
    """For an image that could not be read, `problem` says why and the rest is None."""

    path: Path
    probability: float | None
    predicted: int | None
    problem: str | None = None


class Scorer:
    """A model file, loaded and ready to run."""

    def __init__(self, path: Path, settings: Evaluation) -> None:
        self.path, self.settings = path / MODEL if path.is_dir() else path, settings
        self._classifier, self.metadata = read_model(self.path)
        self.view = prepared(self.metadata.preprocessing)

    def run(self, examples: Examples) -> Predictions:
        calibration = self.metadata.calibration
        decision = Decision(calibration.scale, calibration.shift, self.metadata.threshold)
        with using(self.settings) as device, bar("Predicting", len(examples)) as advance:
            return predict_images(place(self._classifier, device), decision, examples, advance)


class Model:
    """What `oncofed.load_model` returns."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    @property
    def threshold(self) -> float:
        """Cancer is called at or above this probability."""
        return self._scorer.metadata.threshold

    def predict(self, images: PathLike | Iterable[PathLike]) -> list[Prediction]:
        """Scores image files, and the images in folders and tables, in the order given."""
        settings, view = self._scorer.settings, self._scorer.view
        given = [images] if isinstance(images, str | os.PathLike) else images
        paths = [path for item in given for path in _images_in(absolute(item), settings)]
        cache = Cache()
        examined = examine_all(paths, cache, [view], settings.reading_threads)
        readable = [
            Image(path, facts, class_name="", label=0, source=0, site="")
            for path, facts in zip(paths, examined, strict=True)
            if not isinstance(facts, UnreadableError)
        ]
        examples = Examples(readable, {}, cache, view, seed=0)
        found = self._scorer.run(examples)
        cache.trim()
        columns = examples.images, found.probabilities.tolist(), found.predicted.tolist()
        by_path = {i.path: Prediction(i.path, p, call) for i, p, call in zip(*columns, strict=True)}
        return [
            by_path.get(path) or Prediction(path, None, None, str(facts))
            for path, facts in zip(paths, examined, strict=True)
        ]


def _images_in(path: Path, settings: Evaluation) -> Iterator[Path]:
    if path.is_dir():
        if not (images := list_folder(path).images):
            raise OncofedError(f"There are no images in {path}. Check the path.")
        yield from images
    elif not path.exists():
        raise OncofedError(f"{path} does not exist. Check the path.")
    elif path.suffix.lower() in TABLE_SUFFIXES:
        rows = read_paths(path, settings)
        found = Locator(path.parent).find_all([name for _, name in rows])
        for (number, name), files in zip(rows, found, strict=True):
            if len(files) > 1:
                raise OncofedError(
                    f'{path}, row {number}: "{name}" fits several files. Give its whole path.'
                )
            yield files[0] if files else path.parent / (name or f"row {number}")
    else:
        yield path
