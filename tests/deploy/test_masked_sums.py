"""Secure aggregation from end to end, with real messages but no engine."""

from collections import defaultdict

import pytest
import torch
from federations import Direct, largest_gap, marked_sites, run, showing_an_update
from making import TINY, clinic
from slides import NAMES, bag_table

import oncofed
from oncofed import OncofedError
from oncofed.api import draw_report
from oncofed.base.tensors import Tensors
from oncofed.deploy import messages
from oncofed.federation import queries, release
from oncofed.metrics.balance import Balance

pytestmark = pytest.mark.usefixtures("no_report")
MASKED = {"secure_aggregation": True}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return marked_sites(tmp_path_factory.mktemp("marked"), ((24, 16), (16, 12), (14, 10), (12, 12)))


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """Quick to train."""
    root = tmp_path_factory.mktemp("slides")
    return [bag_table(root / name, (9, 8, 7), seed) for seed, name in enumerate("abcd")]


def opened_sums(link):
    """Each query that was opened, with the sites that it was over."""
    attempts, opened = {}, {}
    for _, message, _ in link.received:
        if message.attempt:
            attempts[message.attempt.number] = message.query, "".join(message.attempt.keys)
        elif isinstance(message.query, queries.Unmask):
            opened[message.query.attempt] = attempts[message.query.attempt]
    return list(opened.values())


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "scaffold", "batchnorm": "local"},
        {"method": "fednova", "recipe": "paper"},
        {"method": "feddyn", "recipe": "paper"},
        {"method": "fedadam", "min_class_images": 2, "validation_share": 0.3, "test_share": 0.3},
    ],
    ids=str,
)
def test_masked_sums_give_the_simulators_model_bit_for_bit(tables, tmp_path, settings):
    settings = settings | MASKED | {"keep": "last"}
    real = run(Direct(tables[:3], tmp_path).with_roster(), tmp_path / "real", **settings)
    simulated = oncofed.train(tables[:3], out=tmp_path / "simulated", **TINY | settings)
    assert largest_gap(tmp_path / "real", tmp_path / "simulated") == 0
    for name in ("threshold", "site_only_auc", "within_site_auc"):
        assert real[name] == pytest.approx(simulated[name], abs=1e-4)
    for name in ("tp", "fp", "loss", "groups"):
        assert real["test"][name] == pytest.approx(simulated["test"][name])
    for name in ("groups", "images_with_patient", "appearances"):
        assert real["data"][name] == simulated["data"][name]
    assert len(real["data"]["appearances"]) == 1
    assert not any(site["test"]["images"] for site in real["sites"].values())


def test_only_counts_keys_seeds_and_a_verdict_leave_unmasked_whatever_the_study_asks(
    tmp_path, monkeypatch
):
    plain, answer = [], release.answer

    def noting(site, query):
        plain.extend([reply := answer(site, query)] * isinstance(query, queries.Train))
        return reply

    monkeypatch.setattr(release, "answer", noting)
    clinics = [clinic(tmp_path / "data" / name, seed, 10) for seed, name in enumerate("abc")]
    link = Direct(clinics, tmp_path, allow_column=["marker", "side"]).with_roster()
    asked = {"covariate": "marker", "subgroup": "side:L,R", "personal_heads": True, "rounds": 1}
    metrics = run(link, tmp_path / "run", draw_report, **asked, **MASKED)
    parts = defaultdict(set)
    for _, query, reply in link.sent:
        parts[type(query)] |= (sent := messages._decode(reply)[0]).keys()
        assert not isinstance(query, queries.Enrol) or not sent["tallies"].any()
    unmasked = {kind for kind, own in parts.items() if own - {"masked"}}
    assert parts[queries.CompareLabels] == {"verdict"}
    assert unmasked - {queries.CompareLabels} == {
        queries.Identify,
        queries.Propose,
        queries.Enrol,
        queries.Unmask,
    }
    stored = [path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert not showing_an_update(stored + [reply for *_, reply in link.sent], plain)
    assert showing_an_update([messages.encode_reply(plain[0])], plain)
    assert metrics["subgroups"]["side"] and any(tmp_path.glob("a/runs/*/personal/model.*"))
    assert "only totals over sites" in (tmp_path / "run/report.html").read_text("utf-8")

    (message,) = (
        m for s, m, _ in link.received if s == "a" and type(m.query) is queries.SumClasses
    )
    weights = message.query.weights
    for query in (
        message.query,
        queries.SumFeatures(weights, Balance(True, 1.0, (1, 1))),
        queries.DescribeAppearance(),
    ):
        bare = messages.QueryMessage(message.header, query, message.bundles)
        assert link.code_for("a", messages.encode_query(bare)) == "bad-message"


def test_the_head_from_totals_is_the_usual_one(slides, tables, tmp_path):
    def probabilities(data, name, **settings):
        metrics = oncofed.train(data, out=tmp_path / name, **TINY | {"rounds": 0} | settings)
        return [metrics["test"][score] for score in ("auc", "loss")]

    named = {"classes": NAMES, "head_strength": 0.01}
    exact = probabilities(slides, "plain", **named)
    assert probabilities(slides, "masked", **named, **MASKED) == pytest.approx(exact, abs=1e-4)
    near = probabilities(tables, "ridge", head_strength=0.01)
    assert probabilities(tables, "totals", head_strength=0.01, **MASKED) == pytest.approx(
        near, 0.02
    )


def test_a_crash_of_both_ends_at_every_step_changes_nothing_and_opens_no_sum_twice(
    slides, tmp_path
):
    class CrashError(Exception):
        pass

    def change(site, query, reply):
        """The site has answered, and the coordinator dies before the next is asked."""
        if site == "b" and (step := (type(query), messages.digest_of(query))) not in crashed:
            crashed.add(step)
            raise CrashError
        return reply

    crashed, settings = set(), {"classes": NAMES, "method": "scaffold", "rounds": 1} | MASKED
    link = Direct(slides[:3], tmp_path, change, classes=NAMES).with_roster()
    for _ in range(40):
        link.agents.clear()
        try:
            run(link, tmp_path / "real", **settings)
            break
        except CrashError:
            continue
    oncofed.train(slides[:3], out=tmp_path / "simulated", **TINY | settings)
    assert len(crashed) > 20 and largest_gap(tmp_path / "real", tmp_path / "simulated") == 0
    questions = [messages.digest_of(query) for query, _ in opened_sums(link)]
    assert len(questions) == len(set(questions)) == 9


def test_no_two_totals_differ_by_a_site_that_comes_and_goes(slides, tmp_path):
    def change(site, query, reply):
        if isinstance(query, queries.Train):
            away[:] = ["d"] * (query.round == 2)
        is_lost = site in away and not isinstance(query, queries.Unmask)
        return b"" if is_lost else reply

    away, settings = [], {"classes": NAMES} | MASKED
    link = Direct(slides, tmp_path, change, classes=NAMES).with_roster()
    metrics = run(link, tmp_path / "run", rounds=2, **settings)
    assert ["".join(record["sites"]) for record in metrics["history"]] == ["abcd", "abcd", "abc"]
    assert metrics["history"][2]["validation"]["auc"] is None and metrics["selected_round"] < 2
    assert "the round was not validated" in str(metrics["warnings"])
    assert metrics["not_reached"] == ["d"]

    later = run(link, tmp_path / "run", rounds=3, **settings)
    assert later["history"][3]["validation"]["auc"] and not later["not_reached"]
    assert later["test"]["images"] == metrics["test"]["images"]
    assert '"d" was away when' in str(later["warnings"])
    sets = defaultdict(set)
    for query, sites in opened_sums(link):
        sets[query.family, getattr(query, "round", 0)].add(sites)
    assert sets["training", 0] == {"abcd"} and sets["test", 0] == sets["round", 2] == {"abc"}


def test_a_sum_that_began_to_open_needs_its_site_or_ends_the_run_at_its_checkpoint(
    slides, tmp_path
):
    def once_it_opens(site, query, reply):
        if isinstance(query, queries.Train):
            asked.append(query.round)
            return reply
        return b"" if site == "d" and 2 in asked else reply

    asked, settings = [], {"classes": NAMES} | MASKED
    link = Direct(slides, tmp_path, once_it_opens, classes=NAMES).with_roster()
    for _ in range(2):
        with pytest.raises(OncofedError, match=r'"d".*needs each of its sites'):
            run(link, tmp_path / "run", rounds=2, **settings)
    assert run(link, tmp_path / "run", rounds=1, **settings)["last_round"]["round"] == 1
    rounds = [(query.round, sites) for query, sites in opened_sums(link) if hasattr(query, "round")]
    assert rounds == [(1, "abcd"), (2, "abcd")]


def test_a_value_too_large_for_the_sum_is_refused_and_never_clipped(slides, tmp_path):
    settings = {"classes": NAMES, "lr": 1e12, "on_bad_update": "stop"} | MASKED
    with pytest.raises(OncofedError, match="too large for a masked sum"):
        run(Direct(slides, tmp_path, classes=NAMES).with_roster(), tmp_path / "real", **settings)
    with pytest.raises(OncofedError, match="too large for a masked sum"):
        oncofed.train(slides, out=tmp_path / "simulated", **TINY | settings)


def test_a_wrong_term_stops_the_run(slides, tmp_path):
    def change(site, query, reply):
        sent = messages.decode_reply(reply)
        if site != "a" or not isinstance(query, queries.Train) or not isinstance(sent, Tensors):
            return reply
        return messages.encode_reply(sent.map(torch.Tensor.neg))

    with pytest.raises(OncofedError, match="masks hide which"):
        run(
            Direct(slides, tmp_path, change, classes=NAMES).with_roster(),
            tmp_path / "run",
            classes=NAMES,
            **MASKED,
        )


def test_a_class_that_one_real_site_alone_discloses_is_in_no_sum(tmp_path, monkeypatch):
    def noting(site, query):
        plain.append((site.name, query, answer(site, query)))
        return plain[-1][-1]

    plain, answer = [], release.answer
    monkeypatch.setattr(release, "answer", noting)
    sizes = {"a": (20, 20, 20), "b": (20, 20, 4), "c": (20, 20, 0)}
    data = [bag_table(tmp_path / "data" / s, sizes[s], seed) for seed, s in enumerate(sizes)]
    link = Direct(data, tmp_path, classes=NAMES, min_class_images=4)
    metrics = run(link, tmp_path / "run", classes=NAMES, rounds=0, **MASKED)
    sums = {type(query): reply for site, query, reply in plain if site == "a"}
    assert [bool(row.any()) for row in sums[queries.SumClasses]["sums"]] == [True, True, False]
    assert sums[queries.Test]["confusion"].sum(dim=1).tolist() == [4, 4, 0]
    assert f'leaves out the train images of {NAMES[2]} (site "a")' in " ".join(metrics["warnings"])


def test_a_minimum_that_makes_each_class_one_sites_own_is_refused_before_any_sum(tmp_path):
    sizes = {"a": (30, 9), "b": (9, 30), "c": (30, 9)}
    names = "benign", "malignant"
    data = [bag_table(tmp_path / s, sizes[s], n, names=names) for n, s in enumerate(sizes)]
    with pytest.raises(OncofedError, match=r"needs 3 sites or more in every sum, and only 2"):
        run(link := Direct(data, tmp_path / "at"), tmp_path / "run", min_class_images=15, **MASKED)
    assert not any(message.attempt for _, message, _ in link.received)


def test_no_total_is_the_only_mixed_sites_own(tmp_path, monkeypatch):
    """Balancing within sites gives a site with one class no weight."""

    def noting(site, query):
        terms.extend([reply := answer(site, query)] * (type(query) is queries.SumClasses))
        return reply

    terms, answer, names = [], release.answer, ("benign", "malignant")
    monkeypatch.setattr(release, "answer", noting)
    sizes = {"a": (20, 20), "b": (20, 0), "c": (0, 20)}
    data = [bag_table(tmp_path / s, sizes[s], n, names=names) for n, s in enumerate(sizes)]
    run(Direct(data, tmp_path / "at"), tmp_path / "run", rounds=0, **MASKED)
    assert sum(term["sums"].any(dim=1).int() for term in terms).tolist() == [2, 2]


def test_a_test_waits_for_a_site_whose_absence_would_leave_a_class_without_cover(tmp_path):
    def change(site, query, reply):
        return b"" if site in away and isinstance(query, queries.Test) else reply

    away = ["d"]
    data = [bag_table(tmp_path / s, (9, 9, 9 * (s in "ad")), n) for n, s in enumerate("abcd")]
    link = Direct(data, tmp_path / "at", change, classes=NAMES)
    with pytest.raises(OncofedError, match='Without d, masks could not hide the test of "a"'):
        run(link, tmp_path / "run", classes=NAMES, rounds=0, **MASKED)
    assert not any(isinstance(query, queries.Test) for query, _ in opened_sums(link))
    away.clear()
    assert sum(
        run(link, tmp_path / "run", classes=NAMES, rounds=0, **MASKED)["test"]["confusion"][2]
    )


def test_a_simulation_warns_of_a_class_that_one_site_alone_has(tmp_path):
    data = [bag_table(tmp_path / s, (8, 8, 8 * (s == "a")), seed) for seed, s in enumerate("abc")]
    metrics = oncofed.train(data, out=tmp_path / "run", classes=NAMES, rounds=0, **MASKED)
    assert f'the train images of {NAMES[2]} (site "a")' in " ".join(metrics["warnings"])


def test_two_sites_are_refused_before_anything_is_sent(slides, tmp_path):
    with pytest.raises(OncofedError, match="needs 3 sites or more"):
        run(
            link := Direct(slides[:2], tmp_path, classes=NAMES),
            tmp_path / "real",
            classes=NAMES,
            **MASKED,
        )
    with pytest.raises(OncofedError, match="needs 3 sites or more"):
        oncofed.train(slides[:2], out=tmp_path / "simulated", classes=NAMES, **MASKED)
    assert not link.posted
