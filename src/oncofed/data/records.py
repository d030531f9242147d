"""The records that describe a data set, from first listing to a place in a split."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from oncofed.data.slides.kinds import BagKind

Cells = Mapping[str, str]  # one row of a table, by heading
Split = Literal["train", "validation", "test"]
# "drawn" is a few regions of one value each, as a mask is.
Flaw = Literal["blank", "nearly flat", "nearly black", "nearly white", "drawn"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
    "holdout": "test",
}


class TableRow(dict[str, str]):
    """A row's cells by heading, with the file and row that each cell came from."""

    def __init__(self, cells: Cells | None = None, where: str = "") -> None:
        super().__init__(cells or {})
        self._where = where
        self._elsewhere: dict[str, str] = {}  # the origins of cells taken from other rows

    def add(self, other: Cells, headings: Iterable[str]) -> None:
        for name in headings:
            self[name], self._elsewhere[name] = other[name], origin_of(other, name)

    def origin(self, heading: str) -> str:
        return self._elsewhere.get(heading, self._where)


def origin_of(cells: Cells, heading: str) -> str:
    """Returns a cell's origin, such as "labels.csv, row 7", or "" if it came from no table."""
    return cells.origin(heading) if isinstance(cells, TableRow) else ""


@dataclass(frozen=True, slots=True)
class Entry:
    """One image as its source lists it."""

    path: Path
    class_name: str
    patient: str | None = None
    site: str | None = None
    split: Split | None = None
    row: int | None = field(default=None, compare=False)  # in its table, for messages


@dataclass(frozen=True, slots=True, order=True)
class Box:
    """A rectangle in an image, in fractions of its width and height from the top left corner."""

    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True, slots=True)
class Problem:
    """A file or row that cannot be used."""

    where: str
    cause: str

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}"


@dataclass
class Source:
    """One DATA argument, with its images listed but not yet opened."""

    path: Path
    layout: str
    entries: list[Entry] = field(default_factory=list)
    meanings: dict[str, int] = field(default_factory=dict)  # a publisher's labels, by class name
    columns: dict[str, str] = field(default_factory=dict)  # the table's heading for each role
    unusable_rows: list[Problem] = field(default_factory=list)
    rows_without_file: list[Problem] = field(default_factory=list)
    files_without_row: list[Path] = field(default_factory=list)
    without_outcome: list[Path] = field(default_factory=list)  # files whose label is blank
    unlabelled: list[Entry] = field(default_factory=list)  # those of them that could be used
    clinical_only: dict[str, str] = field(default_factory=dict)  # patients that --clinical adds
    # The patient and DATA's site, for each row of --clinical that joined by a non-unique ID.
    clinical_rows: dict[int, tuple[str, str]] = field(default_factory=dict)
    ignored: list[Path] = field(default_factory=list)  # files that are not images
    not_scans: list[Path] = field(default_factory=list)  # masks, segmentations and overlays
    # Other columns that may say which images belong together: each image's cell, by heading.
    identifiers: dict[str, dict[Path, str]] = field(default_factory=dict)
    rows: dict[Path, list[Cells]] = field(default_factory=dict)  # each image's table rows
    times: dict[Path, float] = field(default_factory=dict)  # of follow-up, for survival
    excluded: int = 0  # images of the classes that were to be left out
    outside_cohort: int = 0  # rows that fail a condition of --where
    tied_by: list[str] = field(default_factory=list)  # what groups its images, besides patients
    tables: list[Path] = field(default_factory=list)  # the tables in it, whether read or not
    hint: str = ""  # what else it might be, should its classes be unknown
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    name: str = ""  # unique among the DATA arguments
    may_be_partial: bool = False  # a public set, of which people download parts

    @cached_property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def take_in_unlabelled(self) -> list[Path]:
        """Makes an entry of each usable row whose label is blank, and returns their files."""
        blank = set(self.without_outcome)
        taken = {entry.path: entry for entry in self.unlabelled if entry.path in blank}
        self.entries += taken.values()
        self.without_outcome = [path for path in self.without_outcome if path not in taken]
        return list(taken)

    def cells_of(self, image: Path) -> Cells:
        """Returns the image's row. Several rows, as one per lesion, are merged with " + "."""
        rows = self.rows.get(image, [])
        if len(rows) == 1:
            return rows[0]
        merged = TableRow()
        for row in rows:
            merged.add(row, [name for name in row if not merged.get(name)])
        for name in merged:
            merged[name] = " + ".join(sorted({row[name] for row in rows if row.get(name)}))
        return merged


@dataclass(frozen=True, slots=True)
class ImageInfo:
    """What is known about an image file once it has been decoded."""

    digest: str  # of the file's bytes
    picture: str  # a digest of its pixels, the same in every lossless format
    format: str
    width: int
    height: int
    colour: bool
    patient: str | None  # from DICOM tags, as is `study`
    study: str | None = None
    flaw: Flaw | None = None
    position: str = ""  # a mammogram's side and view, as its DICOM tags have them: "L CC"

    @property
    def is_featureless(self) -> bool:
        """Says whether the picture is so empty that an unrelated one could equal it."""
        return self.flaw in ("blank", "nearly flat", "nearly white")

    @property
    def size(self) -> str:
        return f"{self.width}x{self.height}"


@dataclass(frozen=True, slots=True)
class BagInfo(ImageInfo):
    """What is known about a slide, or a file of its tiles' features, once it has been opened."""

    tiles: int = 0
    features: Path | None = None  # the feature file, which a slide lacks until it is embedded
    kind: "BagKind | None" = None
    magnitude: float = field(default=0, compare=False)  # the root mean square of its features
    caveat: str = field(default="", compare=False)  # a doubt about a slide's resolution

    @property
    def size(self) -> str:
        return f"{self.kind.width} features" if self.kind else "whole slide"


@dataclass(frozen=True, slots=True)
class Image:
    """A readable, labelled image."""

    path: Path
    info: ImageInfo
    class_name: str
    label: int  # 1 is cancer, or the event of survival; with named classes, the index of its class
    source: int  # the index of its DATA argument
    site: str
    patient: str | None = None
    split: Split | None = None
    group: int = 0  # shared by a patient's images, their copies and their neighbours
    copy: int = 0  # above 0, an augmented copy that was made to fill a scenario's counts
    fold: int = 0  # the cross-validation fold that tests it, counted from 1
    cells: Cells = field(default_factory=dict, compare=False)
    covariates: tuple[float, ...] = field(default=(), compare=False)  # NaN is a blank
    written_patient: str | None = field(default=None, compare=False)
    boxes: tuple[Box, ...] = field(default=(), compare=False)  # around its lesions, if marked
    time: float | None = None  # for survival: until the event, or else the last contact

    @property
    def patient_id(self) -> str:
        """The patient ID as DATA spells it, or "". `patient` is normalised for comparison."""
        return (self.written_patient or self.patient) if self.patient else ""
