"""Runs one benchmark at a toy size: python shrunk.py SCRIPT ARGUMENTS...

Its loops get shorter, and each model that it trains through the Python API becomes a tiny one.
"""

import os
import sys
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import oncofed
from oncofed.deploy.agent import Agent
from oncofed.deploy.settings import SiteSettings

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
OPEN = {"allow_exact": True, "hold_studies": False, "find_copies": False, "report_images": False}
# By script: the constants that change. A function makes the new value from the old.
CONSTANTS = {
    "console": {"N_IMAGES": 80, "N_RUNS": 2, "N_SITES": 3, "N_STUDIES": 1},
    "consortium": {
        "TIMED": {"Exact": {"exact": True, "rounds": 0}},
        "DESIGNS": [(1, {}), (2, {"folds": 2})],
        "TURNS": 1,
        "TRIALS": 2,
        "FEDERATIONS": [("tcga-lung", 4)],
    },
    "coverage": {"N_FOR_THE_TRUTH": 100},
    "defaults": {"N_OF_A_KIND": 4, "N_IN_A_PASS": 4, "BLURS": [4]},
    "federation": {
        "DEFAULT_METHODS": ["scaffold"],
        "QUICK": lambda usual: usual | {"model": "test_resnet", "rounds": 2},
        "MANY_SITES": 3,
        "SOAK_SITES": 2,
        "SOAK_ROUNDS": [2],
    },
    "gpu": {
        "MODELS": ["test_resnet"],
        "PAPER": lambda usual: usual | {"image_size": 64},
        "COMMANDS": lambda usual: [c for c in usual if c.startswith("embed")],
    },
    "holdouts": {"RESERVED_TILES": 12},
    "hospitals": {"SEEDS": 1, "TRIALS": 1, "TUNING_SITES": 2, "HEAD_BY_ROUNDS": {"head": "random"}},
    "joining": {"LABORATORIES": lambda usual: {"paler": usual["paler"]}},
    "layers": {
        "SERVED": lambda usual: {part: models[:1] for part, models in usual.items()},
        "RECIPES": {"paper": {"recipe": "paper", "image_size": 64, "batch_size": 4}},
    },
    "membership": {"STUDIES": {"Exact": (140, {"exact": True, "rounds": 0})}},
    "outcomes": {"SEEDS": [1], "N_BY_CHANCE": 2, "N_TIMED": 2, "TIMED_FLAGS": [["--rounds", "0"]]},
    "poisoning": {"SEEDS": [0]},
    "quality": {name: lambda usual: dict([*usual.items()][-1:]) for name in ("HEADS", "TUNING")},
    "sample_size": {"TRIALS": 2, "RATIOS": [1]},
    "speed": {
        "MODELS": {"resnet18": "resnet18"},
        "METHODS": ["scaffold"],
        "PAPER": lambda usual: usual | {"image_size": 64},
        "N_IMAGES": [60],
        "N_SITES": [4],
        "N_PREDICTED": [4],
        "MOST_ROUNDS": 0,
    },
    "subtypes": {"N_TRAINING": 30, "N_TEST": 4, "TISSUE": 6, "SMALL": (4, 1), "VAST": (4, 2)},
}


def at_a_toy_size(function, data, **settings):
    settings["report_images"] = False
    if settings.get("rounds", 1):
        settings["rounds"] = 1
    if settings.get("folds") == 5:
        settings["folds"] = 2
    if settings.get("recipe") is None and "cbis" in str(data) and "boxes" not in settings:
        settings["image_size"] = "56x84"  # the recipe auto chooses the rest
    elif "boxes" in settings:
        settings |= {"model": "facebook/dinov2-small", "image_size": "56x84"}
    elif "tcga" not in str(data):
        settings |= {"model": "test_resnet", "weights": "none", "image_size": 32}
    return function(data, **settings)


def without_flare(benchmark):
    """Has the sites answer in this process, since each start of FLARE takes minutes."""

    def set_up(work, names):
        home = SimpleNamespace(path=work, status=lambda: {"ready": names})
        return home, [work / "agents" / name for name in names]

    @contextmanager
    def started(folder, command, data=None, *flags):
        if command == "join":
            classes = flags[1].split(",") if flags[0] == "--classes" else ()
            own = SiteSettings(classes=classes, min_class_images=0, threads=1, **OPEN)
            link._agents[folder.name] = Agent(folder.name, folder, data, own, lambda _: None)
            link.members.append(folder.name)
        yield SimpleNamespace(pid=os.getpid(), poll=lambda: None)

    link = import_module("federation").InTurn(None, [])
    benchmark.set_up, benchmark.started, benchmark.MailLink = set_up, started, lambda _: link


def main():
    script = sys.argv[1]
    sys.argv = [str(BENCHMARKS / f"{script}.py"), *sys.argv[2:]]
    sys.path.insert(0, str(BENCHMARKS))
    benchmark = import_module(script)
    for name in CONSTANTS.keys() & sys.modules.keys():
        module = sys.modules[name]
        for constant, value in CONSTANTS[name].items():
            usual = getattr(module, constant)
            setattr(module, constant, value(usual) if callable(value) else value)
    if script in ("consortium", "federation") and "soak" not in sys.argv:
        without_flare(benchmark)
    # Its real runs are not shrunk, and its simulations must equal them.
    for name in () if script == "federation" else ("train", "compare", "tune"):
        setattr(oncofed, name, partial(at_a_toy_size, getattr(oncofed, name)))
    with patch("oncofed.api.draw_report", lambda run: (run / "report.html").write_text("</html>")):
        benchmark.main()


if __name__ == "__main__":
    main()
