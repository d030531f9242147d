"""Boxes in every unit and spelling, and on mirrored copies, against where they were drawn."""

import json
from dataclasses import astuple

import numpy as np
import pytest
from films import HEIGHT, WIDTH, film
from making import in_this_process, save, surveyed, texture

from oncofed import OncofedError
from oncofed.data.boxes.formats import read_box_file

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
        ("x,y,w,h,resized_width,resized_height", "35,280,70,140,280,560"),
        ("xmin,ymin,xmax,ymax,w,h", "35,280,105,420,280,560"),
        ("xmin,ymin,xmax,ymax,width,height", "50,400,150,600,100,200"),
        ("xmin,ymin,xmax,ymax,lesion_width,lesion_height", "50,400,150,600,7,14"),
        ("x,y,w,h,format", "100,500,100,200,cxcywh"),
        ("x,y,w,h,coord_unit", "12.5,50,25,25,percent"),
        ("x,y,w,h,orig_w,orig_h,image_width,image_height", "25,200,50,100,200,400,200,400"),
        ("x,y,w,h,format,scale,tumor_size,shape,file_size", "50,400,100,200,PNG,1,12,oval,9000"),
        ("xmin,ymin,xmax,ymax", '"0,125","0,5","0,375","0,75"'),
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
        ("x,y,w,h,image_size", "35,280,70,140,280x560", '"image_size".*image_width'),
        ("x,y,w,h,scale", "35,280,70,140,0.7", '"scale"'),
        ("x,y,w,h,image_width", "35,280,70,140,280", '"image_width"'),
        ("x,y,w,h,displayWidth,displayHeight", "35,280,70,140,280,560", '"displayWidth"'),
        ("x,y,w,h,coord_unit", "35,280,70,140,mm", 'its unit is "mm"'),
        ("x,y,w,h,bbox_format", "35,280,70,340,xyxy", '"bbox_format"'),
        ("x,y,w,h,orig_w,orig_h,img_w,img_h", "35,280,70,140,800,1600,280,560", "two sizes"),
        ("x,y,w,h", '"110,125",400,100,200', 'the comma in "110,125"'),
    ],
)
def test_an_ambiguous_table_is_refused(data, header, row, said):
    with pytest.raises(OncofedError, match=said):
        surveyed(data, boxes=table(data, header, row))


def test_decimal_commas_and_rows_of_zeros_are_read(tmp_path):
    (path := tmp_path / "b.csv").write_text("path;x;y;w;h\na;410,125;2,5;10;20\nb;0;0;0;0")
    file = read_box_file(path)
    assert [lesion.corners for lesion in file.lesions] == [(410.125, 2.5, 420.125, 22.5)]
    assert not file.problems


def test_every_shape_of_label_studio_is_a_box_or_a_problem(tmp_path):
    results = [
        {"type": "polygonlabels", "value": {"points": [[10, 40], [30, 20], [20, 60]]}},
        {"type": "ellipselabels", "value": {"x": 20, "y": 40, "radiusX": 10, "radiusY": 20}},
        {"type": "brushlabels", "value": {"rle": [0]}},
    ]
    task = {"data": {"image": "a.png"}, "annotations": [{"result": results}]}
    (path := tmp_path / "ls.json").write_text(json.dumps([task]))
    file = read_box_file(path)
    assert [lesion.corners for lesion in file.lesions] == [(10, 20, 30, 60)] * 2
    assert "brush" in file.problems[0].cause


@pytest.mark.parametrize("kind", ["0.0", "1.000000000000000000e+00"])
def test_a_yolo_class_may_be_written_as_a_float(tmp_path, kind):
    (tmp_path / "a.txt").write_text(f"{kind} 2.5e-01 0.625 0.25 0.25")
    assert [lesion.corners for lesion in read_box_file(tmp_path).lesions] == [BOX]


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
