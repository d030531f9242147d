"""Compressed rounds, rounds of the head alone, and a site's own copy of the encoder."""

import shutil
from collections import Counter

import pytest
import torch
from encoders import timm_folder
from federations import Direct, largest_gap, run
from making import TINY
from safetensors.torch import load_file

import oncofed
from oncofed import OncofedError
from oncofed.base.tensors import Tensors
from oncofed.deploy import messages
from oncofed.federation import queries

pytestmark = pytest.mark.usefixtures("no_report")
COMPRESSED = {"compress": True, "keep": "last", "rounds": 3, "batchnorm": "frozen"}


def bytes_of_round(link, number):
    """To and from the site north."""
    sizes = [
        (query, size, len(reply))
        for (site, query, reply), (*_, size) in zip(link.sent, link.received, strict=True)
        if site == "north"
        and isinstance(query, queries.Train | queries.Validate)
        and query.accepted.get(site, 0) == number - isinstance(query, queries.Train)
    ]
    assert len(sizes) == 2
    return torch.tensor([own[1:] for own in sizes]).sum(dim=0)


@pytest.mark.parametrize(
    "settings", [{}, {"method": "scaffold", "participation": 0.5}, {"method": "median"}], ids=str
)
def test_compressed_real_sites_give_the_simulators_model_though_each_is_resumed(
    hospitals, tmp_path, settings
):
    settings = COMPRESSED | settings
    link = Direct(hospitals, tmp_path, forgetful=True)
    for rounds in (1, 3):
        run(link, tmp_path / "real", **settings | {"rounds": rounds})
    oncofed.train(hospitals, out=tmp_path / "simulated", **TINY | settings)
    assert largest_gap(tmp_path / "real", tmp_path / "simulated") == 0


def test_a_compressed_round_takes_under_a_quarter_of_the_bytes_each_way(hospitals, tmp_path):
    sizes, counted = {}, {}
    for compress in (True, False):
        link = Direct(hospitals, tmp_path)
        settings = COMPRESSED | {"compress": compress, "rounds": 2}
        counted[compress] = run(link, tmp_path / f"{compress}", **settings)["history"][-1]
        sizes[compress] = bytes_of_round(link, 2)
    assert (sizes[True] < sizes[False] / 4).all()
    assert counted[True]["bytes_sent"] < counted[False]["bytes_sent"] / 4


def test_what_was_not_sent_is_held_back_and_nothing_is_lost(hospitals, tmp_path):
    settings = TINY | COMPRESSED | {"rounds": 1}
    oncofed.train(hospitals, out=tmp_path / "plain", **settings | {"compress": False})
    metrics = oncofed.train(hospitals, out=tmp_path / "small", **settings)
    plain, small = (load_file(tmp_path / f"{n}/model.safetensors") for n in ("plain", "small"))
    folder, name = tmp_path / "small/checkpoint", "backbone.layer1.0.conv1.weight"
    at_sites = sum(load_file(path)[f"lost/delta/{name}"] for path in folder.glob("site-*/*"))
    images = sum(sum(site["counts"]["train"].values()) for site in metrics["sites"].values())
    held = at_sites / images + load_file(folder / "coordinator.safetensors")[f"lost/{name}"]
    assert held.abs().max() > 1e-5
    torch.testing.assert_close(small[name] + held, plain[name], atol=1e-7, rtol=0)


def test_a_site_that_misses_a_round_or_loses_its_weights_catches_up(hospitals, tmp_path):
    def absent(site, query, reply):
        is_round_two = max(getattr(query, "accepted", {}).values(), default=0) == 2 - isinstance(
            query, queries.Train
        )
        return b"" if site == "south" and is_round_two else reply

    def also_forgets(site, query, reply):
        if site == "north" and isinstance(query, queries.Train) and query.round == 2:
            shutil.rmtree(next(tmp_path.glob("north/runs/second-*/checkpoint/encoders")))
        return absent(site, query, reply)

    for name, change in (("first", absent), ("second", also_forgets)):
        metrics = run(Direct(hospitals, tmp_path, change), tmp_path / name, **COMPRESSED)
        assert [len(record["sites"]) for record in metrics["history"][1:]] == [2, 1, 2]
    assert largest_gap(tmp_path / "first", tmp_path / "second") == 0


def test_a_quantised_update_that_states_another_shape_is_left_out(hospitals, tmp_path):
    def change(site, query, reply):
        sent = messages.decode_reply(reply)
        if site == "north" or not isinstance(query, queries.Train) or not isinstance(sent, Tensors):
            return reply
        return messages.encode_reply(sent | {n: 2 * t for n, t in sent.items() if "#shape" in n})

    metrics = run(Direct(hospitals, tmp_path, change), tmp_path / "run", **COMPRESSED)
    assert "names and shapes" in str(metrics["warnings"])


@pytest.fixture
def published(tmp_path):
    timm_folder(tmp_path / "coordinator/Encoder")
    return {"model": tmp_path / "coordinator/Encoder", "weights": "imagenet", "keep": "last"}


@pytest.mark.parametrize("frozen", ["all", 2])
def test_a_site_with_its_own_copy_is_never_sent_the_frozen_encoder(
    hospitals, tmp_path, published, frozen
):
    published |= {"frozen_stages": frozen}
    timm_folder(tmp_path / "another", seed=1)
    own = shutil.copytree(published["model"], tmp_path / "own")
    link = Direct(hospitals, tmp_path, encoder=[tmp_path / "another", own])
    run(link, tmp_path / "real", **published)
    sent = Counter(k for _, m, _ in link.received for k, p in m.bundles.items() if p.tensors)
    assert sent == {"encoder": 2 if frozen == "all" else 6}
    assert not any(str(tmp_path).encode() in message for message in link.posted)
    oncofed.train(hospitals, out=tmp_path / "simulated", **TINY | published)
    assert largest_gap(tmp_path / "real", tmp_path / "simulated") == 0


def test_a_site_whose_copy_differs_refuses_and_one_with_none_is_sent_it(
    hospitals, tmp_path, published
):
    timm_folder(tmp_path / "own", seed=1)
    with pytest.raises(OncofedError, match="has none with these weights"):
        run(Direct(hospitals, tmp_path, encoder=tmp_path / "own"), tmp_path / "run", **published)
    assert "holds other weights" in (tmp_path / "north/errors.log").read_text("utf-8")
    assert run(Direct(hospitals, tmp_path), tmp_path / "run", **published)["test"]["images"]
