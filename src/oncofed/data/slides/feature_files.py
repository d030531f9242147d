"""One slide's features, as CLAM, TRIDENT, STAMP and oncofed write them. None is read whole."""

import hashlib
import json
import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oncofed.base import formats
from oncofed.base.files import replacing
from oncofed.data.images.decoded import UnreadableError, damaged
from oncofed.data.records import BagInfo
from oncofed.data.slides.kinds import MOST_FEATURES, BagKind

MOST_TILES = 2_000_000
_KEYS = ("features", "feats", "patch_embeddings")
_VALUES_AT_ONCE = 2**22
_LARGEST = 1e15  # so that squares stay finite
_AGAIN = "Copy it again, or extract its features anew."


@dataclass(frozen=True)
class Positions:
    corners: np.ndarray  # (tiles, 2): x and y
    side: float
    is_in_pixels: bool = True  # of the slide's finest level; or else in micrometres


@dataclass(frozen=True)
class FeatureFile:
    """An open file."""

    _matrix: Any  # (tiles, features), which reads only the rows that are asked for
    _coords: Any
    stated: Mapping[str, Any]  # its attributes

    def __len__(self) -> int:
        return len(self._matrix)

    @property
    def width(self) -> int:
        return int(self._matrix.shape[1])

    def rows(self, chosen: slice | np.ndarray) -> np.ndarray:
        """chosen: in rising order."""
        found = self._matrix[chosen]
        return np.array(
            found if isinstance(found, np.ndarray) else found.float().numpy(), np.float32
        )

    def chunks(self) -> Iterator[np.ndarray]:
        size = _VALUES_AT_ONCE // self.width
        return (self.rows(slice(start, start + size)) for start in range(0, len(self), size))

    def positions(self) -> Positions | None:
        if self._coords is None or self._coords.shape != (len(self), 2):
            return None
        corners = np.array(self._coords, float)
        if not np.isfinite(corners).all():
            return None
        # CLAM does not state the side here, but tiles lie next to each other.
        steps = np.concatenate([np.diff(np.unique(column)) for column in corners.T])
        side = self.stated.get("patch_size_level0") or (np.median(steps) if len(steps) else 1)
        return Positions(corners, float(side), "extractor" not in self.stated)

    def kind(self) -> BagKind:
        stated = self.stated
        if "oncofed" in stated:
            return BagKind.model_validate(_ours(stated)["kind"])
        if not (name := str(stated.get("encoder") or stated.get("extractor") or "")):
            return BagKind(width=self.width)
        if microns := stated.get("tile_size_um"):
            name += f" on {float(microns):g} µm"
        elif (side := stated.get("patch_size")) and (power := stated.get("target_magnification")):
            name += f" on {float(side):g} pixels at {float(power):g}×"
        identity = hashlib.sha256(ascii(name.casefold()).encode()).hexdigest()[:12]
        return BagKind(width=self.width, encoder=name[:200], identity=identity)


@contextmanager
def opened(path: Path) -> Iterator[FeatureFile]:
    """Raises `UnreadableError`, also for damage that shows only while it is read."""
    try:
        with _contents(path) as (matrix, coords, stated):
            yield FeatureFile(_checked(matrix), coords, stated)
    except (FileNotFoundError, PermissionError) as error:
        raise UnreadableError(f"{error.strerror}. Check the path and its permissions.") from error
    except pickle.UnpicklingError as error:
        raise UnreadableError(
            "it holds more than tensors, and could run code, or is damaged. Save the features "
            "alone, with torch.save(tensor, path)."
        ) from error
    except (OSError, EOFError, RuntimeError, ValueError, KeyError, TypeError, IndexError) as error:
        raise damaged(error, _AGAIN) from error


@contextmanager
def _contents(path: Path) -> Iterator[tuple[Any, Any, Mapping[str, Any]]]:
    if path.suffix.lower() == ".npy":
        yield np.lib.format.open_memmap(path, "r"), None, {}
    elif path.suffix.lower() == ".pt":
        import zipfile

        import torch

        held = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        matrix = _features_in(held) if isinstance(held, dict) else held
        yield matrix.detach() if isinstance(matrix, torch.Tensor) else matrix, None, {}
    else:
        import h5py

        with h5py.File(path, "r", locking=False) as file:
            matrix, coords = _features_in(file), file.get("coords")
            attributes = (own.attrs.items() for own in (file, coords, matrix) if own is not None)
            stated = {name: _as_text(value) for own in attributes for name, value in own}
            yield matrix, coords, stated


def _as_text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _features_in(held: Any) -> Any:
    for key in _KEYS:
        if key in held:
            return held[key]
    cure = "It has only tiles' positions: extract their features." if "coords" in held else _AGAIN
    raise UnreadableError(f"it has none of the keys {', '.join(_KEYS)}. {cure}")


def _checked(matrix: Any) -> Any:
    shape = tuple(getattr(matrix, "shape", ()))
    if len(shape) == 1 and shape[0]:  # one vector for the whole slide
        matrix = matrix[:][None]
    elif len(shape) == 3 and shape[0] == 1:
        matrix = matrix[0]
    if 0 in shape:
        raise UnreadableError("it holds no tiles. Check the slide's tissue, or leave it out.")
    if len(getattr(matrix, "shape", ())) != 2 or "float" not in str(matrix.dtype):
        raise UnreadableError(f"it is no table of floats, with a row for each tile. {_AGAIN}")
    if len(matrix) > MOST_TILES or matrix.shape[1] > MOST_FEATURES:
        raise UnreadableError(
            f"{len(matrix):,} tiles of {matrix.shape[1]:,} features is past the limit of "
            f"{MOST_TILES:,} of {MOST_FEATURES:,}. Check that each row is a tile."
        )
    return matrix


def _ours(stated: Mapping[str, Any]) -> formats.Stored:
    return formats.FEATURES.upgraded(json.loads(stated["oncofed"]), Path("A feature file"))


def examine(path: Path) -> BagInfo:
    """Reads every value. Raises `UnreadableError`."""
    with opened(path) as file:
        digest = hashlib.sha256(f"{file.width}".encode())
        for chunk in file.chunks():
            if not (abs(chunk) < _LARGEST).all():
                raise UnreadableError(f"some of its features are not numbers, or vast. {_AGAIN}")
            digest.update(np.ascontiguousarray(chunk).data)
        values = digest.hexdigest()[:32]
        picture = _ours(file.stated)["slide"] if "oncofed" in file.stated else values
        known = values, str(picture), path.suffix[1:].upper(), 0, 0, True, None
        return BagInfo(*known, tiles=len(file), features=path, kind=file.kind())


def source_of(path: Path) -> object:
    """What `write` was told that the file was made from. None if it is not ours."""
    with opened(path) as file:
        return _ours(file.stated)["made_from"] if "oncofed" in file.stated else None


def write(
    path: Path,
    batches: Iterable[np.ndarray],
    kind: BagKind,
    slide: str,
    made_from: object = None,
    corners: np.ndarray | None = None,
    of_corners: Mapping[str, float] | None = None,
) -> None:
    """slide: its digest. corners: of the tiles in pixels, with attributes by TRIDENT's names."""
    import h5py

    with replacing(path) as partial, h5py.File(partial, "w", locking=False) as file:
        shape = {"maxshape": (None, kind.width), "chunks": (16, kind.width)}
        features = file.create_dataset("features", (0, kind.width), np.float32, **shape)
        for batch in batches:
            features.resize(len(features) + len(batch), axis=0)
            features[-len(batch) :] = batch
        features.attrs["encoder"] = kind.encoder
        if corners is not None:
            file.create_dataset("coords", data=corners).attrs.update(of_corners or {})
        ours = {"kind": kind.model_dump(mode="json"), "slide": slide, "made_from": made_from}
        file.attrs["oncofed"] = json.dumps(formats.FEATURES.stamped(ours))
