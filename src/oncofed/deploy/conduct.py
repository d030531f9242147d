"""The coordinator's side of a real run: from enrolment to the run folder."""

import logging
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from oncofed.algorithms.choose import choose_method
from oncofed.data.appearance import MEASURES
from oncofed.data.manifest import SPLITS
from oncofed.deploy import messages
from oncofed.deploy.remote import Link, Remote
from oncofed.errors import OncofedError, some_of
from oncofed.experiments import outcome
from oncofed.experiments import run_folder as files
from oncofed.experiments.scoring import checks
from oncofed.experiments.simulate import STATE, round_in_words
from oncofed.federation.checkpoint import DAMAGED, Snapshot
from oncofed.federation.coordinator import Coordinator
from oncofed.federation.replies import Layout, fault_in
from oncofed.federation.withholding import too_few_in_words, withheld_in_words
from oncofed.files import write_json
from oncofed.metrics import sums
from oncofed.metrics.scores import concatenate
from oncofed.models.backbones import licence_of
from oncofed.models.classifier import build_classifier
from oncofed.progress import announce
from oncofed.study import Study
from oncofed.tensor_file import read_tensors, write_tensors
from oncofed.tensors import Tensors
from oncofed.training.roles import roles_of

TALLIES = (
    "groups",
    "images_with_patient",
    "images_with_copies",
    "searched_for_copies",
    "synthetic",
)
ENROLMENT: Layout = {
    "counts": ((3, 2), torch.int64),  # by split and class
    "ahead": ((3, 2), torch.float64),
    "minimum": ((), torch.int64),
    "appearance": ((2, MEASURES), torch.float64),  # zeros if withheld
    "tallies": ((len(TALLIES),), torch.int64),
}
log = logging.getLogger(__name__)


def conduct(
    study: Study, folder: files.RunFolder, link: Link, report: files.Report, fingerprint: str = ""
) -> dict[str, Any]:
    """Starts, resumes or extends the run, and returns its metrics."""
    started, warnings = time.perf_counter(), list[str]()
    folder.check(study, kind="federation")
    with folder.locked():
        if (metrics := folder.finished(study)) and not metrics["not_reached"]:
            log.info(f"{folder.path} is already finished.")
            return metrics
        model = build_classifier(study, *study.width_and_height, study.seed)
        model.freeze(study.frozen_stages)
        folder.begin(study, fingerprint, kind="federation")
        remote = _enrolled(link, study, folder)
        roles = roles_of(model, study.batchnorm)
        coordinator = Coordinator(
            remote,
            choose_method(study, study.lr),
            roles,
            study,
            folder / files.CHECKPOINT / STATE,
            adjusted_loss=study.loss == "adjusted",
        )
        state = coordinator.resume() or coordinator.start(Tensors(model.state_dict()))
        files.check_not_shortened(folder.path, state.last.round, study)
        announce(round_in_words(state) or "Training has begun.")
        state = coordinator.run(state, lambda state: announce(round_in_words(state)))
        kept, account = outcome.kept_of(state, study), _account(remote.enrolled)

        tester = _Tester(remote)
        summary, alarms = tester.summary(kept)
        last = summary if kept.round == state.last.round else tester.summary(state.last)[0]
        averaged = tester.summary(replace(kept, accepted={}))[0] if roles.local else None
        metadata = outcome.metadata_of(study, model, account, kept, outcome.role_of(roles))
        delivery = messages.Deliver(kept.weights, kept.accepted, metadata.model_dump(mode="json"))
        _, undelivered = _sound(remote, delivery, {})
        warnings += _withheld(remote)
        warnings += [f"{f}. Some or all scores lack its images." for f in tester.failures.values()]
        warnings += [
            f"{f}. It lacks the model until you run this again." for f in undelivered.values()
        ]

        for warning in warnings:
            log.warning(warning)
        metrics = outcome.metrics_of(
            study, state, summary, last, averaged, alarms, account, warnings
        )
        outcome.clear(folder)
        metrics["models"] = outcome.write_models(study, model, account, state, roles, folder)
        metrics["weights_licence"] = licence_of(model.backbone, study.weights)
        metrics |= {"kind": "federation", "not_reached": sorted({*tester.failures, *undelivered})}
        write_json(folder / files.METRICS, metrics | {"seconds": time.perf_counter() - started})
        report(folder)
    return files.read_json(folder / files.METRICS)


def _enrolled(link: Link, study: Study, folder: files.RunFolder) -> Remote:
    """The sites that the run began with. One at a time, since each split goes on from the last."""
    path = folder / files.CHECKPOINT / "enrolment.safetensors"
    if path.exists() and (folder / files.CHECKPOINT / STATE).exists():
        stored, facts = read_tensors(path, DAMAGED)
        remote = Remote(link, facts["run"], study)
        remote.enrolled = {site: stored.part(site) for site in facts["sites"].split()}
        if late := [site for site in link.members if site not in remote.enrolled]:
            log.warning(f"{', '.join(late)} joined after this run began, and take no part in it.")
    else:
        if not link.members:
            raise OncofedError("The federation has no sites. Approve a site's request first.")
        name = re.sub("[^a-z0-9]+", "-", folder.path.name.lower()).strip("-")[:40] or "run"
        remote = Remote(link, run := f"{name}-{secrets.token_hex(4)}", study)
        ahead = torch.zeros(3, 2, dtype=torch.float64)
        for site in link.members:
            announce(f"Enrolling {site}.")
            replies, failures = _sound(remote, messages.Enrol(ahead), ENROLMENT, [site])
            if failures:
                raise OncofedError(f"{failures[site]}.")
            remote.enrolled[site], ahead = replies[site], replies[site]["ahead"]
        if not remote.sites:
            raise OncofedError("No site has as many training images as its minimum. Add images.")
        facts = {"run": run, "sites": " ".join(remote.enrolled)}
        write_tensors(path, Tensors.join(**remote.enrolled), facts)
    return remote


def _sound(
    remote: Remote, task: messages.Task, layout: Layout, sites: list[str] | None = None
) -> tuple[dict[str, Tensors], dict[str, str]]:
    """The sound replies, and what was wrong at each other site."""
    replies, failures = {}, {}
    for site, reply in remote.ask(task, remote.present if sites is None else sites):
        if fault := fault_in(reply, layout):
            failures[site] = f'Site "{site}" {fault}'
        elif isinstance(reply, Tensors):
            replies[site] = reply
    return replies, failures


class _Tester:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self.failures: dict[str, str] = {}

    def _ask(self, model: Snapshot, edges: np.ndarray) -> dict[str, sums.Sums]:
        task = messages.Test(model.weights, model.accepted, model.decision, torch.from_numpy(edges))
        layout = {name: (a.shape, torch.float64) for name, a in sums.nothing(edges).items()}
        sites = [site for site in self._remote.present if site not in self.failures]
        replies, failures = _sound(self._remote, task, layout, sites)
        self.failures |= failures
        if not replies:
            raise OncofedError(
                f"The model is trained, but no site could test it. "
                f"{some_of([*failures.values()], 3, '. ')}."
            )
        found = {s: {name: t.numpy() for name, t in reply.items()} for s, reply in replies.items()}
        return {site: found.get(site) or sums.nothing(edges) for site in self._remote.enrolled}

    def summary(self, model: Snapshot) -> tuple[dict[str, Any], list[str]]:
        """The first pass finds where the scores lie, so that the second can resample few bins."""
        edges = sums.edges_for(sums.total(self._ask(model, np.zeros(0, np.int64)).values()))
        by_site = self._ask(model, edges)
        total, counts = sums.total(by_site.values()), _counts(self._remote.enrolled)
        pooled = sums.scored(total)
        binned = concatenate([sums.as_predictions(own, site) for site, own in by_site.items()])
        aucs, alarms = checks(binned, counts, pooled["test"]["auc"])
        sites = {
            site: {"counts": counts[site], **sums.scored(own)} for site, own in by_site.items()
        }
        return pooled | {"sites": sites, "histogram": sums.occupied(total), **aucs}, alarms


def _counts(enrolled: Mapping[str, Tensors]) -> dict[str, dict[str, dict[str, int]]]:
    return {
        site: {
            split: {"not_cancer": others, "cancer": cancers}
            for split, (others, cancers) in zip(SPLITS, facts["counts"].tolist(), strict=True)
        }
        for site, facts in enrolled.items()
    }


def _account(enrolled: Mapping[str, Tensors]) -> dict[str, Any]:
    tallies = dict(
        zip(
            TALLIES,
            np.sum([f["tallies"].tolist() for f in enrolled.values()], 0).tolist(),
            strict=True,
        )
    )
    return tallies | {
        "sources": [],
        "class_names": {"not cancer": 0, "cancer": 1},
        "images": sum(int(facts["counts"].sum()) for facts in enrolled.values()),
        "searched_for_copies": tallies["searched_for_copies"] == len(enrolled),
        "synthetic": bool(tallies["synthetic"]),
        "skipped": [],
        "appearances": [
            f["appearance"].tolist() for f in enrolled.values() if f["appearance"].any()
        ],
        "notes": [
            "Each site searched only its own images, so a patient at two sites goes unnoticed."
        ],
    }


def _withheld(remote: Remote) -> list[str]:
    found = []
    for site, facts in remote.enrolled.items():
        (train, _, test), minimum = facts["counts"].numpy(), int(facts["minimum"])
        found += too_few_in_words(site, int(train.sum()), minimum)
        found += withheld_in_words(site, {"test": test}, minimum)
        if site not in remote.present:
            found.append(f'Site "{site}" was removed or left out, and is in no score.')
    return found
