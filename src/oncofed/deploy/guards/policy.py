"""Keeps a site's policy on disk, so that a forgotten flag cannot loosen it."""

from pathlib import Path
from typing import TypeVar

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.progress import announce
from oncofed.deploy.settings import Policy

_FILE = "policy.json"
_OF_THE_NODE = "node-policy.json"  # what a Flower node's configuration last said
_Settings = TypeVar("_Settings", bound=Policy)


def stored_policy(site_folder: Path) -> Policy:
    stored = formats.POLICY.read(path) if (path := site_folder / _FILE).exists() else {}
    return Policy(**stored.get("policy", {}))


def with_stored_policy(site_folder: Path, requested: _Settings) -> _Settings:
    """Returns the settings, with the stored value of each part of the policy that was not given."""
    stored = stored_policy(site_folder).model_dump(exclude=requested.model_fields_set)
    settings = requested.model_copy(update=stored)
    if settings.allow_exact and settings.epsilon_cap:
        raise OncofedError(
            f"{site_folder} cannot both allow exact studies and cap ε at {settings.epsilon_cap:g}, "
            "since nothing bounds an exact study. Add --no-allow-exact, or --epsilon-cap none."
        )
    return settings


def with_news_of_node(site_folder: Path, configured: _Settings) -> _Settings:
    """Stores what has changed in a Flower node's policy, and returns the settings that now hold.

    A node repeats its configuration with every message. If all of it counted each time, it would
    undo whatever the officer had changed with `federation policy`.
    """
    given = configured.model_dump(include=configured.model_fields_set & set(Policy.model_fields))
    is_known = has_a_policy(site_folder) and (site_folder / _OF_THE_NODE).exists()
    before = formats.POLICY.read(site_folder / _OF_THE_NODE)["policy"] if is_known else {}
    news = configured.model_copy()
    news.model_fields_set.difference_update(name for name, _ in given.items() & before.items())
    store_policy(site_folder, settings := with_stored_policy(site_folder, news))
    if given != before:
        formats.POLICY.write(site_folder / _OF_THE_NODE, {"policy": given})
    return without_policy(settings)


def without_policy(settings: _Settings) -> _Settings:
    """Returns the settings as if no part of the policy had been given, so that the stored holds."""
    copy = settings.model_copy()
    copy.model_fields_set.difference_update(Policy.model_fields)
    return copy


def has_a_policy(site_folder: Path) -> bool:
    return (site_folder / _FILE).exists()


def store_policy(site_folder: Path, settings: Policy) -> None:
    """Stores the policy that these settings hold, and says what that changes."""
    before = stored_policy(site_folder)
    now = Policy(**settings.model_dump(include=set(Policy.model_fields)))
    changes = [
        f"{name} is now {as_typed(value)}, and was {as_typed(getattr(before, name))}"
        for name, value in now
        if value != getattr(before, name)
    ]
    if changes:
        formats.POLICY.write(site_folder / _FILE, {"policy": now.model_dump(exclude_defaults=True)})
        announce(f"This site's policy is stored, and stays until changed: {'; '.join(changes)}.")


def budget_left(policy: Policy, spent: tuple[float, float]) -> tuple[float, float] | None:
    """Returns the ε and δ that the site's caps still allow, or None if it has no cap."""
    if not policy.epsilon_cap:
        return None
    return max(0, policy.epsilon_cap - spent[0]), max(0, policy.delta_cap - spent[1])


def as_typed(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).lower()
