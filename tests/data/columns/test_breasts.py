from pathlib import Path

import pytest
from making import dicom, surveyed, texture

from oncofed.data.columns.breasts import Film, breasts_in
from oncofed.data.columns.cells import cells_in
from oncofed.data.columns.units import units_of


@pytest.mark.parametrize(
    ("path", "cells", "tags", "expected"),
    [
        ("00001_LEFT_CC.jpg", {}, "", ("left", "CC")),
        ("20586908_6c613a14b80a8591_MG_R_ML_ANON.png", {}, "", ("right", "ML")),
        ("p7/RMLO.dcm", {}, "", ("right", "MLO")),
        ("Mass-Training_P_00001_LEFT_MLO/1.2/1.3/1-1.dcm", {}, "", ("left", "MLO")),
        ("scan_r_2.png", {}, "", ("", "")),
        ("left and right/1.png", {}, "", ("", "")),
        ("1_LEFT_CC.png", {"Laterality": "R"}, "L MLO", ("right", "MLO")),
        ("1.png", {"left or right breast": "LEFT", "image view": "CC"}, "", ("left", "CC")),
        ("1.dcm", {}, "R MEDIO-LATERAL OBLIQUE", ("right", "MLO")),
    ],
)
def test_the_table_comes_first_then_the_tags_and_then_the_name(path, cells, tags, expected):
    found = Film.of("p", None, Path(path), cells, tags)
    assert (found.side, found.view) == expected


def test_exams_are_parted_only_where_a_view_comes_twice():
    one_exam = [Film("a", study, "left", view) for study, view in ("1C", "2M")]
    two_exams = [Film("b", study, "left", view) for study, view in ("1C", "1M", "2C", "2M")]
    assert breasts_in([*one_exam, *two_exams, Film(None, None, "left", "C")]) == [
        *["left"] * 2,
        *["left, exam 1"] * 2,
        *["left, exam 2"] * 2,
        "",
    ]


def test_dicom_tags_alone_give_breasts_and_views(tmp_path):
    for number, (side, view) in enumerate([("L", "CC"), ("R", "CC"), ("L", "MLO"), ("R", "MLO")]):
        tags = {"PatientID": "p", "ImageLaterality": side, "ViewPosition": view}
        dicom(tmp_path / f"benign/{number}.dcm", texture(number), bits=8, **tags)
    images = surveyed(tmp_path).images
    assert units_of(images, ["breast"]).rows == [[0, 2], [1, 3]]
    assert cells_in(images, "view", "--subgroup")[0] == ["CC", "CC", "MLO", "MLO"]
