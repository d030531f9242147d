"""Means and paired differences over seeds, with intervals for the luck of seeds and of patients.

Seeds split the same patients again, so their spread alone understates the variance. Each resample
therefore weights a patient alike in every seed and method, as in the Multi-Bootstrap (Sellam et
al., 2022), and the two variances add.

Folds' models also share most of their training images, which resampling the test cannot see. There
the corrected variance of Nadeau and Bengio (2003) serves instead, wherever it is the larger.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtr, stdtrit

from oncofed.base.seeds import stream
from oncofed.metrics.intervals import FEWEST_PATIENTS, Scorer
from oncofed.metrics.scores import Predictions, score

_RESAMPLES = 500
_AT_ONCE = 50


@dataclass(frozen=True)
class Sample:
    """One arm's score under each seed: first as it is, then in each resample of the patients."""

    by_seed: dict[int, np.ndarray]
    patients: frozenset[tuple[int, int]]  # as (label, group)
    by_fold: dict[int, np.ndarray] = field(default_factory=dict)  # each seed's folds' own scores

    def __sub__(self, other: "Sample") -> "Sample":
        seeds = self.by_seed.keys() & other.by_seed.keys()
        gaps = {seed: self.by_seed[seed] - other.by_seed[seed] for seed in sorted(seeds)}
        folded = seeds & self.by_fold.keys()
        of_folds = {seed: self.by_fold[seed] - other.by_fold[seed] for seed in sorted(folded)}
        return Sample(gaps, self.patients & other.patients, of_folds)


def samples_of(
    runs: Mapping[int, Predictions],
    names: Sequence[str],
    folds: Mapping[int, np.ndarray] | None = None,
    score: Scorer = score,
) -> dict[str, Sample]:
    """Resamples each seed's predictions, by score. A seed with an undefined score is left out.

    folds: for each seed of a cross-validation, each prediction's.
    """
    resampled: dict[str, dict[int, np.ndarray]] = {name: {} for name in names}
    patients: set[tuple[int, int]] = set()
    for seed, run in runs.items():
        patients |= set(zip(run.labels.tolist(), run.groups.tolist(), strict=True))
        batches = [score(run, np.ones((1, len(run.groups))))]
        for batch in range(_RESAMPLES // _AT_ONCE):
            # Drawn group by group, so that a group's weights do not depend on how many there are.
            weights = stream(0, "paired", batch).exponential(size=(run.groups.max() + 1, _AT_ONCE))
            batches.append(score(run, weights[run.groups].T))
        for name in names:
            if not np.isnan(batches[0][name]).any():
                resampled[name][seed] = np.concatenate([batch[name] for batch in batches])
    of_folds = {
        seed: score(runs[seed], (fold_of == np.unique(fold_of)[:, None]).astype(float))
        for seed, fold_of in (folds or {}).items()
    }
    return {
        name: Sample(
            by_seed, frozenset(patients), {s: of_folds[s][name] for s in by_seed if s in of_folds}
        )
        for name, by_seed in resampled.items()
    }


def mean_of(samples: Sequence[Sample]) -> Sample:
    """Averages several models' samples, for the seeds that all of them finished."""
    seeds = sorted(set.intersection(*(set(sample.by_seed) for sample in samples)))
    means = {seed: np.mean([sample.by_seed[seed] for sample in samples], axis=0) for seed in seeds}
    return Sample(means, frozenset.intersection(*(sample.patients for sample in samples)))


@dataclass(frozen=True)
class Summary:
    """A score's mean over seeds, with its spread, interval and p-value."""

    mean: float | None = None
    deviation: float | None = None  # over seeds
    interval: tuple[float, float] | None = None
    p: float | None = None  # for a true value of zero, corrected as the interval is
    seeds: int = 0


def summary_of(sample: Sample, comparisons: int = 1) -> Summary:
    """Summarises a sample, with a 95% interval for all `comparisons` at once (Bonferroni)."""
    if not (seeds := len(sample.by_seed)):
        return Summary()
    table = np.array(list(sample.by_seed.values()))
    mean = float(table[:, 0].mean())
    deviation = float(table[:, 0].std(ddof=1)) if seeds > 1 else None
    sizes = Counter(label for label, _ in sample.patients).values()
    patients = min(sizes) if len(sizes) > 1 else 0
    of_folds = _variance_over_folds(sample)
    if patients < FEWEST_PATIENTS or (deviation is None and of_folds is None):
        return Summary(mean, deviation, seeds=seeds)
    variances = np.array([(deviation or 0) ** 2 / seeds, table[:, 1:].mean(axis=0).var(ddof=1)])
    # A floor of a quarter of one patient: a test on which no seed errs still proves no certainty.
    variances[1] = max(variances[1], (0.25 / patients) ** 2)
    # Welch's degrees of freedom.
    freedom = variances.sum() ** 2 / (variances**2 / [max(seeds - 1, 1), patients - 1]).sum()
    reaches, ps = [], []
    for variance, degrees in filter(None, [(variances.sum(), freedom), of_folds]):
        error = max(np.sqrt(variance), 1e-12)
        reaches.append(float(error * stdtrit(degrees, 1 - 0.025 / comparisons)))
        ps.append(min(1.0, float(2 * comparisons * stdtr(degrees, -abs(mean) / error))))
    return Summary(mean, deviation, (mean - max(reaches), mean + max(reaches)), max(ps), seeds)


def _variance_over_folds(sample: Sample) -> tuple[float, int] | None:
    """Returns the mean's variance and degrees of freedom. A fold with no score has no say."""
    scores = np.concatenate([np.zeros(0), *sample.by_fold.values()])
    if len(defined := scores[~np.isnan(scores)]) < 2:
        return None
    tested_over_trained = 1 / (len(scores) / len(sample.by_fold) - 1)
    return (1 / len(defined) + tested_over_trained) * defined.var(ddof=1), len(defined) - 1
