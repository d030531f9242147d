"""Reads a mammogram's side and view from its DICOM header, and whether it is tomosynthesis."""

import re
from collections.abc import Iterator

from pydicom import Dataset, uid

from oncofed.data.columns.breasts import position_in
from oncofed.data.decoding.dicom_display import items_holding, text_of

_DESCRIPTIONS = ("SeriesDescription", "ProtocolName", "AcquisitionDeviceProcessingDescription")
_CLASSES_OF_TOMOSYNTHESIS = (
    uid.BreastTomosynthesisImageStorage,
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
)
# The makers' names for a 2D view that is computed from the slices.
_SYNTHETIC = re.compile(r"SYNTH(ETI|ESIZ|ESIS[E])|\b[CSV][- ]?(PRE)?VIEW|(INSIGHT|INTELLIGENT).?2D")
_OF_A_VOLUME = re.compile(r"(\bTOMO(SYNTHESIS)?|\bDBT|3D) (RECON|PROJ|SLICE|SLAB|PLANE|VOL)")
# These also stand in the name of an exam that has a 2D view beside the slices.
_OF_AN_EXAM = re.compile(r"\b(TOMO(SYNTHESIS)?|DBT)\b|3D\b")
_WITH_2D = re.compile("COMBO|2D")
_HOLOGIC_GROUP = 0x7E01


def position_of(dataset: Dataset) -> str:
    """Returns the side and view, such as "L CC". Coded attributes come before free text."""
    anatomy = items_holding(dataset, "FrameAnatomySequence")
    coded = [text_of(dataset, "ImageLaterality")]
    coded += [text_of(item, "FrameLaterality") for item in anatomy]
    coded += [text_of(dataset, "Laterality")]
    coded += [meaning for item in anatomy for meaning in _anatomy_in(item)]
    # CBIS-DDSM has its side in the first of these, and its view in the second.
    texts = (text_of(dataset, k) for k in ("BodyPartExamined", "PatientOrientation"))
    free = [position_in(text, needs_view=True) for text in texts]
    free += [position_in(text_of(dataset, k), needs_view=True) for k in _DESCRIPTIONS]
    free *= text_of(dataset, "Modality") == "MG"
    sides = [position_in(text)[0] for text in coded] + [side for side, _ in free]
    views = [text_of(dataset, "ViewPosition"), *_meanings(dataset, "ViewCodeSequence")]
    views += [view for _, view in free]
    return f"{next(filter(None, sides), '')[:1].upper()} {next(filter(None, views), '')}".strip()


def _anatomy_in(anatomy: Dataset) -> Iterator[str]:
    for part in ("AnatomicRegion", "PrimaryAnatomicStructure"):
        yield from _meanings(anatomy, f"{part}Sequence")
        for item in anatomy.get(f"{part}Sequence") or ():
            yield from _meanings(item, f"{part}ModifierSequence")


def _meanings(dataset: Dataset, keyword: str) -> list[str]:
    return [text_of(item, "CodeMeaning") for item in dataset.get(keyword) or ()]


def is_of_tomosynthesis(dataset: Dataset) -> bool:
    """Says whether a frame is a slice, a projection or a capture of them, and not a 2D view."""
    frames = items_holding(dataset, "XRay3DFrameTypeSequence")
    type_texts = [text_of(dataset, "ImageType"), *(text_of(frame, "FrameType") for frame in frames)]
    types = set(re.findall(r"\w+", " ".join(type_texts)))
    series, sop_class = (
        text_of(dataset, "SeriesDescription").replace("_", " "),
        dataset.get("SOPClassUID"),
    )
    if any(word.endswith("2D") for word in types) or _SYNTHETIC.search(series):
        return False
    is_mammogram = text_of(dataset, "Modality") == "MG"
    is_described = _OF_A_VOLUME.search(series) or (
        _OF_AN_EXAM.search(series) and not _WITH_2D.search(series)
    )
    return bool(
        types & {"TOMOSYNTHESIS", "TOMO_PROJ", "TOMO_SCAN"}
        or sop_class in _CLASSES_OF_TOMOSYNTHESIS
        or (is_mammogram and types & {"TOMO", "VOLUME", "PROJECTION", "DBT"})
        or (is_mammogram and (sop_class == uid.CTImageStorage or is_described))
        or (sop_class == uid.SecondaryCaptureImageStorage and _holds_private_slices(dataset))
    )


def _holds_private_slices(dataset: Dataset) -> bool:
    """Says whether it is a Hologic capture, which keeps its volume in private elements."""
    return any("HOLOGIC" in name.upper() for name in dataset.private_creators(_HOLOGIC_GROUP))
