"""Trains the federation of a partition, tests it, and writes the models and scores."""

import logging
import re
import time
from dataclasses import replace
from typing import Any

from oncofed.algorithms.choose import choose_method
from oncofed.experiments import run_folder as files
from oncofed.experiments.baselines import baselines
from oncofed.experiments.forecast import announce_time
from oncofed.experiments.partition import Partition
from oncofed.experiments.scoring import scored, summarise, versions, write_predictions
from oncofed.experiments.simulate import STATE, Simulation, learner_for, simulate
from oncofed.federation.checkpoint import Snapshot, last_round_in
from oncofed.files import write_csv, write_json
from oncofed.metrics.scores import Predictions
from oncofed.models.file import Metadata, write_model
from oncofed.training.hardware import using
from oncofed.training.probes import check_memory

log = logging.getLogger(__name__)


def fit(partition: Partition, folder: files.RunFolder, fingerprint: str) -> dict[str, Any]:
    study, started = partition.study, time.perf_counter()
    with using(study) as device:
        learner = learner_for(study, device, partition.cache, folder.arithmetic())
        members = {s: [s] for s in partition.sites if any(partition.counts(s)["train"].values())}
        largest = max(sum(partition.counts(site)["train"].values()) for site in members)
        check_memory(learner, *study.width_and_height, min(study.batch_size, largest))
        initial = learner.read()
        seen = {image.facts.picture for image in partition.images if image.split != "test"}
        folder.begin(study, fingerprint, seen, learner.arithmetic)
        rows = [(str(i.path), i.site, i.split, i.label, i.group) for i in partition.images]
        write_csv(folder / files.SPLITS, ("path", "site", "split", "label", "group"), rows)

        method, checkpoints = choose_method(study, study.lr), folder / files.CHECKPOINT
        announce_time(partition, learner, last_round_in(checkpoints / STATE))
        run = simulate("Federation", members, partition, learner, method, initial, checkpoints)
        predictions = run.test(run.kept)
        last = run.state.last
        of_last = predictions if run.kept.round == last.round else run.test(last)
        metrics = _metrics(run, predictions, of_last)
        if study.baselines:
            metrics["baselines"] = baselines(run, predictions, initial, checkpoints)
        partition.cache.trim()

    # metrics.json goes first and comes back last: a folder that has one is whole.
    for stale in (files.METRICS, files.REPORT, files.LAST_MODEL, files.LAST_PREDICTIONS):
        (folder / stale).unlink(missing_ok=True)
    for warning in run.state.warnings:
        log.warning(warning)
    metrics["models"] = _write_models(run, folder)
    tested = [i for site in partition.sites for i in partition.examples([site], "test").images]
    write_predictions(folder / files.PREDICTIONS, tested, predictions)
    if of_last is not predictions:
        write_predictions(folder / files.LAST_PREDICTIONS, tested, of_last)
    metrics |= {"device": str(device), "arithmetic": learner.arithmetic}
    metrics["seconds"] = time.perf_counter() - started
    write_json(folder / files.METRICS, metrics)
    return files.read_json(folder / files.METRICS)


def _metrics(run: Simulation, predictions: Predictions, of_last: Predictions) -> dict[str, Any]:
    partition, study, kept, last = run.partition, run.partition.study, run.kept, run.state.last
    counts = {site: partition.counts(site) for site in partition.sites}
    summary, alarms = summarise(predictions, counts, study.seed)
    last_scores = {key: summary[key] for key in ("test", "intervals")}
    if kept.round != last.round:
        last_scores = scored(of_last, study.seed)
    averaged = None
    if run.learner.roles.local:
        averaged = scored(run.test(replace(kept, accepted={})), study.seed)
    return {
        "format_version": files.FORMAT_VERSION,
        "kind": "train",
        "versions": versions(),
        **summary,
        "threshold": kept.decision.threshold,
        "selected_round": kept.round,
        "stopped_early": run.stopped_early,
        "last_round": {"round": last.round, **last_scores},
        "averaged_model": averaged,
        "baselines": None,
        "inflated": scored(run.test_leakily(), study.seed) if partition.leaky else None,
        "history": run.state.history,
        "warnings": [*alarms, *run.state.warnings, *partition.warnings],
        "alarms": alarms,
        "data": partition.account,
        "settings": study.model_dump(mode="json"),
    }


def _write_models(run: Simulation, folder: files.RunFolder) -> dict[str, str]:
    """Returns the role of each file."""
    study, classifier, account = run.partition.study, run.learner.model, run.partition.account
    scaling = {"mean": classifier.mean.tolist(), "deviation": classifier.deviation.tolist()}
    roles = {}

    def write(name: str, model: Snapshot, role: str) -> None:
        described = {
            "architecture": {"model": study.model, "pooling": classifier.pooling},
            "preprocessing": study.preparation.model_dump() | scaling,
            "class_names": account["class_names"],
            "calibration": {"scale": model.decision.scale, "shift": model.decision.shift},
            "threshold": model.decision.threshold,
            "round": model.round,
            "role": role,
            "synthetic": account["synthetic"],
        }
        write_model(folder / name, model.weights, Metadata.model_validate(described))
        roles[name] = role

    is_local = run.learner.roles.local
    role = "averaged over sites, for new sites" if is_local else "shared by all sites"
    write(files.MODEL, run.kept, role)
    if run.kept.round != run.state.last.round:
        write(files.LAST_MODEL, run.state.last, f"the last round's, {role}")
    for number, site in enumerate(run.sites if is_local else [], start=1):
        name = re.sub(r"[^A-Za-z0-9]+", "-", site)[:40]
        own = replace(run.kept, weights=run.weights_at(site, run.kept))
        write(f"{files.SITE_MODELS}/{number}-{name}.safetensors", own, f"for {site} only")
    return roles
