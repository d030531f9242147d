"""Compares the five methods across real hospitals, beside training alone and pooling. It resumes.

    python benchmarks/hospitals.py DATA WORK lung|skin|skin-tuned

DATA holds tcga-lung/ and skin/. The score is the AUC within sites, which no model can raise by
recognising the site. See docs/results.md.
"""

import argparse
from pathlib import Path

from quality import row_of

import oncofed
from oncofed.base.process import log_to_stderr, set_up_process
from oncofed.metrics.paired import samples_of, summary_of
from oncofed.metrics.scores import scores_within_sites
from oncofed.report.table import Estimate
from oncofed.runs.predictions import read_predictions

SEEDS = 3
FINE_TUNED = {"image_size": "64x48", "rounds": 5, "patience": 0}
STUDIES = {
    "lung": ("tcga-lung/labels.csv", {"positive": "LUSC", "folds": 5}),
    "skin": ("skin", {"recipe": "auto"}),
    "skin-tuned": ("skin", FINE_TUNED),
}


def sample_of(runs, table):
    """Resamples a table of predictions. runs: each seed's folder."""
    stored = {seed: read_predictions(run / table) for seed, run in runs.items()}
    folds = {seed: one.folds for seed, one in stored.items() if one.folds.any()}
    predictions = {seed: one.predictions for seed, one in stored.items()}
    return samples_of(predictions, ["auc"], folds, scores_within_sites)["auc"]


def in_words(sample, comparisons=1, signed=False):
    summary = summary_of(sample, comparisons)
    return Estimate(summary.mean, summary.interval, signed).text()


def compare_methods(data, out, **settings):
    oncofed.compare(data, out=out, method="fedavg", baselines=True, **settings)
    runs, kept = {}, {}
    for row in oncofed.compare(data, out=out, **settings)["results"]:
        runs.setdefault(row["method"], {})[row["seed"]] = out / row["folder"]
        kept.setdefault(row["method"], []).append(str(row["selected_round"]))
    samples = {method: sample_of(folders, "predictions.csv") for method, folders in runs.items()}
    for name in ("alone", "pooled"):
        samples[name] = sample_of(runs["fedavg"], f"other-predictions/{name}.csv")
    print(row_of("Trained by", "AUC within sites", "Less FedAvg's", "Rounds kept"))
    for name, sample in samples.items():
        gap = in_words(sample - samples["fedavg"], len(samples) - 1, signed=True)
        cells = in_words(sample), gap * (name != "fedavg"), " ".join(kept.get(name, []))
        print(row_of(name, *cells))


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
    table, settings = STUDIES[arguments.what]
    out = arguments.work.absolute() / arguments.what
    compare_methods(arguments.data / table, out, seeds=SEEDS, threads=arguments.threads, **settings)


if __name__ == "__main__":
    main()
