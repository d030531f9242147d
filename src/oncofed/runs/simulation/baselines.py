"""Trains the models that a federation is measured against, on its split and with its recipe."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from oncofed.algorithms.fedavg import FedAvg
from oncofed.algorithms.heads.contract import RIDGE_PENALTIES
from oncofed.base.events import log
from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.federation.coordinator.roster import enrol
from oncofed.metrics.balance import Balance
from oncofed.metrics.decision import Decision
from oncofed.metrics.scores import Predictions
from oncofed.privacy.withholding import trains
from oncofed.runs.evaluation.evidence.contract import TestResults
from oncofed.runs.evaluation.others import ALONE, COVARIATES_ALONE, IMAGE_ALONE, POOLED
from oncofed.runs.federation import Fit
from oncofed.runs.fit import train_model
from oncofed.runs.learner import learner_for, with_first_finder
from oncofed.runs.partition import Partition
from oncofed.runs.predictions import ImagePredictions
from oncofed.runs.simulation.federation import Simulation
from oncofed.training.learner import Learner

_PLAIN = {"compress": False, "secure_aggregation": False, "epsilon": None, "min_class_images": 0}


class WithBaselines(Simulation):
    """A simulation whose test also fits the models that the study sets it against."""

    def test(self, fitted: Fit) -> TestResults:
        tests = super().test(fitted)
        if self.study.baselines:
            self.outcomes.others |= baselines(self)
        if self.partition.signature.covariates:
            self.outcomes.others |= covariate_ablations(self)
        return tests


def baselines(federation: Simulation) -> dict[str, ImagePredictions]:
    """Trains each site alone, and all data pooled, to show whether joining is worth it.

    Where sites get personal heads, so does a site alone: the two then differ only in joining.
    Nothing leaves a site that is alone, and so no baseline masks, noises or withholds anything.
    """
    personal = federation.study.personal_heads
    minimum = federation.study.min_class_images
    trainers = [
        s for s in federation.numbers if trains(federation.sites[s].images["train"], minimum)
    ]
    alone = [
        _as_one_site(federation, f"{site} alone", [site], f"alone-{number}", [site], personal)
        for site, number in federation.numbers.items()
        if site in trainers and federation.sites[site].images["test"]
    ]
    pooled = _as_one_site(federation, "All data pooled", trainers, "pooled", list(federation.sites))
    return {POOLED: pooled} | ({ALONE: ImagePredictions.joined(alone)} if alone else {})


def covariate_ablations(federation: Simulation) -> dict[str, ImagePredictions]:
    """Trains the same federation without covariates, and a head on them alone."""
    learner = federation.learner
    signature = replace(learner.model.signature, covariates=())
    learner = learner_for(
        federation.study, learner.device, federation.partition.cache, learner.arithmetic, signature
    )
    with_first_finder(learner.model, federation.study)
    plain = replace(
        federation,
        title="Image alone",
        learner=learner,
        initial=learner.read(),
        checkpoints=federation.checkpoints / IMAGE_ALONE,
    )
    kept = _trained(plain)
    tested = (plain.predict(name, kept, site.images["test"]) for name, site in plain.sites.items())
    return {
        IMAGE_ALONE: ImagePredictions.joined(tested),
        COVARIATES_ALONE: _covariates_alone(federation),
    }


def trained_as_one(
    title: str,
    partition: Partition,
    sites: list[str],
    learner: Learner,
    initial: Tensors,
    checkpoints: Path,
) -> tuple[Simulation, Snapshot]:
    """Trains some sites' images as one site called `title`, with nothing masked or withheld."""
    plain = replace(partition, study=partition.study.model_copy(update=_PLAIN))
    alone = Simulation(
        title, plain, {title: sites}, learner, FedAvg(), initial, checkpoints, is_a_baseline=True
    )
    model = _trained(alone)
    if partition.study.is_of_survival:
        # A few patients' baseline hazard differs much between folds, and would spoil their ranking.
        model = replace(model, decision=Decision())
    return alone, model


def _trained(baseline: Simulation) -> Snapshot:
    def warn(warning: str) -> None:
        log.warning(f"{baseline.title}: {warning}")

    return train_model(baseline, enrol(baseline.aggregator), warn=warn).kept(baseline.study.keep)


def _as_one_site(
    federation: Simulation,
    title: str,
    sites: list[str],
    place: str,
    tested: list[str],
    personal: bool = False,
) -> ImagePredictions:
    """Trains some sites' images as one site, and predicts the test images of `tested`."""
    first = federation.learner, federation.initial, federation.checkpoints / place
    alone, kept = trained_as_one(title, federation.partition, sites, *first)
    parts = []
    for site in tested:
        model = kept if site in sites else replace(kept, accepted={})
        test = alone.partition.examples([site], "test")
        parts.append(alone.predict(title, model, test, personal=personal))
    return ImagePredictions.joined(parts)


def _covariates_alone(federation: Simulation) -> ImagePredictions:
    """Predicts from covariates alone, by a closed-form head with its own calibration."""
    partition, encode = federation.partition, federation.model.covariates
    signature = partition.signature

    def inputs_of(examples: Examples) -> torch.Tensor:
        values = examples.covariates.reshape(len(examples), len(encode.columns))
        return encode(torch.from_numpy(values).to(federation.learner.device)).cpu().double()

    training = [federation.sites[site].images["train"] for site in federation.numbers]
    counts = np.array([np.bincount(part.labels, minlength=signature.outputs) for part in training])
    solver = signature.head_solver
    moments = (solver.moments([(part.labels, inputs_of(part))], encode.width) for part in training)
    fit = solver.fit(zip(moments, counts, strict=True), Balance.of(counts))
    head = fit.heads(RIDGE_PENALTIES[:1])

    def logits(examples: Examples) -> np.ndarray:
        return head.logits(inputs_of(examples))[0].numpy()

    validation = partition.examples(list(federation.numbers), "validation")
    test = partition.examples(list(federation.sites), "test")
    validated = signature.target.validation_of(logits(validation), validation.labels)
    decision, _ = validated.decision(federation.study, counts.sum(axis=0), is_prior_free=True)
    test_logits, sites = logits(test), np.array([image.site for image in test.images], str)
    calls = decision.probabilities(test_logits), decision.calls(test_logits)
    return ImagePredictions(
        test.images, Predictions(test.labels, *calls, test.groups, sites, signature.classes)
    )
