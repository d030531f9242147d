"""Says how long training will take, before it starts."""

from collections import Counter

from oncofed.experiments.partition import Partition
from oncofed.progress import announce, duration
from oncofed.training.learner import Learner
from oncofed.training.probes import Pace, measure_pace

_LONG = 60  # seconds
_SLIGHT = 200 * 224**2  # pixels in all, too few to be worth a trial


def seconds_for(partition: Partition, pace: Pace, rounds: int, *, from_start: bool) -> float:
    study, images = partition.study, Counter(image.split for image in partition.images)
    passes = study.local_epochs + (study.method == "scaffold" and study.control == "full-gradient")
    trained = rounds * passes * study.participation * images["train"]
    scored = rounds * images["validation"] + images["test"]
    if from_start and study.head == "closed-form":
        scored += (1 + (study.batchnorm != "frozen")) * images["train"] + images["validation"]
    return (trained * pace.training + scored * pace.scoring) * (3 if study.baselines else 1)


def announce_time(partition: Partition, learner: Learner, rounds_done: int | None) -> None:
    study = partition.study
    width, height = study.width_and_height
    rounds, from_start = study.rounds - (rounds_done or 0), rounds_done is None
    work = Pace(width * height, width * height / 3)
    if seconds_for(partition, work, rounds, from_start=from_start) < _SLIGHT:
        return
    pace = measure_pace(learner, width, height, partition.cache)
    if (seconds := seconds_for(partition, pace, rounds, from_start=from_start)) >= _LONG:
        sooner = ", or less if it stops early" if 0 < study.patience < study.rounds else ""
        announce(f"Estimated time: about {duration(seconds)}{sooner}.")
