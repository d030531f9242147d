"""Every cell of every table is read one way."""

import unicodedata
from dataclasses import replace

import pytest
from making import labels_of, pictures, record, rows_of, surveyed

from oncofed import OncofedError
from oncofed.data.account import account_of, survey_warnings
from oncofed.data.boxes.formats import read_box_file
from oncofed.data.covariates import Covariate, covariates_of, with_covariates
from oncofed.data.sources.values import is_blank
from oncofed.data.subgroups import subgroups_of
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
    assert any("no outcome: 8 images" in warning for warning in survey_warnings(found))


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


def test_a_stored_model_keeps_its_two_spellings_apart():
    stored = Covariate(column="sex", categories=("male", "male."))
    assert stored.values(["Male", "male."], [])[0].tolist() == [0, 1]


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
