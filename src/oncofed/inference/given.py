"""What `predict` takes in Python, and the list that it returns."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from oncofed.base.errors import OncofedError
from oncofed.base.files import absolute
from oncofed.base.tabular import Columns, Tabular
from oncofed.data.decoding.decoded import Decoded
from oncofed.data.decoding.in_memory import decoded_from, is_one_image
from oncofed.data.tables.frames import is_a_frame, write_frame
from oncofed.inference.loaded import Prediction
from oncofed.inference.score_table import Scores, table_of
from oncofed.targets.contract import Target


@dataclass(frozen=True)
class Given:
    """A file, a folder or a table; or an image in memory, whose path is then only a name."""

    path: Path
    in_memory: Decoded | None = None


def each_given(images: Any, scratch: Path, path_column: str | None) -> Iterator[Given]:
    """scratch: a folder in which to write each DataFrame."""
    is_one = isinstance(images, str) or is_a_frame(images) or is_one_image(images)
    items = images if isinstance(images, Iterable) and not is_one else [images]
    for index, item in enumerate(items):
        name = "`images`" if is_one or items is not images else f"`images[{index}]`"
        if isinstance(item, str | os.PathLike):
            yield Given(absolute(item))
        elif is_a_frame(item):
            yield Given(write_frame(item, scratch, "table", path_column, needs_every_row=True))
        elif is_one_image(item):
            decoded = decoded_from(item, name)
            digest = hashlib.sha256(decoded.pixels.data).hexdigest()[:12]
            yield Given(Path(f"image-{digest}"), decoded)
        else:
            raise OncofedError(
                f"{name} is of the type {type(item).__name__}. Give a path, a DataFrame, an image "
                "as a NumPy array or from Pillow, or a list of those."
            )


class Predictions(Tabular, list[Prediction]):
    """A list of predictions, which also makes the table that `oncofed predict` writes."""

    _target: Target

    @classmethod
    def of(cls, rows: Iterable[Prediction], target: Target) -> Self:
        predictions = cls(rows)
        predictions._target = target
        return predictions

    def _columns(self) -> Columns:
        return table_of({"": Scores(self._target, self)})
