"""Predicting, evaluating and inspecting."""

import shutil

import numpy as np
import PIL.Image
import pytest
from making import class_folders, pictures, rows_of, save, surveyed, texture

import oncofed
from oncofed import OncofedError
from oncofed.base.tensor_file import read_tensors, write_tensors
from oncofed.inference.inspection import inspect
from oncofed.study.settings import InspectSettings


def test_the_model_file_alone_repeats_the_test_predictions_in_any_company(finished, tmp_path):
    run, metrics = finished
    model = oncofed.load_model(shutil.copy(run / "model.safetensors", tmp_path), threads=1)
    rows = rows_of(run / "predictions.csv")
    together = model.predict(run / "predictions.csv")
    assert [(p.probability, p.predicted) for p in together] == [
        (float(row["probability"]), int(row["predicted"])) for row in rows
    ]
    (alone,) = model.predict(rows[3]["path"])
    assert alone.probability == pytest.approx(together[3].probability, abs=1e-6)
    assert model.threshold == metrics["threshold"]


def test_an_unreadable_image_is_marked_and_the_rest_are_scored(finished, tmp_path):
    pictures(tmp_path, "a.png", "c.dcm")
    (tmp_path / "b.png").touch()
    found = oncofed.load_model(finished[0]).predict(tmp_path)
    assert [p.probability is None for p in found] == [False, True, False]
    assert "empty" in found[1].problem


@pytest.mark.parametrize(
    ("header", "role"), [("file,filename,patient,age", "path"), ("path,age,subject,mrn", "patient")]
)
def test_predict_refuses_rival_columns_as_training_does(finished, tmp_path, header, role):
    pictures(tmp_path, "a.png", "b.png")
    (table := tmp_path / "new.csv").write_text(f"{header}\na.png,b.png,P1,P2\n")
    with pytest.raises(OncofedError, match=f"could each be the {role}.*`{role}_column="):
        oncofed.load_model(finished[0]).predict(table)
    chosen = {f"{role}_column": "filename" if role == "path" else "mrn"}
    (row,) = oncofed.load_model(finished[0], **chosen).predict(table)
    assert (row.path.name, row.patient) == (("b.png", "P1") if role == "path" else ("a.png", "P2"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": "99"}, "newer oncofed"),
        ({"threshold": "7"}, "not a model that oncofed wrote"),
        ({"architecture": '{"model": "resnet18", "pooling": "last"}'}, "do not fit"),
        ({"architecture": '{"model": "hf-hub:a/b", "pooling": "last"}'}, "that oncofed wrote"),
    ],
)
def test_an_altered_model_file_is_refused(finished, tmp_path, change, message):
    tensors, metadata = read_tensors(finished[0] / "model.safetensors", "")
    write_tensors(tmp_path / "model.safetensors", tensors, metadata | change)
    with pytest.raises(OncofedError, match=message):
        oncofed.load_model(tmp_path)


def test_evaluating_the_test_images_gives_the_runs_own_scores(finished, tmp_path):
    run, metrics = finished
    found = oncofed.evaluate(run, run / "predictions.csv", tmp_path, find_copies=False)
    assert found["test"] == pytest.approx(metrics["test"])
    assert not found["alarms"] and (tmp_path / "report.html").exists()


def test_evaluating_training_images_is_an_alarm_and_never_replaces_the_run(
    finished, hospitals, tmp_path
):
    moved = shutil.copytree(hospitals[0], tmp_path / "moved")
    found = oncofed.evaluate(finished[0], moved, tmp_path / "out", find_copies=False)
    assert "32 of these 40 images were used to train" in found["alarms"][-1]
    assert ".png, and 27 more" in found["alarms"][-1]
    with pytest.raises(OncofedError, match="another command"):
        oncofed.evaluate(finished[0], hospitals[0], finished[0])


def test_inspect_lists_every_problem_and_its_manifest_is_data(tmp_path):
    data = class_folders(tmp_path / "data", benign=3, malignant=2)
    shutil.copy(data / "benign/0.png", data / "benign/copy.png")
    shutil.copy(data / "benign/1.png", data / "malignant/clash.png")
    (data / "benign/2.png").write_bytes(b"?")
    names = [
        "benign/0",
        "benign/1",
        "benign/2",
        "benign/copy",
        "benign/gone",
        "malignant/0",
        "malignant/clash",
    ]
    (data / "t.csv").write_text(
        "path,label\n" + "".join(f"{n}.png,{n.split('/')[0]}\n" for n in names)
    )
    found = inspect([data / "t.csv"], InspectSettings(), tmp_path / "manifest.csv", None).stored()
    (source,) = found["sources"]
    assert found["copies"] == [[str(data / "benign/0.png"), str(data / "benign/copy.png")]]
    assert found["conflicts"] == [
        {str(data / "benign/1.png"): "benign", str(data / "malignant/clash.png"): "malignant"}
    ]
    assert [problem["where"] for problem in found["unreadable"]] == [str(data / "benign/2.png")]
    assert "gone.png" in source["rows_without_file"][0]["cause"]
    assert source["files_without_row"] == [str(data / "malignant/1.png")]
    again = surveyed(tmp_path / "manifest.csv").images
    assert [image.label for image in again] == [0, 0, 1] and again[0].patient == again[1].patient


def test_previews_show_the_models_input_under_unique_names(tmp_path):
    save(tmp_path / "data/odd/a.png", texture(0, 64))
    save(tmp_path / "data/odder/A.bmp", texture(1, 64))
    found = inspect([tmp_path / "data"], InspectSettings(image_size=64), None, tmp_path / "seen")
    assert "--positive" in found.warnings[0]
    assert {p.name for p in (tmp_path / "seen").glob("*.png")} == {
        "a.png",
        "A-2.png",
        "contact-sheet.png",
    }
    assert np.array_equal(PIL.Image.open(tmp_path / "seen/A-2.png"), texture(1, 64))
    with pytest.raises(OncofedError, match="would replace"):
        inspect(
            [tmp_path / "data"],
            InspectSettings(),
            None,
            shutil.copytree(tmp_path / "data/odd", tmp_path / "mine"),
        )


def test_inspects_outputs_neither_replace_nor_join_the_data(tmp_path):
    pictures(tmp_path, "images/a.png", "images/b.png")
    (tmp_path / "labels.csv").write_text("path,label\na,0\nb,1\n")
    with pytest.raises(OncofedError, match="would replace a file of yours"):
        inspect([tmp_path], InspectSettings(), tmp_path / "labels.csv", None)
    for _ in range(2):
        assert inspect([tmp_path], InspectSettings(), None, tmp_path / "previews").images == 2
