"""Measures how good the models are. Every run is resumable, and finished ones are reused.

    python benchmarks/quality.py DATA WORK heads|tuning     ablations, which see no holdout
    python benchmarks/quality.py DATA WORK colon|transfer|mammography     the holdouts

DATA holds colon/, colon-tiles.csv, ovarian/ and cbis-ddsm/. See docs/results.md.
"""

import argparse
import json
from pathlib import Path

import holdouts
import numpy as np

import oncofed
from oncofed.cli.main import keep_freed_memory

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
TUNING = {
    "lr 1e-4": {"lr": 1e-4},
    "lr 3e-5": {"lr": 3e-5},
}


class Bench:
    def __init__(self, data, work, threads):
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
        for model in (run / "model.safetensors", run / "last-round.safetensors"):
            out = run / f"holdout-{model.stem}"
            if (out / "metrics.json").exists():
                scores.append(json.loads((out / "metrics.json").read_text()))
            elif model.exists():
                scores.append(oncofed.evaluate(model, test, out, threads=self.threads))
        return scores[0], scores[-1]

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
    arguments = parser.parse_args()
    keep_freed_memory()
    bench = Bench(arguments.data, arguments.work, arguments.threads)
    if arguments.what == "heads":
        bench.ablation(HEADS, FOLDS)
    elif arguments.what == "tuning":
        common = {"image_size": 112, "rounds": 3, "keep": "last"}
        bench.ablation({title: common | row for title, row in TUNING.items()}, FOLDS[:1])
    else:
        getattr(bench, arguments.what)()


if __name__ == "__main__":
    main()
