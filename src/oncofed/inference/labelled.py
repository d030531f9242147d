"""Runs a stored model over labelled images, with each site's own head where it has one."""

from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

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
    model: Classifier | None = None  # on its device, unless the predictions were made before
    marks: Marks | None = None
    problems: list[Problem] = field(default_factory=list)
    alarms: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def predicted(loaded: LoadedModel, examples: Examples) -> Predicted:
    owners, check = _owners_of(examples, loaded), loaded.metadata.input_check
    with using(loaded.settings) as device, bar("Predicting", len(examples)) as advance:
        settings, parts = loaded.settings, []

        def placed(one: LoadedModel) -> Classifier:
            layers, batch_size = settings.fast_layers, settings.batch_size
            return place(one.classifier, device, fast_layers=layers, batch_size=batch_size)

        modality = modality_of(model := placed(loaded))
        # Counting hits, and checking the images, need the features again.
        is_stored = check or any(image.boxes for image in examples.images)
        stored_as = modality.identity() if is_stored else None
        for owner in np.unique(owners):
            own = (
                LoadedModel(SiteModels.in_run(loaded.named).files[owner], settings)
                if owner
                else loaded
            )
            of_site = placed(own) if owner else model
            key = stored_as and modality_of(of_site).identity()
            parts.append(
                predict_images(of_site, own.decision, examples.only(owners == owner), advance, key)
            )
        predictions = concatenate(parts).only(np.argsort(np.argsort(owners, kind="stable")))
        has_finder = has_fitted_finder(weights_of(model))
        marks = marks_from(modality.count_hits(examples, stored_as)) if has_finder else None
        result = Predicted(predictions, model, marks)
        if named := sorted(filter(None, set(owners))):
            result.warnings.append(
                f"The images of {some_of(named)} are scored by that site's own head and threshold. "
                "For the shared head, give model.safetensors in the place of the run's folder."
            )
        if loaded.metadata.bags:
            return result
        problems, distances = judged_examples(model, examples, check, stored_as)
    for site in dict.fromkeys(predictions.sites.tolist()):
        here = predictions.sites == site
        whose = f"the {counted(int(here.sum()), 'image')} of {site}"
        of_its_images = list(compress(problems, here)), list(compress(distances, here))
        if alarm := alarm_on_shift(*of_its_images, check, whose):
            result.alarms.append(alarm)
    result.warnings.extend(filter(None, [in_brief(problems)]))
    return replace(result, problems=problems)


def _owners_of(examples: Examples, loaded: LoadedModel) -> np.ndarray:
    """Returns the site whose own model scores each image, by its table's row; or else ""."""
    models, owners = SiteModels.in_run(loaded.named), dict[str, str]()
    sites = [site_in(i.cells, loaded.settings) if models.files else "" for i in examples.images]
    for site in set(sites):
        owners[site] = models.owner_for(site, "DATA") or ""
    return np.array([owners[site] for site in sites], str)
