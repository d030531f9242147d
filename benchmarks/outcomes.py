"""Measures survival, grades, mutations and several outcomes at once. See docs/results.md.

    python benchmarks/outcomes.py DATA WORK scores|chance|time

DATA holds tcga-lung/ and tcga-kidney/. Runs resume, but `time` needs an idle machine.
"""

import argparse
import csv
import logging
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from quality import row_of

import oncofed
from oncofed.base.process import set_up_process

SEEDS = 21, 22, 23, 24, 25
SURVIVAL = {"time_column": "os_days", "event_column": "os_event"}
GRADE = {"label_column": "grade", "classes": "G1,G2,G3,G4", "ordered": True}
COVARIATES = {"covariate": ["stage:I,II,III,IV", "age:20..90"]}
GENES = "TP53", "EGFR", "KRAS", "STK11"
N_BY_CHANCE, N_TIMED = 100, 10  # outcomes
TIMED_FLAGS = [], ["--rounds", "0"], ["--rounds", "0", "--folds", "5"]
PRIVATE = {"epsilon": 3, "secure_aggregation": True}


def of_survival(run):
    by_fold = np.mean([fold["test"]["c_index"] for fold in run["folds"]])
    rivals = {name: rival["c_index"]["value"] for name, rival in run.get("rivals", {}).items()}
    return {"c-index": run["test"]["c_index"], "mean of folds": by_fold} | rivals


def of_gene(run):
    return {"AUC within sites": run.get("outcomes", {}).get("TP53", run)["within_site_auc"]}


def of_grade(run):
    return {"kappa": run["test"]["kappa"], "within sites": run["within_site_kappa"]}


QUESTIONS = {
    "Survival, CCRCC": ("tcga-kidney", "CCRCC", SURVIVAL | {"baselines": True}, of_survival),
    "Survival, PRCC": ("tcga-kidney", "PRCC", SURVIVAL | {"baselines": True}, of_survival),
    "With stage and age": ("tcga-kidney", "CCRCC", SURVIVAL | COVARIATES, of_survival),
    "TP53": ("tcga-lung", "LUAD", {"label_column": "TP53", "positive": "mutant"}, of_gene),
    "TP53 of four": ("tcga-lung", "LUAD", {"label_column": GENES, "positive": "mutant"}, of_gene),
    "Grade": ("tcga-kidney", "CCRCC", GRADE, of_grade),
}


def train(table, out, **settings):
    with patch("oncofed.api.draw_report"):
        return oncofed.train(
            table, out=out, recipe="robust", folds=5, rounds=0, threads=1, **settings
        )


def scores(data, work):
    print(row_of("Question", "Noise", "Score", *SEEDS, "Mean"))
    for number, (title, (name, subtype, question, read)) in enumerate(QUESTIONS.items()):
        for noise, settings in (("none", question), ("ε = 3", question | PRIVATE)):
            settings = settings | {"where": f"label={subtype}"}
            settings |= {"baselines": False} if noise != "none" else {}
            table, place = data / name / "outcomes.csv", f"{number}-{len(noise)}"
            runs = [read(train(table, work / f"{place}-{s}", seed=s, **settings)) for s in SEEDS]
            for score in runs[0]:
                values = [run[score] for run in runs]
                cells = (f"{value:.3f}" for value in (*values, np.mean(values)))
                print(row_of(title, noise, score, *cells), flush=True)


def with_chance_outcomes(table, path, count):
    """Adds outcomes that are drawn for each patient, at rates from 10% to 50%."""
    with table.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    random, rates = np.random.default_rng(0), np.linspace(0.1, 0.5, count)
    drawn = {row["patient"]: (random.random(count) < rates) * 1 for row in rows}
    columns = [f"c{number}" for number in range(count)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "patient", "site", "label", *columns])
        for row in rows:
            known = table.parent / row["path"], row["patient"], row["site"], row["label"]
            writer.writerow([*known, *drawn[row["patient"]]])
    return path, columns


def chance(data, work):
    table, columns = with_chance_outcomes(
        data / "tcga-lung/labels.csv", work / "chance.csv", N_BY_CHANCE
    )
    run = train(table, work / "chance", label_column=columns, where="label=LUAD")
    ps, qs = (np.array([one[key] for one in run["significance"].values()]) for key in "pq")
    lows = np.array([one["intervals"]["auc"][0] for one in run["outcomes"].values()])
    print(f"Of {len(ps)} outcomes of pure chance, {(qs <= 0.05).sum()} were found.")
    print(f"{(ps < 0.05).sum()} had p < 0.05, and {(ps < 0.2).sum()} had p < 0.2.")
    print(f"{(lows > 0.5).sum()} had an AUC whose own interval lay above 0.5.")


def times(data, work):
    """Times whole commands, each from an empty cache."""
    table, columns = with_chance_outcomes(
        data / "tcga-lung/labels.csv", work / "timed.csv", N_TIMED
    )
    print(row_of("Flags", "One outcome", "Ten", "Ratio"))
    for flags in TIMED_FLAGS:
        seconds = []
        for chosen in (columns[-1:], columns):
            shutil.rmtree(place := work / "timed", ignore_errors=True)
            words = [word for column in chosen for word in ("--label-column", column)]
            command = [sys.executable, "-m", "oncofed", "train", table, "--out", place / "run"]
            environment = os.environ | {"ONCOFED_CACHE": str(place / "cache")}
            started = time.perf_counter()
            subprocess.run(
                [*command, "--recipe", "robust", *words, *flags],
                env=environment,
                capture_output=True,
                check=True,
            )
            seconds.append(time.perf_counter() - started)
        cells = *(f"{s:.0f} s" for s in seconds), f"{seconds[1] / seconds[0]:.1f}"
        print(row_of(" ".join(flags), *cells), flush=True)


def main():
    parts = {"scores": scores, "chance": chance, "time": times}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("what", choices=parts)
    arguments = parser.parse_args()
    set_up_process()
    logging.getLogger("oncofed").setLevel(logging.ERROR)
    parts[arguments.what](arguments.data.absolute(), arguments.work.absolute())


if __name__ == "__main__":
    main()
