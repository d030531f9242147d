import shutil
from dataclasses import replace

import numpy as np
import pytest
from making import TINY, clinic, record, rows_of
from safetensors.numpy import load_file

import oncofed
from oncofed import OncofedError
from oncofed.data.columns.covariates import covariates_of
from oncofed.inference.export import export_onnx
from oncofed.inference.loaded import LoadedModel
from oncofed.study.settings import ReadingSettings

SMALL = TINY | {"rounds": 1, "report_images": False, "test_share": 0.4, "keep": "last"}
BOTH = ["marker", "scanner"]


@pytest.fixture(scope="module")
def trained(clinics, tmp_path_factory):
    out = tmp_path_factory.mktemp("covariates") / "run"
    return out, oncofed.train(clinics, out=out, covariate=BOTH, **SMALL)


def edited(table, path, old, new):
    text = table.read_text("utf-8").replace(old, new).replace("\n", f"\n{table.parent}/")
    path.write_text(text)
    return path


def test_a_telling_covariate_is_learnt_and_standardised_on_training_images_alone(trained, clinics):
    run, metrics = trained
    without = metrics["covariates"]
    assert without["image_alone"]["test"]["auc"] < 0.8 < 0.9 < metrics["test"]["auc"]
    assert without["covariates_alone"]["test"]["auc"] > 0.9
    training = {row["path"] for row in rows_of(run / "splits.csv") if row["split"] == "train"}
    rows = [row for t in clinics for row in rows_of(t) if str(t.parent / row["path"]) in training]
    markers = [float(row["marker"]) for row in rows if row["marker"] != "NA"]
    weights = load_file(run / "model.safetensors")
    assert weights["covariates.mean"][0] == pytest.approx(np.mean(markers))
    assert weights["covariates.deviation"][0] == pytest.approx(np.std(markers), rel=1e-5)


@pytest.mark.usefixtures("no_report")
def test_the_image_alone_is_the_run_without_covariates(trained, clinics, tmp_path):
    plain = oncofed.train(clinics, out=tmp_path, **SMALL)["test"]
    assert trained[1]["covariates"]["image_alone"]["test"] == pytest.approx(plain)


def test_predict_and_onnx_take_them_and_agree_with_the_run(trained, clinics, tmp_path):
    run = trained[0]
    found = {str(r.path): r.probability for r in oncofed.load_model(run).predict(clinics)}
    for row in rows_of(run / "predictions.csv"):
        assert found[row["path"]] == pytest.approx(float(row["probability"]), abs=1e-5)
    export_onnx(loaded := LoadedModel(run, ReadingSettings()), tmp_path / "model.onnx")
    import cv2
    import onnxruntime

    from oncofed.data.images.prepare import as_rgb, prepare

    rows, scanners = rows_of(clinics[0])[4:14], loaded.metadata.covariates[1].categories
    paths = [str(clinics[0].parent / row["path"]) for row in rows]
    pixels = [as_rgb(prepare(cv2.imread(p, 0), loaded.metadata.preprocessing)) for p in paths]
    values = [[r["marker"].replace("NA", "nan"), scanners.index(r["scanner"])] for r in rows]
    inputs = {"pixels": np.stack(pixels), "covariates": np.array(values, np.float32)}
    given, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    assert given == pytest.approx([found[path] for path in paths], abs=1e-4)


def test_a_missing_column_or_a_word_for_a_number_is_refused_and_a_new_category_is_told(
    trained, clinics, tmp_path, caplog
):
    model, table = oncofed.load_model(trained[0]), clinics[0]
    by_table = {row.path: row.probability for row in model.predict(table)}
    by_folder = {row.path: row.probability for row in model.predict(table.parent)}
    assert by_folder == pytest.approx(by_table, abs=1e-5)
    with pytest.raises(OncofedError, match=r'reads "marker" beside each image.*no such column'):
        model.predict(min(by_table))
    shutil.copy(min(by_table), shutil.copytree(table.parent, tmp_path / "more") / "further.png")
    with pytest.raises(OncofedError, match=r"has no row for further\.png"):
        model.predict(tmp_path / "more")
    with pytest.raises(OncofedError, match=r'worded\.csv, row 2: its marker is "high"'):
        model.predict(edited(table, tmp_path / "worded.csv", "NA", "high"))
    new, blank = (model.predict(edited(table, tmp_path / "t.csv", ",B", c)) for c in (",C", ","))
    assert new == blank and "was not trained on it. Details: C." in caplog.text
    assert "is far from" not in caplog.text
    model.predict(edited(table, tmp_path / "scaled.csv", "NA", "0.5"))
    assert "The marker of 8 images, such as 0.5, is far from" in caplog.text


def test_the_label_is_no_covariate_and_a_changed_one_is_other_data(trained, clinics, tmp_path):
    with pytest.raises(OncofedError, match="is the label itself"):
        oncofed.train(clinics, out=tmp_path / "run", covariate="label", **SMALL)
    (tmp_path / "east").mkdir()
    changed = edited(clinics[0], tmp_path / "east/labels.csv", "NA", "500")
    with pytest.raises(OncofedError, match="on other data"):
        oncofed.train([changed, clinics[1]], out=trained[0], covariate=BOTH, **SMALL)


def test_an_evaluation_joins_the_runs_report_and_model_card(trained, tmp_path):
    run, other = trained[0], clinic(tmp_path / "abroad", 7, 10)
    auc = oncofed.evaluate(run, other, find_copies=False, report_images=False)["test"]["auc"]
    internal, external = rows_of(run / "tables/validation.csv")
    assert (
        float(internal["AUC"]) == trained[1]["test"]["auc"] and float(external["AUC"]) == auc > 0.9
    )
    assert f"abroad | 10 | 40 | 10 | {auc:.3f}" in (run / "model-card.md").read_text("utf-8")


def with_column(table, name, cell_of):
    head, *rows = table.read_text("utf-8").split("\n")
    table.write_text("\n".join([f"{head},{name}", *(f"{row},{cell_of(row)}" for row in rows)]))
    return table


@pytest.mark.usefixtures("no_report")
def test_a_constant_column_is_seen_as_one_through_the_rounding_of_masks(tmp_path):
    tables = [clinic(tmp_path / name, seed, 6) for seed, name in enumerate("abc")]
    tables = [with_column(table, "dose", lambda _: 1.3) for table in tables]
    oncofed.train(tables, out=tmp_path / "run", covariate="dose", secure_aggregation=True, **SMALL)
    assert load_file(tmp_path / "run/model.safetensors")["covariates.deviation"] == 1


def test_the_label_is_no_covariate_in_a_publishers_spelling_either():
    written = ["MALIGNANT", "BENIGN", "BENIGN_WITHOUT_CALLBACK"] * 10
    names = ["malignant", "benign", "benign"] * 10
    names[1] = "malignant"  # a film that is relabelled for another lesion on it
    images = [
        replace(record(n, 0, n, split="train"), class_name=name, cells={"pathology": cell})
        for n, (name, cell) in enumerate(zip(names, written, strict=True))
    ]
    with pytest.raises(OncofedError, match="the label itself"):
        covariates_of(images, ["pathology"])
