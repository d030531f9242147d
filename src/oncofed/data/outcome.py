"""What a model predicts, and for whom, in the words of its data."""

import re
from collections.abc import Collection, Sequence

from pydantic import Field

from oncofed.base.settings import Settings
from oncofed.base.wording import printable
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.labels import USUAL, plain
from oncofed.data.survival.horizon import usual_horizon
from oncofed.data.tables.sheet import column_key

_CANCER = {"malignant", "malign", "cancer", "cancerous", "carcinoma"}
_NOT_CANCER = {name for name, label in USUAL.items() if not label}
_NOT_CANCER -= {"negative", "neg", "false", "no", "0"}  # which may answer any question
# These headings say only that the column holds the labels.
_PLAIN_HEADING = re.compile(
    r"(is)?(labels?|class(name|ification)?|pathology|diagnosis|target|groundtruth|category|outcome)"
    r"|(is)?(cancer|(benign)?malignan(t|cy))|"
)
_MOST_NAMED = 3  # classes, in an outcome's name


class Outcome(Settings):
    """With nothing stated, it is cancer or a plain list of classes, in every patient."""

    name: str = Field("", description='Of a yes-or-no outcome but cancer, as "TP53 = mutant".')
    column: str = Field("", description="The table's heading, if that names the outcome.")
    is_ordered: bool = Field(False, description="Whether the classes are steps on a scale.")
    cohort: tuple[str, ...] = Field((), description="The conditions of --where.")
    time: str = Field(
        "", description="For survival: the heading of the times.", exclude_if=lambda time: not time
    )
    horizon: float = Field(
        0, description="By which its risk is stated.", exclude_if=lambda horizon: not horizon
    )


UNNAMED = Outcome()


def label_names(classes: Sequence[str], outcome: Outcome) -> tuple[str, ...]:
    """Returns the name of each label, from label 0 on."""
    name = outcome.name or "cancer"
    return tuple(classes) or (f"not {name}", name)


def outcome_of(
    settings: SourceSettings, positive: Collection[str] = (), negative: Collection[str] = ()
) -> Outcome:
    """Names the outcome that these settings ask for. positive, negative: the classes found."""
    if settings.time_column and settings.event_column:
        event, time = printable(settings.event_column), printable(settings.time_column)
        horizon = settings.horizon or usual_horizon(time) or 0
        return Outcome(name=event, column=event, cohort=settings.where, time=time, horizon=horizon)
    heading = printable(settings.label_column or "")
    column = "" if _PLAIN_HEADING.fullmatch(column_key(heading)) else heading
    is_asked_for = column or settings.positive or settings.negative
    name = _name(column, positive, negative) if is_asked_for and not settings.classes else ""
    is_cancer = not (name or settings.classes)
    return Outcome(
        name=name,
        column="" if is_cancer else column,
        is_ordered=settings.ordered,
        cohort=settings.where,
    )


def _name(column: str, positive: Collection[str], negative: Collection[str]) -> str:
    """Returns no name if the question is whether there is cancer."""
    yes, no = set(map(plain, positive)), set(map(plain, negative))
    if yes & _CANCER or (no and no <= _NOT_CANCER) or (not column and yes <= USUAL.keys()):
        return ""
    names = sorted({plain(name): printable(name) for name in sorted(positive)}.values())
    values = " or ".join(names) if len(names) <= _MOST_NAMED else f"one of {len(names)} classes"
    return " = ".join(filter(None, (column, values)))
