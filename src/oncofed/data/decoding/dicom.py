"""Reads a DICOM file: whether it is one finished picture, its stored values, and whose it is."""

import io
import warnings
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels import pixel_array

from oncofed.data.decoding.decoded import (
    MOST_PIXELS,
    WHOLE_SLIDE,
    BagError,
    Decoded,
    NotAnImageError,
    NotAScanError,
    UnreadableError,
    check_size,
)
from oncofed.data.decoding.dicom_breast import is_of_tomosynthesis, position_of
from oncofed.data.decoding.dicom_codecs import PLUGIN
from oncofed.data.decoding.dicom_display import displayed, text_of

_COMPUTED_CLASSES = ("Segmentation", "Parametric Map", "RT Dose")  # in the name of a SOP class


def decode_dicom(path: Path) -> Decoded:
    _check_inflated_size(path)
    dataset = pydicom.dcmread(path, force=True, defer_size="1 MB")
    _check_header(dataset)
    pixels = displayed(_stored_values(dataset), dataset)
    patient, study = (str(dataset.get(tag) or "") for tag in ("PatientID", "StudyInstanceUID"))
    return Decoded(pixels, "DICOM", patient or None, study or None, position_of(dataset))


def position_in_file(path: Path, *, is_dicom: bool) -> str:
    """Reads a side and view from the header alone. is_dicom: even if it lacks the preamble."""
    try:
        _check_inflated_size(path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # on harmless oddities of headers
            header = pydicom.dcmread(path, "1 MB", stop_before_pixels=True, force=is_dicom)
            return position_of(header)
    except Exception:  # it is no DICOM file, or decoding it will name the damage
        return ""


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
    sop_class = uid.UID(str(dataset.get("SOPClassUID") or ""))
    if (
        any(word in sop_class.name for word in _COMPUTED_CLASSES)
        or text_of(dataset, "Modality") == "SEG"
    ):
        raise NotAScanError("it is a segmentation or a computed map, not a scan. Leave it out.")
    if "FloatPixelData" in dataset or "DoubleFloatPixelData" in dataset:
        raise UnreadableError("its pixels are floats, as in a computed map. Export it as integers.")
    if "Rows" not in dataset or "PixelData" not in dataset:
        if "Rows" not in dataset and sop_class.keyword and "Image" not in sop_class.name:
            raise NotAnImageError(f"it is a DICOM object without pixels ({sop_class.name}).")
        raise UnreadableError("it has no pixel data, and may be cut short. Export it again.")
    if sop_class == uid.VLWholeSlideMicroscopyImageStorage:
        raise BagError(WHOLE_SLIDE)
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise UnreadableError(
            f"it holds {frames} frames, as tomosynthesis does. "
            "Export the 2D or synthetic 2D view instead."
        )
    if is_of_tomosynthesis(dataset):
        raise UnreadableError(
            "it is part of a tomosynthesis (a slice, a projection or a capture that holds them), "
            "and no 2D mammogram. Leave it out, and use the exam's 2D or synthetic 2D view."
        )
    if text_of(dataset, "PresentationIntentType") == "FOR PROCESSING" or (
        sop_class == uid.DigitalMammographyXRayImageStorageForProcessing
    ):
        raise UnreadableError(
            "it is raw detector data (FOR PROCESSING). Export the FOR PRESENTATION image instead."
        )
    check_size(dataset.Columns, dataset.Rows)


def _stored_values(dataset: pydicom.Dataset) -> np.ndarray:
    meta = dataset.file_meta
    if "TransferSyntaxUID" not in meta:
        implicit, _ = dataset.original_encoding
        meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
    syntax = meta.TransferSyntaxUID
    if syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit):
        return _from_12_bit_jpeg(dataset) if dataset.BitsStored > 8 else _from_jpeg(dataset)
    if syntax == uid.RLELossless:
        return pixel_array(dataset, decoding_plugin="pydicom")
    return _decompressed(dataset, syntax) if syntax.is_compressed else pixel_array(dataset)


def _from_12_bit_jpeg(dataset: pydicom.Dataset) -> np.ndarray:
    """Decodes 12-bit lossy JPEG into the size that the header states, which has been checked."""
    stream = next(generate_frames(dataset.PixelData, number_of_frames=1))
    if b"\xff\xd9" not in stream[-16:]:  # the decoder would fill the rest with grey
        raise ValueError("its JPEG data is cut short")
    shape = (dataset.Rows, dataset.Columns) + (3,) * (dataset.get("SamplesPerPixel") == 3)
    values = imagecodecs.jpeg8_decode(stream, out=np.empty(shape, np.uint16))
    if dataset.get("PixelRepresentation"):
        unused = 16 - dataset.BitsStored
        return (values << unused).view(np.int16) >> unused
    return values


def _from_jpeg(dataset: pydicom.Dataset) -> np.ndarray:
    """Decodes lossy JPEG. Many files that are tagged RGB hold YCbCr.

    Only YCbCr is stored with a subsampling, or a quantisation, that differs between channels.
    """
    stream = next(generate_frames(dataset.PixelData, number_of_frames=1))
    with Image.open(io.BytesIO(stream), formats=["JPEG"]) as image:
        check_size(*image.size)
        channels = image.layer  # type: ignore[attr-defined]
        codings = {tuple(channel[1:]) for channel in channels}
        is_mistagged = text_of(dataset, "PhotometricInterpretation") == "RGB" and len(codings) > 1
        says_rgb = bytes(channel[0] for channel in channels) == b"RGB"  # which pydicom trips on
        if is_mistagged or says_rgb:
            return np.asarray(image)
    return pixel_array(dataset, decoding_plugin="pillow")


def _decompressed(dataset: pydicom.Dataset, syntax: uid.UID) -> np.ndarray:
    try:
        return pixel_array(dataset, decoding_plugin=PLUGIN)
    except RuntimeError as error:  # pydicom's, for any codec's error or an unknown syntax
        raise UnreadableError(
            f"its pixels ({syntax.name}) are damaged or cannot be decoded. Export it uncompressed."
        ) from error
