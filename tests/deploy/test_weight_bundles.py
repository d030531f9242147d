import shutil
from collections import Counter

import pytest
from federations import Direct, largest_gap, run

from oncofed.federation import queries


@pytest.fixture
def settings(finished):
    """Only weights that are not random are frozen."""
    return {"weights": str(finished[0] / "model.safetensors"), "keep": "last"}


def arrivals(link, kind):
    """How often each site was sent each parcel."""
    bundles = [(site, message.bundles.get(kind)) for site, message, _ in link.received]
    return Counter((site, bundle.digest) for site, bundle in bundles if bundle and bundle.tensors)


def test_frozen_tensors_reach_a_site_once_for_all_runs_and_others_once_a_round(
    hospitals, tmp_path, settings
):
    link = Direct(hospitals, tmp_path, forgetful=True)
    run(link, tmp_path / "first", **settings)
    assert list(arrivals(link, "encoder").values()) == [1] * 2 * 3
    run(link, tmp_path / "second", **settings, seed=1)
    assert list(arrivals(link, "frozen").values()) == [1, 1]
    loose = {name for _, query, _ in link.sent for name in getattr(query, "weights", ())}
    assert loose == {"head.weight", "head.bias"}
    assert not list(tmp_path.glob("north/runs/*/checkpoint/encoders"))


def test_a_site_that_loses_or_damages_its_weights_gets_them_again(hospitals, tmp_path, settings):
    def spoil(site, query, reply):
        if isinstance(query, queries.Train) and query.round == 2 and not spoilt[site]:
            spoilt[site] += 1
            (frozen,) = tmp_path.glob(f"{site}/frozen-weights/*")
            frozen.write_bytes(frozen.read_bytes()[:-4] + b"spot")
            shutil.rmtree(next(tmp_path.glob(f"{site}/runs/*/checkpoint/encoders")))
        return reply

    spoilt, link = Counter(), Direct(hospitals, tmp_path, spoil, forgetful=True)
    metrics = run(link, tmp_path / "spoilt", **settings)
    assert list(arrivals(link, "frozen").values()) == [2, 2]
    assert metrics["test"] == run(link, tmp_path / "whole", **settings)["test"]
    assert largest_gap(tmp_path / "spoilt", tmp_path / "whole") == 0


def test_studies_with_other_covariates_share_one_frozen_encoder(clinics, tmp_path):
    link = Direct(clinics, tmp_path, allow_column="marker")
    for seed, asked in enumerate(({}, {"covariate": "marker"})):
        run(link, tmp_path / f"run-{seed}", rounds=0, frozen_stages="all", **asked)
    assert len(list(tmp_path.glob("east/frozen-weights/*"))) == 1
