"""The first half of `tune`: a search on each DATA, and the schemes that its optima give."""

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.files import safe_name, write_csv
from oncofed.base.formats import Stored
from oncofed.base.grouping import gather
from oncofed.base.wording import counted
from oncofed.experiments.grid import Grid
from oncofed.experiments.tune.combine import mixed_optimizers
from oncofed.experiments.tune.optima import Estimate, SearchResult, holds_trials
from oncofed.experiments.tune.sampler import RANDOM_STARTS
from oncofed.experiments.tune.schemes import RULE_NAMES, RULES, Scheme, best
from oncofed.experiments.tune.space import Space, in_words, space_of
from oncofed.experiments.tune.trials import Search, alone, run_searches
from oncofed.experiments.workers import Workers
from oncofed.runs import folder as files
from oncofed.runs.definition import check_same_data, check_unchanged, definition_of
from oncofed.runs.results.grid import Row
from oncofed.study.given import GivenSettings
from oncofed.study.grids import Tuning
from oncofed.study.schema import Study

_SITES = {"sites", "label_skew", "size_skew"}
_OF_THE_FEDERATION = {*_SITES, "method", "local_epochs", "participation", "keep", "patience"}
_OF_THE_SEARCH = {"search_rounds", "search_epochs", "sampler", "prune"}


class SearchedOptima:
    """Makes ready to search, and refuses a folder whose trials were made otherwise."""

    def __init__(self, settings: Tuning, shared: GivenSettings, grid: Grid) -> None:
        self._settings, self._shared, self._grid = settings, shared, grid
        self._space, base = space_of(settings.space, shared), shared.study()
        self.space, self.rules = in_words(self._space), settings.schemes
        in_a_trial = _in_a_trial(settings, shared)
        definition = definition_of(in_a_trial.study()) | {"space": self.space}
        definition |= settings.model_dump(include=_OF_THE_SEARCH)
        del definition["model"]  # each has a folder of its own
        federation = base.model_dump(include=_OF_THE_FEDERATION)
        fingerprint = _check_earlier(grid.folder, settings, base, definition, federation)
        self.dealt = grid.partitions.of(in_a_trial.study())
        if fingerprint:
            check_same_data(grid.folder.path, fingerprint, self.dealt.fingerprint())
        self.mark = {
            "definition": definition,
            "federation": federation,
            "data": self.dealt.fingerprint(),
        }
        self._searches = _searches(settings, in_a_trial, grid)
        self.has_work = any(len(search.trials) < settings.trials for search in self._searches)
        self.known_schemes: list[Scheme] = []
        self.can_transfer = len(base.data) > 1
        self.schemes_per_model = {
            search.model: len(base.data) + len(settings.schemes) for search in self._searches
        }
        self.warnings = _too_few(settings) + _not_fixed(shared, settings, self._space)

    def plan(self, seconds: Estimate) -> list[Row]:
        rows = []
        for search in self._searches:
            left = self._settings.trials - len(search.trials)
            partition = alone(self._grid.partitions.of(search.shared.study()), search.source)
            rows.append(
                {
                    "model": search.model,
                    "work": f"{counted(left or self._settings.trials, 'trial')} on {search.name}",
                    "state": "to run" if left else "finished",
                    "seconds": seconds(partition, runs=left) if left else 0.0,
                }
            )
        return rows

    def find(self, workers: Workers) -> SearchResult:
        folder, schemes, warnings = self._grid.folder, list[Scheme](), []
        run_searches(self._searches, self._space, self._settings, workers, folder.path)
        trials = _write_trials(self._searches, folder)
        for model, searches in gather(self._searches, lambda search: search.model).items():
            schemes += self._schemes_of(model, searches)
            mixed = mixed_optimizers([best(search.in_order).values for search in searches])
            if mixed and "combined" in self._settings.schemes:
                warnings.append(f"{model}: {mixed}")
                log.warning(warnings[-1])
        return SearchResult(schemes, trials, warnings)

    def _schemes_of(self, model: str, searches: list[Search]) -> list[Scheme]:
        schemes = []
        for search in searches:
            optimum = best(search.in_order)
            schemes.append(Scheme(model, search.name, optimum.values, optimum.loss, optimum.f1))
        for name in self._settings.schemes if len(searches) > 1 else ():
            if name == "default":
                values = self._shared.study().model_dump(include=set(self._space))
            else:
                values = RULES[name]([search.in_order for search in searches], self._space)
            schemes.append(Scheme(model, name, values))
        return schemes


def _check_earlier(
    folder: files.RunFolder, settings: Tuning, base: Study, definition: Stored, federation: Stored
) -> str | None:
    """Refuses settings that the folder's trials were not made with. Returns their data's digest."""
    mark = folder.mark("tune")
    if not (mark and holds_trials(folder)):
        return None
    if any(folder.path.glob(f"{files.RUNS}/*")):
        check_unchanged(folder.path, mark["federation"], federation, base.method)
    check_unchanged(folder.path, mark["definition"], definition, base.method)
    if any(folder.path.glob(f"{files.SEARCH}/*/*/trial-{settings.trials}.json")):
        raise OncofedError(
            f"{folder.path} already holds more than --trials {settings.trials}. Raise it, or "
            "choose another --out."
        )
    return mark["data"]


def _in_a_trial(settings: Tuning, shared: GivenSettings) -> GivenSettings:
    """Returns a trial's settings. It trains centrally, so the federation's play no part."""
    of_federation = {*_SITES, "participation", "baselines", "personal_heads", "score_all_images"}
    central = shared.without({*of_federation, "compress"})
    lengths = {"rounds": settings.search_rounds, "local_epochs": settings.search_epochs}
    return central.overridden(lengths | {"keep": "last", "patience": 0})


def _searches(settings: Tuning, in_a_trial: GivenSettings, grid: Grid) -> list[Search]:
    study, searches = in_a_trial.study(), []
    sources, partition = grid.partitions.survey(study).sources, grid.partitions.of(study)
    for number, source in enumerate(sources):
        images = alone(partition, number).images
        for split in ("train", "validation"):
            if len({image.label for image in images if image.split == split}) < 2:
                raise OncofedError(
                    f"{source.path} cannot be tuned on: its {split} images lack a class. Add "
                    "patients of both classes, or change --validation-share."
                )
    for model in settings.models or (study.model,):
        for number, source in enumerate(sources):
            name = f"{source.name} (DATA)" if source.name in RULE_NAMES else source.name
            place = grid.folder / files.SEARCH / safe_name(model) / f"data-{number + 1}"
            searches.append(
                Search(model, number, name, place, in_a_trial.overridden({"model": model}))
            )
            for trial in range(settings.trials):
                searches[-1].load(trial)
    return searches


def _not_fixed(shared: GivenSettings, settings: Tuning, space: Space) -> list[str]:
    """Returns a warning for each setting that was given, but that the search still varies."""
    return [
        f"{name} = {shared.values[name]} sets only the default scheme, and the search still varies "
        f"it. To fix it, give --space {name}={shared.values[name]}."
        for name in space
        if name in shared.values and name not in settings.space
    ]


def _too_few(settings: Tuning) -> list[str]:
    """Returns a warning if there are too few trials for TPE to start learning."""
    starts = RANDOM_STARTS[settings.sampler]
    warning = (
        f"With {counted(settings.trials, 'trial')} this is only a random search: TPE starts to "
        f"learn after {starts}. Raise --trials to {starts + 20} or so."
    )
    return [warning] if settings.trials <= starts else []


def _write_trials(searches: list[Search], folder: files.RunFolder) -> list[Row]:
    rows = [
        {
            "model": search.model,
            "data": search.name,
            "trial": trial.number + 1,
            "state": trial.state,
        }
        | {"learning_rate" if name == "lr" else name: value for name, value in trial.values.items()}
        | {"validation_loss": trial.losses[-1] if trial.losses else None, "validation_f1": trial.f1}
        | {"rounds": len(trial.losses), "seconds": trial.seconds, "problem": trial.problem}
        for search in searches
        for trial in search.in_order
    ]
    write_csv(folder / files.TRIALS, list(rows[0]), [list(map(row.get, rows[0])) for row in rows])
    return rows
