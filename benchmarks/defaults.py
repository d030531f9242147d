"""Measures what `oncofed train` does with no flags. It resumes.

    python benchmarks/defaults.py DATA WORK skin|films|boxes|others|private|withheld|time

DATA holds skin/, cbis-ddsm/, colon/, ovarian/, tcga-lung/ and tcga-kidney/; and for `withheld`,
inbreast/. `time` needs git, and nothing else running. See docs/results.md.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
import torch
from quality import Bench, row_of

import oncofed
from oncofed.base.files import rows_in
from oncofed.base.process import set_up_process
from oncofed.modalities.features import of_pixels
from oncofed.models.file import read_model
from oncofed.training.learner import place

FOLDS = {"folds": 5, "report_images": False}
LABELS = {
    "tcga-lung": {"classes": "all"},
    "tcga-kidney": {"classes": "all"},
    "colon": {},
    "ovarian": {"negative": "Non_Cancerous"},
}
RELEASE = "bf770e6"
N_OF_A_KIND, N_IN_A_PASS = 50, 600  # images
BLURS = (1.5, 2.5, 4, 8)  # standard deviations, in the file's pixels


def cell(values):
    values = list(values)
    return f"{fmean(values):.3f} ({min(values):.3f}–{max(values):.3f})"


class Defaults(Bench):
    recipe = None  # as if it were not given

    def folds(self, name, title="", **settings):
        data = self.data / name / ("labels.csv" if "tcga" in name else "")
        return [
            self.train(f"{name}{title} {seed}", data, seed=seed, **FOLDS, **settings)[1]
            for seed in self.seeds
        ]

    def skin(self):
        runs = self.folds("skin", baselines=True)
        print(row_of("Site", "Alone", "Shared head", "Own head", "Own less alone"))
        for site in runs[0]["sites"]:
            parts = [(r["baselines"]["alone"], r["sites"], r["personal"]) for r in runs]
            aucs = np.array([[part[site]["test"]["auc"] for part in three] for three in parts])
            print(row_of(site, *map(cell, aucs.T), cell(aucs[:, 2] - aucs[:, 0])))
        names = "alone", "shared", "personal", "over_alone"
        print(row_of("Mean", *(cell(r["mean_of_sites"][n]["value"] for r in runs) for n in names)))
        for name in runs[0]["subtypes"]:
            print(name, cell(run["subtypes"][name]["sensitivity"]["value"] for run in runs))

    def films(self, title="", **settings):
        runs = self.folds("cbis-ddsm", title, **settings)
        aucs = (
            cell(run[part]["auc"] if part == "test" else run[part]["test"]["auc"] for run in runs)
            for part in ("test", "units")
        )
        print(row_of(f"cbis-ddsm{title}", *aucs))

    def boxes(self):
        self.films(" with boxes", boxes=self.data / "cbis-ddsm/boxes.csv")

    def others(self):
        """On images, the recipe robust has no rounds here, since five folds of those take hours."""
        print(row_of("Data", "Recipe", "AUC", "Within sites"))
        for name, labels in LABELS.items():
            before = {"recipe": "robust"} | ({} if "tcga" in name else {"rounds": 0})
            for title, settings in (("", {}), (" robust", before)):
                runs = self.folds(name, title, **labels, **settings)
                aucs, within = zip(
                    *((r["test"]["auc"], r["within_site_auc"]) for r in runs), strict=True
                )
                print(row_of(name, title or "auto", cell(aucs), cell(within)), flush=True)

    def private(self):
        print(row_of("Data", "AUC", "Within sites", "Mean of sites: shared head", "Own heads"))
        for name, labels in (("skin", {}), ("tcga-lung", LABELS["tcga-lung"])):
            runs = self.folds(name, " private", epsilon=3, secure_aggregation=True, **labels)
            cells = [cell(r["test"]["auc"] for r in runs), cell(r["within_site_auc"] for r in runs)]
            cells += [
                cell(r["mean_of_sites"][n]["value"] for r in runs) for n in ("shared", "personal")
            ]
            print(row_of(name, *cells), flush=True)

    def withheld(self):
        """Each model is of a holdout, whose test images are the good ones."""
        seed, random = self.seeds[0], np.random.default_rng(self.seeds[0])
        private = {"epsilon": 3, "secure_aggregation": True}
        models = [("skin", {}), ("skin", private), ("colon", {}), ("cbis-ddsm", {})]
        for name, settings in models:
            title = f"{name}{' private' * bool(settings)} holdout"
            run, _ = self.train(title, self.data / name, seed=seed, report_images=False, **settings)
            tested = [row["path"] for row in rows_in(run / "predictions.csv")]
            good = random.permutation(tested)[: 150 if name == "cbis-ddsm" else 600].tolist()
            sets = {"good": good, "blank": self.blanks(random)}
            for other in sorted({"skin", "colon", "ovarian", "cbis-ddsm", "inbreast"} - {name}):
                files = sorted(f for f in (self.data / other).rglob("*.*g") if f.is_file())
                sets[other] = random.choice(files, N_OF_A_KIND, replace=False).tolist()
            for blur in BLURS if name == "skin" else ():
                sets[f"blurred by {blur}"] = self.blurred(good[:N_OF_A_KIND], blur)
            model = oncofed.load_model(run / "model.safetensors", threads=self.threads)
            for kind, files in sets.items():
                withheld = sum(row.withheld for row in model.predict(files))
                print(row_of(title, kind, f"{withheld} of {len(files)}"), flush=True)
        found = oncofed.evaluate(
            run, self.data / "inbreast", find_copies=False, threads=self.threads
        )
        print("INbreast:", found["test"]["auc"], found["test"]["specificity"], *found["alarms"])

    def blanks(self, random):
        (folder := self.work / "blanks").mkdir(exist_ok=True)
        for level in (0, 10, 60, 128, 200, 255):
            for noise in (0, 1, 4):
                pixels = random.normal(level, noise, (150, 200, 3)).clip(0, 255).astype(np.uint8)
                cv2.imwrite(str(folder / f"{level}-{noise}.png"), pixels)
        return sorted(folder.iterdir())

    def blurred(self, files, blur):
        (folder := self.work / f"blurred-{blur}").mkdir(exist_ok=True)
        for number, file in enumerate(files):
            pixels = cv2.GaussianBlur(cv2.imread(file), (0, 0), blur)
            cv2.imwrite(str(folder / f"{number}.jpg"), pixels)
        return sorted(folder.iterdir())

    def time(self):
        """Whole commands, from an empty cache, once each."""
        root = Path(__file__).parents[1]
        if not (earlier := self.work / RELEASE).exists():
            earlier.mkdir()
            archive = subprocess.check_output(["git", "-C", root, "archive", RELEASE, "src"])
            subprocess.run(["tar", "x", "-C", earlier], input=archive, check=True)
        print(row_of("Data", "Now", "One bare pass", RELEASE))
        for name in self.only or ("colon", "skin"):
            with tempfile.TemporaryDirectory() as folder:
                now = self.seconds(root, name, run := Path(folder) / "now")
                bare = seconds_of_a_pass(run)
                then = self.seconds(earlier, name, Path(folder) / "then")
                print(row_of(name, *(f"{taken:.0f} s" for taken in (now, bare, then))), flush=True)

    def seconds(self, tree, name, out):
        variables = os.environ | {"PYTHONPATH": str(tree / "src"), "ONCOFED_CACHE": f"{out}-cache"}
        command = [sys.executable, "-m", "oncofed", "train", self.data / name, "--out", out]
        started = time.perf_counter()
        subprocess.run(command, env=variables, check=True, capture_output=True)
        return time.perf_counter() - started


def seconds_of_a_pass(run):
    """Times the run's encoder on images that are in memory, and scales that to all of them."""
    model = place(read_model(run / "model.safetensors")[0], torch.device("cpu"), fast_layers=True)
    pixels = np.random.default_rng(0).integers(
        256, size=(N_IN_A_PASS, *model.input_shape[1:]), dtype=np.uint8
    )
    of_pixels(model, pixels[:50])
    started = time.perf_counter()
    of_pixels(model, pixels)
    return (time.perf_counter() - started) * len(rows_in(run / "splits.csv")) / len(pixels)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument(
        "what", choices=("skin", "films", "boxes", "others", "private", "withheld", "time")
    )
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", nargs="+", help="the sets to time")
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[11, 12, 13], help="0 to 2 chose the design"
    )
    arguments = parser.parse_args()
    set_up_process()
    bench = Defaults(arguments.data, arguments.work, arguments.threads, arguments.seeds)
    bench.only = arguments.only
    getattr(bench, arguments.what)()


if __name__ == "__main__":
    main()
