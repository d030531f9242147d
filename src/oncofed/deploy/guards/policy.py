"""The policy that a site last joined with, so that a forgotten flag does not go unnoticed."""

from pathlib import Path

from oncofed.base import formats
from oncofed.deploy.settings import Policy

_FILE = "policy.json"


def last_policy(site_folder: Path) -> Policy:
    stored = formats.POLICY.read(path) if (path := site_folder / _FILE).exists() else {}
    return Policy(**stored.get("policy", {}))


def note_policy(site_folder: Path, now: Policy) -> list[str]:
    """Records it, and returns a warning of any part that it has dropped."""
    before = last_policy(site_folder).model_dump(exclude_defaults=True)
    chosen = now.model_dump(include=set(Policy.model_fields), exclude_defaults=True)
    if chosen != before:
        formats.POLICY.write(site_folder / _FILE, {"policy": chosen})
    return [
        f"This site last joined with --{name.replace('_', '-')}, and now joins without. If that is "
        "a slip, stop it, and add the flag."
        for name in before
        if name not in chosen
    ]
