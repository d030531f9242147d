"""Measures how many patients a private study needs, as a multiple of the noise in a total.

    python benchmarks/sample_size.py DATA

DATA holds tcga-lung/. `runs/protections/sample_size.py` takes its limits from this.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from oncofed.algorithms.heads import private_head
from oncofed.metrics import noisy
from oncofed.metrics.decision import Decision
from oncofed.models.signature import PLAIN
from oncofed.privacy.budget import Budget
from oncofed.privacy.keystream import Keystream
from oncofed.privacy.noise import noised

BUDGET, SITES, TRIALS = Budget(3, 1e-5, 0, solves_head=True), 3, 100
RATIOS = 5, 10, 15, 20, 40
GAP = 1.81  # between two normal classes whose AUC is 0.9


def noise(purpose):
    """In a total over sites that each add all of their own."""
    return BUDGET.noise_std(purpose) * SITES**0.5


def auc_of_a_model(features, labels, ratio, trial):
    """Solves the private head on so many patients of each class, and scores it on the others."""
    random, source = np.random.default_rng(trial), Keystream.seeded(trial)
    each = round(ratio * noise("both"))
    rows = np.concatenate([random.choice(np.flatnonzero(labels == n), each, False) for n in (0, 1)])
    batch = [(torch.tensor(labels[rows]), torch.ones(len(rows)).double(), features[rows])]
    directions = private_head.directions(batch, features.shape[1], 2)
    head = private_head.PrivateHead(noised(directions, noise("directions"), source))
    contrasts = private_head.contrasts(batch, head.shrinkage_axes, head.rates)
    solver = PLAIN.head_solver
    weights, _ = head.solve(noised(contrasts, noise("both"), source), noise("both")).head(solver)
    others = np.setdiff1d(np.arange(len(labels)), rows)
    return roc_auc_score(labels[others], features[others] @ (weights[1] - weights[0]))


def is_told_from_chance(ratio, trial):
    """Whether the noisy test's interval of a true AUC of 0.9 lies above 0.5."""
    random = np.random.default_rng(trial)
    labels = np.repeat([0, 1], round(ratio * noise("scores")))
    logits = GAP * (random.normal(size=len(labels)) + GAP * (labels - 0.5))
    predictions = noisy.predictions_of(logits, labels, np.arange(len(labels)), Decision())
    clean = noisy.counted(predictions, np.ones(len(labels)), Decision(), noisy.COARSE)
    total = {n: own + random.normal(0, noise("scores"), own.shape) for n, own in clean.items()}
    interval = noisy.scored(total, noise("scores"), 0, trial)[0].intervals.auc
    return bool(interval and interval[0] > 0.5)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    lung = parser.parse_args().data / "tcga-lung"
    with (lung / "labels.csv").open(newline="", encoding="utf-8") as file:
        rows = {row["patient"]: row for row in csv.DictReader(file)}.values()
    bags = (torch.load(lung / row["path"], weights_only=True) for row in rows)
    features = torch.stack([bag.double().mean(dim=0) for bag in bags])
    labels = np.array([int(row["label"] == "LUSC") for row in rows])
    print("Ratio | Mean AUC of the model | Tests that tell an AUC of 0.9 from chance")
    for ratio in RATIOS:
        auc = np.mean([auc_of_a_model(features, labels, ratio, n) for n in range(TRIALS)])
        told = np.mean([is_told_from_chance(ratio, n) for n in range(TRIALS)])
        print(f"{ratio} | {auc:.2f} | {told:.0%}", flush=True)


if __name__ == "__main__":
    main()
