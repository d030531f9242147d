"""The test images that a run called wrongly, and where its model looked in each."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oncofed.runs.folder import METRICS, MODEL, PREDICTIONS
from oncofed.runs.predictions import read_predictions
from oncofed.runs.results import read_results
from oncofed.runs.results.model import RunResults
from oncofed.targets import target_for


@dataclass(frozen=True)
class Mistake:
    path: Path
    site: str
    truth: str
    call: str
    probability: float  # of the class that is explained: cancer, or else the one that was called
    explained: str
    toward: int  # that class's label
    model: Path  # the file that made the call, which never trained on this image


def has_single_predictions(run: Path) -> bool:
    """Says whether the folder holds a model's calls, which a real coordinator's never does."""
    if not all((run / name).exists() for name in (PREDICTIONS, METRICS, MODEL)):
        return False
    results = read_results(run / METRICS)
    return "confusion" in type(getattr(results, "test", results)).model_fields


def mistakes_of(run: Path) -> list[Mistake]:
    """Returns the wrong calls, the most confident first."""
    from oncofed.inference.site_models import SiteModels

    stored, results = read_predictions(run / PREDICTIONS), read_results(run / METRICS)
    calls, target = stored.predictions, target_for(results.data.classes, results.data.outcome)
    folds = results.folds if isinstance(results, RunResults) else []
    homes = {0: run} | {fold.fold: run / fold.folder for fold in folds}
    has_local_layers = results.settings.get("batchnorm") == "local"
    own = {h: SiteModels.in_run(h).files if has_local_layers else {} for h in homes.values()}
    toward, names = target.explained_labels(calls.predicted), target.label_names
    explained, confidence = calls.probability_of(toward), calls.probability_of(calls.predicted)
    wrong = np.flatnonzero(calls.labels != calls.predicted)

    def model_of(row: int) -> Path:
        if (home := homes.get(int(stored.folds[row]))) is None:  # a real site keeps no fold's model
            return run / f"folds/{stored.folds[row]}" / MODEL
        return own[home].get(str(calls.sites[row]), home / MODEL)

    return [
        Mistake(
            Path(stored.paths[row]),
            str(calls.sites[row]),
            names[calls.labels[row]],
            names[calls.predicted[row]],
            float(explained[row]),
            names[toward[row]],
            int(toward[row]),
            model_of(row),
        )
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")]
    ]
