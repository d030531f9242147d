"""Summarises scores over seeds, and says which arms of a condition differ."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import combinations

from oncofed.metrics.paired import Sample, summary_of
from oncofed.runs.results.grid import Contest, Difference, Gap, MeanScore

Samples = dict[str, Sample]  # by score


def mean_scores(samples: Samples) -> dict[str, MeanScore]:
    means = {}
    for name, sample in samples.items():
        summary = summary_of(sample)
        if interval := summary.interval:
            interval = max(0, interval[0]), interval[1] if name == "loss" else min(1, interval[1])
        means[name] = MeanScore(
            mean=summary.mean, deviation=summary.deviation, interval=interval, seeds=summary.seeds
        )
    return means


def gap_between(one: Sample, other: Sample, comparisons: int) -> Gap:
    """Returns the first arm's score less the second's, corrected for multiple comparisons."""
    summary = summary_of(one - other, comparisons)
    if interval := summary.interval:  # the scores that arms are ranked by lie between 0 and 1
        interval = max(-1, interval[0]), min(1, interval[1])
    return Gap(**asdict(summary) | {"interval": interval})


def contest(samples: Sequence[Sample]) -> Contest:
    """Compares every pair of arms, and names a winner only if it is clearly ahead of all others."""
    means = {n: mean for n, s in enumerate(samples) if (mean := summary_of(s).mean) is not None}
    # An arm that failed on a hard seed must not lead by its easy ones.
    order = sorted(means, key=lambda n: (-len(samples[n].by_seed), -means[n]))
    pairs = list(combinations(order, 2))
    gaps = {(a, b): gap_between(samples[a], samples[b], len(pairs)) for a, b in pairs}
    best = next(iter(order), None)
    behind = [
        b for (a, b), gap in gaps.items() if a == best and gap.interval and gap.interval[0] > 0
    ]
    return Contest(
        differences=[Difference(arms=pair, **gap.given) for pair, gap in gaps.items()],
        best=best,
        behind=behind,
        winner=best if behind and len(behind) == len(means) - 1 else None,
    )
