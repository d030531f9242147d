"""A user's program. It runs under a release and under the working tree, and writes into OUT.

python program.py WORK OUT make|extend|make-second|extend-second|rehearse
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import oncofed
import oncofed.api
import oncofed.training.learner

# The fast layers round otherwise from one release to the next, and training magnifies that.
# tests/models/cpu holds them to PyTorch's own.
oncofed.training.learner.rewrite = lambda model: None

IS_WORKING_TREE = "exact" in oncofed.Study.model_fields
if IS_WORKING_TREE:
    from oncofed.modalities import features, image, lesions

    # The releases pass 64 such images through the encoder at once, whatever the batch size. Another
    # number rounds the last bit otherwise, and training from random weights would magnify that.
    for module in (features, image, lesions):
        module.images_at_once = lambda model, shape: features.chunk_size(shape, model.device)

METHODS = ["fedavg", "fedprox", "fednova", "feddyn", "scaffold", "fedavgm", "fedadam", "fedyogi"]
METHODS += ["fednova-printed", "feddyn-printed", "scaffold-printed"]
TINY = {"model": "test_resnet", "weights": "none", "image_size": 32, "batch_size": 8, "rounds": 2}
TINY |= {"device": "cpu", "threads": 1, "arithmetic": "float32", "find_copies": False}
TINY |= {"validation_share": 0.2}
AS_BEFORE = {"recipe": "robust"} if IS_WORKING_TREE else {}  # the upgrade step in CHANGELOG.md
IMAGES_ALONE = {"patient_column": "none"}  # the first release's minimum counted images
# Runs with a report of their own.
DRAWN = {
    "baselines": {"baselines": True, "lr": 0.05},
    "fedbn": {"batchnorm": "local", "method": "scaffold", "participation": 0.6, "baselines": True},
    "withheld": {"min_class_images": 3, **IMAGES_ALONE},
    "leaks": {"scenario": "distorted", "score_all_images": True, "recipe": "paper"},
}
RUNS = {
    f"{method}-{recipe}": {"method": method, "recipe": recipe}
    for method in METHODS
    for recipe in ("robust", "paper")
} | {
    "too-few-to-train": {"min_class_images": 13, **IMAGES_ALONE, "batchnorm": "local"},
    "full-gradient": {"method": "scaffold", "control": "full-gradient", "optimizer": "sgd"},
    "fedbn-without-batchnorm": {"batchnorm": "local", "frozen_stages": 5},
    "head-only": {"rounds": 0, "pooling": "peaks"},
    "pretrained": {"model": "resnet18", "weights": "imagenet", "image_size": 96, "keep": "last"},
    "mobilenet": {"model": "mobilenet_v2", "recipe": "paper", "image_size": 64, "rounds": 1},
}
# What came with the second release, each in files of a new kind.
OF_IMAGES = {
    "compressed": {"compress": True, "method": "scaffold"},
    "masked": {"secure_aggregation": True, "method": "feddyn"},
    "private": {"secure_aggregation": True, "epsilon": 3, "rounds": 0},
    "personal": {"personal_heads": True, "method": "median"},
}
ON_BAGS = {"classes": "all", "rounds": 1, "threads": 1, "device": "cpu"}
OF_BAGS = {
    "folds": {"folds": 2, "baselines": True},
    "covariates": {"covariate": ["age", "ward"]},
    "private-rounds": {"epsilon": 8},
}
OF_FILMS = {"image_size": "48x64", "rounds": 1, "report_images": False}
GRID = {"methods": "fedavg,fedprox", "sweep": "mu=0.1,1e30", "optimizer": "sgd", "seeds": 2}
GRID |= {"recipes": "robust,paper", "rounds": 1, "test_share": 0.4, "published": True}
SEARCH = {"recipe": "paper", "trials": 3, "search_rounds": 2, "seeds": 2, "rounds": 1, "sites": 2}
SEARCH |= {"schemes": "combined,default", "published": True, "test_share": 0.3}
COMMANDS = ["demo", "inspect", "train", "compare", "tune", "new", "evaluate", "predict", "export"]
COMMANDS += ["report", "cache"]
COMMANDS += [
    f"federation {name}"
    for name in "rehearse create approve remove serve status train request check join".split()  # noqa: SIM905
]


def command(*words):
    words = [sys.executable, "-m", "oncofed", *map(str, words)]
    return subprocess.run(words, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def draw_only(folders):
    """Drawing takes longer than a tiny run."""
    draw = oncofed.api.draw_report

    def draw_some(folder, **options):
        if folder.path.name in folders:
            return draw(folder, **options)
        return (folder / "report.html").touch()

    oncofed.api.draw_report = draw_some


def make(data, out):
    draw_only([*DRAWN, "grid", "search", "search-only", "evaluation"])
    for name, settings in (RUNS | DRAWN).items():
        oncofed.train(data, out=out / name, **AS_BEFORE | TINY | settings)
    returned = {"study": oncofed.Study().model_dump(mode="json")}
    returned["grid plan"] = oncofed.compare(data, out=out / "grid", dry_run=True, **TINY | GRID)
    returned["search plan"] = oncofed.tune(
        data[:2], out=out / "search", dry_run=True, **TINY | SEARCH
    )
    oncofed.compare(data, out=out / "grid", **TINY | GRID)
    oncofed.tune(data[:2], out=out / "search", **TINY | SEARCH)
    oncofed.tune(data[0], out=out / "search-only", **TINY | SEARCH)
    # One model for both sides, since an evaluation's folder is named after its model's bytes.
    stored = Path(__file__).parents[1] / "formats/1/run/model.safetensors"
    model = shutil.copy(stored, out)
    oncofed.evaluate(model, data[1], out / "evaluation", find_copies=False, threads=1)
    returned["evaluation"] = oncofed.evaluate(model, data[2], find_copies=False)["folder"]
    tables = "--out", out / "scores.csv", "--patients", out / "patients.csv"
    returned["predict"] = json.loads(
        command("predict", out / "baselines", data[0], *tables, "--json")
    )
    returned["inspect"] = json.loads(command("inspect", *data, "--no-find-copies", "--json"))
    (out / "returned.json").write_text(json.dumps(returned))
    every_flag = "--help-all" if "--help-all" in command("--help") else "--help"
    helps = {name: command(*name.split(), every_flag) for name in COMMANDS}
    (out / "help.txt").write_text(json.dumps(helps))


def extend(data, out):
    """Goes on from what a release stored."""
    draw_only([])
    for name in ("fedbn", "feddyn-robust", "fedyogi-paper", "too-few-to-train"):
        oncofed.train(config=out / name / "study.toml", out=out / name, rounds=3)
    # The very call that began it, which names no recipe.
    oncofed.train(data, out=out / "head-only", **TINY | RUNS["head-only"] | {"rounds": 1})
    oncofed.compare(config=out / "grid/study.toml", out=out / "grid", methods="fedprox,fednova")
    oncofed.tune(config=out / "search/study.toml", out=out / "search", seeds=3)


def make_second(data, out):
    draw_only(["folds"])
    root = data[0].parents[2]
    bags, films = (sorted(root.glob(f"{kind}/*/labels.csv")) for kind in ("bags", "films"))
    for name, settings in OF_IMAGES.items():
        oncofed.train(data, out=out / name, **AS_BEFORE | TINY | settings)
    for name, settings in OF_BAGS.items():
        oncofed.train(bags, out=out / name, **AS_BEFORE | ON_BAGS | settings)
    boxes = [table.with_name("boxes.csv") for table in films]
    oncofed.train(films, out=out / "lesions", boxes=boxes, **AS_BEFORE | TINY | OF_FILMS)


def extend_second(data, out):
    draw_only([])
    for name in ("compressed", "masked", "covariates", "lesions"):
        oncofed.train(config=out / name / "study.toml", out=out / name, rounds=3)
    oncofed.train(config=out / "private/study.toml", out=out / "private", personal_heads=True)


def rehearse(data, out):
    settings = TINY | {"method": "scaffold", "batchnorm": "local", "min_class_images": 0}
    settings["batch_size"] = 64  # so that the sites' own processes pass 64 at once too
    del settings["find_copies"]
    flags = [word for k, v in settings.items() for word in (f"--{k.replace('_', '-')}", v)]
    if IS_WORKING_TREE:  # the upgrade step in CHANGELOG.md
        flags += ["--exact", "--recipe", "robust"]
    command("federation", "rehearse", *data[:2], "--out", out / "real", "--no-find-copies", *flags)


if __name__ == "__main__":
    work, out, part = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    print(oncofed.__file__)
    parts = {"make": make, "extend": extend, "rehearse": rehearse}
    parts |= {"make-second": make_second, "extend-second": extend_second}
    parts[part](sorted(work.glob("data/*/labels.csv")), out)
