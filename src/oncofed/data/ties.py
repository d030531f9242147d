"""Finds all that ties a DATA's images together: patients, and slides, exams, lesions or studies."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from oncofed.base.grouping import gather
from oncofed.base.wording import counted
from oncofed.data.records import Image, Source
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.identifiers import Kind, has_an_ids_heading, kind_of
from oncofed.data.sources.patients import in_barcode, spelt_plainly

Values = Sequence[str | None]  # one for each image
_STUDY = "DICOM study"
_FEW = 10  # images
_WIDEST = 10  # patients, on average, that a tie may join


def with_barcodes(images: Sequence[Image], source: Source) -> list[Image]:
    """The images, each with the patient of any TCGA barcode in its row or its folders."""

    def patient_of(image: Image) -> str | None:
        texts = [cells.get(image.path, "") for cells in source.identifiers.values()]
        texts += image.path.parent.parts[len(source.folder.parts) :]
        return spelt_plainly(next(filter(None, map(in_barcode, texts)), None))

    return [i if i.patient else replace(i, patient=patient_of(i)) for i in images]


def ties_of(
    images: Sequence[Image], source: Source, settings: SourceSettings
) -> list[list[Hashable]]:
    """For each of one DATA's images, keys that it shares with those that it must stay with.

    It notes in `source` what it used, and warns there of what looks like a wider tie.
    """
    # A barcode or a study's UID holds in every DATA. Any other ID holds only within its own.
    keys: list[list[Hashable]] = [
        [] if not i.patient else [in_barcode(i.patient.replace(" ", "-")) or (i.source, i.patient)]
        for i in images
    ]
    if settings.ignores("patient"):
        return keys
    is_users_word = bool(settings.patient_column or settings.patient_pattern)
    joined, unused = DisjointSet(range(len(images))), {}
    _join(joined, [image.patient for image in images])
    for name, kind, values in _candidates(images, source):
        usable = _usable(values, kind, images, may_join_patients=not is_users_word) if kind else []
        if _join(joined, usable):
            source.tied_by.append(name)
        for own, value in zip(keys, usable, strict=False):
            if value:
                own.append(value if name == _STUDY else (images[0].source, name, value))
        unused[name] = kind, values
    groups = [joined[index] for index in range(len(images))]
    for name, (kind, values) in unused.items():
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
        yield name, kind_of(name), [spelt_plainly(cells.get(image.path)) for image in images]
    yield _STUDY, "part", [image.info.study for image in images]
    yield "DICOM patient", "person", [spelt_plainly(image.info.patient) for image in images]


def _usable(
    values: Values, kind: Kind, images: Sequence[Image], *, may_join_patients: bool
) -> Values:
    """The values that can be trusted to mean one person, with None for the rest.

    An export may give every file one UID, a "study" may be a whole trial, and lesions or slides
    may be numbered anew for each patient.
    """
    holders = gather(range(len(values)), values.__getitem__)
    patients = {v: {images[i].patient for i in held} - {None} for v, held in holders.items() if v}
    if kind != "slide":
        patients = {v: held for v, held in patients.items() if len(holders[v]) <= _most(images)}
    spanning = [value if value in patients else None for value in values]
    joined = DisjointSet(range(len(images)))
    _join(joined, [image.patient for image in images])
    _join(joined, spanning)
    sizes = Counter(joined[index] for index, image in enumerate(images) if image.patient)
    is_plausible = (
        len(patients) == len(holders.keys() - {None})
        and max(sizes.values(), default=0) <= _most(images)
        and len(sizes) * _WIDEST >= len({image.patient for image in images} - {None})
        and _holds_whole(values, [image.patient for image in images])
    )
    if may_join_patients and is_plausible:
        return spanning
    return [value if value and len(patients[value]) < 2 else None for value in spanning]


def _doubts(name: str, kind: Kind | None, values: Values, groups: list[int]) -> list[str]:
    """A warning, if the values look like identifiers and would join groups that are apart."""
    sizes = Counter(filter(None, values))
    parted = sum(len({groups[i] for i in held}) > 1 for held in _holders(values))
    if not parted or not _holds_whole(values, groups):
        return []
    is_named = kind or has_an_ids_heading(name)
    if len(sizes) < (2 if kind else 4 if is_named else max(8, len(set(groups)) / 20)):
        return []
    if kind != "person" and max(sizes.values()) > _most(values):
        return []
    cure = f'--patient-column "{name}"' if name[:6] != "DICOM " else "a patient column that says so"
    return [
        f'"{name}" looks like a wider tie than the one in use: {counted(parted, "value")} of it '
        f"could lie in both training and test. If it marks one patient's images, give {cure}."
    ]


def _holds_whole(values: Values, groups: Sequence[Hashable]) -> bool:
    """Whether no group has two values, as holds for a tie that is wider than the groups."""
    pairs = {(g, value) for g, value in zip(groups, values, strict=True) if value and g is not None}
    return len(pairs) == len({group for group, _ in pairs})


def _holders(values: Values) -> Iterable[list[int]]:
    return (held for v, held in gather(range(len(values)), values.__getitem__).items() if v)


def _join(joined: DisjointSet, values: Values) -> bool:
    """Joins the images that share a value. Returns whether that joined any that were apart."""
    before = joined.n_subsets
    for first, *others in _holders(values):
        for other in others:
            joined.merge(first, other)
    return joined.n_subsets < before


def _most(images: Sequence[object]) -> float:
    """How many of these images one person could have."""
    return max(_FEW, len(images) / 3)
