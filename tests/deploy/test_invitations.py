"""An invitation's rules. test_flare.py carries one through a real server."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from making import needs_flare

from oncofed import OncofedError
from oncofed.deploy.flare import identities, invitations
from oncofed.deploy.flare.door import ANSWER, KNOCK, inbox_of
from oncofed.deploy.flare.home import CoordinatorFolder

pytestmark = needs_flare


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A federation whose door is a function call. `sent` is all that has passed it."""
    identities.create(folder := CoordinatorFolder(tmp_path / "fed"), "127.0.0.1", 8002)

    def knock(invitation, request, _):
        inbox = inbox_of(folder.mail)
        inbox.mkdir(parents=True, exist_ok=True)
        sent.append(json.dumps({"token": invitation.token, "request": request.read_text("utf-8")}))
        (inbox / f"one{KNOCK}").write_text(sent[-1])
        invitations.answer_knocks(folder)
        return json.loads((inbox / f"one{ANSWER}").read_text("utf-8"))

    sent.clear()
    monkeypatch.setattr(invitations, "_knock", knock)
    return folder


sent = []


def invitation_for(home, name, days=7):
    """As the site has it, since the coordinator's copy is deleted on use."""
    path, _ = invitations.invite(home, name, days)
    return Path(shutil.copy(path, home.path.with_name(f"{name}-{days}.invitation")))


def test_an_invitation_admits_one_site_once_and_its_private_keys_stay_with_it(home, tmp_path):
    path, site = invitation_for(home, "north"), tmp_path / "site"
    assert list(invitations.invited(home)) == ["north"] and not home.members
    identities.accept(site, invitations.accept(site, path))
    assert home.members == ["north"] and not invitations.invited(home)
    at_home = b"".join(file.read_bytes() for file in home.path.rglob("*") if file.is_file())
    secrets = [
        file.read_bytes().split(b"\n")[1]
        for file in site.rglob("*.key")
        if b"PRIVATE" in file.read_bytes()
    ]
    assert secrets and not any(key in at_home or key.decode() in sent[0] for key in secrets)
    assert json.loads(path.read_text("utf-8"))["token"].encode() not in at_home
    assert invitations.accept(site, path) is None  # as when its service starts again
    assert invitations.accept(site, home.path / "invitations/north.invitation") is None
    with pytest.raises(OncofedError, match="used already"):
        invitations.accept(tmp_path / "thief", path)
    with pytest.raises(OncofedError, match="is taken"):
        invitations.invite(home, "NORTH", 7)


def test_a_site_whose_answer_was_lost_can_ask_again(home, tmp_path):
    path, site = invitation_for(home, "north"), tmp_path / "site"
    invitations.accept(site, path).unlink()
    identities.accept(site, invitations.accept(site, path))
    assert identities.name_of(site) == "north"


def test_the_server_holds_an_invitation_to_its_name_and_its_date_whatever_the_file_says(
    home, tmp_path
):
    expired, replaced = invitation_for(home, "north", 0), invitation_for(home, "south", 1)
    latest = invitation_for(home, "south")
    with pytest.raises(OncofedError, match="expired at"):
        invitations.accept(tmp_path / "a", expired)
    tomorrow = (datetime.now(UTC) + timedelta(1)).isoformat()
    expired.write_text(json.dumps(json.loads(expired.read_text("utf-8")) | {"expires": tomorrow}))
    latest.write_text(json.dumps(json.loads(latest.read_text("utf-8")) | {"name": "east"}))
    for number, (path, said) in enumerate(
        [(expired, "has expired"), (replaced, "not the latest"), (latest, "not the latest")]
    ):
        with pytest.raises(OncofedError, match=said):
            invitations.accept(tmp_path / str(number), path)
    assert not home.members


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format_version": 1}', "[" * 9999])
def test_a_file_that_is_no_invitation_is_refused_and_so_is_such_a_request(home, tmp_path, text):
    (path := tmp_path / "north.invitation").write_text(text)
    with pytest.raises(OncofedError, match=r"north\.invitation"):
        invitations.accept(tmp_path / "site", path)
    (inbox := inbox_of(home.mail)).mkdir(parents=True)
    (inbox / f"one{KNOCK}").write_text(text)
    invitations.answer_knocks(home)
    assert list(json.loads((inbox / f"one{ANSWER}").read_text("utf-8"))) == ["refusal"]
