"""Measures a federation of two cancers, and what stain shifts and compression cost. It resumes.

    python benchmarks/joining.py DATA WORK transfer|stain|compression

DATA holds colon/, colon-tiles.csv and ovarian/. See docs/results.md.
"""

import argparse
from csv import DictReader
from pathlib import Path

import cv2
import holdouts
import numpy as np
from quality import HISTOPATHOLOGY, UNLIKE_SITES, Bench, row_of, with_interval
from sklearn.metrics import f1_score

import oncofed
from oncofed.base.process import set_up_process

# Other laboratories' H&E, as changes of the mean and the spread in CIELAB (Reinhard et al., 2001).
# That is on purpose not how --stain changes an image.
LABORATORIES = {
    "unchanged": ((0, 0, 0), (1, 1, 1)),
    "paler": ((8, -7, 6), (0.75, 0.7, 0.7)),
    "pinker": ((0, 8, 10), (0.9, 1.1, 0.8)),
    "bluer": ((-6, -4, -9), (1.1, 0.8, 1.2)),
}


class Joining(Bench):
    def transfer(self):
        """The thresholds were first compared on seed 0."""
        tissues = [self.data / "ovarian", self.data / "colon"]
        settings = {"folds": 5, "match_sizes": True, **HISTOPATHOLOGY, **UNLIKE_SITES}
        scores = ("weighted_f1", "sensitivity", "specificity", "auc")
        print(row_of("Seed", *scores, "F1, sensitivity and specificity at 0.5"))
        for seed in (1, 2):
            run, found = self.train(f"balanced {seed}", tissues, seed=seed, **settings)
            with (run / "predictions.csv").open(encoding="utf-8-sig") as file:
                rows = [
                    (r["label"] == "1", float(r["probability"]) >= 0.5) for r in DictReader(file)
                ]
            labels, calls = np.transpose(rows)
            half = (
                f1_score(labels, calls, average="weighted"),
                calls[labels].mean(),
                1 - calls[~labels].mean(),
            )
            cells = (with_interval(found, s) for s in scores)
            print(row_of(seed, *cells, ", ".join(f"{v:.3f}" for v in half)), flush=True)

    def stain(self):
        """Trains on colon less its holdout, which is then restained. Twenty tiles of it adapt."""
        rest, held = holdouts.colon(self.data)
        tiles = list({row[2]: row for row in held}.values())
        few = [
            row
            for label in sorted({row[1] for row in tiles})
            for row in [r for r in tiles if r[1] == label][:10]
        ]
        training, plain = self.table("stain-training", rest), {"find_copies": False}
        settings = {"recipe": "auto", "sites": 5, **plain}
        runs = {
            stain: self.train(f"stain {stain}", training, stain=stain, **settings)[0]
            for stain in (0, 0.3)
        }
        print(row_of("Stain", "Alarm", "As trained", "With --stain 0.3", "Adapted"))
        for name in LABORATORIES:
            first = self.restained(name, "few", few)
            test = self.restained(name, "test", [row for row in tiles if row not in few])
            if not (adapted := self.work / f"stain-adapted-{name}").exists():
                oncofed.adapt(runs[0], first, adapted, threads=self.threads, **plain)
            scores = [
                self.evaluate(run, test, find_copies=False)[0] for run in (*runs.values(), adapted)
            ]
            cells = (
                f"{s['test']['sensitivity']:.2f}, {s['test']['specificity']:.2f}" for s in scores
            )
            is_alarmed = "unlike" in str(scores[0]["alarms"])
            print(row_of(name, "yes" if is_alarmed else "no", *cells), flush=True)

    def restained(self, laboratory, part, rows):
        (shift, spread), changed = LABORATORIES[laboratory], []
        (folder := self.work / "restained" / laboratory).mkdir(parents=True, exist_ok=True)
        for path, *cells in rows:
            lab = cv2.cvtColor(cv2.imread(str(path)).astype(np.float32) / 255, cv2.COLOR_BGR2LAB)
            mean = lab.mean(axis=(0, 1))
            lab = ((lab - mean) * spread + mean + shift).astype(np.float32)
            changed.append((folder / f"{Path(path).stem}.png", *cells))
            cv2.imwrite(
                str(changed[-1][0]),
                (255 * cv2.cvtColor(lab, cv2.COLOR_LAB2BGR)).round().astype(np.uint8),
            )
        return self.table(f"{laboratory}-{part}", changed)

    def compression(self):
        """From a random head, so that the rounds do all the learning."""
        settings = {"folds": 5, "head": "random", "lr": 1e-3, "rounds": 5, "keep": "last"}
        settings |= {"image_size": 64, "match_sizes": True, "report_images": False, **UNLIKE_SITES}
        tissues, runs = [self.data / "ovarian", self.data / "colon"], []
        for compress in (True, False):
            run, found = self.train(f"compress {compress}", tissues, compress=compress, **settings)
            runs.append(run)
            sent = found["history"][-1]["bytes_sent"] / len(found["sites"])
            print(row_of(compress, with_interval(found, "auc"), f"{sent / 1e6:.1f} MB"), flush=True)
        paired = oncofed.compare_runs(*runs)
        print(signed(paired["difference"]["auc"], paired["intervals"]["auc"]))


def signed(value, interval):
    return f"{value:+.3f} ({interval[0]:+.3f} to {interval[1]:+.3f})"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("what", choices=("transfer", "stain", "compression"))
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    set_up_process()
    getattr(Joining(arguments.data, arguments.work, arguments.threads, [0]), arguments.what)()


if __name__ == "__main__":
    main()
