"""Builds a study's model; and for a machine that trains it, its learner."""

import torch

from oncofed.data.images.cache import Cache
from oncofed.modalities import modality_of
from oncofed.modalities.lesions import Lesions
from oncofed.models.bags import BagClassifier
from oncofed.models.classifier import Classifier, build_classifier
from oncofed.models.hub.blueprint import Blueprint
from oncofed.models.seeding import seeded_weights
from oncofed.models.signature import PLAIN, Signature
from oncofed.study.recipes import MOST_FEATURES_SENT
from oncofed.study.schema import Study
from oncofed.training.learner import Learner
from oncofed.training.probes import choose_arithmetic, safe_arithmetic


def model_for(
    study: Study, signature: Signature = PLAIN, blueprint: Blueprint | None = None
) -> Classifier:
    model: Classifier
    if signature.bags:
        model = BagClassifier(signature, study.seed)
    else:
        model = build_classifier(study, *study.width_and_height, study.seed, signature, blueprint)
        model.encoder.freeze(study.frozen_stages, *study.width_and_height)
    if most := study.most_features:
        # Fewer features lose less to noise, but a slide's are each worth more than an image's.
        most = max(most, MOST_FEATURES_SENT) if signature.bags else most
        model.sum_features(-(-model.n_features // most))
    if study.head == "pytorch":
        with seeded_weights(study.seed, "head"):
            model.head.reset_parameters()
    return model


def with_first_finder(model: Classifier, study: Study) -> Classifier:
    """Fits the finder that needs no site's data, if the study has one. A real site is sent it."""
    if study.pooling == "masses" and isinstance(lesions := modality_of(model), Lesions):
        lesions.learn_from_made_up_films(Cache())
    return model


def learner_for(
    study: Study,
    device: torch.device,
    cache: Cache,
    arithmetic: str | None = None,
    signature: Signature = PLAIN,
    blueprint: Blueprint | None = None,
) -> Learner:
    """Puts the model on a device. arithmetic: what the run has used so far, if it has begun."""
    model = model_for(study, signature, blueprint)
    if signature.bags:  # whose arithmetic is too slight to be worth coarser numbers
        return Learner(model, study, device)
    chosen = choose_arithmetic(arithmetic or study.arithmetic, device, cache)
    chosen = safe_arithmetic(chosen, study.arithmetic, model, *study.width_and_height, device)
    learner = Learner(model, study, device, chosen, fast_layers=study.fast_layers)
    if study.folds:  # some fold needs each image's features in float32, and the others share those
        learner.of_features = "float32"
    return learner
