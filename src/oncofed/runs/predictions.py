"""One model's predictions of test images, in memory and as predictions.csv."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.files import rows_in, unescape_formula, write_csv
from oncofed.base.wording import printable
from oncofed.data.records import Image
from oncofed.metrics.scores import Predictions, concatenate
from oncofed.runs.folder import METRICS, SPLITS
from oncofed.targets import target_for
from oncofed.targets.classes import OF_CLASS


def columns_of(predictions: Predictions) -> dict[str, list[Any]]:
    """Returns the label, the probabilities and the call, as a table holds them."""
    target = target_for(predictions.classes)
    labels = np.array(target.stored_labels)
    return {
        "label": labels[predictions.labels].tolist(),
        **target.probability_columns(predictions.probabilities),
        "predicted": labels[predictions.predicted].tolist(),
    }


@dataclass(frozen=True)
class ImagePredictions:
    """Test images, paired with one model's predictions of them."""

    images: Sequence[Image]
    predictions: Predictions  # in the same order

    @classmethod
    def joined(cls, parts: Iterable["ImagePredictions"]) -> "ImagePredictions":
        parts = list(parts)
        images = [image for part in parts for image in part.images]
        return cls(images, concatenate([part.predictions for part in parts]))

    def only(self, rows: np.ndarray) -> "ImagePredictions":
        """Returns the chosen rows. rows: a mask, or indices."""
        places = np.arange(len(self.images))[rows]
        return ImagePredictions(
            [self.images[place] for place in places], self.predictions.only(places)
        )

    def in_order(self) -> "ImagePredictions":
        """Sorts the rows by site and path, so that two models' rows pair up."""
        keys = [_key(image) for image in self.images]
        return self.only(np.array(sorted(range(len(keys)), key=keys.__getitem__), int))

    def write(self, path: Path, problems: Sequence[str] = ()) -> None:
        """Writes the table. problems: each image's, which get a column if any image has one."""
        columns = columns_of(self.predictions)
        header = ["path", "site", *columns, "patient", "class", "group"]
        header += ["fold"] * any(image.fold for image in self.images)
        rows = [
            (str(i.path), i.site, *cells, i.patient_id, i.class_name, i.group, i.fold)
            for i, *cells in zip(self.images, *columns.values(), strict=True)
        ]
        rows = [row[: len(header)] for row in rows]
        if any(problems):
            header, rows = (
                [*header, "problem"],
                [(*r, p) for r, p in zip(rows, problems, strict=True)],
            )
        write_csv(path, header, sorted(rows))


@dataclass(frozen=True)
class StoredPredictions:
    """What a predictions.csv holds, in the order of its rows."""

    paths: list[str]
    predictions: Predictions
    folds: np.ndarray  # zeros, without any


def read_predictions(path: Path) -> StoredPredictions:
    try:
        rows = rows_in(path)
        groups = _groups_of(rows, path.with_name(SPLITS))
        classes = tuple(h.removeprefix(OF_CLASS) for h in rows[0] if h.startswith(OF_CLASS))
        label_of = (lambda cell: classes.index(unescape_formula(cell))) if classes else int
        parsed = [
            (
                label_of(r["label"]),
                [float(r[OF_CLASS + name]) for name in classes] or float(r["probability"]),
                label_of(r["predicted"]),
                group,
                unescape_formula(r["site"]),
            )
            for r, group in zip(rows, groups, strict=True)
        ]
        labels, probabilities, calls, patients, sites = map(np.array, zip(*parsed, strict=True))
        return StoredPredictions(
            [unescape_formula(row["path"]) for row in rows],
            Predictions(labels, probabilities, calls, patients, sites, classes),
            np.array([int(row.get("fold", 0)) for row in rows]),
        )
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise OncofedError(
            f"{path} is missing or damaged. Delete {METRICS} in its run, and run the same command "
            "again to write it anew."
        ) from error


def read_image_predictions(path: Path, images: Iterable[Image]) -> ImagePredictions:
    """Pairs a predictions.csv with the test images at its sites, which may have moved."""
    stored = read_predictions(path)
    rows = list(zip(map(printable, stored.predictions.sites), stored.paths, strict=True))
    places, sites = sorted(range(len(rows)), key=rows.__getitem__), {site for site, _ in rows}
    tested = sorted((image for image in images if printable(image.site) in sites), key=_key)
    names = [printable(Path(rows[place][1]).name) for place in places]
    if names != [printable(image.path.name) for image in tested]:
        raise OncofedError(
            f"{path} names other files than DATA has now. Give the files their old names, or "
            f"delete {METRICS} in its run to have them scored anew."
        )
    predictions = stored.predictions.only(np.array(places))
    return ImagePredictions(
        tested, replace(predictions, sites=np.array([image.site for image in tested], str))
    )


def _key(image: Image) -> tuple[str, str]:
    return printable(image.site), str(image.path)


def _groups_of(rows: list[dict[str, str]], splits: Path) -> list[int]:
    """Returns each row's group.

    The first release wrote them only into splits.csv, and an evaluation's nowhere.
    """
    if not rows or "group" in rows[0]:
        return [int(row["group"]) for row in rows]
    if not splits.exists():
        return list(range(len(rows)))
    groups = {row["path"]: int(row["group"]) for row in rows_in(splits)}
    return [groups[row["path"]] for row in rows]
