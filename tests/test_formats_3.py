"""What version 0.3 stores must open for good. Never change the files in formats/3.

They are of a private study on synthetic slides, whose site north has yet to score its model. Only
north confirmed the roster. The keys were made for these files alone, and the request holds a line
of text in the place of FLARE's, whose certificates expire.
"""

import json
import shutil
from pathlib import Path

import pytest
from federations import Direct, no_report, run_as_given
from making import in_this_process

from oncofed.deploy.delivery import score_pending
from oncofed.deploy.flare import identities
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.deploy.guards.policy import stored_policy, with_stored_policy
from oncofed.deploy.settings import Policy
from oncofed.privacy.identity import Keys
from oncofed.privacy.ledger import Ledger

FROZEN = Path(__file__).with_name("formats") / "3"
SITES = ("north", "south", "west")


@pytest.fixture
def link(tmp_path):
    stored = shutil.copytree(FROZEN, tmp_path / "3")
    return Direct([stored / name / "labels.csv" for name in SITES], stored / "sites", usual=True)


def test_the_private_run_gives_its_scores_again_and_costs_nothing_more(link):
    out = link.folder.with_name("private")
    then = json.loads((out / "metrics.json").read_bytes())
    (out / "metrics.json").unlink()
    now = run_as_given(link, out, config=out / "study.toml")
    assert now["intervals"]["auc"] == pytest.approx(then["intervals"]["auc"], abs=1e-3)
    assert now["privacy"] == pytest.approx(then["privacy"]) and not now["not_reached"]
    charges = [charge for name in SITES for charge in Ledger(link.folder / name).charges()]
    assert [(c.epsilon, bool(c.epsilon_alone)) for c in charges] == [(8, True), *[(8, False)] * 2]


def test_a_model_that_was_left_unscored_is_scored(link):
    settings = with_stored_policy(site := link.folder / "north", link.settings)
    score_pending("north", site, link.tables["north"], settings, no_report)
    assert any(link.folder.glob("north/runs/*/predictions.csv"))


def test_the_policy_the_approval_and_the_roster_read_as_they_did(link, capsys):
    assert stored_policy(link.folder / "north") == Policy(epsilon_cap=10, min_class_images=2)
    for name in SITES[:2]:
        in_this_process("federation", "review", link.folder / name)
        said = capsys.readouterr().out
        assert "Approved by a test" in said and ("You have confirmed" in said) == (name == "north")


def test_a_request_and_the_federations_folder_hold_the_sites_key(monkeypatch):
    monkeypatch.setattr(identities, "versions", lambda: {"oncofed": "0.3.0", "nvflare": "2.9.0"})
    envelope, _ = identities._read_envelope(FROZEN / "flare/north.request", "request")
    key = Keys(FROZEN / "sites/north").public_key
    assert (
        CoordinatorFolder(FROZEN / "flare").record["keys"]
        == {"north": envelope["key"]}
        == {"north": key}
    )
