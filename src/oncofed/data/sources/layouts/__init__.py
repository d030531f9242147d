"""Recognises public data sets as their publishers ship them."""

import re
from dataclasses import replace
from itertools import chain
from pathlib import Path

from oncofed.data.records import Source
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.layouts import cbis_ddsm, foldered, inbreast, mias, rsna
from oncofed.data.sources.listing import Listing, list_folder

_WITH_TABLES = (mias.read, inbreast.read, cbis_ddsm.read, rsna.read)
_IN_FOLDERS = (foldered.mendeley, foldered.breakhis, foldered.lc25000, foldered.ovarian)
_TABLE_NAMES = re.compile(r"info\.txt|inbreast\.|(mass|calc)_case_description|train\.csv")


def read_known_layout(listing: Listing, settings: SourceSettings) -> Source | None:
    sources = chain(
        (read(listing, settings) for read in _WITH_TABLES), (read(listing) for read in _IN_FOLDERS)
    )
    return next(filter(None, sources), None)


def read_published_table(path: Path, settings: SourceSettings) -> Source | None:
    """Reads a publisher's own table that was given as DATA, with the images beside it."""
    if not _TABLE_NAMES.match(path.name.lower()):
        return None
    listing = replace(list_folder(path.parent), tables=[path])
    return next(filter(None, (read(listing, settings) for read in _WITH_TABLES)), None)
