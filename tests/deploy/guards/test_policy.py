import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from federations import Direct, no_report, run
from making import in_this_process, needs_flare
from slides import NAMES

from oncofed import OncofedError
from oncofed.deploy.agent import Agent
from oncofed.deploy.flare import identities
from oncofed.deploy.flare import join as joining
from oncofed.deploy.guards.policy import stored_policy, with_news_of_node
from oncofed.deploy.settings import Policy, SiteSettings
from oncofed.federation.failures import Code
from oncofed.study.checking import checked

STRICT = {"epsilon_cap": 4, "delta_cap": 2e-5, "fewest_sites": 5, "min_class_images": 20}
STRICT |= {"require_secure_aggregation": True, "share_noise": False}


def join(folder, **flags):
    """Returns the policy that the site then acts on."""
    settings = Agent("a", folder, folder, checked(SiteSettings, flags), no_report)._settings
    acting = Policy(**settings.model_dump(include=set(Policy.model_fields)))
    assert acting == stored_policy(folder)
    return acting


def test_a_site_without_flags_holds_every_study_and_refuses_exact_ones(tmp_path):
    assert (join(tmp_path).hold_studies, join(tmp_path).allow_exact) == (True, False)


def test_a_forgotten_flag_loosens_nothing(tmp_path):
    assert join(tmp_path, **STRICT) == join(tmp_path) == Policy(**STRICT)


def test_each_part_can_be_loosened_on_purpose_and_alone(tmp_path):
    expected = join(tmp_path, **STRICT)
    for name, given, value in [
        ("epsilon_cap", "None", None),
        ("fewest_sites", "none", None),
        ("min_class_images", "5", 5),
        ("require_secure_aggregation", False, False),
        ("hold_studies", False, False),
        ("allow_exact", True, True),
    ]:
        expected = expected.model_copy(update={name: value})
        assert join(tmp_path, **{name: given}) == join(tmp_path) == expected


def test_allowing_exact_studies_does_not_get_round_a_stored_cap(tmp_path):
    join(tmp_path, epsilon_cap=4)
    with pytest.raises(OncofedError, match="--epsilon-cap none"):
        join(tmp_path, allow_exact=True)
    assert stored_policy(tmp_path) == Policy(epsilon_cap=4)


@needs_flare
def test_a_starting_site_keeps_what_its_officer_changes_meanwhile(cohort, tmp_path, monkeypatch):
    folder, built = tmp_path / "site", []
    identities.request(folder, "north")

    def officer_sets(**flags):
        return lambda *_: in_this_process("federation", "policy", folder, **flags) or ""

    @contextmanager
    def running(*_):
        yield SimpleNamespace(poll=lambda: built.append(stored_policy(folder)) or sys.exit())

    monkeypatch.setattr(joining, "check_data", officer_sets(epsilon_cap=3))
    monkeypatch.setattr(joining, "check_policy", lambda *_: [])
    monkeypatch.setattr(joining, "_wait_for_server", officer_sets(fewest_sites=4))
    monkeypatch.setattr(joining, "_watch_server", lambda _: None)
    monkeypatch.setattr(joining, "score_in_background", lambda *_: None)
    monkeypatch.setattr(joining.engine, "running", running)
    with pytest.raises(SystemExit):
        joining.join(folder, cohort[0], SiteSettings(share_noise=False), tmp_path, no_report)
    assert built == [Policy(epsilon_cap=3, fewest_sites=4, share_noise=False)]


def test_a_running_site_follows_a_change_of_its_policy_even_within_a_study(cohort, tmp_path):
    link, study = Direct(cohort, tmp_path, classes=NAMES[:2]), {"classes": NAMES[:2], "rounds": 0}
    run(link, tmp_path / "first", **study)
    question = link.posted[-1]
    in_this_process("federation", "policy", tmp_path / "b", allow_exact=False)
    assert link.code_for("b", question) == Code.NEEDS_NOISE
    assert stored_policy(tmp_path / "b") == stored_policy(tmp_path / "a").model_copy(
        update={"allow_exact": False}
    )
    in_this_process("federation", "policy", tmp_path / "b", allow_exact=True)
    assert set(run(link, tmp_path / "second", **study)["sites"]) == set("abc")


def test_a_flower_nodes_repeated_configuration_does_not_undo_the_officers_change(tmp_path):
    def message(**configured):
        settings = with_news_of_node(tmp_path, checked(SiteSettings, configured))
        return Agent("a", tmp_path, tmp_path, settings, no_report)._settings

    assert message(epsilon_cap=9, hold_studies=False).epsilon_cap == 9
    (tmp_path / "messages.log").touch()
    in_this_process("federation", "policy", tmp_path, epsilon_cap=3, hold_studies=True)
    acting = message(epsilon_cap=9, hold_studies=False)
    assert (acting.epsilon_cap, acting.hold_studies) == (3, True)
    acting = message(epsilon_cap=6, hold_studies=False)  # the engineer changes one of the two
    assert (acting.epsilon_cap, acting.hold_studies) == (6, True)
    (tmp_path / "policy.json").unlink()
    assert message(epsilon_cap=6, hold_studies=False).epsilon_cap == 6
