import numpy as np
import pytest
import torch
from federations import Direct, run
from hypothesis import given
from hypothesis import strategies as st
from making import TINY, class_folders
from quadratics import Federation

import oncofed
from oncofed.algorithms.contract import Server, Single, Total
from oncofed.algorithms.median import Median
from oncofed.base.tensors import Tensors
from oncofed.deploy import messages
from oncofed.federation import queries
from oncofed.testing.quadratics import Bowl


@given(st.integers(1, 8))
def test_the_step_is_numpys_median_whatever_the_sites_sizes(sites):
    deltas = np.random.default_rng(sites).normal(size=(sites, 3, 4))
    singles = tuple(
        Single(Tensors({"delta/w": torch.from_numpy(delta)}), images=10**number)
        for number, delta in enumerate(deltas)
    )
    start = Tensors({"w": torch.ones(3, 4, dtype=torch.float64)})
    after = Median().step(Server(start), Total(Tensors(), sites, 1, 1, singles))
    np.testing.assert_allclose(after.weights["w"], 1 + np.median(deltas, axis=0))


def test_two_liars_in_five_cannot_move_it_past_the_honest_sites(tmp_path):
    bowls = [Bowl(1, 5, centre, 10) for centre in (1, 2, 3, 0, 0)]
    federation = Federation(tmp_path, bowls, method="median")
    federation.tamper(lambda site, query, reply: reply + 1e9 if site in "34" else reply)
    assert federation.path(50)[-1] == pytest.approx(3)


def test_the_median_survives_a_poisoned_site_that_ruins_fedavg(tmp_path):
    sites = [class_folders(tmp_path / name, ord(name), benign=20, malignant=20) for name in "abcd"]

    def poison(site, query, reply):
        sent = messages.decode_reply(reply)
        if site == "d" and isinstance(query, queries.Train) and isinstance(sent, Tensors):
            return messages.encode_reply(sent | Tensors.join(upload=-10 * sent.part("upload")))
        return reply

    def auc(method):
        link, out = Direct(sites, tmp_path / "sites", poison), tmp_path / method
        return run(link, out, method=method, recipe="paper", rounds=5)["test"]["auc"]

    assert auc("median") > 0.9 and auc("fedavg") < 0.6


@pytest.mark.parametrize(("sites", "share"), [(2, 1), (3, 1), (4, 0.5)])
def test_a_run_warns_where_a_round_has_too_few_sites_to_outvote_one(
    tmp_path, no_report, sites, share
):
    data = class_folders(tmp_path / "data", benign=20, malignant=20)
    settings = TINY | {"rounds": 1, "method": "median", "sites": sites, "participation": share}
    warnings = oncofed.train(data, out=tmp_path / "run", **settings)["warnings"]
    assert any("needs 3 sites in a round" in text for text in warnings) == (sites * share < 3)
