"""`oncofed train`: one simulated run, from DATA to a complete run folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from oncofed.data.subgroups import Subgroups, subgroups_of
from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.partition import Partition, partition, survey_for
from oncofed.runs.predictions import in_order_of_rows, read_predictions
from oncofed.runs.results.model import RunResults
from oncofed.runs.resume import start_or_resume
from oncofed.runs.subgroups import with_subgroups
from oncofed.study.schema import Study

if TYPE_CHECKING:
    from oncofed.runs.simulation.federation import Simulation

log = logging.getLogger(__name__)


def train(study: Study, folder: RunFolder, report: Report) -> RunResults:
    """Starts, resumes or extends the run."""
    folder.check(study)  # before reading any image
    dealt = partition(study, survey_for(study))
    subgroups = subgroups_of(dealt.images, study.subgroup)  # before training, should one be wrong
    for warning in (warning for column in subgroups for warning in column.warnings):
        log.warning(warning)
    connect = partial(_simulated, dealt, folder)
    amend = partial(_with_subgroups, subgroups, dealt, folder)
    return start_or_resume(study, folder, "train", dealt.fingerprint(), connect, report, amend)


def _with_subgroups(
    subgroups: list[Subgroups], dealt: Partition, folder: RunFolder, results: RunResults
) -> RunResults:
    if not subgroups:
        return results
    predictions = read_predictions(folder / files.PREDICTIONS, folder / files.SPLITS)
    tested = [image for image in dealt.images if image.split == "test"]
    images = in_order_of_rows(tested, folder / files.PREDICTIONS)
    # A class that its site withholds is in no score.
    counts = {site: (own.test.others, own.test.cancers) for site, own in results.sites.items()}
    is_scored = np.array([counts[image.site][image.label] > 0 for image in images])
    settings = results.settings | {"subgroup": list(dealt.study.subgroup)}
    return with_subgroups(
        results.model_copy(update={"settings": settings}),
        subgroups,
        list(compress(images, is_scored)),
        predictions.only(is_scored),
        dealt.study.seed,
    )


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
