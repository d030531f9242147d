"""What version 0.2 stored must open for good. Never change the files in formats/2.

All their data is synthetic, and their keys were made for them alone. Paths were made relative, and
reports, logs and the sites' copies of models were left out. FLARE's certificates expire, so the
envelopes hold a line of text in their place.
"""

import json
import shutil
from pathlib import Path

import h5py
import pytest
from federations import Direct, approve_all, assert_memories_are_in_step, no_report, run_as_given
from making import in_this_process, load_study, needs_flare, rows_of
from safetensors.torch import load, load_file
from slides import TILED

import oncofed
from oncofed import OncofedError
from oncofed.api import draw_report
from oncofed.base.quantised import with_feedback
from oncofed.base.tensor_file import digest_of_tensors
from oncofed.base.tensors import Tensors
from oncofed.deploy.flare import identities
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.deploy.guards.policy import stored_policy
from oncofed.deploy.guards.review import Proposals
from oncofed.deploy.real_sites import train_on_real_sites
from oncofed.deploy.settings import Policy
from oncofed.federation import queries
from oncofed.privacy.identity import Keys
from oncofed.privacy.ledger import Ledger
from oncofed.runs.folder import RunFolder
from oncofed.runs.run import run

pytestmark = pytest.mark.usefixtures("no_report")
FROZEN = Path(__file__).with_name("formats") / "2"
SITES = ("north", "south", "west")
CAPPED = {"epsilon_cap": 10, "hold_studies": True}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "2")


@pytest.fixture
def trained(monkeypatch):
    """The folders in which a run was begun or taken up again."""
    folders = []

    def noted(federation, folder):
        folders.append(folder.path)
        return run(federation, folder)

    monkeypatch.setattr("oncofed.runs.run.run", noted)
    return folders


def read(path):
    return json.loads(path.read_bytes())


def page_of(folder):
    return draw_report(RunFolder(folder)).read_text("utf-8")


def close_to(expected):
    return pytest.approx(expected, abs=1e-3)


def go_on(out, names, **policy):
    """Returns the metrics, and the link to the sites that lie beside `out`."""
    tables = [out.parents[1] / name / "labels.csv" for name in names]
    link, study = (
        Direct(tables, out.with_name("sites"), **policy),
        load_study(out / "study.toml", {"allow_few_patients": True}),
    )
    return train_on_real_sites(study, RunFolder(out), link, no_report).stored(), link


@pytest.mark.parametrize(
    "name", ["classes", "covariates", "bags", "lesions", "hub", "personal", "adapted"]
)
def test_each_kind_of_model_gives_its_stored_results_from_its_file_alone(name, tmp_path):
    then = read(FROZEN / f"models/{name}.json")
    model = oncofed.load_model(shutil.copy(FROZEN / f"models/{name}.safetensors", tmp_path))
    assert (model.threshold, list(model.classes)) == (then["threshold"], then["classes"])
    for row, expected in zip(model.predict(FROZEN / then["data"]), then["rows"], strict=True):
        for column, value in expected.items():
            assert getattr(row, column) == close_to(value), (row.path.name, column)


def test_a_stored_checksum_still_shows_one_changed_bit(tmp_path):
    content = bytearray((FROZEN / "models/hub.safetensors").read_bytes())
    content[-4] ^= 1
    (path := tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(OncofedError, match="checksum"):
        oncofed.load_model(path)


def test_the_model_of_bags_embeds_whole_slides_as_it_did():
    model = oncofed.load_model(FROZEN / "models/bags.safetensors", encoder=str(FROZEN / "encoder"))
    expected = [row["probability"] for row in read(FROZEN / "models/bags.json")["rows"]]
    assert [row.probability for row in model.predict(FROZEN / "slides")] == close_to(expected)


def test_embed_keeps_a_stored_feature_file_and_makes_a_missing_one_as_it_did(stored):
    (stored / "features/b.h5").unlink()
    encoder = {"model": str(stored / "encoder"), "image_size": 32, "threads": 1} | TILED
    assert oncofed.embed(stored / "slides", stored / "features", **encoder)["tiles"] == 7
    assert (stored / "features/a.h5").read_bytes() == (FROZEN / "features/a.h5").read_bytes()
    with (
        h5py.File(stored / "features/b.h5") as now,
        h5py.File(FROZEN / "features/b.h5", locking=False) as then,
    ):
        assert now["features"][:] == close_to(then["features"][:])
        assert now["coords"][:].tolist() == then["coords"][:].tolist()


def test_a_stored_feature_file_gives_its_tiles_places_to_a_heat_map(tmp_path):
    model = oncofed.load_model(FROZEN / "models/bags.safetensors")
    (row,) = model.predict(FROZEN / "features/a.h5", tmp_path / "maps")
    tiles = read(row.explanation.with_suffix(".geojson"))["features"]
    corners = {tuple(tile["geometry"]["coordinates"][0][0]) for tile in tiles}
    assert corners == {(0, 0), (64, 0), (64, 64), (128, 64)}


def test_a_lost_model_is_written_again_from_the_checkpoint_and_its_frozen_tensors(stored):
    out = stored / "compressed"
    (out / "model.safetensors").unlink()
    oncofed.train(config=out / "study.toml", out=out)
    now, then = (load_file(root / "compressed/model.safetensors") for root in (stored, FROZEN))
    assert digest_of_tensors(Tensors(now)) == digest_of_tensors(Tensors(then))


def test_the_compressed_run_goes_on_with_what_rounding_had_lost_at_each_end(stored, monkeypatch):
    out, carried = stored / "compressed", []

    def noted(tensors, lost):
        carried.append(digest_of_tensors(lost))
        return with_feedback(tensors, lost)

    for module in ("queries.training", "coordinator.rounds"):
        monkeypatch.setattr(f"oncofed.federation.{module}.with_feedback", noted)
    ends = [*out.glob("checkpoint/site-*/round-1.*"), out / "checkpoint/coordinator.safetensors"]
    lost = [Tensors(load(path.read_bytes())).part("lost") for path in ends]  # and leave none open
    then = read(out / "metrics.json")
    now = oncofed.train(config=out / "study.toml", out=out, rounds=2)
    assert now["history"][:-1] == then["history"] and now["last_round"]["round"] == 2
    assert all(lost) and sorted(carried) == sorted(map(digest_of_tensors, lost))


def test_the_evaluation_is_drawn_and_listed_by_its_run_and_its_model_scores_the_same(stored):
    out = stored / "compressed"
    (folder,) = out.glob("evaluations/*")
    then = read(folder / "metrics.json")["test"]
    assert all(f"{then['auc']:.3f}" in page_of(own) for own in (folder, out))
    oncofed.evaluate(out, stored / "west/labels.csv", stored / "again", find_copies=False)
    old, new = (rows_of(own / "predictions.csv") for own in (folder, stored / "again"))
    assert [float(row["probability"]) for row in new] == close_to(
        [float(row["probability"]) for row in old]
    )


def test_the_cross_validation_draws_its_report_and_trains_no_fold_again(stored, trained):
    out = stored / "folds"
    then = read(out / "metrics.json")
    page = page_of(out)
    assert all(f"{own['test']['auc']:.3f}" in page for own in (then, *then["folds"]))
    assert oncofed.train(config=out / "study.toml", out=out)["test"] == then["test"] and not trained
    (out / "metrics.json").unlink()  # so that the folds' predictions are pooled again
    now = oncofed.train(config=out / "study.toml", out=out)
    assert now["test"] == close_to(then["test"]) and trained == [out]


def test_the_grid_knows_why_a_run_diverged_and_does_not_try_it_again(stored, trained):
    out = stored / "grid"
    oncofed.compare(config=out / "study.toml", out=out)
    now, then = (
        [(row["status"], row["auc"], row["problem"]) for row in rows_of(root / "grid/results.csv")]
        for root in (stored, FROZEN)
    )
    assert now == then and then[1][0] == "failed" and not trained


def test_a_masked_run_that_was_cut_off_while_a_sum_opened_ends_as_it_would_have(stored):
    """Two of its three sites had given the seeds of their masks for round 2."""
    out, then = stored / "secure/masked", read(stored / "secure/ended/metrics.json")
    opened = read(out / "checkpoint/attempts.json")["latest"]
    now, link = go_on(out, SITES, require_secure_aggregation=True)
    asked = {
        (own.query.round, own.attempt.number) for _, own, _ in link.received if is_training(own)
    }
    assert asked == {(2, opened)}
    assert [own["train_loss"] for own in now["history"]] == [
        own["train_loss"] for own in then["history"]
    ]
    assert now["test"] == close_to(then["test"]) and not now["not_reached"]
    assert_memories_are_in_step(out, [stored / "secure/sites" / name for name in SITES], now)


def is_training(message):
    return isinstance(message.query, queries.Train)


@pytest.mark.parametrize("name", ["secure/ended", "private/spent"])
def test_a_protected_federation_draws_its_report(stored, name):
    assert f"{read(stored / name / 'metrics.json')['test']['auc']:.3f}" in page_of(stored / name)


def test_the_ledger_the_policy_and_the_held_studies_read_as_they_did(stored, capsys):
    site, out = stored / "private/sites/north", stored / "private"
    spent, held = (read(out / own / "checkpoint/name.json")["name"] for own in ("spent", "held"))
    assert stored_policy(site) == Policy(**CAPPED)
    assert [(c.run, c.epsilon, c.delta) for c in Ledger(site).charges()] == [(spent, 6, 1e-5)]
    in_this_process("federation", "review", site)
    said = capsys.readouterr().out
    assert f"{spent}: approved" in said and f"{held}: waiting" in said and "ε = 3" in said
    (site / "ledger.json").unlink()  # which its receipts show
    with pytest.raises(OncofedError, match="lost"):
        Ledger(site).spent()


def test_sites_under_epsilon_repeat_their_noisy_answers_and_are_not_charged_again(stored):
    out = stored / "private/spent"
    then = read(out / "metrics.json")
    (out / "metrics.json").unlink()
    now, _ = go_on(out, SITES[:2], **CAPPED)
    assert now["test"] == close_to(then["test"]) and now["privacy"] == close_to(then["privacy"])
    assert now["history"] == then["history"] and not now["not_reached"]
    for name in SITES[:2]:
        assert Ledger(out.with_name("sites") / name).spent() == (6, 1e-5)
        (splits,) = out.parent.glob(f"sites/{name}/runs/spent-*/splits.csv")
        old, new = (rows_of(root / splits.relative_to(stored)) for root in (FROZEN, stored))
        assert [row["split"] for row in new] == [row["split"] for row in old]


def test_the_held_study_runs_under_its_old_name_once_approved_and_adds_to_the_ledger(stored):
    out, sites = stored / "private/held", [stored / "private/sites" / name for name in SITES[:2]]
    name = read(out / "checkpoint/name.json")["name"]
    with pytest.raises(OncofedError, match=f"{name} awaits approval"):
        go_on(out, SITES[:2], **CAPPED)
    for site in sites:
        Proposals(site).decide(name, "approved", "a test")
    assert not go_on(out, SITES[:2], **CAPPED)[0]["not_reached"]
    for site in sites:
        assert Ledger(site).spent() == (9, 2e-5) and Ledger(site).charges()[-1].run == name


@needs_flare
def test_the_federations_folder_knows_its_address_and_its_sites_in_their_order(capsys):
    in_this_process("federation", "status", FROZEN / "flare/federation", "--json")
    status = json.loads(capsys.readouterr().out)
    assert status["address"] == "coordinator.invalid:8002" and status["sites"]["west"] == "removed"
    assert CoordinatorFolder(FROZEN / "flare/federation").members == ["south", "north"]


def test_a_request_and_an_approval_open_and_are_known_as_those_of_before(stored, monkeypatch):
    home, site = CoordinatorFolder(stored / "flare/federation"), stored / "flare/north"
    signed, packaged = [], []
    # Envelopes pass only between machines of the same version.
    monkeypatch.setattr(identities, "versions", lambda: {"oncofed": "0.2.0", "nvflare": "2.9.0"})
    monkeypatch.setattr(identities, "_sign", lambda _, own, as_site: signed.append(own) or b"new")
    monkeypatch.setattr(identities, "_package", lambda _, own: packaged.append(own))
    monkeypatch.setattr(identities, "kit_in", lambda folder: folder)
    monkeypatch.setattr(identities.policy, "of_site", lambda kit: None)
    identities.accept(site, home.path / "approvals/north.approval")
    assert not packaged  # since the site has that very one
    name, renewed = identities.approve(home, site / "north.request")
    identities.accept(site, renewed)
    assert (name, signed, packaged) == (
        "north",
        [b"In place of FLARE's request for north"],
        [b"new"],
    )


@pytest.mark.parametrize(
    ("release", "run_name", "sites", "names"),
    [("1", "federation", "sites", SITES[:2]), ("2", "secure/masked", "secure/sites", SITES)],
)
def test_a_run_that_began_exact_resumes_exact_once_its_sites_allow_and_approve_it(
    tmp_path, release, run_name, sites, names
):
    root = shutil.copytree(FROZEN.with_name(release), tmp_path / "stored")
    data = [own if (own := root / n / "labels.csv").exists() else root / n for n in names]

    def go_on(**policy):
        link = Direct(data, root / sites, usual=True, min_class_images=0, **policy)
        return run_as_given(link, root / run_name, config=root / run_name / "study.toml", rounds=2)

    with pytest.raises(OncofedError, match="refuses exact studies"):
        go_on()
    with pytest.raises(OncofedError, match="awaits approval"):
        go_on(allow_exact=True)
    approve_all(*(root / sites / name for name in names))
    metrics = go_on()
    assert "privacy" not in metrics and metrics["history"][-1]["sites"] == list(names)


def test_a_roster_that_was_pinned_counts_as_confirmed():
    assert Keys(FROZEN / "secure/sites/north").confirmed.keys.keys() == set(SITES)
