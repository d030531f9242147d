"""Decides which values of the event column mean that the event happened."""

import re
from collections.abc import Collection

from oncofed.base.errors import OncofedError
from oncofed.base.wording import some_of
from oncofed.data.records import Source
from oncofed.data.settings import SourceSettings
from oncofed.data.tables.categories import category_of

# Those with a colon are cBioPortal's.
_HAPPENED = (
    *("1", "yes", "event", "dead", "death", "died", "deceased", "progressed", "progression"),
    *("recurred", "recurrence", "relapsed", "relapse"),
    *("1:DECEASED", "1:PROGRESSION", "1:Recurred/Progressed", "1:DEAD WITH TUMOR"),
)
_CENSORED = (
    *("0", "no", "no event", "censored", "alive", "living", "disease free"),
    *("0:LIVING", "0:CENSORED", "0:DiseaseFree", "0:ALIVE OR DEAD TUMOR FREE"),
)
# Under such a heading, 1 may well mean that there was no event.
_OF_THE_OPPOSITE = re.compile(r"cens|cnsr|alive|living|survived|free$", re.IGNORECASE)
_MOST_VALUES = 20
_CODES = ("1", "yes", "0", "no")


def event_values(settings: SourceSettings) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the values that mean no event, and those that mean the event.

    It reads no data, so a coordinator can tell them to real sites.
    """
    positive, negative, column = settings.positive, settings.negative, settings.event_column
    if positive and negative:
        return negative, positive
    if not (_are_among(positive, _HAPPENED) and _are_among(negative, _CENSORED)):
        given, lacking = ("positive", "negative")[:: 1 if positive else -1]
        raise OncofedError(
            f"--{given} names one side of {column}. Name the other with --{lacking} VALUE. The "
            "event is positive, and the end of follow-up without it is negative."
        )
    is_in_doubt = _OF_THE_OPPOSITE.search(column or "") and not (positive or negative)
    censored, happened = (
        tuple(value for value in usual if not (is_in_doubt and value in _CODES))
        for usual in (_CENSORED, _HAPPENED)
    )
    return negative or censored, positive or happened


def event_labels(source: Source, settings: SourceSettings) -> dict[str, int]:
    """Returns 1 or 0 for each of the source's values that has a known meaning."""
    sides = enumerate(event_values(settings))
    known = {category_of(value): label for label, values in sides for value in values}
    written = {entry.class_name for entry in source.entries}
    return {name: known[key] for name in written if (key := category_of(name)) in known}


def ask_about_events(source: Source, known: Collection[str], column: str | None) -> str | None:
    """Returns the question to ask about any value without a known meaning."""
    if not (unknown := [entry for entry in source.entries if entry.class_name not in known]):
        return None
    values = sorted({entry.class_name for entry in source.entries})
    if len(values) > _MOST_VALUES:
        return (
            f"{source.path}: {column} (--event-column) has {len(values):,} different values, and "
            "so cannot say whether the event happened. Has it changed places with --time-column?"
        )
    where = f"{source.path}, row {unknown[0].row}" if unknown[0].row else str(source.path)
    return (
        f'{where}: cannot tell whether "{unknown[0].class_name:.40}" in {column} (--event-column) '
        f"means that the event happened. The column has {some_of(values, 8)}. Correct it, or name "
        "each value of the event with --positive, and each other one with --negative."
    )


def _are_among(values: Collection[str], usual: Collection[str]) -> bool:
    return set(map(category_of, values)) <= set(map(category_of, usual))
