"""The check that the sites' data agree, before training and within it."""

import numpy as np
import pytest
from federations import Direct, altered, run_as_given, swapped
from slides import NAMES, bag_table

from oncofed.deploy import messages
from oncofed.deploy.desk import Desk
from oncofed.deploy.real_inspection import inspect_sites
from oncofed.deploy.real_study import study_for_sites
from oncofed.federation import queries
from oncofed.privacy.ledger import Ledger
from oncofed.runs.folder import RunFolder
from oncofed.study.given import given_settings

pytestmark = pytest.mark.usefixtures("no_report")
TWO = {"classes": NAMES[:2], "model": "test_resnet", "weights": "none", "rounds": 0}
PROTECTIONS = {
    "exact": {"exact": True, "secure_aggregation": False},
    "masked": {"exact": True},
    "private": {},
}
each_protection = pytest.mark.parametrize("protection", PROTECTIONS.values(), ids=PROTECTIONS)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    root = tmp_path_factory.mktemp("agreeing")
    return [
        bag_table(root / name, (70, 60), seed, names=NAMES[:2], width=48, strength=4)
        for seed, name in enumerate("abcd")
    ]


def of_another_encoder(matrix):
    return np.roll(matrix, 11, axis=1)


def inspected(tables, folder, settings):
    link = Direct(tables, folder, classes=NAMES[:2])
    study = study_for_sites(given_settings(None, TWO | settings, for_real_sites=True), len(tables))
    return inspect_sites(study, RunFolder(folder / "inspection"), link, Desk()), link


@each_protection
def test_sites_that_agree_are_counted_and_nothing_is_trained_or_tested(
    tables, tmp_path, protection
):
    inspection, link = inspected(tables, tmp_path, protection)
    assert not inspection.alarms and {s.agreement for s in inspection.sites.values()} == {"agrees"}
    counts = inspection.sites["a"].counts
    assert counts == pytest.approx({"clear": 70, "papillary": 60}, abs=0 if protection else 12)
    assert not any(query.family == "test" or query.round_number for _, query, _ in link.sent)
    assert not list(tmp_path.rglob("model.safetensors"))
    assert Ledger(tmp_path / "a").spent()[0] == (0 if protection else 3)


@each_protection
@pytest.mark.parametrize(
    ("change", "verdict"),
    [({"label": swapped}, "reversed"), ({"features": of_another_encoder}, "foreign")],
    ids=["swapped", "another encoder"],
)
def test_the_one_site_at_odds_is_named_by_an_inspection_and_by_training(
    tables, tmp_path, protection, change, verdict
):
    tables = [*tables[:2], altered(tables[2], tmp_path / "data/c", **change), tables[3]]
    inspection, _ = inspected(tables, tmp_path, protection)
    at_odds = {n: s.agreement for n, s in inspection.sites.items() if s.agreement == verdict}
    assert at_odds == {"c": verdict} and len(inspection.alarms) == 1
    link = Direct(tables, tmp_path, classes=NAMES[:2])
    results = run_as_given(
        link, tmp_path / "run", **TWO | protection | {"epsilon": None if protection else 8}
    )
    assert inspection.alarms[0] in results["alarms"] and " c " in inspection.alarms[0]


def test_a_site_that_approved_an_inspection_answers_no_test_of_a_model(tables, tmp_path):
    _, link = inspected(tables[:2], tmp_path, {"exact": True})
    _, message, _ = next(r for r in link.received if isinstance(r[1].query, queries.SumFeatures))
    query = queries.Validate(message.query.weights, {}, True)
    forged = messages.QueryMessage(message.header, query, message.bundles)
    assert link.code_for("a", messages.encode_query(forged)) == "bad-message"
