"""How often the 95% intervals hold the truth, on simulated test sets of few cancers.

python benchmarks/coverage.py [scores|further|tests] [--repeats 1000]
"""

import argparse
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import expit, ndtr, ndtri

from oncofed.metrics.calibration import calibration_line
from oncofed.metrics.intervals import intervals, scored
from oncofed.metrics.operating import operating_point, predictive_values
from oncofed.metrics.paired import samples_of, summary_of
from oncofed.metrics.scores import Predictions, as_numbers, score
from oncofed.metrics.significance import paired_p

SCORES = (
    "sensitivity",
    "specificity",
    "auc",
    "balanced_accuracy",
    "f1",
    "average_precision",
    "loss",
    "brier",
)
N_FOR_THE_TRUTH = 200_000  # cancers


def drawn(random, cancers, views, auc):
    """Twice as many patients are well. Half of a logit's variance is the patient's own."""
    groups = np.arange(3 * cancers).repeat(views)
    labels, gap = (groups < cancers) * 1, np.sqrt(2) * ndtri(auc)
    noise = (random.normal(size=3 * cancers)[groups] + random.normal(size=len(groups))) / np.sqrt(2)
    logits = gap * (gap * (labels - 0.5) + noise)
    return Predictions(labels, expit(logits), (logits > 0) * 1, groups, 0 * labels)


def scores(random, setting, repeats):
    truth = as_numbers(score(drawn(random, N_FOR_THE_TRUTH, *setting[1:])))
    found = [intervals(drawn(random, *setting), seed) for seed in range(repeats)]
    return {name: covered(truth[name], [own[name] for own in found]) for name in SCORES}


def further(random, setting, repeats):
    """The truths are closed forms. The logits leave out the prior odds of one to two."""
    gap, rare = np.sqrt(2) * ndtri(setting[2]), 0.01
    hit, at_90 = ndtr(gap / 2), ndtr(gap - ndtri(0.9))
    truth = {
        "sensitivity at 90% specificity": at_90,
        "specificity at 90% sensitivity": at_90,
        "slope": 1,
        "intercept": -np.log(2),
        "NPV": 2 * hit / (2 * hit + 1 - hit),
        "PPV at 1%": rare * hit / (rare * hit + (1 - rare) * (1 - hit)),
        "NPV at 1%": (1 - rare) * hit / ((1 - rare) * hit + rare * (1 - hit)),
    }
    found = []
    for seed in range(repeats):
        test = drawn(random, *setting)
        points = [operating_point(test, f, 0.9, seed) for f in ("specificity", "sensitivity")]
        line, usual = calibration_line(test), scored(test, seed)
        values = predictive_values(usual, rare)
        ends = [own.interval for own in (*points, line.slope, line.intercept)]
        found.append([*ends, usual.intervals.npv, values.ppv.interval, values.npv.interval])
    columns = zip(truth.items(), zip(*found, strict=True), strict=True)
    return {name: covered(value, ends) for (name, value), ends in columns}


def tests(random, setting, repeats):
    """How often two equally good models, or two equally good methods in folds, count as a tie."""
    ties = {"AUC": [], "sensitivity": [], "methods in 5 folds": []}
    for _ in range(repeats):
        pair = drawn(random, *setting), drawn(random, *setting)
        for name in ("AUC", "sensitivity"):
            ties[name].append(paired_p(name.lower(), *pair) >= 0.05)
        one, other = (in_folds(random, pair[0], setting[2]) for _ in range(2))
        ties["methods in 5 folds"].append(summary_of(one - other).p >= 0.05)
    return {name: np.mean(own) for name, own in ties.items()}


def in_folds(random, like, auc):
    """Cross-validates the nearest class mean, on ten features of its own."""
    patients, labels, folds = like.groups, like.labels, like.groups % 5
    noise = random.normal(size=(patients.max() + 1, 10))[patients] + random.normal(
        size=(len(labels), 10)
    )
    features, logits = noise / np.sqrt(2) + ndtri(auc) * np.outer(labels, [0.45] * 10), 0.0 * labels
    for fold in range(5):
        others, cancers = (features[(folds != fold) & (labels == c)].mean(axis=0) for c in (0, 1))
        logits[folds == fold] = (features[folds == fold] - (others + cancers) / 2) @ (
            cancers - others
        )
    found = replace(like, probabilities=expit(logits), predicted=(logits > 0) * 1)
    return samples_of({0: found}, ["auc"], {0: folds})["auc"]


def covered(truth, ends):
    """Among the test sets that have an interval."""
    return np.mean([low <= truth <= high for low, high in filter(None, ends)])


def main():
    parts = {part.__name__: part for part in (scores, further, tests)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts, nargs="?", default="scores")
    parser.add_argument("--repeats", type=int, default=1000)
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    for number, setting in enumerate(product((10, 30), (1, 4), (0.75, 0.95))):
        shares = parts[arguments.part](random, setting, arguments.repeats)
        if not number:
            print("| Cancers | Views | AUC |", " | ".join(shares), "|")
        cells = [*map(str, setting), *(f"{share:.1%}" for share in shares.values())]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
