"""Runs a stored model over labelled images, with each site's own head where it has one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
import torch

from oncofed.base.progress import bar
from oncofed.base.wording import counted, some_of
from oncofed.data.examples import Examples
from oncofed.data.tables.columns import site_in
from oncofed.inference.loaded import LoadedModel
from oncofed.inference.site_models import SiteModels
from oncofed.inference.withheld import alarm_on_shift, in_brief, judged_examples
from oncofed.metrics.scores import Predictions, concatenate
from oncofed.modalities import modality_of
from oncofed.models.classifier import Classifier
from oncofed.models.input_check import Problem
from oncofed.models.names import weights_of
from oncofed.runs.evaluation.marks import has_fitted_finder, marks_from
from oncofed.runs.results.model import Marks
from oncofed.training.hardware import using
from oncofed.training.learner import place
from oncofed.training.outputs import predict_images


@dataclass(frozen=True)
class Predicted:
    """What a model made of some examples, in their order."""

    predictions: Predictions
    model_at: Callable[[str], Classifier] | None = None  # unless they were made before
    marks: Marks | None = None
    own_thresholds: np.ndarray | float = np.nan  # of the examples that a site's own head scored
    problems: list[Problem] = field(default_factory=list)
    alarms: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    own_heads: list[str] = field(default_factory=list)  # the sites that were scored by theirs


def predicted(loaded: LoadedModel, examples: Examples) -> Predicted:
    site_models, check = SiteModels.in_run(loaded.named), loaded.metadata.input_check
    owners = _owners_of(examples, site_models, loaded)
    with using(loaded.settings) as device, bar("Predicting", len(examples)) as advance:
        models = _Models(loaded, site_models, device)
        # Counting hits, and checking the images, need the features again.
        is_stored = check or any(image.boxes for image in examples.images)
        parts, thresholds = [], np.full(len(examples), np.nan)
        for owner in np.unique(owners):
            own, is_its = models.of(owner), owners == owner
            key = modality_of(own.classifier).identity() if is_stored else None
            parts.append(
                predict_images(own.classifier, own.decision, examples.only(is_its), advance, key)
            )
            thresholds[is_its] = own.decision.threshold if owner else np.nan
        predictions = concatenate(parts).only(np.argsort(np.argsort(owners, kind="stable")))
        modality = modality_of(shared := models.of("").classifier)
        stored_as = modality.identity() if is_stored else None
        has_finder = has_fitted_finder(weights_of(shared))
        marks = marks_from(modality.count_hits(examples, stored_as)) if has_finder else None
        problems, places = (
            ([], [])
            if loaded.metadata.bags
            else judged_examples(shared, examples, check, stored_as)
        )
    alarms, owner_at = [], dict(zip(predictions.sites.tolist(), owners.tolist(), strict=True))
    for site in owner_at:
        here = predictions.sites == site
        whose = f"the {counted(int(here.sum()), 'image')} of {site}"
        of_its_images = list(compress(problems, here)), list(compress(places, here))
        alarms.append(alarm_on_shift(*of_its_images, check, whose))
    own_heads = sorted(set(owners.tolist()) - {""})
    warnings = [_on_own_heads(own_heads), in_brief(problems)]
    return Predicted(
        predictions,
        lambda site: models.of(owner_at[site]).classifier,
        marks,
        thresholds,
        problems,
        list(filter(None, alarms)),
        list(filter(None, warnings)),
        own_heads,
    )


class _Models:
    """The shared model on a device, and beside it one site's own at a time."""

    def __init__(self, shared: LoadedModel, own: SiteModels, device: torch.device) -> None:
        self._device, self._files = device, own.files
        self._shared, self._latest = self._placed(shared), dict[str, LoadedModel]()

    def of(self, owner: str) -> LoadedModel:
        if owner and owner not in self._latest:
            own = LoadedModel(self._files[owner], self._shared.settings)
            self._latest = {owner: self._placed(own)}
        return self._latest.get(owner, self._shared)

    def _placed(self, loaded: LoadedModel) -> LoadedModel:
        layers, batch_size = loaded.settings.fast_layers, loaded.settings.batch_size
        place(loaded.classifier, self._device, fast_layers=layers, batch_size=batch_size)
        return loaded


def _on_own_heads(sites: list[str]) -> str | None:
    if not sites:
        return None
    return (
        f"A site's own head, with its own threshold, scores the images of {some_of(sites)}. For "
        "the shared head, give model.safetensors in the place of the run's folder."
    )


def _owners_of(examples: Examples, models: SiteModels, loaded: LoadedModel) -> np.ndarray:
    """Returns the site whose own model scores each image, by its table's row; or else ""."""
    owners = dict[str, str]()
    sites = [site_in(i.cells, loaded.settings) if models.files else "" for i in examples.images]
    for site in set(sites):
        owners[site] = models.owner_for(site, "DATA") or ""
    return np.array([owners[site] for site in sites], str)
