"""Compares the five methods, and the schemes of tuning, across real hospitals. It resumes.

    python benchmarks/hospitals.py DATA WORK lung|skin|skin-tuned|lung-schemes|skin-schemes

DATA holds tcga-lung/ and skin/. The score is the AUC within sites, which no model can raise by
recognising the site. See docs/results.md.
"""

import argparse
from pathlib import Path

from quality import row_of

import oncofed
from oncofed.base.files import rows_in, safe_name, write_csv
from oncofed.base.grouping import gather
from oncofed.base.process import log_to_stderr, set_up_process
from oncofed.experiments.contest import gap_between, mean_scores
from oncofed.metrics.paired import samples_of
from oncofed.metrics.scores import scores_within_sites
from oncofed.report.table import Estimate
from oncofed.runs.predictions import read_predictions

SEEDS, TRIALS, TUNING_SITES = 3, 12, 4
LUNG = "tcga-lung/labels.csv"
# Testing on most of the patients makes the rounds quicker, and the intervals narrower.
FINE_TUNED = {"image_size": "64x48", "rounds": 4, "patience": 0, "test_share": 0.6}
# A solved head leaves tuning nothing to do, so here the rounds learn it from the start.
HEAD_BY_ROUNDS = {"recipe": "robust", "model": "facebook/dinov2-small", "image_size": "168x126"}
HEAD_BY_ROUNDS |= {"pooling": "depths", "frozen_stages": "all", "head": "random"}
HEAD_BY_ROUNDS |= {"rounds": 10, "patience": 0}
COLUMNS = "path", "label", "site", "split", "patient"


def sample_of(runs, table="predictions.csv"):
    """Resamples a table of predictions. runs: each seed's folder."""
    stored = {seed: read_predictions(run / table) for seed, run in runs.items()}
    folds = {seed: one.folds for seed, one in stored.items() if one.folds.any()}
    predictions = {seed: one.predictions for seed, one in stored.items()}
    return samples_of(predictions, ["auc"], folds, scores_within_sites)["auc"]


def in_words(summary, signed=False):
    return Estimate(summary.mean, summary.interval, signed).text()


def folders_of(rows, out):
    return {row["seed"]: out / row["folder"] for row in rows}


def show(arms, out, usual, others):
    """Prints each arm beside the usual one. arms: rows of results; others: further samples."""
    samples = {name: sample_of(folders_of(rows, out)) for name, rows in arms.items()} | others
    print(row_of("", "AUC within sites", f"Less {usual}", "Rounds kept"))
    for name, score in mean_scores(samples).items():
        gap = in_words(gap_between(samples[name], samples[usual], len(samples) - 1), signed=True)
        kept = " ".join(str(row["selected_round"]) for row in arms.get(name, []))
        print(row_of(name, in_words(score), gap * (name != usual), kept))


def compare_methods(data, out, **settings):
    """Sets the five methods beside each site alone, and beside all data pooled."""
    settings |= {"seeds": SEEDS}
    oncofed.compare(data, out=out, method="fedavg", baselines=True, **settings)
    arms = gather(oncofed.compare(data, out=out, **settings)["results"], lambda row: row["method"])
    fedavg = folders_of(arms["fedavg"], out)
    baselines = {n: sample_of(fedavg, f"other-predictions/{n}.csv") for n in ("alone", "pooled")}
    show(arms, out, "fedavg", baselines)


def write_tables(data, out, **settings):
    """Splits the data once. Returns a table of all sites, and one for each site that will tune.

    Those are the largest sites that have both classes in training and in validation.
    """
    oncofed.train(data, out=out / "split", **settings | {"head": "closed-form", "rounds": 0})
    rows = [row | {"patient": row["group"]} for row in rows_in(out / "split" / "splits.csv")]

    def table(name, rows):
        write_csv(
            path := out / f"{safe_name(name)}.csv", COLUMNS, [map(r.get, COLUMNS) for r in rows]
        )
        return path

    def can_tune(rows):
        return len({(row["split"], row["label"]) for row in rows if row["split"] != "test"}) == 4

    sites = filter(can_tune, gather(rows, lambda row: row["site"]).values())
    largest = sorted(sites, key=len, reverse=True)[:TUNING_SITES]
    return table("all", rows), [table(rows[0]["site"].lower(), rows) for rows in largest]


def compare_schemes(data, out, positive=None, **settings):
    """Each hospital tunes on its own patients. Every scheme then trains the whole federation."""
    whole, hospitals = write_tables(data, out, positive=positive, **settings)
    oncofed.tune(hospitals, out=out / "search", trials=TRIALS, transfer=False, **settings)
    optima, out = out / "search" / "schemes.csv", out / "federations"
    rows = oncofed.tune(whole, out=out, optima=optima, seeds=SEEDS, **settings)["results"]
    show(gather(rows, lambda row: row["scheme"]), out, "default", {})


STUDIES = {
    "lung": (compare_methods, LUNG, {"positive": "LUSC", "folds": 5}),
    "skin": (compare_methods, "skin", {"recipe": "auto"}),
    "skin-tuned": (compare_methods, "skin", FINE_TUNED),
    "lung-schemes": (compare_schemes, LUNG, {"positive": "LUSC"}),
    "skin-schemes": (compare_schemes, "skin", HEAD_BY_ROUNDS),
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("what", choices=STUDIES)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    set_up_process()
    log_to_stderr()
    compare, table, settings = STUDIES[arguments.what]
    out = arguments.work.absolute() / arguments.what
    compare(arguments.data / table, out, threads=arguments.threads, **settings)


if __name__ == "__main__":
    main()
