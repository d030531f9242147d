"""DICOM to display pixels: padding, modality LUT, VOI, then polarity (PS3.3 C.11)."""

import io
import subprocess
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder, pixel_array
from scipy.special import expit

from oncofed.data.images.decoded import (
    MOST_PIXELS,
    WHOLE_SLIDE,
    Decoded,
    NotAnImageError,
    UnreadableError,
    check_size,
    full_scale,
    ramp,
    to_bytes,
)


def decode_dicom(path: Path) -> Decoded:
    _check_inflated_size(path)
    dataset = pydicom.dcmread(path, force=True, defer_size="1 MB")
    _check_header(dataset)
    stored = _stored_values(path, dataset)
    if dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        colours = apply_color_lut(stored, dataset)
        unit = ramp(colours, 0, full_scale(colours.max()))
    elif stored.ndim == 3:
        unit = ramp(stored, 0, 2**dataset.BitsStored - 1)
    else:
        unit = _grey(stored, dataset)
    return Decoded(to_bytes(unit), "DICOM", str(dataset.get("PatientID") or "") or None)


def _check_inflated_size(path: Path) -> None:
    """Refuses a file that inflates too far, which pydicom would do before any check of it."""
    with path.open("rb") as file:
        start = file.read(4096)
        if uid.DeflatedExplicitVRLittleEndian.encode() not in start or start[128:132] != b"DICM":
            return
        file.seek(144 + int.from_bytes(start[140:144], "little"))
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while chunk := file.read(2**14):
            size += len(inflater.decompress(chunk))
            if size > 3 * MOST_PIXELS:
                raise UnreadableError(f"it is past the limit of {MOST_PIXELS:,} pixels. Shrink it.")


def _check_header(dataset: pydicom.Dataset) -> None:
    kind = uid.UID(str(dataset.get("SOPClassUID") or ""))
    if "Rows" not in dataset or "PixelData" not in dataset:
        if "Rows" not in dataset and kind.keyword and "Image" not in kind.name:
            raise NotAnImageError(f"it is a DICOM object without pixels ({kind.name}).")
        raise UnreadableError("it has no pixel data, and may be cut short. Export it again.")
    if kind == uid.VLWholeSlideMicroscopyImageStorage:
        raise UnreadableError(WHOLE_SLIDE)
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise UnreadableError(
            f"it holds {frames} frames, as tomosynthesis does. "
            "Export the 2D or synthetic 2D view instead."
        )
    if _text(dataset, "PresentationIntentType") == "FOR PROCESSING" or (
        kind == uid.DigitalMammographyXRayImageStorageForProcessing
    ):
        raise UnreadableError(
            "it is raw detector data (FOR PROCESSING). Export the FOR PRESENTATION image instead."
        )
    check_size(dataset.Columns, dataset.Rows)


def _stored_values(path: Path, dataset: pydicom.Dataset) -> np.ndarray:
    meta = dataset.file_meta
    if "TransferSyntaxUID" not in meta:
        implicit, _ = dataset.original_encoding
        meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
    syntax = meta.TransferSyntaxUID
    if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8:
        if "pylibjpeg" not in get_decoder(syntax).available_plugins:
            raise UnreadableError(
                "it is 12-bit lossy JPEG, whose only decoder is under the GPL. "
                "Export it uncompressed, or run: pip install pylibjpeg-libjpeg"
            )
    elif syntax in (uid.JPEG2000, uid.JPEG2000Lossless):
        return pixel_array(dataset, decoding_plugin="pylibjpeg")
    elif syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit):
        return pixel_array(dataset, decoding_plugin="pillow")
    elif syntax == uid.RLELossless:
        return pixel_array(dataset, decoding_plugin="pydicom")
    elif syntax.is_compressed:
        return _unpacked_apart(path, syntax)
    return pixel_array(dataset)


def _unpacked_apart(path: Path, syntax: uid.UID) -> np.ndarray:
    command = [sys.executable, "-P", "-m", "oncofed.data.images.unpack", str(path)]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        raise UnreadableError(
            f"its pixels ({syntax.name}) are damaged or cannot be decoded. Export it uncompressed."
        )
    return np.load(io.BytesIO(done.stdout), allow_pickle=False)


def _grey(stored: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    padding = _padding(stored, dataset)
    values = _modality_values(stored, dataset)
    tissue = values[~padding] if padding.any() and not padding.all() else values
    centre, width = _first(dataset.get("WindowCenter")), _first(dataset.get("WindowWidth"))
    if dataset.get("VOILUTSequence"):
        unit = _through_table(values, dataset.VOILUTSequence[0], dataset)
    elif centre is not None and width is not None and width > 0:
        unit = _through_window(values, centre, width, _text(dataset, "VOILUTFunction"))
    elif (
        width is not None or dataset.get("PixelRepresentation") or "ModalityLUTSequence" in dataset
    ):
        unit = ramp(values, tissue.min(), tissue.max())
    else:
        white = 2**dataset.BitsStored - 1
        largest = stored.max(where=~padding, initial=0)
        if white > 4095 and largest <= white // 16:  # shallower data than its header says
            white = full_scale(largest)
        unit = ramp(values, *sorted(_modality_values(np.array([0, white]), dataset)))
    if (
        _text(dataset, "PhotometricInterpretation") == "MONOCHROME1"
        or _text(dataset, "PresentationLUTShape") == "INVERSE"
    ):
        unit = 1 - unit
    unit[padding] = 0
    return unit


def _padding(stored: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    value, limit = dataset.get("PixelPaddingValue"), dataset.get("PixelPaddingRangeLimit")
    if not isinstance(value, int):
        return np.zeros(stored.shape, bool)
    ends = np.array([value, limit if isinstance(limit, int) else value])
    if stored.dtype.kind == "i":  # some writers store a negative value as unsigned
        ends = ends.astype(np.int16)
    return (stored >= ends.min()) & (stored <= ends.max())


def _modality_values(stored: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    if dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, dataset).astype(np.float32)
    slope, intercept = _first(dataset.get("RescaleSlope")), _first(dataset.get("RescaleIntercept"))
    return stored.astype(np.float32) * (slope or 1) + (intercept or 0)


def _through_table(values: np.ndarray, lut: pydicom.Dataset, dataset: pydicom.Dataset) -> Any:
    """Indexed here because pydicom wraps the index of an 8-bit table with over 256 entries."""
    entries, first, bits = lut.LUTDescriptor
    entries = entries or 2**16
    table = lut.LUTData
    if isinstance(table, bytes):
        order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
        table = np.frombuffer(table, np.uint8 if len(table) < 2 * entries else f"{order}u2")
    table = ramp(np.atleast_1d(table)[:entries], 0, 2**bits - 1)
    return table[np.clip(values - first, 0, len(table) - 1).astype(np.int32)]


def _through_window(values: np.ndarray, centre: float, width: float, function: str) -> np.ndarray:
    if function == "SIGMOID":
        return expit(4 * (values - centre) / width)
    if function != "LINEAR_EXACT" and width > 1:
        centre, width = centre - 0.5, width - 1
    return ramp(values, centre - width / 2, centre + width / 2)


def _first(value: Any) -> float | None:
    if isinstance(value, pydicom.multival.MultiValue):
        value = value[0] if value else None
    return None if value in (None, "") else float(value)


def _text(dataset: pydicom.Dataset, keyword: str) -> str:
    return str(dataset.get(keyword) or "").strip().upper()
