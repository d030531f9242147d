"""Gives a hospital that never joined a personal head, from a few labelled images of its own."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.files import write_csv
from oncofed.base.formats import Record
from oncofed.base.outputs import prepare_folder
from oncofed.base.progress import bar, no_progress
from oncofed.base.wording import counted, some_of
from oncofed.data.account import survey_warnings
from oncofed.data.checks.appearance import appearance_of
from oncofed.data.columns.covariates import with_covariates
from oncofed.data.examples import Examples
from oncofed.data.images.cache import Cache
from oncofed.inference.evaluate import survey_for_model
from oncofed.inference.loaded import LoadedModel
from oncofed.inference.overlap import overlap_with_training
from oncofed.inference.withheld import widened
from oncofed.modalities import modality_of
from oncofed.models.file import write_model
from oncofed.models.names import weights_of
from oncofed.runs import folder as files
from oncofed.study.settings import AdaptSettings
from oncofed.targets.contract import Target
from oncofed.training.hardware import using
from oncofed.training.learner import place
from oncofed.training.outputs import head_inputs
from oncofed.training.personal import mixed_head

_FOLDS, _FEWEST_PATIENTS = 5, 3


class Adapted(Record):
    model: str
    images: int
    example: str  # what those are: "image" or "slide"
    cancers: int | None  # None for named classes, as is the threshold
    shared_share: float
    threshold: float | None
    warnings: list[str]


def adapt(
    loaded: LoadedModel, data: Sequence[Path], settings: AdaptSettings, folder: files.RunFolder
) -> Adapted:
    """Fits a personal head and writes the model. All images fit it, so none is left to score it."""
    if not data:
        raise OncofedError("No DATA was given. Name a folder or a label table.")
    if loaded.metadata.outcome.time:
        raise OncofedError(
            "A model of survival cannot be adapted. `oncofed evaluate` says how well it does at a "
            "new site, and `oncofed train` can take that site in."
        )
    prepare_folder(folder.path, "--out")
    if folder.mark("adapt") and (folder / files.MODEL).exists():
        raise OncofedError(f"{folder.path} already holds an adapted model. Choose another --out.")
    metadata, survey = loaded.metadata, survey_for_model(loaded, data)
    target = loaded.target
    images, warnings = with_covariates(survey.images, metadata.covariates)
    examples = Examples(images, {}, Cache(), loaded.view, seed=0)
    trials = [
        (examples.only(~mask), examples.only(mask)) for mask in _folds_of(examples, data, target)
    ]
    if overlap_with_training(survey.images, loaded)[0]:
        warnings.append(
            f"Some of these {loaded.example}s trained the model, so they flatter its head and bias "
            "the new threshold. A site that took part gets a head of its own from `oncofed train`."
        )
    weights = weights_of(loaded.classifier).map(lambda tensor: tensor.clone())
    with using(settings) as device:
        model = place(
            loaded.classifier,
            device,
            fast_layers=settings.fast_layers,
            batch_size=settings.batch_size,
        )
        stored_as = modality_of(model).identity()
        with bar("Adapting", len(examples)) as advance:
            modality_of(model).features(examples, range(len(examples)), stored_as, advance)
        head = mixed_head(
            model,
            lambda part: head_inputs(model, part, no_progress, stored_as),
            examples,
            trials,
            settings,
            ridge_penalty=None,
        )
        check = metadata.input_check and widened(metadata.input_check, model, examples, stored_as)
    assert head.shared_share is not None
    sites = some_of(list(dict.fromkeys(image.site for image in images)), 3)
    role = f"adapted to {sites} only, whose head is {head.shared_share:.0%} the shared one"
    metadata = metadata.with_decision(head.decision, role).model_copy(update={"input_check": check})
    # Its threshold suits these images and no others, so only they are what it knows.
    if not metadata.bags:
        metadata = metadata.model_copy(update={"appearances": [appearance_of(examples)]})
    with folder.locked():
        folder.set_mark("adapt", seen=sorted({image.info.picture for image in images}))
        rows = [(str(image.path), "train", target.stored_labels[image.label]) for image in images]
        write_csv(folder / files.SPLITS, ("path", "split", "label"), rows)
        write_model(folder / files.MODEL, weights | head.tensors, metadata)
    warnings += survey_warnings(survey)
    for warning in warnings:
        log.warning(warning)
    return Adapted(
        model=str(folder / files.MODEL),
        images=len(examples),
        example=loaded.example,
        cancers=int(examples.labels.sum()) if target.has_threshold else None,
        shared_share=head.shared_share,
        threshold=target.stored_thresholds(head.decision)["threshold"],
        warnings=warnings,
    )


def _folds_of(examples: Examples, data: Sequence[Path], target: Target) -> list[np.ndarray]:
    """Returns a mask of whole patients for each fold, stratified so none takes a whole class."""
    labels_of = {
        group: frozenset(examples.labels[examples.groups == group].tolist())
        for group in dict.fromkeys(examples.groups)
    }
    present = sorted(set(examples.labels.tolist()))
    for label in present if len(present) > 1 else range(target.n_outputs):
        name = target.label_phrases[label]
        if (count := sum(label in labels for labels in labels_of.values())) < _FEWEST_PATIENTS:
            raise OncofedError(
                f"{data[0]} has {counted(count, 'patient')} {name}, counting copies as one. "
                f"Adapting needs at least {_FEWEST_PATIENTS} of each class, and ten do better."
            )
    in_turn = sorted(labels_of, key=lambda group: np.mean(list(labels_of[group])))
    folds = (np.isin(examples.groups, in_turn[first::_FOLDS]) for first in range(_FOLDS))
    return [mask for mask in folds if mask.any()]
