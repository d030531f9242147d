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

GIVES_AWAY = "gives the class away"  # marks the warning of a shortcut
_DOCUMENTATION = re.compile(r"^(readme|licen[cs]e)|\.(md|json|xml|pdf|toml|py)$", re.IGNORECASE)
_SHORTCUTS: dict[str, Callable[[Image], object]] = {
    "file format": lambda image: image.info.format,
    "image size": lambda image: image.info.size.replace("x", " × "),
    "colour mode": lambda image: "colour" if image.info.colour else "grey",
}


def audit(survey: Survey) -> list[str]:
    """Returns every warning about the survey, in plain sentences."""
    warnings = [*survey.warnings, *_left_out(survey), *_flaws(survey), *_across_sites(survey)]
    warnings += disputed_sides(survey.images)
    for number, images in gather(survey.images, lambda image: image.source).items():
        path = survey.sources[number].path
        warnings += [
            f"{path}: {warning}" for warning in (*_patients(images), *_shortcuts(images, survey))
        ]
    return warnings


def _left_out(survey: Survey) -> Iterator[str]:
    for source in survey.sources:
        yield from (f"{source.path}: {warning}" for warning in source.warnings)
        with_images = {entry.path.parent for entry in source.entries} - {source.path}
        strays = [
            p
            for p in source.ignored
            if p.parent in with_images and not _DOCUMENTATION.search(p.name)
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
                f"{source.path}: the outcome is blank for {counted(len(files), 'image')}, which "
                "the run leaves out.",
                some_of([path.name for path in files], 3),
            )
        if source.may_be_partial and (rows := source.rows_without_file):
            yield f"{source.path}: no file was found for {counted(len(rows), 'listed image')}."
    if survey.placeholders:
        yield with_details(
            f"Left out as placeholders: {counted(len(survey.placeholders), 'image')}, since the "
            "same picture is listed for three or more patients. Export their real ones.",
            some_of([image.path for image in survey.placeholders], 3),
        )
    if survey.conflicts:
        conflicts = [" = ".join(str(image.path) for image in copies) for copies in survey.conflicts]
        yield with_details(
            f"{sum(map(len, survey.conflicts))} images are left out because copies of one picture "
            f"are labelled {'both cancer and not' if survey.is_of_cancer else 'differently'}.",
            some_of(conflicts, 5, "; "),
        )


def _flaws(survey: Survey) -> Iterator[str]:
    for flaw, alike in gather(survey.images, lambda image: image.info.flaw).items():
        if flaw:
            looks = "like masks" if flaw == "drawn" else flaw
            yield with_details(
                f"{counted(len(alike), 'picture comes', 'pictures come')} out {looks}, and will be "
                "used. Look with `oncofed inspect --preview`, and remove or export again any that "
                "should show tissue.",
                some_of([image.path for image in alike]),
            )


def classes_of_one_patient(survey: Survey) -> list[str]:
    """Returns a message for each named class with too few patients to both train and test on."""
    by_label = gather(survey.images, lambda image: image.label)
    return [
        f'The class "{name}" has only one patient or picture, so it cannot be both learnt and '
        f'tested. Correct its label, add patients, or leave it out with --exclude "{name}".'
        for label, name in enumerate(survey.classes)
        if len({image.group for image in by_label.get(label, [])}) == 1
    ]


def _across_sites(survey: Survey) -> Iterator[str]:
    if pairs := likely_one_site(survey.images):
        yield (
            "These names count as separate sites, but each pair may be one hospital: "
            f"{pairs_in_words(pairs)}. If so, give it a single spelling in your table."
        )
    groups = gather(survey.images, lambda image: image.group).values()
    if shared := [group for group in groups if len({image.site for image in group}) > 1]:
        number = counted(len(shared), "patient or picture is", "patients or pictures are")
        yield with_details(
            f"{number} found at more than one site. All images of each stay on one side of the "
            "split, so that none is both learnt and tested.",
            some_of([group[0].path for group in shared], 3),
        )
    patients = gather((image for image in survey.images if image.patient), lambda i: i.patient)
    if repeated := sum(len({image.group for image in images}) > 1 for images in patients.values()):
        yield (
            f"Separate data sets share {counted(repeated, 'patient ID')}, which oncofed takes for "
            "different people. If they are the same people, give one table with a site column."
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


def _shortcuts(images: list[Image], survey: Survey) -> Iterator[str]:
    """Warns of traits, such as file format, that a model could learn in place of the tissue."""
    # One image is taken per group, since copies share their traits and are no further evidence.
    sample = list({(i.group, i.label): i for i in images if i.label != UNKNOWN}.values())
    names = survey.label_names
    shares = class_counts(sample, len(names)) / max(len(sample), 1)
    for trait, value_of in _SHORTCUTS.items():
        for value, part in gather(sample, value_of).items():
            counts = class_counts(part, len(names))
            label, others = int(counts.argmax()), len(part) - counts.max()
            by_chance = shares[label] ** len(part)
            is_common = len(part) >= 0.1 * shares[label] * len(sample)
            if others <= 0.02 * len(part) and by_chance < 0.001 and is_common:
                yield (
                    f"the {trait} {GIVES_AWAY}: {'nearly ' if others else ''}every "
                    f"{value} image is {names[label]}. "
                    "A model may learn that instead of the tissue. Export all the images in one "
                    "way, or test the model on images from elsewhere."
                )
                break
