"""Says what is in the data and what is wrong with it, without training."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from oncofed.base.errors import NoLabelsError, OncofedError
from oncofed.base.files import absolute, check_replaceable, write_csv
from oncofed.base.formats import Record
from oncofed.base.grouping import gather
from oncofed.base.wording import some_of
from oncofed.data.checks.audit import audit, classes_of_one_patient
from oncofed.data.checks.image_kind import kind_of_images
from oncofed.data.decoding.decoded import BagError
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import examine_all, prepared
from oncofed.data.images.preview import write_pictures, write_previews
from oncofed.data.records import BagInfo, Flaw, Image, Problem, Source
from oncofed.data.slides.bags import examine_bags, is_repeated_dicom_level, tissue_in
from oncofed.data.slides.tissue import NO_TISSUE
from oncofed.data.sources.labels import plain
from oncofed.data.survey import UNKNOWN, Survey, survey
from oncofed.inference.advice import Advice, advice_on
from oncofed.inference.listing import entries_in
from oncofed.study.settings import InspectSettings

_MANIFEST = ("path", "label", "group")
_SAMPLES = 8  # of each class


class ClassFindings(Record):
    label: int | None  # None where it is not known whether the class is cancer
    images: int
    patients: int | None
    groups: int
    sites: dict[str, int]
    samples: list[str]  # the paths of a few, spread evenly over its sites


class SourceFindings(Record):
    """What is in one DATA argument."""

    path: str
    layout: str
    columns: dict[str, str]  # the table's heading for each role
    images: int
    patients: int | None
    classes: dict[str, ClassFindings]
    sites: dict[str, int]
    splits: dict[str, int]
    formats: dict[str, int]
    sizes: dict[str, int]
    unusable_rows: list[Problem]
    rows_without_file: list[Problem]
    files_without_row: list[str]
    without_outcome: list[str]  # images whose label is blank
    not_images: list[str]
    not_scans: list[str]  # masks, segmentations and overlays
    tied_by: list[str]  # what keeps images together, besides patients
    notes: list[str]


class Findings(Record):
    """What `oncofed inspect --json` prints."""

    images: int
    groups: int
    classes: list[str]  # to tell apart, by their labels; none for cancer against the rest
    outcome: str = ""  # the name of a yes-or-no outcome that is not cancer
    tiles: list[int]  # of each slide
    encoder: str | None  # of feature files
    sources: list[SourceFindings]
    searched_for_copies: bool
    copies: list[list[str]]  # the paths of each picture that has copies
    conflicts: list[dict[str, str]]  # each path's class, for a picture under two labels
    neighbours: list[list[str]]  # the paths of each set of tiles that overlap
    flaws: dict[str, Flaw]  # by path, of pictures that are blank or the like
    unreadable: list[Problem]
    boxes: list[str]  # what each of their files gave
    unusable_boxes: list[Problem]
    warnings: list[str]
    advice: Advice | None = None

    @property
    def noun(self) -> str:
        return "slide" if self.tiles else "image"

    def counts_as(self, name: str, label: int | None) -> str:
        """Returns what a class in the data stands for, or "?" if that is not known."""
        if label is None:
            return "?"
        if self.classes:
            return "itself" if plain(pool := self.classes[label]) == plain(name) else pool
        return (("not cancer", "cancer"), ("negative", "positive"))[bool(self.outcome)][label]


def inspect(
    typed: Sequence[Path],
    settings: InspectSettings,
    manifest: Path | None = None,
    preview: Path | None = None,
    flags: Mapping[str, Any] | None = None,
) -> Findings:
    """Surveys the data, and returns the findings with advice on what to run.

    typed, flags: DATA and the flags as the user gave them, for the advised command.
    """
    data = list(map(absolute, typed))
    if manifest:
        check_replaceable(manifest, _MANIFEST, "--manifest")
    if preview in data:
        raise OncofedError(f"--preview {preview} is a DATA. Name a folder of its own.")
    cache, view = Cache(), prepared(settings)
    try:
        dataset = survey(data, settings, cache, [view], settings.reading_threads, strict=False)
    except NoLabelsError:
        if preview and not manifest and (drawn := _masks_alone(data, settings, preview)):
            return drawn
        raise
    if manifest:
        if manifest in {source.path for source in dataset.sources}:
            raise OncofedError(
                f"--manifest {manifest} would replace the labels. Name another file."
            )
        rows = [
            (
                str(i.path),
                i.class_name if i.label == UNKNOWN or dataset.classes else i.label,
                i.group,
            )
            for i in dataset.images
        ]
        write_csv(manifest, _MANIFEST, rows)
    if preview and (dataset.holds_bags or not dataset.images):
        _write_masks(dataset, settings, preview)
    elif preview:
        write_previews(_all_images(dataset), cache, view, preview)
    findings = _findings(dataset, settings)
    if not dataset.images:
        return findings
    advice = advice_on(dataset, kind_of_images(dataset.images, cache, view), typed, flags or {})
    return findings.model_copy(update={"advice": advice})


def _masks_alone(data: Sequence[Path], settings: InspectSettings, folder: Path) -> Findings | None:
    """Draws the tissue masks of slides that have no labels yet. Returns None if there is none."""
    cache, seen = Cache(), set[object]()
    paths = [entry.path for item in data for entry, _ in entries_in(item, settings)]
    examined = zip(
        paths, examine_bags(paths, settings, cache, settings.reading_threads), strict=True
    )
    tiles, problems = {}, []
    for path, info in examined:
        if not isinstance(info, BagInfo):
            problems.append(Problem(str(path), str(info)))
        elif not (info.kind or is_repeated_dicom_level(path, info, seen)):
            tiles[path] = info.tiles
    if not tiles and all(problem.cause != NO_TISSUE for problem in problems):
        opened = examine_all(paths, cache, [], settings.reading_threads)
        if problems and any(isinstance(result, BagError) for result in opened):
            raise OncofedError("No slide can be drawn:\n  " + some_of(problems, 20, "\n  "))
        return None
    _draw_masks(list(tiles), problems, settings, folder)
    return Findings(
        images=0,
        groups=0,
        classes=[],
        tiles=list(tiles.values()),
        encoder=None,
        sources=[],
        searched_for_copies=False,
        copies=[],
        conflicts=[],
        neighbours=[],
        flaws={},
        unreadable=problems,
        boxes=[],
        unusable_boxes=[],
        warnings=[f"These slides have no labels, so only their masks were drawn, in {folder}."],
    )


def _write_masks(dataset: Survey, settings: InspectSettings, folder: Path) -> None:
    slides = [
        i.path for i in _all_images(dataset) if isinstance(i.info, BagInfo) and not i.info.kind
    ]
    _draw_masks(slides, dataset.unreadable, settings, folder)


def _draw_masks(
    sound: list[Path], problems: list[Problem], settings: InspectSettings, folder: Path
) -> None:
    """Draws each slide with its tissue outlined, and those on which none was found."""
    slides = sound + [Path(problem.where) for problem in problems if problem.cause == NO_TISSUE]
    if not slides:
        raise OncofedError("Feature files hold no pictures to show. Leave out --preview.")
    write_pictures(slides, lambda n: tissue_in(slides[n], settings, Cache()).outlined(), folder)


def _all_images(dataset: Survey) -> list[Image]:
    return dataset.images + [image for copies in dataset.conflicts for image in copies]


def _findings(dataset: Survey, settings: InspectSettings) -> Findings:
    by_source = gather(_all_images(dataset), lambda image: image.source)
    return Findings(
        images=len(dataset.images),
        groups=len({image.group for image in dataset.images}),
        classes=list(dataset.classes),
        outcome=dataset.outcome.name,
        tiles=[image.info.tiles for image in dataset.images if isinstance(image.info, BagInfo)],
        encoder=str(dataset.bags) if dataset.bags else None,
        sources=[_of_source(s, by_source.get(n, [])) for n, s in enumerate(dataset.sources)],
        searched_for_copies=settings.find_copies and not dataset.holds_bags,
        copies=[[str(image.path) for image in copies] for copies in dataset.copies],
        conflicts=[{str(i.path): i.class_name for i in copies} for copies in dataset.conflicts],
        neighbours=[[str(image.path) for image in tiles] for tiles in dataset.neighbours],
        flaws={str(image.path): image.info.flaw for image in dataset.images if image.info.flaw},
        unreadable=dataset.unreadable,
        boxes=dataset.notes,
        unusable_boxes=dataset.unusable_boxes,
        warnings=dataset.questions + classes_of_one_patient(dataset) + audit(dataset),
    )


def _of_source(source: Source, images: list[Image]) -> SourceFindings:
    def tally(values: Iterable[object]) -> dict[str, int]:
        return {str(value): count for value, count in Counter(values).most_common() if value}

    spellings = gather(images, lambda image: plain(image.class_name)).values()
    classes = {min(image.class_name for image in group): group for group in spellings}
    return SourceFindings(
        path=str(source.path),
        layout=source.layout,
        columns=source.columns,
        images=len(images),
        patients=_patients(images),
        classes={
            name: ClassFindings(
                label=None if group[0].label == UNKNOWN else group[0].label,
                images=len(group),
                patients=_patients(group),
                groups=len({image.group for image in group if image.group}),
                sites=tally(image.site for image in group),
                samples=_samples(group),
            )
            for name, group in sorted(classes.items())
        },
        sites=tally(image.site for image in images),
        splits=tally(image.split for image in images),
        formats=tally(image.info.format for image in images),
        sizes=tally(image.info.size for image in images),
        unusable_rows=source.unusable_rows,
        rows_without_file=source.rows_without_file,
        files_without_row=list(map(str, source.files_without_row)),
        without_outcome=list(map(str, source.without_outcome)),
        not_images=list(map(str, source.ignored)),
        not_scans=list(map(str, source.not_scans)),
        tied_by=source.tied_by,
        notes=source.notes,
    )


def _samples(images: list[Image]) -> list[str]:
    in_turn = zip_longest(*gather(images, lambda image: image.site).values())
    return [
        str(image.path)
        for image in islice(filter(None, chain(*islice(in_turn, _SAMPLES))), _SAMPLES)
    ]


def _patients(images: list[Image]) -> int | None:
    return len({image.patient for image in images if image.patient}) or None
