"""The transfer study: each model's published optima in a federation, and its search.

docs/studies.md gives the reasons for the laptop's budget.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from oncofed.base.errors import OncofedError
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.detect import read_source
from oncofed.experiments.contest import mean_scores
from oncofed.experiments.reproduce.contract import Part, Values, chosen_from, only, split_flags
from oncofed.experiments.tune.command import tune
from oncofed.experiments.tune.transfer import against_combined
from oncofed.metrics.paired import Sample, mean_of, samples_of
from oncofed.runs.folder import PREDICTIONS, RunFolder
from oncofed.runs.predictions import read_predictions
from oncofed.runs.results.reproduction import SCHEMES, SEARCH, TransferStudyResults
from oncofed.study.file import preset_file
from oncofed.study.given import GivenSettings, given_settings
from oncofed.study.reproduction import TransferReproduction

_SCORE = "weighted_f1"
# What each budget changes in the preset: for all models, and then for single ones.
_BUDGETS: dict[str, Values] = {
    "published": {},
    "laptop": {"image_size": 64, "local_epochs": 3, "trials": 15, "search_epochs": 5}
    | {"sampler": "optuna"},  # which learns after 10 trials, where the study's needs 20
}
_FOR_A_MODEL: dict[tuple[str, str], Values] = {
    ("laptop", "efficientnet_b0"): {"weights": "imagenet", "head": "pytorch"},  # on the Hub
    ("laptop", "resnet50"): {"trials": 0},  # whose search takes the longest
}
# With no search, the federation trains on all of the study's 80%.
_WITHOUT_SEARCH = {"optima": "published", "validation_share": 0}
_SHOWN = ("image_size", "rounds", "local_epochs", "seeds", "trials", "search_epochs")


class TransferStudy:
    """Runs each model by itself, so that more --models add only their own runs."""

    def __init__(self, data: Sequence[Path], flags: Values) -> None:
        own, of_runs = split_flags(flags, TransferReproduction)
        preset = given_settings(preset_file("transfer"), {})
        models = chosen_from(preset.values["models"], own.models, "--models")
        changes = of_runs | own.model_dump(exclude={"budget", "models"}, exclude_none=True)
        changes |= {"data": _ovarian_and_colon(data), "keep_checkpoints": False}
        sized = preset.overridden(_BUDGETS[own.budget] | changes)

        def of(model: str) -> GivenSettings:
            special = _FOR_A_MODEL.get((own.budget, model), {})
            return sized.overridden(special | changes | {"models": [model]})

        federated = {m: of(m).without(["trials"]).overridden(_WITHOUT_SEARCH) for m in models}
        searched = {m: of(m).overridden({"transfer": False}) for m in models}
        self.settings = {"budget": own.budget} | only(_SHOWN, sized.values)
        self.parts: Sequence[Part] = [
            *(Part(f"{SCHEMES}/{m}", f"{m}'s schemes", tune, s) for m, s in federated.items()),
            *(
                Part(f"{SEARCH}/{m}", f"{m}'s search", tune, s)
                for m, s in searched.items()
                if s.values["trials"]
            ),
        ]

    def results(self, folder: RunFolder, common: Mapping[str, Any]) -> TransferStudyResults:
        """Adds the mean over models, which leaves out any model with a failed run."""
        samples: dict[str, list[Sample]] = {}
        averaged = []
        for place, part in common["parts"].items():
            if not part.rows or any(row["problem"] for row in part.rows):
                continue
            averaged.append(part.rows[0]["model"])
            for scheme in dict.fromkeys(row["scheme"] for row in part.rows):
                runs = {
                    row["seed"]: read_predictions(folder / place / row["folder"] / PREDICTIONS)
                    for row in part.rows
                    if row["scheme"] == scheme
                }
                by_seed = {seed: stored.predictions for seed, stored in runs.items()}
                samples.setdefault(scheme, []).append(samples_of(by_seed, [_SCORE])[_SCORE])
        means = {scheme: mean_of(of_models) for scheme, of_models in samples.items()}
        return TransferStudyResults(
            **common,
            kind="transfer",
            averaged=averaged,
            over_models=mean_scores(means),
            combined_less=against_combined(means),
        )


def _ovarian_and_colon(data: Sequence[Path]) -> list[Path]:
    """Returns the two sets in that order, whichever way they were given."""

    def is_colon(path: Path) -> bool:
        classes = {entry.class_name for entry in read_source(path, SourceSettings()).entries}
        return "colon" in path.name.lower() or all("colon" in name.lower() for name in classes)

    kinds = {path: is_colon(path) for path in data}
    if sorted(kinds.values()) != [False, True]:
        raise OncofedError(
            "The transfer study needs two DATA: the ovarian set, and LC25000's folder that holds "
            "only colon_aca and colon_n. Give those two, or use `oncofed tune` for other data."
        )
    return sorted(kinds, key=kinds.__getitem__)
