"""Lists a comparison's runs: methods × scenarios × recipes × swept settings × seeds."""

import math
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from typing import Any

from oncofed.algorithms.registry import SHIPPED, MethodName, find_method
from oncofed.algorithms.settings import READ_BY, MethodSettings
from oncofed.base.errors import OncofedError
from oncofed.base.files import safe_name
from oncofed.base.wording import did_you_mean
from oncofed.data.settings import PartitionSettings, SourceSettings
from oncofed.experiments.grid import MOST_RUNS, GridCell, scenario_name_of
from oncofed.experiments.workers import threads_per_worker
from oncofed.privacy.settings import NOISE_SETTINGS
from oncofed.runs import folder as files
from oncofed.study.checking import checked
from oncofed.study.choice import with_choice
from oncofed.study.given import GivenSettings
from oncofed.study.grids import DEFAULT_METHODS, Comparison
from oncofed.study.recipes import UNDER_EPSILON
from oncofed.study.schema import EXECUTION_SETTINGS, EXTENDING_SETTINGS, Study

_AXES_WITH_FLAGS = {"method", "scenario", "recipe", "seed"}
_FIXED = {
    "data",
    "custom_scenarios",
    "weights",
    "covariate",
    "folds",
    "fold",
    *EXTENDING_SETTINGS - {"rounds"},
    *EXECUTION_SETTINGS,
    *SourceSettings.model_fields,
}
_NO_NOISE = "inf"  # as a value of epsilon
Overrides = dict[str, Any]  # the settings that set one run apart


class Planner:
    """Expands a comparison's settings into the cells of its grid."""

    def __init__(self, settings: Comparison, shared: GivenSettings) -> None:
        """shared: the settings of every run, and the options of every method."""
        if (swept := settings.sweep.get("epsilon")) and _NO_NOISE not in swept:
            sweep = settings.sweep | {"epsilon": (*swept, _NO_NOISE)}  # to set the others against
            settings = settings.model_copy(update={"sweep": sweep})
        self._settings, self._shared = settings, shared
        self._choices: dict[str, Overrides] = {}  # by the swept settings, since each opens images
        if "method" in shared.values:  # which is one name, without commas
            checked(MethodSettings, {"method": shared.values["method"]}, shared.files)
        has_noise = bool(swept) or "epsilon" in shared.values  # and so, as a rule, no rounds
        requested = {
            "methods": self._axis(
                "method", *(DEFAULT_METHODS[:1] if has_noise else DEFAULT_METHODS)
            )
        }
        self._methods = checked(Comparison, requested).methods

    def cells(self) -> list[tuple[GridCell, Overrides]]:
        """Lists the runs seed by seed, so that results come in pairs."""
        settings, sweep = self._settings, self._settings.sweep
        axes = [self._axis("scenario", None), self._axis("recipe", "robust"), self._methods]
        axes += sweep.values()
        if (count := settings.seeds * math.prod(map(len, axes))) > MOST_RUNS:
            raise OncofedError(
                f"That makes {count:,} runs, past the limit of {MOST_RUNS:,}. "
                "Lower --seeds or --sweep."
            )
        self._check_sweep()
        variants = []
        for scenario, recipe, method, *values in product(*axes):
            swept = {k: v for k, v in zip(sweep, values, strict=True) if self._reads(method, k)}
            variants.append(({"scenario": scenario, "recipe": recipe, "method": method}, swept))
        first, planned = self._study(variants[0][0] | variants[0][1]), {}
        for seed, (chosen, swept) in product(
            range(first.seed, first.seed + settings.seeds), variants
        ):
            changes = {**chosen, "seed": seed, **swept}
            study = self._study(changes | {"threads": threads_per_worker(settings, first)})
            cell = _cell(study, swept)
            planned[cell.place] = cell, changes
        return list(planned.values())

    def check_earlier(self, folder: files.RunFolder) -> dict[str, Overrides]:
        """Refuses settings that the folder's runs were not made with, and returns those runs."""
        earlier = (folder.mark("compare") or {}).get("runs", {})
        # A folder never makes anything import a module, so users' other methods are passed over.
        known = {name: name for name in SHIPPED} | {method: method for method in self._methods}
        for place, changes in earlier.items():
            study = None
            with suppress(OncofedError, KeyError):  # its scenario may have left the study file
                study = self._study(changes | {"method": find_method(known[changes["method"]])})
            if study:
                files.RunFolder(folder / place).check(study)
        return earlier

    def _axis(self, name: str, *default: Any) -> tuple[Any, ...]:
        single = (self._shared.values[name],) if name in self._shared.values else ()
        return getattr(self._settings, f"{name}s") or single or default

    def _study(self, changes: Overrides) -> Study:
        foreign = self._custom_options - set(changes["method"].options)
        shared = self._with_choice(changes).without(foreign)
        if changes.get("epsilon") != _NO_NOISE:
            return shared.study(**changes)
        noised = shared.study(**changes | {"epsilon": 1})
        inherited = noised.model_dump(include={*UNDER_EPSILON, "rounds"})
        plain = shared.without(NOISE_SETTINGS)
        return plain.study(**changes | inherited | dict.fromkeys(NOISE_SETTINGS))

    def _with_choice(self, changes: Overrides) -> GivenSettings:
        """Adds to the shared settings what `train` would choose for this run, under auto."""
        if changes["recipe"] != "auto":
            return self._shared
        given = self._shared.without(self._custom_options - set(changes["method"].options))
        swept = {name: changes[name] for name in changes.keys() - _FIXED - _AXES_WITH_FLAGS}
        if (key := repr(sorted(swept.items()))) not in self._choices:
            run = given.overridden(changes | {"epsilon": 1} if "epsilon" in swept else changes)
            chosen = with_choice(run, None).values
            self._choices[key] = {name: chosen[name] for name in chosen.keys() - run.values.keys()}
        return GivenSettings(self._choices[key] | self._shared.values, self._shared.files)

    @property
    def _custom_options(self) -> set[str]:
        """The options of the user's own methods."""
        return {option for m in self._methods if m not in SHIPPED for option in m.options}

    def _reads(self, method: MethodName, setting: str) -> bool:
        return setting in method.options or setting not in {*READ_BY, *self._custom_options}

    def _check_sweep(self) -> None:
        sweepable = Study.model_fields.keys() - _FIXED | self._custom_options
        for name in self._settings.sweep:
            if name in _AXES_WITH_FLAGS:
                raise OncofedError(f"--sweep {name}: that has a flag of its own. Use --{name}s.")
            if name not in sweepable:
                hint = (
                    did_you_mean(name, sweepable)
                    or " Try mu, alpha, participation or local_epochs."
                )
                raise OncofedError(f'--sweep "{name}" is not a setting that can be swept.{hint}')
            if not any(self._reads(method, name) for method in self._methods):
                raise OncofedError(
                    f"--sweep {name} would change none of these methods. Add {READ_BY[name][0]} to "
                    "--methods."
                )


def _cell(study: Study, swept: Iterable[str]) -> GridCell:
    shown = {name: _in_words(getattr(study, name)) for name in swept}
    if "epsilon" in shown and not study.epsilon:
        shown["epsilon"] = _NO_NOISE
    of_partition = {k: v for k, v in shown.items() if k in PartitionSettings.model_fields}
    condition = {"scenario": scenario_name_of(study), "recipe": study.recipe, **of_partition}
    arm = {"method": str(study.method)} | {k: v for k, v in shown.items() if k not in of_partition}
    variant = ",".join([study.method, *(f"{k}={v}" for k, v in sorted(shown.items()))])
    parts = (condition["scenario"], study.recipe, variant, f"seed-{study.seed}")
    return GridCell(condition, arm, study, "/".join([files.RUNS, *map(safe_name, parts)]))


def _in_words(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value).lower()
