"""Both ends of a real run, with real messages, but no engine between them."""

import numpy as np
import pytest
import torch
from federations import MARKER, Direct, encoded, holding_marker, largest_gap, marked_sites, run
from making import TINY, pictures, rows_of, save, texture
from slides import bag_table

import oncofed
from oncofed import OncofedError
from oncofed.api import draw_report
from oncofed.base.tensors import Tensors
from oncofed.deploy import messages
from oncofed.federation import queries
from oncofed.runs.folder import RunFolder
from oncofed.study.grids import DEFAULT_METHODS

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return marked_sites(tmp_path_factory.mktemp("marked"))


@pytest.mark.parametrize(
    "settings",
    [{"method": method, "recipe": "paper"} for method in DEFAULT_METHODS]
    + [
        {"method": "feddyn"},
        {"method": "median"},
        {"method": "scaffold", "batchnorm": "local", "participation": 0.6},
        {"min_class_images": 3},
        {"weights": "a file"},
    ],
    ids=str,
)
def test_real_sites_give_the_simulators_model_and_scores(tables, finished, tmp_path, settings):
    settings = settings | {"keep": "last"}
    if "weights" in settings:  # only then is anything frozen
        settings["weights"] = str(finished[0] / "model.safetensors")
    link = Direct(tables, tmp_path, forgetful="batchnorm" in settings or "weights" in settings)
    real = run(link, tmp_path / "real", **settings)
    simulated = oncofed.train(tables, out=tmp_path / "simulated", **TINY | settings)
    assert largest_gap(tmp_path / "real", tmp_path / "simulated") == 0
    assert real["threshold"] == simulated["threshold"]
    for name in ("tp", "fp", "f1", "loss", "brier", "groups"):
        assert real["test"][name] == pytest.approx(simulated["test"][name])
    own, theirs = (  # each numbers its groups by itself
        [r | {"group": ""} for r in rows_of(next(tmp_path.glob(place))) if r["site"] == "a"]
        for place in ("a/runs/*/predictions.csv", "simulated/predictions.csv")
    )
    ours, simulators = ([float(r.pop("probability")) for r in rows] for rows in (own, theirs))
    assert ours == pytest.approx(simulators, abs=1e-6)  # batches of other sizes round otherwise
    assert own == theirs and own[0]["patient"].startswith(f"{MARKER}-")
    assert not holding_marker(tmp_path / "real")
    assert not any(MARKER.encode() in reply for *_, reply in link.sent)


def test_a_sites_report_says_how_many_of_its_images_it_scores(tables, tmp_path):
    run(Direct(tables, tmp_path), tmp_path / "run", rounds=0)
    (own,) = tmp_path.glob("a/runs/*")
    tested = len(rows_of(own / "predictions.csv"))
    assert f"is of the {tested} test images among them" in draw_report(RunFolder(own)).read_text(
        "utf-8"
    )


def test_a_run_without_scores_says_that_they_were_withheld(tables, tmp_path):
    link = Direct(tables, tmp_path, min_class_images=5)
    metrics = run(link, tmp_path / "run", draw_report)
    scores = [
        reply for _, query, reply in link.sent if isinstance(query, queries.Validate | queries.Test)
    ]
    sent = [t for reply in scores for t in messages._decode(reply)[0].values()]
    assert sent and not any(tensor.any() for tensor in sent)
    page = (tmp_path / "run/report.html").read_text("utf-8")
    for said in (
        "last round is kept",
        "is the model&#39;s own",
        "No site gave",
        "After what sites withheld, validation is empty",
        "which were withheld",
    ):
        assert said in page
    assert metrics["selected_round"] == 2 and "withheld the sums and updates" in page
    assert "Classes counted as" not in page  # the coordinator is not told the sites' class names


def test_a_run_is_refused_if_every_site_withholds_one_of_its_two_classes(tables, tmp_path):
    with pytest.raises(OncofedError, match=r"nothing to learn.*lower --min-class-images"):
        run(link := Direct(tables, tmp_path, min_class_images=8), tmp_path / "run")
    assert not any(isinstance(query, queries.WithWeights) for _, query, _ in link.sent)


def test_the_sums_of_a_withheld_class_are_zero_and_the_others_still_fit_a_head(tables, tmp_path):
    link = Direct(tables, tmp_path, min_class_images=4)
    metrics = run(link, tmp_path / "run", rounds=0)
    sums = {
        s: messages.decode_reply(r)
        for s, query, r in link.sent
        if isinstance(query, queries.SumFeatures)
    }
    for part in ("counts", "sums"):
        assert sums["b"][part][0].any() and not sums["b"][part][1].any()
        assert sums["a"][part][1].any()
    assert metrics["history"][0]["head_strength"]
    assert len((tmp_path / "b/messages.log").read_text("utf-8").splitlines()) == len(link.sent) / 3


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda t: t * np.nan, "not finite"),
        (lambda t: t.map(torch.Tensor.double), "names and shapes"),
        (lambda t: t | {"upload/control/head.bias": torch.zeros(3)}, "names and shapes"),
        (lambda t: t | {"more": torch.zeros(10**7)}, "too large"),
        (None, "cannot be read"),
    ],
)
def test_a_bad_update_is_named_and_the_round_goes_on(tables, tmp_path, spoil, fault):
    def change(site, query, reply):
        is_update = isinstance(messages.decode_reply(reply), Tensors)
        if not is_update or (site, getattr(query, "round", 0)) != ("b", 1):
            return reply
        return messages.encode_reply(spoil(messages.decode_reply(reply))) if spoil else b"\x80junk"

    metrics = run(
        Direct(tables, tmp_path, change), tmp_path / "run", method="scaffold", recipe="paper"
    )
    assert [record["sites"] for record in metrics["history"]] == [["a", "c"], ["a", "b", "c"]]
    assert any(
        'round 1 site "b"' in warning and fault in warning for warning in metrics["warnings"]
    )


@pytest.mark.parametrize(
    ("kind", "part", "factor"),
    [
        (queries.Validate, "balanced", -1),
        (queries.Validate, "histograms", 0),
        (queries.Test, "histogram", 1e30),
        (queries.Test, "cells", 3),
    ],
)
def test_impossible_counts_are_named_and_left_out(tables, tmp_path, kind, part, factor):
    def change(site, query, reply):
        sent = messages.decode_reply(reply)
        if site != "a" or not isinstance(query, kind) or not isinstance(sent, Tensors):
            return reply
        return messages.encode_reply(sent | {part: factor * sent[part]})

    metrics = run(Direct(tables, tmp_path, change), tmp_path / "run", recipe="paper", rounds=1)
    assert '"a" sent counts or sums that no images' in str(metrics["warnings"] + metrics["alarms"])


@pytest.mark.parametrize("bins", [None, torch.tensor([10**9]), torch.zeros(0)])
def test_malformed_histograms_are_left_out(tables, tmp_path, bins):
    def change(site, query, reply):
        if site != "a" or not isinstance(query, queries.Validate):
            return reply
        sent = {"histograms": torch.ones(2), "balanced": torch.ones(3), "losses": torch.ones(1)}
        sent |= {} if bins is None else {"bins": bins}
        return messages._encode(Tensors(sent), {"code": None})

    metrics = run(Direct(tables, tmp_path, change), tmp_path / "run", recipe="paper", rounds=1)
    assert metrics["history"][-1]["absent"] == ["a"]


def test_a_site_with_too_few_training_images_sends_no_update(tmp_path):
    tables = marked_sites(tmp_path / "data", ((30, 30), (8, 8)))
    link = Direct(tables, tmp_path, min_class_images=5)
    metrics = run(link, tmp_path / "run", recipe="paper")
    assert [record["sites"] for record in metrics["history"]] == [["a"], ["a"]]
    assert '"b" did not train' in str(metrics["warnings"])
    train = next(own for _, own, _ in link.received if isinstance(own.query, queries.Train))
    assert link.code_for("b", messages.encode_query(train)) == "bad-message"


def test_a_run_ends_without_sites_that_were_removed(tables, tmp_path):
    run(link := Direct(tables, tmp_path), tmp_path / "run", rounds=1, quorum=1)
    link.members = ["b"]
    metrics = run(link, tmp_path / "run", rounds=2, quorum=1)
    assert metrics["history"][-1]["sites"] == ["b"] and not metrics["not_reached"]
    assert metrics["test"]["images"] == metrics["sites"]["b"]["test"]["images"] > 0


def test_a_round_that_a_site_did_not_validate_is_ranked_on_the_same_sites(tables, tmp_path):
    def change(site, query, reply):
        is_lost = isinstance(query, queries.Validate) and site == "a"
        return b"" if is_lost else reply

    link = Direct(tables, tmp_path, change)
    first, second = run(link, tmp_path / "run", rounds=1, validation_share=0.3)["history"]
    validated = [
        (site, query.accepted)
        for site, query, _ in link.sent
        if isinstance(query, queries.Validate)
    ]
    assert [site for site, accepted in validated if not accepted] == ["b", "c"]  # round 0, again
    assert first["absent"] == second["absent"] == ["a"]


def test_a_site_whose_data_changed_says_so_by_a_code_alone(tmp_path):
    link = Direct(tables := marked_sites(tmp_path / "data"), tmp_path, forgetful=True)
    run(link, tmp_path / "run", rounds=1, quorum=1)
    save(tables[1].with_name(f"{MARKER}-0.png"), texture(99))
    tables[2].with_name(f"{MARKER}-0.png").write_text("damaged")
    with pytest.raises(
        OncofedError, match=r'"b" has changed its data.*"c" cannot use its data.*quorum'
    ):
        run(link, tmp_path / "run", rounds=2, quorum=1)
    assert MARKER in (tmp_path / "c/errors.log").read_text("utf-8")
    assert not any(MARKER.encode() in reply for *_, reply in link.sent)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (
            lambda written: written["heading"]["study"].update(weights="/some/file.pt"),
            "bad-message",
        ),
        (lambda written: written["heading"]["study"].update(data=["/somewhere"]), "bad-message"),
        (lambda written: written["heading"]["study"].update(model="hf-hub:a/b"), "bad-message"),
        (lambda written: written["heading"]["study"].update(model="/a/b"), "bad-message"),
        (lambda written: written["heading"].update(run="../outside"), "bad-message"),
        (lambda written: written.update(parcels={"frozen": "../outside"}), "bad-message"),
        (lambda written: written.update(kind="Agent"), "bad-message"),
        (lambda written: written.update(version="0.0.1"), "version"),
    ],
)
def test_a_study_cannot_name_a_path_or_a_download(tables, tmp_path, change, code):
    query = queries.Enrol(torch.zeros(3, 2, dtype=torch.float64))
    tensors, written = messages._decode(encoded(query))
    change(written)
    reply = Direct(tables, tmp_path).agent("a").answer(messages._encode(tensors, written))
    assert messages.decode_reply(reply).code == code
    assert {path.name for path in tmp_path.rglob("*")} == {
        "a",
        "policy.json",
        "messages.log",
        "errors.log",
    }


def test_a_study_cannot_lower_a_sites_minimum(tables, tmp_path):
    query = queries.Enrol(torch.zeros(3, 2, dtype=torch.float64))
    message = encoded(query, min_class_images=1)
    reply = Direct(tables, tmp_path, min_class_images=5).agent("a").answer(message)
    assert messages.decode_reply(reply)["minimum"] == 5


@pytest.mark.parametrize("setting", [{"sites": 3}, {"split_seed": 1}, {"scenario": "balanced"}])
def test_what_needs_pooled_data_is_refused_up_front(tmp_path, setting):
    with pytest.raises(OncofedError, match="needs all the data in one place"):
        run(None, tmp_path / "run", **setting)
    assert not (tmp_path / "run").exists()


def test_one_patients_many_tiles_do_not_reach_the_minimum(tmp_path):
    pictures(tmp_path / "a", *(f"{number}.png" for number in range(60)))
    rows = ["path,label,patient,split", *(f"{n}.png,1,tiled,test" for n in range(7))]
    rows += [f"{n}.png,{int(n < 20)},{n},{'train' if n < 50 else 'test'}" for n in range(7, 60)]
    (tmp_path / "a/labels.csv").write_text("\n".join(rows))
    link = Direct([tmp_path / "a/labels.csv"], tmp_path / "sites", min_class_images=5)
    metrics = run(link, tmp_path / "run", draw_report, rounds=1)
    assert metrics["sites"]["a"]["counts"]["test"]["cancer"] == 7
    assert metrics["test"]["tp"] + metrics["test"]["fn"] == 0 < metrics["test"]["images"]
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert "leave out 7 test images with cancer, which were withheld" in page


@pytest.mark.parametrize("withdraw", ["file", "row", "pixels"])
def test_a_running_site_stops_once_an_image_is_withdrawn(tmp_path, withdraw):
    tables = marked_sites(tmp_path / "data")

    def change(site, query, reply):
        if site == "a" and isinstance(query, queries.Validate) and not changed:
            changed.append(image := tables[0].with_name(f"{MARKER}-0.png"))
            tables[1].touch()  # which changes nothing
            if withdraw == "file":
                image.unlink()
            elif withdraw == "row":
                tables[0].write_text(tables[0].read_text("utf-8").rpartition("\n")[0])
            else:
                save(image, texture(99))
        return reply

    changed = []
    metrics = run(Direct(tables, tmp_path, change), tmp_path / "run", recipe="paper")
    assert [record["sites"] for record in metrics["history"]] == [["a", "b", "c"], ["b", "c"]]
    assert metrics["not_reached"] == ["a"]


def test_a_validation_that_withholding_has_confounded_chooses_nothing(tmp_path):
    names = "benign", "malignant"
    sizes = {"a": (40, 12), "b": (40, 12), "c": (12, 40)}
    data = [bag_table(tmp_path / s, sizes[s], n, names=names) for n, s in enumerate(sizes)]
    link = Direct(data, tmp_path / "at", min_class_images=5)
    metrics = run(link, tmp_path / "run", validation_share=0.2)
    assert not any(
        isinstance(query, queries.TryHeads | queries.Validate) for _, query, _ in link.sent
    )
    assert metrics["selected_round"] == 2 and metrics["history"][0]["validation"]["auc"] is None
    assert sum("alidation would set one site's class" in own for own in metrics["warnings"]) == 1


def test_a_site_that_stays_away_is_told_of_once(tables, tmp_path):
    def change(site, query, reply):
        return b"" if site == "c" and isinstance(query, queries.Train) else reply

    metrics = run(Direct(tables, tmp_path, change), tmp_path / "run", recipe="paper", rounds=3)
    (warning,) = (own for own in metrics["warnings"] if "went on" in own)
    assert warning.startswith('In rounds 1, 2 and 3 site "c" sent a reply that cannot be read.')


def test_a_coordinator_of_slides_fetches_no_weights(tmp_path):
    link = Direct(
        [bag_table(tmp_path / "a", (9, 9), names=("benign", "malignant"))], tmp_path / "at"
    )
    # No such weights exist for this model, so fetching them would fail.
    assert run(link, tmp_path / "run", weights="torchvision", rounds=0)["test"]["images"]


def test_a_subgroup_that_every_site_withholds_is_said_to_be(clinics, tmp_path):
    link = Direct(clinics, tmp_path, allow_column="scanner", min_class_images=3)
    metrics = run(link, tmp_path / "run", rounds=0, test_share=0.5, subgroup="scanner:A,B,old")
    assert "every site withheld them or has nobody in them" in str(metrics["warnings"])


def test_noisy_counts_are_not_told_as_facts(tmp_path):
    names = "benign", "malignant"
    data = [bag_table(tmp_path / s, (6, 6), n, names=names) for n, s in enumerate("abc")]
    said = " ".join(
        run(Direct(data, tmp_path / "at"), tmp_path / "run", epsilon=1, rounds=0)["warnings"]
    )
    assert "is empty" not in said and "one class each" not in said and "through the noise" in said
