"""Under ε, neither what a site replies nor when may tell of a patient."""

from dataclasses import replace

import numpy as np
import pytest
from federations import Direct, encoded, no_report, run
from making import until
from scipy.stats import kstest
from slides import NAMES

from oncofed.deploy import delivery, messages
from oncofed.deploy.guards import pacing
from oncofed.federation import queries
from oncofed.federation.failures import Failure
from oncofed.modalities import image
from oncofed.modalities.bag import Bags

STUDY = {"classes": NAMES[:2], "rounds": 0, "epsilon": 3}


@pytest.fixture
def link(cohort, tmp_path, monkeypatch):
    """Its site leaves delivered models unscored."""
    monkeypatch.setattr("oncofed.deploy.agent.score_in_background", lambda *given: None)
    return Direct(cohort[:1], tmp_path, classes=NAMES[:2])


def site_of(link):
    return "a", link.folder / "a", link.tables["a"], link.settings


def test_a_site_replies_to_a_delivery_without_running_the_model(link, tmp_path, monkeypatch):
    def noting(*given, **options):
        during.append(type(messages.decode_query(link.posted[-1]).query))
        return of_examples(*given, **options)

    during, of_examples = [], Bags.features
    monkeypatch.setattr(Bags, "features", noting)
    run(link, tmp_path / "run", personal_heads=True, **STUDY)
    (own,) = tmp_path.glob("a/runs/*")
    assert queries.CountTestScores in during and queries.Deliver not in during
    assert (own / "model.safetensors").exists() and not (own / "metrics.json").exists()
    delivery.score_pending(*site_of(link), no_report)
    assert (own / "metrics.json").exists() and (own / "personal/metrics.json").exists()
    assert not (own / delivery.PENDING).exists()


def test_a_model_that_overflows_gets_the_usual_reply_and_no_other_can_follow(link, tmp_path):
    def overflowing(message, sites):
        decoded = messages.decode_query(message)
        if isinstance(query := decoded.query, queries.Deliver):
            honest.append(message)
            weights = query.weights.map(lambda own: own * 0 + 3e38)
            message = messages.encode_query(replace(decoded, query=replace(query, weights=weights)))
        post(message, sites)

    honest, post, link.post = [], link.post, overflowing
    assert not run(link, tmp_path / "run", **STUDY)["not_reached"]
    assert link.sent[-1][2] == messages.encode_reply(messages.Tensors())
    assert link.code_for("a", honest[-1]) == "answered"


def test_a_process_of_its_own_scores_the_model(link, tmp_path):
    run(link, tmp_path / "run", **STUDY)
    delivery.score_in_background(*site_of(link))
    (own,) = tmp_path.glob("a/runs/*")
    until(lambda: not (own / delivery.PENDING).exists())
    assert "falls outside their guarantee" in (own / "report.html").read_text("utf-8")


def test_a_reply_leaves_after_one_to_two_times_its_work_and_at_least_a_second():
    for taken, least in ((0.1, 1), (0.9, 1), (50, 50)):
        doublings = np.log2([pacing.padded(taken) / least for _ in range(500)])
        assert kstest(doublings, "uniform").pvalue > 0.001


@pytest.mark.parametrize(
    "settings", [STUDY, {"classes": NAMES[:2], "rounds": 0}], ids=["ε", "exact"]
)
def test_every_reply_is_paced_but_those_of_an_exact_study(link, tmp_path, monkeypatch, settings):
    paced = set()
    monkeypatch.setattr(pacing, "sleep", lambda _: paced.add(len(link.posted)))
    run(link, tmp_path / "run", **settings)
    replies = enumerate((messages.decode_reply(reply) for *_, reply in link.sent), start=1)
    is_private = "epsilon" in settings
    assert paced == {n for n, reply in replies if is_private or isinstance(reply, Failure)}


def test_no_refusal_is_quick_enough_to_show_whether_the_site_is_busy(cohort, tmp_path, monkeypatch):
    link, waits = Direct(cohort[:1], tmp_path, usual=True, allow_exact=True), []
    monkeypatch.setattr(pacing, "sleep", waits.append)
    polls = [b"", *(encoded(query) for query in (queries.Propose(), queries.Identify()))]
    for message in polls:
        link.agent("a").answer(message)
    assert len(waits) == len(polls)


def test_a_private_site_passes_each_image_through_the_encoder_alone(
    hospitals, tmp_path, monkeypatch
):
    sizes, of_pixels = set(), image.of_pixels
    monkeypatch.setattr("oncofed.deploy.agent.score_in_background", lambda *given: None)
    monkeypatch.setattr(
        image,
        "of_pixels",
        lambda model, pixels, *rest: sizes.add(len(pixels)) or of_pixels(model, pixels, *rest),
    )
    run(Direct(hospitals[:1], tmp_path), tmp_path / "run", rounds=0, epsilon=3)
    assert sizes == {1}
