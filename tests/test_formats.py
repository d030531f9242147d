"""What each released format stored must open for good. Never change the files in formats/.

Here are the first release's, and the check that no format lacks a fixture.
"""

import json
import shutil
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import h5py
import pytest
from federations import Direct, assert_memories_are_in_step, no_report
from making import load_study, rows_of
from safetensors import safe_open

import oncofed
from oncofed.api import draw_report
from oncofed.base import formats
from oncofed.deploy.guards.holdings import holdings_of
from oncofed.deploy.real_sites import train_on_real_sites
from oncofed.runs.folder import RunFolder

FROZEN = Path(__file__).with_name("formats")
FILES_OF = {
    "STUDY_FILE": ["study.toml"],
    "RUN_MARK": [".oncofed.json"],
    "METRICS": ["metrics.json"],
    "MODEL": ["models/*.safetensors", "run/model.safetensors"],
    "CHECKPOINT": ["coordinator.safetensors"],
    "INPUT_CHECK": ["input-check.json"],
    "ENROLMENT": ["enrolment.safetensors"],
    "SITE_STATE": ["round-*.safetensors"],
    "SITE_RUN": ["checkpoint/site.json"],
    "TRIAL": ["trial-*.json"],
    "FAILURE": ["failure.json"],
    "FEDERATION": ["federation.json"],
    "SITE_IDENTITY": ["flare/*/site.json"],
    "FEATURES": ["*.h5"],
    "ENVELOPE": ["*.request", "*.approval"],
    "RUN_NAME": ["name.json"],
    "ATTEMPTS": ["attempts.json"],
    "JOURNAL": ["journal/record.json"],
    "SITE_SECRETS": ["secrets.json"],
    "KEY_ROSTER": ["roster.json"],
    "LEDGER": ["ledger.json"],
    "POLICY": ["policy.json"],
    "HELD_STUDY": ["sites/*/studies/*.json"],
    "DELIVERY": ["delivery.json"],
    "HELD_OUT": ["held-out/*/*.safetensors"],
    "REGISTERED_STUDY": ["fed/studies/*.json"],
    "LAST_SEEN": ["last-seen.json"],
    "INVITED": ["invitations/*.json"],
    "INVITATION": ["*.invitation"],
    "HEADER": ["header.json"],
    "SHARED": ["shared.json"],
    "INSPECTION": ["inspection.json"],
    "HOLDINGS": ["holdings.json"],
}


def stated_version(path):
    if path.suffix == ".safetensors":
        with safe_open(path, "numpy") as file:
            stated = file.metadata()
        stated = json.loads(stated["state"]) if "state" in stated else stated
    elif path.suffix == ".h5":
        with h5py.File(path, locking=False) as file:
            stated = json.loads(file.attrs["oncofed"])
    else:
        stated = (tomllib if path.suffix == ".toml" else json).loads(path.read_text("utf-8"))
    return int(stated.get("format_version", 1))


def test_every_version_of_every_format_has_a_fixture():
    """A new one needs files in a new folder of formats/, and tests that open them."""
    files = list(FROZEN.rglob("*"))
    frozen = {
        name: {stated_version(path) for path in files if any(map(path.match, patterns))}
        for name, patterns in FILES_OF.items()
    }
    assert frozen == {
        name: set(range(1, own.version + 1))
        for name, own in vars(formats).items()
        if isinstance(own, formats.Format)
    }


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FROZEN / "1", tmp_path / "stored")


def test_the_model_file_alone_gives_its_stored_probabilities(stored, tmp_path):
    rows = rows_of(stored / "run/predictions.csv")
    model = oncofed.load_model(shutil.copy(stored / "run/model.safetensors", tmp_path))
    found = model.predict([stored / "run" / row["path"] for row in rows])
    expected = [float(row["probability"]) for row in rows]
    assert [row.probability for row in found] == pytest.approx(expected, abs=1e-4)
    assert max(expected) - min(expected) > 0.01


def test_both_study_files_mean_what_they_did(stored):
    then = json.loads((stored / "run/metrics.json").read_text("utf-8"))["settings"]
    del then["data"]
    for path in (stored / "study.toml", stored / "run/study.toml"):
        assert load_study(path, {}).model_dump(mode="json", include=set(then)) == then


@pytest.mark.usefixtures("no_report")
def test_the_run_draws_its_report_and_goes_on_from_its_sites_state(stored):
    then = json.loads((stored / "run/metrics.json").read_text("utf-8"))
    assert f"{then['test']['auc']:.3f}" in draw_report(RunFolder(stored / "run")).read_text("utf-8")
    now = oncofed.train(config=stored / "run/study.toml", out=stored / "run", rounds=2)
    assert now["history"][:-1] == then["history"] and now["last_round"]["round"] == 2


@pytest.mark.usefixtures("no_report")
def test_the_grid_draws_its_report_and_gains_a_seed_without_training_the_first_again(stored):
    (first,) = stored.glob("grid/runs/*/*/*/seed-0/metrics.json")
    then, (row,) = first.read_bytes(), rows_of(stored / "grid/results.csv")
    page = draw_report(RunFolder(stored / "grid")).read_text("utf-8")
    assert f"{float(row['balanced_accuracy']):.3f}" in page
    oncofed.compare(config=stored / "grid/study.toml", out=stored / "grid", seeds=2)
    old, new = rows_of(stored / "grid/results.csv")
    assert row.items() <= old.items() and new["seed"] == "1" and first.read_bytes() == then


@pytest.mark.usefixtures("no_report")
def test_the_search_draws_its_report_and_goes_on_from_its_trials(stored):
    out = stored / "tuning"
    then = rows_of(out / "trials.csv")
    for scheme in rows_of(out / "schemes.csv"):
        study = load_study(out / f"schemes/{scheme['model']}-{scheme['scheme']}.toml", {})
        assert study.lr == pytest.approx(float(scheme["learning_rate"]))
    assert "geometric" in draw_report(RunFolder(out)).read_text("utf-8")
    oncofed.tune(config=out / "study.toml", out=out, trials=3)
    now = [{name: row[name] for name in then[0]} for row in rows_of(out / "trials.csv")]
    assert [row for row in now if row["trial"] != "3"] == then and len(now) == len(then) + 2


def test_a_real_federation_goes_on_from_the_state_of_its_coordinator_and_its_sites(stored):
    out, names = stored / "federation", ("north", "south")
    then = json.loads((out / "metrics.json").read_text("utf-8"))
    assert f"{then['test']['auc']:.3f}" in draw_report(RunFolder(out)).read_text("utf-8")
    link = Direct([stored / name for name in names], stored / "sites")
    now = train_on_real_sites(
        load_study(out / "study.toml", {"rounds": 2}), RunFolder(out), link, no_report
    ).stored()
    assert now["history"][:-1] == then["history"] and now["history"][-1]["sites"] == list(names)
    assert_memories_are_in_step(out, [stored / "sites" / name for name in names], now)


def test_the_names_in_a_users_flower_app_still_import():
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp

    assert isinstance(resolve_name("oncofed.deploy.flower:server_app"), ServerApp)
    assert isinstance(resolve_name("oncofed.deploy.flower:client_app"), ClientApp)


def test_both_versions_of_a_sites_holdings_open():
    first, second = map(holdings_of, (FROZEN / "4/sites/north", FROZEN / "7/site"))
    assert (first.contents, first.warnings) == ("", [])
    assert second.has_slides and second.settings == {"classes": ["LUAD", "LUSC"]}
