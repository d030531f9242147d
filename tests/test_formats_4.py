"""What a consortium's studies store must open for good. Never change the files in formats/4.

They are of three studies on the slides in formats/3. The keys were made for these files alone, and
the invitation has expired and lacks its key.
"""

import json
import shutil
from pathlib import Path

import pytest
from federations import Direct, run_as_given
from making import in_this_process, needs_flare

from oncofed import OncofedError
from oncofed.base import formats
from oncofed.deploy.flare import invitations
from oncofed.deploy.guards.holdings import holds_slides
from oncofed.privacy.ledger import Ledger

FROZEN = Path(__file__).with_name("formats")
SITES = ("north", "south", "west")


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FROZEN / "4", tmp_path / "4")


@pytest.mark.parametrize("name", ["private", "exact"])
def test_a_cross_validation_gives_its_scores_again_and_costs_nothing_more(stored, name):
    link, out = (
        Direct([FROZEN / "3" / s / "labels.csv" for s in SITES], stored / "sites"),
        stored / name,
    )
    then = json.loads((out / "metrics.json").read_bytes())
    (out / "metrics.json").unlink()
    now = run_as_given(link, out, config=out / "study.toml")
    assert now["test"]["auc"] == pytest.approx(then["test"]["auc"], abs=1e-3)
    gains = (results["baselines"]["within_sites"]["gain"]["value"] for results in (now, then))
    assert next(gains) == pytest.approx(next(gains), abs=1e-3) and not now["not_reached"]
    assert Ledger(stored / "sites/north").spent()[0] == 30


@needs_flare
def test_the_federations_folder_knows_its_studies_sites_and_invitations(stored, capsys, tmp_path):
    in_this_process("federation", "status", stored / "fed", "--json")
    status = json.loads(capsys.readouterr().out)
    assert status["studies"][0].items() >= {"title": "Folds", "stage": "finished"}.items()
    assert list(status["last_seen"]) == ["north"] and "expired" in status["sites"]["east"]
    with pytest.raises(OncofedError, match=r"expired at|the same version"):
        invitations.accept(tmp_path / "east", stored / "fed/invitations/east.invitation")
    inspection = formats.INSPECTION.read(stored / "fed/inspections/inspection-1/inspection.json")
    assert sum(inspection["sites"]["west"]["counts"].values()) == 16
    assert holds_slides(stored / "sites/north")
