import numpy as np
import pytest
import torch
from making import TINY, class_folders
from quadratics import Federation, Scripted, problem
from safetensors.torch import load_file

import oncofed
from oncofed import OncofedError
from oncofed.federation import release
from oncofed.federation.coordinator.checkpoint import load_state
from oncofed.federation.in_process import InProcess
from oncofed.models.classifier import build_classifier
from oncofed.models.names import weights_of
from oncofed.runs.simulation import federation as simulate

METHODS = ["fedavg", "fedprox", "fednova", "feddyn", "scaffold", "fedavgm", "fedadam", "fedyogi"]
pytestmark = pytest.mark.usefixtures("no_report")
PAPER = TINY | {"recipe": "paper"}


def tamper(monkeypatch, change):
    monkeypatch.setattr(simulate, "InProcess", lambda sites: Scripted(InProcess(sites), change))


def first_weights(settings):
    return weights_of(build_classifier(oncofed.Study(**settings), 32, 32, seed=0))


@pytest.fixture(scope="module")
def awkward_sites(tmp_path_factory):
    root = tmp_path_factory.mktemp("awkward")
    return [
        class_folders(root / "leaves-a-batch-of-one", 1, benign=14, malignant=10),
        class_folders(root / "one-class", 2, benign=10),
        class_folders(root / "three-images", 3, benign=2, malignant=1),
        class_folders(root / "one-image", 4, malignant=1),
    ]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "more",
    [{}, {"optimizer": "sgd", "participation": 0.5}, {"optimizer": "sgd", "momentum": 0.9}],
    ids=str,
)
def test_every_method_trains_awkward_sites_and_leaves_frozen_layers_alone(
    tmp_path, awkward_sites, method, more
):
    settings = PAPER | {"method": method, "frozen_stages": 2, "rounds": 3} | more
    metrics = oncofed.train(awkward_sites, out=tmp_path, **settings)
    before, after = first_weights(settings), load_file(tmp_path / "model.safetensors")
    assert before.keys() == after.keys()
    for name, tensor in after.items():
        is_fixed = not name.startswith(
            ("backbone.layer2", "backbone.layer3", "backbone.layer4", "head")
        )
        if is_fixed or "num_batches" in name:
            assert torch.equal(tensor, before[name]) and tensor.dtype == before[name].dtype, name
        assert tensor.isfinite().all() and ("running_var" not in name or (tensor > 0).all()), name
    for name in ("head.weight", "backbone.layer4.0.downsample.2.running_mean"):
        assert not torch.equal(after[name], before[name])
    assert metrics["sites"]["one-class"]["test"]["sensitivity"] is None
    assert metrics["sites"]["one-class"]["test"]["auc"] is None
    assert {len(record["sites"]) for record in metrics["history"]} == {
        4 * more.get("participation", 1)
    }


@pytest.mark.parametrize("method", METHODS)
def test_batchnorm_statistics_are_a_plain_weighted_mean(tmp_path, monkeypatch, method):
    sites = [
        class_folders(tmp_path / "a", 1, benign=38),
        class_folders(tmp_path / "b", 2, malignant=12),
    ]

    def change(site, query, reply):
        images, mean = {"a": (30, 0), "b": (10, 4)}[site]
        return reply | {
            name: torch.full_like(tensor, images * (mean if name.endswith("mean") else 0.1))
            for name, tensor in reply.items()
            if name.startswith("averaged/")
        }

    tamper(monkeypatch, change)
    oncofed.train(sites, out=tmp_path / "run", method=method, validation_share=0, **PAPER)
    model = load_file(tmp_path / "run/model.safetensors")
    np.testing.assert_allclose(model["backbone.bn1.running_mean"], 1)
    np.testing.assert_allclose(model["backbone.bn1.running_var"], 0.1, rtol=1e-6)


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda reply: reply * float("nan"), "is not finite"),
        (
            lambda reply: reply | {"upload/control/head.bias": torch.tensor([0, -torch.inf])},
            "is not finite",
        ),
        (lambda reply: {n: t for n, t in reply.items() if "head.bias" not in n}, "does not have"),
    ],
)
def test_a_bad_update_stops_the_run_and_keeps_the_last_good_round(
    tmp_path, hospitals, monkeypatch, spoil, fault
):
    tamper(
        monkeypatch, lambda site, query, r: spoil(r) if (site, query.round) == ("south", 2) else r
    )
    with pytest.raises(OncofedError, match=f'round 2 site "south" sent a reply that {fault}'):
        oncofed.train(hospitals, out=tmp_path, method="scaffold", **PAPER)
    state = load_state(tmp_path / "checkpoint/coordinator.safetensors")
    assert state.last.round == 1 and state.last.weights.is_finite()
    assert not (tmp_path / "model.safetensors").exists()


def test_real_divergence_is_an_error_that_names_the_round(tmp_path, hospitals):
    with pytest.raises(OncofedError, match=r"(?i)round 1.*not finite.*`lr`"):
        oncofed.train(hospitals, out=tmp_path, optimizer="sgd", lr=1e30, **PAPER)


@pytest.mark.parametrize("method", ["scaffold", "feddyn"])
def test_a_site_whose_update_was_refused_keeps_its_old_memory(tmp_path, method):
    federation = Federation(tmp_path, problem("A"), method=method, on_bad_update="skip")
    federation.tamper(
        lambda site, query, reply: reply * np.inf if (site, query.round) == ("1", 2) else reply,
    )
    federation.run(1)
    before = federation.memories()[1]
    federation.run(1)
    assert federation.memories()[1] == before != 0
    federation.run(2)
    mean = np.average(federation.memories(), weights=[3, 1])
    assert federation.state.memory.number("x") == pytest.approx(mean)
    assert 'round 2 site "1"' in federation.state.warnings[0]
    assert len(list((tmp_path / "0").iterdir())) == 2


def test_a_task_that_comes_late_spares_the_sites_newer_memory(tmp_path):
    federation, sent = Federation(tmp_path, problem("A"), method="scaffold"), []
    federation.tamper(lambda site, query, reply: sent.append(query) or reply)
    federation.run(3)
    before = federation.memories()
    release.answer(federation.sites[0], sent[0])
    assert federation.memories() == before


def test_a_round_that_does_harm_is_not_kept_and_training_stops_early(
    tmp_path, hospitals, monkeypatch
):
    def erase_head(site, query, reply):
        names = ("head.weight", "head.bias")
        images = {"north": 28, "south": 21}[site]
        return reply | {
            f"upload/delta/{name}": -2 * images * query.weights[name] * (query.round == 1)
            for name in names
        }

    tamper(monkeypatch, erase_head)
    settings = TINY | {"rounds": 9, "patience": 2, "lr": 1e-9}
    metrics = oncofed.train(hospitals, out=tmp_path, **settings)
    assert (metrics["selected_round"], metrics["last_round"]["round"]) == (0, 2)
    assert metrics["stopped_early"]
    assert metrics["test"]["auc"] > 0.9 > 0.1 > metrics["last_round"]["test"]["auc"]
    kept, last = (load_file(tmp_path / f"{name}.safetensors") for name in ("model", "last-round"))
    torch.testing.assert_close(kept["head.weight"], -last["head.weight"])
