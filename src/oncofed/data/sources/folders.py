"""Lists a folder of class folders, which may lie inside train and test folders."""

import re
from collections import Counter, defaultdict
from dataclasses import replace

from oncofed.base.wording import some_of, with_details
from oncofed.data.records import SPLIT_NAMES, Entry, Source, Split
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.identifiers import NAMED_FOLDER, SUBFOLDER, kind_of_folder
from oncofed.data.sources.labels import USUAL, is_class_name, plain
from oncofed.data.sources.listing import Listing
from oncofed.data.sources.patients import in_barcode

CLASS_FOLDERS = "class folders"
# "Negative" and "no" are absent, since below a class they may describe, say, a receptor.
_DIAGNOSES = ("benign", "normal", "healthy", "malignant", "cancer", "carcinoma")


def read_class_folders(listing: Listing, settings: SourceSettings) -> Source:
    source = Source(listing.root, CLASS_FOLDERS)
    folders = [listing.parts(path)[:-1] for path in listing.images]
    depth = _wrapper_depth(folders, settings)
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
    """Finds classes that lie below other folders, as in 2020/benign or patient-7/benign."""
    paths = [listing.parts(entry.path)[top:-1] for entry in source.entries]
    level = _level_of_classes(paths, settings)
    places = [_place_of_class(names, level, settings) for names in paths]
    _note_identifiers(source, paths, places)
    # A split's folder may lie above the class or below it, as in benign/train.
    source.entries = [
        replace(
            e,
            class_name=names[place],
            split=e.split or _split_among(names[:place] + names[place + 1 :]),
        )
        for e, names, place in zip(source.entries, paths, places, strict=True)
    ]
    if not any(places):
        if deeper := sorted({names[1] for names in paths if len(names) > 1}):
            source.hint = (
                f"If the classes are the folders below those ({some_of(deeper)}), name one."
            )
        return
    inner_classes = {
        names[: place + 1] for names, place in zip(paths, places, strict=True) if place
    }
    first = min(inner_classes)
    above = first[0]
    if not level:
        source.warnings.append(
            with_details(
                "some images take their class from an inner folder, and not from the outer one. "
                "If that is wrong, rename the inner folder.",
                f'"{"/".join(first)}" is taken as "{first[-1]}", and not as "{above}"',
            )
        )
    elif not (
        settings.patient_pattern or source.identifiers.get(NAMED_FOLDER) or in_barcode(above)
    ):
        parents = {(listing.root.name, *listing.parts(e.path))[top] for e in source.entries}
        source.warnings.append(
            with_details(
                "the classes lie below other folders. If those are patients, add a "
                "--patient-pattern that picks them out.",
                f'for folders such as "{above}", add '
                f"--patient-pattern '.*/(?:{'|'.join(sorted(map(re.escape, parents)))})/([^/]+)/'",
            )
        )


def _note_identifiers(source: Source, paths: list[tuple[str, ...]], places: list[int]) -> None:
    """Notes the folders, above or below each image's class, that may be a patient or a slide."""
    for entry, names, level in zip(source.entries, paths, places, strict=True):
        others = [n for n in (*names[:level], *names[level + 1 :]) if plain(n) not in SPLIT_NAMES]
        kinds = list(map(kind_of_folder, others))
        if "person" in kinds:
            heading, value = NAMED_FOLDER, others[kinds.index("person")]
        elif any(kinds):  # slide_1 may recur in each of the folders above it
            first = list(map(bool, kinds)).index(True)
            heading, value = NAMED_FOLDER, "/".join(others[: first + 1])
        elif below := [
            n for n in range(level + 1, len(names)) if plain(names[n]) not in SPLIT_NAMES
        ]:
            heading, value = SUBFOLDER, "/".join(names[: below[0] + 1])
        else:
            continue
        source.identifiers.setdefault(heading, {})[entry.path] = value


def _level_of_classes(paths: list[tuple[str, ...]], settings: SourceSettings) -> int:
    """Finds the depth at which most folders have a class's name. Words outvote digits."""
    votes, has_a_word, classes = Counter[int](), set(), defaultdict(set)
    for names, images in Counter(paths).items():
        for level, name in enumerate(names):
            if is_class_name(name, settings):
                votes[level] += images * (10 if _is_a_word(name) else 9)
                classes[level].add(name)
                has_a_word |= {level} if _is_a_word(name) else set()
    if 0 in has_a_word:  # below a folder such as benign, "0" and "1" are mere subfolders
        return 0
    # One "B" among A, B, C and D is no class, nor is a series "1" in every patient's folder.
    most = {level for level in votes if 2 * votes[level] > 9 * len(paths)}
    levels = has_a_word | {level for level in most if not level or len(classes[level]) > 1}
    return max(sorted(levels), key=votes.__getitem__, default=0)


def _place_of_class(names: tuple[str, ...], level: int, settings: SourceSettings) -> int:
    """Returns the index of the folder that names an image's class."""
    known = [place for place, name in enumerate(names) if is_class_name(name, settings)]
    if level in known:
        outer = plain(names[level])
        user_classes = *settings.positive, *settings.negative, *settings.classes
        if outer not in USUAL or outer in map(plain, user_classes):
            return level
        for place, inner in enumerate(map(plain, names)):
            # The inner folder wins, since cancer/normal holds a cancer patient's normal tissue.
            if place > level and inner in _DIAGNOSES and USUAL[inner] != USUAL[outer]:
                return place
        return level
    clear = [place for place in known if level or _is_a_word(names[place])]
    return clear[0] if len(clear) == 1 else min(level, len(names) - 1)


def _is_a_word(name: str) -> bool:
    return len(plain(name)) > 1 and not plain(name).isdecimal()


def _split_among(names: tuple[str, ...]) -> Split | None:
    return next(filter(None, (SPLIT_NAMES.get(plain(name)) for name in names)), None)


def _wrapper_depth(folders: list[tuple[str, ...]], settings: SourceSettings) -> int:
    """Counts the lone folders above the classes, such as unzipping leaves."""
    depth = 0
    while folders and all(len(names) > depth + 1 for names in folders):
        names = {below[depth] for below in folders}
        if len(names) > 1 or is_class_name(min(names), settings):
            break
        depth += 1
    return depth
