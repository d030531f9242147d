"""Settings for reading data, partitioning it among sites and preparing its pixels."""

import re
from collections.abc import Sequence
from os import PathLike
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from oncofed.base.files import absolute
from oncofed.base.settings import AnyCase, Names, Settings, Share, lower_case
from oncofed.data.splits.plans import Scenario, sites_of

SMALLEST_SIDE, LARGEST_SIDE = 32, 4096
MOST_FOLDS, MOST_CLASSES = 100, 30
ALL_CLASSES = ("all",)
LONGEST_TIME = 1e5  # of follow-up, in any unit: 270 years in days
OF_SURVIVAL = frozenset({"time_column", "event_column", "horizon"})
# Every site of a real study must have the same value of these, so the coordinator chooses them.
OF_THE_TASK = OF_SURVIVAL | {"classes", "ordered"}
FINEST, COARSEST = 0.05, 8.0  # micrometres a pixel that a slide scanner could have


def _classes(value: Any) -> Any:
    """Parses class names. One string is split at commas; names in a list may contain them."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not items:
        return items
    names = re.split("[,;]", str(items[0])) if len(items) == 1 else map(str, items)
    kept = tuple(filter(None, map(str.strip, names)))
    if tuple(map(lower_case, kept)) == ALL_CLASSES:
        return ALL_CLASSES
    if not 2 <= len(kept) <= MOST_CLASSES:
        raise ValueError(f"name from 2 to {MOST_CLASSES} classes with commas between, or give all")
    return kept


def members_of(classes: Sequence[str]) -> list[tuple[str, ...]]:
    """Returns the labels that each class takes in: its own name, and G1 and G2 for G1+G2.

    A name such as HER2+ pools nothing. Nor does 3+4 beside 4+3, whose parts would be in both.
    """
    parts = [tuple(map(str.strip, name.split("+"))) for name in classes]
    every = [part.casefold() for of_class in parts for part in of_class]
    are_apart = len(set(every)) == len(every)
    return [
        (name, *of_class) if are_apart and len(of_class) > 1 and all(of_class) else (name,)
        for name, of_class in zip(classes, parts, strict=True)
    ]


def _conditions(conditions: tuple[str, ...]) -> tuple[str, ...]:
    for text in conditions:
        if not re.fullmatch(r"[^=!<>]*[^=!<>\s]\s*=(?!=).*[^\s,].*", text):
            raise ValueError("give a column and its values, such as label=LUAD or stage=I,II")
    return conditions


def _absolute(value: Any) -> list[Any]:
    paths = value if isinstance(value, list | tuple) else [value]
    return [str(absolute(path)) if isinstance(path, str | PathLike) else path for path in paths]


def _one_file(value: Any) -> Any:
    """Makes a path absolute. "none" gives None, so that it can override a study file's table."""
    if lower_case(value) == "none":
        return None
    return str(absolute(value)) if isinstance(value, str | PathLike) else value


def box_files(value: Any) -> Any:
    """Turns "none" into no files, so that --boxes none can override a study file's boxes."""
    return () if lower_case(value) == "none" or value in (["none"], ("none",)) else value


Paths = Annotated[tuple[str, ...], BeforeValidator(_absolute)]


class SlideSettings(Settings):
    bag: str | None = Field(
        None, description="A table's column, such as slide: tiles that share it are one example."
    )
    tile_microns: float = Field(
        256,
        ge=8,
        le=4096,
        description="The side of a whole slide's tiles, in micrometres. A known pathology encoder "
        "gets the scale that its makers state.",
    )
    microns_per_pixel: float | None = Field(
        None,
        ge=FINEST,
        le=COARSEST,
        description="The resolution of those slides that state none, or an absurd one.",
    )


class SourceSettings(SlideSettings):
    classes: Annotated[tuple[str, ...], BeforeValidator(_classes)] = Field(
        (),
        description="Tell these classes apart, in place of cancer and not: A,B,C, or all. A+B,C "
        "pools A with B.",
    )
    ordered: bool = Field(
        False, description="Take --classes as steps on a scale, such as grades, from the lowest up."
    )
    positive: Names = Field(
        (), description="A class that is cancer, or whatever else is to be found. Repeatable."
    )
    negative: Names = Field(
        (), description="A class that is not cancer, or not what is sought. Repeatable."
    )
    exclude: Names = Field((), description="A class to leave out. Repeatable.")
    where: Annotated[Names, AfterValidator(_conditions)] = Field(
        (),
        description="Keep only the rows that have one of these values in a column, as in "
        "label=LUAD or stage=I,II. Repeatable: a row must then meet every condition.",
    )
    clinical: Annotated[str | None, BeforeValidator(_one_file)] = Field(
        None,
        description="A second table, with a row for each patient, to join to DATA by patient. It "
        "may hold the labels, sites, covariates and subgroups.",
    )
    path_column: str | None = Field(None, description="The table's column of file names.")
    label_column: str | None = Field(
        None,
        description="The table's column of labels. To train for several outcomes, repeat it.",
    )
    time_column: str | None = Field(
        None,
        description="For survival: the column of how long each patient was followed, until the "
        "event or the last contact.",
    )
    event_column: str | None = Field(
        None,
        description="For survival: the column that says whether the event, such as death, ended "
        "that time.",
    )
    horizon: float | None = Field(
        None,
        gt=0,
        lt=LONGEST_TIME,
        description="For survival: the time by which a risk is stated, in the unit of the time "
        "column. It is three years if the column's heading names its unit.",
    )
    patient_column: str | None = Field(
        None, description='The table\'s column of patients; "none" ignores all patient IDs.'
    )
    site_column: str | None = Field(
        None, description='The table\'s column of sites; "none" ignores it.'
    )
    split_column: str | None = Field(
        None, description='The table\'s column of splits; "none" ignores any given split.'
    )
    patient_pattern: str | None = Field(
        None, description="A regular expression whose first group finds the patient in a path."
    )
    boxes: Annotated[Paths, BeforeValidator(box_files)] = Field(
        (),
        description="Boxes around lesions, to learn where to look: a table of "
        "path,x,y,width,height in each file's pixels, a COCO file, a folder of masks, a table of "
        "mini-MIAS or CBIS-DDSM, or none. Repeatable.",
    )
    find_copies: bool = Field(
        True, description="Search the pixels for rotated, flipped and zoomed copies."
    )
    skip_unreadable: bool = Field(
        False, description="Go on without unreadable files and unusable rows, and record them."
    )

    @property
    def is_of_survival(self) -> bool:
        return bool(self.time_column and self.event_column)

    def ignores(self, role: str) -> bool:
        return (getattr(self, f"{role}_column") or "").lower() == "none"

    def labelled_by(self, column: str | None) -> Self:
        return self.model_copy(update={"label_column": column})

    def with_event_as_label(self) -> Self:
        """Returns the settings to read tables by. The event is survival's label."""
        return self.labelled_by(self.event_column or self.label_column)

    def flag_of(self, role: str) -> str:
        """Returns the flag that names a role's column."""
        return "--event-column" if role == "label" and self.event_column else f"--{role}-column"

    @property
    def listed_classes(self) -> tuple[str, ...]:
        """Every label that --classes takes in."""
        return tuple(name for members in members_of(self.classes) for name in members)

    @property
    def names_a_column(self) -> bool:
        roles = ("path", "label", "patient", "site", "split")
        return any(getattr(self, f"{role}_column") and not self.ignores(role) for role in roles)

    @model_validator(mode="after")
    def _one_task(self) -> Self:
        if self.classes and (self.positive or self.negative):
            raise ValueError("classes replaces cancer and not: leave out positive and negative")
        if self.ordered and len(self.classes) < 3:
            raise ValueError("ordered needs three classes or more, in order: --classes G1,G2,G3")
        if (self.time_column or self.event_column or self.horizon) and not self.is_of_survival:
            raise ValueError("survival needs both --time-column and --event-column")
        if self.is_of_survival and (self.classes or self.label_column):
            raise ValueError(
                "survival's outcome is in --time-column and --event-column: leave out --classes "
                "and --label-column"
            )
        return self

    @field_validator("patient_pattern")
    @classmethod
    def _has_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError("put brackets around the patient's part, as in (P[0-9]+)_")
        except re.error as error:
            raise ValueError(f"not a regular expression ({error})") from error
        return pattern


def _size(value: Any) -> Any:
    match = re.fullmatch(r"\s*(\d+)(?:\.0)?\s*(?:[x×X]\s*(\d+)\s*)?", str(value))
    if not match:
        raise ValueError("give pixels as one number, or as WIDTHxHEIGHT such as 288x512")
    width, height = int(match[1]), int(match[2] or match[1])
    if not all(SMALLEST_SIDE <= side <= LARGEST_SIDE for side in (width, height)):
        raise ValueError(f"each side must be from {SMALLEST_SIDE} to {LARGEST_SIDE} pixels")
    return width if width == height else f"{width}x{height}"


class Preparation(Settings):
    """What turns a decoded image into the model's input."""

    image_size: Annotated[int | str, BeforeValidator(_size)] = Field(
        160, description="The model's input in pixels: one number, or WIDTHxHEIGHT."
    )
    clahe: bool = Field(False, description="Equalise contrast locally (CLAHE).")
    crop_breast: bool = Field(
        False, description="Crop a mammogram to the breast and mask all else."
    )

    @property
    def width_and_height(self) -> tuple[int, int]:
        sides = str(self.image_size).split("x")
        return int(sides[0]), int(sides[-1])

    @property
    def preparation(self) -> "Preparation":
        """Only the `Preparation` fields of a larger set of settings."""
        return Preparation(**self.model_dump(include=set(Preparation.model_fields)))


class AugmentSettings(Settings):
    rotation: float = Field(15, ge=0, le=180, description="The largest random turn, in degrees.")
    flips: Annotated[Literal["both", "horizontal", "vertical", "none"], AnyCase] = Field(
        "both", description="Which random flips to use."
    )
    zoom: float = Field(0.1, ge=0, le=0.5, description="The largest random zoom, in or out.")
    contrast: float = Field(0.1, ge=0, lt=1, description="The largest random change of contrast.")


def _folds(value: Any) -> Any:
    match = re.fullmatch(r"(sites *:? *)?(\d{1,9})?(?:\.0)?", lower_case(str(value)))
    if not match or not any(match.groups()) or not 2 <= int(match[2] or 2) <= MOST_FOLDS:
        raise ValueError(f"give a number from 2 to {MOST_FOLDS}, sites, or such as sites:5")
    if not match[1]:
        return int(match[2])
    return f"sites:{int(match[2])}" if match[2] else "sites"


class PartitionSettings(Settings):
    sites: int | None = Field(
        None, ge=1, le=10_000, description="Pool the data and deal it out to this many sites."
    )
    label_skew: float | None = Field(
        None, gt=0, description="Dirichlet α for the sites' cancer rates: 0.1 is harsh, 10 mild."
    )
    size_skew: float | None = Field(
        None, gt=0, description="Dirichlet α for the sites' sizes: 0.5 is harsh, 10 mild."
    )
    scenario: Annotated[str | None, AnyCase] = Field(
        None,
        description="Deal the data out as balanced, label-skew, multi-source, rare-cancer, "
        "distorted, or a scenario of the study file's.",
    )
    custom_scenarios: dict[Annotated[str, AnyCase], Scenario] = Field(
        {}, description="Scenarios of your own, each under [custom_scenarios.NAME]; file only."
    )
    distort_held_out: bool = Field(
        True, description="Apply a scenario's distortions to validation and test images too."
    )
    validation_share: Annotated[float, Share] = Field(
        0.1, ge=0, lt=1, description="Each site's share of images for validation."
    )
    test_share: Annotated[float, Share] = Field(
        0.2, gt=0, lt=1, description="Each site's share of images for the test."
    )
    folds: Annotated[int | str, BeforeValidator(_folds)] | None = Field(
        None,
        description="Test every patient, by training several models that each leave a part out. "
        'Give a number of parts; "sites", for one site at a time; or "sites:5", for five groups '
        "of sites.",
    )
    fold: int | None = Field(
        None, ge=1, description="Run only this one of the folds, as an ordinary run."
    )
    split_seed: int | None = Field(
        None,
        ge=0,
        lt=2**63,
        description="Split each DATA once by this seed, before dealing, so that every --seed has "
        "the same test images.",
    )
    match_sizes: bool = Field(
        False, description="Subsample each DATA to the smallest one's size and class ratio."
    )
    fill_with_copies: bool = Field(
        False,
        description="A leak, to repeat the aggregation study: reach a scenario's counts with "
        "augmented copies before the split. Its inflated scores are shown apart.",
    )
    split_by_image: bool = Field(
        False,
        description="A leak, to repeat the transfer study: split image by image, with no regard "
        "for patients or copies. Its inflated scores are shown apart.",
    )
    score_all_images: bool = Field(
        False,
        description="A leak, to repeat the aggregation study: also score the training images. "
        "Its inflated scores are shown apart.",
    )

    @model_validator(mode="after")
    def _can_be_dealt(self) -> Self:
        if self.validation_share + self.test_share >= 1:
            raise ValueError("validation_share and test_share leave nothing to train on: lower one")
        if self.sites and self.scenario:
            raise ValueError("sites and scenario both deal the data out: give only one")
        if (self.label_skew or self.size_skew) and not self.sites:
            raise ValueError("label_skew and size_skew apply to dealt sites: add --sites N")
        if self.fill_with_copies and not self.scenario:
            raise ValueError("fill_with_copies fills a scenario's counts: add --scenario NAME")
        if self.fill_with_copies and self.split_by_image:
            raise ValueError("fill_with_copies already splits by image: leave out split_by_image")
        if self.split_seed is not None and self.scenario:
            raise ValueError(
                "a scenario splits after it deals: with split_seed or tune, use --sites N"
            )
        if self.fold and not self.folds:
            raise ValueError("fold picks one of the folds: add --folds K")
        if self.folds and (self.fill_with_copies or self.split_by_image or self.score_all_images):
            raise ValueError("folds test each image once, unseen: leave out the declared leaks")
        if self.scenario:
            sites_of(self.scenario, self.custom_scenarios)
        return self

    @property
    def cross_validates(self) -> bool:
        """Says whether this is a whole cross-validation, and not one of its folds."""
        return bool(self.folds and not self.fold)

    @property
    def leaves_sites_out(self) -> bool:
        return isinstance(self.folds, str)

    @property
    def folds_by_patient(self) -> int:
        """The number of patient-wise folds that score seen sites, to compare with left-out ones."""
        return min(max(2, round(1 / self.test_share)), MOST_FOLDS)
