"""Models that learn from boxes where to look, from training to use."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import PIL.Image
import pytest
from encoders import timm_folder
from federations import Direct, largest_gap, run
from films import HEIGHT, OF_FILMS, WIDTH, screening_unit
from making import in_this_process, load_study, rows_of
from sklearn.metrics import roc_auc_score

import oncofed
from oncofed import OncofedError, Study
from oncofed.cli.presets import write_preset
from oncofed.data.decoding.decode import decode
from oncofed.data.images.prepare import as_rgb, prepare
from oncofed.deploy.settings import SiteSettings
from oncofed.federation import queries
from oncofed.models.file import read_model
from oncofed.runs.learner import model_for


@pytest.fixture(scope="module")
def units(tmp_path_factory):
    root = tmp_path_factory.mktemp("units")
    each = [screening_unit(root / name, seed) for seed, name in enumerate("abc")]
    return [list(own) for own in zip(*each, strict=True)]


@pytest.fixture(scope="module")
def trained(units, tmp_path_factory):
    """The third site has no boxes."""
    out = tmp_path_factory.mktemp("trained") / "run"
    return out, oncofed.train(units[0], out=out, boxes=units[1][:2], views=2, **OF_FILMS)


def is_hit(row, boxes):
    (box,) = (own for own in boxes if row.path.match(own["path"]))
    x, y, side = (int(box[name]) for name in ("x", "y", "width"))
    return x <= row.mark_x < x + side and y <= row.mark_y < y + side


def test_the_marks_hit_and_the_report_says_how_often(units, trained):
    out, metrics = trained
    tested = [row["path"] for row in rows_of(out / "predictions.csv") if row["site"] != "c"]
    boxes = rows_of(units[1][0]) + rows_of(units[1][1])
    hits = sum(is_hit(row, boxes) for row in oncofed.load_model(out).predict(tested))
    assert (metrics["marks"]["hits"], metrics["marks"]["images"]) == (hits, len(tested))
    assert hits >= 0.85 * len(tested) and metrics["test"]["auc"] > 0.95
    assert f"in a box on {hits} of {len(tested)} test" in (out / "report.html").read_text("utf-8")


def test_predict_needs_no_boxes_and_scores_breasts_as_the_run_did(units, trained, tmp_path):
    out, metrics = trained
    in_this_process("predict", out, *units[0], out=tmp_path / "p.csv", explain=tmp_path / "maps")
    ours = {row["path"]: row for row in rows_of(tmp_path / "p.csv")}
    breasts = {}
    for row in rows_of(out / "predictions.csv"):
        own = ours[row["path"]]
        assert float(own["probability"]) == pytest.approx(float(row["probability"]), abs=1e-4)
        assert own["breast"].upper() in row["path"]
        breasts.setdefault((row["patient"], row["label"]), []).append(own)
    means = [np.mean([float(r["probability"]) for r in both]) for both in breasts.values()]
    assert means == pytest.approx([float(b[1]["breast_probability"]) for b in breasts.values()])
    labels, scores = [int(label) for _, label in breasts], metrics["units"]["test"]
    assert scores["auc"] == pytest.approx(roc_auc_score(labels, means))
    assert scores["tp"] + scores["fp"] == sum(
        int(b[0]["breast_predicted"]) for b in breasts.values()
    )

    shown = np.array(PIL.Image.open(own["explanation"]))[:HEIGHT, :WIDTH]
    ring = np.argwhere((shown == (255, 110, 0)).all(axis=2)).mean(axis=0)
    assert ring == pytest.approx([int(own["mark_y"]), int(own["mark_x"])], abs=1.5)


def test_evaluate_counts_hits_at_a_site_whose_boxes_never_trained(units, trained, tmp_path):
    labels, boxes = units[0][2], units[1][2]
    metrics = oncofed.evaluate(trained[0], labels, tmp_path / "e", boxes=boxes)
    rows = oncofed.load_model(trained[0]).predict(labels)
    assert metrics["marks"]["hits"] == sum(is_hit(row, rows_of(boxes)) for row in rows) > 30
    assert metrics["units"]["test"]["images"] == metrics["marks"]["patients"] == 20


@pytest.mark.usefixtures("no_report")
def test_the_boxes_of_held_out_films_never_touch_the_model(units, trained, tmp_path):
    splits = {row["path"]: row["split"] for row in rows_of(trained[0] / "splits.csv")}
    lines = ["path,x,y,width,height"]
    for table in units[1][:2]:
        for path, *box in map(dict.values, rows_of(table)):
            is_training = splits[path := str(table.parent / path)] == "train"
            lines.append(",".join([path, *(box if is_training else "1199")]))
    (moved := tmp_path / "moved.csv").write_text("\n".join(lines))
    metrics = oncofed.train(units[0], out=tmp_path / "run", boxes=moved, views=2, **OF_FILMS)
    assert largest_gap(trained[0], tmp_path / "run") == 0 and metrics["marks"]["hits"] == 0
    with pytest.raises(OncofedError, match="on other data"):
        oncofed.train(units[0], out=tmp_path / "run", boxes=units[1][:2], views=2, **OF_FILMS)


@pytest.mark.usefixtures("no_report")
def test_folds_pool_their_marks_and_breasts_and_rounds_train_the_head(units, tmp_path):
    settings = OF_FILMS | {"folds": 2, "rounds": 1, "personal_heads": True}
    metrics = oncofed.train(units[0][:2], out=tmp_path / "run", boxes=units[1][0], **settings)
    assert metrics["marks"]["images"] == metrics["units"]["test"]["images"] == 40


class WithBoxes(Direct):
    def agent(self, site):
        boxes = () if site == "c" else self.tables[site].with_name("boxes.csv")
        self.settings = SiteSettings(**dict(self.settings) | {"boxes": boxes})
        return super().agent(site)


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("masked", [False, True])
def test_real_sites_give_the_simulators_model_and_hits(units, tmp_path, masked):
    settings = OF_FILMS | {"secure_aggregation": masked, "compress": not masked, "rounds": 2}
    link = WithBoxes(units[0], tmp_path).with_roster()
    real = run(link, tmp_path / "real", pooling="lesions", **settings)
    simulated = oncofed.train(units[0], out=tmp_path / "simulated", boxes=units[1][:2], **settings)
    assert largest_gap(tmp_path / "real", tmp_path / "simulated") == 0
    assert real["marks"] == simulated["marks"] and real["marks"]["hits"]
    assert ("Only 2 sites gave boxes" in " ".join(real["warnings"])) == masked
    assert load_study(tmp_path / "real/study.toml", {}).pooling == "lesions"


def test_a_site_with_boxes_on_too_few_patients_sends_nothing_of_them(units, tmp_path):
    shutil.copytree(units[0][0].parent, site := tmp_path / "data/a")
    lines = units[1][0].read_text("utf-8").split("\n")
    beyond_the_crop = [line.partition(",")[0] + ",50,0,9,9" for line in lines[9:]]
    (site / "boxes.csv").write_text("\n".join(lines[:9] + beyond_the_crop))
    link = WithBoxes([site / "labels.csv"], tmp_path, min_class_images=5)
    metrics = run(link, tmp_path / "run", pooling="lesions", **OF_FILMS)
    assert "marks nothing" in " ".join(metrics["warnings"]) and not metrics["marks"]
    assert not any(isinstance(query, queries.TestMarks) for _, query, _ in link.sent)
    assert oncofed.load_model(tmp_path / "run").predict(site / "images")[0].mark_x is None
    run(link, tmp_path / "other", **OF_FILMS)  # a study that has no use for them


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("is_transformer", [False, True])
def test_onnx_gives_the_same_probability_and_place(units, trained, tmp_path, is_transformer):
    out = tmp_path / "run" if is_transformer else trained[0]
    if is_transformer:
        timm_folder(tmp_path / "vit", depth=4)
        settings = OF_FILMS | {"model": str(tmp_path / "vit"), "weights": "imagenet"}
        oncofed.train(units[0][0], out=out, boxes=units[1][0], **settings)
    in_this_process("export", out, onnx=tmp_path / "m.onnx")
    rows = oncofed.load_model(out).predict(sorted(units[0][2].parent.glob("*/*"))[:5])
    pixels = [as_rgb(prepare(decode(row.path).pixels, Study(**OF_FILMS))) for row in rows]
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    probability, _, suspicion = session.run(None, {"pixels": np.stack(pixels)})
    assert probability == pytest.approx([row.probability for row in rows], abs=1e-4)
    peaks = 22 + 116 * (suspicion.max(axis=2).argmax(axis=1) + 0.5) / suspicion.shape[1]
    assert peaks == pytest.approx([row.mark_y for row in rows], abs=14)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"boxes": "b.csv", "pooling": "peaks"}, "nothing would read `boxes`"),
        ({"boxes": "b.csv", "frozen_stages": 2}, "spoil the lesion finder"),
        ({"boxes": "b.csv", "epsilon": 3}, "`epsilon` cannot be combined with `boxes`"),
        ({"pooling": "lesions"}, "Add `boxes=FILE`"),
    ],
)
def test_what_cannot_work_is_refused(units, tmp_path, settings, message):
    with pytest.raises(OncofedError, match=message):
        oncofed.train(units[0], out=tmp_path / "run", **OF_FILMS | settings)


@pytest.mark.usefixtures("own_folder")
def test_the_presets_section_holds_only_with_boxes_and_flags_beat_it():
    write_preset("mammography")
    assert load_study("mammography.toml", {"boxes": None}).model == "resnet18"
    for flags in ({"boxes": ["b.csv"]}, {"pooling": "lesions"}):
        study = load_study("mammography.toml", flags | {"image_size": 224})
        assert (study.model, study.image_size) == ("facebook/dinov2-base", 224)
        assert study.crop_breast and study.pooling == "lesions"
    Path("own.toml").write_text('boxes = "b.csv"\n' + Path("mammography.toml").read_text("utf-8"))
    assert load_study("own.toml", {}).boxes == (str(Path("b.csv").absolute()),)
    assert load_study("own.toml", {"boxes": ["none"]}) == load_study("mammography.toml", {})


@pytest.mark.usefixtures("no_report")
def test_the_breasts_pooling_can_be_changed_and_evaluations_follow_it(units, trained, tmp_path):
    out = shutil.copytree(trained[0], tmp_path / "run")
    metrics = oncofed.train(config=out / "study.toml", out=out, unit_pooling="max")
    scored = oncofed.evaluate(out, units[0][2], tmp_path / "scored", find_copies=False)
    assert metrics["units"]["pooling"] == scored["units"]["pooling"] == "max"
    assert scored["units"]["threshold"] == metrics["units"]["threshold"]


def test_a_model_of_lesions_serves_as_weights(trained):
    study = Study(
        **OF_FILMS | {"weights": str(trained[0] / "model.safetensors")}, pooling="lesions"
    )
    ours, theirs = model_for(study), read_model(trained[0] / "model.safetensors")[0]
    pairs = zip(ours.encoder.parameters(), theirs.encoder.parameters(), strict=True)
    assert all(one.equal(other) for one, other in pairs)
