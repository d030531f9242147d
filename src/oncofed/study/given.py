"""The settings that a user gave: a study file or a `Study`, with flags laid over it."""

import os
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oncofed.algorithms.registry import SHIPPED, names_a_module, spelt
from oncofed.algorithms.settings import MethodSettings
from oncofed.base.errors import OncofedError
from oncofed.study.checking import checked
from oncofed.study.file import read_study_file, study_file
from oncofed.study.grids import by_setting, methods_in
from oncofed.study.outcomes import refuse_several_outcomes
from oncofed.study.schema import Study
from oncofed.study.settings import InspectSettings

Config = Study | str | os.PathLike[str] | None


@dataclass(frozen=True)
class GivenSettings:
    """The settings that the user chose, before any recipe fills in the rest."""

    values: dict[str, Any]
    files: dict[str, Path]  # the file that a setting came from, for the message if it is wrong

    def overridden(self, overrides: Mapping[str, Any]) -> "GivenSettings":
        """Returns these settings with others on top, which beat a scenario's own settings too."""
        overrides = {key: value for key, value in overrides.items() if value is not None}
        values = dict(self.values)
        if isinstance(custom := values.get("custom_scenarios"), dict):
            beaten = overrides.keys() - {"sites"}
            values["custom_scenarios"] = {
                name: {k: v for k, v in scenario.items() if k not in beaten}
                if isinstance(scenario, dict)
                else scenario
                for name, scenario in custom.items()
            }
        for table in overrides.keys() & values.keys() & {"space", "sweep"}:
            with suppress(ValueError):  # left for validation to explain
                overrides[table] = by_setting(values[table]) | by_setting(overrides[table])
        files = {key: path for key, path in self.files.items() if key not in overrides}
        return GivenSettings(values | overrides, files)

    def with_flags(self, flags: Mapping[str, Any]) -> "GivenSettings":
        """Lays flags over these settings. One such as `method` also beats a file's `methods`."""
        values = dict(self.values)
        for name in ("method", "scenario", "recipe", "model"):
            if flags.get(name) is not None:
                if flags.get(f"{name}s") is not None:
                    raise OncofedError(f"--{name} and --{name}s say the same thing. Give only one.")
                values.pop(f"{name}s", None)
        if flags.get("label_column") is not None:
            values.pop("label_columns", None)
        return GivenSettings(values, self.files).overridden(flags)

    def without(self, names: Collection[str]) -> "GivenSettings":
        return GivenSettings({k: v for k, v in self.values.items() if k not in names}, self.files)

    def study(self, **overrides: Any) -> Study:
        given = self.overridden(overrides)
        return checked(Study, given.values, given.files)


def given_settings(
    config: Config, flags: Mapping[str, Any], *, for_real_sites: bool = False
) -> GivenSettings:
    """Returns the settings of `config` with the flags on top. A flag that is None was not given."""
    if isinstance(config, Study):
        given = GivenSettings(config.model_dump(exclude_unset=True), {})
        if "method" in given.values:
            given.values["method"] = config.method  # with its class, which a dump lacks
    elif config is None:
        given = GivenSettings({}, {})
    else:
        path = study_file(config)
        values = read_study_file(path, flags, for_real_sites=for_real_sites)
        values = _without_imports(values, flags, path)
        given = GivenSettings(values, dict.fromkeys(values, path))
    return given.with_flags(flags)


def _without_imports(
    values: dict[str, Any], flags: Mapping[str, Any], path: Path
) -> dict[str, Any]:
    """Drops the methods that a study file would import, or refuses the file.

    Importing a module runs its code, and a study file may come from anyone. So a file's
    module:Class is never used: the user names the methods again, or is asked to.
    """
    values = dict(values)
    for key in values.keys() & {"method", "methods", "allow_method"}:
        names = [str(name).strip() for name in methods_in(values[key])]
        if not any(map(names_a_module, names)):
            continue
        if all(flags.get(flag) is None for flag in ("method", "methods", "allow_method")):
            flag = f"--{key.replace('_', '-')} {shlex.quote(','.join(names))}"
            raise OncofedError(
                f"{path} names a method that is Python code, which a study file alone never runs. "
                f"If you trust that code, add: {flag:.200}"
            )
        del values[key]
    return values


def given_to_inspect(config: Path | None, flags: Mapping[str, Any]) -> GivenSettings:
    """Returns a file's settings with the flags on top, but without a method that is Python code."""
    if config is None:
        return GivenSettings({}, {}).overridden(flags)
    path = study_file(config)
    values = read_study_file(path, flags)
    if spelt(str(values.get("method", "fedavg"))) not in SHIPPED:
        known = Study.model_fields.keys() - MethodSettings.model_fields.keys()
        values = {key: value for key, value in values.items() if key in known}
    return GivenSettings(values, dict.fromkeys(values, path)).overridden(flags)


def inspect_settings_of(given: GivenSettings) -> InspectSettings:
    """Returns how the study of a file reads and prepares images."""
    study = given.study()
    if study.has_several_outcomes:
        refuse_several_outcomes(study, "inspect")
    return checked(InspectSettings, study.model_dump(include=set(InspectSettings.model_fields)))
