"""What a real study is when it gives no privacy flag."""

import pytest
from federations import Direct, approve_all, run_as_given
from slides import NAMES

import oncofed
from oncofed import OncofedError
from oncofed.deploy.real_study import study_for_sites
from oncofed.federation import queries
from oncofed.privacy.ledger import Ledger
from oncofed.study.given import given_settings

pytestmark = pytest.mark.usefixtures("no_report")
TWO = {"classes": NAMES[:2], "model": "test_resnet", "weights": "none"}


def study_of(sites, config=None, **flags):
    return study_for_sites(given_settings(config, flags, for_real_sites=True), sites)


@pytest.mark.parametrize(
    ("sites", "flags", "expected"),
    [
        (3, {}, (3, True, 0)),
        (2, {}, (3, False, 0)),
        (3, {"exact": True}, (None, True, 10)),
        (2, {"exact": True}, (None, False, 10)),
        (3, {"exact": "false", "epsilon": 1}, (1, True, 0)),
        (3, {"secure_aggregation": False, "rounds": 2}, (3, False, 2)),
    ],
    ids=str,
)
def test_a_study_is_private_unless_exact_and_masked_from_three_sites(sites, flags, expected):
    study = study_of(sites, **flags)
    assert (study.epsilon, study.secure_aggregation, study.rounds) == expected


@pytest.mark.parametrize(
    "flags",
    [
        {"covariate": "age"},
        {"pooling": "lesions"},
        {"keep": "best"},
        {"batchnorm": "shared"},
        {"head_strength": 0.01},
        {"method": "scaffold"},
        {"recipe": "paper"},
        {"config": "mammography"},
        {"config": "histopathology"},
    ],
    ids=str,
)
def test_what_cannot_be_private_is_refused_by_naming_exact_which_then_serves(flags):
    with pytest.raises(OncofedError, match=r"cannot run under differential privacy.*add --exact"):
        study_of(3, **flags)
    assert not study_of(3, **flags, exact=True).epsilon


@pytest.mark.parametrize("flags", [{"method": "median"}, {"compress": True}], ids=str)
def test_what_cannot_be_masked_is_refused_and_never_unmasked_in_silence(flags):
    with pytest.raises(OncofedError, match="add --no-secure-aggregation"):
        study_of(3, exact=True, **flags)
    assert not study_of(3, exact=True, secure_aggregation=False, **flags).secure_aggregation


def test_a_simulation_has_no_protection_and_its_study_file_takes_none_away(cohort, tmp_path):
    simulated = oncofed.train(cohort[0], out=tmp_path, classes=NAMES[:2], patience=1)
    assert "privacy" not in simulated and not simulated["settings"]["secure_aggregation"]
    (file := tmp_path / "study.toml").write_text(
        file.read_text("utf-8").replace("patience = 1", "")
    )
    idle = {"data", "model", "image_size", "pooling", "frozen_stages"}  # where sites hold features
    with_no_flags = study_of(3, classes=NAMES[:2])
    assert study_of(3, file).model_dump(exclude=idle) == with_no_flags.model_dump(exclude=idle)
    file.write_text("secure_aggregation = false\nrounds = 10")  # as a person would, on purpose
    assert (study_of(3, file).secure_aggregation, study_of(3, file).rounds) == (False, 10)


def test_with_no_flag_at_either_end_a_study_is_held_masked_and_charged(cohort, tmp_path):
    link = Direct(cohort, tmp_path, usual=True, classes=NAMES[:2])
    with pytest.raises(OncofedError, match="awaits approval at a, b and c"):
        run_as_given(link, tmp_path / "run", **TWO)
    assert {type(query) for _, query, _ in link.sent} == {queries.Identify, queries.Propose}
    approve_all(*(tmp_path / site for site in "abc"))
    metrics = run_as_given(link, tmp_path / "run", **TWO)
    assert metrics["test"]["auc"] > 0.85 and not metrics["warnings"]
    assert (
        metrics["privacy"].items() >= {"epsilon": 3, "epsilon_alone": 3, "unit": "patient"}.items()
    )
    sums = [own for _, own, _ in link.received if isinstance(own.query, queries.Noised)]
    assert {type(own.query) for own in sums if not own.attempt} == {queries.CompareWithNoise}
    assert Ledger(tmp_path / "a").spent() == (3, 1e-5)
    asked = len(link.sent)
    assert run_as_given(link, tmp_path / "run", **TWO) == metrics and len(link.sent) == asked


def test_a_run_that_began_exact_resumes_exact_only_where_its_sites_allow_it(cohort, tmp_path):
    out = tmp_path / "run"
    run_as_given(Direct(cohort, tmp_path, classes=NAMES[:2]), out, exact=True, rounds=0, **TWO)
    with pytest.raises(OncofedError, match="began exact"):
        run_as_given(Direct(cohort, tmp_path), out, exact=False, **TWO)
    refusing = Direct(cohort, tmp_path, classes=NAMES[:2], allow_exact=False)
    with pytest.raises(OncofedError, match=r"refuses exact studies.*--allow-exact"):
        run_as_given(refusing, out, rounds=1, **TWO)
    metrics = run_as_given(Direct(cohort, tmp_path, classes=NAMES[:2]), out, rounds=1, **TWO)
    assert "privacy" not in metrics and metrics["history"][-1]["sites"] == list("abc")
