"""The fixed, grouped holdouts of the quality targets, written as label tables.

A group's place follows from a hash of its name, so no seed or setting can move it.
"""

import csv
import hashlib
from pathlib import Path

import oncofed.inference.inspection
from oncofed.base.files import write_csv
from oncofed.study.settings import InspectSettings

RESERVED_TILES = 100  # of each class of colon


def ranked(names, salt="holdout"):
    return sorted(set(names), key=lambda n: hashlib.sha256(f"{salt}:{n}".encode()).hexdigest())


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write(path: Path, rows, held_out=None) -> Path:
    """rows: (path, label, group). Groups in `held_out` become the test split."""
    if held_out is None:
        write_csv(path, ("path", "label", "group"), rows)
    else:
        marked = [(*row, "test" if row[2] in held_out else "train") for row in rows]
        write_csv(path, ("path", "label", "group", "split"), marked)
    return path


def of_class(rows, label):
    return [row for row in rows if row[1] == label]


def groups(rows):
    return [row[2] for row in rows]


def colon(data: Path):
    """(rest, reserve): the reserve is a fixed number of tiles of each class."""
    rows = [
        (str(data / row["path"]), int("colon_aca" in row["path"]), row["tile"])
        for row in read(data / "colon-tiles.csv")
    ]
    reserved = {
        tile for label in (0, 1) for tile in ranked(groups(of_class(rows, label)))[:RESERVED_TILES]
    }
    return [r for r in rows if r[2] not in reserved], [r for r in rows if r[2] in reserved]


def one_cancer_image_a_tile(rows):
    return of_class(rows, 0) + list({row[2]: row for row in of_class(rows, 1)}.values())


def cbis(data: Path):
    """(rest, holdout): the holdout is a fifth of the patients."""
    folder = data / "cbis-ddsm"
    rows = [
        (str(folder / row["path"]), int(row["label"] == "malignant"), row["patient"])
        for row in read(folder / "labels.csv")
    ]
    patients = ranked(groups(rows))
    held = set(patients[: round(len(patients) / 5)])
    return [r for r in rows if r[2] not in held], [r for r in rows if r[2] in held]


def ovarian(data: Path, work: Path):
    """(rest, holdout): a fifth of each class's groups of copies."""
    manifest = work / "ovarian-groups.csv"
    if not manifest.exists():
        oncofed.inference.inspection.inspect([data / "ovarian"], InspectSettings(), manifest, None)
    found = read(manifest)
    name = {row["group"]: "/".join(Path(row["path"]).parts[-2:]) for row in found}
    rows = [(row["path"], int(row["label"]), name[row["group"]]) for row in found]
    held = set()
    for label in (0, 1):
        names = ranked(groups(of_class(rows, label)))
        held |= set(names[: round(len(names) / 5)])
    return [r for r in rows if r[2] not in held], [r for r in rows if r[2] in held]


def transfer(data: Path, work: Path):
    """{set: (rest, holdout)}, with colon subsampled to the ovarian set's class counts."""
    ovary = ovarian(data, work)
    parts = []
    for theirs, ours in zip(ovary, colon(data), strict=True):
        parts.append([])
        for label in (0, 1):
            by_path = {"/".join(Path(row[0]).parts[-2:]): row for row in of_class(ours, label)}
            chosen = ranked(by_path, "subsample")[: len(of_class(theirs, label))]
            parts[-1] += [by_path[path] for path in chosen]
    return {"ovarian": ovary, "colon": tuple(parts)}


def fold(rows, number, folds=3):
    """The groups of one fold of a stratified cross-validation, which repeats in new orders."""
    repeat, place = divmod(number, folds)
    salt = f"fold{repeat or ''}"
    return {g for c in (0, 1) for g in ranked(groups(of_class(rows, c)), salt)[place::folds]}
