"""Reads RSNA Screening Mammography 2023: train.csv, and images named by their image_id."""

import re
from pathlib import Path

from oncofed.data.records import Source
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.layouts.join import Finding, join
from oncofed.data.sources.listing import Listing
from oncofed.data.tables.sheet import read_columns

# Files are <image>.dcm as published, or <patient>_<image>… in the common conversions.
_NAME = re.compile(r"(?:\d+[_@])?(\d+)(?!\d)")
_COLUMNS = ("site_id", "patient_id", "image_id", "cancer", "machine_id")


def read(listing: Listing, settings: SourceSettings) -> Source | None:
    for table in listing.tables:
        if table.name.lower() == "train.csv" and (rows := read_columns(table, *_COLUMNS)):
            findings = [
                Finding(image, f"{table}, row {number}", cancer, patient, f"site {site}", row=row)
                for number, (site, patient, image, cancer, _), row in rows
            ]
            return join(listing, "RSNA 2023", findings, _image_id, settings)
    return None


def _image_id(path: Path) -> str | None:
    match = _NAME.match(path.name)
    return match[1] if match else None
