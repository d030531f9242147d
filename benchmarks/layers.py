"""What each of the processor's faster layers gains by itself. Run it on an idle machine.

python benchmarks/layers.py [--repeats 9]
"""

import argparse
import statistics
import time
from functools import partial
from itertools import product
from unittest.mock import patch

from oncofed.base.process import set_up_process

set_up_process()  # before torch is imported

import torch  # noqa: E402

from oncofed import Study  # noqa: E402
from oncofed.data.images.cache import Cache  # noqa: E402
from oncofed.models.cpu import (  # noqa: E402
    depthwise,
    rewrites,
    winograd,
)
from oncofed.runs.learner import model_for  # noqa: E402
from oncofed.training.learner import Learner  # noqa: E402
from oncofed.training.probes import choose_arithmetic  # noqa: E402

SERVED = {
    "winograd": ("resnet18", "resnet50"),
    "rewrites": ("mobilenet_v2", "efficientnet_b0"),
    "depthwise": ("mobilenet_v2", "efficientnet_b0"),
}
RECIPES = {
    "paper": {"recipe": "paper"},
    "robust": {"batchnorm": "frozen", "frozen_stages": 3},  # as with pretrained weights
}


def only_depthwise(model):
    for conv in model.modules():
        if isinstance(conv, torch.nn.Conv2d) and conv.groups > 1:
            conv.forward = partial(rewrites._convolve, conv, weight=conv.weight, bias=conv.bias)


WITHOUT = {
    "winograd": lambda: patch.object(winograd, "suits", lambda _: False),
    "rewrites": lambda: patch("oncofed.training.learner.rewrite", only_depthwise),
    "depthwise": lambda: patch.object(depthwise, "suits", lambda *_: False),
}


def timed_step(study, arithmetic):
    """A function that takes a forward and backward pass, and returns its seconds."""
    learner = Learner(model_for(study), study, torch.device("cpu"), arithmetic)
    learner.begin_training(study.batch_size)
    pixels = torch.randint(256, (study.batch_size, *study.width_and_height, 3), dtype=torch.uint8)

    def step():
        learner.model.zero_grad()
        started = time.perf_counter()
        learner.backward(pixels, torch.arange(len(pixels)) % 2)
        return time.perf_counter() - started

    step()  # the first one pays for warming up
    return step


def gain(part, study, arithmetic, repeats):
    """A step's time without the part over its time with it. The two take turns."""
    with_it, ratios = timed_step(study, arithmetic), []
    with WITHOUT[part]():
        without = timed_step(study, arithmetic)
    for _ in range(repeats):
        with WITHOUT[part]():
            seconds = without()
        ratios.append(seconds / with_it())
    return statistics.median(ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    repeats = parser.parse_args().repeats
    fastest = choose_arithmetic("auto", torch.device("cpu"), Cache())
    columns = list(product(RECIPES, dict.fromkeys(("float32", fastest))))
    print("| Part | Model |", " | ".join(map(", ".join, columns)), "|")
    for part, models in SERVED.items():
        for model in models:
            gains = [
                gain(part, Study(model=model, weights="none", **RECIPES[recipe]), kind, repeats)
                for recipe, kind in columns
            ]
            print(f"| {part} | {model} |", " | ".join(f"{g:.2f}" for g in gains), "|", flush=True)


if __name__ == "__main__":
    main()
