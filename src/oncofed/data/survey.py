"""Opens every DATA and finds out what is in it: images, labels, groups and problems."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from oncofed.base.errors import NoLabelsError, OncofedError
from oncofed.base.grouping import gather
from oncofed.base.wording import counted, some_of, with_details
from oncofed.data.boxes.formats import read_box_file
from oncofed.data.boxes.lesions import BoxFile
from oncofed.data.boxes.matching import Matcher
from oncofed.data.checks.masks import only_scans, set_aside_by_name
from oncofed.data.cohort import keep_cohort
from oncofed.data.copies.placeholders import placeholders_among
from oncofed.data.copies.search import Similarity, find_copies
from oncofed.data.decoding.decoded import BagError, NotAnImageError, NotAScanError, UnreadableError
from oncofed.data.groups import with_groups
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import SKETCH, WINDOW, View, examine_all
from oncofed.data.labelling import labelling_of
from oncofed.data.linkage import grouping_keys, with_barcodes
from oncofed.data.outcome import UNNAMED, Outcome, label_names
from oncofed.data.records import BagInfo, Image, ImageInfo, Problem, Source
from oncofed.data.settings import SourceSettings
from oncofed.data.slides.bags import check_magnitudes, examine_bags, is_repeated_dicom_level
from oncofed.data.slides.kinds import BagKind, common_kind, unstated_encoder_warning
from oncofed.data.slides.tissue import NO_TISSUE
from oncofed.data.sources.detect import read_source
from oncofed.data.sources.labels import plain
from oncofed.data.sources.listing import Listing
from oncofed.data.sources.mask_names import is_marked
from oncofed.data.sources.patients import patient_as_written, patient_of
from oncofed.data.sources.sites import entries_with_sites
from oncofed.data.sources.spellings import compare_sites, merge_spellings
from oncofed.data.tables.clinical import (
    refuse_files_with_patients_table,
    refuse_shared_rows,
    warn_of_unjoined_patients,
)
from oncofed.data.tables.columns import NoHeaderError

UNKNOWN = -1  # the label of a class that has to be asked about


@dataclass
class Survey:
    """Everything found in a run's DATA: usable images, labels, copies and problems."""

    sources: list[Source]
    labels: list[dict[str, int]]  # for each source, by plain class name
    questions: list[str]  # about classes without a label
    warnings: list[str]
    images: list[Image] = field(default_factory=list)  # usable, and grouped
    unreadable: list[Problem] = field(default_factory=list)
    copies: list[list[Image]] = field(default_factory=list)
    conflicts: list[list[Image]] = field(default_factory=list)  # copies under two labels
    neighbours: list[list[Image]] = field(default_factory=list)  # tiles that overlap
    placeholders: list[Image] = field(default_factory=list)  # one picture under many patients
    classes: tuple[str, ...] = ()  # named classes; empty for cancer against the rest
    bags: BagKind | None = None  # the kind of its feature files
    outcome: Outcome = UNNAMED
    unusable_boxes: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on the boxes

    @property
    def holds_bags(self) -> bool:
        """Says whether the examples are slides or their features, and not single images."""
        return any(isinstance(image.info, BagInfo) for image in self.images[:1])

    @property
    def is_of_cancer(self) -> bool:
        return not (self.classes or self.outcome.name)

    @property
    def label_names(self) -> tuple[str, ...]:
        return label_names(self.classes, self.outcome)

    @property
    def lacks_features(self) -> bool:
        """Says whether any slide is still to be embedded."""
        return any(isinstance(i.info, BagInfo) and not i.info.kind for i in self.images)

    def as_one_site(self) -> "Survey":
        """Returns the survey as a real site has it, to which any column of sites means nothing."""
        return replace(self, images=[replace(image, site="") for image in self.images])

    def settle_kind(self) -> None:
        """Sets `bags` from the feature files, and refuses features from different encoders."""
        kinds = {
            str(i.path): i.info.kind
            for i in self.images
            if isinstance(i.info, BagInfo) and i.info.kind
        }
        if not kinds:
            return
        self.bags, is_in_doubt = common_kind(kinds)
        check_magnitudes(self.images)
        warning = unstated_encoder_warning(kinds, self.bags)
        if is_in_doubt and warning not in self.warnings:
            self.warnings.append(warning)

    @property
    def unusable(self) -> list[Problem]:
        """The problems that stop a run, unless --skip-unreadable is given."""
        rows = [
            problem
            for source in self.sources
            for problem in source.unusable_rows
            + ([] if source.may_be_partial else source.rows_without_file)
        ]
        return rows + self.unreadable + self.unusable_boxes


def survey(
    paths: Sequence[Path],
    settings: SourceSettings,
    cache: Cache,
    views: list[View],
    threads: int,
    *,
    strict: bool,
    learnt: Mapping[str, int] | None = None,
    may_lack_classes: bool = False,
    is_real_site: bool = False,
    with_unlabelled: bool = False,
    searched_with: Sequence[Path] = (),
) -> Survey:
    """Lists, labels and groups the images, and caches `views` of any that are new.

    The first view is the model's. A strict survey raises on anything that a run may not pass over;
    otherwise such a problem is only recorded. with_unlabelled: rows with a blank label are kept,
    for another column to label. searched_with: further files for the search for copies, so that
    several surveys can share one.
    """
    if repeated := [path for path in paths if paths.count(path) > 1]:
        raise OncofedError(f"{repeated[0]} is given twice as DATA. Give it once.")
    settings = settings.with_event_as_label()
    sources, failures, kinds = [], [], set()
    for path in paths:
        try:
            sources.append(read_source(path, settings))
            set_aside_by_name(sources[-1], settings)
        except OncofedError as error:
            failures.append(str(error))
            kinds.add(type(error))
    if NoHeaderError in kinds:
        refuse_files_with_patients_table([path for path in paths if path.is_file()], settings)
    if failures and (strict or not sources):
        raise (NoLabelsError if kinds == {NoLabelsError} else OncofedError)("\n".join(failures))
    refuse_shared_rows(sources, settings)
    box_files = [read_box_file(Path(path)) for path in settings.boxes]
    listings = list(map(_listing_of, sources))  # before any row is left out
    keep_cohort(sources, settings.where)
    questions = merge_spellings(sources, settings, learnt or (), is_real_site=is_real_site)
    labelling = labelling_of(sources, settings, learnt or {}, may_lack_classes=may_lack_classes)
    surveyed = Survey(sources, **vars(labelling))
    site_questions, doubts = compare_sites(sources, surveyed.labels, settings)
    surveyed.questions[:0] = questions or site_questions
    surveyed.warnings[:0] = failures + warn_of_unjoined_patients(sources) + doubts
    if strict and surveyed.questions:
        raise OncofedError("\n".join(surveyed.questions))
    taken_in = {str(p) for s in sources if with_unlabelled for p in s.take_in_unlabelled()}
    if box_files and any(view.crops_breast for view in views):
        views = [*views, WINDOW]
    images = _open(surveyed, settings, cache, views + [SKETCH] * settings.find_copies, threads)
    _pass_over(surveyed, taken_in)
    if box_files and images:
        matcher = Matcher(images, listings, cache, threads)
        images = _with_boxes(surveyed, images, box_files, matcher, views[:1])
    if strict and not settings.skip_unreadable:
        refuse_unusable(surveyed.unusable)
    if not images and not (surveyed.unreadable and not strict and _are_slides(surveyed.unreadable)):
        why = (
            f" The first problem: {surveyed.unusable[0]}"
            if surveyed.unusable
            else " Check --exclude."
        )
        if not surveyed.unusable and any(source.not_scans for source in sources):
            why = " They are masks or segmentations. Give the scans that they were drawn on."
        raise OncofedError(f"No image in {some_of(paths)} can be used.{why}")
    search = settings.find_copies and not any(isinstance(i.info, BagInfo) for i in images[:1])
    others = _further_pictures(images, searched_with, cache, threads) if search else []
    likeness = find_copies([*images, *others], cache, search=search, threads=threads)
    _group(surveyed, images, likeness.of_first(len(images)), settings, cache)
    cache.trim()
    try:
        surveyed.settle_kind()
    except OncofedError as error:
        if strict:
            raise
        surveyed.warnings.append(str(error))
    if strict and not surveyed.images:
        raise OncofedError(
            f"Every image in {some_of(paths)} has a copy under the other label. "
            "`oncofed inspect` lists them: correct the labels."
        )
    return surveyed


def _pass_over(surveyed: Survey, paths: set[str]) -> None:
    """Only warns of these files if they are unreadable, since a site joins without opening them."""
    if passed := [problem for problem in surveyed.unreadable if problem.where in paths]:
        surveyed.unreadable = [problem for problem in surveyed.unreadable if problem not in passed]
        message = f"The study leaves out {counted(len(passed), 'file')} that cannot be read."
        surveyed.warnings.append(with_details(message, some_of(passed, 3)))


def _listing_of(source: Source) -> Listing:
    unlabelled = source.files_without_row + source.without_outcome
    return Listing(source.folder, [entry.path for entry in source.entries] + unlabelled)


def _with_boxes(
    surveyed: Survey, images: list[Image], files: list[BoxFile], matcher: Matcher, views: list[View]
) -> list[Image]:
    if isinstance(images[0].info, BagInfo):
        raise OncofedError("--boxes is for single images, and DATA holds slides. Leave it out.")
    for file in files:
        matcher.add(file)
    for view in views:
        matcher.check_on_tissue(view)
    surveyed.unusable_boxes, surveyed.notes = matcher.problems, matcher.notes
    surveyed.warnings += matcher.warnings
    return matcher.with_boxes(images)


def _are_slides(problems: list[Problem]) -> bool:
    """Says whether any problem is a slide with no tissue, which a preview can still show."""
    return any(problem.cause == NO_TISSUE for problem in problems)


def refuse_unusable(problems: list[Problem]) -> None:
    if problems:
        listed = some_of(problems, 20, "\n  ")
        number = counted(len(problems), "file or row", "files or rows")
        raise OncofedError(
            f"{number} cannot be used:\n  {listed}\n"
            "Mend or remove them, or pass --skip-unreadable to go on without them."
        )


def _open(
    surveyed: Survey, settings: SourceSettings, cache: Cache, views: list[View], threads: int
) -> list[Image]:
    listed = entries_with_sites(surveyed.sources)
    paths = [entry.path for _, entry, _ in listed]
    results = _examined(surveyed, paths, settings, cache, views, threads)
    images = []
    for (number, entry, site), info in zip(listed, results, strict=True):
        if isinstance(info, NotAScanError) or (
            isinstance(info, UnreadableError)
            and is_marked(entry.path, surveyed.sources[number].folder, surely=True)
        ):
            surveyed.sources[number].not_scans.append(entry.path)
        elif isinstance(info, NotAnImageError) and entry.row is None:
            surveyed.sources[number].ignored.append(entry.path)
        elif isinstance(info, UnreadableError):
            surveyed.unreadable.append(Problem(str(entry.path), str(info)))
        else:
            label = surveyed.labels[number].get(plain(entry.class_name), UNKNOWN)
            patient = patient_of(entry, info.patient, settings)
            fields = entry.path, info, entry.class_name, label, number, site, patient, entry.split
            cells = surveyed.sources[number].cells_of(entry.path)
            written = patient and patient_as_written(entry, info.patient, settings)
            time = surveyed.sources[number].times.get(entry.path)
            images.append(Image(*fields, cells=cells, written_patient=written, time=time))
    scans = []
    for number, members in gather(images, lambda image: image.source).items():
        source = surveyed.sources[number]
        is_bags = isinstance(members[0].info, BagInfo)
        members = _one_file_a_slide(members) if is_bags else only_scans(members, source, cache)
        scans += members if settings.ignores("patient") else with_barcodes(members, source)
    return scans


def _examined(
    surveyed: Survey,
    paths: list[Path],
    settings: SourceSettings,
    cache: Cache,
    views: list[View],
    threads: int,
) -> Sequence[ImageInfo | UnreadableError]:
    """Examines the files as images or as slides, whichever are more. The others are unusable."""
    results = examine_all(paths, cache, views, threads)
    bags = [path for path, info in zip(paths, results, strict=True) if isinstance(info, BagError)]
    if not bags or len(bags) < sum(isinstance(info, ImageInfo) for info in results):
        return results
    infos = examine_bags(bags, settings, cache, threads, surveyed.warnings.append)
    examined = dict(zip(bags, infos, strict=True))
    stray = UnreadableError("it is a single image, among slides. Move it out of DATA.")
    return [
        examined.get(path, stray if isinstance(info, ImageInfo) else info)
        for path, info in zip(paths, results, strict=True)
    ]


def _one_file_a_slide(slides: list[Image]) -> list[Image]:
    seen: set[object] = set()
    return [slide for slide in slides if not is_repeated_dicom_level(slide.path, slide.info, seen)]


def _further_pictures(
    images: list[Image], paths: Sequence[Path], cache: Cache, threads: int
) -> list[Image]:
    """Returns the readable ones of those paths that are not among the images."""
    further = sorted(set(paths) - {image.path for image in images})
    examined = zip(further, examine_all(further, cache, [SKETCH], threads), strict=True)
    return [
        Image(p, info, "", UNKNOWN, 0, "") for p, info in examined if isinstance(info, ImageInfo)
    ]


def _group(
    surveyed: Survey,
    images: list[Image],
    likeness: Similarity,
    settings: SourceSettings,
    cache: Cache,
) -> None:
    """Joins copies and shared IDs, and fills in the survey's images, copies and conflicts."""
    conflicted = set()
    placeholders = placeholders_among(images, likeness.families, cache)
    flags = [family in placeholders for family in likeness.families]
    likeness = likeness.parted(flags)
    for family, members in gather(range(len(images)), likeness.families.__getitem__).items():
        copies = [images[index] for index in members]
        if len({image.label for image in copies} - {UNKNOWN}) > 1:
            surveyed.conflicts.append(copies)
            conflicted.add(family)
        elif len(copies) > 1:
            surveyed.copies.append(copies)
    for members in gather(range(len(images)), likeness.fields.__getitem__).values():
        if len({likeness.families[index] for index in members}) > 1:
            surveyed.neighbours.append([images[index] for index in members])
    ties = [
        keys
        for number, of_source in gather(images, lambda image: image.source).items()
        for keys in grouping_keys(of_source, surveyed.sources[number], settings)
    ]
    # Grouping comes before any are left out, since a picture under two patients still links them.
    grouped = with_groups(images, ([*t, f] for t, f in zip(ties, likeness.fields, strict=True)))
    for image, family, is_placeholder in zip(grouped, likeness.families, flags, strict=True):
        if family not in conflicted:
            (surveyed.placeholders if is_placeholder else surveyed.images).append(image)
