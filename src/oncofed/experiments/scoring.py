"""From a model and held-out images to predictions.csv and the scores of metrics.json."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from oncofed.data.groups import gather
from oncofed.data.manifest import Image
from oncofed.errors import OncofedError
from oncofed.files import rows_in, write_csv
from oncofed.metrics.intervals import intervals
from oncofed.metrics.scores import Predictions, as_numbers, confusion, score
from oncofed.metrics.shortcuts import collapse_warning, site_aucs, site_warning

_LIBRARIES = ("oncofed", "torch", "timm", "numpy", "pillow", "pydicom")


def scored(predictions: Predictions, seed: int) -> dict[str, Any]:
    cells = confusion(predictions, np.ones(len(predictions.labels)))
    sizes = {"images": len(predictions.labels), "groups": len(np.unique(predictions.groups))}
    return {
        "test": as_numbers(score(predictions)) | {n: int(c) for n, c in cells.items()} | sizes,
        "intervals": intervals(predictions, seed),
    }


def summarise(
    predictions: Predictions, counts: Mapping[str, dict[str, dict[str, int]]], seed: int
) -> tuple[dict[str, Any], list[str]]:
    """Pooled and per-site scores, and any warnings. counts: by site, split and class."""
    pooled = scored(predictions, seed)
    sites = {
        site: {
            "counts": held,
            **(scored(predictions.at(site), seed) if len(counts) > 1 else pooled),
        }
        for site, held in counts.items()
    }
    aucs, alarms = checks(predictions, counts, pooled["test"]["auc"])
    return pooled | {"sites": sites, **aucs}, alarms


def checks(
    predictions: Predictions, counts: Mapping[str, dict[str, dict[str, int]]], auc: float | None
) -> tuple[dict[str, float | None], list[str]]:
    """What knowing the site is worth, and the alarms."""
    aucs = site_aucs(predictions, {site: _cancer_rate(held) for site, held in counts.items()})
    classes = {name for held in counts.values() for name, count in held["test"].items() if count}
    is_withheld = len(classes) > len(np.unique(predictions.labels))  # a whole class
    collapse = None if is_withheld else collapse_warning(predictions)
    return aucs, list(filter(None, [collapse, site_warning(auc, **aucs)]))


def _cancer_rate(counts: dict[str, dict[str, int]]) -> float:
    """As a model could have learnt it: from the site's training images, where it has any."""
    known = next(
        c for split in ("train", "test", "validation") if any((c := counts.get(split, {})).values())
    )
    return known["cancer"] / sum(known.values())


def write_predictions(path: Path, images: Iterable[Image], predictions: Predictions) -> None:
    columns = predictions.probabilities.tolist(), predictions.predicted.tolist()
    rows = [
        (str(image.path), image.site, image.label, probability, call)
        for image, probability, call in zip(images, *columns, strict=True)
    ]
    write_csv(path, ("path", "site", "label", "probability", "predicted"), sorted(rows))


def per_patient(
    images: Sequence[Image], predictions: Predictions, seed: int
) -> dict[str, Any] | None:
    """A patient has cancer if any image has, and scores as the most suspicious image does."""
    known = (row for row, image in enumerate(images) if image.patient)
    patients = gather(known, lambda row: (images[row].source, images[row].patient)).values()
    if not patients:
        return None
    worst = predictions.only(
        np.array([max(rows, key=predictions.probabilities.__getitem__) for rows in patients])
    )
    return scored(
        replace(worst, labels=np.array([predictions.labels[rows].max() for rows in patients])), seed
    )


def read_predictions(path: Path, splits: Path) -> Predictions:
    try:
        groups = {row["path"]: int(row["group"]) for row in rows_in(splits)}
        found = [
            (
                int(r["label"]),
                float(r["probability"]),
                int(r["predicted"]),
                groups[r["path"]],
                r["site"],
            )
            for r in rows_in(path)
        ]
        return Predictions(*map(np.array, zip(*found, strict=True)))
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise OncofedError(
            f"{path} or {splits.name} beside it is missing or damaged. Delete metrics.json there, "
            "and run the same command again to write them anew."
        ) from error


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
