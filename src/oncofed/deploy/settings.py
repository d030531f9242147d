"""What a site decides for itself, and what a study for real sites may not ask."""

import re
from typing import Any

from pydantic import Field

from oncofed.data.settings import SourceSettings
from oncofed.errors import OncofedError
from oncofed.progress import announce
from oncofed.study import NEEDS_POOLING, Evaluation, Study
from oncofed.study_file import Given

_RESERVED = ("server", "localhost")


class SiteSettings(Evaluation):
    min_class_images: int = Field(
        5, ge=0, description="Withhold the statistics and scores of a class with fewer images."
    )


def study_for_sites(given: Given) -> Study:
    study = Given({"on_bad_update": "skip"} | given.values, given.files).study()
    for name in sorted(NEEDS_POOLING):
        if getattr(study, name) is not None and getattr(study, name) is not False:
            raise OncofedError(
                f"{name} needs all the data in one place, which a real federation never has. "
                "Leave it out, or simulate with `oncofed train`."
            )
    return study


def without_local_settings(study: Study) -> Study:
    """A study file from a simulation names data and columns, which each site now names itself."""
    defaults: dict[str, Any] = SourceSettings().model_dump() | {"data": ()}
    if local := [name for name, value in defaults.items() if getattr(study, name) != value]:
        announce(f"Not sent, since each site chooses its own when it joins: {', '.join(local)}.")
    return study.model_copy(update=defaults)


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,49}", name) or name.lower() in _RESERVED:
        raise OncofedError(
            f'"{name[:60]}" cannot name a site. Use up to 50 letters, digits, - and _, such as '
            "north-hospital."
        )
    return name
