"""Says how long training will take, before it starts."""

from collections import Counter

from oncofed.base.progress import announce
from oncofed.base.wording import duration
from oncofed.data.records import BagInfo
from oncofed.data.splits.splitters import splitter_for
from oncofed.federation.coordinator.checkpoint import last_round_in
from oncofed.runs.folder import CHECKPOINT, STATE, RunFolder
from oncofed.runs.learner import learner_for
from oncofed.runs.partition import Partition
from oncofed.study.schema import ENCODER_SETTINGS, Study, method_of
from oncofed.training.hardware import using
from oncofed.training.learner import TILES_IN_TRAINING, Learner
from oncofed.training.probes import SecondsPerImage, measure_seconds_per_image

_SETS_THE_PACE = {
    "model",
    "pooling",
    "views",
    "image_size",
    "batch_size",
    "batchnorm",
    "frozen_stages",
    "arithmetic",
    "fast_layers",
}
_SETS_THE_FEATURES = {*ENCODER_SETTINGS, "data", "scenario"}
_OVERHEAD = 4  # seconds for each run, to build its model and draw its report
_LONG = 60  # seconds
_SLIGHT = 200 * 224**2  # pixels in all, too few to be worth a trial


def seconds_for(
    partition: Partition, pace: SecondsPerImage, rounds: int, *, from_start: bool
) -> float:
    study, images = partition.study, Counter(image.split for image in partition.images)
    passes = study.local_epochs
    if getattr(method_of(study), "control", None) == "full-gradient":
        passes += 1
    trained = rounds * passes * study.participation * images["train"]
    scored = rounds * images["validation"] + images["test"] + len(partition.leaky)
    if _passes_images_once(partition):
        return (len(partition.images) + len(partition.leaky)) * pace.scoring * from_start
    if from_start and study.head == "closed-form":
        scored += (1 + (study.batchnorm != "frozen")) * images["train"] + images["validation"]
    models = 1 + 2 * study.baselines + bool(study.covariate)
    if study.cross_validates:
        models = 1 + models * splitter_for(study).passes(partition.images)
    return models * trained * pace.training + (models if rounds else 1) * scored * pace.scoring


def _passes_images_once(partition: Partition) -> bool:
    """Says whether the encoder is frozen, so that one pass serves all rounds, models and runs."""
    return partition.study.frozen_stages == "all" and not partition.signature.bags


def _pace_of_bags(partition: Partition) -> SecondsPerImage:
    """Estimates roughly the time that a bag takes, from the bags' size."""
    bags = [image.info for image in partition.images if isinstance(image.info, BagInfo)]
    width = partition.signature.bags.width if partition.signature.bags else 0
    tiles = sum(bag.tiles for bag in bags) / len(bags)
    return SecondsPerImage(
        1e-3 + 3e-8 * width * min(tiles, TILES_IN_TRAINING), 3e-4 + 1e-8 * width * tiles
    )


def is_slight(partition: Partition, rounds: int, *, from_start: bool) -> bool:
    width, height = partition.study.width_and_height
    work = SecondsPerImage(width * height, width * height / 3)
    return seconds_for(partition, work, rounds, from_start=from_start) < _SLIGHT


class TimeEstimator:
    """Estimates the time of many runs, and tries each kind of model only once."""

    def __init__(self) -> None:
        self._paces: dict[str, SecondsPerImage] = {}
        self._cached: set[tuple[str, int]] = set()  # the frozen features of earlier runs

    def pace(self, partition: Partition) -> SecondsPerImage:
        study, cache = partition.study, partition.cache
        if partition.signature.bags:
            return _pace_of_bags(partition)
        key = study.model_dump_json(include=_SETS_THE_PACE)
        if key not in self._paces:
            with using(study) as device:
                learner = learner_for(study, device, cache)
                self._paces[key] = measure_seconds_per_image(
                    learner, *study.width_and_height, cache
                )
        return self._paces[key]

    def seconds(self, partition: Partition, folder: RunFolder, runs: int = 1) -> float:
        """Returns the time of so many like runs, after all that were estimated before them."""
        done, study = last_round_in(folder / CHECKPOINT / STATE), partition.study
        rounds, pace = study.rounds - (done or 0), self.pace(partition)
        each = seconds_for(partition, pace, rounds, from_start=done is None)
        if not _passes_images_once(partition):
            return runs * (_OVERHEAD + each)
        features = study.model_dump_json(include=_SETS_THE_FEATURES), len(partition.images)
        is_first = bool(runs and each) and features not in self._cached
        self._cached |= {features} if is_first else set()
        return runs * _OVERHEAD + is_first * each


def announce_time(partition: Partition, learner: Learner, folder: RunFolder) -> None:
    """Says how long the rest of the folder's run will take, if that is long."""
    study, rounds_done = partition.study, last_round_in(folder / CHECKPOINT / STATE)
    width, height = study.width_and_height
    rounds, from_start = study.rounds - (rounds_done or 0), rounds_done is None
    if partition.signature.bags or is_slight(partition, rounds, from_start=from_start):
        return
    pace = measure_seconds_per_image(learner, width, height, partition.cache)
    announce_if_long(seconds_for(partition, pace, rounds, from_start=from_start), study)


def announce_if_long(seconds: float, study: Study) -> None:
    if seconds >= _LONG:
        sooner = ", or less if it stops early" if 0 < study.patience < study.rounds else ""
        announce(f"Estimated time: about {duration(seconds)}{sooner}.")
