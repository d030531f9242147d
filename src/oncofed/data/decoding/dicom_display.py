"""Turns DICOM's stored values into display pixels (PS3.3 C.11).

The steps are padding, the modality LUT, the VOI LUT or window, and polarity.
"""

import math
from collections.abc import Iterator

import numpy as np
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut, apply_modality_lut
from scipy.special import expit

from oncofed.data.decoding.decoded import full_scale, ramp, to_bytes

_FUNCTIONAL_GROUPS = ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence")
_LEAST_TEXTURE = 256  # pixels that differ from their neighbour, for a window to be judged on


def displayed(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    if text_of(dataset, "PhotometricInterpretation") == "PALETTE COLOR":
        return to_bytes(_through_palette(stored, dataset))
    if stored.ndim == 3:
        return to_bytes(ramp(stored, 0, 2**dataset.BitsStored - 1))
    padding = _padding(stored, dataset)
    unit = _grey(stored, padding, dataset)
    if _is_inverted(dataset):
        unit = 1 - unit
    unit[padding] = 0
    return to_bytes(unit)


def _is_inverted(dataset: Dataset) -> bool:
    return (
        text_of(dataset, "PhotometricInterpretation") == "MONOCHROME1"
        or text_of(dataset, "PresentationLUTShape") == "INVERSE"
    )


def _through_palette(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    every_index = np.arange(np.iinfo(stored.dtype).max + 1).astype(stored.dtype)
    # Some palettes declare 16 bits and hold 8.
    is_16_bit = apply_color_lut(every_index, dataset).max() > 255
    return ramp(apply_color_lut(stored, dataset)[..., :3], 0, 65535 if is_16_bit else 255)


def _grey(stored: np.ndarray, padding: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Returns brightness from 0 to 1, by the first VOI LUT or window that shows anything."""
    values = _modality_values(stored, dataset)
    tissue = ~padding if padding.any() and not padding.all() else slice(None)
    low, high = values[tissue].min(), values[tissue].max()
    items = items_holding(dataset, "FrameVOILUTSequence")
    for item in items:
        for unit in _views(values, item, dataset):
            if low == high or (
                np.ptp(unit[tissue]) > 0.5 / 255 and not _is_washed_out(unit, values, dataset)
            ):
                return unit
    has_a_window = any(p.get("WindowWidth") is not None or p.get("VOILUTSequence") for p in items)
    if has_a_window or dataset.get("PixelRepresentation") or "ModalityLUTSequence" in dataset:
        return ramp(values, low, high)
    white, largest = 2**dataset.BitsStored - 1, stored.max(where=~padding, initial=0)
    if white > 4095 and largest <= white // 16:  # shallower data than its header says
        white = full_scale(largest)
    return ramp(values, *sorted(_modality_values(np.array([0, white]), dataset)))


def _is_washed_out(unit: np.ndarray, values: np.ndarray, dataset: Dataset) -> bool:
    """Says whether a view turns most of the image's texture white, or all of it black and white."""
    step = max(1, len(values) // 256)
    shown = unit[::step, 1:][values[::step, 1:] != values[::step, :-1]]
    if len(shown) < _LEAST_TEXTURE:
        return False
    is_white = shown <= 0 if _is_inverted(dataset) else shown >= 1
    return bool(is_white.mean() > 0.6 or ((shown > 0) & (shown < 1)).mean() < 0.01)


def items_holding(dataset: Dataset, macro: str) -> list[Dataset]:
    """Lists where a frame's attributes may be: in functional groups, then at the top level."""
    groups = [group for keyword in _FUNCTIONAL_GROUPS for group in dataset.get(keyword) or []]
    return [*(item for group in groups for item in group.get(macro) or []), dataset]


def _views(values: np.ndarray, item: Dataset, dataset: Dataset) -> Iterator[np.ndarray]:
    """Yields the image through each valid VOI LUT, and then through each valid window."""
    for lut in item.get("VOILUTSequence") or []:
        if len(_numbers(lut, "LUTDescriptor")) == 3 and lut.get("LUTData"):
            yield _through_table(values, lut, dataset)
    windows = zip(_numbers(item, "WindowCenter"), _numbers(item, "WindowWidth"), strict=False)
    for centre, width in windows:
        if centre is not None and width is not None and width > 0:
            yield _through_window(values, centre, width, text_of(item, "VOILUTFunction"))


def _padding(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    value, limit = dataset.get("PixelPaddingValue"), dataset.get("PixelPaddingRangeLimit")
    if not isinstance(value, int):
        return np.zeros(stored.shape, bool)
    ends = np.array([value, limit if isinstance(limit, int) else value])
    if stored.dtype.kind == "i":  # some writers store a negative value as unsigned
        ends = ends.astype(np.int16)
    return (stored >= ends.min()) & (stored <= ends.max())


def _modality_values(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    item = items_holding(dataset, "PixelValueTransformationSequence")[0]
    if any("LUTData" in table for table in dataset.get("ModalityLUTSequence") or []):
        return apply_modality_lut(stored, dataset).astype(np.float32)
    slope, intercept = (
        next(iter(_numbers(item, keyword)), None)
        for keyword in ("RescaleSlope", "RescaleIntercept")
    )
    return stored.astype(np.float32) * (slope or 1) + (intercept or 0)


def _through_table(values: np.ndarray, lut: Dataset, dataset: Dataset) -> np.ndarray:
    """Applies a VOI LUT. pydicom would wrap the index of an 8-bit one of over 256 entries."""
    entries, first, bits = lut.LUTDescriptor
    entries = entries % 2**16 or 2**16
    if first >= 2**15 and values.max() < first:  # a negative value, stored as unsigned
        first -= 2**16
    table = lut.LUTData
    if isinstance(table, bytes):
        order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
        table = np.frombuffer(table, np.uint8 if len(table) < 2 * entries else f"{order}u2")
    table, white = np.atleast_1d(table)[:entries], 2 ** min(bits, 16) - 1
    if not white // 4 < table.max() <= white:  # the depth that it declares is not its own
        white = full_scale(table.max())
    return ramp(table, 0, white)[np.clip(values - first, 0, len(table) - 1).astype(np.int32)]


def _through_window(values: np.ndarray, centre: float, width: float, function: str) -> np.ndarray:
    if function == "SIGMOID":
        return expit(4 * (values - centre) / width)
    if function != "LINEAR_EXACT" and width > 1:
        centre, width = centre - 0.5, width - 1
    return ramp(values, centre - width / 2, centre + width / 2)


def _numbers(dataset: Dataset, keyword: str) -> list[float | None]:
    """Returns an attribute's values, with None for any that is not a finite number."""

    def number(value: object) -> float | None:
        try:
            parsed = float(str(value).replace(",", "."))  # as a writer's locale may have it
        except ValueError:
            return None
        return parsed if math.isfinite(parsed) else None

    values = dataset.get(keyword)
    return list(map(number, values if isinstance(values, MultiValue | list) else [values]))


def text_of(dataset: Dataset, keyword: str) -> str:
    return str(dataset.get(keyword) or "").strip().upper()
