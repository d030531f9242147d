"""Lists a folder of class folders, which may lie inside train and test folders."""

import re
from collections import Counter
from dataclasses import replace

from oncofed.base.wording import some_of
from oncofed.data.records import SPLIT_NAMES, Entry, Source, Split
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.identifiers import FOLDER, kind_of
from oncofed.data.sources.labels import is_class_name, plain
from oncofed.data.sources.listing import Listing
from oncofed.data.sources.patients import in_barcode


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
    _look_deeper(source, listing, depth + by_split, settings)
    return source


def _look_deeper(source: Source, listing: Listing, top: int, settings: SourceSettings) -> None:
    """Classes may lie below folders of another kind, as in 2020/benign or patient-7/benign."""
    paths = [listing.parts(entry.path)[top:-1] for entry in source.entries]
    level = _level_of_classes(paths, settings)
    places = [_place_of_class(names, level, settings) for names in paths]
    if not any(places):
        if deeper := sorted({names[1] for names in paths if len(names) > 1}):
            source.hint = (
                f"If the classes are the folders below those ({some_of(deeper)}), name one."
            )
        return
    above = {
        e.path: "/".join(n[:at]) for e, n, at in zip(source.entries, paths, places, strict=True)
    }
    source.entries = [
        replace(entry, class_name=names[at], split=entry.split or _split_among(names[:at]))
        for entry, names, at in zip(source.entries, paths, places, strict=True)
    ]
    folders = {name.partition("/")[0] for name in above.values() if name}
    if all(kind_of(re.sub(r"[\W_]*\d.*", "", name)) or in_barcode(name) for name in folders):
        source.identifiers[FOLDER] = {path: n.partition("/")[0] for path, n in above.items()}
    elif not settings.patient_pattern:
        first = source.entries[places.index(max(places))].path
        parent = re.escape((listing.root.name, *listing.parts(first))[top])
        source.warnings.append(
            f'the classes lie below folders such as "{min(folders)}". If those are patients, add '
            f"--patient-pattern '.*/{parent}/([^/]+)/'."
        )


def _level_of_classes(paths: list[tuple[str, ...]], settings: SourceSettings) -> int:
    """The depth at which most folders have a class's name. A word counts for more than a digit."""
    votes = Counter[int]()
    for names, images in Counter(paths).items():
        for level, name in enumerate(names):
            if is_class_name(name, settings):
                votes[level] += images * (10 if _is_a_word(name) else 9)
    # Below a folder such as benign, "0" and "1" are mere subfolders.
    tops = {plain(names[0]) for names in paths}
    if any(is_class_name(name, settings) and _is_a_word(name) for name in tops):
        return 0
    return max(sorted(votes), key=votes.__getitem__, default=0)


def _place_of_class(names: tuple[str, ...], level: int, settings: SourceSettings) -> int:
    """Which of an image's folders names its class."""
    known = [place for place, name in enumerate(names) if is_class_name(name, settings)]
    if level in known:
        return level
    clear = [place for place in known if level or _is_a_word(names[place])]
    return clear[0] if len(clear) == 1 else min(level, len(names) - 1)


def _is_a_word(name: str) -> bool:
    return len(plain(name)) > 1 and not plain(name).isdecimal()


def _split_among(names: tuple[str, ...]) -> Split | None:
    return next(filter(None, (SPLIT_NAMES.get(plain(name)) for name in names)), None)


def _wrappers(folders: list[tuple[str, ...]], settings: SourceSettings) -> int:
    """How many lone folders, as unzipping leaves them, stand above the classes."""
    depth = 0
    while folders and all(len(names) > depth + 1 for names in folders):
        names = {below[depth] for below in folders}
        if len(names) > 1 or is_class_name(min(names), settings):
            break
        depth += 1
    return depth
