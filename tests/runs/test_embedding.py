"""From slides' pixels to heat maps."""

import json
import shutil

import h5py
import numpy as np
import PIL.Image
import pytest
from making import TINY, in_this_process, rows_of, save
from slides import SIDE, TILED, plan_of, slide, slide_folders, tissue

import oncofed
from oncofed import OncofedError
from oncofed.runs.embedding import Embedder

pytestmark = pytest.mark.usefixtures("no_report")
ENCODER = {name: TINY[name] for name in ("model", "weights", "image_size", "threads")} | TILED
QUICK = ENCODER | {"rounds": 1, "sites": 2}


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    return slide_folders(tmp_path_factory.mktemp("slides"))


@pytest.fixture(scope="module")
def trained(slides, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "run"
    return out, oncofed.train(slides, out=out, **QUICK)


def test_the_heat_falls_on_the_cancer_tiles_in_every_file(trained, tmp_path):
    plan = ["......", "..nnC.", ".nnnn.", ".Cnn.g"]
    path = slide(tmp_path / "new.svs", plan, seed=99, zoom=2)
    (row,) = oncofed.load_model(trained[0]).predict(path, tmp_path / "maps")
    assert row.predicted == 1
    tiles = json.loads(row.explanation.with_suffix(".geojson").read_text("utf-8"))["features"]
    tiles.sort(key=lambda tile: -tile["properties"]["measurements"]["Heat"])
    corners = {tuple(tile["geometry"]["coordinates"][0][0]) for tile in tiles[:2]}
    assert len(tiles) == 10 and corners == {(8 * SIDE, 2 * SIDE), (2 * SIDE, 6 * SIDE)}
    drawn = np.hsplit(np.asarray(PIL.Image.open(row.explanation)).astype(int), 2)[1]
    colour = np.ptp(drawn, axis=2).reshape(4, len(drawn) // 4, 6, -1).mean(axis=(1, 3))
    assert set(np.argsort(colour.ravel())[-2:]) == {10, 19}


def test_the_report_speaks_of_slides(trained):
    page = (trained[0] / "report.html").read_text("utf-8")
    assert "cancer slides" in page and "tiles of 128 µm" in page and "image/jpeg" not in page
    assert "<dt>lr</dt>" in page and "<dt>rotation</dt>" not in page


def test_masks_are_drawn_before_there_are_labels(tmp_path):
    slide(tmp_path / "new/a.svs", ["nn.", ".n."], seed=1)
    in_this_process("inspect", tmp_path / "new", preview=tmp_path / "masks", **TILED)
    (mask,) = tmp_path.glob("masks/*.png")
    brightness = np.asarray(PIL.Image.open(mask)).reshape(2, 32, 3, 32, 3)[:, 8:24, :, 8:24]
    is_grey = np.ptp(brightness, axis=4).mean(axis=(1, 3)) < 10
    assert is_grey.tolist() == [[False, False, True], [True, False, True]]


def test_embedded_files_give_the_same_model_and_other_tools_can_read_them(
    slides, trained, tmp_path
):
    found = oncofed.embed(slides, tmp_path / "features", **ENCODER)
    assert found["tiles"] == 16 * 12 and not found["problems"]
    with h5py.File(tmp_path / "features/m0.h5") as file:
        assert file["features"].shape[0] == 12 and file["coords"].attrs["patch_size_level0"] == SIDE
        assert all(plan_of(300, 3)[y // SIDE][x // SIDE] != "." for x, y in file["coords"])
    rows = (f"{path.name},{int(path.name[0] == 'm')}" for path in tmp_path.glob("features/*.h5"))
    (table := tmp_path / "features/labels.csv").write_text("\n".join(["path,label", *rows]))
    assert oncofed.train(table, out=tmp_path / "run", **QUICK)["test"] == trained[1]["test"]
    model = oncofed.load_model(tmp_path / "run")
    one, other = model.predict(
        [slides / "malignant/m0.tiff", tmp_path / "features/m0.h5"], tmp_path / "maps"
    )
    assert one.probability == other.probability and other.explanation.suffix == ".png"
    assert oncofed.evaluate(tmp_path / "run", slides, tmp_path / "e")["test"]["auc"] == 1


def test_embedding_resumes_and_never_replaces_other_features(slides, tmp_path, monkeypatch):
    out = tmp_path / "features"
    oncofed.embed(slides, out, **ENCODER)
    before = (out / "b1.h5").read_bytes()
    (out / "b0.h5").unlink()
    (out / "b1.h5").write_bytes(before[:2000])
    made, of_slide = [], Embedder.of_slide
    monkeypatch.setattr(
        Embedder, "of_slide", lambda *given: made.append(given[1].name) or of_slide(*given)
    )
    oncofed.embed(slides, out, **ENCODER)
    assert made == ["b0.tiff", "b1.tiff"] and (out / "b1.h5").read_bytes() == before
    with pytest.raises(OncofedError, match="another slide, encoder or scale"):
        oncofed.embed(slides, out, **ENCODER | {"image_size": 48})


def test_a_second_run_embeds_nothing(slides, trained, tmp_path, monkeypatch):
    monkeypatch.delattr(Embedder, "of_tiles")
    assert oncofed.train(slides, out=tmp_path / "run", **QUICK)["test"] == trained[1]["test"]


@pytest.mark.servers
def test_workers_write_what_one_process_does(slides, tmp_path):
    for jobs in (1, 2):
        oncofed.embed(slides / "benign", tmp_path / f"{jobs}", jobs=jobs, **ENCODER)
    files = [[path.read_bytes() for path in sorted(tmp_path.glob(f"{n}/*.h5"))] for n in (1, 2)]
    assert len(files[0]) == 8 and files[0] == files[1]


def test_a_broken_or_empty_slide_is_named_and_never_scored(slides, trained, tmp_path):
    data = shutil.copytree(slides, tmp_path / "data")
    slide(data / "benign/empty.tiff", ["..g", "k.."])
    (data / "benign/cut.svs").write_bytes((data / "benign/b0.tiff").read_bytes()[:3000])
    with pytest.raises(OncofedError, match=r"(?s)cut.svs: it .*empty.tiff: no tissue"):
        oncofed.train(data, out=tmp_path / "run", **QUICK)
    assert len(oncofed.embed(data, tmp_path / "features", **ENCODER)["problems"]) == 2
    rows = oncofed.load_model(trained[0]).predict(data / "benign")
    assert {row.path.name for row in rows if row.probability is None} == {"cut.svs", "empty.tiff"}
    in_this_process("inspect", data, preview=tmp_path / "masks", **TILED)
    shown = {path.stem for path in tmp_path.glob("masks/*.png")}
    assert len(shown) == 17 and "empty" in shown


def test_rows_of_tiles_that_share_a_slide_are_one_example(tmp_path):
    lines = ["path,label,patient,slide"]
    for number in range(20):
        for tile in range(6):
            is_cancer = number % 2 and tile < 2
            path = save(tmp_path / f"tiles/{number}-{tile}.png", tissue([number, tile], is_cancer))
            lines.append(f"{path.name},{int(is_cancer)},p{number},s{number}")
    (table := tmp_path / "tiles/labels.csv").write_text("\n".join(lines))
    metrics = oncofed.train(table, out=tmp_path / "run", bag="slide", folds=2, **TINY)
    assert (metrics["test"]["tp"], metrics["test"]["tn"]) == (10, 10)
    rows = oncofed.load_model(tmp_path / "run").predict(table, tmp_path / "maps")
    assert [row.predicted for row in rows] == [0, 1] * 10
    hottest = max(rows_of(rows[1].explanation), key=lambda tile: float(tile["heat"]))
    assert hottest["tile"].endswith(("1-0.png", "1-1.png"))
    oncofed.evaluate(tmp_path / "run", table, tmp_path / "e", find_copies=False)
    scored = sorted(float(row["probability"]) for row in rows_of(tmp_path / "e/predictions.csv"))
    assert scored == pytest.approx(sorted(row.probability for row in rows), abs=1e-4)


@pytest.mark.parametrize(("heading", "own"), [("Site", {}), ("lab", {"site_column": "LAB"})])
def test_two_sites_slides_of_one_number_stay_two_slides(tmp_path, heading, own):
    lines = [f"path,label,{heading},block"]
    for number in range(32):
        site, block, is_cancer = "ab"[number // 16], number % 16 // 2, number // 2 % 2
        path = save(tmp_path / f"tiles/{number}.png", tissue(number, is_cancer))
        lines.append(f"{path.name},{is_cancer},{site},{block}")
    (table := tmp_path / "tiles/labels.csv").write_text("\n".join(lines))
    oncofed.train(table, out=tmp_path / "run", bag="block", **TINY | own | {"rounds": 0})
    assert len({row["path"] for row in rows_of(tmp_path / "run/splits.csv")}) == 16
    in_this_process("predict", tmp_path / "run", table, out=tmp_path / "scores.csv", **own)
    predicted = [(row["path"], row["site"], row["bag"]) for row in rows_of(tmp_path / "scores.csv")]
    assert predicted == [(str(table), site, str(block)) for site in "ab" for block in range(8)]
    if own:
        for command in ("predict", "evaluate"):
            with pytest.raises(oncofed.OncofedError, match="Name it with --site-column"):
                in_this_process(command, tmp_path / "run", table, out=tmp_path / command)
    with pytest.raises(oncofed.OncofedError, match="ward"):
        oncofed.load_model(tmp_path / "run", site_column="ward").predict(table)


def test_embed_chooses_as_train_does_unless_the_folder_holds_resnets_features(slides, tmp_path):
    one, other = slides / "benign/b0.tiff", slides / "malignant/m0.tiff"
    quick = {"image_size": 56, "threads": 1} | TILED
    assert "dinov2-small" in oncofed.embed(one, tmp_path / "new", **quick)["encoder"]
    assert "dinov2-small" in oncofed.embed(other, tmp_path / "new", **quick)["encoder"]
    for place, below in (("old", ""), ("nested", "case-1")):
        first = oncofed.embed(one, tmp_path / place / below, model="resnet18", **quick)["encoder"]
        assert oncofed.embed(other, tmp_path / place, **quick)["encoder"] == first
