"""Trains the federation of a partition, tests it, and writes the models and scores."""

import logging
import time
from dataclasses import replace
from typing import Any

import numpy as np

from oncofed.algorithms.choose import choose_method
from oncofed.data.appearance import appearance_of
from oncofed.errors import OncofedError
from oncofed.experiments import outcome
from oncofed.experiments import run_folder as files
from oncofed.experiments.baselines import baselines
from oncofed.experiments.forecast import announce_time
from oncofed.experiments.partition import Partition
from oncofed.experiments.pictures import write_cases
from oncofed.experiments.scoring import per_patient, scored, summarise, write_predictions
from oncofed.experiments.simulate import STATE, Simulation, learner_for, simulate
from oncofed.federation.checkpoint import last_round_in
from oncofed.federation.withholding import is_disclosed, too_few_in_words, trains, withheld_in_words
from oncofed.files import safe_name, write_json
from oncofed.metrics.scores import Predictions
from oncofed.models.backbones import licence_of
from oncofed.models.file import write_model
from oncofed.seeds import derive
from oncofed.training.hardware import using
from oncofed.training.probes import check_memory

log = logging.getLogger(__name__)


def fit(partition: Partition, folder: files.RunFolder, fingerprint: str) -> dict[str, Any]:
    study, started = partition.study, time.perf_counter()
    with using(study) as device:
        learner = learner_for(study, device, partition.cache, folder.arithmetic())
        sizes = {site: sum(partition.counts(site)["train"].values()) for site in partition.sites}
        members = {s: [s] for s, size in sizes.items() if trains(size, study.min_class_images)}
        if not members:
            raise OncofedError("No site has min_class_images training images. Lower it.")
        largest = max(sizes.values())
        check_memory(learner, *study.width_and_height, min(study.batch_size, largest))
        initial = learner.read()
        folder.begin(study, fingerprint, arithmetic=learner.arithmetic, seen=partition.seen)
        partition.write_splits(folder / files.SPLITS)

        method, checkpoints = choose_method(study, study.lr), folder / files.CHECKPOINT
        announce_time(partition, learner, last_round_in(checkpoints / STATE))
        run = simulate("Federation", members, partition, learner, method, initial, checkpoints)
        partition.account["appearances"] = [appearance_of(s.training) for s in run.sites.values()]
        partition.account["trained_on"] = f"{derive(0, *partition.seen):x}"
        predictions = run.test(run.kept)
        last = run.state.last
        of_last = predictions if run.kept.round == last.round else run.test(last)
        metrics = _metrics(run, predictions, of_last)
        if study.baselines:
            metrics["baselines"] = baselines(run, predictions, initial, checkpoints)
        partition.cache.trim()
        outcome.clear(folder)
        tests = [partition.examples([site], "test") for site in partition.sites]
        if study.report_images:
            rows = [(held, index) for held in tests for index in range(len(held))]
            metrics["cases"] = write_cases(rows, predictions, run.kept_model_at, folder)

    for warning in metrics["warnings"]:
        if warning not in (*metrics["alarms"], *partition.warnings, *run.state.warnings):
            log.warning(warning)
    metrics["models"] = _write_models(run, folder)
    tested = [image for held in tests for image in held.images]
    metrics["patients"] = per_patient(tested, predictions, study.seed)
    metrics["weights_licence"] = licence_of(learner.model.backbone, study.weights)
    write_predictions(folder / files.PREDICTIONS, tested, predictions)
    if of_last is not predictions:
        write_predictions(folder / files.LAST_PREDICTIONS, tested, of_last)
    metrics |= {"device": str(device), "arithmetic": learner.arithmetic}
    metrics["seconds"] = time.perf_counter() - started
    write_json(folder / files.METRICS, metrics)
    return files.read_json(folder / files.METRICS)


def _metrics(run: Simulation, predictions: Predictions, of_last: Predictions) -> dict[str, Any]:
    partition, study = run.partition, run.partition.study
    counts = {site: partition.counts(site) for site in partition.sites}
    visible = np.zeros(len(predictions.labels), bool)  # as a real coordinator would see them
    warnings = list(partition.warnings)
    for site, held in counts.items():
        own = predictions.sites == site
        visible[own] = is_disclosed(predictions.labels[own], study.min_class_images)
        warnings += too_few_in_words(site, sum(held["train"].values()), study.min_class_images)
        tested = {"test": np.array([*held["test"].values()])}
        warnings += withheld_in_words(site, tested, study.min_class_images)
    summary, alarms = summarise(predictions.only(visible), counts, study.seed)
    last = summary if of_last is predictions else scored(of_last.only(visible), study.seed)
    averaged = None
    if run.learner.roles.local:
        averaged = scored(run.test(replace(run.kept, accepted={})).only(visible), study.seed)
    metrics = outcome.metrics_of(
        study, run.state, summary, last, averaged, alarms, partition.account, warnings
    )
    return metrics | {
        "inflated": scored(run.test_leakily(), study.seed) if partition.leaky else None
    }


def _write_models(run: Simulation, folder: files.RunFolder) -> dict[str, str]:
    """Returns the role of each file."""
    about = run.partition.study, run.learner.model, run.partition.account
    roles = outcome.write_models(*about, run.state, run.learner.roles, folder)
    for number, site in enumerate(run.sites if run.learner.roles.local else [], start=1):
        name = f"{files.SITE_MODELS}/{number}-{safe_name(site)}.safetensors"
        roles[name] = f"for {site} only"
        metadata = outcome.metadata_of(*about, run.kept, roles[name])
        write_model(folder / name, run.weights_at(site, run.kept), metadata)
    return roles
