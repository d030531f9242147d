"""How often the 95% intervals hold the truth, on simulated test sets of few cancers.

python benchmarks/coverage.py [--repeats 1000]
"""

import argparse
from itertools import product

import numpy as np
from scipy.special import expit, ndtri

from oncofed.metrics.intervals import intervals
from oncofed.metrics.scores import Predictions, as_numbers, score

SCORES = (
    "sensitivity",
    "specificity",
    "auc",
    "balanced_accuracy",
    "f1",
    "average_precision",
    "loss",
)


def drawn(random, cancers, views, auc):
    """Twice as many patients are well. Half of a logit's variance is the patient's own."""
    groups = np.arange(3 * cancers).repeat(views)
    labels, gap = (groups < cancers) * 1, np.sqrt(2) * ndtri(auc)
    noise = (random.normal(size=3 * cancers)[groups] + random.normal(size=len(groups))) / np.sqrt(2)
    logits = gap * (gap * (labels - 0.5) + noise)
    return Predictions(labels, expit(logits), (logits > 0) * 1, groups, 0 * labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    repeats, random = parser.parse_args().repeats, np.random.default_rng(0)
    print("| Cancers | Views | AUC |", " | ".join(SCORES), "|")
    for cancers, views, auc in product((10, 30), (1, 4), (0.75, 0.95)):
        truth = as_numbers(score(drawn(random, 200_000, views, auc)))
        found = [intervals(drawn(random, cancers, views, auc), seed) for seed in range(repeats)]
        shares = [np.mean([f[s][0] <= truth[s] <= f[s][1] for f in found]) for s in SCORES]
        cells = " | ".join(f"{share:.1%}" for share in shares)
        print(f"| {cancers} | {views} | {auc} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
