"""What a site found in its data when it last checked it. None of this is ever sent."""

from pathlib import Path
from typing import Any

from pydantic import Field

from oncofed.base import formats
from oncofed.base.formats import Record

_FILE = "holdings.json"


class Holdings(Record):
    has_slides: bool  # so that a review need speak of no other kind of data
    data: str = ""
    settings: dict[str, Any] = Field({})  # those that were given, but for the policy and any code
    contents: str = ""
    warnings: list[str] = Field([])


def note_holdings(site_folder: Path, holdings: Holdings) -> None:
    formats.HOLDINGS.write(site_folder / _FILE, holdings.stored())


def holdings_of(site_folder: Path) -> Holdings | None:
    """Returns what `note_holdings` stored, or None if it has not run."""
    if not (path := site_folder / _FILE).exists():
        return None
    stored = formats.HOLDINGS.read(path)
    return Holdings(**{key: stored[key] for key in stored.keys() - {"format_version"}})


def holds_slides(site_folder: Path) -> bool | None:
    return holdings.has_slides if (holdings := holdings_of(site_folder)) else None
