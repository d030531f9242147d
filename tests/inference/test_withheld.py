"""A model of blotches meets stripes, blanks and blurs, with a real encoder."""

import json
import shutil

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from federations import Direct, run
from making import DEVICE, in_this_process, rows_of, save, texture

import oncofed
from oncofed.base.files import digest_of
from oncofed.base.tensors import Tensors
from oncofed.federation.coordinator.input_check import from_sites
from oncofed.models.file import read_model

pytestmark = pytest.mark.usefixtures("no_report")
SIDE = 56
PLAIN = {"image_size": SIDE, "threads": 1, "device": DEVICE, "find_copies": False}
PLAIN |= {"arithmetic": "float32", "report_images": False}


def blotches(seed, is_cancer):
    return texture(seed, SIDE, blur=1.0 if is_cancer else 1.4, colour=True)


def stripes(seed):
    random = np.random.default_rng(seed)
    wave = np.sin(np.arange(SIDE)[:, None, None] * random.uniform(0.5, 1)) * np.ones((1, SIDE, 1))
    return (128 + wave * random.uniform(60, 120, 3)).astype(np.uint8)


def hospital(root, seed, count, draw=blotches):
    for n in range(count):
        save(root / ("benign", "malignant")[n % 2] / f"{n}.png", draw([seed, n], n % 2))
    return root


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    root = tmp_path_factory.mktemp("blotches")
    return [hospital(root / name, seed, 60) for seed, name in enumerate("abc")]


@pytest.fixture(scope="module")
def trained(sites, tmp_path_factory):
    out = tmp_path_factory.mktemp("withheld") / "run"
    return out, oncofed.train(sites, out=out, **PLAIN)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Each file, with its pixels and the code of its problem."""
    root = tmp_path_factory.mktemp("images")
    kinds = [(blotches([9, n], n % 2), 0) for n in range(4)]
    kinds += [(np.full((SIDE, SIDE, 3), level, np.uint8), 1) for level in (0, 140, 255)]
    kinds += [(cv2.GaussianBlur(blotches([8, n], 1), (0, 0), 3), 2) for n in range(2)]
    kinds += [(stripes(n), 3) for n in range(3)]
    return {save(root / f"{n}.png", pair[0]): pair for n, pair in enumerate(kinds)}


def test_no_flags_choose_the_encoder_and_try_rounds_only_briefly(trained):
    folder, metrics = trained
    assert metrics["settings"]["model"] == "facebook/dinov2-small" and metrics["test"]["auc"] > 0.95
    assert (metrics["selected_round"], metrics["last_round"]["round"]) == (0, 2)
    assert metrics["checks_inputs"] and oncofed.train(out=folder) == metrics
    assert (folder / "last-round.safetensors").stat().st_size < 1e5
    assert oncofed.load_model(folder / "last-round.safetensors").threshold


def test_the_model_card_says_which_calls_are_withheld(trained, finished, tmp_path):
    cards = []
    for name, (folder, _) in {"auto": trained, "robust": finished}.items():
        copy = shutil.copytree(folder, tmp_path / name, ignore=shutil.ignore_patterns("checkpoint"))
        in_this_process("report", copy)
        cards.append((copy / "model-card.md").read_text("utf-8"))
    assert ["too blurred" in card for card in cards] == [True, False]
    assert ["gives an answer for any" in card for card in cards] == [False, True]


def test_rounds_that_gain_nothing_leave_the_model_file_and_the_methods_say_so(trained, tmp_path):
    folder = shutil.copytree(trained[0], tmp_path / "run")
    assert oncofed.train(out=folder, rounds=4)["last_round"]["round"] == 4
    assert digest_of(folder / "model.safetensors") == digest_of(trained[0] / "model.safetensors")
    in_this_process("report", folder)
    methods = (folder / "methods-paragraph.md").read_text("utf-8")
    assert "the scores are of that head" in methods and "best smoothed" not in methods


def test_a_few_strays_raise_no_alarm_on_the_rest(trained, images, tmp_path, caplog, capsys):
    strays = [file for file, (_, code) in images.items() if code == 3]
    good = hospital(tmp_path / "good", 5, 12)
    in_this_process("predict", trained[0], good, *strays, out=tmp_path / "scores.csv")
    said = "".join(capsys.readouterr()) + caplog.text
    assert "As a whole" not in said and "look unlike" not in said
    assert "of 12 images called cancer, and no call on 3 more" in said


def test_a_strange_image_gets_no_call_alone_or_among_others(trained, images, tmp_path):
    model, words = oncofed.load_model(trained[0]), ("", "blank", "too blurred", "unlike")
    for row, (_, code) in zip(model.predict(images), images.values(), strict=True):
        assert words[code] in (row.problem or "") and row.withheld == bool(code)
        assert (row.probability is None, row.predicted is None) == (bool(code),) * 2
        assert model.predict(row.path)[0].problem == row.problem
    in_this_process("predict", trained[0], list(images)[-1], out=tmp_path / "one.csv")
    (row,) = rows_of(tmp_path / "one.csv")
    assert row["probability"] == row["predicted"] == "" and "unlike" in row["problem"]


def test_the_onnx_graph_withholds_the_same_calls(trained, images, tmp_path):
    in_this_process("export", trained[0], onnx=tmp_path / "model.onnx")
    session, rows = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        oncofed.load_model(trained[0]).predict(images),
    )
    pixels, codes = map(np.array, zip(*images.values(), strict=True))
    probability, predicted = session.run(None, {"pixels": pixels})
    assert predicted.tolist() == [-code or r.predicted for code, r in zip(codes, rows, strict=True)]
    np.testing.assert_allclose(
        probability, np.array([row.probability for row in rows], float), atol=1e-4
    )


def test_evaluate_scores_every_image_and_says_which_would_get_no_call(trained, tmp_path):
    good = hospital(tmp_path / "good", 5, 100)
    save(good / "benign/stripes.png", stripes(0))
    found = oncofed.evaluate(trained[0], good, tmp_path / "one", find_copies=False)
    marked = [row["path"] for row in rows_of(tmp_path / "one/predictions.csv") if row["problem"]]
    assert str(good / "benign/stripes.png") in marked and len(marked) <= 3
    assert found["test"]["images"] == 101 and not found["alarms"]
    assert f"no call on {len(marked)} image" in str(found["warnings"])


def test_another_devices_images_raise_the_alarm_until_the_model_is_adapted(trained, tmp_path):
    def grey(seed, is_cancer):
        return blotches(seed, is_cancer)[..., 0]

    few, rest = hospital(tmp_path / "few", 6, 20, grey), hospital(tmp_path / "rest", 7, 30, grey)
    before = oncofed.evaluate(trained[0], rest, tmp_path / "before", find_copies=False)
    assert "As a whole" in str(before["alarms"])
    oncofed.adapt(trained[0], few, tmp_path / "own", find_copies=False)
    assert not oncofed.evaluate(tmp_path / "own", rest, find_copies=False)["alarms"]


def test_masks_give_the_same_check_as_a_simulation(trained, sites, tmp_path):
    settings = {name: trained[1]["settings"][name] for name in ("recipe", "model", "weights")}
    settings |= PLAIN | {"pooling": "depths", "batch_size": 32, "rounds": 0}
    run(
        Direct(sites, tmp_path).with_roster(), tmp_path / "run", secure_aggregation=True, **settings
    )
    real, simulated = (
        read_model(f / "model.safetensors")[1] for f in (tmp_path / "run", trained[0])
    )
    assert real.input_check and real.input_check == simulated.input_check


def test_a_private_model_withholds_calls_and_asks_nothing_more_for_that(sites, images, tmp_path):
    link, settings = Direct(sites, tmp_path), {"recipe": "auto", "weights": "imagenet", "rounds": 0}
    run(link, tmp_path / "run", epsilon=50, model="facebook/dinov2-small", **PLAIN | settings)
    assert not any("Usual" in q.name or "Distances" in q.name for _, q, _ in link.sent)
    rows = oncofed.load_model(tmp_path / "run").predict(images)
    for row, (_, code) in zip(rows, images.values(), strict=True):
        assert code == 2 or row.withheld == bool(code)


class OneSite:
    """Answers the check's two queries from features that are given."""

    def __init__(self, features):
        self.features, self.failures = features, {}

    def total(self, query, sites):
        rows = self.features
        if hasattr(query, "centre"):
            rows = ((rows - query.centre) / query.scale).norm(dim=1).log()[:, None].expand(-1, 2)
        counts = rows.new_tensor([len(rows)] * 2)
        self.sums = Tensors(
            {"counts": counts, "sums": rows.sum(0), "squares": rows.square().sum(0)}
        )
        return self


def test_what_the_file_holds_does_not_tell_who_trained_it():
    """Homer's test (2008), by an attacker who knows the population's true mean."""

    def aucs(seed):
        people = torch.randn(600, 256, generator=torch.Generator().manual_seed(seed)).double()
        population = torch.linspace(-9, 9, 256).double()
        check = from_sites(OneSite(people[:300] + population), {}, Tensors(), 256)
        stored = torch.tensor(json.loads(check.model_dump_json())["centre"]) - population
        for mean in (stored, people[:300].mean(0)):
            scores = people @ mean
            yield float((scores[:300, None] > scores[300:]).double().mean())

    rounded, exact = np.mean([list(aucs(seed)) for seed in range(5)], axis=0)
    assert rounded < 0.58 and exact > 0.7
