"""Gives each class name in the data its label, in the way that the study's outcome needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from oncofed.base.wording import counted
from oncofed.data.outcome import Outcome, outcome_of
from oncofed.data.records import Source
from oncofed.data.settings import SourceSettings, members_of
from oncofed.data.sources.labels import (
    ask_about_unknown,
    ask_about_unlisted,
    assign_labels,
    explain_numbers,
    plain,
    select_classes,
    warn_of_merged_classes,
)
from oncofed.data.survival.events import ask_about_events, event_labels
from oncofed.data.survival.times import read_times


@dataclass(frozen=True)
class Labelling:
    """What the class names of some sources mean."""

    labels: list[dict[str, int]]  # for each source, by plain class name
    questions: list[str]  # about classes without a label
    outcome: Outcome
    warnings: list[str] = field(default_factory=list)
    classes: tuple[str, ...] = ()  # if they are named


def labelling_of(
    sources: Sequence[Source],
    settings: SourceSettings,
    learnt: Mapping[str, int],
    *,
    may_lack_classes: bool,
) -> Labelling:
    """Labels the sources, and takes the excluded rows out of them.

    learnt: the classes that a model was trained with, when it is being evaluated.
    """
    if settings.is_of_survival:
        return _of_survival(sources, settings, learnt)
    if settings.classes:
        return _of_named_classes(sources, settings, may_lack_classes)
    return _of_yes_or_no(sources, settings, learnt)


def _of_yes_or_no(
    sources: Sequence[Source], settings: SourceSettings, learnt: Mapping[str, int]
) -> Labelling:
    labels, warnings = assign_labels(sources, settings, learnt)
    sides: dict[int | None, set[str]] = {0: set(), 1: set(), None: set()}
    for source, source_labels in zip(sources, labels, strict=True):
        _exclude(source, settings)
        for name in {entry.class_name for entry in source.entries}:
            sides[source_labels.get(plain(name))].add(name)
    outcome = outcome_of(settings, positive=sides[1], negative=sides[0])
    word, questions = "positive" if outcome.name else "cancer", []
    for source, source_labels in zip(sources, labels, strict=True):
        source.notes += explain_numbers(source, source_labels, word)
        warnings += warn_of_merged_classes(source, source_labels, word)
        questions.append(ask_about_unknown(source, source_labels, word))
    return Labelling(labels, list(filter(None, questions)), outcome, warnings)


def _of_named_classes(
    sources: Sequence[Source], settings: SourceSettings, may_lack: bool
) -> Labelling:
    classes = select_classes(sources, settings, may_lack=may_lack)
    for source in sources:
        _exclude(source, settings)
    present = {plain(entry.class_name) for source in sources for entry in source.entries}
    # A class that the data itself calls A+B pools nothing.
    groups = [names[:1] if plain(names[0]) in present else names for names in members_of(classes)]
    labels = {plain(name): label for label, members in enumerate(groups) for name in members}
    questions = filter(None, (ask_about_unlisted(source, classes, labels) for source in sources))
    return Labelling([labels] * len(sources), list(questions), outcome_of(settings), [], classes)


def _of_survival(
    sources: Sequence[Source], settings: SourceSettings, learnt: Mapping[str, int]
) -> Labelling:
    outcome, labels, questions = outcome_of(settings), [], []
    is_named = settings.positive or settings.negative
    as_learnt = {} if is_named else {plain(name): label for name, label in learnt.items()}
    for source in sources:
        _exclude(source, settings)
        read_times(source, str(settings.time_column))
        names = {entry.class_name for entry in source.entries}
        known = event_labels(source, settings)
        if names and set(map(plain, names)) <= as_learnt.keys():
            known = {name: as_learnt[plain(name)] for name in names}
        labels.append({plain(name): label for name, label in known.items()})
        questions.append(ask_about_events(source, known, outcome.name))
    return Labelling(labels, list(filter(None, questions)), outcome)


def _exclude(source: Source, settings: SourceSettings) -> None:
    excluded = set(map(plain, settings.exclude))
    kept = [entry for entry in source.entries if plain(entry.class_name) not in excluded]
    if left_out := len(source.entries) - len(kept):
        source.notes.append(f"--exclude leaves out {counted(left_out, 'image')}.")
    source.entries, source.excluded = kept, left_out
