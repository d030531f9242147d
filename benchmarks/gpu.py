"""Times training and every command that computes, on one device. Run it on an idle machine.

    python benchmarks/gpu.py DATA steps|commands [--device cpu]

DATA holds colon/. See docs/performance.md.
"""

import argparse
import os
import shutil
import tempfile
import time
from contextlib import chdir
from itertools import product
from pathlib import Path

import numpy as np
from speed import ONCOFED, output_of
from subtypes import mosaic

import oncofed
from oncofed.algorithms.contract import Correction
from oncofed.base.process import set_up_process
from oncofed.runs.learner import learner_for
from oncofed.runs.partition import partition, survey_for
from oncofed.training.hardware import using
from oncofed.training.local import train_locally

MODELS = ("resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0")
PAPER = {"recipe": "paper", "weights": "none", "find_copies": False, "sites": 1}
COMMANDS = (
    "demo --out demo",
    "train {colon} --sites 5 --out run",
    "train {colon} --sites 5 --rounds 0 --folds 5 --out folds",
    "compare {colon} --sites 5 --methods fedavg,scaffold --seeds 2 --rounds 3 --jobs 4 --out grid",
    "tune a --sites 2 --trials 8 --search-epochs 2 --rounds 1 --seeds 1 --out tuned",
    "evaluate run {colon}",
    "predict run {colon} --out scores.csv",
    "adapt run a --out adapted",
    "embed slide.tiff --model resnet18 --out features",
    "federation rehearse a b --exact --rounds 3 --out rehearsed",
)


def steps(colon, device):
    """An epoch with augmentation, after a short one that warms up each size of batch."""
    study = oncofed.Study(data=[colon], **PAPER)
    dealt = partition(study, survey_for(study))
    examples = dealt.examples(list(dealt.sites), "train")
    kinds = [("bfloat16", None), ("float32", None), ("bfloat16", 1)]
    for model, (arithmetic, threads) in product(MODELS, kinds):
        own = study.model_copy(update={"model": model, "device": device, "threads": threads})
        with using(own) as chosen:
            learner = learner_for(own, chosen, dealt.cache, arithmetic)
            for served in (
                examples.only(np.arange(len(examples)) < 64 + len(examples) % 32),
                examples,
            ):
                started = time.perf_counter()
                epoch = learner.steps(served, np.random.default_rng(0))
                shared = learner.parameters(learner.roles.shared)
                train_locally(shared, [], epoch, Correction(), own, track_gradient=False)
            rate = len(examples) / (time.perf_counter() - started)
        yield f"{model}, {arithmetic}, {threads or 'all'} threads: {rate:,.0f} images a second"


def commands(colon, device):
    """In turn, with one cache that starts empty."""
    for number, site in enumerate("ab"):
        for folder in colon.iterdir():
            (own := Path(site, folder.name)).mkdir(parents=True)
            for image in sorted(folder.iterdir())[number::10]:
                shutil.copy(image, own)
    tiles = sorted(colon.glob("*/*"))[: 32**2]
    mosaic(Path("slide.tiff"), {divmod(n, 32): tile for n, tile in enumerate(tiles)}, 32, 256)
    for command in COMMANDS:
        words = [word.format(colon=colon) for word in command.split()]
        started = time.perf_counter()
        try:
            output_of([*ONCOFED, *words, "--device", device])
        except SystemExit as failure:
            yield f"{command} failed: {failure}"
        else:
            yield f"{command}: {time.perf_counter() - started:.0f} s"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("what", choices=("steps", "commands"))
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    colon, part = arguments.data.absolute() / "colon", globals()[arguments.what]
    set_up_process()
    with tempfile.TemporaryDirectory() as work, chdir(work):
        os.environ["ONCOFED_CACHE"] = f"{work}/cache"
        for line in part(colon, arguments.device):
            print(line, flush=True)


if __name__ == "__main__":
    main()
