"""Reads the data for each of several outcomes, before any of them is trained."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from oncofed.base.errors import OncofedError
from oncofed.base.wording import printable
from oncofed.data.cohort import keep_cohort
from oncofed.data.records import Entry
from oncofed.data.sources.detect import read_source
from oncofed.data.sources.labels import plain
from oncofed.data.survey import Survey
from oncofed.runs.partition import read_data
from oncofed.study.schema import Study


def read_outcomes(study: Study) -> dict[str, tuple[Study, Survey]]:
    """Returns each outcome's own study, and its images. One search for copies serves them all."""
    studies, entries, surveys = study.of_each_outcome(), {}, {}
    for column, one in studies.items():
        with of_outcome(column):
            entries[column] = _entries_of(one)
    values = {c: {plain(entry.class_name) for entry in rows} for c, rows in entries.items()}
    anywhere = set[str]().union(*values.values())
    paths = list(dict.fromkeys(entry.path for rows in entries.values() for entry in rows))
    for column, one in studies.items():
        one = _without_classes(one, anywhere - values[column])
        with of_outcome(column):
            surveys[column] = one, read_data(one, searched_with=paths)
    return surveys


@contextmanager
def of_outcome(column: str) -> Iterator[None]:
    """Makes any error say which outcome it is of."""
    try:
        yield
    except OncofedError as error:
        raise type(error)(f"For the outcome {printable(column)}: {error.args[0]}") from error


def _entries_of(study: Study) -> list[Entry]:
    sources = [read_source(path, study) for path in study.data]
    keep_cohort(sources, study.where)
    return [entry for source in sources for entry in source.entries]


def _without_classes(study: Study, of_other_columns: Collection[str]) -> Study:
    """Drops the values that the flags name for the other outcomes, such as "mutant" or "1"."""
    kept = {
        flag: tuple(name for name in getattr(study, flag) if plain(name) not in of_other_columns)
        for flag in ("positive", "negative", "exclude")
    }
    return study.model_copy(update=kept)
