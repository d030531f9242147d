"""Measures how good the models are. Every run is resumable, and finished ones are reused.

    python benchmarks/quality.py DATA WORK heads|tuning     ablations, which see no holdout
    python benchmarks/quality.py DATA WORK colon|transfer|mammography     the holdouts

DATA holds colon/, colon-tiles.csv, ovarian/ and cbis-ddsm/. See docs/results.md.
"""

import argparse
import json
from importlib.resources import files
from pathlib import Path

import holdouts
import numpy as np

import oncofed
from oncofed.files import digest_of
from oncofed.process import set_up_process

METHODS = ("fedavg", "fedprox", "fednova", "feddyn", "scaffold")
SEEDS = FOLDS = (0, 1, 2)
UNLIKE_SITES = {"sites": 4, "label_skew": 2, "size_skew": 5}
HEADS = {
    f"{pooling}, {size} px": {"pooling": pooling, "image_size": size, "rounds": 0}
    for pooling, size in [
        ("multiscale", 112),
        ("multiscale", 160),
        ("multiscale", 224),
        ("last", 160),
    ]
}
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
PRESETS = files("oncofed") / "presets"


class Bench:
    def __init__(self, data, work, threads, seeds):
        self.seeds = seeds
        self.data, self.work, self.threads = data.absolute(), work.absolute(), threads

    def train(self, name, tables, **settings):
        run = self.work / name.replace(" ", "-").replace(",", "")
        return run, oncofed.train(tables, out=run, threads=self.threads, **settings)

    def table(self, name, rows, held_out=None):
        return holdouts.write(self.work / "tables" / f"{name}.csv", rows, held_out)

    def rare_colon(self, name, training, test, **settings):
        """Five distorted sites at 4% cancer. Scores of the kept and of the last round."""
        training = self.table(f"{test.stem}-training", holdouts.one_cancer_image_a_tile(training))
        run, metrics = self.train(name, training, scenario="distorted", **settings)
        return metrics, *self.evaluate(run, test)

    def evaluate(self, run, test):
        scores = []
        for model in filter(
            Path.exists, (run / "model.safetensors", run / "last-round.safetensors")
        ):
            out = self.work / "scores" / f"{test.stem}-{digest_of(model)[:16]}"
            if not (out / "metrics.json").exists():
                oncofed.evaluate(model, test, out, threads=self.threads)
            scores.append(json.loads((out / "metrics.json").read_text()))
        return scores[0], scores[-1]

    def colon(self):
        rest, reserve = holdouts.colon(self.data)
        test, scores = self.table("reserve", reserve), ("sensitivity", "specificity", "auc")
        print(row_of("Method", "Seed", "Round", *scores))
        for seed in self.seeds:
            results = {
                method: self.rare_colon(
                    f"holdout colon {method} {seed}", rest, test, method=method, rounds=3, seed=seed
                )
                for method in METHODS
            }
            splits = (
                self.work / f"holdout-colon-fedavg-{seed}/splits.csv"
            )  # the same images, undistorted
            run, metrics = self.train(
                f"holdout colon pooled {seed}", splits, site_column="none", rounds=3, seed=seed
            )
            results["pooled"] = (metrics, *self.evaluate(run, test))
            for method, (metrics, kept, last) in results.items():
                for round, found in ((f"kept ({metrics['selected_round']})", kept), ("last", last)):
                    print(
                        row_of(method, seed, round, *(with_interval(found, s) for s in scores)),
                        flush=True,
                    )

    def transfer(self):
        tables = [
            self.table(f"holdout-{name}", rest + held, set(holdouts.groups(held)))
            for name, (rest, held) in holdouts.transfer(self.data, self.work).items()
        ]
        for title, settings in {
            "histopathology": {"config": PRESETS / "histopathology.toml"},
            "defaults, round 0": {"rounds": 0},
            "defaults": {},
        }.items():
            self.on_holdout(f"transfer {title}", tables, "weighted_f1", **settings, **UNLIKE_SITES)

    def mammography(self):
        rest, held = holdouts.cbis(self.data)
        table = self.table("holdout-cbis", rest + held, set(holdouts.groups(held)))
        self.on_holdout(
            "mammography", table, "balanced_accuracy", config=PRESETS / "mammography.toml", sites=5
        )

    def on_holdout(self, title, tables, score, **settings):
        print(row_of(title, "Round", "auc", score, "Seconds"))
        for seed in self.seeds:
            _, found = self.train(f"holdout {title} {seed}", tables, seed=seed, **settings)
            cells = (with_interval(found, name) for name in ("auc", score))
            print(
                row_of(f"seed {seed}", found["selected_round"], *cells, round(found["seconds"])),
                flush=True,
            )

    def ablation(self, rows, folds):
        """Cross-validation on what is left beside the holdouts."""
        colon, _ = holdouts.colon(self.data)
        both = {name: rest for name, (rest, _) in holdouts.transfer(self.data, self.work).items()}
        print("| Setting | Colon AUC | Sensitivity | Specificity | Transfer AUC | Weighted F1 |")
        for title, settings in rows.items():
            rare, mixed = [], []
            for fold in folds:
                held = holdouts.fold(colon, fold)
                test = self.table(f"colon-{fold}", [row for row in colon if row[2] in held])
                rest = [row for row in colon if row[2] not in held]
                rare.append(
                    self.rare_colon(f"colon {title} {fold}", rest, test, seed=fold, **settings)[2]
                )
                tables = [
                    self.table(f"transfer-{name}-{fold}", part, holdouts.fold(part, fold))
                    for name, part in both.items()
                ]
                name = f"transfer {title} {fold}"
                mixed.append(self.train(name, tables, seed=fold, **UNLIKE_SITES, **settings)[1])
            cells = [mean(rare, score) for score in ("auc", "sensitivity", "specificity")]
            print(row_of(title, *cells, mean(mixed, "auc"), mean(mixed, "weighted_f1")), flush=True)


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
    parser.add_argument("what", choices=("heads", "tuning", "colon", "transfer", "mammography"))
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    set_up_process()
    bench = Bench(arguments.data, arguments.work, arguments.threads, arguments.seeds)
    if arguments.what == "heads":
        bench.ablation(HEADS, FOLDS)
    elif arguments.what == "tuning":
        common = {"image_size": 112, "rounds": 3, "keep": "last"}
        bench.ablation({title: common | row for title, row in TUNING.items()}, FOLDS[:1])
    else:
        getattr(bench, arguments.what)()


if __name__ == "__main__":
    main()
