"""Named classes of images, through every command."""

import json
import re

import numpy as np
import onnxruntime
import pytest
from making import TINY, in_this_process, rows_of, save, texture
from sklearn.metrics import confusion_matrix, roc_auc_score

import oncofed
from oncofed import OncofedError

BLURS = {"=fine, <b>": 0.5, "medium": 1.3, "Coarse": 4}
NAMES = list(BLURS)
QUICK = TINY | {"rounds": 0, "classes": NAMES}


def subtypes(root, seed, counts):
    lines = ["path,label,patient,age"]
    for label, ((name, blur), count) in enumerate(zip(BLURS.items(), counts, strict=True)):
        for number in range(count):
            path = save(root / f"{label}-{number}.png", texture([seed, label, number], blur=blur))
            lines.append(f'{path.name},"{name}",{seed}-{label}-{number // 2},{50 + label + number}')
    (root / "labels.csv").write_text("\n".join(lines))
    return root / "labels.csv"


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    root = tmp_path_factory.mktemp("subtypes")
    counts = {"a": (24, 20, 0), "b": (0, 20, 24), "c": (12, 10, 10)}
    return [subtypes(root / name, seed, own) for seed, (name, own) in enumerate(counts.items())]


@pytest.fixture(scope="module")
def folded(tables, tmp_path_factory):
    out = tmp_path_factory.mktemp("folded") / "run"
    asked = {
        "folds": 2,
        "baselines": True,
        "personal_heads": True,
        "subgroup": "age:60",
        "unit": "age",
    }
    return out, oncofed.train(tables, out=out, **QUICK | asked)


def test_the_scores_are_those_of_the_predictions(folded):
    out, metrics = folded
    rows = rows_of(out / "predictions.csv")
    labels, calls = (
        [NAMES.index(r[key].lstrip("'")) for r in rows] for key in ("label", "predicted")
    )
    given = np.array([[float(row[f"probability_{name}"]) for name in NAMES] for row in rows])
    assert len(rows) == 120 and "probability" not in rows[0]
    assert metrics["test"]["auc"] == pytest.approx(roc_auc_score(labels, given, multi_class="ovr"))
    assert metrics["test"]["confusion"] == confusion_matrix(labels, calls).tolist()
    assert metrics["test"]["balanced_accuracy"] > 0.85
    for label, own in enumerate(metrics["classes"].values()):
        assert own["test"]["auc"] == pytest.approx(
            roc_auc_score(np.equal(labels, label), given[:, label])
        )
    assert metrics["personal"].keys() == metrics["baselines"]["alone"].keys() == {"a", "b", "c"}
    assert metrics["patients"]["test"]["images"] == 60


def test_no_page_speaks_of_cancer_and_names_stay_text(folded):
    for name in (
        "report.html",
        "model-card.md",
        "methods-paragraph.md",
        "tripod-ai.md",
        "tables/all-tables.tex",
    ):
        text = re.sub(r"base64,[^\"]*", "", (folded[0] / name).read_text("utf-8"))
        assert not re.findall(".{30}cancer.{0,30}", text, re.IGNORECASE), name
    page = (folded[0] / "report.html").read_text("utf-8")
    assert "=fine, &lt;b&gt;" in page and "fine, <b>" not in page and "Macro AUC" in page


@pytest.mark.usefixtures("no_report")
def test_predict_evaluate_and_onnx_agree(folded, tables, tmp_path):
    model, scores = oncofed.load_model(folded[0]), tmp_path / "scores.csv"
    assert model.classes == tuple(NAMES) and model.threshold is None
    for _ in range(2):  # the second replaces the first
        in_this_process(
            "predict",
            folded[0],
            tables[2],
            out=scores,
            patients=tmp_path / "p.csv",
            explain=tmp_path / "maps",
        )
    found = oncofed.evaluate(folded[0], tables[2], tmp_path / "e", find_copies=False)
    assert "were used to train" in found["alarms"][0]
    ours, theirs = (
        {r["path"]: r for r in rows_of(p)} for p in (scores, tmp_path / "e/predictions.csv")
    )
    for path, row in ours.items():
        assert float(row["probability_medium"]) == pytest.approx(
            float(theirs[path]["probability_medium"]), abs=1e-6
        )
        assert row["predicted"] == theirs[path]["predicted"]
    assert len(rows_of(tmp_path / "p.csv")) == 16 and len(list(tmp_path.glob("maps/*.png"))) == 32
    in_this_process("export", folded[0], onnx=tmp_path / "m.onnx")
    pixels = texture(5, side=32, blur=1.2, colour=True)
    (row,) = model.predict(save(tmp_path / "new.png", pixels))
    given, call = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"pixels": pixels[None]}
    )
    assert given[0] == pytest.approx(list(row.probabilities.values()), abs=1e-4)
    assert NAMES[call[0]] == row.predicted and row.probability == row.probabilities[row.predicted]


@pytest.mark.usefixtures("no_report")
def test_a_hospital_without_a_class_can_be_scored_and_adapted_to(folded, tmp_path):
    table = subtypes(tmp_path / "new", 9, (10, 10, 0))
    found = oncofed.evaluate(folded[0], table, tmp_path / "e", find_copies=False)
    assert found["classes"]["Coarse"]["test"]["auc"] is None and found["test"]["auc"] > 0.9
    oncofed.adapt(folded[0], table, tmp_path / "own", find_copies=False)
    rows = oncofed.load_model(tmp_path / "own").predict(subtypes(tmp_path / "more", 8, (4, 4, 4)))
    assert sum(row.predicted == NAMES[int(row.path.name[0])] for row in rows) >= 10
    with pytest.raises(OncofedError, match="Leave out `classes`, `positive`"):
        oncofed.evaluate(folded[0], table, positive="medium")


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(
    "settings", [{"method": "scaffold", "covariate": "age"}, {"recipe": "paper"}], ids=str
)
def test_a_run_that_was_extended_equals_one_that_was_not(tables, tmp_path, settings):
    settings = QUICK | settings | {"keep": "last"}
    oncofed.train(tables, out=tmp_path / "a", **settings | {"rounds": 1})
    one, other = (oncofed.train(tables, out=tmp_path / n, **settings | {"rounds": 2}) for n in "ab")
    assert one["test"] == other["test"] and one["thresholds"] == other["thresholds"]


def test_compare_and_tune_take_classes(tables, tmp_path):
    settings = QUICK | {"rounds": 1, "classes": "all", "report_images": False}
    oncofed.compare(tables, out=tmp_path / "grid", methods="fedavg,median", seeds=1, **settings)
    rows = rows_of(tmp_path / "grid/results.csv")
    paired = oncofed.compare_runs(*(tmp_path / "grid" / row["folder"] for row in rows))
    assert paired["first"]["test"]["auc"] == pytest.approx(float(rows[0]["auc"]))
    assert np.shape(paired["first"]["test"]["confusion"]) == (3, 3)
    del settings["batch_size"]
    tuned = oncofed.tune(
        tables[2],
        out=tmp_path / "tuned",
        trials=2,
        search_rounds=1,
        validation_share=0.3,
        **settings,
    )
    assert len(tuned["trials"]) == 2


@pytest.mark.usefixtures("no_report")
def test_the_order_of_the_classes_changes_no_score(tables, tmp_path):
    oncofed.train(tables, out=tmp_path / "a", **QUICK | {"folds": 2, "fold": 1})
    for name, classes in (("b", NAMES), ("c", NAMES[1:] + NAMES[:1])):
        model = tmp_path / "a"
        if name == "c":
            oncofed.train(
                tables, out=(model := tmp_path / "turned"), **QUICK | {"classes": classes}
            )
        oncofed.evaluate(
            model, subtypes(tmp_path / "new", 7, (8, 8, 8)), tmp_path / name, find_copies=False
        )
    alone = json.loads((tmp_path / "c/metrics.json").read_text("utf-8"))["test"]
    paired = oncofed.compare_runs(tmp_path / "b", tmp_path / "c")["second"]["test"]
    assert (paired["auc"], paired["f1"]) == pytest.approx((alone["auc"], alone["f1"]))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"classes": "medium,Corse"}, 'Did you mean "Coarse"'),
        ({"classes": "medium,coarse"}, "leave each such class out with `exclude"),
        ({"classes": "medium"}, "from 2 to 30 classes"),
        ({"positive": "medium"}, "leave out positive and negative"),
        ({"target_sensitivity": 0.9}, "`target_sensitivity` is for cancer against the rest"),
        ({"scenario": "balanced"}, "`scenario` is for cancer against the rest"),
    ],
)
def test_what_cannot_be_meant_is_refused(tables, tmp_path, settings, said):
    with pytest.raises(OncofedError, match=said):
        oncofed.train(tables, out=tmp_path / "run", **QUICK | settings)


@pytest.mark.usefixtures("no_report")
def test_a_run_that_merges_classes_into_cancer_says_so(tables, tmp_path):
    metrics = oncofed.train(
        tables[2], out=tmp_path / "run", negative="Coarse", **TINY | {"rounds": 0}
    )
    assert any('2 classes are merged into "positive"' in text for text in metrics["warnings"])
    assert "classes" not in metrics and "confusion" not in metrics["test"]
