"""Every format of boxes, from its file to the pixels that a model sees."""

import json
import shutil

import numpy as np
import PIL.Image
import pytest
from films import HEIGHT, WIDTH, film, screening_unit
from hypothesis import given
from hypothesis import strategies as st
from making import dicom, in_this_process, pictures, save, surveyed, texture

from oncofed import OncofedError
from oncofed.data.examples import DomainShift, Examples
from oncofed.data.images.breast import Window
from oncofed.data.images.cache import Cache
from oncofed.data.images.distort import EFFECTS
from oncofed.data.images.pixels import prepared
from oncofed.data.records import Box
from oncofed.data.settings import Preparation
from oncofed.data.splits.plans import Distortion

EXPECTED = {"1.png": [(4, 8, 14, 28), (20, 2, 30, 7)], "2.png": [(0, 30, 12, 40)], "3.png": []}
ROWS = [(name, box) for name, boxes in EXPECTED.items() for box in boxes]


@pytest.fixture
def data(tmp_path):
    pictures(tmp_path / "data", "benign/1.png", "malignant/2.png", "benign/3.png")
    return tmp_path / "data"


def boxes_in(found):
    return {
        i.path.name: [
            tuple(
                round(share * side)
                for share, side in zip(
                    (b.left, b.top, b.right, b.bottom),
                    (i.info.width, i.info.height) * 2,
                    strict=True,
                )
            )
            for b in i.boxes
        ]
        for i in found.images
    }


def written(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("path,x,y,width,height", "{name},{x},{y},{w},{h}"),
        ("Height;Width;Y;X;File name", "{h},0;{w};{y};{x};{stem}"),
        ("path,x,y,w,h,width,height", "{name},{x},{y},{w},{h},40,40"),
        ("filename,width,height,xmin,ymin,xmax,ymax", "{name},40,40,{x},{y},{right},{bottom}"),
    ],
)
def test_a_table_gives_its_boxes_however_it_is_laid_out(data, tmp_path, header, row):
    lines = [
        row.format(name=name, stem=name[0], x=x, y=y, w=r - x, h=b - y, right=r, bottom=b)
        for name, (x, y, r, b) in ROWS
    ]
    table = written(tmp_path / "boxes.csv", "\n".join([header, *lines, *lines[:1]]))
    assert boxes_in(surveyed(data, boxes=table)) == EXPECTED


def test_coco_boxes_are_scaled_from_the_size_that_they_were_drawn_on(data, tmp_path):
    coco = {
        "images": [{"id": n, "file_name": n, "width": 80, "height": 80} for n in EXPECTED],
        "annotations": [
            {"image_id": name, "bbox": [2 * x, 2 * y, 2 * (r - x), 2 * (b - y)], "category_id": 1}
            for name, (x, y, r, b) in ROWS
        ],
    }
    path = written(tmp_path / "coco.json", json.dumps(coco))
    assert boxes_in(surveyed(data, boxes=path)) == EXPECTED


@pytest.mark.parametrize(
    ("place", "ink", "paper"),
    [
        ("masks/{stem}.png", 255, 0),
        ("drawn/{stem}.png", 1, 0),
        ("masks/{stem}_2_mask.png", 30, 0),
        ("masks/{stem}_mask.jpg", 255, 0),
        ("data/masks/{stem}.png", 0, 255),
        ("data/{kind}/{stem}_mask.png", 255, 0),
    ],
)
def test_each_region_of_a_mask_is_a_box(data, tmp_path, place, ink, paper):
    for name, boxes in EXPECTED.items():
        mask = np.full((40, 40), paper, np.uint8)
        for x, y, right, bottom in boxes:
            mask[y:bottom, x:right] = ink
        mask[2:7, 20:30] //= ink if ink == 30 else 1  # a label map, with values far apart
        kind = "malignant" if name == "2.png" else "benign"
        save(tmp_path / place.format(stem=name[0], kind=kind), mask, quality=95)
    folder = tmp_path / place.partition("/{")[0]
    assert boxes_in(surveyed(data, boxes=folder)) == EXPECTED


def test_mias_circles_are_measured_from_the_bottom(tmp_path):
    for number in (1, 3, 5):
        save(tmp_path / f"mdb00{number}.pgm", texture(number, 256))
    rows = "mdb001 G CIRC B 400 200 40", "mdb003 D NORM", "mdb005 D CALC M *NOTE 3*"
    info = written(tmp_path / "Info.txt", "\n".join([*rows, "mdb007 F CIRC B 477 133 30"]))
    found = surveyed(tmp_path, boxes=info)
    assert boxes_in(found) == {
        "mdb001.pgm": [(90, 196, 110, 216)],
        "mdb003.pgm": [],
        "mdb005.pgm": [],
    }
    assert found.notes == [
        "--boxes gives 1 box on 1 image. Left over, as DATA does not use their images: 1. "
        "Details: Info.txt."
    ]


def test_cbis_masks_are_told_from_the_crops_beside_them(tmp_path):
    lines = ["patient_id,pathology,image file path,cropped image file path,ROI mask file path"]
    for number, (x, y, right, bottom) in enumerate(EXPECTED["1.png"], start=1):
        case, mask = f"Mass-Training_P_0000{number}_LEFT_CC", np.zeros((40, 40), np.uint8)
        mask[y:bottom, x:right] = 255
        dicom(tmp_path / case / f"s/f/{number}.dcm", texture(number), bits=8)
        dicom(tmp_path / f"{case}_1/s/r/1-{number}.dcm", mask, bits=8)
        dicom(tmp_path / f"{case}_1/s/r/1-{3 - number}.dcm", texture(9 + number), bits=8)
        lesion = f"{case}_1/1.2/1.{number}.9/00000"
        lines.append(f"P_{number},BENIGN,{case}/1.1/1.{number}.8/0.dcm,{lesion}0.dcm,{lesion}1.dcm")
    table = written(tmp_path / "mass_case_description_train_set.csv", "\n".join(lines))
    first, second = EXPECTED["1.png"]
    assert boxes_in(surveyed(tmp_path, boxes=table)) == {"1.dcm": [first], "2.dcm": [second]}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("9.png,1,1,5,5", 'no image of DATA is called "9.png"'),
        ("2.png,1,1,five,5", "not four numbers"),
        ("2.png,0.1,0.1,0.2,0.2", "less than a pixel"),
        ("2.png,300,1,5,5", "beyond 2.png, which is 40 × 40"),
        ("2.png,1,5,1,5,5,5", "more cells than the header"),
    ],
)
def test_an_unusable_box_stops_a_run_unless_it_is_to_be_skipped(data, tmp_path, row, cause):
    table = written(tmp_path / "b.csv", f"path,x,y,width,height\n1.png,1,1,5,5\n{row}\n3.png,,,,")
    with pytest.raises(OncofedError, match=f"row 3: .*{cause}"):
        surveyed(data, boxes=table)
    found = surveyed(data, boxes=table, skip_unreadable=True)
    assert len(found.unusable) == 1 and sum(len(image.boxes) for image in found.images) == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("b.csv", "path,label\n1.png,0", "holds no boxes"),
        ("b.csv", "path,x,y,width,height\n", "No box in"),
        ("b.csv", "path,x,y,width,height,x\n1.png,1,1,5,5,9", "two columns"),
        ("b.json", '{"images": []}', "not a COCO file .annotations"),
        ("b.json", "[" * 5000, "not a COCO file"),
    ],
)
def test_a_file_without_boxes_is_refused(data, tmp_path, name, text, message):
    with pytest.raises(OncofedError, match=message):
        surveyed(data, boxes=written(tmp_path / name, text))


def test_boxes_of_an_excluded_class_are_no_fault(data, tmp_path):
    table = written(tmp_path / "b.csv", "path,x,y,width,height\n1.png,1,1,5,5\n2.png,1,1,5,5")
    assert "their images: 1." in surveyed(data, boxes=table, exclude="malignant").notes[0]


def test_a_table_serves_a_copy_of_its_images_but_not_their_namesakes(data, tmp_path):
    shutil.copytree(data, other := tmp_path / "other")
    save(other / "malignant/2.png", texture(99))
    rows = "benign/1.png,4,8,10,20", "malignant/2.png,1,1,5,5"
    table = written(other / "b.csv", "\n".join(["path,x,y,width,height", *rows]))
    found = boxes_in(surveyed(data, boxes=table))
    assert (found["1.png"], found["2.png"]) == ([(4, 8, 14, 28)], [])


def test_boxes_that_miss_the_breast_are_warned_of(tmp_path, caplog):
    labels, boxes = screening_unit(tmp_path, patients=2)
    beyond, on_air = "images/0-0_LEFT_CC.png,50,0,9,9", "images/0-1_LEFT_CC.png,74,25,9,9"
    written(boxes, "\n".join([boxes.read_text("utf-8"), beyond, on_air]))
    in_this_process("inspect", labels, boxes=boxes, crop_breast=True)
    assert "no tissue in 2 of 6 boxes." in caplog.text
    assert "Details: 0-0_LEFT_CC.png, 0-1_LEFT_CC.png." in caplog.text


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    labels, boxes = screening_unit(tmp_path_factory.mktemp("films"), patients=4)
    return [image for image in surveyed(labels, boxes=boxes).images if not image.label]


@pytest.mark.parametrize("effect", [None, *EFFECTS])
def test_boxes_follow_the_crop_the_mirror_and_every_distortion(films, effect):
    amount = {"rotate": 40, "shear": 25, "resize": 280, "crop": 0.7}.get(effect, 0.01)
    amount = (
        {} if effect in ("greyscale", "flip-horizontal", "flip-vertical") else {"amount": amount}
    )
    first = Distortion(kind="brightness", amount=0.01, chance=0.5)
    distortions = (first, Distortion(kind=effect, **amount)) if effect else ()
    view = prepared(Preparation(image_size="96x128", crop_breast=True))
    examples = Examples(films, {films[0].site: DomainShift(False, distortions)}, Cache(), view, 3)
    assert {"LEFT", "RIGHT"} == {image.path.stem.split("_")[1] for image in films}
    for index in range(len(examples)):
        mass, inside = examples.pixels([index])[0, ..., 0] > 185, examples.in_boxes(index)
        assert (mass & inside).sum() > 0.8 * (mass | inside).sum()


@given(*[st.floats(0.1, 0.9)] * 6, st.booleans())
def test_a_place_in_the_window_leads_back_to_the_file(left, top, width, height, x, y, mirrored):
    window = Window(left, top, -width if mirrored else width, height)
    seen = window.seen(Box(x, y, x, y))
    assert window.in_file(seen.left, seen.top) == pytest.approx((x, y))


def test_the_preview_draws_the_box_around_the_mass(tmp_path):
    pixels, box = film(0, "RIGHT", is_cancer=False)
    save(tmp_path / "data/benign/a.png", pixels)
    table = written(tmp_path / "b.csv", "path,x,y,width,height\na.png," + ",".join(map(str, box)))
    settings = {"crop_breast": True, "image_size": f"{WIDTH}x{HEIGHT}", "boxes": table}
    in_this_process("inspect", tmp_path / "data", preview=tmp_path / "shown", **settings)
    shown = np.array(PIL.Image.open(tmp_path / "shown/a.png")).astype(int)
    line, mass = np.argwhere(shown[..., 1] > shown[..., 0]), np.argwhere(shown[..., 0] > 200)
    np.testing.assert_allclose([line.min(0), line.max(0)], [mass.min(0), mass.max(0)], atol=2)
