"""Checks that an external validation is one: new images, and of a kind that the model knows."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

from oncofed.base import formats
from oncofed.base.files import rows_in, unescape_formula
from oncofed.base.grouping import gather
from oncofed.base.wording import counted, some_of, with_details
from oncofed.data.account import digest_of_pictures
from oncofed.data.checks.appearance import domain_shift_warning, measures_of
from oncofed.data.copies.search import find_copies
from oncofed.data.examples import Examples
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import SKETCH, examine_all
from oncofed.data.records import Image, ImageInfo
from oncofed.data.sources.listing import RUN_MARK
from oncofed.inference.loaded import LoadedModel
from oncofed.inference.plausibility import alarm_on_slides, feature_problems, summary_of
from oncofed.models.bags import BagClassifier
from oncofed.runs import folder as files


def overlap_with_training(images: list[Image], loaded: LoadedModel) -> tuple[list[str], list[str]]:
    """Looks for training images among these. Returns alarms, and what could not be checked."""
    run = next((f for f in loaded.path.parents[:2] if (f / RUN_MARK).is_file()), None)
    seen = set(formats.RUN_MARK.read(run / RUN_MARK).get("seen", [])) if run else set()
    if not (run and seen):
        return [], [
            "Whether these images are copies of training images was not checked. That needs the "
            "run folder on the machine that holds them."
        ]
    is_seen = [i.info.picture in seen and not i.info.is_featureless for i in images]
    same = sum(is_seen)
    is_copy, warnings = is_seen, []
    if digest_of_pictures(seen) != loaded.metadata.trained_on:
        warnings.append(
            with_details(
                "These images were checked only against the training images of the run folder "
                "that holds the model, and this model learnt from others.",
                run,
            )
        )
    if loaded.settings.find_copies and not loaded.metadata.bags and same < len(images):
        threads = loaded.settings.reading_threads
        earlier = _training_images_on_disk(run, seen, images[0], threads)
        families = find_copies(earlier + images, Cache(), search=True, threads=threads).fields
        known = set(families[: len(earlier)])
        pairs = zip(is_seen, families[len(earlier) :], strict=True)
        is_copy = [was_seen or family in known for was_seen, family in pairs]
        if gone := len(seen - {image.info.picture for image in earlier}):
            warnings.append(
                f"Of the images that trained this model, {gone:,} have moved or changed, so only "
                "exact copies of those could be noticed."
            )
    names = [image.path.name for image in compress(images, is_copy)]
    copies = len(names)
    altered = (
        f" ({copies - same:,} as a turned, zoomed or overlapping copy)" if copies > same else ""
    )
    alarm = with_details(
        f"{copies:,} of these {len(images):,} images were used to train or tune this model"
        f"{altered}, so the scores are inflated. Evaluate on images that it has not seen.",
        some_of(names),
    )
    return [alarm] if copies else [], warnings


def _training_images_on_disk(run: Path, seen: set[str], like: Image, threads: int) -> list[Image]:
    rows = rows_in(run / files.SPLITS) if (run / files.SPLITS).is_file() else []
    # A damaged row is passed over here, and then counts among the images that have gone.
    cells = (row.get("path") for row in rows if row.get("split") in ("train", "validation"))
    paths = list(dict.fromkeys(Path(unescape_formula(c)) for c in cells if c and "\0" not in c))
    examined = zip(paths, examine_all(paths, Cache(), [SKETCH], threads), strict=True)
    return [
        replace(like, path=path, info=info)
        for path, info in examined
        if isinstance(info, ImageInfo) and info.picture in seen
    ]


def distribution_shift_alarms(images: list[Image], loaded: LoadedModel) -> list[str]:
    """Returns an alarm for each site whose images look unlike the training's, or for slides."""
    if isinstance(model := loaded.classifier, BagClassifier):
        doubts = feature_problems(model, [summary_of(model, image.info) for image in images])
        return alarm_on_slides([image.path.name for image in compress(images, doubts)])
    alarms: list[str | None] = []
    for site, group in gather(images, lambda image: image.site).items():
        measures = measures_of(Examples(group, {}, Cache(), loaded.view, 0))
        subject = f"the {counted(len(group), 'image')} of {site}"
        alarms.append(domain_shift_warning(measures, loaded.metadata.appearances, subject))
    return list(filter(None, alarms))
