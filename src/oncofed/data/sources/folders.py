"""Lists a folder of class folders, which may lie inside train and test folders."""

from dataclasses import replace

from oncofed.data.records import SPLIT_NAMES, Entry, Source
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.labels import is_class_name, plain
from oncofed.data.sources.listing import Listing


def read_class_folders(listing: Listing, settings: SourceSettings) -> Source:
    source = Source(listing.root, "class folders")
    folders = [listing.parts(path)[:-1] for path in listing.images]
    depth = _wrappers(folders, settings)
    by_split = all(plain(f[depth]) in SPLIT_NAMES for f in folders if len(f) > depth)
    for path, below in zip(listing.images, folders, strict=True):
        names = below[depth:]
        split = SPLIT_NAMES[plain(names[0])] if by_split and names else None
        if len(names) > by_split:
            source.entries.append(Entry(path, names[by_split], split=split))
        else:
            source.files_without_row.append(path)
    if not any(is_class_name(entry.class_name, settings) for entry in source.entries):
        _look_deeper(source, listing, settings)
    return source


def _look_deeper(source: Source, listing: Listing, settings: SourceSettings) -> None:
    """Classes may lie below folders of another kind, as in 2020/benign or patient-7/benign."""
    below = [
        [name for name in listing.parts(entry.path)[:-1] if is_class_name(name, settings)]
        for entry in source.entries
    ]
    if below and all(len(names) == 1 for names in below):
        pairs = zip(source.entries, below, strict=True)
        source.warnings.append(
            f'the classes lie below folders such as "{source.entries[0].class_name}". If those '
            "are patients, say so with --patient-pattern."
        )
        source.entries = [replace(entry, class_name=name) for entry, (name,) in pairs]


def _wrappers(folders: list[tuple[str, ...]], settings: SourceSettings) -> int:
    """How many lone folders, as unzipping leaves them, stand above the classes."""
    depth = 0
    while folders and all(len(names) > depth + 1 for names in folders):
        names = {below[depth] for below in folders}
        if len(names) > 1 or is_class_name(min(names), settings):
            break
        depth += 1
    return depth
