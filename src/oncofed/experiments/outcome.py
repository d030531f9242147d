"""What a finished federation leaves, simulated or real: its metrics and its model files."""

import shutil
from typing import Any

from oncofed.experiments import run_folder as files
from oncofed.experiments.scoring import versions
from oncofed.federation.checkpoint import Snapshot, State
from oncofed.models.classifier import Classifier
from oncofed.models.file import Metadata, write_model
from oncofed.study import Study
from oncofed.training.roles import Roles

Scored = dict[str, Any]  # with `test` and `intervals`


def kept_of(state: State, study: Study) -> Snapshot:
    return state.best if study.keep == "best" else state.last


def metrics_of(
    study: Study,
    state: State,
    summary: Scored,
    last: Scored,
    averaged: Scored | None,
    alarms: list[str],
    account: dict[str, Any],
    warnings: list[str],
) -> dict[str, Any]:
    def bare(scored: Scored) -> Scored:
        return {key: scored[key] for key in ("test", "intervals")}

    kept = kept_of(state, study)
    return {
        "format_version": files.FORMAT_VERSION,
        "kind": "train",
        "versions": versions(),
        **summary,
        "threshold": kept.decision.threshold,
        "selected_round": kept.round,
        "stopped_early": state.last.round < study.rounds,
        "last_round": {"round": state.last.round, **bare(last)},
        "averaged_model": averaged and bare(averaged),
        "baselines": None,
        "inflated": None,
        "history": state.history,
        "warnings": [*alarms, *state.warnings, *warnings],
        "alarms": alarms,
        "data": account,
        "settings": study.model_dump(mode="json"),
    }


def clear(folder: files.RunFolder) -> None:
    """metrics.json goes first and comes back last: a folder that has one is whole."""
    for stale in (files.METRICS, files.REPORT, files.LAST_MODEL, files.LAST_PREDICTIONS):
        (folder / stale).unlink(missing_ok=True)
    shutil.rmtree(folder / files.PICTURES, ignore_errors=True)


def role_of(roles: Roles) -> str:
    return "averaged over sites, for new sites" if roles.local else "shared by all sites"


def metadata_of(
    study: Study, classifier: Classifier, account: dict[str, Any], model: Snapshot, role: str
) -> Metadata:
    scaling = {"mean": classifier.mean.tolist(), "deviation": classifier.deviation.tolist()}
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
    known = account.keys() & {"appearances", "ambiguous_classes", "trained_on"}
    return Metadata.model_validate(described | {key: account[key] for key in known})


def write_models(
    study: Study,
    classifier: Classifier,
    account: dict[str, Any],
    state: State,
    roles: Roles,
    folder: files.RunFolder,
) -> dict[str, str]:
    """Returns the role of each file."""
    models = {files.MODEL: (kept := kept_of(state, study), role_of(roles))}
    if kept.round != state.last.round:
        models[files.LAST_MODEL] = state.last, f"the last round's, {role_of(roles)}"
    for name, (model, role) in models.items():
        write_model(
            folder / name, model.weights, metadata_of(study, classifier, account, model, role)
        )
    return {name: role for name, (_, role) in models.items()}
