"""Boxes in every unit and spelling, and on mirrored copies, against where they were drawn."""

import json
from dataclasses import astuple

import numpy as np
import pytest
from films import HEIGHT, WIDTH, film
from making import in_this_process, save, surveyed, texture

from oncofed import OncofedError

BOX = (0.125, 0.5, 0.375, 0.75)  # of a picture of 400 × 800


@pytest.fixture
def data(tmp_path):
    for number in range(3):
        save(tmp_path / f"data/benign/{number}.png", texture(number, 800)[:, :400])
    return tmp_path / "data"


def table(data, header, row):
    rows = [f"path,{header}", *(f"{number}.png,{row}" for number in range(3)), "Total,3,,,"]
    (path := data.parent / "boxes.csv").write_text("\n".join(rows))
    return path


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("x,y,width,height,original_width,original_height", "12.5,50,25,25,400,800"),
        ("x,y,width,height,original_width,original_height", "500,4000,1000,2000,4000,8000"),
        ("x,y,w,h,img_w,img_h", "25,200,50,100,200,400"),
        ("width,height,xmin,ymin,xmax,ymax", "800,1600,100,800,300,1200"),
        ("bbox_x,bbox_y,bbox_width,bbox_height,width,height", "25,200,50,100,200,400"),
        ("x (%),y (%),width (%),height (%)", "12.5,50,25,25"),
        ("x_pct,y_pct,w_pct,h_pct", "12.5,50,25,25"),
        ("x,y,width,height", "12.5%,50%,25 %,25%"),
        ("x,y,width,height,unit", "12.5,50,25,25,Percent"),
        ("xmin,ymin,xmax,ymax", "0.125,0.5,0.375,0.75"),
        ("x_center,y_center,width,height", "0.25,0.625,0.25,0.25"),
        ("cx,cy,w,h", "100,500,100,200"),
        ("left,top,width,height", "0.125,0.5,0.25,0.25"),
        ("x0,y0,x1,y1", "50,400,150,600"),
    ],
)
def test_a_box_lands_in_one_place_however_it_is_written(data, header, row):
    found = surveyed(data, boxes=table(data, header, row))
    assert [list(map(astuple, image.boxes)) for image in found.images] == [[BOX]] * 3


@pytest.mark.parametrize(
    ("header", "row", "said"),
    [
        ("x,y,width,height", "12.5,50,25,25", "reaches past 100.*column `unit`"),
        ("x,y,width,height", "0.25,0.6,0.25,0.25", "centre.*x_center"),
        ("x,y,w,h,width,height", "50,400,100,200,4000,8000", "shrunk already"),
        ("x,y,width,height,unit", "12,50,25,25,mm", 'row 2: its unit is "mm"'),
        ("x,y,width,height,rotation", "120,50,25,25,30", "row 2: the box is rotated"),
    ],
)
def test_an_ambiguous_table_is_refused(data, header, row, said):
    with pytest.raises(OncofedError, match=said):
        surveyed(data, boxes=table(data, header, row))


def test_a_stated_unit_settles_it(data):
    found = surveyed(data, boxes=table(data, "x,y,width,height,unit", "40,40,40,40,px"))
    assert astuple(found.images[0].boxes[0]) == (0.1, 0.05, 0.2, 0.1)


@pytest.mark.parametrize("tool", ["ls.json", "voc/1.xml", "yolo/1.txt"])
def test_a_labelling_tools_export_is_read_as_it_is(data, tool):
    value = {"x": 12.5, "y": 50, "width": 25, "height": 25, "rotation": 0}
    results = [{"type": "rectanglelabels", "value": value}, {"type": "choices", "value": {}}]
    task = {
        "data": {"image": "/data/upload/3/0a1b2c3d-1.png"},
        "annotations": [{"result": results}],
    }
    exports = {
        "ls.json": json.dumps([task]),
        "voc/1.xml": "<annotation><size><width>80</width><height>160</height></size><object>"
        "<bndbox><xmin>10</xmin><ymin>80</ymin><xmax>30</xmax><ymax>120</ymax></bndbox>"
        "</object></annotation>",
        "yolo/1.txt": "0 0.25 0.625 0.25 0.25\n",
    }
    (path := data.parent / tool).parent.mkdir(exist_ok=True)
    path.write_text(exports[tool])
    (path.parent / "classes.txt").write_text("mass")
    found = surveyed(data, boxes=data.parent / tool.partition("/")[0])
    assert [list(map(astuple, image.boxes)) for image in found.images] == [[], [BOX], []]


@pytest.mark.parametrize("crop_breast", [True, False])
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (None, None),
        ("RIGHT", "8 of 8 boxes on films with the chest wall at the right would lie"),
        ("LEFT RIGHT", "16 of 16 boxes would lie on brighter tissue if mirrored left to right"),
        ("upside down", "mirrored top to bottom"),
    ],
)
def test_mirrored_boxes_are_told_of(tmp_path, caplog, fault, said, crop_breast):
    rows = ["path,x,y,width,height"]
    for number in range(16):
        side = ("LEFT", "RIGHT")[number % 2]
        pixels, (x, y, width, height) = film(number, side, False)
        pixels = np.pad(pixels, ((0, 30), (0, 0)))  # so that no mass lies on the middle line
        x = WIDTH - x - width if side in (fault or "") else x
        y = HEIGHT + 30 - y - height if fault == "upside down" else y
        save(tmp_path / f"data/benign/{number}.png", pixels)
        rows.append(f"{number}.png,{x},{y},{width},{height}")
    (tmp_path / "b.csv").write_text("\n".join(rows))
    in_this_process("inspect", tmp_path / "data", boxes=tmp_path / "b.csv", crop_breast=crop_breast)
    assert said in caplog.text if said else "mirrored" not in caplog.text
