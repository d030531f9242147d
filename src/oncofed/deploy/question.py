"""A real study's own outcome and cohort, and how a site answers those from its table.

A site reads its data as it joined. It then labels each image anew from that image's row alone, and
leaves out a row that it cannot label. An error would tell of that row's patient.
"""

import math
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.settings import Names, Settings
from oncofed.base.wording import counted, some_of
from oncofed.data.cohort import Condition, cell_in, with_class_and_site
from oncofed.data.outcome import Outcome, outcome_of
from oncofed.data.records import Cells, Image
from oncofed.data.settings import SourceSettings, members_of
from oncofed.data.sources.labels import BARE_NUMBERS, USUAL
from oncofed.data.survival.events import event_values
from oncofed.data.survival.horizon import unit_of
from oncofed.data.survival.times import FIRST_SERIAL_DATE, are_dates, time_in
from oncofed.data.tables.categories import category_of
from oncofed.data.tables.sheet import column_key
from oncofed.data.tables.values import is_blank, with_commas_settled
from oncofed.deploy.settings import SiteSettings
from oncofed.study.schema import Study

if TYPE_CHECKING:
    from oncofed.data.survey import Survey

# Naming one word of such a pair names the other too.
_OPPOSITES = [
    *(("positive", "negative"), ("yes", "no"), ("1", "0"), ("malignant", "benign")),
    *(("mutant", "wildtype"), ("mutated", "wildtype"), ("dead", "alive"), ("present", "absent")),
]


class Question(Settings):
    """The settings by which a study names its outcome and its cohort. Empty, it names neither."""

    label_column: str | None = None
    positive: Names = ()
    negative: Names = ()
    exclude: Names = ()
    where: Names = ()

    @classmethod
    def of(cls, study: SourceSettings) -> "Question":
        if study.is_of_survival:
            negative, positive = event_values(study)
            sides = {"positive": positive, "negative": negative, "exclude": study.exclude}
            return cls(label_column=study.event_column, where=study.where, **sides)
        is_named = study.label_column or getattr(study, "label_columns", None)
        names = set(cls.model_fields) if is_named else {"where"}
        return cls(**study.model_dump(include=names))

    @property
    def columns(self) -> list[str]:
        conditions = (Condition.of(text).column for text in self.where)
        return list(filter(None, [self.label_column, *conditions]))

    @property
    def sides(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The values that are negative, and those that are positive."""
        if not (self.positive or self.negative):
            return tuple(n for n in USUAL if not USUAL[n]), tuple(n for n in USUAL if USUAL[n])
        yes, no = (set(map(category_of, names)) for names in (self.positive, self.negative))
        return (
            self.negative or tuple(n for y, n in _OPPOSITES if category_of(y) in yes),
            self.positive or tuple(y for y, n in _OPPOSITES if category_of(n) in no),
        )

    def outcome(self, study: SourceSettings) -> Outcome:
        """Names the outcome as the coordinator does, who sees no table."""
        asked = study.model_copy(update=dict(self))
        negative, positive = self.sides if self.positive or self.negative else (("0",), ("yes",))
        return outcome_of(asked, positive, negative)

    def check_names_both_sides(self) -> None:
        if (self.positive or self.negative) and not all(self.sides):
            given, lacking = ("positive", "negative")[:: 1 if self.positive else -1]
            raise OncofedError(
                f"Real sites tell no value of a --label-column, so a value that --{given} does "
                f"not name could be another spelling of one that it does. Add --{lacking} VALUE."
            )


def answered(survey: "Survey", question: Question, study: Study, site: SiteSettings) -> "Survey":
    """Returns the survey of the study's cohort, with the study's labels."""
    conditions = list(map(Condition.of, question.where))
    images = [replace(i, cells=_renamed(i.cells, site.rename)) for i in survey.images]
    for column in [*question.columns, *filter(None, [study.time_column])]:
        if all(cell_in(_row_of(image), column) is None for image in images):
            raise OncofedError(f'The study reads the column "{column}", which DATA lacks.')
    cohort = [i for i in images if all(c.holds_for(_row_of(i)) for c in conditions)]
    labelled = _labelled(cohort, question, study, site) if question.label_column else cohort
    labelled = _with_times(labelled, study) if study.time_column else labelled
    if question.label_column:  # what was noted of the site's own labels is not of this study's
        survey.sources[0].notes = [n for n in survey.sources[0].notes if BARE_NUMBERS not in n]
    survey.sources[0].outside_cohort += len(images) - len(cohort)
    kept = {image.path for image in labelled}
    survey.sources[0].without_outcome += [i.path for i in cohort if i.path not in kept]
    outcome = question.outcome(study)
    if not question.label_column:
        outcome = survey.outcome.model_copy(update={"cohort": site.where + question.where})
    return replace(survey, images=labelled, classes=study.classes, outcome=outcome)


def _row_of(image: Image) -> Cells:
    return with_class_and_site(image.cells, image.class_name, None)


def _with_times(images: list[Image], study: Study) -> list[Image]:
    """Returns the images that have a time. Only an exact study may be refused over the others."""
    column = str(study.time_column)
    cells = [cell_in(image.cells, column) or "" for image in images]
    # Under ε, no row may bear on how another is read.
    cells = cells if study.epsilon else with_commas_settled(cells)
    filled = [cell for cell in cells if not is_blank(cell)]
    if odd := filled if are_dates(filled) else [cell for cell in filled if time_in(cell) is None]:
        problem = (
            f"{column} holds no length of time for {counted(len(odd), 'image')}, such as "
            f'"{odd[0]:.40}". Give the time from the start of follow-up, as a number from 0.'
        )
        if not study.epsilon:
            raise OncofedError(problem)
        log.warning(
            f"{problem} The study uses any such value that could be a time, and leaves out the "
            "rest. Only this site can see that: tell the coordinator."
        )
    timed = (replace(image, time=time_in(cell)) for image, cell in zip(images, cells, strict=True))
    longest = FIRST_SERIAL_DATE if study.epsilon and unit_of(column) else math.inf
    return [image for image in timed if image.time is not None and image.time < longest]


def _renamed(cells: Cells, renamings: tuple[str, ...]) -> Cells:
    for text in renamings:
        column, _, change = text.partition(":")
        ours, _, theirs = change.rpartition("=")
        if Condition(column, (ours,)).holds_for(cells):
            cells = {
                n: theirs if column_key(n) == column_key(column) else c for n, c in cells.items()
            }
    return cells


def _labelled(
    images: list[Image], question: Question, study: SourceSettings, site: SiteSettings
) -> list[Image]:
    column, sides = str(question.label_column), list(question.sides)
    if column_key(column) == column_key(site.label_column or ""):  # which the site has mapped too
        sides = [
            named or own for named, own in zip(sides, (site.negative, site.positive), strict=True)
        ]
    groups = members_of(study.classes) or sides
    labels = {category_of(name): label for label, names in enumerate(groups) for name in names}
    excluded = set(map(category_of, question.exclude))
    labelled, unknown = [], Counter[str]()
    for image in images:
        cell = cell_in(image.cells, column) or ""
        if (key := category_of(cell)) in labels:
            labelled.append(replace(image, label=labels[key], class_name=cell))
        elif not (is_blank(cell) or key in excluded):
            unknown[cell] += 1
    if unknown:
        log.warning(
            f"The study leaves out {counted(unknown.total(), 'image')}, since it does not list "
            f"these values of {column}: {some_of(sorted(unknown))}. If it only spells one "
            f"otherwise, tell the coordinator, and join with --rename {column}:OURS=THEIRS."
        )
    return labelled
