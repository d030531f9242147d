"""What makes a run this run and no other, and the check that its folder is not used for another.

A definition is stored in the run's folder, and its digest names a search's runs. So the same run
must have the same definition in every release, whatever settings come later.
"""

import json
import math
from pathlib import Path
from typing import Any

from oncofed.algorithms.registry import SHIPPED, MethodName
from oncofed.algorithms.settings import matters_to
from oncofed.base.errors import OncofedError
from oncofed.base.files import digest_of
from oncofed.base.formats import Stored, settings_for_digest
from oncofed.base.seeds import derive
from oncofed.models.hub.names import is_folder
from oncofed.models.settings import NAMED_WEIGHTS
from oncofed.study.schema import EXECUTION_SETTINGS, EXTENDING_SETTINGS, Study

ELSEWHERE = "Choose another --out, or delete that folder."
# The keys of format 1 in their order, each with the value that its absence means. Never change it.
FORMAT_1: Stored = {
    "recipe": "robust",
    "positive": [],
    "negative": [],
    "exclude": [],
    "path_column": None,
    "label_column": None,
    "patient_column": None,
    "site_column": None,
    "split_column": None,
    "patient_pattern": None,
    "find_copies": True,
    "skip_unreadable": False,
    "sites": None,
    "label_skew": None,
    "size_skew": None,
    "scenario": None,
    "distort_held_out": True,
    "validation_share": 0.1,
    "test_share": 0.2,
    "split_seed": None,
    "match_sizes": False,
    "fill_with_copies": False,
    "score_all_images": False,
    "image_size": 160,
    "clahe": False,
    "crop_breast": False,
    "model": "resnet18",
    "weights": "imagenet",
    "pooling": "multiscale",
    "scaling": "weights",
    "method": "fedavg",
    "mu": 0.01,
    "alpha": 0.01,
    "control": "mean-gradient",
    "server_lr": None,
    "server_momentum": 0.9,
    "server_beta2": 0.99,
    "server_tau": None,
    "rotation": 15.0,
    "flips": "both",
    "zoom": 0.1,
    "contrast": 0.1,
    "local_epochs": 1,
    "batch_size": 32,
    "lr": 0.0001,
    "optimizer": "adam",
    "warmup_steps": 10,
    "momentum": 0.0,
    "weight_decay": 0.0,
    "loss": "adjusted",
    "batchnorm": "frozen",
    "frozen_stages": 3,
    "arithmetic": "auto",
    "threshold": "balanced",
    "target_sensitivity": None,
    "target_specificity": None,
    "calibrate": True,
    "seed": 0,
    "participation": 1.0,
    "head": "closed-form",
    "head_strength": None,
    "keep": "best",
    "patience": 5,
    "min_class_images": 0,
    "scenario's sites": "e5b93b70",
}
# Each later setting that changes a run's results, with the value that does what earlier releases
# did. A folder that lacks the key is taken to have that value.
ADDED_SINCE: Stored = {
    "split_by_image": False,
    "folds": None,
    "fold": None,
    "covariate": [],
    "compress": False,
    "stain": 0.0,
    "views": 1,
    "classes": [],
    "bag": None,
    "tile_microns": 256.0,
    "microns_per_pixel": None,
    "secure_aggregation": False,
    "epsilon": None,
    "delta": 1e-5,
    "clip_norm": 1.0,
    "test_only": [],
    "ordered": False,
    "where": [],
    "label_columns": [],
    "most_features": None,
    **dict.fromkeys(("time_column", "event_column", "horizon")),
    **dict.fromkeys(("title", "purpose", "investigator", "ethics", "recipients")),
}
WHEN_ABSENT = FORMAT_1 | ADDED_SINCE


def definition_of(study: Study) -> Stored:
    """Returns the settings that decide the model. Files and code count by content, not by place."""
    values = study.model_dump(
        mode="json",
        exclude={
            "data",
            "boxes",
            "clinical",
            "custom_scenarios",
            *EXTENDING_SETTINGS,
            *EXECUTION_SETTINGS,
        },
    )
    values["scenario's sites"] = _digest_of_sites(study)
    values |= {key: sorted(values[key]) for key in ("positive", "negative", "exclude")}
    if study.weights not in NAMED_WEIGHTS:
        if not Path(study.weights).is_file():
            raise OncofedError(
                f'--weights "{study.weights}" is not a file. Give imagenet, torchvision, none, '
                "or a .safetensors file."
            )
        values["weights"] = f"file {digest_of(Path(study.weights))[:16]}"
    if is_folder(study.model):
        from oncofed.models.hub.source import digest_of_folder  # which imports torch

        values["model"] = f"folder {digest_of_folder(study.model)}"
    if study.epsilon:  # whose budget is all spent in these
        values["rounds under epsilon"] = study.rounds
    if study.method not in SHIPPED:
        values["method's code"] = study.method.code
    later = {
        key: values[key]
        for key in sorted(values.keys() - FORMAT_1.keys())
        if matters_to(study.method, key) and (key, values[key]) not in ADDED_SINCE.items()
    }
    return {key: values[key] for key in FORMAT_1} | later


def check_unchanged(
    folder: Path, stored: Stored, now: Stored, method: MethodName, *, may_wait_longer: bool = False
) -> None:
    """Refuses a definition that differs from the stored one, even by a key that either lacks.

    may_wait_longer: allows more patience, under which the rounds so far would have been the same.
    """
    changes = []
    for key in stored | now:
        before, after = (values.get(key, WHEN_ABSENT.get(key)) for values in (stored, now))
        if key == "patience" and may_wait_longer and _waits_longer(after, before):
            continue
        if before != after and matters_to(method, key):
            changes.append(f"{key} = {before} (now {after})")
    if changes:
        raise OncofedError(f"{folder} holds a run with {', '.join(changes[:4])}. {ELSEWHERE}")


def _waits_longer(patience: Any, than: Any) -> bool:
    return (patience or math.inf) > (than or math.inf)


def check_same_data(folder: Path, stored: str, now: str) -> None:
    """Compares two fingerprints of the data."""
    if stored != now:
        raise OncofedError(
            f"{folder} holds a run on other data: images, labels, boxes, patients or sites have "
            "changed since. If you changed nothing, this oncofed reads or groups them more "
            "correctly than the one that began the run, whose model still predicts. "
            f"{ELSEWHERE}"
        )


def check_not_shortened(folder: Path, rounds_done: int, study: Study) -> None:
    if study.rounds < rounds_done:
        raise OncofedError(
            f"{folder} already holds {rounds_done} rounds, more than --rounds {study.rounds}. "
            + ELSEWHERE
        )


def _digest_of_sites(study: Study) -> str:
    """Returns a digest of the chosen scenario's sites, where the study file defines them."""
    scenario = study.custom_scenarios.get(study.scenario or "")
    sites = [
        settings_for_digest(site, ("source", "benign", "cancer", "clahe"))
        | {
            "distortions": [
                settings_for_digest(d, ("kind", "amount", "chance")) for d in site.distortions
            ]
        }
        for site in (scenario.sites if scenario else ())
    ]
    return f"{derive(0, json.dumps(sites)):x}"[:8]
