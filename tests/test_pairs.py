"""Runs every cell of the table in docs/pairs.md, in a simulation and at real sites."""

import re
from pathlib import Path

import pytest
from federations import Direct, run
from films import film
from making import TINY, save
from plugins import FAIR
from safetensors.numpy import load_file
from slides import NAMES, bag, write_features

import oncofed
from oncofed.federation import tasks
from oncofed.models.file import read_model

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
# For each: its settings, the word that names it in a refusal, and what shows that it was at work.
FEATURES = {
    "folds": ({"folds": 2}, "folds", lambda found: len(found["folds"]) == 2),
    "subtypes": ({"classes": NAMES}, "classes", lambda found: len(found["test"]["confusion"]) == 3),
    "bags": ({}, "slides", lambda found: found["data"]["bags"]["width"] == 12),
    "boxes": ({"pooling": "lesions"}, "boxes", lambda found: found["marks"]["images"] > 0),
    "covariates": ({"covariate": "age"}, "covariate", lambda found: found["read"] == ["age"]),
    "personal heads": ({"personal_heads": True}, "personal", lambda found: found["heads"] == 3),
    "plug-ins": ({"method": "fair:Fair"}, "method", lambda found: "q" in found["settings"]),
    "compression": ({"compress": True}, "compress", lambda found: found["keeps_its_error"]),
    "secure aggregation": (
        {"secure_aggregation": True},
        "secure-aggregation",
        lambda found: found["is_masked"],
    ),
    "ε": ({"epsilon": 8}, "epsilon", lambda found: 7 < found["privacy"]["epsilon"] <= 8),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Three sites of films and three of bags. labels.csv is of cancer, and data.csv of subtypes."""
    root = tmp_path_factory.mktemp("pairs")
    for seed, site in enumerate("abc"):
        boxes = ["path,x,y,width,height"]
        for n in range(18):
            pixels, box = film([seed, n], "LEFT", n % 3 == 1)
            save(root / "films" / site / f"{n}.png", pixels)
            write_features(root / "bags" / site / f"{n}.npy", bag([seed, n], n % 3))
            boxes.append(",".join(map(str, (f"{n}.png", *box))))
        (root / "films" / site / "boxes.csv").write_text("\n".join(boxes))
        for kind, suffix in (("films", "png"), ("bags", "npy")):
            for table, labels in (("labels.csv", "010"), ("data.csv", NAMES)):
                rows = [f"{n}.{suffix},{labels[n % 3]},{site}{n},{40 + n}" for n in range(18)]
                (root / kind / site / table).write_text(
                    "\n".join(["path,label,patient,age", *rows])
                )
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
    assert len(CELLS) == 55 and set(CELLS.values()) == {"yes", "sim", "no"}
    explained = {frozenset(pair) for pair in re.findall(r"^\| (.*?) and (.*?) \|", PAGE, re.M)}
    assert {frozenset(pair) for pair, cell in CELLS.items() if cell == "no"} <= explained


@pytest.mark.parametrize("where", ["simulated", "real"])
@pytest.mark.parametrize("pair", CELLS, ids=" + ".join)
def test_a_pair_runs_or_is_refused_up_front_as_the_table_says(root, own_folder, pair, where):
    (own_folder / "fair.py").write_text(FAIR)
    settings, out = QUICK | FEATURES[pair[0]][0] | FEATURES[pair[1]][0], own_folder / "run"
    table = "data.csv" if "subtypes" in pair else "labels.csv"
    tables = [root / ("bags" if "bags" in pair else "films") / site / table for site in "abc"]
    boxes = sorted(root.glob("films/*/boxes.csv")) if "boxes" in pair else []
    own = {"allow_method": "fair:Fair", "allow_column": "age", "report_images": False}
    link = Sites(tables, own_folder / "sites", classes=settings.get("classes", ()), **own)
    link.boxes = [] if "bags" in pair else boxes

    def train():
        if where == "simulated":
            return oncofed.train(tables, out=out, boxes=boxes, **settings)
        return run(link.with_roster(), out, **settings)

    if CELLS[pair] == "no" or (CELLS[pair], where) == ("sim", "real"):
        with pytest.raises(oncofed.OncofedError) as refusal:
            train()
        named = [FEATURES[name][1] in str(refusal.value) for name in pair]
        assert all(named) if CELLS[pair] == "no" else "in one place" in str(refusal.value)
        assert not list(own_folder.rglob("coordinator.safetensors"))
        assert not any(isinstance(task, tasks.WithWeights) for _, task, _ in link.sent)
        return
    found = train()
    assert found["last_round"]["round"] == 1 and found["history"][-1]["sites"] == list("abc")
    found |= traces_in(own_folder, found, where)
    assert all(FEATURES[name][2](found) for name in pair)


def traces_in(folder, found, where):
    """What features leave in files, and not in the results."""
    heads = [*folder.glob("run/site-models/*"), *folder.glob("sites/*/runs/*/personal/model.*")]
    states = [load_file(path) for path in folder.glob("**/checkpoint/**/round-1.safetensors")]
    metadata = read_model(folder / "run/model.safetensors")[1]
    is_masked = any(folder.glob("run/checkpoint/attempts.json"))
    return {
        "heads": len(heads),
        "read": [covariate.column for covariate in metadata.covariates],
        "keeps_its_error": any(name.startswith("lost/") for state in states for name in state),
        "is_masked": is_masked if where == "real" else found["settings"]["secure_aggregation"],
    }
