"""`oncofed embed`: a feature file for each slide, each made as a job of its own."""

import os
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from oncofed.base.errors import OncofedError, RunFailedError
from oncofed.base.events import log
from oncofed.base.formats import Record
from oncofed.base.grouping import gather
from oncofed.base.outputs import prepare_folder
from oncofed.base.progress import Advance, announce, bar, no_progress
from oncofed.base.wording import counted, some_of
from oncofed.data.decoding.decoded import UnreadableError
from oncofed.data.images.cache import Cache
from oncofed.data.records import BagInfo, Problem
from oncofed.data.slides import feature_files
from oncofed.data.slides.bags import examine_bags, is_repeated_dicom_level
from oncofed.data.sources.listing import FEATURE_SUFFIXES
from oncofed.experiments.workers import Job, threads_per_worker, workers_for
from oncofed.inference.listing import entries_in
from oncofed.runs.embedding import embedder_for, embedding_of
from oncofed.study.grids import WorkerSettings
from oncofed.study.makers import departures_from_makers
from oncofed.study.schema import Study


class Embedded(Record):
    features: dict[str, str]  # each slide's file
    tiles: int
    encoder: str
    problems: list[Problem]


def embed(study: Study, out: Path, workers: WorkerSettings) -> Embedded:
    """Writes each slide's feature file, unless it exists, and names the unusable slides."""
    prepare_folder(out, "--out")
    for warning in departures_from_makers(study, cuts_slides=True):
        log.warning(warning)
    slides, problems = _slides_in(study)
    files = _files_for(slides, out)
    for folder in {file.parent for file in files.values()} - {out}:
        prepare_folder(folder, "--out")
    if taken := [file for file in files.values() if file.is_dir()]:
        raise OncofedError(f"{taken[0]} is a folder. Move it, or choose another --out.")
    with embedder_for(embedding_of(study), study) as embedder:
        made_from = {slide: embedder.made_from(info, study) for slide, info in slides.items()}
    to_do = [slide for slide in slides if not _is_done(files[slide], made_from[slide])]
    out.mkdir(parents=True, exist_ok=True)
    per_worker = study.model_copy(update={"threads": threads_per_worker(workers, study)})
    in_process = workers.jobs == 1 and not workers.scheduler
    with (
        workers_for(workers) as pool,
        bar("Embedding", sum(slides[s].tiles for s in to_do)) as advance,
    ):
        for slide in to_do:
            work = partial(
                _embed_slide,
                slide,
                slides[slide],
                files[slide],
                advance if in_process else no_progress,
            )
            pool.add(Job(work, per_worker, out, slide))
        for number, (job, failure) in enumerate(pool.results(), start=1):
            advance(0 if in_process else slides[job.tag].tiles)
            if failure:
                problems.append(Problem(str(job.tag), failure))
                del files[job.tag]
            else:
                announce(f"Finished {number} of {counted(len(to_do), 'slide')}: {job.tag.name}")
    if not files:
        raise OncofedError(f"No slide could be used. {some_of(problems, 5, ' ')}")
    for problem in problems:
        log.warning(f"No features for {problem}")
    return Embedded(
        features={str(slide): str(file) for slide, file in files.items()},
        tiles=sum(slides[slide].tiles for slide in files),
        encoder=str(embedder.kind),
        problems=problems,
    )


def settings_in(out: Path) -> dict[str, Any] | None:
    """Returns the settings that made the features which the folder holds already, if any."""
    files = chain(out.glob("*.h5"), out.glob("*/*.h5"))  # slides that share a name lie deeper
    for path in files if os.path.isdir(out) else ():  # noqa: PTH112
        with suppress(UnreadableError), feature_files.opened(path) as file:
            if embedding := file.kind().embedding:
                return embedding.model_dump()
    return None


def _slides_in(study: Study) -> tuple[dict[Path, BagInfo], list[Problem]]:
    listed = dict.fromkeys(e.path for item in study.data for e, _ in entries_in(item, study))
    paths = [path for path in listed if path.suffix.lower() not in FEATURE_SUFFIXES]
    if not paths:
        raise OncofedError("No slide was given. Name slides, or a folder or a table of them.")
    examined = dict(
        zip(paths, examine_bags(paths, study, Cache(), study.reading_threads), strict=True)
    )
    problems = [
        Problem(str(p), str(error))
        for p, error in examined.items()
        if not isinstance(error, BagInfo)
    ]
    seen: set[object] = set()
    slides = {
        path: info
        for path, info in examined.items()
        if isinstance(info, BagInfo) and not is_repeated_dicom_level(path, info, seen)
    }
    if not slides:
        raise OncofedError(f"No slide could be used. {some_of(problems, 5, ' ')}")
    return slides, problems


def _files_for(slides: dict[Path, BagInfo], out: Path) -> dict[Path, Path]:
    """Names each feature file after its slide, and after its folder too where names clash."""
    stems = {slide: slide.name if slide.suffix[1:].isdigit() else slide.stem for slide in slides}
    in_folder = Counter(slide.parent for slide in slides)
    for slide, info in slides.items():
        if info.format == "DICOM" and in_folder[slide.parent] == 1:  # whose files are its levels
            stems[slide] = slide.parent.name
    counts = Counter(stem.casefold() for stem in stems.values())
    files = {
        slide: out / (slide.parent.name if counts[stem.casefold()] > 1 else "") / f"{stem}.h5"
        for slide, stem in stems.items()
    }
    for one, *others in gather(files, lambda slide: str(files[slide]).casefold()).values():
        if others:
            raise OncofedError(f"{one} and {others[0]} would both be {files[one]}. Rename one.")
    return files


def _is_done(file: Path, made_from: object) -> bool:
    """Says whether the file is complete. Refuses a sound one from another slide or encoder."""
    with suppress(UnreadableError):
        if feature_files.source_of(file) != made_from:
            raise OncofedError(
                f"{file} holds the features of another slide, encoder or scale. Choose another "
                "--out, or delete it."
            )
        return bool(feature_files.examine(file))
    return False


def _embed_slide(slide: Path, info: BagInfo, file: Path, advance: Advance, study: Study) -> None:
    try:
        with embedder_for(embedding_of(study), study) as embedder:
            embedder.of_slide(slide, info, study, file, advance)
    except UnreadableError as error:
        raise RunFailedError(str(error)) from None
