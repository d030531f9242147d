"""Which head scores a row, which rows are marked, and what is checked before the work."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from making import TINY, in_this_process, rows_of
from slides import bag, bag_table, write_features

import oncofed
from oncofed import OncofedError
from oncofed.base.files import partial_beside
from oncofed.base.outputs import prepare_folder
from oncofed.data.decoding.decode import decode
from oncofed.data.images.prepare import as_rgb, prepare
from oncofed.data.settings import Preparation
from oncofed.inference import export
from oncofed.inference.loaded import LoadedModel
from oncofed.inference.site_models import SiteModels
from oncofed.models.classifier import ImageClassifier
from oncofed.study.settings import InferenceSettings

BINARY = {"names": ("benign", "cancer")}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("bags")
    data = [
        bag_table(root / name, (30, 30), seed, **BINARY).parent
        for seed, name in enumerate(("north", "south"))
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("oncofed.api.draw_report", lambda run: None)
        oncofed.train(data, out=root / "exact", rounds=0, personal_heads=True)
        oncofed.train(data, out=root / "private", epsilon=8)
    return root


def test_a_site_that_has_its_own_head_is_scored_by_it(runs, tmp_path, caplog):
    run, file = runs / "exact", write_features(tmp_path / "a.npy", bag(7, 1, strength=0.1))
    sites = ["South", "elsewhere", "north", "", "south"]
    (table := tmp_path / "new.csv").write_text(
        "path,site\n" + "".join(f"a.npy,{s}\n" for s in sites)
    )
    files = {"shared": run / "model.safetensors"}
    files |= {site: next(run.glob(f"site-models/*{site}*")) for site in ("north", "south")}
    alone = {head: oncofed.load_model(f).predict(file)[0].probability for head, f in files.items()}
    assert len(set(alone.values())) == 3
    for _ in range(2):  # and its own table may be replaced
        in_this_process("predict", run, table, out=tmp_path / "scores.csv")
    rows = rows_of(tmp_path / "scores.csv")
    assert [row["head"] for row in rows] == ["south", "shared", "north", "shared", "south"]
    assert [float(row["probability"]) for row in rows] == [alone[row["head"]] for row in rows]
    assert "The shared head scores elsewhere" in caplog.text
    for model in (oncofed.load_model(run, site_column="none"), oncofed.load_model(files["shared"])):
        assert {row.probability for row in model.predict(table)} == {alone["shared"]}


def test_a_site_of_one_of_several_tables_is_found_unless_two_share_its_name(tmp_path):
    models = SiteModels(dict.fromkeys(["a: Leeds", "a: York", "b: York"], tmp_path), tmp_path)
    assert models.owner_for("leeds", None) == "a: Leeds"
    assert models.owner_for("b: York", None) == "b: York"
    with pytest.raises(OncofedError, match='fits "a: York" and "b: York"'):
        models.owner_for("York", None)


@pytest.mark.parametrize("run", ["exact", "private"])
@pytest.mark.parametrize("factor", [1e4, 100, 1e-4, 0])
def test_features_of_another_size_get_a_problem_and_no_score(runs, tmp_path, run, factor):
    paths = [write_features(tmp_path / f"{n}.npy", bag(n, n % 2)) for n in range(4)]
    paths.append(write_features(tmp_path / "odd.npy", bag(5, 0) * np.float32(factor)))
    in_this_process("predict", runs / run, *paths, out=tmp_path / "scores.csv")
    *sound, odd = rows_of(tmp_path / "scores.csv")
    assert all(row["probability"] and not row["problem"] for row in sound)
    assert "its features" in odd["problem"] and odd["probability"] == odd["predicted"] == ""
    if run == "exact" or factor in (1e4, 0):  # a private model has nothing else to go by
        assert oncofed.load_model(runs / run).predict(paths[-1])[0].probability is None


def test_features_that_never_vary_do_not_make_sound_slides_seem_small(tmp_path, no_report):
    table = bag_table(tmp_path / "data", (12, 12), **BINARY)
    for path in table.parent.glob("*.npy"):
        np.save(path, np.pad(np.load(path) / 1000, [(0, 0), (0, 20)]))
    oncofed.train(table, out=tmp_path / "run", rounds=0)
    assert not any(row.problem for row in oncofed.load_model(tmp_path / "run").predict(table))


def test_tiles_far_from_training_keep_their_score_but_are_marked(runs, tmp_path):
    path = write_features(tmp_path / "a.npy", -bag(0, 0))
    (row,) = oncofed.load_model(runs / "exact").predict(path)
    assert row.probability is not None and "do not trust" in row.problem


@pytest.mark.parametrize("place", ["file/inside", "x" * 300])
@pytest.mark.parametrize(
    ("command", "flag"),
    [
        *(("predict", flag) for flag in ("out", "patients", "explain")),
        *((command, "out") for command in ("evaluate", "adapt", "embed")),
        ("export", "onnx"),
    ],
)
def test_an_output_that_cannot_be_written_is_refused_before_any_data_is_read(
    runs, tmp_path, command, flag, place
):
    (tmp_path / "file").touch()
    run, data = runs / "exact", tmp_path / "no-such-data"
    given = {"embed": [data], "export": [run]}.get(command, [run, data])
    flags = {"out": tmp_path / "scores.csv"} if command == "predict" else {}
    with pytest.raises(OncofedError, match=f"Cannot write .* another --{flag}"):
        in_this_process(command, *given, **flags | {flag: tmp_path / place})
    assert os.listdir(tmp_path) == ["file"]  # noqa: PTH208


def test_a_table_of_patients_that_would_be_empty_is_refused_first(finished, hospitals, tmp_path):
    outputs = {"out": tmp_path / "scores.csv", "patients": tmp_path / "patients.csv"}
    with pytest.raises(OncofedError, match="found no patient"):
        in_this_process("predict", finished[0], hospitals[0], **outputs)
    assert not outputs["out"].exists()


def test_a_killed_writers_partial_file_goes_and_a_living_ones_stays(tmp_path):
    code = (
        "import os, pathlib, sys; from oncofed.base.files import replacing\n"
        "with replacing(pathlib.Path(sys.argv[1])) as partial: partial.touch(); os._exit(1)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.h5"], check=False)
    assert len(list(tmp_path.iterdir())) == 1
    kept = {partial_beside(tmp_path / "b.h5"), tmp_path / ".mine.partial"}
    for path in (*kept, tmp_path / ".0123456789ab.partial"):
        path.touch()
    prepare_folder(tmp_path, "--out")
    assert set(tmp_path.iterdir()) == kept


def test_predicting_from_features_imports_no_library_of_encoders(runs, tmp_path):
    code = (
        "import sys, oncofed; oncofed.load_model(sys.argv[1]).predict(sys.argv[2])\n"
        "sys.exit(' '.join({'timm', 'torchvision', 'torch._dynamo'} & set(sys.modules)) or 0)"
    )
    arguments = [runs / "exact", runs / "north/0-0.npy"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)


@pytest.fixture
def batches(monkeypatch):
    sizes, features = [], ImageClassifier.features

    def watched(model, pixels):
        sizes.append(len(pixels))
        return features(model, pixels)

    monkeypatch.setattr(ImageClassifier, "features", watched)
    return sizes


@pytest.mark.usefixtures("no_report", "empty_cache")
def test_no_more_images_pass_the_encoder_at_once_than_the_batch_size(hospitals, tmp_path, batches):
    run = tmp_path / "run"
    oncofed.train(hospitals, out=run, **TINY | {"batch_size": 3, "frozen_stages": "all"})
    oncofed.evaluate(run, hospitals[0], tmp_path / "scored", batch_size=3, find_copies=False)
    oncofed.adapt(run, hospitals[0], tmp_path / "own", batch_size=3, find_copies=False)
    oncofed.load_model(run, batch_size=3).predict(hospitals[0])
    assert max(batches) == 3


def test_one_image_costs_one(finished, hospitals, batches):
    model = oncofed.load_model(finished[0])
    batches.clear()
    model.predict(hospitals[0] / "benign/0.png")
    assert batches == [1]


def test_a_large_graph_keeps_its_weights_in_a_file_beside_it(finished, tmp_path, monkeypatch):
    import onnxruntime

    monkeypatch.setattr(export, "_MOST_BYTES", 1000)
    export.export_onnx(LoadedModel(finished[0], InferenceSettings()), tmp_path / "out/m.onnx")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert {path.name for path in moved.iterdir()} == {"m.onnx", "m.onnx.data"}
    row = rows_of(finished[0] / "predictions.csv")[0]
    pixels = as_rgb(prepare(decode(Path(row["path"])).pixels, Preparation(image_size=32)))
    session = onnxruntime.InferenceSession(moved / "m.onnx", providers=["CPUExecutionProvider"])
    (found,) = session.run(["probability"], {"pixels": pixels[None]})
    assert found[0] == pytest.approx(float(row["probability"]), abs=1e-4)
