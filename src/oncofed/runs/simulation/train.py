"""`oncofed train`: one simulated run, from DATA to a complete run folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from oncofed.base.events import log
from oncofed.data.columns.subgroups import subgroups_of
from oncofed.data.columns.units import units_of
from oncofed.data.survey import Survey
from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.partition import Partition, partition, survey_for
from oncofed.runs.predictions import read_image_predictions
from oncofed.runs.results.model import RunResults
from oncofed.runs.resume import start_or_resume
from oncofed.runs.simulation.outcomes import analysed_run
from oncofed.study.analyses import AnalysisSettings
from oncofed.study.schema import Study

if TYPE_CHECKING:
    from oncofed.runs.simulation.federation import Simulation


def train(
    study: Study, folder: RunFolder, report: Report, found: Survey | None = None
) -> RunResults:
    """Starts, resumes or extends the run. found: its DATA, if another run has read that."""
    folder.check(study)  # before reading any image
    dealt = with_columns_checked(partition(study, found or survey_for(study)))
    connect, analyse = partial(_ordinary, dealt, folder), partial(analysed_again, dealt, folder)
    return start_or_resume(study, folder, "train", dealt.fingerprint(), connect, report, analyse)


def with_columns_checked(dealt: Partition) -> Partition:
    """Refuses a wrong column before training, and adds the columns' warnings."""
    study, images = dealt.study, dealt.images
    warnings = [w for column in subgroups_of(images, study.subgroup) for w in column.warnings]
    if study.baselines and len(dealt.sites) == 1:
        warnings.append(
            "There is only one site, so --baselines has nothing to compare. Give several DATA, or "
            "deal this one out with --sites N."
        )
    if study.unit:
        warnings += units_of(images, study.unit).warnings
    return replace(dealt, warnings=dealt.warnings + warnings)


def analysed_again(
    dealt: Partition, folder: RunFolder, results: RunResults, settings: AnalysisSettings
) -> RunResults:
    for column in subgroups_of(dealt.images, settings.subgroup):
        for warning in column.warnings:
            log.warning(warning)
    images = [i for i in dealt.images if i.split == "test" or dealt.study.cross_validates]
    return analysed_run(
        results, settings, read_image_predictions(folder / files.PREDICTIONS, images), dealt
    )


@contextmanager
def simulated(
    dealt: Partition, folder: RunFolder, title: str, kind: Callable[..., "Simulation"]
) -> Iterator["Simulation"]:
    """Begins the folder's run, or goes on with it."""
    from oncofed.runs.simulation.federation import simulating

    members, checkpoints = {site: [site] for site in dealt.sites}, folder / files.CHECKPOINT
    with simulating(title, dealt, members, checkpoints, folder.arithmetic(), kind) as simulation:
        arithmetic = simulation.learner.arithmetic
        folder.begin(dealt.study, dealt.fingerprint(), arithmetic=arithmetic, seen=dealt.seen)
        dealt.write_splits(folder / files.SPLITS)
        yield simulation


@contextmanager
def _ordinary(dealt: Partition, folder: RunFolder) -> Iterator["Simulation"]:
    from oncofed.runs.simulation.baselines import WithBaselines
    from oncofed.runs.simulation.time_estimate import announce_time

    for warning in dealt.warnings:
        log.warning(warning)
    with simulated(dealt, folder, "Federation", WithBaselines) as simulation:
        announce_time(dealt, simulation.learner, folder)
        yield simulation
