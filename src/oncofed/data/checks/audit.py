"""Looks over a survey for what would make scores misleading or lose images unnoticed."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from oncofed.base.grouping import gather
from oncofed.base.wording import counted, some_of, with_details
from oncofed.data.checks.site_names import likely_one_site, pairs_in_words
from oncofed.data.columns.breasts import disputed_sides
from oncofed.data.groups import class_counts
from oncofed.data.records import Image
from oncofed.data.survey import UNKNOWN, Survey

_PAPERWORK = re.compile(r"^(readme|licen[cs]e)|\.(md|json|xml|pdf|toml|py)$", re.IGNORECASE)
_TELLTALES: dict[str, Callable[[Image], object]] = {
    "file format": lambda image: image.info.format,
    "image size": lambda image: image.info.size.replace("x", " × "),
    "colour mode": lambda image: "colour" if image.info.colour else "grey",
}


def audit(found: Survey) -> list[str]:
    """Warnings, in plain sentences."""
    warnings = [*found.warnings, *_left_out(found), *_flaws(found), *_across_sites(found)]
    warnings += disputed_sides(found.images)
    for number, images in gather(found.images, lambda image: image.source).items():
        path = found.sources[number].path
        warnings += [
            f"{path}: {warning}" for warning in (*_patients(images), *_telltales(images, found))
        ]
    return warnings


def _left_out(found: Survey) -> Iterator[str]:
    for source in found.sources:
        yield from (f"{source.path}: {warning}" for warning in source.warnings)
        with_images = {entry.path.parent for entry in source.entries} - {source.path}
        strays = [
            p for p in source.ignored if p.parent in with_images and not _PAPERWORK.search(p.name)
        ]
        if strays:
            yield with_details(
                f"{source.path}: left out as not images: {counted(len(strays), 'file')}.",
                some_of([path.name for path in strays], 3),
            )
        if masks := source.not_scans:
            yield with_details(
                f"{source.path}: left out as masks, segmentations or overlays, and not scans: "
                f"{counted(len(masks), 'file')}.",
                some_of([path.name for path in masks], 3),
            )
        if files := source.files_without_row:
            yield with_details(
                f"{source.path}: left out for want of a label: {counted(len(files), 'image')}.",
                some_of([path.name for path in files], 3),
            )
        if files := source.without_outcome:
            yield with_details(
                f"{source.path}: left out with no outcome: {counted(len(files), 'image')}.",
                some_of([path.name for path in files], 3),
            )
        if source.may_be_partial and (rows := source.rows_without_file):
            yield f"{source.path}: no file was found for {counted(len(rows), 'listed image')}."
    if found.placeholders:
        yield with_details(
            f"Left out as placeholders: {counted(len(found.placeholders), 'image')}, since the "
            "same picture is listed for three or more patients. Export their real ones.",
            some_of([image.path for image in found.placeholders], 3),
        )
    if found.conflicts:
        named = [" = ".join(str(image.path) for image in copies) for copies in found.conflicts]
        yield with_details(
            f"{sum(map(len, found.conflicts))} images are left out because copies of one picture "
            f"are labelled {'differently' if found.classes else 'both cancer and not'}.",
            some_of(named, 5, "; "),
        )


def _flaws(found: Survey) -> Iterator[str]:
    for flaw, held in gather(found.images, lambda image: image.info.flaw).items():
        if flaw:
            looks = "like masks" if flaw == "drawn" else flaw
            yield with_details(
                f"{counted(len(held), 'picture comes', 'pictures come')} out {looks}, and will be "
                "used. Look with `oncofed inspect --preview`, and remove or export again any that "
                "should show tissue.",
                some_of([image.path for image in held]),
            )


def classes_of_one_patient(found: Survey) -> list[str]:
    """A sentence for each named class that could be either learnt or tested, but not both."""
    held = gather(found.images, lambda image: image.label)
    return [
        f'The class "{name}" has only one patient or picture, so it cannot be both learnt and '
        f'tested. Correct its label, add patients, or leave it out with --exclude "{name}".'
        for label, name in enumerate(found.classes)
        if len({image.group for image in held.get(label, [])}) == 1
    ]


def _across_sites(found: Survey) -> Iterator[str]:
    if pairs := likely_one_site(found.images):
        yield (
            f"These sites are kept apart, but may be spellings of one: {pairs_in_words(pairs)}. "
            "If they are, write each one way."
        )
    groups = gather(found.images, lambda image: image.group).values()
    if shared := [group for group in groups if len({image.site for image in group}) > 1]:
        number = counted(len(shared), "patient or picture", "patients or pictures")
        yield with_details(
            f"The sites as given share {number}. Each is kept in one split.",
            some_of([group[0].path for group in shared], 3),
        )
    patients = gather((image for image in found.images if image.patient), lambda i: i.patient)
    if repeated := sum(len({image.group for image in held}) > 1 for held in patients.values()):
        yield (
            f"Separate DATA share {counted(repeated, 'patient ID')}, taken to mean different "
            "people. If they are the same people, give one table with a site column."
        )


def _patients(images: list[Image]) -> Iterator[str]:
    with_patient = {image.group for image in images if image.patient}
    unknown = sum(image.group not in with_patient for image in images)
    if unknown and with_patient:
        yield f"no patient is given for {counted(unknown, 'image')}; each may stand alone."
    largest = max(Counter(image.group for image in images).values())
    if largest > max(10, len(images) / 3):
        yield (
            f"one group holds {largest:,} of {len(images):,} images, which all stay in one split. "
            "A group is a patient or a slide, with any copies and overlapping tiles. "
            "Check the patient IDs; --patient-column none ignores them."
        )


def _telltales(images: list[Image], found: Survey) -> Iterator[str]:
    """Traits that a model could read in place of the tissue."""
    # One image a group: copies share their traits, and are no further evidence.
    sample = list({(i.group, i.label): i for i in images if i.label != UNKNOWN}.values())
    names = found.classes or ("not cancer", "cancer")
    shares = class_counts(sample, len(names)) / max(len(sample), 1)
    for trait, value_of in _TELLTALES.items():
        for value, held in gather(sample, value_of).items():
            counts = class_counts(held, len(names))
            label, others = int(counts.argmax()), len(held) - counts.max()
            by_chance = shares[label] ** len(held)
            is_common = len(held) >= 0.1 * shares[label] * len(sample)
            if others <= 0.02 * len(held) and by_chance < 0.001 and is_common:
                yield (
                    f"the {trait} gives the class away: {'nearly ' if others else ''}every "
                    f"{value} image is {names[label]}. "
                    "A model may learn that instead of the tissue."
                )
                break
