"""Measures how good the models are. Every run is resumable, and finished ones are reused.

    python benchmarks/quality.py DATA WORK heads|rounds|tuning|weights     ablations, on no holdout
    python benchmarks/quality.py DATA WORK folds     each query cross-validated, on all its images

DATA holds colon/, colon-tiles.csv, ovarian/ and cbis-ddsm/. See docs/results.md.
"""

import argparse
import json
from importlib.resources import files
from itertools import chain
from pathlib import Path

import holdouts
import numpy as np
from scipy.stats import sem

import oncofed
from oncofed.base.files import digest_of
from oncofed.base.process import set_up_process

# In an ablation, each seed has a fold of its own.
SEEDS = {"heads": range(12), "rounds": range(6), "tuning": range(1), "weights": range(6)}
UNLIKE_SITES = {"sites": 4, "label_skew": 2, "size_skew": 5}
GROUPED = {"find_copies": False}  # where a fold's table names every tile or patient
PRESETS = files("oncofed") / "presets"
HISTOPATHOLOGY = {"config": PRESETS / "histopathology.toml"}
HEADS = {
    f"{pooling}, {size} px": {"pooling": pooling, "image_size": size, "rounds": 0}
    for pooling, size in [
        ("multiscale", 112),
        ("multiscale", 160),
        ("multiscale", 224),
        ("last", 160),
    ]
} | {"histopathology": HISTOPATHOLOGY}
BASE = {"frozen_stages": 2}
TUNING = {
    "round 0 only": BASE | {"rounds": 0},
    "base": BASE,
    "lr 3e-5": BASE | {"lr": 3e-5},
    "3 frozen stages": {"frozen_stages": 3},
    "shared BatchNorm, lr 3e-4": BASE | {"batchnorm": "shared", "lr": 3e-4},
    "plain loss": BASE | {"loss": "plain"},
    "SCAFFOLD": BASE | {"method": "scaffold"},
    "FedDyn": BASE | {"method": "feddyn"},
    "paper recipe": {"recipe": "paper"},
}
ROUNDS = {"rounds 0": {"rounds": 0}, "defaults": {}, "lr 4e-4": {"lr": 4e-4}}
SHOWN = {
    "Colon": ("auc", "sensitivity", "specificity"),
    "Transfer": ("auc", "weighted_f1"),
    "Mammograms": ("auc",),
}


class Bench:
    recipe = "robust"

    def __init__(self, data, work, threads, seeds):
        self.seeds = seeds
        self.data, self.work, self.threads = data.absolute(), work.absolute(), threads

    def train(self, name, tables, **settings):
        run = self.work / name.replace(" ", "-").replace(",", "")
        settings = {"recipe": self.recipe, "threads": self.threads} | settings
        return run, oncofed.train(tables, out=run, **settings)

    def table(self, name, rows, held_out=None):
        return holdouts.write(self.work / "tables" / f"{name}.csv", rows, held_out)

    def rare_colon(self, name, training, test, **settings):
        """Five distorted sites at 4% cancer. Scores of the kept and of the last round."""
        training = self.table(f"{test.stem}-training", holdouts.one_cancer_image_a_tile(training))
        run, metrics = self.train(name, training, scenario="distorted", **settings)
        return metrics, *self.evaluate(run, test, settings.get("find_copies", True))

    def evaluate(self, run, test, find_copies=True):
        scores = []
        for model in filter(
            Path.exists, (run / "model.safetensors", run / "last-round.safetensors")
        ):
            out = self.work / "scores" / f"{test.stem}-{digest_of(model)[:16]}"
            if not (out / "metrics.json").exists():
                oncofed.evaluate(model, test, out, threads=self.threads, find_copies=find_copies)
            scores.append(json.loads((out / "metrics.json").read_text()))
        return scores[0], scores[-1]

    def folds(self):
        rare = holdouts.one_cancer_image_a_tile([*chain(*holdouts.colon(self.data))])
        tissues = [self.data / "ovarian", self.data / "colon"]
        two_cancers = {"match_sizes": True, **UNLIKE_SITES}
        films = {"config": PRESETS / "mammography.toml", "sites": 5}
        queries = {
            "two cancers, histopathology": (tissues, HISTOPATHOLOGY | two_cancers),
            "two cancers, round 0": (tissues, {"rounds": 0} | two_cancers),
            "rare colon": (self.table("rare-colon", rare), {"scenario": "distorted", "rounds": 0}),
            "mammography": (self.data / "cbis-ddsm", films),
        }
        scores = ("auc", "sensitivity", "specificity", "weighted_f1")
        print(row_of("Task", "Cancers", "Images", *scores))
        for title, (data, settings) in queries.items():
            _, found = self.train(f"folds {title}", data, folds=5, **settings)
            test, cells = found["test"], (with_interval(found, name) for name in scores)
            print(row_of(title, test["tp"] + test["fn"], test["images"], *cells), flush=True)

    def heads(self):
        self.ablation(HEADS, ("Colon", "Transfer", "Mammograms"))

    def rounds(self):
        self.ablation(ROUNDS, ("Transfer",))

    def tuning(self):
        common = {"image_size": 112, "rounds": 3, "keep": "last"}
        rows = {title: common | row for title, row in TUNING.items()}
        self.ablation(rows, ("Colon", "Transfer"))

    def weights(self):
        """Does fine-tuning gain more from torchvision's weights than from timm's?"""
        scores = SHOWN["Transfer"]
        print(
            row_of("Weights", *(f"{s}, {w}" for s in scores for w in ("round 0", "kept", "gain")))
        )
        for weights in ("imagenet", "torchvision"):
            before, after = (
                [
                    self.fold_of_transfer(
                        f"weights {weights} {rounds} {fold}",
                        fold,
                        {"weights": weights, "image_size": 112, "rounds": rounds},
                    )
                    for fold in self.seeds
                ]
                for rounds in (0, 5)
            )
            cells = []
            for score in scores:
                pairs = zip(after, before, strict=True)
                gains = [new["test"][score] - old["test"][score] for new, old in pairs]
                cells += [mean(before, score), mean(after, score)]
                cells.append(f"{np.mean(gains):+.3f} ± {sem(gains):.3f}")
            print(row_of(weights, *cells), flush=True)

    def ablation(self, rows, queries):
        """Cross-validation on what is left beside the holdouts."""
        print(
            row_of("Setting", *(f"{query} {score}" for query in queries for score in SHOWN[query]))
        )
        for title, settings in rows.items():
            cells = []
            for query in queries:
                run = getattr(self, f"fold_of_{query.lower()}")
                found = [
                    run(f"{query} {title} {fold}".lower(), fold, settings) for fold in self.seeds
                ]
                cells += [mean(found, score) for score in SHOWN[query]]
            print(row_of(title, *cells), flush=True)

    def fold_of_colon(self, name, fold, settings):
        rest, _ = holdouts.colon(self.data)
        held = holdouts.fold(rest, fold)
        test = self.table(f"colon-{fold}", [row for row in rest if row[2] in held])
        training = [row for row in rest if row[2] not in held]
        return self.rare_colon(name, training, test, seed=fold, **GROUPED, **settings)[2]

    def fold_of_transfer(self, name, fold, settings):
        tables = [
            self.table(f"transfer-{part}-{fold}", rest, holdouts.fold(rest, fold))
            for part, (rest, _) in holdouts.transfer(self.data, self.work).items()
        ]
        return self.train(name, tables, seed=fold, **UNLIKE_SITES, **settings)[1]

    def fold_of_mammograms(self, name, fold, settings):
        rest, _ = holdouts.cbis(self.data)
        table = self.table(f"cbis-{fold}", rest, holdouts.fold(rest, fold))
        _, found = self.train(
            name, table, seed=fold, sites=5, crop_breast=True, **GROUPED, **settings
        )
        return found


def mean(runs, score):
    return f"{np.mean([run['test'][score] for run in runs]):.3f}"


def with_interval(run, score):
    low, high = run["intervals"][score]
    return f"{run['test'][score]:.3f} ({low:.3f}–{high:.3f})"


def row_of(*cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("what", choices=(*SEEDS, "folds"))
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seeds", type=int, nargs="+")
    arguments = parser.parse_args()
    set_up_process()
    seeds = arguments.seeds or SEEDS.get(arguments.what)
    getattr(Bench(arguments.data, arguments.work, arguments.threads, seeds), arguments.what)()


if __name__ == "__main__":
    main()
