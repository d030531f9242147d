"""A federation's register of studies: who holds each, and whose data each model has."""

import json
import shutil

import pytest
from federations import Direct, approve_all, no_report
from making import TINY, in_this_process, needs_flare
from slides import NAMES

from oncofed import OncofedError
from oncofed.deploy.flare.register import Register
from oncofed.deploy.flare.rehearse import set_up
from oncofed.deploy.guards.review import Proposals
from oncofed.deploy.real_sites import train_on_real_sites
from oncofed.deploy.real_study import study_for_sites
from oncofed.privacy.identity import Keys
from oncofed.runs.folder import RunFolder
from oncofed.study.given import given_settings

PARTICULARS = {"title": "Kidneys", "purpose": "To tell subtypes", "investigator": "The chair"}
PARTICULARS |= {"ethics": "REC 26/0412", "recipients": "a journal\nCost: nothing"}


pytestmark = needs_flare


@pytest.fixture
def home(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:  # so that no roster is confirmed yet
        patch.setattr(Keys, "confirm", lambda *_: None)
        return set_up(tmp_path, list("abcd"))[0]


def train(home, tables, out, hold=False, report=no_report, **flags):
    link = Direct(tables, home.path.with_name("sites"), positive=NAMES[1], hold_studies=hold)
    given = given_settings(None, TINY | {"exact": True, "rounds": 0} | flags, for_real_sites=True)
    study, desk = study_for_sites(given, len(tables)), Register(home)
    return train_on_real_sites(study, RunFolder(out), link, report, desk=desk)


def status_of(home, capsys):
    capsys.readouterr()
    in_this_process("federation", "status", home.path, "--json")
    return json.loads(capsys.readouterr().out)


def test_a_held_study_waits_and_the_status_says_for_whom(
    home, consortium, tmp_path, monkeypatch, capsys
):
    officers, seen = [tmp_path / "sites" / site for site in "bac"], []

    def meanwhile(_seconds):
        (study,) = status_of(home, capsys)["studies"]
        seen.append((study["stage"], "".join(study["awaited"])))
        approve_all(officers.pop(0))

    monkeypatch.setattr("oncofed.deploy.desk.time.sleep", meanwhile)
    train(home, consortium[:3], tmp_path / "run", hold=True, title="Kidneys")
    assert seen == [("awaiting approval", holders) for holders in ("abc", "ac", "c")]
    (study,) = status_of(home, capsys)["studies"]
    assert (study["stage"], study["title"], study["awaited"]) == ("finished", "Kidneys", [])


def test_an_officer_reads_the_particulars_and_confirms_the_keys_by_the_common_code(
    home, consortium, tmp_path, monkeypatch, capsys
):
    def give_up(_seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr("oncofed.deploy.desk.time.sleep", give_up)
    for name, flags in (("one", PARTICULARS), ("two", PARTICULARS | {"baselines": True})):
        with pytest.raises(KeyboardInterrupt):
            train(home, consortium[:3], tmp_path / name, hold=True, **flags)
    a, b = (Proposals(tmp_path / "sites" / site).all() for site in "ab")
    one, two = sorted(a)
    assert a[one].code == b[one].code != a[two].code
    assert all(text.split("\n")[0] in a[one].description for text in PARTICULARS.values())
    assert "\nCost: nothing" not in a[one].description
    assert "alone" in a[two].description and "alone" not in a[one].description
    assert "fold" not in a[two].description and "subgroup" not in a[two].description

    site = tmp_path / "sites/a"
    with pytest.raises(OncofedError, match="nothing was approved"):
        in_this_process("federation", "review", site, approve=one, code=b[two].code)
    assert Proposals(site).get(one).verdict == "waiting" and not Keys(site).confirmed.keys
    in_this_process("federation", "review", site, approve=one, code=b[one].code.lower())
    assert Proposals(site).get(one).verdict == "approved"
    assert sorted(Keys(site).confirmed.keys) == list("abc")


def test_reports_say_which_models_still_hold_a_site_that_has_left(
    home, consortium, tmp_path, capsys
):
    train(home, consortium[:3], tmp_path / "first")
    train(home, consortium[:2], tmp_path / "small")
    assert Register(home).testers_for(RunFolder(tmp_path / "first"), []) == ["d"]
    with pytest.raises(OncofedError, match="c trained the model"):
        Register(home).testers_for(RunFolder(tmp_path / "first"), ["c"])
    in_this_process("federation", "remove", home.path, "c")
    said = capsys.readouterr().out
    assert "first-" in said and "small-" not in said
    for page in ("report.html", "model-card.md"):
        assert "still holds its data" in (tmp_path / "first" / page).read_text("utf-8")
    again = train(home, [*consortium[:2], consortium[3]], tmp_path / "again")
    (note,) = again.withdrawals
    assert list(again.sites) == list("abd") and "holds none" in note and "first-" in note


def test_a_model_is_known_though_its_coordinator_died_drawing_the_report(
    home, consortium, tmp_path
):
    def die(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(home, consortium[:3], tmp_path / "run", report=die)
    train(home, consortium[:3], tmp_path / "run")
    assert len(Register(home).models_with("c")) == 1


def test_a_new_run_in_an_old_runs_folder_is_not_said_to_hold_its_sites(home, consortium, tmp_path):
    train(home, consortium[:3], tmp_path / "run")
    shutil.rmtree(tmp_path / "run")
    train(home, consortium[:2], tmp_path / "run")
    in_this_process("federation", "remove", home.path, "c")
    assert "still holds" not in (tmp_path / "run/metrics.json").read_text("utf-8")
