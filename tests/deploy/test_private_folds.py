"""Folds, baselines, subgroups and covariates within a private study's one budget."""

import numpy as np
import pytest
from federations import Direct, Interrupted, approve_all, own_results, run_as_given
from slides import NAMES, bag_table, write_features

from oncofed import OncofedError
from oncofed.deploy import messages
from oncofed.deploy.site_study import study_at_site
from oncofed.federation import queries
from oncofed.privacy.ledger import Ledger
from oncofed.runs.protections.private import budget_of

pytestmark = pytest.mark.usefixtures("no_report")
TWO = {"classes": NAMES[:2], "model": "test_resnet", "weights": "none"}
POLICY = {"classes": NAMES[:2], "allow_column": ("age", "ward")}
EVERYTHING = {"baselines": True, "unit": "patient", "covariate": "age:20..120"}
EVERYTHING |= {"subgroup": ("ward:A,B", "age:70")}


@pytest.mark.parametrize("folds", [5, "sites"])
def test_all_that_leaves_of_a_patient_spends_one_budget_once(cohort, tmp_path, folds):
    link = Interrupted(cohort, tmp_path, **POLICY).with_roster()
    results, deaths = link.to_the_end(
        lambda: run_as_given(link, tmp_path / "run", folds=folds, **TWO | EVERYTHING), every=2
    )
    assert deaths > 4 and results["test"]["auc"] > 0.8 and results["units"]["test"]["auc"] > 0.7
    assert list(results["subgroups"]) == ["ward", "age"]
    assert results["baselines"]["within_sites"]["gain"]["interval"]
    assert Ledger(tmp_path / "a").spent() == (3, 1e-5)

    replies = {}  # to each question, however often it was asked
    for site, query, reply in link.sent:
        if site == "a" and isinstance(query, queries.Noised) and not query.is_summed:
            assert replies.setdefault(query.name, reply) == reply
    asked = {q.name: q.purpose for _, q, _ in link.sent if isinstance(q, queries.Noised)}
    budget = budget_of(study_at_site(link.received[-1][1].header, cohort[0], link.settings))
    assert sum(map(budget.share, ["counts", *asked.values()])) == pytest.approx(1)


@pytest.mark.parametrize("folds", [5, "sites"])
def test_labels_that_mean_nothing_score_as_chance(tmp_path, folds):
    """With 400 features and 180 patients, a head that had seen them would rank them perfectly."""
    tables = [
        bag_table(tmp_path / "data" / name, (30, 30), seed, names=NAMES[:2], width=400, strength=0)
        for seed, name in enumerate("abc")
    ]
    link = Direct(tables, tmp_path, **POLICY)
    results = run_as_given(link, tmp_path / "run", folds=folds, baselines=True, epsilon=200, **TWO)
    within = results["baselines"]["within_sites"]
    aucs = results["test"]["auc"], within["federated"]["value"], within["alone"]["value"]
    assert aucs == pytest.approx([0.5] * 3, abs=0.12)


def test_with_next_to_no_noise_the_joint_scores_are_those_of_the_sites_own(consortium, tmp_path):
    link = Direct(consortium[:3], tmp_path, **POLICY)
    joint = run_as_given(link, tmp_path / "run", folds=5, baselines=True, epsilon=1000, **TWO)
    own = [own_results(tmp_path / site)[0] for site in "abc"]
    assert [results["test"]["images"] for results in own] == [64, 54, 48]
    weights = [40 * 24 / 64, 22 * 32 / 54, 27 * 21 / 48]
    within = np.average([results["test"]["auc"] for results in own], weights=weights)
    assert joint["baselines"]["within_sites"]["federated"]["value"] == pytest.approx(within, 0.02)


def test_a_bounded_covariate_is_learnt_under_noise(cohort, tmp_path):
    tables = []
    for seed, site in enumerate("abc"):
        random, lines = np.random.default_rng(seed), ["path,label,patient,age"]
        for number in range(160):
            write_features(tmp_path / "data" / site / f"{number}.npy", random.normal(size=(3, 6)))
            age = random.normal(50 + 20 * (number % 2), 8)
            lines.append(f"{number}.npy,{NAMES[number % 2]},{number},{age:.0f}")
        tables.append(tmp_path / "data" / site / "labels.csv")
        tables[-1].write_text("\n".join(lines))
    link = Direct(tables, tmp_path, **POLICY)
    with pytest.raises(OncofedError, match=r"age:.*\.\."):
        run_as_given(link, tmp_path / "run", folds=5, covariate="age", **TWO)
    run_as_given(link, tmp_path / "run", folds=5, covariate="age:20..100", **TWO)
    assert own_results(tmp_path / "a")[0]["test"]["auc"] > 0.8


def test_a_finished_study_cannot_add_what_its_budget_had_no_share_for(cohort, tmp_path):
    link = Direct(cohort, tmp_path, hold_studies=True, **POLICY)
    with pytest.raises(OncofedError, match="awaits approval"):
        run_as_given(link, tmp_path / "run", **TWO)
    approve_all(*(tmp_path / site for site in "abc"))
    run_as_given(link, tmp_path / "run", **TWO)
    with pytest.raises(OncofedError, match="--out"):
        run_as_given(link, tmp_path / "run", baselines=True, **TWO)

    # Nor does a site answer a coordinator who asks all the same.
    _, message, _ = next(
        r for r in link.received if isinstance(r[1].query, queries.CountTestScores)
    )
    query = queries.CountRanks(**vars(message.query), rivals=("alone-with-noise",))
    scope = message.header.scope.model_copy(update={"baselines": True})
    header = message.header.model_copy(update={"scope": scope})
    forged = messages.QueryMessage(header, query, message.bundles, message.attempt)
    assert link.code_for("a", messages.encode_query(forged)) == "bad-message"
