"""The aggregation study: five methods in five scenarios, and oncofed's default recipe beside them.

docs/studies.md gives the reasons for the laptop's budget.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from oncofed.base.errors import OncofedError
from oncofed.base.wording import listed
from oncofed.data.settings import PartitionSettings, SourceSettings
from oncofed.data.sources.detect import read_source
from oncofed.data.splits.plans import shipped
from oncofed.data.splits.scenario import has_name
from oncofed.experiments.compare.command import compare
from oncofed.experiments.reproduce.contract import Part, Values, chosen_from, only, split_flags
from oncofed.runs.folder import RunFolder
from oncofed.runs.results.reproduction import DEFAULT_RECIPE, METHODS, AggregationResults
from oncofed.study.file import preset_file
from oncofed.study.given import GivenSettings, given_settings
from oncofed.study.reproduction import OF_EVERY_RUN, AggregationReproduction

_UNAUGMENTED = {"rotation": 0, "flips": "none", "zoom": 0, "contrast": 0}
# What each budget changes in the preset.
_BUDGETS: dict[str, Values] = {
    "published": {"shrink": 1},
    "laptop": {"shrink": 8, "image_size": 64, "rounds": 5, "local_epochs": 6, "seeds": 1}
    | {"weights": "imagenet", "head": "pytorch", **_UNAUGMENTED},
}
_SHOWN = ("model", "weights", "image_size", "rounds", "local_epochs", "seeds", *_UNAUGMENTED)
# These give the default recipe the same sites, splits and leaks as the study's methods have.
_OF_BOTH_PARTS = {"data", "scenarios", "seeds", "jobs", "scheduler", "keep_checkpoints"}
_OF_BOTH_PARTS |= {*PartitionSettings.model_fields, *OF_EVERY_RUN}


class AggregationStudy:
    """Runs the published protocol, and then the default recipe on the same sites."""

    def __init__(self, data: Sequence[Path], flags: Values) -> None:
        own, of_runs = split_flags(flags, AggregationReproduction)
        scenarios = chosen_from(shipped(), own.scenarios, "--scenarios")
        _check_sources(data, scenarios)
        changes = _BUDGETS[own.budget] | own.model_dump(exclude={"budget"}, exclude_none=True)
        changes |= of_runs | {"data": data, "scenarios": scenarios, "keep_checkpoints": False}
        shrink = changes.pop("shrink")
        protocol = given_settings(preset_file("aggregation"), changes)
        sites = {name: {"sites": _sites_of(name, shrink)} for name in shipped()}
        custom = protocol.values["custom_scenarios"]
        protocol = protocol.overridden(
            {"custom_scenarios": {name: custom.get(name, {}) | sites[name] for name in sites}}
        )
        default = only(_OF_BOTH_PARTS, protocol.values)
        default |= {"recipe": "auto", "method": "fedavg", "custom_scenarios": sites}
        self.settings = {"budget": own.budget, "shrink": shrink} | only(_SHOWN, protocol.values)
        self.parts: Sequence[Part] = [
            Part(METHODS, "the five methods", compare, protocol),
            Part(DEFAULT_RECIPE, "the default recipe", compare, GivenSettings(default, {})),
        ]

    def results(self, folder: RunFolder, common: Mapping[str, Any]) -> AggregationResults:
        return AggregationResults(**common, kind="aggregation")


def _sites_of(scenario: str, shrink: int) -> list[Values]:
    return [
        site.model_dump(mode="json")
        | {"benign": math.ceil(site.benign / shrink), "cancer": math.ceil(site.cancer / shrink)}
        for site in shipped()[scenario].sites
    ]


def _check_sources(data: Sequence[Path], scenarios: list[str]) -> None:
    """Refuses DATA that lack one of the study's sets, for which another would else stand in."""
    sources = [read_source(path, SourceSettings()) for path in data]

    def missing_from(names: Sequence[str]) -> list[str]:
        wanted = dict.fromkeys(site.source for name in names for site in shipped()[name].sites)
        return [name for name in wanted if not any(has_name(source, name) for source in sources)]

    if missing := missing_from(scenarios):
        possible = ",".join(name for name in scenarios if not missing_from([name]))
        raise OncofedError(
            f"The aggregation study also needs {listed(missing)}. Give each set as a DATA, as it "
            "was downloaded or in a folder with its name."
            + (f" Or run less of the study, with --scenarios {possible}." if possible else "")
        )
