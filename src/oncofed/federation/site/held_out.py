"""A real site's predictions of its test images, which it keeps until their sums are asked for.

Each fold's model predicts its own part. The site then answers for all parts at once, so that its
minimum of patients applies to its whole test, and no fold need be told apart from the others.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from oncofed.base import formats
from oncofed.base.tensor_file import read_tensors, write_versioned
from oncofed.base.tensors import from_numpy
from oncofed.data.examples import Examples
from oncofed.data.records import Image
from oncofed.federation.failures import Code, RefusalError
from oncofed.federation.model_roles import Role
from oncofed.metrics.scores import Predictions


@dataclass(frozen=True)
class HeldOut:
    """Stores predictions of a site's test images, in a file for each role and fold."""

    folder: Path
    tested: Examples  # all of them, in any fold
    classes: tuple[str, ...]
    fit: str = ""  # the fold whose part `keep` is given

    def keep(
        self, role: Role, images: Iterable[Image], predictions: Predictions, of_units: float = 0
    ) -> None:
        """Stores the predictions of these images. of_units: their model's threshold for units."""
        rows = self._rows_of(images)
        tensors = from_numpy(
            rows=rows,
            probabilities=predictions.probabilities,
            predicted=predictions.predicted,
            of_units=np.full(len(rows), float(of_units)),
        )
        path = self.folder / role / f"{self.fit or 'all'}.safetensors"
        write_versioned(path, formats.HELD_OUT, tensors, {})

    def knows(self, role: Role) -> bool:
        """Says whether any such predictions were kept, even those of no image."""
        return any((self.folder / role).glob("*.safetensors"))

    def has(self, role: Role, examples: Examples) -> bool:
        """Says whether all these examples have been predicted."""
        return bool(
            np.isin(self._rows_of(examples.images), self._stored(role).get("rows", [])).all()
        )

    def read(self, role: Role, examples: Examples) -> Predictions:
        shape = (len(examples), len(self.classes)) if self.classes else (len(examples),)
        return Predictions(
            examples.labels,
            self._column(role, "probabilities", examples).reshape(shape),
            self._column(role, "predicted", examples).astype(int),
            examples.groups,
            np.array([image.site for image in examples.images], str),
            self.classes,
        )

    def unit_thresholds(self, role: Role, examples: Examples) -> np.ndarray:
        return self._column(role, "of_units", examples)

    def _column(self, role: Role, name: str, examples: Examples) -> np.ndarray:
        if not len(examples):
            return np.zeros(0)
        if not self.has(role, examples):
            raise RefusalError(Code.STATE_LOST, f"it lacks some of the predictions called {role}")
        stored = self._stored(role)
        places = dict(zip(stored["rows"].tolist(), range(len(stored["rows"])), strict=True))
        return stored[name][[places[row] for row in self._rows_of(examples.images).tolist()]]

    def _stored(self, role: Role) -> dict[str, np.ndarray]:
        paths = sorted((self.folder / role).glob("*.safetensors"))
        parts = [read_tensors(path, "Train into a new --out.")[0] for path in paths]
        names = parts[0] if parts else ()
        return {name: np.concatenate([part[name].numpy() for part in parts]) for name in names}

    def _rows_of(self, images: Iterable[Image]) -> np.ndarray:
        return np.array([self._rows[_key(image)] for image in images], np.int64)

    @cached_property
    def _rows(self) -> dict[object, int]:
        return {_key(image): row for row, image in enumerate(self.tested.images)}


def _key(image: Image) -> object:
    return image.path, image.info.digest, image.label, image.group
