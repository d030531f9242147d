"""Runs every cell of the table in docs/pairs.md, in a simulation and at real sites."""

import re
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from federations import Direct, run
from films import film
from making import TINY, rows_of, save
from plugins import FAIR
from safetensors.numpy import load_file
from sklearn.metrics import accuracy_score, roc_auc_score
from slides import NAMES, bag, write_features

import oncofed
from oncofed.base.tensors import Tensors
from oncofed.deploy import messages
from oncofed.federation import queries
from oncofed.models.file import read_model
from oncofed.privacy import fixed_point

pytestmark = pytest.mark.usefixtures("no_report")
PAGE = (Path(__file__).parents[1] / "docs/pairs.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| \*\*(.*?)\*\* \|(.*)\|$", PAGE, re.MULTILINE)
CELLS = {
    (one, other): cell.strip()
    for place, (one, cells) in enumerate(ROWS)
    for (other, _), cell in zip(ROWS[: place + 1], cells.split("|"), strict=False)
}
QUICK = TINY | {"image_size": "48x64", "rounds": 1, "frozen_stages": "all", "report_images": False}
QUICK |= {"validation_share": 0.2, "keep": "last", "patience": 0}
OUTCOMES = ["label", "marker"]
FEW, MANY = 18, 30  # patients at a site. Only the few are in the cohort.
# For each: its settings, the word that names it in a refusal, and what shows that it was at work.
FEATURES = {
    "folds": ({"folds": 2}, "folds", lambda found: found["test"]["images"] > 40),
    "subtypes": ({"classes": NAMES}, "classes", lambda found: len(found["test"]["confusion"]) == 3),
    "bags": ({}, "slides", lambda found: found["data"]["bags"]["width"] == 12),
    "boxes": ({"pooling": "lesions"}, "boxes", lambda found: found["marks"]["images"] > 0),
    "covariates": (
        {"covariate": "age:30..70"},
        "covariate",
        lambda found: found["read"] == ["age"],
    ),
    "personal heads": ({"personal_heads": True}, "personal", lambda found: found["heads"] == 3),
    "plug-ins": ({"method": "fair:Fair"}, "method", lambda found: "q" in found["settings"]),
    "compression": ({"compress": True}, "compress", lambda found: found["keeps_its_error"]),
    "secure aggregation": (
        {"secure_aggregation": True},
        "secure-aggregation",
        lambda found: found["fixed_point_sums"] > 0,
    ),
    "ε": ({"epsilon": 50}, "epsilon", lambda found: 49 < found["privacy"]["epsilon"] <= 50),
    "subgroups": (
        {"subgroup": "age:49", "test_share": 0.4},
        "subgroup",
        lambda found: found["subgroups"]["age"],
    ),
    "units": ({"unit": "exam"}, "unit", lambda found: found["units"]["test"]["images"]),
    "baselines": (
        {"baselines": True},
        "baselines",
        lambda found: found["baselines"]["within_sites"],
    ),
    "auto": (
        {"recipe": "auto", "most_features": 64},
        "recipe",
        lambda found: found["data"].get("bags") or found["features_summed"] > 1,
    ),
    "cohorts": ({"where": "exam=1"}, "where", lambda found: found["rows_split"] == 3 * FEW),
    "outcomes": ({"label_column": OUTCOMES}, "label-column", lambda found: found["models"] == 2),
    "withheld calls": ({"recipe": "auto"}, "recipe", lambda found: found["withholds_a_stranger"]),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Three sites of films and three of bags, with tables of cancer and subtypes in two sizes."""
    root = tmp_path_factory.mktemp("pairs")
    for seed, site in enumerate("abc"):
        boxes = ["path,x,y,width,height"]
        for n in range(MANY):
            pixels, box = film([seed, n], "LEFT", n % 3 == 1)
            save(root / "films" / site / f"{n}.png", pixels)
            write_features(root / "bags" / site / f"{n}.npy", bag([seed, n], n % 3))
            boxes.append(",".join(map(str, (f"{n}.png", *box))))
        (root / "films" / site / "boxes.csv").write_text("\n".join(boxes))
        for kind, suffix in (("films", "png"), ("bags", "npy")):
            for table, labels in (("cancer", "010"), ("subtypes", NAMES)):
                rows = ["path,label,marker,patient,age,exam"] + [
                    f"{n}.{suffix},{labels[n % 3]},{labels[n // 2 % 3]},{site}{n},{40 + n},"
                    f"{1 + (n >= FEW)}"
                    for n in range(MANY)
                ]
                for size in (FEW, MANY):
                    path = root / kind / site / f"{table}-{size}.csv"
                    path.write_text("\n".join(rows[: size + 1]))
    chessboard = (np.indices((64, 64)) // 8).sum(0).astype(np.uint8) % 2
    save(root / "films/stranger.png", np.uint8(255) * chessboard)
    write_features(root / "bags/stranger.npy", 1000 * bag(0, 0))
    for kind, suffix in (("films", "png"), ("bags", "npy")):
        (root / kind / "stranger.csv").write_text(f"path,age\nstranger.{suffix},50")
    return root


class Sites(Direct):
    """Each with its own boxes, if any."""

    boxes = ()

    def agent(self, site):
        own = [str(path) for path in self.boxes if path.parent.name == site]
        self.settings = self.settings.model_copy(update={"boxes": tuple(own)})
        return super().agent(site)


def test_the_table_has_every_pair_and_a_reason_for_each_refusal():
    assert [name for name, _ in ROWS] == list(FEATURES)
    assert len(CELLS) == 153 and set(CELLS.values()) == {"yes", "no"}
    explained = {frozenset(pair) for pair in re.findall(r"^\| (.*?) and (.*?) \|", PAGE, re.M)}
    assert {frozenset(pair) for pair, cell in CELLS.items() if cell == "no"} <= explained


@pytest.mark.parametrize("where", ["simulated", "real"])
@pytest.mark.parametrize("pair", CELLS, ids=" + ".join)
def test_a_pair_runs_or_is_refused_up_front_as_the_table_says(
    root, own_folder, monkeypatch, pair, where
):
    (own_folder / "fair.py").write_text(FAIR)
    settings, out = QUICK | FEATURES[pair[0]][0] | FEATURES[pair[1]][0], own_folder / "run"
    has_one_fit = where == "real" and "ε" in pair and {"folds", "baselines"} & set(pair)
    if has_one_fit:
        settings |= {"rounds": 0, "validation_share": 0}
    if "ε" in pair and {"outcomes", "withheld calls"} & set(pair):
        settings |= {"rounds": 0}
    if "outcomes" in pair and "subtypes" not in pair:
        settings |= {"positive": "1", "negative": "0"}
    size = MANY if {"cohorts", "withheld calls"} & set(pair) else FEW
    table = f"{'subtypes' if 'subtypes' in pair else 'cancer'}-{size}.csv"
    examples = root / ("bags" if "bags" in pair else "films")
    tables = [examples / site / table for site in "abc"]
    boxes = sorted(root.glob("films/*/boxes.csv")) if "boxes" in pair else []
    own = {"allow_method": "fair:Fair", "report_images": False}
    own |= {"allow_column": ("age", "exam", *OUTCOMES)}
    link = Sites(tables, own_folder / "sites", classes=settings.get("classes", ()), **own)
    link.boxes = [] if "bags" in pair else boxes

    encodings, encode = [], fixed_point.encoded
    monkeypatch.setattr(fixed_point, "encoded", lambda own: encodings.append(0) or encode(own))

    def train():
        if where == "simulated":
            return oncofed.train(tables, out=out, boxes=boxes, **settings)
        return run(link.with_roster(), out, **settings)

    if CELLS[pair] == "no":
        with pytest.raises(oncofed.OncofedError) as refusal:
            train()
        said = str(refusal.value).replace("_", "-")  # as keywords, or as flags
        assert all(FEATURES[name][1].removeprefix("--") in said for name in pair)
        assert not list(own_folder.rglob("coordinator.safetensors"))
        assert not any(isinstance(query, queries.WithWeights) for _, query, _ in link.sent)
        return
    results = train()
    # Under auto, these sites are too small for heads of their own.
    idle = {"personal heads"} if settings.get("recipe") == "auto" else set()
    models = models_in(results, where)
    for found, home, homes in models:
        assert found["last_round"]["round"] == settings["rounds"]
        assert [site[0] for site in found["history"][-1]["sites"]] == list("abc")
        found |= traces_in(own_folder, home, homes) | {"fixed_point_sums": len(encodings)}
        found |= {"models": len(models)}
        if "withheld calls" in pair:
            (row,) = oncofed.load_model(own_folder / home).predict(examples / "stranger.csv")
            found["withholds_a_stranger"] = row.probability is None and "training" in row.problem
        assert [name for name in set(pair) - idle if not FEATURES[name][2](found)] == []
        if where == "simulated" or "ε" not in pair:  # whose real scores have noise
            assert_scores_are_those_of_the_predictions(found, own_folder, homes, where)
    sent = [messages.decode_reply(r) for _, query, r in link.sent if query.round_number]
    masked = {list(reply) == ["masked"] for reply in sent if isinstance(reply, Tensors)}
    assert masked == ({"secure aggregation" in pair} if link.sent and settings["rounds"] else set())


def models_in(results, where):
    """Each outcome's results, its run's folder, and a pattern for the folders of its images."""
    if "folders" not in results:
        return [(results, "run", "run" if where == "simulated" else "sites/*/runs/*")]
    homes = [f"run/{results['folders'][column]}" for column in OUTCOMES]
    return [
        (results["outcomes"][column], home, home if where == "simulated" else f"sites/*/runs/*-{n}")
        for n, (column, home) in enumerate(zip(OUTCOMES, homes, strict=True), start=1)
    ]


def assert_scores_are_those_of_the_predictions(found, folder, place, where):
    """By scikit-learn. A real federation's predictions lie at its sites."""
    rows = [row for path in folder.glob(f"{place}/predictions.csv") for row in rows_of(path)]
    expected = [(found, rows)]
    for band, scored in found.get("subgroups", {}).get("age", {}).items():
        is_young = "under" in band
        expected.append((scored, [r for r in rows if (int(Path(r["path"]).stem) < 9) == is_young]))
    if found.get("units"):
        units = [row for p in folder.glob(f"{place}/unit-predictions.csv") for row in rows_of(p)]
        expected.append((found["units"], units))
    if found["baselines"] and where == "simulated":
        pooled = rows_of(folder / place / "other-predictions/pooled.csv")
        expected.append((found["baselines"]["pooled"], pooled))
    for scored, own in expected:
        labels, calls = ([row[column] for row in own] for column in ("label", "predicted"))
        assert scored["test"]["images"] == len(own)
        assert scored["test"]["accuracy"] == (
            pytest.approx(accuracy_score(labels, calls)) if own else None
        )
        if where == "simulated" and len(set(labels)) > 1:
            assert scored["test"]["auc"] == pytest.approx(auc_of(own, labels))


def auc_of(rows, labels):
    """Of cancer, or the mean of each class that is there against the rest."""
    columns = {name: f"probability_{name}" for name in set(labels) & set(NAMES)} or {
        "1": "probability"
    }
    return fmean(
        roc_auc_score([label == name for label in labels], [float(row[column]) for row in rows])
        for name, column in columns.items()
    )


def traces_in(folder, home, homes):
    """What features leave in files, and not in the results."""
    heads = [*folder.glob(f"{home}/site-models/*"), *folder.glob(f"{homes}/personal/model.*")]
    states = [load_file(path) for path in folder.glob("**/checkpoint/**/round-1.safetensors")]
    metadata = read_model(folder / home / "model.safetensors")[1]
    return {
        "heads": len(heads),
        "rows_split": sum(len(rows_of(path)) for path in folder.glob(f"{homes}/splits.csv")),
        "features_summed": metadata.architecture.features_summed,
        "read": [covariate.column for covariate in metadata.covariates],
        "keeps_its_error": any(name.startswith("lost/") for state in states for name in state),
    }
