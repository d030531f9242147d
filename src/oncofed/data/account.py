"""Summarises a survey of the data for a run's record, and collects its warnings."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import Field

from oncofed.base.formats import Record
from oncofed.base.grouping import gather
from oncofed.base.seeds import derive
from oncofed.base.wording import counted, some_of, with_details
from oncofed.data.checks.appearance import Appearance
from oncofed.data.checks.audit import audit
from oncofed.data.groups import class_counts
from oncofed.data.outcome import UNNAMED, Outcome
from oncofed.data.phantoms import holds_phantoms
from oncofed.data.records import Image, Source, Split
from oncofed.data.slides.kinds import BagKind
from oncofed.data.sources.labels import plain
from oncofed.data.survey import Survey

# The fields of a `DataAccount` that a real site reports. Enrolments store them in this order.
TALLIES = (
    "groups",
    "images_with_patient",
    "images_with_copies",
    "searched_for_copies",
    "synthetic",
)


class ClassCounts(Record):
    """Numbers of images: without and with cancer, or else of each named class."""

    not_cancer: int = 0
    cancer: int = 0
    classes: dict[str, int] = Field({})

    @classmethod
    def of(cls, images: Sequence[Image], classes: Sequence[str] = ()) -> "ClassCounts":
        return cls.named(class_counts(images, len(classes) or 2).tolist(), classes)

    @classmethod
    def named(cls, counts: Sequence[int], classes: Sequence[str]) -> "ClassCounts":
        if classes:
            return cls(classes=dict(zip(classes, counts, strict=True)))
        return cls(not_cancer=counts[0], cancer=counts[1])

    @property
    def by_label(self) -> list[int]:
        return list(self.classes.values()) or [self.not_cancer, self.cancer]

    @property
    def images(self) -> int:
        return sum(self.by_label)


SplitCounts = dict[Split, ClassCounts]


class DealtSite(Record):
    """What a scenario asked of one site, and what the data could give it."""

    source: str
    benign: int
    cancer: int
    clahe: bool
    distortions: list[dict[str, str | float]]
    dealt: ClassCounts
    dealt_from: list[str] = Field(alias="from")


class SourceAccount(Record):
    """What was found in one DATA argument."""

    path: str
    layout: str


class DataAccount(Record):
    """The data that was read. A real federation's coordinator knows only its counts."""

    scenario: dict[str, DealtSite] | None = None
    sources: list[SourceAccount]
    class_names: dict[str, int] = Field(description="1 is cancer; or the place among `classes`.")
    classes: tuple[str, ...] = Field((), description="Those told apart, if not cancer and not.")
    bags: BagKind | None = Field(None, description="Of slides, whose tiles' features are read.")
    outcome: Outcome = UNNAMED
    ambiguous_classes: list[str] = Field([], description="Cancer in one DATA, and not in another.")
    images: int
    groups: int
    images_with_patient: int
    searched_for_copies: bool
    images_with_copies: int
    images_with_neighbours: int = Field(0, description="Tiles that overlap another.")
    tied_by: list[str] = Field([], description="What keeps images together, besides patients.")
    skipped: list[str]
    conflicts: list[list[str]] = Field([], description="Copies that were labelled both ways.")
    left_out: dict[str, int] | None = Field(None, description="Files and rows, by the reason.")
    notes: list[str]
    synthetic: bool
    appearances: list[Appearance] = Field([], description="Of each site that trained.")
    trained_on: str = Field("", description="A digest of the pictures that were learnt from.")
    counts_patients: bool = Field(False, description="With noise, and not images: under ε.")

    @property
    def noun(self) -> str:
        """The word for what is counted and scored: patient, slide or image."""
        if self.counts_patients and self.images_with_patient == self.images:
            return "patient"
        return self.input

    @property
    def input(self) -> str:
        """The word for what the model reads: slide or image."""
        return "slide" if self.bags else "image"


def survey_warnings(survey: Survey) -> list[str]:
    warnings = audit(survey)
    if skipped := survey.unusable:
        number = counted(len(skipped), "unusable file or row", "unusable files or rows")
        warnings.append(
            with_details(f"--skip-unreadable left out {number}.", some_of(skipped, 3, " "))
        )
    return warnings


def account_of(survey: Survey, searched: bool) -> DataAccount:
    images = survey.images
    by_name = gather(images, lambda image: plain(image.class_name))
    meanings = {name: {image.label for image in members} for name, members in by_name.items()}
    by_class = sorted(images, key=lambda image: (image.label, image.class_name))
    return DataAccount(
        **task_of(survey.classes, survey.bags, survey.outcome),
        scenario=None,
        sources=[SourceAccount(path=str(s.path), layout=s.layout) for s in survey.sources],
        class_names={image.class_name: image.label for image in by_class},
        ambiguous_classes=sorted(name for name, labels in meanings.items() if len(labels) > 1),
        images=len(images),
        groups=len({image.group for image in images}),
        images_with_patient=sum(image.patient is not None for image in images),
        searched_for_copies=searched and not survey.bags,
        images_with_copies=sum(map(len, survey.copies)),
        images_with_neighbours=sum(map(len, survey.neighbours)),
        tied_by=list(dict.fromkeys(name for s in survey.sources for name in s.tied_by)),
        skipped=[str(problem) for problem in survey.unusable],
        conflicts=[[str(image.path) for image in copies] for copies in survey.conflicts],
        left_out=_left_out(survey),
        notes=_notes_of(survey.sources) + survey.notes,
        synthetic=any(map(holds_phantoms, {image.path.parent for image in images})),
    )


def _notes_of(sources: Sequence[Source]) -> list[str]:
    """Prefixes each note with its DATA's file name, or its whole path if that name is shared."""
    names = [source.path.name for source in sources]
    return [
        f"{name if names.count(name) == 1 else source.path}: {note}"
        for source, name in zip(sources, names, strict=True)
        for note in source.notes
    ]


def task_of(classes: tuple[str, ...], bags: BagKind | None, outcome: Outcome) -> dict[str, Any]:
    """Returns the fields of `DataAccount` that only some runs have."""
    kind = bags and BagKind(**dict(bags))  # A record stores only the fields that it was given.
    fields = {"classes": classes, "bags": kind, "outcome": outcome != UNNAMED and outcome}
    return {name: value for name, value in fields.items() if value}


def _left_out(survey: Survey) -> dict[str, int]:
    sources = survey.sources
    counts = {
        f"without {' and '.join(survey.outcome.cohort)}": sum(s.outside_cohort for s in sources),
        "of an excluded class": sum(source.excluded for source in sources),
        "with no outcome": sum(len(source.without_outcome) for source in sources),
        "with no row in the table": sum(len(source.files_without_row) for source in sources),
        "in the table, with no file": sum(len(source.rows_without_file) for source in sources),
        "with an unusable row": sum(len(source.unusable_rows) for source in sources),
        "unreadable": len(survey.unreadable),
        "as masks or overlays": sum(len(source.not_scans) for source in sources),
        "as placeholders": len(survey.placeholders),
        "copies under both labels": sum(map(len, survey.conflicts)),
    }
    return {reason: count for reason, count in counts.items() if count}


def digest_of_pictures(pictures: Iterable[str]) -> str:
    """Returns one digest of these pictures' digests, for `DataAccount.trained_on`."""
    return f"{derive(0, *sorted(pictures)):x}"
