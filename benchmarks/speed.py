"""Measures oncofed's speed and memory, beside a plain PyTorch script. Run it on an idle machine.

    python benchmarks/speed.py DATA [PART...]

DATA holds colon/, colon-tiles.csv and cbis-ddsm/. The parts are rounds, overhead, accuracy, start,
folds, release, head, images, sites and predict; all run unless some are named.
See docs/performance.md.
"""

import argparse
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from itertools import count
from pathlib import Path
from unittest.mock import patch

import cv2
import holdouts
import numpy as np
import torch

from oncofed.data.images.cache import Cache
from oncofed.training.probes import choose_arithmetic

MODELS = {"mobilenet_v2": "mobilenetv2_100", "efficientnet_b0": "efficientnet_b0"}
MODELS["resnet18"] = "resnet18"
PAPER = {"recipe": "paper", "weights": "none", "rounds": 2, "image_size": 224, "no_find_copies": ""}
SMALL = {"weights": "none", "image_size": 32, "rounds": 1, "no_find_copies": ""}
PARTS = (
    "rounds",
    "overhead",
    "accuracy",
    "start",
    "folds",
    "release",
    "head",
    "images",
    "sites",
    "predict",
)
ROOT, RELEASE = Path(__file__).parents[1], "60136a4"
BASELINE = Path(__file__).with_name("plain_fedavg.py")
METHODS = ("fedavg", "fedprox", "fednova", "feddyn", "scaffold")
N_IMAGES, N_SITES, N_PREDICTED, MOST_ROUNDS = (5_000, 50_000), (10, 100), (1_000, 10_000), 30
ONCOFED = [sys.executable, "-m", "oncofed"]


def flags(settings):
    pairs = ((f"--{name.replace('_', '-')}", str(value)) for name, value in settings.items())
    return [word for pair in pairs for word in pair if word]


def output_of(command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def watched(*arguments, **settings):
    script = Path(__file__).with_name("watched.py")
    return json.loads(output_of([sys.executable, script, *arguments, *flags(settings)]))


def last_round(seen):
    """Its seconds, and its share outside the arithmetic. The first one pays for warming up."""
    before, after = seen["rounds"][-2:]
    seconds = after["at"] - before["at"]
    return seconds, 1 - (after["computing"] - before["computing"]) / seconds


class Bench:
    def __init__(self, data, work, site_size):
        self.data, self.work, self.numbers = data, work, count()
        self.hospitals = [work / f"site-{number}" for number in range(5)]
        for folder, name in (("colon_aca", "cancer"), ("colon_n", "benign")):
            images = sorted((data / "colon" / folder).iterdir())
            for number, site in enumerate(self.hospitals):
                (site / name).mkdir(parents=True)
                for image in images[number::5][: site_size // 2]:
                    shutil.copy(image, site / name)

    def train(self, *data, **settings):
        settings.setdefault("recipe", "robust")
        settings.setdefault("out", self.work / f"run-{next(self.numbers)}")
        return watched("oncofed", "train", *data, **settings)

    def rounds(self):
        for model, timm_name in MODELS.items():
            sizes = {name: PAPER[name] for name in ("rounds", "image_size")}
            plain, _ = last_round(watched(BASELINE, *self.hospitals, model=timm_name, **sizes))
            for arithmetic in dict.fromkeys([self.fastest_arithmetic(), "float32"]):
                seen = self.train(*self.hospitals, model=model, arithmetic=arithmetic, **PAPER)
                ours, outside = last_round(seen)
                yield (
                    f"{model}, {arithmetic}: {plain:.1f} s a round plain, {ours:.1f} s in oncofed, "
                    f"{plain / ours:.2f}×; {outside:.1%} outside the arithmetic"
                )

    @staticmethod
    def fastest_arithmetic():
        return choose_arithmetic("auto", torch.device("cpu"), Cache())

    def overhead(self):
        """With the images at two sites, since each site has a fixed cost too."""
        for method in METHODS:
            settings = PAPER | {"model": "mobilenet_v2", "method": method, "sites": 2}
            seconds, outside = last_round(self.train(*self.hospitals, **settings))
            yield f"mobilenet_v2, {method}: {outside:.1%} of {seconds:.1f} s outside the arithmetic"

    def accuracy(self):
        """On development tiles. The paper recipe stops once it has had twelve times as long."""
        rows, _ = holdouts.colon(self.data)
        held = holdouts.fold(rows, 0)
        rest = holdouts.one_cancer_image_a_tile([row for row in rows if row[2] not in held])
        training = holdouts.write(self.work / "training.csv", rest)
        tiles = {row[2]: row for row in rows if row[2] in held}
        test = holdouts.write(self.work / "test.csv", list(tiles.values()))
        allowed = np.inf
        for recipe, first in (("robust", 0), ("paper", 1)):
            out = self.work / recipe
            for rounds in count(first):
                settings = {"recipe": recipe, "rounds": rounds, "scenario": "distorted"}
                output_of([*ONCOFED, "train", training, "--out", out, *flags(settings)])
                history = json.loads((out / "metrics.json").read_text())["history"]
                seconds = sum(record["seconds"] for record in history)
                scores = json.loads(output_of([*ONCOFED, "evaluate", out, test, "--json"]))["test"]
                reached = scores["balanced_accuracy"]
                yield f"{recipe}, round {rounds}: {seconds:.1f} s, balanced accuracy {reached:.3f}"
                if reached >= 0.93 or seconds > allowed or rounds >= MOST_ROUNDS:
                    break
            allowed = 12 * seconds

    def start(self):
        times = []
        for _ in range(9):
            started = time.perf_counter()
            output_of([*ONCOFED, "--help"])
            times.append(time.perf_counter() - started)
        yield f"--help: {statistics.median(times):.2f} s"
        settings = {"recipe": "paper", "rounds": 1, "image_size": 64, "sites": 5}
        for title in ("first", "second"):
            seen = self.train(self.data / "colon", **settings)
            yield (
                f"{title} run on colon: {seen['decoded']} decoded, first step "
                f"{seen['first_step']:.1f} s after the imports"
            )

    def folds(self):
        """Five folds and their final model, against one run."""
        seconds = {}
        for folds, settings in {1: {}, 5: {"folds": 5}}.items():
            with self.empty_cache():
                for cache in ("empty", "warm"):
                    started = time.perf_counter()
                    self.train(self.data / "cbis-ddsm", sites=5, rounds=0, **settings)
                    seconds[cache, folds] = time.perf_counter() - started
        for cache in ("empty", "warm"):
            one, five = seconds[cache, 1], seconds[cache, 5]
            yield f"{cache} cache: one run {one:.1f} s, five folds {five:.1f} s, {five / one:.2f}×"

    def release(self):
        """Whole commands on colon, each from an empty cache, against the first release."""
        archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(self.work, filter="data")
        commands = {"robust": {}, "--rounds 0": {"rounds": 0, "no_find_copies": ""}}
        for title, settings in commands.items():
            seconds = []
            for name, source in (("release", self.work), ("now", ROOT)):
                out = self.work / f"run-{next(self.numbers)}"
                given = flags({"recipe": "robust", "sites": 5, "out": out, **settings})
                with self.empty_cache(), patch.dict(os.environ, PYTHONPATH=f"{source}/src"):
                    started = time.perf_counter()
                    output_of([*ONCOFED, "train", self.data / "colon", *given])
                    seconds.append(time.perf_counter() - started)
                found = json.loads((out / "metrics.json").read_text())
                yield (
                    f"{title}, {name}: {seconds[-1]:.1f} s, {found['last_round']['round']} rounds, "
                    f"AUC {found['test']['auc']:.4f}, {seconds[0] / seconds[-1]:.2f}×"
                )

    def head(self):
        """DINOv2's own features. Their size, and so a round's time, does not follow the image's."""
        settings = {"model": "facebook/dinov2-small", "image_size": 32, "no_find_copies": ""}
        out = self.work / "head"
        seen = self.train(self.noise(N_IMAGES[0]), sites=5, rounds=3, out=out, **settings)
        sent = json.loads((out / "metrics.json").read_text())["history"][-1]["bytes_sent"]
        yield f"a round of the head: {last_round(seen)[0]:.2f} s, {sent / 5000:.0f} kB a site"

    def empty_cache(self):
        return patch.dict(os.environ, ONCOFED_CACHE=f"{self.work}/cache-{next(self.numbers)}")

    def images(self):
        for images in N_IMAGES:
            seen = self.train(self.noise(images), sites=5, model="test_resnet", **SMALL)
            yield f"{images:,} images: {seen['seconds']:.1f} s, {seen['memory'] / 1e6:.0f} MB"

    def sites(self):
        data = self.noise(10 * N_SITES[-1])
        for sites in N_SITES:
            settings = SMALL | {"recipe": "paper", "model": "mobilenet_v2", "rounds": 2}
            seen = self.train(data, sites=sites, method="scaffold", **settings)
            yield f"{sites} sites, SCAFFOLD: {seen['memory'] / 1e6:.0f} MB"

    def predict(self):
        run = self.work / "predicting"
        self.train(self.hospitals[0], out=run, rounds=0, image_size=64, no_find_copies="")
        for images in N_PREDICTED:
            seen = watched("oncofed", "predict", run, self.noise(images), out=run / f"{images}.csv")
            yield f"{images:,} predicted: {seen['seconds']:.0f} s, {seen['memory'] / 1e6:.0f} MB"

    def noise(self, images):
        folder, random = self.work / f"noise-{images}", np.random.default_rng(images)
        for name in () if folder.exists() else ("benign", "cancer"):
            (folder / name).mkdir(parents=True)
            for number in range(images // 2):
                pixels = random.integers(256, size=(32, 32), dtype=np.uint8)
                cv2.imwrite(str(folder / name / f"{number}.png"), pixels)
        return folder


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--site-size", type=int, default=92, help="images at each of five sites")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as work:
        os.environ["ONCOFED_CACHE"] = f"{work}/cache"
        data = arguments.data.absolute()
        bench = Bench(data, Path(work), arguments.site_size)
        for part in arguments.parts or PARTS:
            for line in getattr(bench, part)():
                print(line, flush=True)


if __name__ == "__main__":
    main()
