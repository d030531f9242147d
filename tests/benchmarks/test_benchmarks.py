"""Every benchmark still runs, and prints figures. What the figures are is not tested."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from films import film
from making import SHARED, TINY, class_folders, rows_of, save

import oncofed
from oncofed.base.files import write_csv

BENCHMARKS, DATA = Path(__file__).parents[2] / "benchmarks", SHARED / "data"
# Each script's arguments, in which {} stands for each of its parts in turn.
COMMANDS = {
    "console": ("{}", "WORK"),
    "consortium": ("DATA WORK {}", "cost alarms honesty"),
    "copies": ("DATA/colon {}", "--times=2"),
    "coverage": ("{} --repeats 2", "scores further tests"),
    "defaults": (
        "DATA WORK {} --seeds 1 --only few",
        "skin films boxes others private withheld time",
    ),
    "federation": ("DATA/colon {}", "equality overhead masks thirty traffic soak"),
    "gpu": ("DATA {} --device cpu", "steps commands"),
    "hospitals": ("DATA WORK {}", "lung skin skin-tuned lung-schemes skin-schemes"),
    "joining": ("DATA WORK {}", "transfer stain compression"),
    "layers": ("{}", "--repeats=1"),
    "mammograms": ("DATA WORK {} --seeds 1", "one folds others"),
    "membership": ("DATA WORK {}", "--runs=1"),
    "outcomes": ("DATA WORK {}", "scores chance time"),
    "poisoning": ("DATA {}", "WORK"),
    "privacy": ("DATA WORK {}", "masks slides images rounds"),
    "quality": ("DATA WORK {} --seeds 0", "heads rounds tuning weights folds"),
    "sample_size": ("{}", "DATA"),
    "search": ("--trials 3 {}", "--repeats=2"),
    "speed": (
        "DATA {} --site-size 12",
        "rounds overhead accuracy start folds release head images sites predict",
    ),
    "subtypes": ("DATA WORK {} --seeds 1", "tcga sites ovarian mosaics reading vast"),
}
TESTED_BELOW = {"plain_loop.py", "same_results.py"}
BY_HAND = {"namespaces.sh"}  # which needs root, and networks other than loopback
USED_BY_OTHERS = {"holdouts.py", "plain_fedavg.py", "watched.py"}


def sample_of(name, toy, column, each, most_values=None, others=()):
    """Copies a set's table with so many patients for each value of a column, and their files."""
    rows, patients = rows_of(DATA / name / "labels.csv"), {}
    values = sorted({row[column] for row in rows}, key=[row[column] for row in rows].count)
    for value in values[::-1][:most_values]:
        for label in {row["label"] for row in rows}:
            alike = (r["patient"] for r in rows if (r[column], r["label"]) == (value, label))
            patients |= dict.fromkeys([*dict.fromkeys(alike)][:each])
    paths = {row["path"] for row in rows if row["patient"] in patients}
    copy(DATA / name, toy / name, paths, ("labels.csv", *others))


def copy(source, target, paths, tables=()):
    for path in paths:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / path, target / path)
    for table in tables:
        rows = [row for row in rows_of(source / table) if row["path"] in paths]
        write_csv(target / table, list(rows[0]), [list(row.values()) for row in rows])
        (target / table).write_text((target / table).read_text("utf-8-sig"), "utf-8")


def drawn_mammograms(toy):
    """The three sets that may not be copied, as a few drawn films in each publisher's layout."""
    mias, rsna = (
        ["REFNUM BG CLASS SEVERITY X Y RADIUS"],
        ["site_id,patient_id,image_id,cancer,machine_id"],
    )
    for number in range(12):
        is_cancer, pixels = number % 2, film(number, "LEFT", number % 2)[0]
        save(toy / f"mias/mdb{number:03}.pgm", pixels)
        mias.append(
            f"mdb{number:03} G " + ("NORM" if number < 2 else f"CIRC {'BM'[is_cancer]} 30 70 12")
        )
        save(toy / f"inbreast/{('benign', 'malignant')[is_cancer]}/{number}.png", pixels)
        save(toy / f"rsna/images/{3 * number}_{number}.jpg", pixels)
        rsna.append(f"1,{3 * number},{number},{is_cancer},1")
    (toy / "mias/Info.txt").write_text("\n".join(mias))
    (toy / "rsna/train.csv").write_text("\n".join(rsna))


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    toy, tiles = tmp_path_factory.mktemp("toy"), {}
    for row in rows_of(DATA / "colon-tiles.csv"):
        tiles.setdefault(Path(row["path"]).parent, {})[row["tile"]] = row["path"]
    paths = {path for of_a_class in tiles.values() for path in [*of_a_class.values()][:50]}
    copy(DATA, toy, paths, ["colon-tiles.csv"])
    for folder in filter(Path.is_dir, (DATA / "ovarian").iterdir()):
        names = [path.name for path in sorted(folder.iterdir())]
        copy(folder, toy / "ovarian" / folder.name, names[:: 3 if "Non" in folder.name else 9])
    sample_of("cbis-ddsm", toy, "label", 24, others=["boxes.csv"])
    sample_of("skin", toy, "site", 12)
    for name in ("tcga-lung", "tcga-kidney"):
        sample_of(name, toy, "site", 16, most_values=5, others=["outcomes.csv"])
    drawn_mammograms(toy)
    class_folders(toy / "few", benign=10, malignant=10)
    return toy


def output_of(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def shrunk(script, *arguments):
    return output_of(sys.executable, Path(__file__).with_name("shrunk.py"), script, *arguments)


def test_no_benchmark_and_no_part_of_one_is_left_out():
    listed = {f"{script}.py" for script in COMMANDS} | TESTED_BELOW | USED_BY_OTHERS | BY_HAND
    assert listed == {path.name for path in BENCHMARKS.glob("*.*")}
    for script, (_, parts) in COMMANDS.items():
        usage = re.findall(
            rf"benchmarks/{script}\.py .*", (BENCHMARKS / f"{script}.py").read_text("utf-8")
        )
        choices = re.findall(r"(?:[\w-]+\|)+[\w-]+|(?<=\[)[a-z]+(?=\])", " ".join(usage))
        assert {part for choice in choices for part in choice.split("|")} <= set(parts.split())


@pytest.mark.benchmarks
@pytest.mark.parametrize(
    ("script", "part"), [(s, part) for s, (_, parts) in COMMANDS.items() for part in parts.split()]
)
def test_a_benchmark_prints_figures(script, part, toy, tmp_path):
    words = COMMANDS[script][0].format(part).split()
    arguments = (w.replace("DATA", str(toy)).replace("WORK", str(tmp_path)) for w in words)
    last = shrunk(script, *arguments).splitlines()[-1]
    assert re.search(r"\d", last) and "failed" not in last


@pytest.mark.benchmarks
def test_the_plain_loop_trains_a_finished_run_again(toy, tmp_path):
    settings = TINY | {"recipe": "paper", "model": "resnet18", "weights": "imagenet", "rounds": 1}
    oncofed.train(toy / "colon", out=tmp_path, sites=2, **settings)
    assert re.search(r"Round 1, test: .*AUC \d", shrunk("plain_loop", tmp_path))


@pytest.mark.benchmarks
def test_two_trees_are_compared_file_by_file(tmp_path):
    command = [sys.executable, BENCHMARKS / "same_results.py", "HEAD", tmp_path, "scenario"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert '{"runs": 1, "files that differ":' in done.stdout, done.stderr[-3000:]
