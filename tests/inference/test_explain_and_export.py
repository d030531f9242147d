import shutil
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from making import TINY, class_folders, in_this_process, pictures, rows_of, save, texture
from sklearn.metrics import roc_auc_score

import oncofed
from oncofed.api import draw_report
from oncofed.cli.predictions import write_and_show
from oncofed.data.images.cache import Cache
from oncofed.data.images.prepare import as_rgb, resize
from oncofed.data.phantoms import HOSPITALS, draw_hospitals, phantom
from oncofed.inference.export import export_onnx
from oncofed.inference.loaded import LoadedModel
from oncofed.inference.score_table import Scores
from oncofed.models.classifier import build_classifier
from oncofed.models.file import read_model
from oncofed.models.gradcam import gradcam_of
from oncofed.runs.folder import RunFolder
from oncofed.study.settings import ReadingSettings
from oncofed.targets.binary import Binary
from oncofed.training.learner import place

pytestmark = pytest.mark.usefixtures("no_report")
SEVEN = ["resnet18", "resnet34", "resnet50", "mobilenet_v2", "efficientnet_b0"]
SEVEN += ["alexnet", "squeezenet1_1"]


def test_the_heat_falls_on_the_phantoms_lesions_and_goes_with_the_weights(tmp_path):
    tables = draw_hospitals(tmp_path)[:2]
    metrics = oncofed.train(
        tables,
        out=tmp_path / "run",
        recipe="robust",
        rounds=0,
        image_size=112,
        find_copies=False,
        split_column="none",
    )
    model, _ = read_model(tmp_path / "run/model.safetensors")

    def hits():
        found = []
        for seed in range(30):
            drawn = phantom(HOSPITALS["synthetic-city"], True, np.random.default_rng(seed))
            pixels, distance = (resize(np.ascontiguousarray(a), 112, 112) for a in drawn)
            found.append(distance.flat[gradcam_of(model, as_rgb(pixels)).argmax()] < 0.12)
        return np.mean(found)  # by chance, 4.5%

    assert hits() >= 0.8
    model = build_classifier(oncofed.Study(weights="none"), 112, 112, seed=1)
    assert hits() <= 0.25

    patients = {}
    for row in rows_of(tmp_path / "run/predictions.csv"):
        patients.setdefault((row["path"][:-6], int(row["label"])), []).append(
            float(row["probability"])
        )
    expected = roc_auc_score([label for _, label in patients], list(map(max, patients.values())))
    assert metrics["patients"]["test"]["auc"] == pytest.approx(expected)
    assert metrics["patients"]["test"]["images"] == len(patients)
    names = [row["path"] for row in rows_of(tmp_path / "run/predictions.csv")]
    assert len(patients) == sum(name.endswith("-1.png") for name in names) < len(names)
    draw_report(RunFolder(tmp_path / "run"))
    card = (tmp_path / "run/model-card.md").read_text("utf-8")
    assert f"{expected:.3f} (" in card and "apache-2.0" in card and "not a medical device" in card


@pytest.mark.parametrize("name", SEVEN)
def test_the_map_is_grad_cam_through_every_architecture(name):
    model = build_classifier(oncofed.Study(model=name, weights="none", pooling="last"), 96, 128, 0)
    pixels = texture(0, 128, colour=True)[:, :96].copy()
    maps = model.eval().encoder(torch.from_numpy(pixels[None]))[0].detach().requires_grad_()
    model.head(model.pooling([maps], model.encoder)).diff().backward()
    cam = (maps.grad.mean((2, 3), keepdim=True) * maps).sum(dim=1)[0].detach().numpy()
    expected = cv2.resize(cam / abs(cam).max(), (96, 128))
    heat = gradcam_of(place(model, torch.device("cpu"), fast_layers=True), pixels)
    assert np.corrcoef(heat.ravel(), (expected - np.median(expected)).clip(0).ravel())[0, 1] > 0.9


@pytest.mark.parametrize("name", SEVEN)
@pytest.mark.parametrize("pooling", ["multiscale", "peaks"])
def test_a_head_that_reads_activity_puts_the_heat_where_the_texture_is(name, pooling):
    model = build_classifier(oncofed.Study(model=name, weights="none", pooling=pooling), 384, 64, 0)
    for left in (24, 280):
        pixels = np.full((64, 384, 3), 115, np.uint8)
        pixels[:, left : left + 64] = 255 * (texture(0, 64, colour=True) > 110)
        with torch.no_grad():
            model.train()(torch.from_numpy(np.stack([pixels] * 2)))
            busy, calm = model.eval().features(
                torch.from_numpy(np.stack([pixels, 0 * pixels + 115]))
            )
            model.head.weight[:] = torch.stack([calm - busy, busy - calm])
        assert left - 32 <= gradcam_of(model, pixels).mean(axis=0).argmax() < left + 96


def test_predict_explains_and_scores_patients_from_a_table(finished, tmp_path):
    pictures(tmp_path, "a.png", "b.png", "=c.dcm")
    (tmp_path / "t.csv").write_text(
        "file;Patient\na.png;=1+1\nb.png;=1+1\n=c.dcm;P2\ngone.png;P2\n"
    )
    outputs = {
        "out": tmp_path / "o.csv",
        "patients": tmp_path / "p.csv",
        "explain": tmp_path / "maps",
    }
    in_this_process("predict", finished[0], tmp_path / "t.csv", **outputs)
    rows, (first, second) = rows_of(outputs["out"]), rows_of(outputs["patients"])
    assert [bool(row["problem"]) for row in rows] == [False, False, False, True]
    assert cv2.imread(rows[2]["explanation"]).shape == (32, 64, 3)
    assert (first["patient"], second["images"], second["unreadable"]) == ("'=1+1", "2", "1")
    assert float(first["probability"]) == max(float(row["probability"]) for row in rows[:2])


def test_a_patient_keeps_the_ids_spelling_and_the_unreadable_image(finished, tmp_path):
    for site in "ab":
        pictures(tmp_path / site, "P_007-1.png", "P_007-2.png")
    (tmp_path / "b/P_007-2.png").write_text("damaged")
    found = oncofed.load_model(finished[0], patient_pattern=r"(P_\d+)").predict(
        [tmp_path / "a", tmp_path / "b"]
    )
    write_and_show(
        {"": Scores(Binary(()), found)}, tmp_path / "o.csv", tmp_path / "p.csv", as_json=False
    )
    assert [(row["patient"], row["unreadable"]) for row in rows_of(tmp_path / "p.csv")] == [
        ("P_007", "0"),
        ("P_007", "1"),
    ]


def test_evaluate_asks_about_a_class_that_meant_both_things_in_training(tmp_path):
    a, b = (
        class_folders(tmp_path / "a", 1, **{"0": 5, "1": 5}),
        class_folders(tmp_path / "b", 2, **{"1": 5, "2": 5}),
    )
    oncofed.train([a, b], out=tmp_path / "run", positive="2", **TINY)
    with pytest.raises(oncofed.OncofedError, match='Class "1" was positive at one site'):
        oncofed.evaluate(tmp_path / "run", b)


@pytest.mark.usefixtures("empty_cache")
def test_predict_keeps_no_patients_pixels(finished, hospitals):
    assert len(oncofed.load_model(finished[0]).predict(hospitals * 2)) == 140
    assert Cache().size() == 0


def test_a_report_can_leave_every_image_out(finished, hospitals, tmp_path):
    run = RunFolder(shutil.copytree(finished[0], tmp_path / "run"))
    assert "image/jpeg" in draw_report(run).read_text("utf-8")
    assert "image/jpeg" not in draw_report(run, images=False).read_text("utf-8")
    oncofed.train(hospitals, out=run.path, report_images=False, **TINY)
    assert "image/jpeg" not in draw_report(run).read_text("utf-8") and not any(
        run.path.rglob("*.jpg")
    )


def test_onnx_runtime_gives_predicts_probabilities_and_calls(finished, hospitals, tmp_path):
    assert export_onnx(LoadedModel(finished[0], ReadingSettings()), tmp_path / "m.onnx") <= 1e-4
    found = oncofed.load_model(finished[0]).predict(hospitals[1])
    pixels = np.stack([resize(cv2.imread(str(row.path)), 32, 32) for row in found])
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    probabilities, calls = session.run(None, {"pixels": pixels})
    assert probabilities == pytest.approx([row.probability for row in found], abs=1e-4)
    assert calls.tolist() == [row.predicted for row in found] and 0 < calls.mean() < 1
    assert session.run(None, {"pixels": pixels[:1]})[0].shape == (1,)
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()


def test_evaluate_notices_turned_copies_of_training_images(tmp_path):
    for number in range(12):
        name = f"{('benign', 'malignant')[number % 2]}/{number}.png"
        save(tmp_path / "old" / name, pixels := texture(number, 160, blur=2))
        save(
            tmp_path / "new" / name,
            np.rot90(pixels)[8:] if number < 8 else texture(number + 50, 160, blur=2),
        )
    oncofed.train(tmp_path / "old", out=tmp_path / "run", **TINY)
    learnt = [row["path"] for row in rows_of(tmp_path / "run/splits.csv") if row["split"] != "test"]
    count = sum(int(Path(path).stem) < 8 for path in learnt)
    alarms = oncofed.evaluate(tmp_path / "run", tmp_path / "new")["alarms"]
    assert any(
        f"{count} of these 12 images" in alarm and f"({count} as a turned" in alarm
        for alarm in alarms
    )


def test_evaluate_notices_images_unlike_any_that_trained_the_model(finished, tmp_path):
    model = shutil.copy(finished[0] / "model.safetensors", tmp_path)
    alike, stained = (class_folders(tmp_path / n, 9, benign=6, malignant=6) for n in "ab")
    for number, path in enumerate(stained.rglob("*.png")):
        save(path, texture(number, colour=True) + np.uint8([70, 0, 50]))
    found = [oncofed.evaluate(model, data, find_copies=False) for data in (alike, stained)]
    assert ["look unlike" in str(metrics["alarms"]) for metrics in found] == [False, True]
    assert "was not checked" in str(found[0]["warnings"])
