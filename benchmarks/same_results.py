"""Checks that a refactoring changes no result.

    python benchmarks/same_results.py COMMIT WORK [RUN...]

It makes small seeded runs of every kind, simulated and real, with that commit and with the working
tree. It then compares all that they wrote, printed and sent, to the bit. The commit's side is kept
in WORK, so a second check takes half as long. Last bits differ between processors, which is why the
results are made anew and not stored in the repository.
"""

import contextlib
import difflib
import hashlib
import io
import json
import logging
import os
import random
import re
import secrets
import shutil
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parents[1]
CLOCKS = re.compile(
    r'\\*"(seconds|oncofed_crc32|time|checksum)\\*": ?\\*"?[^,}]+|\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?'
    r"|[\d.]+ (s|seconds?)\b|(?<=,)[\d.]+(?=,[\d.e-]+\n)"
)
UNCOMPARED = re.compile(r"\.(pdf|svg|lock)$|errors\.log|rounds\.(csv|tex)")

NAMES = ("clear", "papillary", "chromophobe")
THREE = {"classes": NAMES}
MASKS, NOISE = {"secure_aggregation": True}, {"epsilon": 200}
EXTRAS = {"covariate": "marker", "personal_heads": True}
OF_FILMS = {"image_size": "96x128", "crop_breast": True, "rounds": 0, "test_share": 0.3}
# Each run's data, and its settings. Those whose names end in + also draw their reports.
SIMULATED = {
    "images+": ("clinics", EXTRAS | {"baselines": True, "subgroup": "side", "unit": "side"}),
    "local-norms": ("clinics", {"method": "scaffold", "batchnorm": "local", "compress": True}),
    "median": ("clinics", {"method": "median", "recipe": "paper", "min_class_images": 3}),
    "masks": ("clinics", MASKS | {"covariate": "marker", "batchnorm": "shared"}),
    "noise+": ("clinics", NOISE | {"rounds": 1}),
    "noise-masks": ("subtypes", NOISE | MASKS | THREE | {"rounds": 1}),
    "classes+": ("subtypes", THREE | {"baselines": True, "personal_heads": True, "unit": "ward"}),
    "classes-masks": ("subtypes", THREE | MASKS | {"subgroup": "ward", "covariate": "age"}),
    "folds+": ("bags", {"folds": 3, "rounds": 1, "unit": "ward", "baselines": True}),
    "sites-out+": ("subtypes", THREE | {"folds": "sites", "rounds": 0}),
    "lesions+": ("films", OF_FILMS),
    "image-classes+": ("clinics", {"classes": "all", "label_column": "side", "rounds": 0}),
    "scenario": ("bags", {"sites": 2, "split_by_image": True, "rounds": 0}),
}
REAL = {
    "real+": ("clinics", EXTRAS | {"subgroup": "side:L,R", "method": "feddyn"}),
    "real-classes+": ("subtypes", THREE | {"subgroup": "ward:A,B", "personal_heads": True}),
    "real-masks+": ("bags", MASKS | {"subgroup": "ward:A,B"}),
    "real-classes-masks": ("subtypes", THREE | MASKS),
    "real-noise": ("clinics", NOISE | {"rounds": 1, "personal_heads": True}),
    "real-noise-masks+": ("bags", NOISE | MASKS | {"rounds": 1}),
    "real-classes-noise+": ("subtypes", THREE | NOISE | MASKS | {"rounds": 0}),
    "real-lesions": ("films", OF_FILMS | {"pooling": "lesions"}),
}


def draw_data(folder):
    from films import screening_unit
    from making import clinic
    from slides import bag_table

    sites = list(enumerate(("east", "north", "west")))
    two = "benign", "malignant"
    films = [screening_unit(folder / "films" / name, seed, 10) for seed, name in sites[:2]]
    return {
        "clinics": [clinic(folder / "clinics" / name, seed, 12) for seed, name in sites],
        "bags": [bag_table(folder / "bags" / n, (25, 20), seed, names=two) for seed, n in sites],
        "subtypes": [bag_table(folder / "subtypes" / n, (20, 15, 12), seed) for seed, n in sites],
        "films": [table for table, _ in films],
        "boxes": [boxes for _, boxes in films],
    }


def simulate(name, data, folder):
    from making import TINY, in_this_process

    kind, settings = SIMULATED[name]
    settings = TINY | {
        k: ",".join(v) if k == "classes" and v != "all" else v for k, v in settings.items()
    }
    boxes = [word for path in data["boxes"] for word in ("--boxes", path)] * (kind == "films")
    in_this_process("train", *data[kind], *boxes, out=folder / "run", **settings)
    if name.endswith("+"):
        model, table = folder / "run/model.safetensors", data[kind][0]
        reading = {key: settings[key] for key in settings.keys() & {"label_column"}}
        in_this_process("predict", model, table, out=folder / "scores.csv", threads=1)
        for command in ("evaluate", "adapt"):
            own = {"out": folder / command, "threads": 1, "find_copies": False}
            in_this_process(command, model, table, **own, **reading)


def federate(name, data, folder):
    import federations

    from oncofed import api
    from oncofed.cli.summary import show_summary

    kind, settings = REAL[name]
    policy = {"allow_column": ["marker", "side", "ward"], "min_class_images": 2}
    policy |= {"classes": NAMES} if "classes" in settings else {}
    policy |= {"boxes": data["boxes"][0]} if kind == "films" else {}
    link = federations.Direct(data[kind][: 1 if kind == "films" else 3], folder / "sites", **policy)
    link = link.with_roster() if "epsilon" in settings else link
    results = federations.run(link, folder / "run", api.draw_report, **settings)
    show_summary(results, folder / "run")
    for message in (*link.posted, *(reply for *_, reply in link.sent)):
        print(len(message), hashlib.sha256(message).hexdigest()[:16])


def make_runs(work, names):
    """Runs in a process of its own, which imports one side's code and its tests' helpers."""
    from federations import no_report

    from oncofed import api
    from oncofed.base.process import log_to_stderr, set_up_process
    from oncofed.deploy import agent, delivery

    set_up_process()
    os.fsync, agent.wait_out = lambda _: None, lambda _: None
    agent.score_in_background = partial(delivery.score_pending, report=no_report)
    data, draw_report = draw_data(work / "data"), api.draw_report
    for name in names:
        draws, printed, folder = random.Random(name), io.StringIO(), work / "runs" / name
        secrets.token_bytes, api.draw_report = draws.randbytes, no_report
        api.draw_report = draw_report if name.endswith("+") else no_report
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            log_to_stderr()
            try:
                (simulate if name in SIMULATED else federate)(name, data, folder)
            except Exception:
                logging.basicConfig(stream=sys.__stderr__)
                logging.exception(name)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "printed.txt").write_text(printed.getvalue(), "utf-8")


def run_side(code, work, names, into):
    """Both sides write to one path, since results name their files."""
    shutil.rmtree(work / "runs", ignore_errors=True)
    paths = os.pathsep.join(str(code / part) for part in ("src", "tests"))
    own = {"PYTHONPATH": paths, "PYTHONHASHSEED": "0", "ONCOFED_CACHE": str(work / "cache")}
    command = [sys.executable, __file__, "--side", str(work), *names]
    subprocess.run(command, env=os.environ | own | {"OMP_NUM_THREADS": "1"}, check=True)
    into.mkdir(exist_ok=True)
    for name in names:
        shutil.rmtree(into / name, ignore_errors=True)
        (work / "runs" / name).rename(into / name)


def content_of(path):
    """Returns a file's lines without their clocks. Binary data counts by its digest."""
    raw = path.read_bytes() if path.exists() else b"no such file"
    if path.suffix in (".safetensors", ".png", ".jpg"):
        end = 8 + int.from_bytes(raw[:8], "little") if path.suffix == ".safetensors" else 0
        raw = raw[8:end].strip() + hashlib.sha256(raw[end:]).hexdigest().encode()
    text = re.sub(r'base64,[^"]+', "", raw.decode(errors="replace"))
    return re.split(r'\n|(?<=,)(?=\\?")', CLOCKS.sub("", text))


def differences(before, after):
    files = {path.relative_to(side) for side in (before, after) for path in side.rglob("*.*")}
    for file in sorted(files):
        if not UNCOMPARED.search(str(file)) and not (before / file).is_dir():
            lines = difflib.unified_diff(content_of(before / file), content_of(after / file), n=0)
            if changed := [line[:300] for line in list(lines)[2:] if not line.startswith("@@")]:
                yield "\n    ".join([f"{after.name}/{file}", *changed[:6]])


def main(commit, work, *names):
    work, names = Path(work).absolute(), names or [*SIMULATED, *REAL]
    if not (code := work / commit).exists():
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(code, filter="data")
    if lacking := [name for name in names if not (code / "results" / name).exists()]:
        run_side(code, work, lacking, code / "results")
    run_side(ROOT, work, names, work / "now")
    found = [d for n in names for d in differences(code / "results" / n, work / "now" / n)]
    print(*found, json.dumps({"runs": len(names), "files that differ": len(found)}), sep="\n")
    sys.exit(bool(found))


if __name__ == "__main__":
    if sys.argv[1] == "--side":
        make_runs(Path(sys.argv[2]), sys.argv[3:])
    else:
        main(*sys.argv[1:])
