"""DataFrames and images in memory give what their files give."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from making import TINY, in_this_process, rows_of, save, texture
from PIL import Image
from sklearn.metrics import roc_auc_score

import oncofed

pytestmark = pytest.mark.usefixtures("no_report")
SETTINGS = TINY | {"covariate": ["marker"], "find_copies": False}


@pytest.fixture(scope="module")
def model(finished):
    return oncofed.load_model(finished[0])


def probabilities(rows):
    return [row.probability for row in rows]


@pytest.mark.parametrize(
    "read",
    [
        pd.read_csv,
        lambda path: pd.read_csv(path, index_col="patient").astype({"label": float}),
        lambda path: pl.scan_csv(path, null_values="NA"),
    ],
    ids=["pandas", "patients as the index", "lazy Polars"],
)
def test_a_frame_trains_is_tested_and_is_scored_as_its_file_is(
    clinics, read, tmp_path, monkeypatch
):
    table = clinics[0]
    monkeypatch.chdir(table.parent)
    of_file = oncofed.train(table, out=tmp_path / "file", sites=2, **SETTINGS)
    of_frame = oncofed.train(read(table), out=tmp_path / "frame", sites=2, **SETTINGS)
    assert of_frame["test"] == of_file["test"] and of_frame["test"]["groups"] < 10

    run = tmp_path / "frame"
    first, again = (oncofed.evaluate(run, read(table), find_copies=False) for _ in range(2))
    assert first["folder"] == again["folder"]
    assert first["test"] == oncofed.evaluate(run, table, find_copies=False)["test"]
    rows, expected = map(oncofed.load_model(run).predict, (read(table), table))
    assert [(r.path, r.patient, r.probability) for r in rows] == [
        (r.path, r.patient, r.probability) for r in expected
    ]


def test_a_run_on_frames_resumes_without_them_and_refuses_others(clinics, tmp_path):
    frames = [pd.read_csv(table) for table in clinics]
    for frame, table in zip(frames, clinics, strict=True):
        frame["picture"] = [table.parent / name for name in frame.pop("path")]
    settings = SETTINGS | {"path_column": "picture", "out": tmp_path}
    first = oncofed.train(frames, **settings)
    assert list(first["sites"]) == ["table-1", "table-2"]
    with pytest.raises(oncofed.OncofedError, match="other data"):
        oncofed.train([frames[0], frames[1][8:]], **settings)
    (tmp_path / "metrics.json").unlink()
    assert oncofed.train(out=tmp_path)["test"] == first["test"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame([["a.png", 0, 1]], columns=["path", "label", "label"]), "two columns"),
        (pd.DataFrame({"path": ["a.png"], "label": [1]}), "row 2: there is no file"),
        (pl.DataFrame({"photo": ["a.png"], "label": [1]}), "has no path column"),
        (np.zeros((2, 8, 8)), "of the type ndarray"),
        ({"north": pd.DataFrame({"path": ["a.png"]})}, "of the type dict"),
    ],
)
def test_data_that_cannot_be_trained_on_is_explained(data, message, tmp_path):
    with pytest.raises(oncofed.OncofedError, match=message):
        oncofed.train(data, out=tmp_path, **TINY)
    assert not list(tmp_path.rglob("*.csv"))


def test_only_a_run_that_has_begun_keeps_a_frame(clinics, tmp_path, monkeypatch):
    monkeypatch.chdir(clinics[0].parent)
    frame, settings = pd.read_csv(clinics[0]), SETTINGS | {"out": tmp_path, "sites": 2}
    secret = frame.assign(surname="a secret")
    oncofed.compare(secret, dry_run=True, **settings)
    for wrong in ({"methd": "fedavg"}, {"clinical": secret}):
        with pytest.raises(oncofed.OncofedError) as refusal:
            oncofed.train(secret, **settings | wrong)
        assert "a secret" not in str(refusal.value)
    with pytest.raises(oncofed.OncofedError, match="Give it to `train` itself"):
        oncofed.Study(data=[secret])
    assert not list(tmp_path.rglob("*.csv"))

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("oncofed.training.learner.Learner.backward", interrupt)
        oncofed.train(frame, **settings | {"rounds": 1})
    assert oncofed.train(out=tmp_path)["last_round"]["round"] == 1


def test_an_image_that_pillow_could_misread_is_refused(model, tmp_path):
    picture = Image.fromarray(texture(0))
    picture.save(tmp_path / "two.tif", append_images=[picture])
    Image.fromarray(texture(0).astype(np.uint16)).save(tmp_path / "deep.tif")
    picture.save(tmp_path / "closed.png")
    for name, message in {"two.tif": "2 frames", "deep.tif": "Give its path"}.items():
        with (
            Image.open(tmp_path / name) as image,
            pytest.raises(oncofed.OncofedError, match=message),
        ):
            model.predict(image)
    with Image.open(tmp_path / "closed.png") as image:
        pass
    with pytest.raises(oncofed.OncofedError, match="was closed"):
        model.predict(image)


def test_an_image_in_memory_is_scored_as_its_file_is(model, tmp_path):
    colour, grey = texture(1, colour=True)[:, :30], texture(2)
    deep = grey.astype(np.uint16) * 16
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(colour).save(photo := tmp_path / "photo.jpg", exif=turned)
    for name, pixels in {"colour": colour, "grey": grey, "deep": deep}.items():
        save(tmp_path / f"{name}.png", pixels)
    opaque = np.dstack([colour, np.full(colour.shape[:2], 255, np.uint8)])
    with Image.open(photo) as opened:
        same = {
            "colour.png": [colour, colour / 255, colour.astype(float), opaque],
            "grey.png": [grey, grey[..., None], Image.fromarray(grey)],
            "deep.png": [deep, Image.fromarray(deep)],
            "photo.jpg": [opened, opened],
        }
        for name, images in same.items():
            expected, *others = probabilities(model.predict([tmp_path / name, *images]))
            assert expected is not None and others == pytest.approx([expected] * len(images))
    assert len(model.predict(colour)) == 1 and len(model.predict(np.stack([colour] * 5))) == 5
    maps = [model.predict(image, tmp_path / "maps")[0].explanation for image in (colour, grey)]
    assert len(set(filter(Path.is_file, maps))) == 2


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (pd.DataFrame({"path": ["a.png", None, "b.png"]}), 'no "path" at position 1'),
        (np.ma.masked_greater(texture(0), 150), "masked or NaN"),
        (np.zeros((3, 40, 40)), r"`images`: its shape is \(3, 40, 40\)"),
        ([texture(0), (texture(0) - 128.5) / 50], r"`images\[1\]`: .* not normalised"),
        (np.full((40, 40), np.nan), "masked or NaN"),
        ({"a": 1}.values(), "of the type int"),
        (None, "of the type NoneType"),
    ],
)
def test_an_array_that_could_be_misread_is_refused(model, images, message):
    with pytest.raises(oncofed.OncofedError, match=message):
        model.predict(images)


def test_predictions_make_the_table_that_the_command_writes(model, finished, hospitals, tmp_path):
    in_this_process("predict", finished[0], hospitals[0], out=tmp_path / "scores.csv")
    rows = model.predict(hospitals[0])
    pd.testing.assert_frame_equal(rows.to_pandas(), pd.read_csv(tmp_path / "scores.csv"))
    assert rows.to_polars()["probability"].to_list() == probabilities(rows)
    assert model.predict([]).to_pandas().empty and "first 20 of 40" in rows._repr_html_()


def test_a_runs_table_has_the_scores_of_its_predictions(finished):
    out, results = finished
    table = results.to_pandas().set_index(["site", "score"]).sort_index()
    predictions = pd.read_csv(out / "predictions.csv")
    for site, rows in [("all sites", predictions), *predictions.groupby("site")]:
        auc = table.loc[site, "auc"]
        assert auc["value"] == pytest.approx(roc_auc_score(rows["label"], rows["probability"]))
        assert auc["low"] <= auc["value"] <= auc["high"]
    stored = json.loads((out / "metrics.json").read_bytes())
    assert results == stored == json.loads(json.dumps(results))
    assert pickle.loads(pickle.dumps(results)).to_polars().equals(results.to_polars())
    assert set(oncofed.compare_runs(out, out).to_polars()["difference"]) == {0}


def test_a_comparisons_table_has_a_row_for_each_run(hospitals, tmp_path):
    settings = TINY | {"methods": ["fedavg", "fedprox"], "seeds": 1, "out": tmp_path}
    assert len(oncofed.compare(hospitals, dry_run=True, **settings).to_polars()) == 2
    results, stored = oncofed.compare(hospitals, **settings), rows_of(tmp_path / "results.csv")
    assert results.to_polars()["auc"].to_list() == [float(row["auc"]) for row in stored]
    assert "fedprox" in results._repr_html_()


def test_a_notebook_shows_names_as_text_and_no_file(clinics, tmp_path):
    frame = pd.read_csv(clinics[0])
    frame["path"] = [clinics[0].parent / name for name in frame["path"]]
    frame["site"] = ["<b>north</b>"] * 40 + ["south"] * 40
    shown = oncofed.train(frame, out=tmp_path, **TINY)._repr_html_()
    assert "&lt;b&gt;north" in shown and "The model found" in shown
    assert not any(text in shown for text in ("<b>", "<img", ".png", str(tmp_path)))
