"""Reads the data for each of several outcomes, before any of them is trained."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from oncofed.base.errors import OncofedError
from oncofed.base.wording import printable
from oncofed.data.cohort import keep_cohort
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.detect import read_source
from oncofed.data.sources.labels import plain
from oncofed.data.survey import Survey
from oncofed.runs.partition import read_data
from oncofed.study.schema import Study

_Settings = TypeVar("_Settings", bound=SourceSettings)


def read_outcomes(study: Study) -> dict[str, tuple[Study, Survey]]:
    """Returns each outcome's own study, and its images. One search for copies serves them all."""
    (studies, paths), surveys = by_outcome(study, study.label_columns, study.data), {}
    for column, one in studies.items():
        with of_outcome(column):
            surveys[column] = one, read_data(one, searched_with=paths)
    return surveys


def by_outcome(
    settings: _Settings, columns: Sequence[str], data: Sequence[Path]
) -> tuple[dict[str, _Settings], list[Path]]:
    """Returns the settings that read each column, and the files that have any of the outcomes."""
    each, entries = {c: settings.labelled_by(c) for c in columns}, {}
    for column, one in each.items():
        with of_outcome(column):
            keep_cohort(sources := [read_source(path, one) for path in data], one.where)
            entries[column] = [entry for source in sources for entry in source.entries]
    values = {c: {plain(entry.class_name) for entry in rows} for c, rows in entries.items()}
    anywhere = set[str]().union(*values.values())
    paths = list(dict.fromkeys(entry.path for rows in entries.values() for entry in rows))
    return {c: _without_classes(one, anywhere - values[c]) for c, one in each.items()}, paths


@contextmanager
def of_outcome(column: str) -> Iterator[None]:
    """Makes any error say which outcome it is of."""
    try:
        yield
    except OncofedError as error:
        error.args = (f"For the outcome {printable(column)}: {error.args[0]}",)
        raise


def _without_classes(settings: _Settings, of_other_columns: Collection[str]) -> _Settings:
    """Drops the values that the flags name for the other outcomes, such as "mutant" or "1"."""
    kept = {
        flag: tuple(name for name in getattr(settings, flag) if plain(name) not in of_other_columns)
        for flag in ("positive", "negative", "exclude")
    }
    return settings.model_copy(update=kept)
