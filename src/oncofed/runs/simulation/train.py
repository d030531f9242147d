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
    study: Study, folder: RunFolder, report: Report, surveyed: Survey | None = None
) -> RunResults:
    """Starts, resumes or extends the run. found: its DATA, if another run has read that."""
    folder.check(study)  # before reading any image
    data = with_columns_checked(partition(study, surveyed or survey_for(study)))
    connect, analyse = partial(_single_run, data, folder), partial(analysed_again, data, folder)
    return start_or_resume(study, folder, "train", data.fingerprint(), connect, report, analyse)


def with_columns_checked(data: Partition) -> Partition:
    """Refuses a wrong column before training, and adds the columns' warnings."""
    study, images = data.study, data.images
    warnings = [w for column in subgroups_of(images, study.subgroup) for w in column.warnings]
    if study.baselines and len(data.sites) == 1:
        warnings.append(
            "There is only one site, so --baselines has nothing to compare. Give several DATA, or "
            "deal this one out with --sites N."
        )
    if study.unit:
        warnings += units_of(images, study.unit).warnings
    return replace(data, warnings=data.warnings + warnings)


def analysed_again(
    data: Partition, folder: RunFolder, results: RunResults, settings: AnalysisSettings
) -> RunResults:
    for column in subgroups_of(data.images, settings.subgroup):
        for warning in column.warnings:
            log.warning(warning)
    images = [i for i in data.images if i.split == "test" or data.study.cross_validates]
    return analysed_run(
        results, settings, read_image_predictions(folder / files.PREDICTIONS, images), data
    )


@contextmanager
def simulated(
    data: Partition, folder: RunFolder, title: str, kind: Callable[..., "Simulation"]
) -> Iterator["Simulation"]:
    """Begins the folder's run, or goes on with it."""
    from oncofed.runs.simulation.federation import simulating

    members, checkpoints = {site: [site] for site in data.sites}, folder / files.CHECKPOINT
    with simulating(title, data, members, checkpoints, folder.arithmetic(), kind) as simulation:
        arithmetic = simulation.learner.arithmetic
        folder.begin(data.study, data.fingerprint(), arithmetic=arithmetic, seen=data.seen)
        data.write_splits(folder / files.SPLITS)
        yield simulation


@contextmanager
def _single_run(data: Partition, folder: RunFolder) -> Iterator["Simulation"]:
    from oncofed.runs.simulation.baselines import WithBaselines
    from oncofed.runs.simulation.time_estimate import announce_time

    for warning in data.warnings:
        log.warning(warning)
    with simulated(data, folder, "Federation", WithBaselines) as simulation:
        announce_time(data, simulation.learner, folder)
        yield simulation
