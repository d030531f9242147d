"""Gives each image the boxes that were drawn on it."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.files import absolute, digest_of
from oncofed.base.grouping import gather
from oncofed.base.wording import counted, some_of, with_details
from oncofed.data.boxes import mirroring
from oncofed.data.boxes.drawing import misses_tissue
from oncofed.data.boxes.lesions import BoxFile, Lesion
from oncofed.data.boxes.masks import Masks
from oncofed.data.boxes.units import in_pixels
from oncofed.data.checks.image_kind import kind_of_images
from oncofed.data.decoding.decoded import UnreadableError
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import View, load, window_of
from oncofed.data.records import Box, Image, Problem
from oncofed.data.sources import mask_names as marks
from oncofed.data.sources.listing import Listing, list_folder
from oncofed.data.sources.locate import Locator
from oncofed.data.sources.patients import MIAS_NAME

Placed = Iterator[tuple[Path | None, Lesion]]  # each with its image, unless DATA lacks that
_OVERHANG = 0.5  # of a box's side, that may lie beyond the image
_OTHER_SHAPE = 0.05  # between two ratios of width to height


class Matcher:
    """Collects the boxes of several files, with the problems, notes and warnings about them."""

    def __init__(
        self, images: Sequence[Image], listings: Sequence[Listing], cache: Cache, threads: int
    ) -> None:
        """listings: what each DATA holds, whether or not it is used."""
        self._images, self._listings = {image.path: image for image in images}, listings
        self._cache, self._threads = cache, threads
        self._boxes: dict[Path, set[Box]] = {}
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def with_boxes(self, images: Sequence[Image]) -> list[Image]:
        return [replace(i, boxes=tuple(sorted(self._boxes.get(i.path, ())))) for i in images]

    def check_on_tissue(self, view: View) -> None:
        """Warns of boxes that miss the tissue, and of those that seem to be mirrored."""
        on_air, trials = [], list[mirroring.Trial]()
        boxed = [self._images[path] for path in self._boxes]
        are_films = view.crops_breast or kind_of_images(boxed, self._cache, view) == "mammograms"
        for image in boxed:
            window, boxes = window_of(image, self._cache, view), self._boxes[image.path]
            pixels = load(image, self._cache, view)["pixels"]
            on_air += [image.path.name for box in boxes if misses_tissue(box, window, pixels)]
            trials += mirroring.trials_of(image.path, boxes, window, pixels) if are_films else ()
        self.warnings += mirroring.warnings_of(trials)
        if on_air:
            boxes_in_all = counted(sum(map(len, self._boxes.values())), "box", "boxes")
            self.warnings.append(
                with_details(
                    f"The model sees no tissue in {len(on_air):,} of {boxes_in_all}. If that is "
                    "many, they may be in another size's pixels, or drawn on mirrored copies. "
                    "Check them with `oncofed inspect --preview`.",
                    some_of(sorted(set(on_air)), 3),
                )
            )

    def add(self, file: BoxFile) -> None:
        n_problems = len(self.problems)
        self.problems += file.problems
        match_images = {
            "table": self._by_path,
            "masks": self._by_name,
            "mini-MIAS": self._by_number,
            "CBIS-DDSM": self._by_case,
        }[file.kind]
        matched = list(match_images(file))
        images = [self._images[path] for path, _ in matched if path in self._images]
        lesions = [lesion for path, lesion in matched if path in self._images]
        sizes = [(image.info.width, image.info.height) for image in images]
        used, n_unused, stretched = list[Path](), len(matched) - len(images), []
        for image, lesion in zip(images, in_pixels(file, lesions, sizes), strict=True):
            if box := self._box_of(lesion, image):
                self._boxes.setdefault(image.path, set()).add(box)
                used.append(image.path)
                stretched += [image.path.name] * _has_another_shape(lesion, image)
        if not used:
            first_problem = "".join(f" {problem}" for problem in self.problems[n_problems:][:1])
            raise OncofedError(
                f"No box in {file.path} (--boxes) fits an image of DATA."
                + (
                    first_problem
                    or " Check that it marks lesions on these images, under these names; "
                    "or give --boxes none."
                )
            )
        others = f" Left over, as DATA does not use their images: {n_unused:,}." if n_unused else ""
        summary = f"{counted(len(used), 'box', 'boxes')} on {counted(len(set(used)), 'image')}"
        self.notes.append(with_details(f"--boxes gives {summary}.{others}", file.path.name))
        if stretched:
            self.warnings.append(
                with_details(
                    f"On {counted(len(set(stretched)), 'image')}, the boxes were drawn for another "
                    "shape, and are stretched to fit. Check them with `inspect --preview`.",
                    some_of(sorted(set(stretched)), 3),
                )
            )

    def _box_of(self, lesion: Lesion, image: Image) -> Box | None:
        assert lesion.corners
        left, top, right, bottom = lesion.corners
        width, height = lesion.drawn_on or (image.info.width, image.info.height)
        if right - left < 1 or bottom - top < 1:
            cause = "the box is less than a pixel wide or high. Give its size in pixels."
        elif _overhangs(left, right, width) or _overhangs(top, bottom, height):
            being = "is stated to be" if lesion.drawn_on else "is"
            cause = (
                f"the box lies beyond {image.path.name}, which {being} {width} × {height}. Give it "
                "in those pixels, from the top left corner."
            )
        else:
            shares = left / width, top / height, right / width, bottom / height
            return Box(*(round(min(max(share, 0.0), 1.0), 6) for share in shares))
        self.problems.append(Problem(lesion.where, cause))
        return None

    def _by_path(self, file: BoxFile) -> Placed:
        """Matches by path. A name is looked for beside the file of boxes, and then in each DATA."""
        names = [lesion.image for lesion in file.lesions]
        in_data = [Locator(listing.root, listing).find_all(names) for listing in self._listings]
        for lesion, *per_listing in zip(file.lesions, *in_data, strict=True):
            beside = absolute(file.path.parent / lesion.image.replace("\\", "/").replace("\0", ""))
            is_beside = os.path.isfile(beside)  # noqa: PTH113  which allows an overlong name
            candidates = [path for paths in per_listing for path in paths]
            if is_beside:
                candidates = self._copies_of(beside, candidates) or [beside]
            listed = list(dict.fromkeys(self._as_listed(path) for path in candidates))
            yield from self._only(listed, lesion)

    def _copies_of(self, file: Path, namesakes: list[Path]) -> list[Path]:
        """Returns the namesakes with the same bytes as a file that DATA lacks.

        A name alone may be another film's.
        """
        if self._as_listed(file) in self._images or not os.access(file, os.R_OK):
            return []
        used = (self._images[path] for path in namesakes if path in self._images)
        return [image.path for image in used if image.info.digest == digest_of(file)]

    def _as_listed(self, path: Path) -> Path:
        return path if path in self._images else self._by_target.get(path.resolve(), path)

    @cached_property
    def _by_target(self) -> dict[Path, Path]:
        return {path.resolve(): path for path in self._images}

    def _only(self, candidates: list[Path], lesion: Lesion) -> Placed:
        """Yields the lesion with its one candidate image, or else records a problem."""
        if len(candidates) == 1:
            yield candidates[0], lesion
            return
        cause = f'no image of DATA is called "{lesion.image}". Correct or remove it.'
        if candidates:
            cause = f'"{lesion.image}" could be {some_of(candidates, 2, " or ")}. Give its folder.'
        self.problems.append(Problem(lesion.where, cause))

    def _by_number(self, file: BoxFile) -> Placed:
        """Matches by mini-MIAS's film number."""
        films = gather(
            self._images, lambda p: (name := MIAS_NAME.match(p.name)) and name[0].lower()
        )
        for lesion in file.lesions:
            yield from ((path, lesion) for path in films.get(lesion.image, ()))
            if lesion.image not in films:
                yield None, lesion

    def _by_name(self, file: BoxFile) -> Placed:
        """Matches each mask to the image of its name, with or without a word such as mask."""
        listed = (path for listing in self._listings for path in listing.images)
        scans = dict.fromkeys(
            path
            for path in listed
            if path in self._images
            or not (path.is_relative_to(file.path) and marks.is_marked(path, file.path.parent))
        )
        by_name = gather(scans, lambda path: marks.bare_name(path.stem))
        lesions = [entry for entry in file.lesions if Path(entry.mask) not in scans]
        masks = Masks((Path(entry.mask) for entry in lesions), self._cache, self._threads)
        n_blank = 0
        for lesion in lesions:
            mask = Path(lesion.mask)
            names = sorted(marks.names_of_its_scan(mask.stem), key=len, reverse=True)
            names.append(re.sub(r" \d\d?$", "", marks.bare_name(mask.stem)))  # as in 12_2_mask
            candidates = next(filter(None, map(by_name.get, names)), [])
            for path, _ in self._only(_nearest(candidates, mask), lesion):
                try:
                    regions = masks.lesions_in(mask, lesion)
                    n_blank += not regions
                    yield from ((path, region) for region in regions)
                except UnreadableError as error:
                    self.problems.append(Problem(lesion.where, str(error)))
        if n_blank:
            self.notes.append(
                with_details(f"--boxes has {counted(n_blank, 'blank mask')}.", file.path.name)
            )

    def _by_case(self, file: BoxFile) -> Placed:
        """Matches CBIS-DDSM's cases.

        A lesion's folder holds its mask and a crop, in either order.
        """
        by_folder: dict[str, list[Path]] = {}
        for path in (p for listing in self._listings for p in list_folder(listing.root).images):
            for name in (*path.parts[:-1], path.stem):
                by_folder.setdefault(name, []).append(path)

        def files_in(folders: str) -> list[Path]:
            return list(
                dict.fromkeys(p for name in folders.split("/") for p in by_folder.get(name, ()))
            )

        films = [[p for p in files_in(row.image) if p in self._images] for row in file.lesions]
        wanted = [row for row, paths in zip(file.lesions, films, strict=True) if paths]
        masks = Masks((p for row in wanted for p in files_in(row.mask)), self._cache, self._threads)
        for lesion, paths in zip(file.lesions, films, strict=True):
            if not paths:
                yield None, lesion
                continue
            regions = []
            for path in files_in(lesion.mask):
                with suppress(UnreadableError):
                    regions += masks.lesions_in(path, lesion)
            yield from ((film, region) for film in paths for region in regions)
            if not regions:
                cause = "its ROI mask is not in DATA, or cannot be read. Download it there."
                self.problems.append(Problem(lesion.where, cause))


def _nearest(scans: list[Path], mask: Path) -> list[Path]:
    """Returns the scans whose folders have the most names in common with the mask's."""
    shared = [len(set(scan.parent.parts) & set(mask.parent.parts)) for scan in scans]
    return [scan for scan, count in zip(scans, shared, strict=True) if count == max(shared)]


def _overhangs(start: float, end: float, side: int) -> bool:
    return max(-start, end - side) > _OVERHANG * (end - start)


def _has_another_shape(lesion: Lesion, image: Image) -> bool:
    width, height = lesion.drawn_on or (image.info.width, image.info.height)
    return abs(width * image.info.height / (height * image.info.width) - 1) > _OTHER_SHAPE
