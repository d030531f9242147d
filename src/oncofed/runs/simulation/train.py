"""`oncofed train`: one simulated run, from DATA to a complete run folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.partition import Partition, partition, survey_for
from oncofed.runs.results.model import RunResults
from oncofed.runs.resume import start_or_resume
from oncofed.study.schema import Study

if TYPE_CHECKING:
    from oncofed.runs.simulation.federation import Simulation

log = logging.getLogger(__name__)


def train(study: Study, folder: RunFolder, report: Report) -> RunResults:
    """Starts, resumes or extends the run."""
    folder.check(study)  # before reading any image
    dealt = partition(study, survey_for(study))
    connect = partial(_simulated, dealt, folder)
    return start_or_resume(study, folder, "train", dealt.fingerprint(), connect, report)


@contextmanager
def _simulated(dealt: Partition, folder: RunFolder) -> Iterator["Simulation"]:
    from oncofed.runs.simulation.federation import simulating
    from oncofed.runs.simulation.forecast import announce_time

    for warning in dealt.warnings:
        log.warning(warning)
    members, checkpoints = {site: [site] for site in dealt.sites}, folder / files.CHECKPOINT
    with simulating("Federation", dealt, members, checkpoints, folder.arithmetic()) as simulation:
        learner = simulation.learner
        folder.begin(
            dealt.study, dealt.fingerprint(), arithmetic=learner.arithmetic, seen=dealt.seen
        )
        dealt.write_splits(folder / files.SPLITS)
        announce_time(dealt, learner, folder)
        yield simulation
