from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import pictures, record, surveyed

from oncofed import OncofedError
from oncofed.data.columns.subgroups import subgroups_of


def sizes(cells, asked="age", heading="Age"):
    images = [replace(record(n, n % 2, n), cells={heading: str(c)}) for n, c in enumerate(cells)]
    (found,) = subgroups_of(images, [asked])
    return [(value, len(members)) for value, members in found.members.items()]


def test_words_merge_whatever_their_case_and_blanks_come_last():
    cells = ["", "male", "Female", "N/A", "Male", "female", "Unknown"]
    assert sizes(cells) == [("Female", 2), ("Male", 2), ("(blank)", 3)]


def test_a_few_numbers_are_values_in_their_order_however_they_are_written():
    assert sizes([10, "2,0", 2.0, 2, "1,5"]) == [("1.5", 1), ("2", 3), ("10", 1)]


def test_many_numbers_fall_into_quarters_or_into_the_bands_that_were_asked_for():
    ages = [*range(40, 80), ">89"]
    assert sizes(ages) == [
        ("under 50", 10),
        ("50 to under 60", 10),
        ("60 to under 70", 10),
        ("70 and over", 11),
    ]
    assert sizes(ages[:-1], "AGE:65, 42.5") == [
        ("under 42.5", 3),
        ("42.5 to under 65", 22),
        ("65 and over", 15),
    ]


def test_numbers_that_only_name_things_get_no_bands():
    assert len(sizes(range(12), "machine_id", "machine_id")) == 12


@given(st.lists(st.one_of(st.integers(-3, 30), st.sampled_from(["", "x"])), min_size=1))
def test_every_image_is_in_one_subgroup_and_none_is_empty(cells):
    counts = [count for _, count in sizes(cells)]
    assert sum(counts) == len(cells) and all(counts)


@pytest.mark.parametrize(
    ("cells", "asked", "message"),
    [
        ([1], "agee", 'Did you mean "Age"'),
        (["old"], "age:50", "no numbers"),
        ([f"p{n}" for n in range(51)], "age", "51 values, and the limit is 50"),
    ],
)
def test_a_column_that_cannot_make_subgroups_is_explained(cells, asked, message):
    with pytest.raises(OncofedError, match=message):
        sizes(cells, asked)


def test_columns_come_from_tables_and_public_layouts_and_a_data_without_one_is_named(tmp_path):
    pictures(tmp_path, "own/a.png", "own/b.png", "mias/mdb001.pgm", "mias/mdb003.pgm")
    rows = "path,label,tissue", "a.png,benign,G", "b.png,malignant,F", "b.png,malignant,D"
    (tmp_path / "own/labels.csv").write_text("\n".join(rows))
    (tmp_path / "mias/Info.txt").write_text("mdb001 G CIRC M 535 425 197\nmdb003 D NORM")
    images = surveyed(tmp_path / "own", tmp_path / "mias").images
    tissue, kind, classes = subgroups_of(images, ["tissue", "abnormality", "class"])
    assert {value: [i.path.stem for i in own] for value, own in tissue.members.items()} == {
        "D": ["mdb003"],
        "D + F": ["b"],
        "G": ["a", "mdb001"],
    }
    assert not tissue.warnings and "2 images count as blank" in kind.warnings[0]
    assert list(classes.members) == ["benign", "malignant", "normal"]
