import cv2
import numpy as np
import pytest
from making import dicom, pictures, save, surveyed, texture
from pydicom import uid

from oncofed.data.checks.audit import audit

MASK = cv2.circle(np.zeros((40, 40), np.uint8), (15, 20), 8, 255, -1)
OVERLAY = cv2.circle(np.dstack([texture(0)] * 3), (15, 20), 8, (255, 0, 0), 1)
CELLS = np.kron(np.arange(25, dtype=np.uint8).reshape(5, 5) * 9, np.ones((8, 8), np.uint8))
SCANS = ["benign/case (1).png", "malignant/case (2).png", "malignant/segment 3.png"]


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("benign/case (1)_mask_1.png", MASK),
        ("benign/case (1)_mask.png", 0 * MASK),
        ("benign/lost_mask.png", 0 * MASK),
        ("benign/0001.png", MASK // 255),
        ("benign/tumour.jpg", MASK),
        ("benign/case (1)-Overlay.png", OVERLAY),
        ("benign/GT_case (1).png", OVERLAY),
        ("benign/annotated/case (1).png", OVERLAY),
        ("benign/overlay_images/case (1).png", OVERLAY),
        ("benign/case (1)_tumor.png", 0 * MASK),
        ("benign/case (1)_tumor.png", np.dstack([MASK] * 4)),
        ("benign/case (1)_cells.png", CELLS),
        ("benign/mask_7.jpg", np.dstack([MASK, 0 * MASK, 0 * MASK])),
        ("masks/case (1).png", MASK),
        ("masks/other.png", MASK),
    ],
)
def test_a_mask_or_overlay_is_left_out_and_named(tmp_path, name, pixels):
    scans = pictures(tmp_path, *SCANS)
    save(tmp_path / name, pixels)
    found = surveyed(tmp_path)
    assert [image.path for image in found.images] == scans
    assert found.sources[0].not_scans == [tmp_path / name]
    assert "left out as masks" in audit(found)[0] and name.split("/")[-1] in audit(found)[0]


@pytest.mark.parametrize(
    "name", ["annotated/{}.png", "GT/{}.png", "s9_label_{}.png", "{}_left.png"]
)
def test_a_name_alone_costs_no_scan(tmp_path, name):
    pictures(tmp_path / "benign", *(form.format(n) for n in range(12) for form in ("{}.png", name)))
    found = surveyed(tmp_path)
    assert len(found.images) == 24 and not found.sources[0].not_scans


def test_a_picture_of_its_own_that_is_named_as_an_overlay_is_used_with_a_warning(tmp_path):
    pictures(tmp_path, "benign/1.png", "benign/2_overlay.png")
    found = surveyed(tmp_path)
    assert len(found.images) == 2 and "named like masks or overlays" in audit(found)[0]


def test_a_tables_bare_name_means_the_scan_and_not_its_mask(tmp_path):
    (scan,) = pictures(tmp_path, "images/b1.png")
    save(tmp_path / "masks/b1.png", MASK)
    (tmp_path / "t.csv").write_text("id,label\nb1,benign\n")
    assert [image.path for image in surveyed(tmp_path).images] == [scan]


@pytest.mark.parametrize("tags", [{"SOPClassUID": uid.SegmentationStorage}, {"Modality": "SEG"}])
def test_a_segmentation_is_left_out_even_if_a_table_lists_it(tmp_path, tags):
    pictures(tmp_path, "a.dcm")
    dicom(tmp_path / "b.dcm", texture(1), 8, NumberOfFrames=3, **tags)
    (tmp_path / "t.csv").write_text("path,label\na.dcm,benign\nb.dcm,benign\n")
    found = surveyed(tmp_path / "t.csv")
    assert len(found.images) == 1 and found.sources[0].not_scans == [tmp_path / "b.dcm"]


def test_data_that_holds_nothing_but_masks_is_used_with_a_warning(tmp_path):
    save(tmp_path / "benign/a.png", MASK)
    save(tmp_path / "malignant/b.png", MASK.T)
    found = surveyed(tmp_path)
    assert len(found.images) == 2 and "2 pictures come out like masks" in audit(found)[0]
