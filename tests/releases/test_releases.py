"""Runs each release, from git history, beside the working tree, and compares all that they write.

Files, keys, columns and flags may be added, but never go. A number may move only with its reason
in `MOVED`.
"""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from federations import marked_sites
from films import screening_unit
from making import rows_of
from safetensors import safe_open
from safetensors.torch import load_file
from slides import bag_table

ROOT = Path(__file__).parents[2]
RELEASES = ["60136a4", "bf770e6"]
# Keys and columns that must still be there, but whose values may differ.
MOVED = {
    "seconds": "a clock",
    "versions": "what is installed",
    "bytes_sent": "weights that a site already holds are not sent again",
    "megabytes sent": "the same",
    "problem": "the wording of a message",
    "cause": "the same",
    "warnings": "the same",
    "notes": "the same",
    "meaning": "the wording of a score's explanation",
    "(gain_)?intervals|.*[ _](low|high)": "they were too narrow on few patients",
    "format_version": "a model file now has a checksum",
    "oncofed_crc32": "the checksum covers the clock's readings too",
    "alarms": "the wording of a message",
    "histogram": "a real test's stored bins are now too coarse to single a patient out",
    "by the model": "the same, since a real test's decision curve is drawn from those bins",
}
# Runs whose files must still be there, but whose numbers may differ.
MOVED_RUNS = dict.fromkeys(
    ("withheld", "too-few-to-train"), "a class that a site withholds is now in no update either"
)
# Places whose values may differ.
MOVED_PLACES = {
    r"returned.json/inspect/advice/(command|reasons)": "train now chooses the model by itself",
    r"folds/.*/alone-2/.*/validation/(sensitivity|precision|f1)": "one class has no macro scores",
}
# Numbers agree to a millionth. In these runs the releases themselves are further apart on some
# processors, by float32's rounding, so the working tree can be that close to the later one only.
TOLERANCES = {("60136a4", "fedbn-without-batchnorm"): 1e-5}
# A slide's mean is now added up in float64. That moves the weights of a small site's own head,
# which are about 5, by a few millionths.
TOLERANCES[("bf770e6", "folds")] = 1e-5
pytestmark = pytest.mark.releases


def run_both(work, part, then, now):
    """The release writes into `then`, and the working tree into `now` unless that is None."""

    def run(source, out):
        if out is None:
            return
        environment = os.environ | {"PYTHONPATH": str(source), "COLUMNS": "200"}
        environment["ONCOFED_CACHE"] = f"{out}-cache"
        command = [sys.executable, Path(__file__).with_name("program.py"), work.parent, out, part]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]
        assert done.stdout.startswith(str(source))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, (work / "src", ROOT / "src"), (then, now)))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Holds the data, and what the working tree made of it."""
    root = tmp_path_factory.mktemp("releases")
    marked_sites(root / "data", counts=[(30, 24), (24, 14), (14, 6)])
    for seed, name in enumerate("abc"):
        bag_table(root / "bags" / name, (14, 12, 10), seed)
        screening_unit(root / "films" / name, seed, patients=8)
    return root


@pytest.fixture(scope="module", params=RELEASES)
def work(request, root):
    """Holds the release's source, and what it made."""
    archive = subprocess.run(
        ["git", "archive", request.param, "src"], cwd=ROOT, stdout=subprocess.PIPE, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(root / request.param, filter="data")
    return root / request.param


def made_by_both(work, part):
    """The working tree does each part once, for all releases."""
    then, now = work / part, work.parent / part
    run_both(work, part, then, None if now.exists() else now)
    return then, now


@pytest.fixture(scope="module")
def made(work):
    return made_by_both(work, "make")


def differences(then, now, where="", tolerance=1e-6):
    """All of `then` that `now` lacks or gives otherwise."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key not in now:
                yield f"{where}: {key} has gone"
            elif any(re.fullmatch(moved, key.lower()) for moved in MOVED):
                lost = value.keys() - now[key].keys() if isinstance(value, dict) else ()
                yield from (f"{where}/{key}: {name} has gone" for name in lost)
            else:
                yield from differences(value, now[key], f"{where}/{key}", tolerance)
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for number, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{where}/{number}", tolerance)
    elif isinstance(then, torch.Tensor):
        is_alike = (then.shape, then.dtype) == (now.shape, now.dtype)
        if not (is_alike and torch.allclose(then, now, rtol=0, atol=tolerance)):
            yield f"{where}: the tensors differ"
    elif now != (pytest.approx(then, tolerance, tolerance) if isinstance(then, float) else then):
        yield f"{where}: {then!r:.200} is now {now!r:.200}"


def parsed(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def content_of(path, root):
    if path.suffix == ".safetensors":
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = {key: parsed(value) for key, value in (file.metadata() or {}).items()}
        if "state" in metadata and metadata["state"].get("frozen"):  # which lie beside it, once
            frozen = load_file(path.with_name("frozen.safetensors"))
            for model in {name.partition("/")[0] for name in tensors} & {"best", "last"}:
                tensors = {f"{model}/{name}": own for name, own in frozen.items()} | tensors
        return {"names": sorted(tensors), "tensors": tensors, "metadata": metadata}
    if path.suffix == ".csv":
        rows = [{key: parsed(cell) for key, cell in row.items()} for row in rows_of(path)]
        is_by_score = rows and "Score" in rows[0]  # to which new scores may be added, at the end
        return {f"row {n}": row for n, row in enumerate(rows)} if is_by_score else rows
    read = {".json": json.loads, ".toml": tomllib.loads}.get(path.suffix)
    return read(path.read_text("utf-8").replace(str(root), "OUT")) if read else None


def compare_folders(then, now, leaving_out=()):
    files = [path.relative_to(then) for path in sorted(then.rglob("*")) if path.is_file()]
    files = [name for name in files if not {"evaluations", *leaving_out} & set(name.parts)]
    assert sum(name.suffix == ".safetensors" for name in files) >= 2
    found = [f"{name} has gone" for name in files if not (now / name).exists()]
    for name in files:
        if (now / name).exists() and name.parts[0] not in MOVED_RUNS:
            contents = content_of(then / name, then), content_of(now / name, now)
            tolerance = TOLERANCES.get((then.parent.name, name.parts[0]), 1e-6)
            found += differences(*contents, name, tolerance)
    found = [own for own in found if not any(re.match(place, str(own)) for place in MOVED_PLACES)]
    assert not found, "\n".join(map(str, found[:40]))


def test_the_comparison_notices_a_lost_key_a_moved_number_and_a_moved_weight():
    then = {"a": [1.0, {"b": torch.zeros(2)}], "seconds": 1}
    assert not list(differences(then, then | {"seconds": 2, "new": 0}))
    for now in ({"a": [1.00001, then["a"][1]]}, {"a": [1.0, {"b": torch.full([2], 2e-6)}]}):
        assert len(list(differences(then, now))) == 2


def test_a_program_gets_the_weights_scores_columns_and_flags_that_it_did(made):
    compare_folders(*made)
    then, now = (json.loads((folder / "help.txt").read_text("utf-8")) for folder in made)
    for command, text in then.items():
        flags, still = (set(re.findall(r"--[a-z][a-z0-9-]+", t)) for t in (text, now[command]))
        assert "--help" in flags and flags <= still, command


def test_stored_runs_grids_and_searches_go_on_as_they_would_have(work, made):
    copies = [shutil.copytree(made[0], work / name) for name in ("by-release", "by-tree")]
    run_both(work, "extend", *copies)
    compare_folders(*copies)
    then, now = ({path.relative_to(copy) for path in copy.rglob("seed-*")} for copy in copies)
    assert then == now  # no run was made again under another name


def test_the_second_releases_features_give_what_they_did_and_go_on_from_its_files(work):
    if work.name == RELEASES[0]:
        pytest.skip("it has none of them")
    then, now = made_by_both(work, "make-second")
    compare_folders(then, now)
    copies = [shutil.copytree(then, work / f"second-by-{name}") for name in ("release", "tree")]
    run_both(work, "extend-second", *copies)
    compare_folders(*copies)


@pytest.mark.skipif(os.name != "posix", reason="FLARE")
def test_a_real_federation_writes_what_it_did(work):
    then, now = (folder / "real" for folder in made_by_both(work, "rehearse"))
    # Keys and the run's name are new each time.
    compare_folders(then, now, leaving_out=["rehearsal", "enrolment.safetensors"])
    for site in "ab":
        (one,), (other,) = (run.glob(f"rehearsal/sites/{site}/runs/*") for run in (then, now))
        compare_folders(one, other)
