"""Sides, views and tomosynthesis, by the attributes of DICOM's PS3.3 and the makers' habits."""

import numpy as np
import pytest
from making import dicom, surveyed, texture
from pydicom import Dataset, dcmread, uid

from oncofed.data.checks.audit import audit
from oncofed.data.decoding.decode import decode
from oncofed.data.decoding.decoded import UnreadableError

VOLUME = {"SOPClassUID": uid.BreastTomosynthesisImageStorage}


def items(**attributes):
    item = Dataset()
    item.update(attributes)
    return [item]


def film(path, **tags):
    return dicom(path, texture(0).astype(np.uint16) * 16, **{"Modality": "MG"} | tags)


@pytest.mark.parametrize(
    "tags",
    [
        {"SharedFunctionalGroupsSequence": items(FrameAnatomySequence=items(FrameLaterality="R"))},
        {
            "PerFrameFunctionalGroupsSequence": items(
                FrameAnatomySequence=items(FrameLaterality="R")
            )
        },
        {"FrameLaterality": "R"},
        {"ImageLaterality": "U", "Laterality": "R"},
        {"ImageLaterality": "R", "SeriesDescription": "L CC"},
        {
            "AnatomicRegionSequence": items(
                AnatomicRegionModifierSequence=items(CodeMeaning="Right")
            )
        },
        {"BodyPartExamined": "RIGHT BREAST"},
        {"SeriesDescription": "RCC C-View"},
    ],
)
def test_the_side_is_read_wherever_it_is_stated(tmp_path, tags):
    assert decode(film(tmp_path / "a.dcm", ViewPosition="CC", **tags)).position == "R CC"


def test_the_direction_of_the_rows_is_no_side(tmp_path):
    assert decode(film(tmp_path / "a.dcm", PatientOrientation=["A", "R"])).position == ""


def test_a_table_that_contradicts_the_header_is_told_of(tmp_path):
    film(tmp_path / "a.dcm", ImageLaterality="L")
    (tmp_path / "t.csv").write_text("path,label,laterality\na.dcm,benign,R")
    assert "opposite sides for 1 film" in "".join(audit(surveyed(tmp_path / "t.csv")))


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageType": ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "NONE"], "Modality": "CT"},
        {"ImageType": ["ORIGINAL", "PRIMARY", "TOMO_PROJ"]},
        {"ImageType": ["DERIVED", "PRIMARY", "VOLUME", "NONE"]} | VOLUME,
        {"SOPClassUID": uid.CTImageStorage},
        {"SOPClassUID": uid.BreastProjectionXRayImageStorageForPresentation},
        {"SeriesDescription": "L MLO Tomosynthesis Reconstruction"},
        VOLUME,
        {"ImageType": ["ORIGINAL", "PRIMARY", "TOMO_SCAN"]},
        {"SeriesDescription": "R CC Breast Tomosynthesis Image"},
        {"SeriesDescription": "ROUTINE3D_VOL_LCC"},
        {"SeriesDescription": "L-CC DBT"},
    ],
)
def test_one_frame_of_a_tomosynthesis_is_refused(tmp_path, tags):
    with pytest.raises(UnreadableError, match=r"tomosynthesis.*2D"):
        decode(film(tmp_path / "a.dcm", **tags))


def test_a_capture_with_private_slices_is_refused(tmp_path):
    path = film(tmp_path / "a.dcm", SOPClassUID=uid.SecondaryCaptureImageStorage)
    decode(path)
    held = dcmread(path)
    held.private_block(0x7E01, "HOLOGIC, Inc.", create=True).add_new(0x12, "OB", bytes(64))
    held.save_as(path)
    with pytest.raises(UnreadableError, match="tomosynthesis"):
        decode(path)


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageType": ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"]} | VOLUME,
        {"ImageType": ["DERIVED", "PRIMARY", "TOMO_2D"]},
        {"ImageType": ["DERIVED", "PRIMARY", "TOMOSYNTHESIS"], "SeriesDescription": "R CC C-View"},
        {"ImageType": ["DERIVED", "PRIMARY", "VOLUME"], "SeriesDescription": "V-Preview"},
        {"ImageType": ["ORIGINAL", "PRIMARY", "VOLUME"], "Modality": "CT"},
        {"SeriesDescription": "L CC Tomosynthesis Combo"},
        {"SeriesDescription": "R CC Tomosynthesis C-View"} | VOLUME,
        {"SeriesDescription": "DBT INSIGHT 2D"},
        {"SeriesDescription": "ROUTINE3D_V-Preview_LCC"},
        {"SeriesDescription": "L CC 2D+3D"},
    ],
)
def test_synthetic_views_and_other_scans_stay_usable(tmp_path, tags):
    assert decode(film(tmp_path / "a.dcm", **tags)).pixels.std() > 5
