"""Requests and approvals, with FLARE's own commands but no server."""

import json
import os
import shutil

import pytest

from oncofed import OncofedError
from oncofed.deploy.flare import identities
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.privacy.identity import Keys
from oncofed.privacy.ledger import Ledger

pytestmark = pytest.mark.skipif(os.name != "posix", reason="FLARE")


@pytest.fixture
def home(tmp_path):
    identities.create(home := CoordinatorFolder(tmp_path / "fed"), "127.0.0.1", 8002)
    return home


def enrol(home, site, name):
    return identities.accept(site, identities.approve(home, identities.request(site, name))[1])


def test_a_sites_key_travels_with_its_request_under_its_code_and_cannot_change(home, tmp_path):
    enrol(home, site := tmp_path / "site", "north")
    assert home.record["keys"] == {"north": Keys(site).public_key}
    swapped = json.loads((site / "north.request").read_text("utf-8")) | {"key": "0" * 64}
    (other := tmp_path / "other.request").write_text(json.dumps(swapped))
    assert identities.code_of(other) != identities.code_of(site / "north.request")
    shutil.rmtree(site / "keys")
    with pytest.raises(OncofedError, match="another signing key"):
        enrol(home, site, "north")


def test_other_accounts_cannot_read_a_sites_folder(home, tmp_path):
    (site := tmp_path / "site").mkdir()
    site.chmod(0o755)
    enrol(home, site, "north")
    assert site.stat().st_mode & 0o777 == 0o750


def test_a_removed_site_comes_back_under_a_new_name_with_its_ledger(home, tmp_path):
    old = identities.fingerprint(enrol(home, site := tmp_path / "site", "north"))
    Ledger(site).charge("1" * 64, "first", (3, 1e-5), (4, 1e-4))
    home.remove("north")
    assert enrol(home, site, "north-2").name == "north-2" and home.members == ["north-2"]
    assert Ledger(site).spent() == (3, 1e-5)
    identities.request(site, "north")  # as after a slip of the pen
    kit = identities.accept(site, None)
    assert (kit.name, identities.fingerprint(kit)) == ("north", old)
