"""Slides as files of their tiles' features."""

import numpy as np
import onnxruntime
import pytest
import torch
from federations import Direct, largest_gap, run
from making import DEVICE, TINY, in_this_process, rows_of
from slides import NAMES, bag, bag_table, write_features

import oncofed
from oncofed import OncofedError
from oncofed.data.slides.kinds import BagKind
from oncofed.models.bags import BagClassifier
from oncofed.models.signature import Signature

pytestmark = pytest.mark.usefixtures("no_report")
QUICK = {"classes": NAMES, "rounds": 1, "threads": 1, "device": DEVICE}
COUNTS = {"a": (20, 16, 0), "b": (0, 16, 20), "c": (10, 10, 10)}


def sites(root, **options):
    return [
        bag_table(root / name, own, seed, **options)
        for seed, (name, own) in enumerate(COUNTS.items())
    ]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return sites(tmp_path_factory.mktemp("bags"))


def test_pooling_in_pieces_is_pooling_whole_and_the_tiles_parts_add_up():
    model, tiles = (
        BagClassifier(Signature(classes=NAMES, bags=BagKind(width=12)), 0),
        bag(0, 1, tiles=50),
    )
    even = model.pooled([tiles])
    assert even[:12] == pytest.approx(tiles.mean(axis=0), abs=1e-5)
    torch.manual_seed(0)
    for weight in (model.attention.weight, model.head.weight, model.head.bias):
        torch.nn.init.normal_(weight, std=0.02)
    whole, pieces = model.features(torch.from_numpy(tiles)).detach(), np.split(tiles, [1, 20])
    assert model.pooled(pieces) == pytest.approx(whole[0].numpy(), abs=1e-5) != even
    attention, evidence = model.parts(pieces, toward=2)
    assert attention @ evidence == pytest.approx(model.evidence(whole, 2).item(), abs=1e-5)


def test_every_writers_format_gives_the_same_run(tables, tmp_path):
    expected = oncofed.train(tables, out=tmp_path / "npy", **QUICK)["test"]
    assert expected["auc"] > 0.97
    kinds = {
        "pt": {"suffix": ".pt"},
        "clam": {"suffix": ".h5"},
        "stamp": {"suffix": ".h5", "key": "feats", "extractor": "uni"},
    }
    for name, options in kinds.items():
        found = oncofed.train(
            sites(tmp_path / f"{name}-data", **options), out=tmp_path / name, **QUICK
        )
        assert found["test"] == expected


def test_a_bags_kind_is_stored_whole_from_an_empty_cache_too(tables, tmp_path, empty_cache):
    metrics = oncofed.train(tables, out=tmp_path / "run", **QUICK)
    assert metrics["data"]["bags"] == {
        "width": 12,
        "encoder": "",
        "identity": "",
        "embedding": None,
    }


def test_attention_finds_a_few_tiles_that_the_mean_drowns(tmp_path):
    lines, random = ["path,label"], np.random.default_rng(0)
    for number in range(240):
        tiles = random.normal(size=(100, 12)).astype(np.float32)
        tiles[:2, 0] += 5 * (number % 2)
        lines.append(f"{write_features(tmp_path / f'{number}.npy', tiles).name},{number % 2}")
    (table := tmp_path / "labels.csv").write_text("\n".join(lines))
    settings = {"sites": 3, "threads": 1, "test_share": 0.3, "validation_share": 0.2}
    mean = oncofed.train(table, out=tmp_path / "run", rounds=0, **settings)["test"]["auc"]
    found = oncofed.train(table, out=tmp_path / "run", **settings)
    assert mean < 0.85 and found["test"]["auc"] > 0.95 and found["selected_round"]
    (row,) = oncofed.load_model(tmp_path / "run").predict(tmp_path / "1.npy", tmp_path / "maps")
    heat = [float(tile["heat"]) for tile in rows_of(row.explanation)]
    assert set(np.argsort(heat)[-2:]) == {0, 1}


@pytest.mark.parametrize(
    "settings",
    [{"method": "scaffold", "compress": True}, {"covariate": "age", "min_class_images": 3}],
    ids=str,
)
def test_real_sites_that_lack_classes_give_the_simulators_model(tables, tmp_path, settings):
    settings = QUICK | settings | {"keep": "last", "personal_heads": True, "subgroup": "ward:A,B"}
    link = Direct(tables, tmp_path, forgetful=True, classes="all", allow_column=["age", "ward"])
    real = run(link, tmp_path / "real", oncofed.report.draw_report, **settings)
    simulated = oncofed.train(tables, out=tmp_path / "simulated", **TINY | settings)
    assert largest_gap(tmp_path / "real", tmp_path / "simulated") == 0
    assert real["test"]["confusion"] == simulated["test"]["confusion"]
    assert real["thresholds"] == simulated["thresholds"] and real["data"]["bags"]["width"] == 12
    for ours, theirs in zip(real["classes"].values(), simulated["classes"].values(), strict=True):
        assert ours["test"]["auc"] == pytest.approx(theirs["test"]["auc"], abs=0.01)
    assert real["personal"].keys() == {"a", "b", "c"} and "B" in real["subgroups"]["ward"]
    assert oncofed.load_model(next(tmp_path.glob("a/runs/*"))).classes == NAMES


@pytest.mark.parametrize(
    ("other", "said"),
    [({"width": 13}, "13 features a tile"), ({"extractor": "virchow"}, "different encoders")],
)
def test_sites_whose_encoders_differ_are_refused(tmp_path, other, said):
    ours = {"suffix": ".h5", "extractor": "uni"}
    tables = [
        bag_table(tmp_path / name, (6, 6, 6), seed, **own)
        for seed, (name, own) in enumerate({"a": ours, "b": ours | other}.items())
    ]
    with pytest.raises(OncofedError, match=said):
        oncofed.train(tables, out=tmp_path / "simulated", **QUICK)
    with pytest.raises(OncofedError, match=said):
        run(Direct(tables, tmp_path / "sites", classes="all"), tmp_path / "real", **QUICK)
    oncofed.train(tables[0], out=tmp_path / "one", **QUICK)
    with pytest.raises(OncofedError, match=said):
        oncofed.load_model(tmp_path / "one").predict(tables[1])
    with pytest.raises(OncofedError, match=said):
        oncofed.evaluate(tmp_path / "one", tables[1])


def test_an_unnamed_encoder_of_the_same_width_is_noticed(tables, tmp_path, caplog):
    odd = bag_table(tmp_path / "odd", (6, 6, 6), seed=5)
    assert not any(
        "unlike" in w
        for w in oncofed.train([*tables, odd], out=tmp_path / "a", **QUICK)["warnings"]
    )
    for path in odd.parent.glob("*.npy"):
        np.save(path, np.roll(np.load(path), 3, axis=1))
    warnings = oncofed.train([*tables, odd], out=tmp_path / "b", **QUICK)["warnings"]
    assert any("features of odd are so unlike" in warning for warning in warnings)
    oncofed.load_model(tmp_path / "a").predict(odd)
    assert "The tiles of 18 slides are unlike anything" in caplog.text


def test_one_odd_file_is_named_and_the_rest_are_scored(tables, tmp_path, caplog):
    oncofed.train(tables, out=tmp_path / "run", **QUICK)
    tiles = bag(0, 1, tiles=50)
    files = {"sound": tiles, "scaled": 100 * tiles, "turned": tiles.T}
    paths = [write_features(tmp_path / f"{name}.npy", own) for name, own in files.items()]
    sound, scaled, turned = oncofed.load_model(tmp_path / "run").predict(paths)
    assert sound.predicted == NAMES[1] and "50 features" in turned.problem
    assert scaled.predicted is None and "times larger" in scaled.problem
    assert "do not trust their scores" in caplog.text and "Details: scaled.npy." in caplog.text


class Payload:
    def __reduce__(self):
        return print, ("ran",)


@pytest.mark.parametrize(
    ("name", "write", "said"),
    [
        ("x.pt", lambda p: torch.save(Payload(), p), "could run code"),
        ("x.npy", lambda p: np.save(p, np.array([Payload()])), "damaged"),
        ("x.h5", lambda p: p.write_bytes(b"half a file"), "damaged"),
        ("x.pt", lambda p: p.write_bytes(b""), "damaged"),
        ("x.h5", lambda p: write_features(p, np.ones((3, 2)), "coords"), "only tiles' positions"),
        ("x.npy", lambda p: np.save(p, np.zeros((0, 12))), "no tiles"),
        ("x.npy", lambda p: np.save(p, np.full((3, 12), np.nan)), "not numbers"),
    ],
)
def test_a_broken_file_is_named_and_never_scored(tmp_path, capsys, name, write, said):
    table = bag_table(tmp_path / "data", (6, 6, 6))
    write(table.with_name(name))
    table.write_text(f"{table.read_text('utf-8')}\n{name},clear,x,50,A")
    with pytest.raises(OncofedError, match=f"{name}: .*{said}"):
        oncofed.train(table, out=tmp_path / "run", **QUICK)
    oncofed.train(table, out=tmp_path / "run", skip_unreadable=True, **QUICK)
    *sound, broken = oncofed.load_model(tmp_path / "run").predict(table)
    assert (
        said in broken.problem and broken.predicted is None and all(row.predicted for row in sound)
    )
    assert "ran" not in capsys.readouterr().out


def test_a_vast_bag_trains_and_is_scored_whole_as_onnx_scores_it(tmp_path):
    table = bag_table(tmp_path / "data", (8, 8, 8), width=64)
    vast = bag(0, 2, width=64, tiles=100_000)
    write_features(table.with_name("vast.h5"), vast)
    table.write_text(f"{table.read_text('utf-8')}\nvast.h5,chromophobe,x,50,A")
    oncofed.train(table, out=tmp_path / "run", folds=2, keep="last", covariate="age", **QUICK)
    row = oncofed.load_model(tmp_path / "run").predict(table)[-1]
    in_this_process("export", tmp_path / "run", onnx=tmp_path / "m.onnx")
    inputs = {"features": vast, "covariates": np.float32([[50]])}
    given, _ = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)
    assert row.predicted == "chromophobe"
    assert given[0] == pytest.approx(list(row.probabilities.values()), abs=1e-3)


def test_a_model_refuses_the_other_kind_of_data(tables, finished, hospitals, tmp_path):
    cancer = bag_table(tmp_path / "data", (8, 8), names=("benign", "malignant"))
    warnings = oncofed.train(cancer, out=tmp_path / "run", rounds=0, image_size=64)["warnings"]
    assert any("no effect: --image-size" in warning for warning in warnings)
    with pytest.raises(OncofedError, match="reads slides, or their features, but"):
        oncofed.evaluate(tmp_path / "run", hospitals[0], find_copies=False)
    with pytest.raises(OncofedError, match="reads single images, but"):
        oncofed.evaluate(finished[0], cancer, tmp_path / "e")
    assert all(row.problem for row in oncofed.load_model(finished[0]).predict(cancer))
