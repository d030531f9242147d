"""Sites whose tables have outcomes of several kinds, with known answers."""

import numpy as np
from making import save, texture
from slides import write_features

SURVIVAL = {"time_column": "os_days", "event_column": "os_event"}
HEADINGS = "path,label,patient,os_days,os_event,stage,age"


def followed(folder, seed, size=80, baseline=1500, are_images=False):
    """The log hazard is the first feature, or an image's grain, and 0.8 more at a late stage.

    Times are whole months, so many are tied. Every eighth patient has a second slide.
    """
    random, lines = np.random.default_rng(seed), [HEADINGS]
    for number in range(size):
        seen, is_late, age = random.normal(), random.random() < 0.4, random.integers(40, 85)
        end = random.exponential(baseline / np.exp(seen + 0.8 * is_late))
        censored = random.uniform(200, 4000)
        cells = (
            30 * np.ceil(min(end, censored) / 30),
            int(end <= censored),
            "I" + "I" * is_late,
            age,
        )
        for slide in range(1 + (number % 8 == 0)):
            path = folder / f"{number}-{slide}.{'png' if are_images else 'npy'}"
            if are_images:
                save(path, texture([seed, number, slide], blur=1.2 * np.exp(0.4 * seen)))
            else:
                tiles = random.normal(size=(5, 8)) + np.sin(np.arange(8)) + seen * np.eye(8)[0] * 2
                write_features(path, tiles.astype(np.float32))
            lines.append(f"{path.name},cancer,{seed}-{number},{','.join(map(str, cells))}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


def rewritten(table, name, **columns):
    """A copy of a table beside it. Each column is a function of a row and its number, or None."""
    headings, *rows = (line.split(",") for line in table.read_text("utf-8").splitlines())
    rows = [dict(zip(headings, row, strict=True)) for row in rows]
    rows = [
        row | {column: cell and cell(row, number) for column, cell in columns.items()}
        for number, row in enumerate(rows)
    ]
    kept = [column for column in rows[0] if columns.get(column, True)]
    lines = [",".join(str(row[column]) for column in kept) for row in rows]
    table.with_name(name).write_text("\n".join([",".join(kept), *lines]))
    return table.with_name(name)


def sequenced(folder, seed, size=90, are_images=False):
    """The slides show gene A, and the `smoker` column faintly. Gene B is chance.

    A third of the patients lack A, and others lack B. Only every other one has the usual label.
    """
    random, lines = np.random.default_rng(seed), ["path,label,patient,A,B,smoker,age"]
    for number in range(size):
        a, b, smokes = random.random(3) < (0.5, 0.4, 0.5)
        path = folder / f"{number}.{'png' if are_images else 'npy'}"
        if are_images:
            save(path, texture([seed, number], blur=2 - 1.3 * a))
        else:
            tiles = random.normal(size=(5, 8)) + np.sin(np.arange(8))
            write_features(path, (tiles + np.r_[1.2 * a, 0.8 * smokes, [0] * 6]).astype(np.float32))
        genes = [
            "" if number % 3 == n else ("wildtype", "mutant")[int(is_mutant)]
            for n, is_mutant in enumerate((a, b))
        ]
        label = ("benign", "", "malignant", "")[number % 4]
        lines.append(f"{path.name},{label},{seed}-{number},{','.join(genes)},{smokes:d},{number}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"
