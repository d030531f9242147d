import pytest
from federations import no_report

from oncofed import OncofedError
from oncofed.deploy.agent import Agent
from oncofed.deploy.guards.policy import stored_policy
from oncofed.deploy.settings import Policy, SiteSettings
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
