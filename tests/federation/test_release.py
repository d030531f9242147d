import re
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
import torch
from federations import Direct, encoded, marked_sites, run
from films import OF_FILMS, screening_unit
from making import TINY, save, texture
from outcomes import SURVIVAL, followed
from safetensors.torch import load_file
from slides import NAMES, bag_table

import oncofed
from oncofed.algorithms.heads.contract import Heads
from oncofed.base.tensors import Tensors
from oncofed.deploy import messages
from oncofed.federation import queries, release
from oncofed.federation.failures import Code
from oncofed.models.roles import roles_of
from oncofed.privacy.identity import Keys
from oncofed.privacy.keystream import Keystream

PAGE = (Path(__file__).parents[2] / "docs/messages.md").read_text(encoding="utf-8")
FOLLOW_UP = "os_days", "os_event", "age"
ASKED = {"method": "scaffold", "covariate": "marker"}
pytestmark = pytest.mark.usefixtures("no_report")


def quoted(text):
    return set(re.findall(r"`([\w-]+)`", text))


@pytest.fixture(scope="module")
def link(clinics, tmp_path_factory):
    """After a run that asks all that a run can."""
    folder = tmp_path_factory.mktemp("sites")
    link = Direct(clinics, folder, allow_column=["marker", "side"])
    run(link, folder / "run", rounds=1, subgroup="side:L,R", personal_heads=True, **ASKED)
    return link


def under_masks(folder):
    names = "benign", "malignant"
    tables = [
        bag_table(folder / "data" / site, (12, 12), seed, names=names)
        for seed, site in enumerate(("east", "north", "west"))
    ]
    return Direct(tables, folder / "protected").with_roster()


def test_the_privacy_page_lists_exactly_what_a_site_sends_and_logs(link, tmp_path, monkeypatch):
    of_slides = Direct(
        [bag_table(tmp_path / "east", (9, 9, 9))],
        tmp_path / "at",
        allow_column="ward",
        classes=NAMES,
    )
    run(
        of_slides,
        tmp_path / "run",
        rounds=1,
        classes=NAMES,
        subgroup="ward:A,B",
        personal_heads=True,
        folds=2,
        baselines=True,
        unit="patient",
    )
    films, boxes = screening_unit(tmp_path / "films/east", patients=8)
    of_films = Direct([films], tmp_path / "films-at", boxes=boxes)
    run(of_films, tmp_path / "lesions", pooling="lesions", **OF_FILMS)
    protected, before_masks, answer = under_masks(tmp_path), [], release.answer

    def noting(site, query):
        before_masks.append((query, answer(site, query)))
        return before_masks[-1][1]

    monkeypatch.setattr(release, "answer", noting)
    for name, settings in {"masks": {"rounds": 1}, "noise": {"rounds": 1, "epsilon": 100}}.items():
        run(protected, tmp_path / name, secure_aggregation=True, **settings)
    automatic = Direct(marked_sites(tmp_path / "many", [(40, 30)]), tmp_path / "automatic")
    automatic.tables, automatic.members = {"east": automatic.tables["a"]}, ["east"]
    run(automatic, tmp_path / "auto", recipe="auto", rounds=0, validation_share=0, test_share=0.1)
    left_out = {"folds": "sites", "rounds": 0, "batchnorm": "frozen", "unit": "patient"}
    run(protected, tmp_path / "left-out", secure_aggregation=True, **left_out)
    named = "benign", "malignant", "absent"
    policy = {"classes": named, "allow_column": ("ward",)}
    protected.settings = protected.settings.model_copy(update=policy)
    protected.agents.clear()
    analyses = {"baselines": True, "subgroup": "ward:A,B", "unit": "patient"}
    run(protected, tmp_path / "named", classes=named, rounds=0, epsilon=1, **analyses)
    followed_sites = Direct(
        [followed(tmp_path / "followed/east", 0)], tmp_path / "survival", allow_column=FOLLOW_UP
    )
    of_survival = SURVIVAL | {"rounds": 0, "validation_share": 0, "subgroup": "age:60", "folds": 2}
    run(followed_sites, tmp_path / "exact-survival", **of_survival)
    run(followed_sites, tmp_path / "private-survival", epsilon=50, **of_survival)
    links = link, of_slides, of_films, protected, followed_sites, automatic
    rows = re.findall(r"^\| `(\w+)` \|[^|]*\|([^|]*)\|", PAGE, re.MULTILINE)
    listed = {query: quoted(parts) for query, parts in rows}
    assert listed.keys() == {query.__name__ for query in queries.QUERIES}
    sent, logged = ({"Predict": set(), "PredictPersonal": set()} for _ in range(2))
    for _, query, reply in (one for own in links for one in own.sent):
        tensors, header = messages._decode(reply)
        assert header.keys() == {"version", "code"}
        sent.setdefault(type(query).__name__, set()).update(name.split("/")[0] for name in tensors)
    log = "".join((own.folder / "east/messages.log").read_text("utf-8") for own in links)
    for query, parts in re.findall(r"  ([A-Z]\w+)[^(]*\((?!code)(.*)\)", log):
        logged.setdefault(query, set()).update(set(parts.split(", ")) - {"nothing"})
    assert sent == logged
    for query, reply in before_masks:
        sent[type(query).__name__].update(name.split("/")[0] for name in reply)
    assert {query: parts - {"masked"} for query, parts in sent.items()} == listed


def test_the_page_of_messages_lists_every_code():
    assert quoted(re.search(r"one fixed code:(.*?)\n\n", PAGE, re.DOTALL)[1]) == set(Code)


def test_a_real_site_gives_no_single_predictions_and_no_finer_bins(link):
    test = next(query for _, query, _ in link.sent if isinstance(query, queries.Test))
    weights = Tensors(load_file(link.folder / "run/model.safetensors"))

    def asking(query):
        header = link.received[-1][1].header
        return messages.encode_query(messages.QueryMessage(header, replace(query, weights=weights)))

    assert "histogram" in messages.decode_reply(link.agent("east").answer(asking(test)))
    predict = queries.Predict(weights, test.accepted, test.decision)
    tried = next(query for _, query, _ in link.sent if isinstance(query, queries.TryHeads))
    more = Heads(*(torch.cat([own, own[:1]]) for own in vars(tried.heads).values()))
    assert len(more.biases) == 8 and "losses" in messages.decode_reply(
        link.agent("east").answer(asking(tried))
    )
    for query in (predict, replace(test, edges=torch.arange(4000)), replace(tried, heads=more)):
        assert link.code_for("east", asking(query)) == "bad-message"


@pytest.mark.parametrize("settings", [{}, {"epsilon": 500}, {"batchnorm": "shared"}], ids=str)
def test_no_reply_changes_with_the_images_of_a_withheld_patient(tmp_path, monkeypatch, settings):
    def replies(name, seed):
        rows = ["path,label,patient,split"]
        for n in range(49):  # the last is the site's one cancer
            save(tmp_path / name / f"a/{n}.png", texture([n, seed * (n == 48)]))
            rows.append(f"{n}.png,{int(n == 48)},{n},{('train', 'validation', 'test')[n % 3]}")
        (table := tmp_path / name / "a/labels.csv").write_text("\n".join(rows))
        link = Direct([table, other], tmp_path / name / "sites", min_class_images=5)
        draws = count()
        monkeypatch.setattr(Keystream, "secret", lambda: Keystream.seeded(next(draws)))
        run(link, tmp_path / name / "run", rounds=1, keep="last", personal_heads=True, **settings)
        assert any(isinstance(query, queries.Train) for site, query, _ in link.sent if site == "a")
        return [reply for site, _, reply in link.sent if site == "a"]

    other = marked_sites(tmp_path / "other", ((2, 2), (40, 40)))[1]
    monkeypatch.setattr(Keys, "split_key", bytes(32))
    assert replies("one", 1) == replies("another", 2)


def test_no_validation_histogram_and_no_stored_result_shows_a_patients_own_score(tmp_path):
    names = "benign", "malignant"
    table = bag_table(tmp_path / "a", (40, 40), names=names, strength=0.3)
    found = {}
    for minimum in (0, 5):
        link = Direct([table], tmp_path / f"{minimum}", min_class_images=minimum)
        metrics = run(link, tmp_path / f"run-{minimum}", rounds=0, validation_share=0.3)
        (found[minimum],) = (
            messages.decode_reply(reply)["histograms"]
            for _, query, reply in link.sent
            if isinstance(query, queries.TryHeads)
        )
        assert min(others + cancers for _, others, cancers in metrics["histogram"]) >= 5
    true, sent = found.values()
    assert true.sum() == sent.sum() > 7 * 20 and torch.minimum(true, sent).sum() < 0.2 * true.sum()


def test_a_part_that_is_not_listed_never_leaves(hospitals, tmp_path, monkeypatch):
    compute, labels = queries.Enrol.compute, {"labels": torch.ones(3)}
    monkeypatch.setattr(queries.Enrol, "compute", lambda *given: compute(*given) | labels)
    enrol = queries.Enrol(torch.zeros(3, 2, dtype=torch.float64))
    assert Direct(hospitals, tmp_path).code_for("north", encoded(enrol)) == "wrong-layout"


def test_a_personal_tensor_trains_at_each_site_and_never_leaves(hospitals, tmp_path, monkeypatch):
    def with_personal_bias(model, batchnorm):
        return roles_of(model, batchnorm, personal=("head.bias",))

    for user in ("training.learner", "deploy.real_fit"):
        monkeypatch.setattr(f"oncofed.{user}.roles_of", with_personal_bias)
    link = Direct(hospitals, tmp_path)
    run(link, tmp_path / "real", recipe="paper")
    oncofed.train(hospitals, out=tmp_path / "simulated", **TINY | {"recipe": "paper"})
    sent = {name for *_, reply in link.sent for name in messages._decode(reply)[0]}
    assert "upload/delta/head.weight" in sent and not any("head.bias" in name for name in sent)
    north, south, shared, simulated = (
        load_file(next(tmp_path.glob(f"{place}.safetensors")))["head.bias"]
        for place in ("north/runs/*/model", "south/runs/*/model", "real/model", "*/*/1-north")
    )
    assert north.all() and not shared.any()
    assert torch.equal(north, simulated) and not torch.equal(north, south)
