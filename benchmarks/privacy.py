"""Measures what secure aggregation and differential privacy cost in AUC. It resumes.

    python benchmarks/privacy.py DATA WORK masks|slides|images|rounds

DATA holds skin/, cbis-ddsm/, tcga-lung/ and tcga-kidney/. See docs/results.md.
"""

import argparse
from pathlib import Path
from statistics import fmean

from quality import Bench, row_of

from oncofed.base.process import set_up_process

FOLDS = {"folds": 5, "report_images": False}
SHARED = {"secure_aggregation": True}
BY_DEFAULT = {"recipe": "auto", "personal_heads": False}
TASKS = {
    "lung": ("tcga-lung/labels.csv", {"classes": "all"}),
    "lung as cancer or not": ("tcga-lung/labels.csv", {"positive": "LUAD", "negative": "LUSC"}),
    "kidney": ("tcga-kidney/labels.csv", {"classes": "all"}),
    "skin": ("skin", {}),
    "skin by default": ("skin", BY_DEFAULT),
    "films": ("cbis-ddsm", BY_DEFAULT | {"sites": 5}),
}


class Privacy(Bench):
    def show(self, task, title, seeds=None, **settings):
        """Each seed has its own folds and its own noise. Seed 0 chose the design."""
        folder, own = TASKS[task]
        settings = FOLDS | {"rounds": 0} | own | settings
        runs = [
            self.train(f"{task} {title} {seed}", self.data / folder, seed=seed, **settings)[1]
            for seed in seeds or self.seeds
        ]
        aucs = ", ".join(f"{run['test']['auc']:.3f}" for run in runs)
        within = fmean(run["within_site_auc"] for run in runs)
        balanced = fmean(run["test"]["balanced_accuracy"] for run in runs)
        print(row_of(task, title, aucs, f"{within:.3f}", f"{balanced:.3f}"), flush=True)

    def masks(self):
        for task in ("lung", "lung as cancer or not", "skin"):
            self.show(task, "plain")
            self.show(task, "masked", **SHARED)

    def slides(self):
        self.costs("lung", 8, 3, 1)
        self.costs("kidney", 3, 1)

    def images(self):
        self.costs("skin by default", 8, 3, 1)
        self.costs("films", 8, 3, 1)

    def costs(self, task, *epsilons):
        self.show(task, "plain")
        for epsilon in epsilons:
            self.show(task, f"epsilon {epsilon} shared", epsilon=epsilon, **SHARED)
        self.show(task, "epsilon 3 in full", epsilon=3)

    def rounds(self):
        """Of the head alone, so that five folds take minutes."""
        asked = {"seeds": self.seeds[:1], "epsilon": 3, "frozen_stages": "all", "rounds": 10}
        self.show("skin", "epsilon 3 shared 10 rounds", **asked, **SHARED)
        self.show("skin", "epsilon 3 in full 10 rounds", **asked, batch_size=256)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("what", choices=("masks", "slides", "images", "rounds"))
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    set_up_process()
    print(row_of("Task", "Privacy", "AUC, by seed", "Within sites", "Balanced accuracy"))
    getattr(Privacy(arguments.data, arguments.work, arguments.threads, [1, 2, 3]), arguments.what)()


if __name__ == "__main__":
    main()
