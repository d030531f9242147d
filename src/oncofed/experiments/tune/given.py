"""Takes the optima from a table, the transfer study's or a user's, in place of a search."""

from dataclasses import replace
from importlib.resources import files as package_files
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.formats import Stored
from oncofed.base.grouping import gather
from oncofed.base.wording import some_of
from oncofed.experiments.grid import Grid
from oncofed.experiments.tune.combine import merged, mixed_optimizers
from oncofed.experiments.tune.optima import Estimate, SearchResult, holds_trials
from oncofed.experiments.tune.schemes import MEANS, RULE_NAMES, Scheme
from oncofed.experiments.tune.space import PUBLISHED, Values
from oncofed.experiments.tune.table import read_schemes
from oncofed.experiments.workers import Workers
from oncofed.runs import folder as files
from oncofed.runs.results.grid import Row
from oncofed.study.given import GivenSettings
from oncofed.study.grids import PUBLISHED_OPTIMA, Tuning

_PUBLISHED_TABLE = Path(str(package_files("oncofed.report") / "published" / "transfer.csv"))


class GivenOptima:
    """Reads the table, and works out the schemes and the values that it lacks."""

    space, has_work, can_transfer = "", False, True

    def __init__(self, settings: Tuning, shared: GivenSettings, grid: Grid) -> None:
        is_published = settings.optima == PUBLISHED_OPTIMA
        path = _PUBLISHED_TABLE if is_published else Path(str(settings.optima))
        self._source, self._shared = f"--optima {settings.optima}", shared
        _check_folder(grid.folder, path)
        rows, unread = read_schemes(path, shared)
        self._keys = list(dict.fromkeys(key for row in rows for key in row.values))
        listed = gather(rows, lambda row: row.model)
        chosen = [shared.study().model] if "model" in shared.values else []
        if missing := [model for model in settings.models or chosen if model not in listed]:
            raise OncofedError(
                f"{self._source} has no row for {some_of(missing)}. Choose --models from "
                f"{some_of(list(listed), 6)}."
            )
        listed = {model: listed[model] for model in settings.models or chosen or listed}
        names = {row.name for group in listed.values() for row in group}
        self.rules = settings.schemes
        if "schemes" not in settings.model_fields_set:
            self.rules = tuple(rule for rule in RULE_NAMES if rule in {*names, "combined"})
        self.warnings = self._override_warnings()
        if unread and not is_published:
            self.warnings.append(f"{path}: {some_of(unread)} is no setting, so it was not read.")
        self.known_schemes = self._in_one_order(
            [self._completed(group) for group in listed.values()]
        )
        self.schemes_per_model = dict.fromkeys(listed, len(self.known_schemes) // len(listed))
        self.mark = Stored()
        self.dealt = grid.partitions.of(shared.study())

    def plan(self, seconds: Estimate) -> list[Row]:
        return []

    def find(self, workers: Workers) -> SearchResult:
        return SearchResult(self.known_schemes, [], [])

    def _completed(self, rows: list[Scheme]) -> dict[str, Scheme]:
        """Returns one model's schemes by name: each DATA's optimum, and the requested rules."""
        model, listed = rows[0].model, {row.name: row for row in rows}
        optima = [row for row in rows if row.name not in RULE_NAMES]
        schemes = {row.name: row for row in optima}
        for rule in self.rules:
            if rule in listed or len(optima) > 1:
                row = listed.get(rule, Scheme(model, rule, {}))
                values = row.values | self._blanks_of(row, optima)
                schemes[rule] = replace(row, values={key: values[key] for key in self._keys})
        mixed = optima and mixed_optimizers([row.values for row in optima])
        if mixed and "combined" in schemes:
            self.warnings.append(f"{model}: {mixed}")
        return schemes

    def _blanks_of(self, row: Scheme, optima: list[Scheme]) -> Values:
        blank = [key for key in dict.fromkeys([*self._keys, *PUBLISHED]) if key not in row.values]
        where = f"{self._source}, {row.model}'s scheme {row.name}"
        if not blank or row.name == "default":
            return self._shared.study().model_dump(include=set(blank))
        if row.name == "surface":
            raise OncofedError(f"{where}: it needs a search's trials. Leave it out of --schemes.")
        if not optima:
            raise OncofedError(f"{where}: it has no {some_of(blank)}. Fill that in.")
        merits = [optimum.f1 for optimum in optima]  # the higher breaks a tie
        if None in merits:
            merits = [None if optimum.loss is None else -optimum.loss for optimum in optima]
        averaged = [key for key in blank if isinstance(optima[0].values[key], float)]
        values = [{key: optimum.values[key] for key in blank} for optimum in optima]
        try:
            return merged(values, merits, dict.fromkeys(averaged, MEANS[row.name]))
        except OncofedError as error:
            raise OncofedError(f"{where}: {error}") from None

    def _in_one_order(self, by_model: list[dict[str, Scheme]]) -> list[Scheme]:
        """Lists every model's schemes in the same order, as the mean over models needs them."""
        first = by_model[0]
        if not first:
            raise OncofedError(f"{self._source} has none of the --schemes. Name one that it has.")
        if differing := sorted({name for one in by_model for name in one.keys() ^ first.keys()}):
            raise OncofedError(
                f"{self._source} has the scheme {some_of(differing)} for some models only. "
                "Give every model the same schemes, or choose --models that have."
            )
        return [schemes[name] for schemes in by_model for name in first]

    def _override_warnings(self) -> list[str]:
        return [
            f"{key} = {self._shared.values[key]} has no effect, since --optima gives each scheme's."
            for key in self._keys
            if key in self._shared.values and "default" not in self.rules
        ]


def _check_folder(folder: files.RunFolder, table: Path) -> None:
    if folder.mark("tune") and (holds_trials(folder) or table == folder / files.SCHEMES):
        raise OncofedError(
            f"{folder.path} holds a search or these optima, which would be replaced. "
            "Choose another --out."
        )
