"""External validation at real sites, and the joint results that every member gets."""

import json

import pytest
from federations import Direct, Interrupted, approve_all, largest_gap, no_report, run, run_as_given
from making import TINY
from slides import NAMES, bag_table

import oncofed
from oncofed import OncofedError
from oncofed.deploy import messages
from oncofed.deploy.desk import Desk
from oncofed.deploy.guards.policy import store_policy
from oncofed.deploy.guards.review import Proposals
from oncofed.deploy.real_evaluation import evaluate_at_sites, study_to_evaluate
from oncofed.deploy.sharing import share_results
from oncofed.federation import queries
from oncofed.federation.failures import Code
from oncofed.privacy.ledger import Ledger
from oncofed.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_report")
CANCER = {"positive": NAMES[1]}


def evaluated(link, out, sites, **flags):
    study = study_to_evaluate(RunFolder(out), flags, len(sites))
    results = evaluate_at_sites(study, RunFolder(out), list(sites), link, no_report, Desk())
    share_results(RunFolder(out), link)
    return results.stored()


def read(path):
    return json.loads(path.read_bytes())


def test_a_site_that_only_tests_trains_nothing_and_scores_as_in_a_simulation(consortium, tmp_path):
    link = Direct(consortium[:3], tmp_path, **CANCER)
    results = run(link, tmp_path / "run", test_only="c")
    assert list(results["sites"]) == ["a", "b"]
    of_c = [query for site, query, _ in link.sent if site == "c"]
    assert all("evaluation" in query.serves for query in of_c)
    oncofed.train(consortium[:3], out=tmp_path / "own", test_only="c", **TINY | CANCER)
    oncofed.train(consortium[:2], out=tmp_path / "two", **TINY | CANCER)
    assert largest_gap(tmp_path / "run", tmp_path / "own") <= 1e-5
    assert largest_gap(tmp_path / "two", tmp_path / "own") == 0
    by_hand = oncofed.evaluate(tmp_path / "two", consortium[2], out=tmp_path / "hand", **CANCER)
    for name in ("run", "own"):
        (path,) = tmp_path.glob(f"{name}/evaluations/*/metrics.json")
        for score in ("images", "auc", "sensitivity", "specificity"):
            assert read(path)["test"][score] == pytest.approx(by_hand["test"][score], abs=2e-3)


def test_a_later_site_tests_through_its_officer_ledger_and_log(cohort, tmp_path):
    named, out = {"classes": NAMES[:2]}, tmp_path / "run"
    run_as_given(Direct(cohort, tmp_path, **named), out, model="test_resnet", **named)
    late = bag_table(tmp_path / "data/d", (40, 30), 9, names=NAMES[:2])
    link = Interrupted([*cohort, late], tmp_path, usual=True, **named)
    link.dies_at = 0
    with pytest.raises(OncofedError, match="awaits approval at d"):
        evaluated(link, out, "d")
    (proposal,) = Proposals(tmp_path / "d").all().values()
    assert "Nothing is trained on them" in proposal.description
    assert "features" not in proposal.description.partition("What leaves")[2]
    assert Ledger(tmp_path / "d").spent()[0] == 0
    approve_all(tmp_path / "d")
    results, deaths = link.to_the_end(lambda: evaluated(link, out, "d"), every=1)
    assert deaths > 2 and results["privacy"]["epsilon"] == 3
    assert [Ledger(tmp_path / site).spent()[0] for site in "ad"] == [3, 3]
    assert "CountTestScores" in (tmp_path / "d/messages.log").read_text("utf-8")
    for site in "ad":  # every member has the joint results, with the external test
        (joint,) = tmp_path.glob(f"{site}/runs/*/joint")
        assert read(joint / "metrics.json")["test"] == read(out / "metrics.json")["test"]
        assert read(joint / "evaluations/001/metrics.json")["test"] == results["test"]
    asked = len(link.sent)
    assert evaluated(link, out, "d") == results and len(link.sent) == asked


def test_three_testing_sites_are_masked_and_a_simulations_model_can_be_tested(consortium, tmp_path):
    oncofed.train(consortium[:2], out=tmp_path / "run", **TINY | CANCER)
    link = Direct(consortium[2:], tmp_path, **CANCER)
    results = evaluated(link, tmp_path / "run", "cde", exact=True)
    by_hand = oncofed.evaluate(tmp_path / "run", consortium[2:], out=tmp_path / "hand", **CANCER)
    assert results["test"]["auc"] == pytest.approx(by_hand["test"]["auc"], abs=2e-3)
    assert [site["test"]["auc"] for site in results["sites"].values()] == [None] * 3


def test_an_unknown_site_is_refused_before_any_training(consortium, tmp_path):
    link = Direct(consortium[:3], tmp_path, **CANCER)
    with pytest.raises(OncofedError, match="z is no site"):
        run(link, tmp_path / "run", test_only="z")
    assert not link.sent


def test_a_site_takes_no_joint_results_that_are_not_results(consortium, tmp_path):
    link = Direct(consortium[:2], tmp_path, **CANCER)
    run(link, tmp_path / "run", rounds=0)
    _, message, _ = link.received[-1]
    forged = messages.QueryMessage(message.header, queries.ShareResults({"kind": "<script>"}, []))
    assert link.code_for("a", messages.encode_query(forged)) == "bad-message"
    assert str(tmp_path) not in next(tmp_path.glob("a/runs/*/joint/metrics.json")).read_text(
        "utf-8"
    )


def test_a_site_that_was_to_test_cannot_strand_those_that_trained(consortium, tmp_path):
    link = Direct(consortium[:3], tmp_path, **CANCER)
    link.agent("c")
    store_policy(tmp_path / "c", link.settings.model_copy(update={"hold_studies": True}))
    with pytest.raises(OncofedError, match="awaits approval at c"):
        run(link, tmp_path / "run", test_only="c", rounds=0)
    assert any(tmp_path.glob("a/runs/*/joint/metrics.json"))
    link.members.remove("c")
    assert run(link, tmp_path / "run", test_only="c", rounds=1)["last_round"]["round"] == 1


def test_the_same_command_scores_a_site_that_failed(consortium, tmp_path):
    def fail_once(site, query, reply):
        is_first = site == "d" and isinstance(query, queries.Test) and not failed
        failed.extend([site] * is_first)
        return messages.encode_reply(Code.DISK) if is_first else reply

    oncofed.train(consortium[:2], out=tmp_path / "run", **TINY | CANCER)
    link, failed = Direct(consortium[2:4], tmp_path, fail_once, **CANCER), []
    first, second = (evaluated(link, tmp_path / "run", "cd", exact=True) for _ in range(2))
    assert (first["not_reached"], first["test"]["images"]) == (["d"], 48)
    assert (second["not_reached"], second["test"]["images"]) == ([], 88)
