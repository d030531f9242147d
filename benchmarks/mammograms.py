"""Measures the model of lesions. Runs resume, but time only those from an empty WORK and cache.

    python benchmarks/mammograms.py DATA WORK one|folds|others

DATA holds cbis-ddsm/ with its boxes.csv; and for `others`, mias/, inbreast/ and rsna/. See
docs/results.md.
"""

import argparse
import shutil
import time
from pathlib import Path

from quality import PRESETS, Bench, row_of, with_interval

import oncofed
from oncofed.base.process import set_up_process

SCORES = ("auc", "sensitivity", "specificity")
HEADER = ("Cancers", "Films", *SCORES, "AUC by breast", "First mark in a box")


def cells_of(found):
    test, share = found["test"], found.get("marks") and found["marks"]["share"]
    return (
        test["tp"] + test["fn"],
        test["images"],
        *(with_interval(found, name) for name in SCORES),
        with_interval(found["units"], "auc") if "units" in found else "",
        "{:.3f} ({:.3f}–{:.3f})".format(share["value"], *share["interval"]) if share else "",
    )


class Films(Bench):
    def with_boxes(self, name, **settings):
        films = self.data / "cbis-ddsm"
        preset = {"config": PRESETS / "mammography.toml", "boxes": films / "boxes.csv", "sites": 5}
        return self.train(name, films, **preset | settings)

    def one(self):
        started = time.perf_counter()
        self.with_boxes("one", seed=self.seeds[0])
        print(f"One run took {(time.perf_counter() - started) / 60:.1f} minutes.")

    def folds(self):
        print(row_of("Seed", *HEADER))
        for seed in self.seeds:
            _, found = self.with_boxes(f"folds {seed}", folds=5, seed=seed)
            print(row_of(seed, *cells_of(found)), flush=True)

    def third_of_rsna(self):
        """The patients whose number divides by three."""
        (folder := self.work / "rsna-third").mkdir(exist_ok=True)
        for path in [self.data / "rsna/train.csv", *self.data.glob("rsna/*/*.jpg")]:
            if path.suffix == ".csv" or int(path.name.partition("_")[0]) % 3 == 0:
                shutil.copy(path, folder)
        return folder

    def others(self):
        """The final model of the first seed's folds, as it is."""
        run, _ = self.with_boxes(f"folds {self.seeds[0]}", folds=5, seed=self.seeds[0])
        mias = self.data / "mias"
        print(row_of("Set", *HEADER, "Alarms"))
        for title, data, settings in (
            ("mias", mias, {"boxes": mias / "Info.txt"}),
            ("mias with lesions", mias, {"boxes": mias / "Info.txt", "exclude": "normal"}),
            ("inbreast", self.data / "inbreast", {}),
            ("rsna", self.third_of_rsna(), {}),
        ):
            out = self.work / title.replace(" ", "-")
            found = oncofed.evaluate(run, data, out, threads=self.threads, **settings)
            print(row_of(title, *cells_of(found), len(found["alarms"])), flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("what", choices=("one", "folds", "others"))
    parser.add_argument("--threads", type=int)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[1, 2, 3], help="0 chose the design"
    )
    arguments = parser.parse_args()
    set_up_process()
    films = Films(arguments.data, arguments.work, arguments.threads, arguments.seeds)
    getattr(films, arguments.what)()


if __name__ == "__main__":
    main()
