"""Finds the IDs that link a DATA's images: of patients, slides, exams, lesions or studies."""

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
from oncofed.data.sources.patients import in_barcode, normalise_patient_id

Values = Sequence[str | None]  # one for each image
_STUDY, _BARCODE = "DICOM study", "TCGA barcode"
# With fewer distinct values than this, a very common one is taken for a trial or a placeholder.
_FEWEST_VALUES = 4
_MOST_CATEGORIES = 12
_FEW_IMAGES = 10  # One person can always have this many images.
_MOST_PATIENTS_JOINED = 10  # An ID may join this many patients, on average.


def with_barcodes(images: Sequence[Image], source: Source) -> list[Image]:
    """Gives each image that has no patient the patient of its TCGA barcode, if it has one."""

    def with_patient(image: Image) -> Image:
        barcode = _barcode(image, source)
        return replace(image, patient=normalise_patient_id(barcode), written_patient=barcode)

    return [image if image.patient else with_patient(image) for image in images]


def _barcode(image: Image, source: Source) -> str | None:
    """Finds a TCGA barcode in the image's patient ID, row or path, and returns its patient."""
    texts = [(image.patient or "").replace(" ", "-")]
    texts += [cells.get(image.path, "") for cells in source.identifiers.values()]
    texts += image.path.parts[len(source.folder.parts) :]
    return next(filter(None, map(in_barcode, texts)), None)


def grouping_keys(
    images: Sequence[Image], source: Source, settings: SourceSettings
) -> list[list[Hashable]]:
    """Returns keys for each image of one DATA. Images that share a key must stay in one split.

    It records the IDs that it used in `source`, and warns there of any unused column that looks
    like the ID of a larger group.
    """
    # A barcode or a study's UID holds in every DATA. Any other ID holds only within its own.
    keys: list[list[Hashable]] = [[(i.source, i.patient)] if i.patient else [] for i in images]
    if settings.ignores("patient"):
        return keys
    is_explicit = bool(settings.patient_column or settings.patient_pattern)
    joined = DisjointSet(range(len(images)))
    _join(joined, [image.patient for image in images])

    def link(name: str, values: Values) -> None:
        if _join(joined, values):
            source.tied_by.append(name)
        for image_keys, value in zip(keys, values, strict=True):
            if value:
                is_global = name in (_BARCODE, _STUDY) or DICOM_UID.fullmatch(value)
                image_keys.append(value if is_global else (images[0].source, name, value))

    link(_BARCODE, [_barcode(image, source) for image in images])
    # The finest ID goes first, so that a number that restarts in each exam is seen to span exams.
    candidates = sorted(_candidates(images, source), key=lambda candidate: -len(set(candidate[2])))
    for name, kind, values in candidates:
        if kind:
            link(
                name,
                _usable(values, kind, images, joined, may_join_patients=not is_explicit),
            )
    groups = [joined[index] for index in range(len(images))]
    for name, kind, values in candidates:
        source.warnings += _warn_of_wider_id(name, kind, values, groups)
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
        kind, values = (
            kind_of(name),
            [normalise_patient_id(cells.get(image.path)) for image in images],
        )
        if kind != "part" or not _are_categories({value for value in values if value}):
            yield name, kind, values
    yield _STUDY, "part", [image.info.study for image in images]
    yield "DICOM patient", "person", [normalise_patient_id(image.info.patient) for image in images]


def _are_categories(distinct: set[str]) -> bool:
    """Says whether the values are categories and not IDs, as "excision" or a 0/1 flag are."""
    has_a_word = any(not re.search(r"\d", value) for value in distinct)
    return distinct <= {"0", "1"} or (has_a_word and len(distinct) <= _MOST_CATEGORIES)


def _is_a_counter(distinct: set[str]) -> bool:
    """Says whether the values are 1, 2, 3 or a, b, c, as when slides are numbered per patient."""
    return all(len(value) == 1 or (len(value) == 2 and value.isdecimal()) for value in distinct)


def _usable(
    values: Values,
    kind: Kind,
    images: Sequence[Image],
    joined: DisjointSet,
    *,
    may_join_patients: bool,
) -> Values:
    """Returns the values that can be trusted to mean one person, with None for the rest.

    An export may give every file one UID, a "study" may be a whole trial, and lesions or slides
    may be numbered anew for each patient. joined: the groups so far.
    """
    by_value = _indices_by_value(values)
    largest = max(map(len, by_value.values()), default=0)
    if kind != "slide" and len(by_value) < _FEWEST_VALUES and largest > _person_limit(images):
        by_value = {
            value: rows for value, rows in by_value.items() if len(rows) <= _person_limit(images)
        }
    values = [value if value in by_value else None for value in values]
    before = [joined[index] for index in range(len(images))]
    after = DisjointSet(range(len(images)))
    _join(after, list(map(str, before)))
    _join(after, values)
    is_huge = max(map(len, after.subsets())) > max(_person_limit(images), *Counter(before).values())
    if is_huge and not _is_constant_within(values, before):
        return [None] * len(values)

    patients = [image.patient for image in images]
    with_patient = {after[index] for index, patient in enumerate(patients) if patient}
    if (
        may_join_patients
        and not is_huge
        and len(with_patient) * _MOST_PATIENTS_JOINED >= len(set(patients) - {None})
        and _is_constant_within(values, patients)
        and (kind == "person" or not _is_a_counter(set(by_value)))
    ):
        return values
    shared = {v for v, rows in by_value.items() if len({patients[i] for i in rows} - {None}) > 1}
    return [None if value in shared else value for value in values]


def _warn_of_wider_id(name: str, kind: Kind | None, values: Values, groups: list[int]) -> list[str]:
    """Warns if the values look like identifiers and would join groups that are now apart."""
    sizes = Counter(filter(None, values))
    n_split = sum(len({groups[i] for i in rows}) > 1 for rows in _indices_by_value(values).values())
    if not n_split or not _is_constant_within(values, groups):
        return []
    is_named = kind or has_an_ids_heading(name)
    if len(sizes) < (2 if kind else 4 if is_named else max(8, len(set(groups)) / 20)):
        return []
    if not kind and max(sizes.values()) > _person_limit(values):
        return []
    subject, remedy = f'"{name}"', f'--patient-column "{name}"'
    if name in (NAMED_FOLDER, SUBFOLDER):
        subject, remedy = name, "a --patient-pattern that picks it out"
    elif name.startswith("DICOM "):
        remedy = "a patient column that says so"
    return [
        f"{subject} looks like a wider tie than the one in use: {counted(n_split, 'value')} of it "
        f"could lie in both training and test. If it marks one patient's images, give {remedy}."
    ]


def _is_constant_within(values: Values, groups: Sequence[Hashable]) -> bool:
    """Says whether no group has two values, as is true of an ID that is coarser than the groups."""
    pairs = {(g, value) for g, value in zip(groups, values, strict=True) if value and g is not None}
    return len(pairs) == len({group for group, _ in pairs})


def _indices_by_value(values: Values) -> dict[str, list[int]]:
    """Returns the indices of the images that have each value."""
    return {v: rows for v, rows in gather(range(len(values)), values.__getitem__).items() if v}


def _join(joined: DisjointSet, values: Values) -> bool:
    """Joins the images that share a value. Returns whether that joined any that were apart."""
    before = joined.n_subsets
    for first, *others in _indices_by_value(values).values():
        for other in others:
            joined.merge(first, other)
    return joined.n_subsets < before


def _person_limit(images: Sequence[object]) -> float:
    """Returns how many of these images one person could plausibly have."""
    return max(_FEW_IMAGES, len(images) / 3)
