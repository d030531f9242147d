"""Tells slides' feature files from what CLAM, TRIDENT and STAMP write beside them.

STAMP     NAME.h5, and a thumbnail NAME.jpg in the same folder
CLAM      h5_files/NAME.h5, the same features in pt_files/NAME.pt, positions alone in
          patches/NAME.h5, and pictures in masks/ and stitches/
TRIDENT   features_ENCODER/NAME.h5, positions alone in patches/NAME_patches.h5, and pictures in
          thumbnails/, contours/, visualization/ and patch_images/NAME/
"""

from collections.abc import Sequence
from pathlib import Path

from oncofed.base.grouping import gather

SLIDE_LIST = "process_list_autogen.csv"  # CLAM's record of its work, which has no labels
_PICTURE_FOLDERS = frozenset({"masks", "stitches", "thumbnails", "contours", "visualization"})
_THUMBNAIL_SUFFIXES = (".jpg", ".jpeg", ".png")
_FEATURE_KEYS = frozenset({"features", "feats", "patch_embeddings"})


def by_products(pictures: Sequence[Path], arrays: Sequence[Path]) -> set[Path]:
    """Returns the files that only accompany features. arrays: every .h5, .pt and .npy file."""
    by_slide = gather(arrays, lambda path: path.stem.removesuffix("_patches"))
    positions = {
        path
        for slide, paths in by_slide.items()
        for path in paths
        if len(paths) > 1 or path.parent.name == "patches" or path.stem != slide
        if _keys_in(path) & (_FEATURE_KEYS | {"coords"}) == {"coords"}
    }
    if not (features := set(arrays) - positions):
        return set()  # reading them will say that the features are still to be extracted
    duplicates = {
        path
        for path in features
        if path.parent.name == "pt_files"
        and path.parent.with_name("h5_files") / f"{path.stem}.h5" in features
    }

    def is_of_a_slide(picture: Path) -> bool:
        namesakes = [path for path in by_slide.get(picture.stem, []) if path in features]
        if picture.suffix.lower() not in _THUMBNAIL_SUFFIXES:
            return False
        if picture.parent.name in _PICTURE_FOLDERS:
            return bool(namesakes) or are_of_slides
        return picture.parent.parent.name == "patch_images" or any(map(holds_tiles, namesakes))

    # A slide on which a pipeline failed has its pictures, and no features.
    in_folders = {path.stem for path in pictures if path.parent.name in _PICTURE_FOLDERS}
    are_of_slides = not in_folders.isdisjoint(by_slide)
    return positions | duplicates | set(filter(is_of_a_slide, pictures))


def holds_tiles(path: Path) -> bool:
    """Says whether the file surely holds a slide's features. An .npy file could be a mask."""
    return path.suffix.lower() == ".pt" or bool(_keys_in(path) & _FEATURE_KEYS)


def _keys_in(path: Path) -> set[str]:
    if path.suffix.lower() not in (".h5", ".hdf5"):
        return set()
    import h5py  # slow to import

    try:
        with h5py.File(path, "r", locking=False) as file:
            return set(file)
    except (OSError, RuntimeError):
        return set(_FEATURE_KEYS)  # so that it is read, and its damage is named
