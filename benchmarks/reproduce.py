"""Runs the two published studies at a named budget. Every run is resumable.

    python benchmarks/reproduce.py DATA WORK laptop|gpu|full [PART...]

DATA holds ovarian/, colon/, cbis-ddsm/, mias/, inbreast/ and rsna/. Each part prints its figures
beside the published ones, and leaves its report in WORK/BUDGET/PART. See docs/studies.md.
"""

import argparse
import csv
import re
import tomllib
from importlib.resources import files
from pathlib import Path

import tomli_w
from quality import row_of

import oncofed
from oncofed.base.files import write_csv, write_text
from oncofed.base.process import log_to_stderr, set_up_process
from oncofed.report.compare.tables import published

PACKAGE = files("oncofed")
TISSUES, FILMS = ("ovarian", "colon"), ("cbis-ddsm", "mias", "inbreast", "rsna")
SCENARIOS = ("balanced", "label-skew", "multi-source", "rare-cancer", "distorted")
PRINTED = ["fedavg", "fedprox", "fednova-printed", "feddyn-printed", "scaffold-printed"]
# With no search, the federation trains on all of the study's 80%.
GIVEN = {"optima": "published", "validation_share": 0}
# What each part changes in its study's preset.
FULL = {
    "cells": GIVEN,
    "schemes": GIVEN | {"split_by_image": False},
    "search": {"transfer": False},
    "balanced": {"scenarios": ["balanced"]},
    "skewed": {"scenarios": list(SCENARIOS[1:4])},
    "distorted": {
        "scenarios": ["distorted"],
        "methods": [*PRINTED, "fednova", "feddyn", "scaffold"],
    },
}
# What a smaller budget changes on top. It leaves out the parts that it does not name.
SMALL_TISSUES = {"models": ["resnet18"], "image_size": 112}
SMALL_FILMS = {"weights": "imagenet", "image_size": 64, "seeds": 1}
# Sites keep their distortions. With more on top, they do not fit their few cancers in time.
UNAUGMENTED = {"rotation": 0, "flips": "none", "zoom": 0, "contrast": 0}
BUDGETS = {
    "full": {part: {} for part in FULL},
    "gpu": {
        "cells": {"models": ["resnet18", "resnet34", "resnet50"], "seeds": 1},
        "schemes": {"models": ["resnet18"]},
        "search": {"models": ["resnet18"]},
        "balanced": {"weights": "imagenet", "methods": ["fedavg"], "seeds": 1},
    },
    "laptop": {
        "cells": {"only": ("resnet18", "combined"), "head": "random", "seeds": 1},
        "schemes": SMALL_TISSUES | {"local_epochs": 4},
        "search": SMALL_TISSUES | {"trials": 15, "sampler": "optuna"},
        "balanced": SMALL_FILMS | {"methods": ["fedavg"], "rounds": 50, "local_epochs": 2},
        "distorted": SMALL_FILMS | UNAUGMENTED | {"shrink": 8, "rounds": 3, "local_epochs": 25},
    },
}


def transfer(data, out, only=None, **settings):
    """only: the one published model and scheme to run."""
    if only:
        (row,) = (r for r in published("transfer") if (r["model"], r["scheme"]) == only)
        table, columns = out.with_suffix(".csv"), list(row)[:5]
        write_csv(table, columns, [[row[column] for column in columns]])
        settings |= {"optima": table, "model": row["model"]}
    tissues = [data / name for name in TISSUES]
    found = oncofed.tune(tissues, out=out, config=PACKAGE / "presets/transfer.toml", **settings)
    for name in ("published", "scores", "combined") if found["results"] else ("optima",):
        show(out / "tables" / f"{name}.csv")


def aggregation(data, out, shrink=1, **settings):
    """shrink: how many times fewer images each site has than the study's."""
    config = PACKAGE / "presets/aggregation.toml"
    if shrink > 1:
        config = shrunk(config, settings["scenarios"], shrink, out.with_suffix(".toml"))
    names = FILMS[:1] if settings["scenarios"] == ["balanced"] else FILMS
    found = oncofed.compare([data / name for name in names], out=out, config=config, **settings)
    theirs = {(SCENARIOS[int(r["scenario"]) - 1], r["method"]): r for r in published("aggregation")}
    kinds = ("Published", "Inflated", "Held out")
    scores = [f"{kind} {score}" for score in ("accuracy", "cancers found") for kind in kinds]
    print(row_of("Scenario", "Method", "Seed", *scores, "Inflated AUC", "Held out AUC"))
    for run in found["results"]:
        names = run["scenario"], run["method"], run["seed"]
        if run["problem"]:
            print(row_of(*names, run["problem"]))
            continue
        printed = theirs[run["scenario"], run["method"].removesuffix("-printed")]
        matrices = [
            {cell: int(row[kind + cell]) for cell in ("tn", "fp", "fn", "tp")}
            for row, kind in ((printed, ""), (run, "inflated_"), (run, ""))
        ]
        accuracies = (f"{(m['tp'] + m['tn']) / sum(m.values()):.3f}" for m in matrices)
        cancers = (f"{m['tp']} of {m['tp'] + m['fn']}" for m in matrices)
        aucs = (f"{run[name]:.3f}" for name in ("inflated_auc", "auc"))
        print(row_of(*names, *accuracies, *cancers, *aucs))


def shrunk(preset, scenarios, times, path):
    """Writes the preset with smaller sites in these scenarios."""
    study = tomllib.loads(preset.read_text("utf-8"))
    plans = tomllib.loads((PACKAGE / "data/splits/scenarios.toml").read_text("utf-8"))
    for name in scenarios:
        study["custom_scenarios"].setdefault(name, {})["sites"] = [
            site | {label: -(-site[label] // times) for label in ("benign", "cancer")}
            for site in plans[name]["sites"]
        ]
    write_text(path, tomli_w.dumps(study))
    return path


def rounded(cell):
    return f"{float(cell):.3g}" if re.fullmatch(r"-?\d\.\d{5,}(e-\d+)?", cell) else cell


def show(table):
    if table.exists():
        with table.open(newline="", encoding="utf-8-sig") as file:
            print(*(row_of(*map(rounded, cells)) for cells in csv.reader(file)), "", sep="\n")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("budget", choices=BUDGETS)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(FULL)}; all unless given")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    budget = BUDGETS[arguments.budget]
    if unknown := set(arguments.parts) - budget.keys():
        parser.error(f"{', '.join(unknown)}: this budget's parts are {', '.join(budget)}")
    set_up_process()
    log_to_stderr()
    for part in arguments.parts or budget:
        study = aggregation if "scenarios" in FULL[part] else transfer
        out = arguments.work.absolute() / arguments.budget / part
        settings = FULL[part] | budget[part]
        print(f"\n{part}", flush=True)
        try:
            study(arguments.data, out, threads=arguments.threads, jobs=arguments.jobs, **settings)
        except oncofed.OncofedError as error:
            raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
