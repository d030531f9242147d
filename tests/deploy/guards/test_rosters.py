"""Keys that come with a study, and whom a site shares its noise with."""

import re
import shutil
from dataclasses import replace

import pytest
from federations import Direct, approve_all, run
from making import in_this_process
from slides import NAMES

from oncofed import OncofedError
from oncofed.deploy import messages
from oncofed.federation import queries, release
from oncofed.federation.coordinator.private_rounds import PrivateCoordinator
from oncofed.privacy.accountant import noise_std_for
from oncofed.privacy.identity import Keys
from oncofed.privacy.ledger import Ledger

STUDY = {"classes": NAMES[:2], "rounds": 0, "epsilon": 3, "secure_aggregation": True}
WHOLE = noise_std_for(3, 1e-5) / 0.089**0.5  # of the first sum, which has 8.9% of the budget


@pytest.fixture
def link(cohort, tmp_path):
    return Direct(cohort, tmp_path, classes=NAMES[:2])


@pytest.fixture
def noises(monkeypatch):
    """What each site adds to the first sum, and then what the coordinator expects in all."""
    found, noised = [], release.noised

    def at_a_site(clean, deviation, source):
        found.extend([deviation] * ("directions" in clean))
        return noised(clean, deviation, source)

    def at_the_coordinator(coordinator, query):
        found.append(query().noise_std)

    monkeypatch.setattr(release, "noised", at_a_site)
    monkeypatch.setattr(PrivateCoordinator, "_check_agreement", at_the_coordinator)
    return found


def fingerprint_at(site, capsys):
    in_this_process("federation", "review", site)
    return re.findall(r"Fingerprint of the roster: (\S+)", capsys.readouterr().out)[-1]


def test_a_site_adds_all_its_noise_until_its_officer_confirms_the_roster(
    link, tmp_path, noises, capsys
):
    assert not run(link, tmp_path / "first", **STUDY)["privacy"]["shared_noise"]
    assert noises == pytest.approx([WHOLE] * 3 + [WHOLE * 3**0.5])
    noises.clear()
    spoken = fingerprint_at(tmp_path / "b", capsys).upper().replace("-", " ")
    in_this_process("federation", "trust", tmp_path / "a", fingerprint=spoken)
    assert run(link, tmp_path / "second", **STUDY)["privacy"]["shared_noise"]
    assert noises == pytest.approx([WHOLE / 2**0.5, WHOLE, WHOLE, WHOLE * 2.5**0.5])
    alone = [charge.epsilon_alone for charge in Ledger(tmp_path / "a").charges()]
    assert alone == [None, pytest.approx(4.4, abs=0.05)]


def test_a_site_can_refuse_to_share_noise_with_a_confirmed_roster(cohort, tmp_path, noises):
    link = Direct(cohort, tmp_path, classes=NAMES[:2], share_noise=False).with_roster()
    run(link, tmp_path / "run", **STUDY)
    assert noises[:3] == pytest.approx([WHOLE] * 3)


def test_a_site_that_the_officer_never_confirmed_ends_the_sharing(link, cohort, tmp_path, noises):
    link.with_roster()
    link.tables["d"], link.members = cohort[0], [*link.members, "d"]
    run(link, tmp_path / "run", **STUDY)
    assert noises[:4] == pytest.approx([WHOLE] * 4)


def test_a_fingerprint_that_is_not_the_studys_confirms_nothing(link, tmp_path):
    run(link, tmp_path / "run", **STUDY)
    with pytest.raises(OncofedError, match="the coordinator has given you different keys"):
        in_this_process("federation", "trust", tmp_path / "a", fingerprint="0000-" * 10)
    assert not Keys(tmp_path / "a").confirmed.keys


def test_a_changed_key_is_refused_until_the_officer_forgets_the_old_one(link, tmp_path):
    run(link.with_roster(), tmp_path / "first", **STUDY)
    shutil.rmtree(tmp_path / "c/keys")
    with pytest.raises(OncofedError, match=r'"a" knows another key.*--forget'):
        run(link, tmp_path / "second", **STUDY)
    for site in "ab":
        in_this_process("federation", "trust", tmp_path / site, forget="c")
    assert not run(link, tmp_path / "second", **STUDY)["privacy"]["shared_noise"]


def test_a_site_stops_sharing_noise_as_soon_as_its_officer_takes_the_trust_back(
    link, tmp_path, noises
):
    def forget(site, query, reply):
        if site == "a" and isinstance(query, queries.Enrol):
            Keys(tmp_path / "a").forget("b")
        return reply

    link.change = forget
    run(link.with_roster(), tmp_path / "run", **STUDY)
    assert sorted(noises[:3]) == pytest.approx([WHOLE / 2**0.5, WHOLE / 2**0.5, WHOLE])


def test_only_an_approved_study_pins_keys_and_only_those_that_were_reviewed(cohort, tmp_path):
    link = Direct(cohort, tmp_path, usual=True, classes=NAMES[:2])
    with pytest.raises(OncofedError, match="awaits approval"):
        run(link, tmp_path / "run", **STUDY)
    assert not Keys(tmp_path / "a").pinned
    approve_all(*(tmp_path / site for site in "abc"))
    message = messages.decode_query(link.posted[-1])
    swapped = message.header.model_copy(update={"keys": message.header.keys | {"c": "0" * 64}})
    assert link.code_for("a", messages.encode_query(replace(message, header=swapped))) == "held"
    run(link, tmp_path / "run", **STUDY)
    assert Keys(tmp_path / "a").pinned == message.header.keys


def test_a_site_refuses_a_roster_that_gives_it_another_key(link, tmp_path):
    link.keys = {"a": "0" * 64}
    with pytest.raises(OncofedError, match='"a" does not accept this study'):
        run(link, tmp_path / "run", **STUDY)
