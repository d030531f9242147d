"""Keeps a site's policy on disk, so that a forgotten flag cannot loosen it."""

from pathlib import Path

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.progress import announce
from oncofed.deploy.settings import Policy, SiteSettings

_FILE = "policy.json"


def stored_policy(site_folder: Path) -> Policy:
    stored = formats.POLICY.read(path) if (path := site_folder / _FILE).exists() else {}
    return Policy(**stored.get("policy", {}))


def with_stored_policy(site_folder: Path, requested: SiteSettings) -> SiteSettings:
    """Returns the settings, with the stored value of each part of the policy that was not given."""
    stored = stored_policy(site_folder).model_dump(exclude=requested.model_fields_set)
    settings = requested.model_copy(update=stored)
    if settings.allow_exact and settings.epsilon_cap:
        raise OncofedError(
            f"{site_folder} cannot both allow exact studies and cap ε at {settings.epsilon_cap:g}, "
            "since nothing bounds an exact study. Add --no-allow-exact, or --epsilon-cap none."
        )
    return settings


def store_policy(site_folder: Path, settings: SiteSettings) -> None:
    """Stores the policy that these settings hold, and says what that changes."""
    before = stored_policy(site_folder)
    now = Policy(**settings.model_dump(include=set(Policy.model_fields)))
    changes = [
        f"{name} is now {_shown(value)}, and was {_shown(getattr(before, name))}"
        for name, value in now
        if value != getattr(before, name)
    ]
    if changes:
        formats.POLICY.write(site_folder / _FILE, {"policy": now.model_dump(exclude_defaults=True)})
        announce(f"This site's policy is stored, and stays until changed: {'; '.join(changes)}.")


def _shown(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).lower()
