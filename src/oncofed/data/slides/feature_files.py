"""Reads a slide's features as CLAM, TRIDENT, STAMP and oncofed write them, a chunk at a time."""

import hashlib
import json
import pickle
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from oncofed.base import formats
from oncofed.base.files import replacing
from oncofed.data.decoding.decoded import UnreadableError, damaged
from oncofed.data.records import BagInfo
from oncofed.data.slides.kinds import MOST_FEATURES, BagKind
from oncofed.data.slides.scales import MICROMETRES, Scale, number_under
from oncofed.data.tables.sheet import column_key

MOST_TILES = 2_000_000
_FEATURE_KEYS = ("features", "feats", "patch_embeddings")
_ENCODER_KEYS = ("encoder", "extractor", "patch_encoder", "encoder_name", "model_name")
_VALUES_AT_ONCE = 2**22
_ROWS_AT_ONCE = 256
_LARGEST = 1e15  # so that squares stay finite
_AGAIN = "Copy it again, or extract its features anew."


@dataclass(frozen=True)
class Positions:
    """Where a slide's tiles lie: their top left corners, and the length of their side."""

    corners: np.ndarray  # (tiles, 2): x and y
    side: float
    is_in_pixels: bool = True  # of the slide's finest level; or else in micrometres


@dataclass(frozen=True)
class FeatureFile:
    """An open file of one slide's features."""

    _matrix: Any  # (tiles, features), which reads only the rows that are asked for
    _coords: Any
    stated: Mapping[str, Any]  # its attributes
    _surplus: int = 0  # the last rows, which are padding or STAMP 1's distorted copies of tiles

    def __len__(self) -> int:
        return len(self._matrix) - self._surplus

    @property
    def width(self) -> int:
        return int(self._matrix.shape[1])

    def rows(self, chosen: slice | np.ndarray) -> np.ndarray:
        """Reads these tiles' features as float32. chosen: in rising order."""
        if isinstance(chosen, slice):
            chosen = slice(*chosen.indices(len(self)))
        values = self._matrix[chosen]
        return np.array(
            values if isinstance(values, np.ndarray) else values.float().numpy(), np.float32
        )

    def chunks(self) -> Iterator[np.ndarray]:
        size = _VALUES_AT_ONCE // self.width
        return (self.rows(slice(start, start + size)) for start in range(0, len(self), size))

    def without_padding(self) -> "FeatureFile":
        """Leaves out the rows of zeros at the end, by which some tools give all bags one length."""
        end, step = len(self), 1
        while end and self.width > 1 and "oncofed" not in self.stated:
            start = max(end - step, 0)
            if len(filled := np.flatnonzero(self.rows(slice(start, end)).any(axis=1))):
                return replace(self, _surplus=len(self._matrix) - start - int(filled[-1]) - 1)
            end, step = start, _ROWS_AT_ONCE
        return self

    def positions(self) -> Positions | None:
        if self._coords is None or tuple(np.shape(self._coords))[-2:] != (len(self._matrix), 2):
            return None
        corners = np.array(self._coords[:], float).reshape(-1, 2)[: len(self)]
        if not np.isfinite(corners).all():
            return None
        stated = self.stated
        if column_key(str(stated.get("unit"))) in MICROMETRES or "tile_size_um" in stated:
            return Positions(corners, Scale.stated_in(stated).microns or _stride(corners), False)
        side = number_under(stated, "patchsizelevel0")
        if not side and "patch_level" in stated:  # CLAM's, whose tiles may overlap
            downsample = (
                number_under(stated, "downsample") or number_under(stated, "patchlevel") == 0
            )
            side = (number_under(stated, "patchsize") or 0) * int(downsample)
        # STAMP 1 counts the pixels of a shrunken slide.
        return Positions(corners, side or _stride(corners), "extractor" not in stated)

    def kind(self) -> BagKind:
        stated = self.stated
        if "oncofed" in stated:
            return BagKind.model_validate(_oncofed_metadata(stated)["kind"])
        names = (str(stated.get(key) or "") for key in _ENCODER_KEYS)
        name = next((name for name in names if name not in ("", "None")), "")  # TRIDENT's blank
        return BagKind.stated(self.width, name, Scale.stated_in(stated))


def _stride(corners: np.ndarray) -> float:
    """Returns the commonest step between tiles of one row or column.

    CLAM states no side here, and starts a grid of its own at each piece of tissue.
    """
    steps = []
    for line, offset in (corners.T, corners.T[::-1]):
        order = np.lexsort((offset, line))
        steps.append(np.diff(offset[order])[np.diff(line[order]) == 0])
    sizes, counts = np.unique(np.concatenate(steps).round(2), return_counts=True)
    if (sizes > 0).any():
        return float(sizes[np.argmax(counts * (sizes > 0))])
    gaps = abs(np.diff(corners, axis=0)).max(axis=1)
    return float(gaps[gaps > 0].min()) if gaps.any() else 1.0


# NumPy parses a file's header with `ast`, which Python 3.11 cannot do on two threads at once.
_PARSING = threading.Lock()


@contextmanager
def opened(path: Path) -> Iterator[FeatureFile]:
    """Opens a feature file. Raises `UnreadableError`, also for damage that shows only later."""
    try:
        with _contents(path) as file:
            yield file.without_padding()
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
def _contents(path: Path) -> Iterator[FeatureFile]:
    if path.suffix.lower() == ".npy":
        with _PARSING:
            mapped = np.lib.format.open_memmap(path, "r")
        yield FeatureFile(_checked_matrix(mapped), None, {})
    elif path.suffix.lower() == ".pt":
        import zipfile

        import torch

        loaded = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        matrix = _features_in(loaded) if isinstance(loaded, dict) else loaded
        matrix = matrix.detach() if isinstance(matrix, torch.Tensor) else matrix
        entries = loaded if isinstance(loaded, dict) else {}
        stated = {str(k): v for k, v in entries.items() if isinstance(v, str | int | float)}
        coords = entries.get("coords")
        corners = coords.detach().double().numpy() if isinstance(coords, torch.Tensor) else None
        yield FeatureFile(_checked_matrix(matrix), corners, stated)
    else:
        import h5py

        with h5py.File(path, "r", locking=False) as file:
            matrix, coords = _features_in(file), file.get("coords")
            attributes = (node.attrs.items() for node in (file, coords, matrix) if node is not None)
            stated = {name: _as_text(value) for pairs in attributes for name, value in pairs}
            matrix, is_copy = _checked_matrix(matrix), np.array(file.get("augmented", ()), bool)
            n_copies = int(is_copy.sum())
            are_last = len(is_copy) == len(matrix) > n_copies and is_copy[-n_copies:].all()
            yield FeatureFile(matrix, coords, stated, n_copies if are_last else 0)


def _as_text(value: Any) -> Any:
    if isinstance(value, np.ndarray):  # of one value, or of one for each axis
        value = value.flat[0] if value.size else None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _features_in(container: Any) -> Any:
    for key in _FEATURE_KEYS:
        if key in container:
            return container[key]
    cure = (
        "It has only tiles' positions: extract their features." if "coords" in container else _AGAIN
    )
    raise UnreadableError(f"it has none of the keys {', '.join(_FEATURE_KEYS)}. {cure}")


def _checked_matrix(matrix: Any) -> Any:
    shape = tuple(getattr(matrix, "shape", ()))
    if len(shape) == 1 and shape[0]:  # one vector for the whole slide
        matrix = matrix[:][None]
    elif len(shape) == 3 and shape[0] == 1:
        matrix = matrix[0]
    elif len(shape) == 3 and shape[1] == 1:  # stacked from batches of one tile
        matrix = matrix[:, 0]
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


def _oncofed_metadata(stated: Mapping[str, Any]) -> formats.Stored:
    return formats.FEATURES.upgraded(json.loads(stated["oncofed"]), Path("A feature file"))


def examine(path: Path) -> BagInfo:
    """Describes a feature file, after reading every value. Raises `UnreadableError`."""
    with opened(path) as file:
        digest = hashlib.sha256(f"{file.width}".encode())
        squares, extremes = 0.0, set()
        for chunk in file.chunks():
            if not (abs(chunk) < _LARGEST).all():
                raise UnreadableError(f"some of its features are not numbers, or vast. {_AGAIN}")
            digest.update(np.ascontiguousarray(chunk).data)
            squares += float(np.einsum("ij,ij->", chunk, chunk, dtype=float))
            extremes |= {float(chunk.min()), float(chunk.max())}
        if extremes == {0} or (len(extremes) == 1 and file.width > 1):
            raise UnreadableError(
                f"it is blank: every feature of every tile is {extremes.pop():g}. Extract its "
                "features anew, or leave it out."
            )
        magnitude = (squares / len(file) / file.width) ** 0.5
        values_digest = digest.hexdigest()[:32]
        picture = (
            _oncofed_metadata(file.stated)["slide"] if "oncofed" in file.stated else values_digest
        )
        image_fields = values_digest, str(picture), path.suffix[1:].upper(), 0, 0, True, None
        return BagInfo(
            *image_fields, tiles=len(file), features=path, kind=file.kind(), magnitude=magnitude
        )


def source_of(path: Path) -> object:
    """Returns the `made_from` that `write` stored, or None if another tool wrote the file."""
    with opened(path) as file:
        return _oncofed_metadata(file.stated)["made_from"] if "oncofed" in file.stated else None


def write(
    path: Path,
    batches: Iterable[np.ndarray],
    kind: BagKind,
    slide: str,
    made_from: object = None,
    corners: np.ndarray | None = None,
    of_corners: Mapping[str, float] | None = None,
) -> None:
    """Writes a slide's features as HDF5.

    slide: its digest.
    corners: of the tiles, in pixels.
    of_corners: their attributes, by TRIDENT's names.
    """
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
        metadata = {"kind": kind.model_dump(mode="json"), "slide": slide, "made_from": made_from}
        file.attrs["oncofed"] = json.dumps(formats.FEATURES.stamped(metadata))
