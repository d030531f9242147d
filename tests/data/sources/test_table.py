import csv
import io

import openpyxl
import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st
from making import labels_of, pictures, surveyed

from oncofed import OncofedError
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.table import read_table

EXPECTED = {"007.png": 0, "bé.png": 1, "c d.png": 1}
ROWS = [("007.png", "benign", "P1"), ("bé.png", "malignant", "P1"), ("c d.png", "malignant", "P2")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("table")
    pictures(root / "images", *EXPECTED)
    return root


def written(folder, text, name="labels.csv"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


@given(
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    header=st.sampled_from(
        [("path", "label", "patient"), ("File Name", " Diagnosis", "PATIENT_ID")]
    ),
    above=st.sampled_from([[], [["Export of May"], []], [["# labels, by path"]]]),
    below=st.sampled_from([[], [[], ["", "", ""]], [["Total", "3"]], [["Printed on Monday"]]]),
    prefix=st.sampled_from(
        ["images/", "", "images\\", "./images/", "C:\\My data\\images\\", "D:\\x\\"]
    ),
    spell=st.sampled_from([str, str.upper, lambda name: name.removesuffix(".png").lstrip("0")]),
    order=st.permutations(range(3)),
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(
    folder, separator, encoding, newline, quoting, header, above, below, prefix, spell, order
):
    rows = [header, *((prefix + spell(name), label, patient) for name, label, patient in ROWS)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=newline)
    writer.writerows([*above, *([row[i] for i in order] for row in rows), *below])
    (folder / "saved.txt").write_bytes(text.getvalue().encode(encoding))
    source = read_table(folder / "saved.txt", SourceSettings())
    assert [(e.class_name, e.patient) for e in source.entries] == [row[1:] for row in ROWS]
    for entry, (name, *_) in zip(source.entries, ROWS, strict=True):
        assert entry.path.samefile(folder / "images" / name)
    assert not source.rows_without_file and not source.unusable_rows


@given(
    st.binary(max_size=200)
    | st.text(',;"\n\0/.ab1 ', max_size=80).map(lambda t: f"path,label\n{t}".encode())
)
def test_any_bytes_give_a_table_or_a_message_that_names_the_file(folder, content):
    (folder / "noise.csv").write_bytes(content)
    try:
        source = read_table(folder / "noise.csv", SourceSettings())
    except OncofedError as error:
        assert "noise.csv" in str(error)
    else:
        assert all(entry.path.is_file() for entry in source.entries)


def test_spreadsheets_with_numeric_cells_read_like_text(folder):
    rows = [["Study"], [], ["Image", "Cancer"], [7, 0], ["bé", 1.0], ["c d", True], ["Total", 2]]
    new, old = openpyxl.Workbook(), xlwt.Workbook()
    new.active.append(["Notes come first"])
    sheet, old_sheet = new.create_sheet(), old.add_sheet("labels")
    for number, row in enumerate(rows):
        sheet.append(row)
        for column, value in enumerate(row):
            old_sheet.write(number, column, value)
    new.save(folder / "a.xlsx")
    old.save(folder / "a.xls")
    assert labels_of(folder / "a.xlsx") == labels_of(folder / "a.xls") == EXPECTED


def test_a_bare_list_needs_no_header(folder):
    assert labels_of(written(folder, '007.png 0\nbé.png 1\n"c d.png" 1\n')) == EXPECTED


def test_unusual_columns_are_named_by_settings(folder):
    table = written(folder, "scan,verdict,who\n007,0,x\nbé,1,x\nc d,1,y\n")
    with pytest.raises(OncofedError, match=r'"scan", "verdict".*--path-column'):
        surveyed(table)
    found = surveyed(table, path_column="Scan", label_column="verdict", patient_column="who")
    assert [(i.label, i.patient) for i in found.images] == [(0, "x"), (1, "x"), (1, "y")]


def test_site_and_split_columns_are_read_and_can_be_ignored(folder):
    table = written(
        folder, "path,label,Hospital,set\n007,0,Oslo,Training\nbé,1,OSLO,val\nc d,1,Bergen,\n"
    )
    places = [(image.site, image.split) for image in surveyed(table).images]
    assert places == [("Oslo", "train"), ("Oslo", "validation"), ("Bergen", None)]
    ignored = surveyed(table, site_column="none", split_column="none").images
    assert {(image.site, image.split) for image in ignored} == {(folder.name, None)}


def test_one_patient_spelt_two_ways_is_one_and_placeholders_are_nobody(folder):
    same = surveyed(written(folder, "path,label,patient\n007,0,012\nbé,1,12.0\nc d,1,120\n")).images
    assert same[0].group == same[1].group != same[2].group
    blank = surveyed(written(folder, "path,label,patient\n007,0,NA\nbé,1,NA\nc d,1,\n")).images
    assert len({image.group for image in blank}) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "path,label\n007,benign\nbé,maligant\n",
            'row 3: "maligant" is not a known label. Did you mean "malignant"',
        ),
        ("path,label\n007,NA\nbé,\n", "Every label is blank"),
        ("path,label,site\n007,0,A\nbé,1,[Not Available]\n", 'row 3: "bé" has no site'),
        ("path,label\n007,benign\ngone.png,benign\n", 'row 3: there is no file "gone.png"'),
        ("path,label\n007,benign\ngone,malignant\n", 'row 3: there is no file "gone"'),
        ("path,label\n007,benign\nelsewhere/bé.png,benign\n", "row 3: there is no file"),
        ("path,label\n007,benign\ngone,squamous\n", 'row 3: there is no file "gone"'),
        ("path,label\n/old/images/007.png,0\n/old/p3/007.png,0\n", "row 3: there is no file"),
        ("path,label\n007,0\nbé,0,5\n", "row 3: it has more cells"),
        ('path,label,note\n007,0,"5 cm\nbé,1,x\nc d,1,y\n', "row 2.*unclosed quotation"),
        ("path,label,split\n007,0,train\nbé,1,fold2\n", 'row 3: the split "fold2"'),
        ("path,class,diagnosis\n007,0,1\n", "could each be the label.*--label-column"),
        ("path,label\n", "No labelled images"),
        ("", "is empty"),
    ],
)
def test_a_faulty_table_is_refused_with_the_row_and_the_cause(folder, text, message):
    with pytest.raises(OncofedError, match=message):
        surveyed(written(folder, text))


def test_a_name_that_fits_two_files_is_not_guessed(tmp_path):
    pictures(tmp_path, "a/1.png", "b/1.png", "b/2.png")
    with pytest.raises(OncofedError, match=r'row 2: "1\.png" could be'):
        surveyed(written(tmp_path, "path,label\n1.png,0\n2.png,1\n"))


def test_oversized_tables_are_refused_before_they_are_parsed(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "path", 1
    book.save(tmp_path / "far.xlsx")
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(2**30)
    written(tmp_path, "path,label\n" + "a,0\n" * 1_100_000, "long.csv")
    for name in ("far.xlsx", "large.csv", "long.csv"):
        with pytest.raises(OncofedError, match=f"{name} is .* limit"):
            surveyed(tmp_path / name)


@pytest.mark.parametrize("row", ["TRAIN,{},{}", "{1};{0}", "{}\t{}\ttrain"])
def test_a_table_without_a_header_is_read_where_its_columns_leave_no_doubt(folder, row):
    text = "\n".join(row.format(*pair) for pair in EXPECTED.items())
    assert labels_of(written(folder, text)) == EXPECTED
    with pytest.raises(OncofedError, match=r"has no header.*Add a first row"):
        surveyed(written(folder, "007.png,0,1\nbé.png,1,1\n"))


def test_a_table_speaks_only_of_its_own_images_folders(tmp_path):
    named, forgotten, _ = pictures(tmp_path, "ours/a.png", "ours/b.png", "holiday/c.png")
    source = read_table(written(tmp_path, f"path,label\n{named},0\n"), SourceSettings())
    assert source.files_without_row == [forgotten]


def test_empty_columns_cost_nothing_and_too_many_named_ones_are_refused(folder):
    rows = "\n007.png,0" * 2000
    assert labels_of(written(folder, "path,label" + "," * 16_382 + rows)) == {"007.png": 0}
    for headings in (16_382, 20_000):
        header = ",".join(["path,label", *map("c{}".format, range(headings))])
        with pytest.raises(OncofedError, match="past the limit"):
            surveyed(written(folder, header + rows))


def test_a_small_workbook_that_repeats_a_long_text_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("oncofed.data.tables.sheet.MOST_BYTES", 2**20)
    sheet = (book := xlwt.Workbook()).add_sheet("labels")
    for row in range(100):
        sheet.write(row, 0, "x" * 32_000)
    book.save(tmp_path / "a.xls")
    with pytest.raises(OncofedError, match="past the limit"):
        surveyed(tmp_path / "a.xls")


def test_one_column_cannot_have_two_roles(tmp_path):
    pictures(tmp_path, "a.png", "b.png")
    (tmp_path / "labels.csv").write_text("path,label\na.png,benign\nb.png,malignant")
    with pytest.raises(OncofedError, match='"label" cannot be both the label and the patient'):
        surveyed(tmp_path / "labels.csv", patient_column="label")
