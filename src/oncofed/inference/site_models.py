"""Finds the models that a run's sites have of their own, and the one that serves a named site."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from safetensors import SafetensorError, safe_open

from oncofed.base.errors import DamagedError, OncofedError
from oncofed.base.wording import listed
from oncofed.data.sources.labels import plain
from oncofed.runs.folder import METRICS, MODEL, SITE_MODELS
from oncofed.runs.results import read_results
from oncofed.runs.results.model import ModelResults

SHARED = "shared"  # names the head of a row whose site has none of its own
_AT_A_REAL_SITE = f"personal/{MODEL}"
_ROLE = re.compile(r"for (.+) only(, whose head is \d+% the shared one)?", re.DOTALL)


@dataclass(frozen=True)
class SiteModels:
    """The model files that a run's sites have of their own."""

    files: dict[str, Path]  # by the site's name in its run
    run: Path

    @classmethod
    def in_run(cls, run: Path) -> "SiteModels":
        """Finds the sites' models in a run's folder. A model file named by itself has none."""
        paths = [*sorted(run.glob(f"{SITE_MODELS}/*.safetensors")), *run.glob(_AT_A_REAL_SITE)]
        return cls({site: path for path in paths if (site := _site_of(path))}, run)

    @cached_property
    def sites(self) -> list[str]:
        """All the run's sites that its folder knows of, with or without a model of their own."""
        with suppress(OncofedError):
            if isinstance(results := read_results(self.run / METRICS), ModelResults):
                return list(dict.fromkeys([*self.files, *results.sites]))
        return list(self.files)

    def trained(self, site: str) -> bool:
        return bool(_fitting(site, self.sites))

    def owner_for(self, site: str, table: Path | str | None) -> str | None:
        """Returns the run's name for the site in a table's cell, if that has a model of its own.

        A run on several DATA calls its sites "DATA: SITE", and a table may give either form.
        """
        if not plain(site):
            return None
        if len(matches := _fitting(site, self.files)) > 1:
            names = listed(f'"{name}"' for name in matches)
            raise OncofedError(
                f'{table}: site "{site}" fits {names}, which each have their own head. Write the '
                "whole name in the table, or give --site-column none for the shared head."
            )
        return matches[0] if matches else None


def _fitting(site: str, names: Collection[str]) -> list[str]:
    """Returns the names that a table's cell fits: as a whole, or else without their "DATA: "."""
    wanted = plain(site)
    return [name for name in names if plain(name) == wanted] or [
        name for name in names if plain(name.partition(": ")[2]) == wanted
    ]


def _site_of(path: Path) -> str | None:
    """Reads the file's header alone, whose role says whom the model is for."""
    try:
        with safe_open(path, framework="numpy") as file:
            match = _ROLE.fullmatch(json.loads(file.metadata()["role"]))
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise DamagedError(
            f"{path} is damaged, or is not a model that oncofed wrote. Copy it again, or name "
            f"{MODEL} in the place of the run's folder, for the shared head."
        ) from error
    return match[1] if match else None
