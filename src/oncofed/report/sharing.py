"""Takes paths, file names and patient IDs out of results, so that what is drawn may be shared.

metrics.json keeps them all. Every page, table and figure is drawn from `shareable(results)`.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any, TypeVar, cast

from oncofed.base.wording import DETAILS
from oncofed.data.columns.cells import FEW_NUMBERS, columns_in
from oncofed.data.columns.subgroups import BLANK, OTHER
from oncofed.data.sources.identifiers import kind_of
from oncofed.data.sources.listing import names_an_image
from oncofed.data.sources.patients import in_barcode
from oncofed.data.tables.sheet import column_key
from oncofed.models.hub.names import is_folder
from oncofed.runs.results import AnyModel, Reproduced, Results
from oncofed.runs.results.common import CommonResults
from oncofed.runs.results.grid import GridResults, Row, TuningResults
from oncofed.runs.results.model import ModelResults
from oncofed.runs.results.outcomes import OutcomesResults

_Results = TypeVar("_Results", bound=Results)
_ModelResults = TypeVar("_ModelResults", bound=AnyModel)
_GridResults = TypeVar("_GridResults", bound=GridResults)

_A_PATH, _LEFT_OUT = "(a local path)", "(in metrics.json)"
_WHERE_NAMES_ARE = " The names are in metrics.json."
# A path may hold spaces, so nothing says where it ends, and it takes the rest of the text with it.
_FROM_A_PATH_ON = re.compile(r"""(?<![^\s"'(])(/[^/\s][^/]*/|[A-Za-z]:[\\/]|\\\\\w).*""", re.DOTALL)
# A report can be drawn again from an earlier release's metrics.json, whose messages cited names
# without `with_details`. These patterns find those names, and say what takes their place.
_EARLIER_WORDINGS = [
    (r"((?:as not images|want of a label): [\d,]+ \w+), such as .*", r"\1."),
    (r"(and not scans: [\d,]+ files?) \(.*", r"\1."),
    (r"(are labelled (?:differently|both cancer and not)): .*", r"\1."),
    (r"(and will be used|scans of their own): .*(\. Look with|\. Move any)", r"\1\2"),
    (r"(are inflated|trust their scores): .*(\. Evaluate on|\. Check the tissue)", r"\1\2"),
    (r", such as that of .*(\. Each is kept)", r"\1"),
    (r"(--skip-unreadable left out [\d,]+ unusable files? or rows?): .*", r"\1."),
    (r"(was not trained on it|a table is not read)[:.] .*", r"\1."),
    (r"( links?), such as .*,( lead to folders)", r"\1\2"),
    (r"(folders' names, and) .*( is not read)", r"\1 a table\2"),
    (r"(classes lie below) folders such as .*", r"\1 other folders, which may be patients."),
    (r'".*" is taken as (".*"), and not as ".*"', r"an inner folder is taken as \1"),
    (r"(?<=: )[^:]*: (no image is named in row)", r"\1"),
    (r"^[^:]* (gives [\d,]+ box|has [\d,]+ blank mask)", r"--boxes \1"),
    (r"( box(?:es)?), on .*(\. If that is many)", r"\1\2"),
    (r"The boxes of .*( were drawn on)", r"Some boxes\1"),
    (r"^/.*( does not name its encoder)", r"A feature file\1"),
    (r"(the training images of) .*( only, and this model)", r"\1 its run\2"),
]


def shareable(results: _Results) -> _Results:
    """Returns the results without paths, file names or patient IDs. Site and class names stay."""
    data = results.data
    sources = [
        source.model_copy(update={"path": f"Data set {n}" if data.sources[1:] else "The data"})
        for n, source in enumerate(data.sources, start=1)
    ]
    aliases = {old.path: new.path for old, new in zip(data.sources, sources, strict=True)}
    aliases |= _models_in_folders(results)
    if _is_a_path(optima := results.settings.get("optima")):
        aliases[str(optima)] = "--optima"
    account = {
        "sources": sources,
        "notes": _messages(data.notes, aliases),
        "skipped": [_LEFT_OUT] * len(data.skipped),
        "conflicts": [[_LEFT_OUT] * len(copies) for copies in data.conflicts],
        "bags": data.bags and data.bags.without_paths(),
    }
    changes = {
        "data": data.model_copy(update=account),
        "warnings": _messages(results.warnings, aliases),
        "settings": _settings(results.settings),
    }
    shared = results.model_copy(update=changes)
    if isinstance(shared, OutcomesResults):
        outcomes = {column: shareable(one) for column, one in shared.outcomes.items()}
        alarms = _messages(shared.alarms, aliases)
        return cast(_Results, shared.model_copy(update={"outcomes": outcomes, "alarms": alarms}))
    if isinstance(shared, Reproduced):
        parts = {place: shareable(part) for place, part in shared.parts.items()}
        return cast(_Results, shared.model_copy(update={"parts": parts}))
    if isinstance(shared, GridResults):
        return cast(_Results, _shareable_grid(shared, aliases))
    return cast(_Results, _shareable_model(shared, aliases))


def without_names(message: str, aliases: Mapping[str, str]) -> str:
    """Returns a warning or a note without its details. aliases: the words for each known path."""
    for path in sorted(aliases, key=len, reverse=True):
        message = re.sub(re.escape(path) + r"(?=[:,.]?(\s|$))", aliases[path], message)
    # A note begins with the file name of its DATA, which several shared in earlier releases.
    name, _, note = message.partition(": ")
    if matches := [alias for path, alias in aliases.items() if _base_name(path) == name]:
        message = f"{' or '.join(matches)}: {note}"
    kept, has_details, _ = message.partition(DETAILS)
    for earlier, replacement in () if has_details else _EARLIER_WORDINGS:
        kept = re.sub(earlier, replacement, kept, flags=re.DOTALL)
    kept = _FROM_A_PATH_ON.sub(f"{_A_PATH}.", kept)
    return kept if kept == message else kept + _WHERE_NAMES_ARE


def pathless(value: Any) -> Any:
    """Returns a setting's value with neutral words for each path, which a study keeps absolute."""
    if isinstance(value, list):
        return list(map(pathless, value))
    if isinstance(value, dict):
        return {key: pathless(inner) for key, inner in value.items()}
    return _A_PATH if _is_a_path(value) else value


def disambiguated(names: Sequence[str]) -> list[str]:
    """Returns the names, with (1), (2) and so on after any that recur."""
    return [
        f"{name} ({names[: index + 1].count(name)})" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]


def _messages(messages: Sequence[str], aliases: Mapping[str, str]) -> list[str]:
    return [without_names(message, aliases) for message in messages]


def _is_a_path(value: object) -> bool:
    """Says whether it is an absolute path on any system, since a run may come from another."""
    kinds = PurePosixPath, PureWindowsPath
    return isinstance(value, str) and any(kind(value).is_absolute() for kind in kinds)


def _base_name(path: str) -> str:
    return (PurePosixPath if path.startswith("/") else PureWindowsPath)(path).name


def _settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    shared = {name: pathless(value) for name, value in settings.items()}
    # A pattern can spell out folders and IDs, and a scheduler's address names a machine.
    shared |= {name: _LEFT_OUT for name in ("patient_pattern", "scheduler") if settings.get(name)}
    if is_folder(model := settings.get("model") or ""):
        shared["model"] = f"{PureWindowsPath(model).drive}/{_base_name(model)}"  # still a folder
    return shared


def _shareable_model(results: _ModelResults, aliases: Mapping[str, str]) -> _ModelResults:
    columns: dict[str, list[str]] = {name: list(rows) for name, rows in results.subgroups.items()}
    for part in results.cohort:
        for column, counts in part.values.items():
            columns[column] = list(dict.fromkeys([*columns.get(column, []), *counts]))
    numbered = {}
    for column, values in columns.items():
        values = [value for value in values if value not in (BLANK, OTHER)]
        if _holds_identifiers(column, values, results):
            numbered[column] = {value: f"no. {n}" for n, value in enumerate(values, start=1)}

    def renamed(by_column: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
        return {
            column: {numbered.get(column, {}).get(key, key): cell for key, cell in rows.items()}
            for column, rows in by_column.items()
        }

    settings = dict(results.settings)
    if requests := settings.get("subgroup"):  # which may list the values, as in patient:A,B
        pairs = zip(requests, columns_in(requests), strict=True)
        settings["subgroup"] = [name if name in numbered else request for request, name in pairs]
    changes: dict[str, Any] = {
        "alarms": _messages(results.alarms, aliases),
        "subgroups": renamed(results.subgroups),
        "cohort": [
            part.model_copy(update={"values": renamed(part.values)}) for part in results.cohort
        ],
        "settings": settings,
    }
    if isinstance(results, ModelResults):
        changes["cases"] = [case.model_copy(update={"name": _LEFT_OUT}) for case in results.cases]
    return cast(_ModelResults, results.model_copy(update=changes))


def _holds_identifiers(column: str, values: Sequence[str], results: AnyModel) -> bool:
    """Says whether a column's subgroups are single patients, slides or files."""
    if column_key(column) in ("site", "class"):
        return False
    id_columns = (results.settings.get(name) for name in ("patient_column", "path_column", "bag"))
    kind, scored = kind_of(column), results.subgroups.get(column, {}).values()
    return (
        column_key(column) in map(column_key, filter(None, id_columns))
        or (kind in ("person", "slide") and column_key(column) != "group")  # a group may be an arm
        # Unlike "excision" under specimen, an ID has a digit.
        or (kind is not None and all(re.search(r"\d", value) for value in values))
        or any(names_an_image(value) or _is_a_path(value) or in_barcode(value) for value in values)
        or (len(values) > FEW_NUMBERS and max((s.test.groups for s in scored), default=0) == 1)
    )


def _models_in_folders(results: CommonResults) -> dict[str, str]:
    """Returns a name for each of a grid's models that was given as a folder, by its path."""
    rows = results.rows if isinstance(results, GridResults) else []
    models = dict.fromkeys(row.get("model", "") for row in rows + _schemes_of(results))
    folders = list(filter(_is_a_path, models))
    return dict(zip(folders, disambiguated(list(map(_base_name, folders))), strict=True))


def _schemes_of(results: CommonResults) -> list[Row]:
    return results.schemes if isinstance(results, TuningResults) else []


def _shareable_grid(results: _GridResults, aliases: Mapping[str, str]) -> _GridResults:
    """Makes a grid shareable. A model's folder is in the names of its runs and study files too."""
    folders, schemes = _models_in_folders(results), _schemes_of(results)
    renamed = dict(folders)
    for number, row in enumerate(results.rows, start=1):
        if row.get("model") in folders:
            renamed[row["folder"]] = f"Run {number} of results.csv"
        if row["problem"]:
            renamed[row["problem"]] = without_names(row["problem"], aliases)
    renamed |= {row["file"]: "named in metrics.json" for row in schemes if row["model"] in folders}
    for note in (note for scenario in results.scenarios for note in scenario.notes):
        renamed[note] = without_names(note, aliases)
    return results.model_validate(_replaced(results.stored(), renamed))


def _replaced(value: Any, renamed: Mapping[str, str]) -> Any:
    """Returns the stored value, with these texts replaced wherever one is a whole string."""
    if isinstance(value, list):
        return [_replaced(inner, renamed) for inner in value]
    if isinstance(value, dict):
        return {key: _replaced(inner, renamed) for key, inner in value.items()}
    return renamed.get(value, value) if isinstance(value, str) else value
