"""What the results of every command hold."""

import platform
from importlib.metadata import version
from typing import Any, TypedDict

from pydantic import Field

from oncofed.base import formats
from oncofed.base.formats import Record
from oncofed.data.account import DataAccount

_LIBRARIES = ("oncofed", "torch", "timm", "numpy", "pillow", "pydicom")


class CommonResults(Record):
    format_version: int
    versions: dict[str, str] = Field(description="Of Python and of the libraries that wrote this.")
    data: DataAccount
    warnings: list[str] = Field(description="All of them. They can name files and patients.")
    settings: dict[str, Any] = Field(description="By the names that a study file gives them.")


class Provenance(TypedDict):
    format_version: int
    versions: dict[str, str]


def provenance() -> Provenance:
    """Returns the fields that say what wrote the results."""
    versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
    return {"format_version": formats.METRICS.version, "versions": versions}
