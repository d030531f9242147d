"""Covariates and subgroups at real sites."""

import pytest
from federations import Direct, largest_gap, run
from making import TINY

import oncofed
from oncofed import OncofedError

ASKED = {"covariate": ["marker", "scanner:A,B,old"], "rounds": 1, "test_share": 0.6, "keep": "last"}
ALLOWED = ["marker", "Scanner", "side"]
pytestmark = pytest.mark.usefixtures("no_report")


def test_real_sites_give_the_simulators_model_and_subgroups(clinics, tmp_path):
    settings = ASKED | {"subgroup": ["marker:510", "scanner:a,b"], "prevalence": 0.1}
    real = run(Direct(clinics, tmp_path, allow_column=ALLOWED), tmp_path / "real", **settings)
    simulated = oncofed.train(clinics, out=tmp_path / "simulated", **TINY | settings)
    assert largest_gap(tmp_path / "real", tmp_path / "simulated") == 0
    for column, values in real["subgroups"].items():
        theirs = {
            v: own for v, own in simulated["subgroups"][column].items() if own["test"]["images"]
        }
        assert values.keys() == theirs.keys()
        for value, own in values.items():
            for name in ("tp", "fp", "groups", "loss", "auc"):
                assert own["test"][name] == pytest.approx(theirs[value]["test"][name], abs=0.02)
    assert real["subgroup_tests"]["scanner"]["specificity"]["compared"] == ["a", "b"]
    assert real["at_prevalence"][0]["ppv"]["value"] == simulated["at_prevalence"][0]["ppv"]["value"]
    slopes = [own["calibration"]["slope"] for own in (real, simulated)]
    assert (
        slopes[0]["value"] == pytest.approx(slopes[1]["value"], rel=0.02)
        and not slopes[0]["interval"]
    )


def test_a_finished_federation_gains_subgroups_less_the_small_ones(clinics, tmp_path):
    link = Direct(clinics, tmp_path, allow_column="marker", min_class_images=5)
    settings = {"rounds": 0, "test_share": 0.4, "validation_share": 0}
    run(link, tmp_path / "run", **settings)
    with pytest.raises(OncofedError, match="--allow-column"):
        run(link, tmp_path / "run", subgroup=["marker:492,505", "side:L,R"], **settings)
    metrics = run(link, tmp_path / "run", subgroup="marker:492,505", **settings)
    found = metrics["subgroups"]["marker"]
    assert 0 < sum(own["test"]["images"] for own in found.values()) < metrics["test"]["images"]
    assert all(own["test"]["groups"] >= 5 for own in found.values())


def test_a_site_reads_no_column_that_it_has_not_allowed_and_a_misspelt_one_is_noticed(
    clinics, tmp_path
):
    with pytest.raises(OncofedError, match="--allow-column"):
        run(Direct(clinics, tmp_path), tmp_path / "run", **ASKED)
    with pytest.raises(OncofedError, match="markr has no value in any site"):
        run(Direct(clinics, tmp_path, allow_column="markr"), tmp_path / "other", covariate="markr")
