"""A site's policy, and what it answers only once."""

import shutil
from dataclasses import replace

import pytest
import torch
from federations import Direct, confirm_roster, run
from making import class_folders, in_this_process, pictures, surveyed
from slides import NAMES, bag_table

from oncofed import OncofedError
from oncofed.base.tensors import Tensors
from oncofed.data.checks.audit import audit
from oncofed.deploy import messages
from oncofed.deploy.flare.checks import check_data
from oncofed.deploy.guards.description import description_of
from oncofed.deploy.settings import SiteSettings
from oncofed.federation import queries
from oncofed.federation.coordinator.private_rounds import PrivateCoordinator
from oncofed.metrics.balance import Balance
from oncofed.models.hub.blueprint import Blueprint
from oncofed.privacy.ledger import Ledger
from oncofed.report.run.words import verdict
from oncofed.runs.results import parse_results
from oncofed.study.schema import Study

HEAD = {"classes": NAMES, "rounds": 0}


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    root = tmp_path_factory.mktemp("slides")
    return [bag_table(root / name, (12, 12, 12), seed) for seed, name in enumerate("abcd")]


def sites_with(slides, folder, *given, **own):
    return Direct(slides, folder, *given, **{"classes": NAMES} | own)


def told_nothing(link):
    return link.sent and all(
        isinstance(query, queries.Identify | queries.Propose) for _, query, _ in link.sent
    )


@pytest.mark.parametrize(
    ("policy", "settings", "advice"),
    [
        ({"require_secure_aggregation": True}, {"epsilon": 1}, "only under secure aggregation"),
        ({"fewest_sites": 4}, {}, "only under secure aggregation"),
        ({"fewest_sites": 4}, {"secure_aggregation": True}, "so few sites"),
        ({"epsilon_cap": 2}, {"secure_aggregation": True}, "refuses exact studies"),
        ({"classes": NAMES[:2]}, {"epsilon": 1}, "the same list as --classes"),
        ({"classes": "all"}, {"epsilon": 1}, "the same list as --classes"),
        ({"classes": ()}, {}, "the same list as --classes"),
        ({}, {"classes": ()}, "the same list as --classes"),
        ({}, {"subgroup": "age:50"}, "--allow-column"),
        ({"epsilon_cap": 2}, {"epsilon": 2.5}, "would pass its cap"),
        ({"epsilon_cap": 2}, {"epsilon": 1, "delta": 1e-3}, "would pass its cap"),
    ],
    ids=str,
)
def test_a_refusal_comes_as_advice_before_any_site_tells_anything(
    slides, tmp_path, policy, settings, advice
):
    link = sites_with(slides[:3], tmp_path, **policy).with_roster()
    with pytest.raises(OncofedError, match=f'Site "a".*{advice}'):
        run(link, tmp_path / "run", **HEAD | settings)
    assert told_nothing(link) and not Ledger(tmp_path / "a").charges()


def test_sites_that_require_masks_refuse_one_outside_their_confirmed_roster(slides, tmp_path):
    confirm_roster(*(tmp_path / name for name in "abc"))
    link = sites_with(slides, tmp_path, require_secure_aggregation=True)
    with pytest.raises(OncofedError, match=r'"a" does not accept.*federation trust'):
        run(link, tmp_path / "run", **HEAD, secure_aggregation=True)
    assert told_nothing(link) and "the confirmed roster lacks d" in (
        tmp_path / "a/errors.log"
    ).read_text("utf-8")


def test_the_cap_holds_over_runs_restarts_and_deleted_folders(slides, tmp_path, capsys):
    def change(site, query, reply):
        if isinstance(query, queries.SumContrasts) and not crashes:
            crashes.append(query)
            raise KeyboardInterrupt
        return reply

    crashes, link = [], sites_with(slides[:1], tmp_path, change, forgetful=True, epsilon_cap=5)
    with pytest.raises(KeyboardInterrupt):
        run(link, tmp_path / "first", **HEAD, epsilon=2)
    assert Ledger(tmp_path / "a").spent()[0] == 2
    run(link, tmp_path / "first", **HEAD, epsilon=2)
    assert Ledger(tmp_path / "a").spent()[0] == 2
    directions = {
        reply for _, query, reply in link.sent if isinstance(query, queries.SumDirections)
    }
    assert sum(b"directions" in reply for reply in directions) == 1

    shutil.rmtree(tmp_path / "a/runs")
    again = next(
        m for m in link.posted if isinstance(messages.decode_query(m).query, queries.Enrol)
    )
    assert link.code_for("a", again) == "state-lost"  # and not a second answer, with new noise
    in_this_process("federation", "ledger", tmp_path / "a")
    shown = capsys.readouterr().out
    assert "Spent in all: ε = 2, δ = 1e-05." in shown and "caps: ε = 3, δ = 9e-05." in shown
    with pytest.raises(OncofedError, match="would pass its cap"):
        run(link, tmp_path / "second", **HEAD, epsilon=3.5)
    Ledger(tmp_path / "a").path.unlink()
    with pytest.raises(OncofedError, match="damaged privacy ledger"):
        run(link, tmp_path / "second", **HEAD, epsilon=2)


def test_a_cap_needs_the_patient_of_a_picture_that_is_labelled_both_ways(tmp_path):
    pictures(tmp_path / "a", *(f"{number}.png" for number in range(8)))
    shutil.copy(tmp_path / "a/0.png", tmp_path / "a/copy.png")
    rows = [f"{n}.png,{n % 2},{n}" for n in range(8)]
    (table := tmp_path / "a/labels.csv").write_text(
        "\n".join(["path,label,patient", *rows, "copy.png,1,"])
    )
    with pytest.raises(OncofedError, match="no patient ID is known for 1 image"):
        check_data(tmp_path, table, SiteSettings(epsilon_cap=4, find_copies=False))


def test_a_cap_needs_patients(tmp_path):
    data = [class_folders(tmp_path / "data/a", benign=4, malignant=4)]
    with pytest.raises(OncofedError, match="cannot use its data"):
        run(Direct(data, tmp_path, epsilon_cap=5), tmp_path / "run", epsilon=1, rounds=0)
    assert "no patient ID is known for 8 images" in (tmp_path / "a/errors.log").read_text("utf-8")
    assert not Ledger(tmp_path / "a").charges()


def test_review_lists_its_studies_though_the_ledger_is_damaged(slides, tmp_path, capsys):
    with pytest.raises(OncofedError, match="awaits approval"):
        run(sites_with(slides[:1], tmp_path, hold_studies=True), tmp_path / "run", **HEAD)
    Ledger(tmp_path / "a").path.write_text("{")
    with pytest.raises(OncofedError, match=r"ledger\.json is damaged.*Restore"):
        in_this_process("federation", "review", tmp_path / "a")
    shown = capsys.readouterr().out
    assert "waiting" in shown and "has spent" not in shown


def test_a_study_is_held_until_it_is_approved_and_no_other_passes_for_it(slides, tmp_path, capsys):
    link, study = sites_with(slides[:1], tmp_path, hold_studies=True), HEAD | {"epsilon": 3}
    for _ in range(2):
        with pytest.raises(OncofedError, match="awaits approval"):
            run(link, tmp_path / "run", **study)
    assert told_nothing(link)
    in_this_process("federation", "review", tmp_path / "a")
    shown = capsys.readouterr().out
    assert shown.count("waiting") == 1 and "ε = 3" in shown and "in each round" not in shown
    in_this_process("federation", "review", tmp_path / "a", approve=(name := shown.split(":")[0]))

    message = messages.decode_query(link.posted[0])
    header = message.header.model_copy(update={"study": message.header.study | {"epsilon": None}})
    assert link.code_for("a", messages.encode_query(replace(message, header=header))) == "declined"
    assert run(link, tmp_path / "run", **study)["privacy"]["epsilon"] == 3
    in_this_process("federation", "review", tmp_path / "a", decline=name)
    assert link.code_for("a", link.posted[1]) == "declined"
    with pytest.raises(OncofedError, match=f'Did you mean "{name}"'):
        in_this_process("federation", "review", tmp_path / "a", approve=name[:-1])


def test_under_epsilon_a_site_answers_no_further_question_and_adds_no_less_noise(slides, tmp_path):
    run(
        link := sites_with(slides[:1], tmp_path),
        tmp_path / "run",
        classes=NAMES,
        epsilon=1,
        rounds=1,
    )
    asked = {type(message.query): message for _, message, _ in link.received}
    contrasts, train = asked[queries.SumContrasts].query, asked[queries.Train].query
    test = asked[queries.CountTestScores].query
    assert contrasts.replaces_products

    def code_for(query, **header):
        changed = asked[queries.Train].header.model_copy(update=header)
        return link.code_for("a", messages.encode_query(messages.QueryMessage(changed, query)))

    for query in (
        replace(contrasts, shrinkage_axes=contrasts.shrinkage_axes / 2),
        queries.SumProducts(contrasts.weights, 1, contrasts.shrinkage_axes),
        replace(test, decision=replace(test.decision, scale=2)),
        replace(train, weights=2 * train.weights),
    ):
        assert code_for(query) == "answered"
    assert code_for(replace(train, round=2), rounds=2) == "answered"
    for query in (
        replace(train, round=2),
        replace(train, round=0),
        queries.CountScores(test.weights, 40, test.decision, 16),
        queries.SumGradients(test.weights, 1, 1),
        queries.Validate(test.weights, {}, False),
        queries.Test(test.weights, {}, test.decision, torch.zeros(0).long()),
        queries.SumFeatures(test.weights, Balance(True, 1.0, (1, 1))),
        queries.SumTiles(),
    ):
        assert code_for(query) == "bad-message"


def test_no_error_tells_of_a_patient_or_buys_another_draw_of_noise(slides, tmp_path):
    def change(site, query, reply):
        if isinstance(query, queries.Train):
            raise KeyboardInterrupt
        return reply

    study = {"classes": NAMES, "epsilon": 1, "rounds": 2, "head": "random"}
    with pytest.raises(KeyboardInterrupt):
        run(link := sites_with(slides[:1], tmp_path, change), tmp_path / "run", **study)
    header = link.received[-1][1].header
    weights = link.agent("a")._run._site().learner.read()

    def reply_to(query):
        message = messages.encode_query(messages.QueryMessage(header, query))
        return messages.decode_reply(link.agent("a").answer(message))

    train = queries.Train(weights, 2, Tensors(), {}, {})
    assert reply_to(replace(train, accepted={"a": 2})).code == "bad-message"
    assert reply_to(replace(train, weights=weights * torch.nan)).code == "not-finite"
    assert reply_to(train).code == "answered"

    run(link := sites_with(slides[:1], tmp_path), tmp_path / "head", **HEAD, epsilon=1)
    message = next(m for _, m, _ in link.received if isinstance(m.query, queries.Deliver))
    header, delivery = message.header, message.query
    overflowing = weights | {"tile_deviation": 1e-45 * weights["tile_deviation"]}
    assert reply_to(replace(delivery, weights=overflowing)).code == "answered"


def test_a_run_goes_on_after_a_crash_in_its_one_validation_though_a_site_has_come_back(tmp_path):
    def change(site, query, reply):
        if isinstance(query, queries.CountScores) and site == "b" and not crashes:
            crashes.append(query)
            raise KeyboardInterrupt
        return b"" if isinstance(query, queries.Train) and site == "c" and not crashes else reply

    names, crashes = ("benign", "malignant"), []
    data = [bag_table(tmp_path / "data" / s, (9, 9), n, names=names) for n, s in enumerate("abc")]
    with pytest.raises(KeyboardInterrupt):
        run(link := Direct(data, tmp_path, change), tmp_path / "run", epsilon=3, rounds=1)
    last = run(link, tmp_path / "run", epsilon=3, rounds=1)["history"][-1]
    assert last["sites"] == ["a", "b"] and last["absent"] == []


def test_a_private_head_that_crashed_before_its_last_step_has_the_unbroken_thresholds(
    slides, tmp_path, monkeypatch
):
    def crash(coordinator, state):
        unbroken.append(finish(coordinator, state).last.decision)
        raise KeyboardInterrupt

    finish, unbroken, link = PrivateCoordinator.finish, [], sites_with(slides, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PrivateCoordinator, "finish", crash)
        run(link, tmp_path / "run", **HEAD, epsilon=1)
    resumed = run(link, tmp_path / "run", **HEAD, epsilon=1)["thresholds"]
    assert list(resumed.values()) == pytest.approx(unbroken[0].thresholds)


def test_under_noise_no_validation_is_made_up_and_a_wide_interval_is_laid_to_it(slides, tmp_path):
    asked = HEAD | {"epsilon": 0.2, "validation_share": 0}
    found = run(sites_with(slides, tmp_path), tmp_path / "run", **asked)
    counts = [site["counts"]["validation"]["classes"].values() for site in found["sites"].values()]
    assert not any(map(any, counts))
    found["test"] |= {"auc": 0.7, "images": 30}
    found["intervals"]["auc"] = [0.3, 1]
    assert verdict(parse_results(found)).startswith("Here the noise leaves the AUC too unsure")


def test_a_site_that_allows_no_exact_study_is_told_at_once_to_list_its_classes(slides, tmp_path):
    with pytest.raises(OncofedError, match="--classes chromophobe,clear,papillary"):
        check_data(tmp_path, slides[0], SiteSettings(classes="all"))


def stopped_at(kind, slides, folder, **study):
    """A link whose private run ended just before a query of this kind, and that query."""
    link = sites_with(slides, folder)
    post = link.post

    def stop(message, sites):
        if isinstance((decoded := messages.decode_query(message)).query, kind):
            raise KeyboardInterrupt(decoded)
        post(message, sites)

    link.post = stop
    with pytest.raises(KeyboardInterrupt) as stopped:
        run(link, folder / "run", **HEAD | {"epsilon": 3} | study)
    return link, stopped.value.args[0]


def test_more_axes_than_a_study_tries_are_refused(slides, tmp_path):
    link, message = stopped_at(queries.SumContrasts, slides[:1], tmp_path)
    rows = replace(message.query, shrinkage_axes=message.query.shrinkage_axes.repeat(14, 1))
    assert link.code_for("a", messages.encode_query(replace(message, query=rows))) == "bad-message"


def test_running_out_of_memory_is_an_answer_that_cannot_be_asked_for_twice(
    slides, tmp_path, monkeypatch
):
    def too_large(*given):
        raise MemoryError

    link, message = stopped_at(queries.SumContrasts, slides[:1], tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("oncofed.algorithms.heads.private_head.contrasts", too_large)
        assert link.code_for("a", messages.encode_query(message)) == "out-of-memory"
    assert link.code_for("a", messages.encode_query(message)) == "answered"


def test_a_release_cannot_be_polled_for_a_change_of_the_data(slides, tmp_path):
    link, message = stopped_at(queries.CountTestScores, slides[:1], tmp_path)
    malformed = messages.encode_query(replace(message, query=replace(message.query, bins=3)))
    assert [link.code_for("a", malformed) for _ in range(11)] == ["bad-message"] * 10 + ["answered"]


def test_a_blueprint_cannot_hide_behind_the_name_of_another_model():
    study = Study(model="resnet18", epsilon=3)
    blueprint = Blueprint(architecture="test_vit", mean=(0, 0, 0), std=(1, 1, 1))
    header = messages.RunHeader.of("run", study, blueprint, ["a"])
    assert "resnet18 (built as test_vit)" in description_of(header, study)


def test_sites_that_were_told_to_leave_out_different_classes_open_no_total(slides, tmp_path):
    def post(message, sites):
        if isinstance((decoded := messages.decode_query(message)).query, queries.Test):
            header = decoded.header.model_copy(update={"left_out": (("test", 0),)})
            honest(message, sites[:1])
            return honest(messages.encode_query(replace(decoded, header=header)), sites[1:])
        return honest(message, sites)

    link = sites_with(slides[:3], tmp_path)
    honest, link.post = link.post, post
    with pytest.raises(OncofedError, match="numbers that no images could give"):
        run(link, tmp_path / "run", secure_aggregation=True, **HEAD)


def test_a_real_site_is_not_warned_about_the_sites_that_its_table_names(tmp_path, caplog):
    pictures(tmp_path, *(f"{number}.png" for number in range(8)))
    rows = [f"{n}.png,{n % 2},{n},{('Fox Chase', 'Fox Chase Center')[n // 4]}" for n in range(8)]
    (table := tmp_path / "labels.csv").write_text("\n".join(["path,label,patient,site", *rows]))
    assert "may be one hospital" in str(audit(surveyed(table)))
    check_data(tmp_path / "site", table, SiteSettings(find_copies=False))
    assert "all its images are one site" in caplog.text and "one hospital" not in caplog.text
