"""Finds the runs, federations and sites that a folder holds."""

import os
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.data.sources.listing import RUN_MARK
from oncofed.runs.folder import MODEL, RunFolder

FEDERATION_MARK, SITE_MARK = "federation.json", "site.json"
MOST_DEPTH = 4  # folders below the one that is searched
MOST_ENTRIES = 5_000  # in a folder that is searched. One with more is taken to hold data.


@dataclass
class Catalogue:
    runs: list[Path] = field(default_factory=list)
    federations: list[Path] = field(default_factory=list)
    sites: list[Path] = field(default_factory=list)


def catalogue_of(folder: Path) -> Catalogue:
    """Searches the folder. A run's own parts, such as its folds, are not listed as runs."""
    if not folder.is_dir():
        raise OncofedError(f"{folder} is not a folder. Check the path.")
    catalogue, level, seen = Catalogue(), [folder], set[Path]()
    for _ in range(MOST_DEPTH + 1):
        below = []
        for place in level:
            names, folders = _contents(place)
            if names & {RUN_MARK, FEDERATION_MARK, SITE_MARK} or folders:
                if (real := place.resolve()) in seen:  # a link has led here before
                    continue
                seen.add(real)
            if RUN_MARK in names:
                catalogue.runs.append(place)
            elif {FEDERATION_MARK, "flare"} <= names:
                catalogue.federations.append(place)
                below.append(place / "runs")
            elif {SITE_MARK, "flare"} <= names:
                catalogue.sites.append(place)
                below.append(place / "runs")
            elif len(names) <= MOST_ENTRIES:
                below += folders
        level = below
    return catalogue


def names_a_model(path: Path) -> bool:
    """Says whether the path is a model file, or the folder of a run that has a model."""
    if path.is_dir():
        has_model = (path / MODEL).exists() or RunFolder(path).has_several_outcomes
        return has_model and (path / RUN_MARK).exists()
    return path.suffix.lower() == ".safetensors"


def _contents(folder: Path) -> tuple[set[str], list[Path]]:
    """Returns the names in a folder, and its visible subfolders. An unreadable one has none."""
    try:
        with os.scandir(folder) as scan:
            entries = list(islice(scan, MOST_ENTRIES + 1))
        visible = (entry for entry in entries if not entry.name.startswith("."))
        folders = sorted(folder / entry.name for entry in visible if os.path.isdir(entry))  # noqa: PTH112
    except OSError:
        return set(), []
    return {entry.name for entry in entries}, folders
