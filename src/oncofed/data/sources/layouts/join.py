"""Joins a publisher's rows to whichever of its files were downloaded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.grouping import gather
from oncofed.base.wording import did_you_mean, some_of
from oncofed.data.records import SPLIT_NAMES, Entry, Problem, Source, Split
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.labels import plain
from oncofed.data.sources.listing import Listing
from oncofed.data.tables.sheet import column_key


@dataclass(frozen=True)
class Finding:
    """What a publisher's table says of one image."""

    key: str
    where: str
    class_name: str
    patient: str | None = None
    site: str | None = None
    split: Split | None = None
    row: Mapping[str, str] = field(default_factory=dict)  # every cell, by its heading
    traits: Mapping[str, str] = field(default_factory=dict)  # replaces `row` if there is no header


def join(
    listing: Listing,
    layout: str,
    findings: list[Finding],
    key_of: Callable[[Path], str | None],
    settings: SourceSettings,
) -> Source:
    columns = _named_columns(listing, findings[0].row, settings) if findings else {}
    findings = [_with_columns(finding, columns) for finding in findings]
    by_key: dict[str, Finding] = {}
    for finding in findings:
        # Any malignant finding makes its image malignant.
        if finding.key not in by_key or plain(finding.class_name) == "malignant":
            by_key[finding.key] = finding
    source = Source(listing.root, layout, columns=columns, may_be_partial=True)
    seen, of_image = set(), gather(findings, lambda finding: finding.key)
    for path in listing.images:
        if match := by_key.get(key_of(path) or ""):
            seen.add(match.key)
            entry = Entry(path, match.class_name, match.patient, match.site, match.split)
            source.entries.append(entry)
            source.rows[path] = [f.row or f.traits for f in of_image[match.key]]
            if match.row and "patient" in columns:
                source.identifiers.setdefault("patient_id", {})[path] = match.row.get(
                    "patient_id", ""
                )
        else:
            source.files_without_row.append(path)
    source.rows_without_file = [
        Problem(finding.where, f"image {key} is not under {listing.root}. Download it there.")
        for key, finding in by_key.items()
        if key not in seen
    ]
    return source


def _named_columns(
    listing: Listing, row: Mapping[str, str], settings: SourceSettings
) -> dict[str, str]:
    """Returns the heading of each column that the user named in place of the layout's own."""
    columns, headings = {}, {column_key(name): name for name in row}
    for role in ("label", "patient", "site", "split") if row else ():
        if (name := getattr(settings, f"{role}_column")) and not settings.ignores(role):
            if column_key(name) not in headings:
                raise OncofedError(
                    f'The table in {listing.root} has no column "{name}" (--{role}-column). '
                    f"It has {some_of(list(row), 15)}.{did_you_mean(name, row)}"
                )
            columns[role] = headings[column_key(name)]
    return columns


def _with_columns(finding: Finding, columns: Mapping[str, str]) -> Finding:
    cells = {role: finding.row.get(name, "") for role, name in columns.items()}
    for role in ("site", "split"):
        is_unknown_split = role == "split" and plain(cells.get(role, "test")) not in SPLIT_NAMES
        if (role == "site" and cells.get(role) == "") or is_unknown_split:
            raise OncofedError(
                f'{finding.where}: "{cells[role]}" under "{columns[role]}" is no {role}. '
                f"Mend it, or choose another --{role}-column."
            )
    return replace(
        finding,
        class_name=cells.get("label", finding.class_name),
        patient=cells.get("patient", finding.patient),
        site=cells.get("site", finding.site),
        split=SPLIT_NAMES[plain(cells["split"])] if "split" in cells else finding.split,
    )
