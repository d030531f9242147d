"""Finds all that ties a DATA's images together: patients, and slides, exams, lesions or studies."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from oncofed.base.grouping import gather
from oncofed.base.wording import counted
from oncofed.data.records import Image, Source
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.identifiers import (
    DICOM_UID,
    NAMED_FOLDER,
    SUBFOLDER,
    Kind,
    has_an_ids_heading,
    kind_of,
)
from oncofed.data.sources.patients import in_barcode, spelt_plainly

Values = Sequence[str | None]  # one for each image
_STUDY, _BARCODE = "DICOM study", "TCGA barcode"
_FEWEST_VALUES = 4  # for a very common one among them to be a tie, and not a trial or a placeholder
_MOST_CATEGORIES = 12
_FEW = 10  # images
_WIDEST = 10  # patients, on average, that a tie may join


def with_barcodes(images: Sequence[Image], source: Source) -> list[Image]:
    """The images, each with the patient of its TCGA barcode if it has no other."""

    def named(image: Image) -> Image:
        barcode = _barcode(image, source)
        return replace(image, patient=spelt_plainly(barcode), written_patient=barcode)

    return [image if image.patient else named(image) for image in images]


def _barcode(image: Image, source: Source) -> str | None:
    """The patient of a TCGA barcode in its patient's ID, its row or its path."""
    texts = [(image.patient or "").replace(" ", "-")]
    texts += [cells.get(image.path, "") for cells in source.identifiers.values()]
    texts += image.path.parts[len(source.folder.parts) :]
    return next(filter(None, map(in_barcode, texts)), None)


def ties_of(
    images: Sequence[Image], source: Source, settings: SourceSettings
) -> list[list[Hashable]]:
    """For each of one DATA's images, keys that it shares with those that it must stay with.

    It notes in `source` what it used, and warns there of what looks like a wider tie.
    """
    # A barcode or a study's UID holds in every DATA. Any other ID holds only within its own.
    keys: list[list[Hashable]] = [[(i.source, i.patient)] if i.patient else [] for i in images]
    if settings.ignores("patient"):
        return keys
    is_users_word = bool(settings.patient_column or settings.patient_pattern)
    joined = DisjointSet(range(len(images)))
    _join(joined, [image.patient for image in images])

    def tie(name: str, values: Values) -> None:
        if _join(joined, values):
            source.tied_by.append(name)
        for own, value in zip(keys, values, strict=True):
            if value:
                holds_everywhere = name in (_BARCODE, _STUDY) or DICOM_UID.fullmatch(value)
                own.append(value if holds_everywhere else (images[0].source, name, value))

    tie(_BARCODE, [_barcode(image, source) for image in images])
    # The finest first, so that a number which restarts in each exam is seen to cut across exams.
    candidates = sorted(_candidates(images, source), key=lambda each: -len(set(each[2])))
    for name, kind, values in candidates:
        if kind:
            tie(name, _usable(values, kind, images, joined, may_join_patients=not is_users_word))
    groups = [joined[index] for index in range(len(images))]
    for name, kind, values in candidates:
        source.warnings += _doubts(name, kind, values, groups)
    if (column := source.columns.get("patient")) and kind_of(column) in ("slide", "part"):
        source.warnings.append(
            f'"{column}" stands in for the patient, so a patient with several may lie in both '
            "training and test, and what is counted as patients may not be people."
        )
    return keys


def _candidates(
    images: Sequence[Image], source: Source
) -> Iterator[tuple[str, Kind | None, Values]]:
    for name, cells in source.identifiers.items():
        kind, values = kind_of(name), [spelt_plainly(cells.get(image.path)) for image in images]
        if kind != "part" or not _are_categories({value for value in values if value}):
            yield name, kind, values
    yield _STUDY, "part", [image.info.study for image in images]
    yield "DICOM patient", "person", [spelt_plainly(image.info.patient) for image in images]


def _are_categories(distinct: set[str]) -> bool:
    """Such as "core biopsy" and "excision" under "specimen", or 0 and 1 under "lesion"."""
    has_a_word = any(not re.search(r"\d", value) for value in distinct)
    return distinct <= {"0", "1"} or (has_a_word and len(distinct) <= _MOST_CATEGORIES)


def _is_a_counter(distinct: set[str]) -> bool:
    """Whether they are 1, 2, 3 or a, b, c, as slides are numbered anew for each patient."""
    return all(len(value) == 1 or (len(value) == 2 and value.isdecimal()) for value in distinct)


def _usable(
    values: Values,
    kind: Kind,
    images: Sequence[Image],
    joined: DisjointSet,
    *,
    may_join_patients: bool,
) -> Values:
    """The values that can be trusted to mean one person, with None for the rest.

    An export may give every file one UID, a "study" may be a whole trial, and lesions or slides
    may be numbered anew for each patient. joined: the groups so far.
    """
    holders = _holders(values)
    largest = max(map(len, holders.values()), default=0)
    if kind != "slide" and len(holders) < _FEWEST_VALUES and largest > _most(images):
        holders = {value: held for value, held in holders.items() if len(held) <= _most(images)}
    values = [value if value in holders else None for value in values]
    before = [joined[index] for index in range(len(images))]
    after = DisjointSet(range(len(images)))
    _join(after, list(map(str, before)))
    _join(after, values)
    is_huge = max(map(len, after.subsets())) > max(_most(images), *Counter(before).values())
    if is_huge and not _holds_whole(values, before):
        return [None] * len(values)

    patients = [image.patient for image in images]
    with_patient = {after[index] for index, patient in enumerate(patients) if patient}
    if (
        may_join_patients
        and not is_huge
        and len(with_patient) * _WIDEST >= len(set(patients) - {None})
        and _holds_whole(values, patients)
        and (kind == "person" or not _is_a_counter(set(holders)))
    ):
        return values
    shared = {v for v, held in holders.items() if len({patients[i] for i in held} - {None}) > 1}
    return [None if value in shared else value for value in values]


def _doubts(name: str, kind: Kind | None, values: Values, groups: list[int]) -> list[str]:
    """A warning, if the values look like identifiers and would join groups that are apart."""
    sizes = Counter(filter(None, values))
    parted = sum(len({groups[i] for i in held}) > 1 for held in _holders(values).values())
    if not parted or not _holds_whole(values, groups):
        return []
    is_named = kind or has_an_ids_heading(name)
    if len(sizes) < (2 if kind else 4 if is_named else max(8, len(set(groups)) / 20)):
        return []
    if not kind and max(sizes.values()) > _most(values):
        return []
    subject, cure = f'"{name}"', f'--patient-column "{name}"'
    if name in (NAMED_FOLDER, SUBFOLDER):
        subject, cure = name, "a --patient-pattern that picks it out"
    elif name.startswith("DICOM "):
        cure = "a patient column that says so"
    return [
        f"{subject} looks like a wider tie than the one in use: {counted(parted, 'value')} of it "
        f"could lie in both training and test. If it marks one patient's images, give {cure}."
    ]


def _holds_whole(values: Values, groups: Sequence[Hashable]) -> bool:
    """Whether no group has two values, as holds for a tie that is wider than the groups."""
    pairs = {(g, value) for g, value in zip(groups, values, strict=True) if value and g is not None}
    return len(pairs) == len({group for group, _ in pairs})


def _holders(values: Values) -> dict[str, list[int]]:
    """The images that have each value."""
    return {v: held for v, held in gather(range(len(values)), values.__getitem__).items() if v}


def _join(joined: DisjointSet, values: Values) -> bool:
    """Joins the images that share a value. Returns whether that joined any that were apart."""
    before = joined.n_subsets
    for first, *others in _holders(values).values():
        for other in others:
            joined.merge(first, other)
    return joined.n_subsets < before


def _most(images: Sequence[object]) -> float:
    """How many of these images one person could have."""
    return max(_FEW, len(images) / 3)
