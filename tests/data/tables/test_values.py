"""Every cell of every table is read one way."""

import unicodedata
from dataclasses import replace

import pytest
from making import labels_of, pictures, record, rows_of, surveyed

from oncofed import OncofedError
from oncofed.data.account import account_of, survey_warnings
from oncofed.data.boxes.formats import read_box_file
from oncofed.data.columns.covariates import Covariate, covariates_of, with_covariates
from oncofed.data.columns.subgroups import subgroup_indices, subgroups_of
from oncofed.data.tables.values import is_blank
from oncofed.report.table import Table

BLANKS = ["", "[Not Available]", "'--", "[Not Evaluated]", "not reported", "<NA>", "#VALUE!", "."]


def table(root, header, *rows):
    pictures(root, *(f"{n}.png" for n in range(len(rows))))
    lines = [f"path,{header}", *(f"{n}.png,{row}" for n, row in enumerate(rows))]
    (root / "labels.csv").write_text("\n".join(lines), "utf-8")
    return root / "labels.csv"


def with_cells(column, cells):
    return [
        replace(record(n, n % 2, n, split="train"), cells={column: str(cell)})
        for n, cell in enumerate(cells)
    ]


def read(column, cells):
    images = with_cells(column, cells)
    (covariate,) = covariates_of(images, [column])
    images, warnings = with_covariates(images, [covariate])
    return covariate.categories, [image.covariates[0] for image in images], warnings


def test_answers_are_not_taken_for_blanks():
    assert all(map(is_blank, [*BLANKS, "N.A.", "\\N", "—", "[Discrepancy]", "Not_Applicable"]))
    assert not any(map(is_blank, ["none", "no", "0", "-1", "not cancer", "+", "N0", "[1]"]))


def test_rows_with_no_outcome_are_left_out_and_counted(tmp_path):
    found = surveyed(table(tmp_path, "label", "ER", "other", *BLANKS), positive="ER")
    assert {image.path.name: image.label for image in found.images} == {"0.png": 1, "1.png": 0}
    assert account_of(found, False).left_out == {"with no outcome": len(BLANKS)}
    assert any("outcome is blank for 8 images" in warning for warning in survey_warnings(found))


def test_a_word_for_a_blank_is_a_class_if_it_is_named_as_one(tmp_path):
    path = table(tmp_path, "label", "+", "-", "unknown")
    assert labels_of(path, positive="+") == {"0.png": 1, "1.png": 0}
    assert labels_of(path, classes="+,-,Unknown") == {"0.png": 0, "1.png": 1, "2.png": 2}
    with pytest.raises(OncofedError, match=r"row 3.*a class or a blank"):
        surveyed(path, classes="all")


def test_an_equivocal_result_is_not_taken_for_a_negative_one(tmp_path):
    path = table(tmp_path, "label", "Positive", "Negative", "Equivocal")
    with pytest.raises(OncofedError, match='row 4: "Equivocal"'):
        surveyed(path, positive="Positive")
    assert labels_of(path, negative=["Negative", "Equivocal"])["2.png"] == 0


def test_several_blanks_in_one_cell_are_a_blank():
    cells = ["Unknown/Not Reported", "[Not Available]|[Not Available]", "NA (not tested)", "TBD"]
    cells += ["Performed but Not Available", "Blank(s)", "Cannot be determined", "N/A / unknown"]
    assert all(map(is_blank, cells))
    assert not any(map(is_blank, ["-/-", "Positive|[Not Available]", "Borderline/Unknown"]))


@pytest.mark.parametrize(
    "labels",
    [
        *(("Positive", "Negative", third) for third in ("999", "-1", "Insufficient tissue")),
        *(("G3", "G1", third) for third in ("GX", "ND", "Equivocal (2+)")),
        ("1", "0", "9"),
    ],
)
def test_a_lone_positive_does_not_sweep_in_what_may_be_no_result(tmp_path, labels):
    path = table(tmp_path, "label", *labels)
    with pytest.raises(OncofedError, match=r"row 4: .* is not a known label"):
        surveyed(path, positive=labels[0])
    assert labels_of(path, positive=labels[0], exclude=labels[2]) == {"0.png": 1, "1.png": 0}


def test_the_classes_that_a_lone_positive_sweeps_in_are_named(tmp_path):
    rare = surveyed(table(tmp_path, "label", *"aaaaabbbbb", "999"), positive="a")
    assert '"999" (1), "b" (5)' in rare.warnings[0]
    common = surveyed(table(tmp_path, "label", *"abc"), positive="a")
    assert not common.warnings and '"b" (1), "c" (1)' in common.sources[0].notes[0]


def test_blank_patients_are_not_one_person(tmp_path):
    path = table(tmp_path, "label,patient", "0,[Not Available]", "1,[Not Available]")
    assert len({image.group for image in surveyed(path).images}) == 2


def test_a_few_numbers_stay_numbers_among_blanks():
    categories, values, _ = read("nodes", [0, 3, "'--", 1, "[Not Available]"])
    assert not categories and values == pytest.approx(
        [0, 3, float("nan"), 1, float("nan")], nan_ok=True
    )


def test_thousands_are_read_where_they_are_beyond_doubt(tmp_path):
    cells = ["1,200.5", "1.200,5", "1\u00a0200,5", "1.200.000", "0.125"]
    assert read("size", cells)[1] == [1200.5, 1200.5, 1200.5, 1_200_000, 0.125]
    assert read("size", ["1.200", "2.5"])[1] == [1.2, 2.5]
    with pytest.raises(OncofedError, match=r'"1\.200", may have thousands'):
        read("size", ["1.200", "2,5"])
    (boxes := tmp_path / "boxes.csv").write_text("path;x;y;w;h\na.png;1.200;2,5;3;4")
    assert "may have thousands" in read_box_file(boxes).problems[0].cause


def test_masked_ages_are_taken_at_their_bounds_and_that_is_said():
    masked = [">89", "<18", "90+", "≥ 90", "90 or older", "under 20"]
    _, values, (warning,) = read("Age", [50, 60, *masked])
    assert values == [50, 60, 89, 18, 90, 90, 90, 20] and "6 images is masked" in warning
    assert read("HER2", [0, "1+", "2+", "3+"])[0] == ("0", "1+", "2+", "3+")


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ("18,90", {"under 18": 1, "18 to under 90": 1, "90 and over": 2}),
        ("10,95", {"10 to under 95": 1, "<18": 1, ">89": 1, "90+": 1}),
    ],
)
def test_a_masked_age_is_in_a_band_only_if_it_can_be_in_no_other(edges, expected):
    (found,) = subgroups_of(with_cells("age", [50, ">89", "90+", "<18"]), [f"age:{edges}"])
    assert {name: len(held) for name, held in found.members.items()} == expected


def test_a_category_is_one_however_it_is_typed():
    cells = [
        "male",
        "Male.",
        "\uff4d\uff41\uff4c\uff45",
        "féminin",
        unicodedata.normalize("NFD", "féminin"),
    ]
    categories, values, _ = read("sex", cells)
    assert len(categories) == 2 and values == [values[0]] * 3 + [1 - values[0]] * 2
    assert len(subgroups_of(with_cells("sex", cells), ["sex"])[0].members) == 2


def test_ages_are_read_with_their_units():
    cells = ["045Y", "018M", "50 years", ">89 years", ">89 yrs", "<18 years", "90 years or older"]
    assert read("PatientAge", cells)[:2] == ((), [45, 1.5, 50, 89, 89, 18, 90])
    images = with_cells("age", cells)
    (bands,) = subgroups_of(images, ["age:50,65"])
    assert [len(members) for members in bands.members.values()] == [3, 1, 3]
    assert subgroup_indices(images, "age:50,65").tolist() == [0, 0, 1, 2, 2, 0, 2]


@pytest.mark.parametrize("code", [-999, 999, -1])
def test_a_code_for_an_unknown_age_is_no_age(code):
    images = with_cells("age", [40, 60, 79, code])
    with pytest.raises(OncofedError, match="stands for unknown"):
        subgroups_of(images, ["age:50,65"])
    with pytest.raises(OncofedError, match="stands for unknown"):
        with_covariates(images, [Covariate(column="age")])
    assert subgroup_indices(images, "age:50,65").tolist() == [0, 1, 2, 4]
    assert read("copies", [-1, 0, 1, 2])[1] == [-1, 0, 1, 2]


def test_decimal_commas_are_read_where_they_are_beyond_doubt():
    assert read("size", ["0,125", "410,125", "2,5"])[1] == [0.125, 410.125, 2.5]
    with pytest.raises(OncofedError, match="takes numbers"):
        read("age", ["1,200", "3", "4"])


def warnings_of(column, north, south):
    images = with_cells(column, [*north, *south])
    images = [replace(i, site="north" if n < len(north) else "south") for n, i in enumerate(images)]
    warnings = with_covariates(images, covariates_of(images, [column]))[1]
    assert subgroups_of(images, [column])[0].warnings == warnings
    return " ".join(warnings)


def test_sites_that_write_a_column_differently_are_told_of():
    years = range(40, 80, 5)
    assert "365 times as large" in warnings_of("age", years, [365 * age for age in years])
    assert not warnings_of("age", years, range(20, 40, 3))
    assert "share no value" in warnings_of("sex", "MF", ["Mann", "Frau"])
    assert "3 and G3" in warnings_of("grade", ["G1", "G3"], ["Grade 1", "3"])
    assert not warnings_of("sex", "MF", ["male", "female"])


@pytest.mark.parametrize(
    "cells",
    [["G1", "G2", "Grade I", "grade 2"], ["F", "M", "female", "Male"], ["1", "2", "I", "II"]],
)
def test_spellings_of_a_category_are_merged(cells):
    images = with_cells("kind", cells)
    (subgroups,) = subgroups_of(images, ["kind"])
    assert list(subgroups.members.values()) == [images[::2], images[1::2]]
    listed = Covariate(column="kind", categories=tuple(cells[:2]))
    assert listed.values(cells, [])[0].tolist() == [0, 1, 0, 1]
    if not cells[0].isdecimal():
        assert read("kind", cells)[:2] == (listed.categories, [0, 1, 0, 1])
        assert subgroup_indices(images, f"kind:{cells[2]},{cells[3]}").tolist() == [0, 1, 0, 1]


def test_a_stored_model_keeps_its_two_spellings_apart():
    stored = Covariate(column="sex", categories=("male", "male."))
    assert stored.values(["Male", "male."], [])[0].tolist() == [0, 1]
    stored = Covariate(column="grade", categories=("G1", "Grade 1"))
    values = stored.values(["g1", "grade_1", "Grade I"], [])[0]
    assert values == pytest.approx([0, 1, float("nan")], nan_ok=True)


@pytest.mark.parametrize("bad", ["many", "-999"])
def test_a_bad_value_is_located_by_file_and_row(tmp_path, bad):
    images = surveyed(table(tmp_path, "label,nodes", "0,1", "1,4", f"0,{bad}", "1,2")).images
    with pytest.raises(OncofedError, match=rf"labels\.csv, row 4: its nodes is \"?{bad}"):
        with_covariates(images, covariates_of(images, ["nodes"]))


def test_a_total_is_dropped_from_any_table_but_a_total_resection_is_not(tmp_path):
    (boxes := tmp_path / "boxes.csv").write_text(
        "path,x,y,width,height\na.png,1,2,3,4\nTotal,1,2,3,4\nMean:,,,3.0,4.0\nPrinted today"
    )
    found = read_box_file(boxes)
    assert [lesion.image for lesion in found.lesions] == ["a.png"] and not found.problems
    pictures(tmp_path, "1.png", "2.png", "3.png")
    (labels := tmp_path / "t.csv").write_text("surgery,id,label\nTotal,1,0\nPartial,2,0\nTotal,3,1")
    assert len(labels_of(labels)) == 3


def test_a_heading_is_never_a_formula(tmp_path):
    Table(["site", "=SUM(1)"], [["a", 1]]).write_csv(tmp_path / "cohort.csv")
    assert list(rows_of(tmp_path / "cohort.csv")[0]) == ["site", "'=SUM(1)"]


@pytest.mark.parametrize(("name", "cause"), [("m.safetensors", "a model"), ("m.bin", "no text")])
def test_a_binary_file_is_not_searched_for_a_quotation_mark(tmp_path, name, cause):
    (tmp_path / name).write_bytes(b'\x10\x01\0\0\0\0\0\0{"a":1,"b\n":2}\n' + b"x" * 200_000)
    with pytest.raises(OncofedError, match=cause):
        surveyed(tmp_path / name)
