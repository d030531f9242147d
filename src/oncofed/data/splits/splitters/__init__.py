"""The ways to choose which patients test a model: a holdout, folds by patient, or whole sites."""

from oncofed.data.settings import PartitionSettings
from oncofed.data.splits.splitters.contract import Splitter
from oncofed.data.splits.splitters.holdout import Holdout
from oncofed.data.splits.splitters.patients import PatientFolds
from oncofed.data.splits.splitters.sites import LeaveSitesOut


def splitter_for(settings: PartitionSettings) -> Splitter:
    if not settings.folds:
        return Holdout(settings)
    return LeaveSitesOut(settings) if settings.leaves_sites_out else PatientFolds(settings)
