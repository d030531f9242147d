"""Joins a publisher's rows to whichever of its files were downloaded."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from oncofed.data.records import Entry, Problem, Source, Split
from oncofed.data.sources.listing import Listing


@dataclass(frozen=True)
class Finding:
    """What a publisher's table says of one image."""

    key: str
    where: str
    class_name: str
    patient: str | None = None
    site: str | None = None
    split: Split | None = None


def join(
    listing: Listing, layout: str, findings: list[Finding], key_of: Callable[[Path], str | None]
) -> Source:
    by_key: dict[str, Finding] = {}
    for finding in findings:
        # Any malignant finding makes its image malignant.
        if finding.key not in by_key or finding.class_name == "malignant":
            by_key[finding.key] = finding
    source = Source(listing.root, layout, may_be_partial=True)
    seen = set()
    for path in listing.images:
        if found := by_key.get(key_of(path) or ""):
            seen.add(found.key)
            entry = Entry(path, found.class_name, found.patient, found.site, found.split)
            source.entries.append(entry)
        else:
            source.files_without_row.append(path)
    source.rows_without_file = [
        Problem(finding.where, f"image {key} is not under {listing.root}. Download it there.")
        for key, finding in by_key.items()
        if key not in seen
    ]
    return source
