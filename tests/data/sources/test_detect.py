import os
import re

import pytest
from making import (
    TINY,
    class_folders,
    in_this_process,
    labels_of,
    pictures,
    save,
    surveyed,
    texture,
)

from oncofed import OncofedError
from oncofed.data.checks.audit import audit
from oncofed.data.images.cache import Cache
from oncofed.data.survey import survey
from oncofed.study.settings import InspectSettings


@pytest.mark.parametrize(
    ("classes", "settings", "expected"),
    [
        (["cancer", "normal"], {}, [1, 0]),
        (["malignant"], {}, [1]),
        (["0", "1"], {}, [0, 1]),
        (["Cancerous", "Non-Cancerous"], {}, [1, 0]),
        (["x", "y", "z"], {"negative": "Y"}, [1, 0, 1]),
        (["1", "2"], {"positive": "2"}, [0, 1]),
        (["benign", "x", "y"], {"positive": "x", "negative": "y"}, [0, 1, 0]),
    ],
)
def test_labels_come_from_whole_names_or_flags_never_from_order(
    tmp_path, classes, settings, expected
):
    pictures(tmp_path, *(f"{name}/{name}.png" for name in classes))
    assert list(labels_of(tmp_path, **settings).values()) == expected


@pytest.mark.parametrize(
    ("classes", "settings", "message"),
    [
        (["a", "b2"], {}, 'cannot tell which of "a", "b2".*--positive'),
        (["benign", "precancerous"], {}, '"precancerous" is not a known label'),
        (["benign", "tumor"], {}, '"tumor" is not a known label'),
        (["stroma", "tumor"], {"negative": "strome"}, 'Did you mean "stroma"'),
        (["x", "y"], {"positive": "x", "negative": "x"}, "under both"),
        (["x", "y", "z"], {"positive": "x", "negative": "y"}, '"z" is not a known label'),
    ],
)
def test_other_names_are_asked_for(tmp_path, classes, settings, message):
    pictures(tmp_path, *(f"{name}/1.png" for name in classes))
    with pytest.raises(OncofedError, match=message):
        surveyed(tmp_path, **settings)


def test_a_flag_for_one_site_does_not_turn_anothers_benign_into_cancer(tmp_path):
    pictures(tmp_path, "a/stroma/s.png", "a/tumor/t.png", "b/benign/b.png", "b/malignant/m.png")
    labels = labels_of(tmp_path / "a", tmp_path / "b", negative="stroma")
    assert labels == {"s.png": 0, "t.png": 1, "b.png": 0, "m.png": 1}


def test_a_flag_that_makes_benign_cancer_is_obeyed_with_a_warning(tmp_path):
    pictures(tmp_path, "normal/n.png", "benign/b.png")
    assert labels_of(tmp_path, negative="normal") == {"n.png": 0, "b.png": 1}
    assert '"benign" counts as positive' in surveyed(tmp_path, negative="normal").warnings[0]


def test_clutter_wrappers_and_split_folders_are_understood(tmp_path):
    clutter = ["__MACOSX/x/a.png", "set/train/benign/._a.png", "set/.cache/a.png"]
    pictures(tmp_path, "set/train/benign/deep/a.PNG", "set/Test/malignant/b.jpeg", *clutter)
    (tmp_path / "set/train/benign/loop").symlink_to(tmp_path / "set")
    found = [(i.path.name, i.label, i.split) for i in surveyed(tmp_path).images]
    assert found == [("b.jpeg", 1, "test"), ("a.PNG", 0, "train")]


def test_a_table_explains_folders_that_are_not_classes(tmp_path):
    pictures(tmp_path, "p1/a.png", "p2/b.png", "p2/c.png")
    (tmp_path / "README.txt").write_text("Two patients.")
    (tmp_path / "truth.csv").write_text("file,class\na.png,0\nb.png,1\n")
    assert labels_of(tmp_path) == {"a.png": 0, "b.png": 1}
    assert "want of a label: 1 image. Details: c.png" in audit(surveyed(tmp_path))[0]


def test_a_pattern_finds_patients_in_paths(tmp_path):
    pictures(tmp_path, "benign/case1/a.png", "malignant/case1/b.png", "benign/case2/c.png")
    found = surveyed(tmp_path, patient_pattern=r"/case(\d+)/")
    assert {i.path.stem: i.patient for i in found.images} == {"a": "1", "b": "1", "c": "2"}


def test_sites_of_one_name_stay_apart_and_so_do_their_patient_ids(tmp_path):
    pictures(tmp_path, "x/data/a.png", "y/data/a.png")
    for site in "xy":
        (tmp_path / site / "data/labels.csv").write_text("path,label,patient\na.png,0,1\n")
    found = surveyed(tmp_path / "x/data", tmp_path / "y/data/labels.csv")
    assert [image.site for image in found.images] == ["x/data", "y/data"]
    assert found.images[0].group != found.images[1].group
    assert "share 1 patient ID" in audit(found)[0]


@pytest.mark.skipif(os.name != "posix", reason="links")
def test_unreadable_files_are_all_listed_and_skipped_only_when_asked(tmp_path):
    class_folders(tmp_path, benign=2)
    (tmp_path / "benign/empty.png").touch()
    (tmp_path / "benign/link.png").symlink_to(tmp_path / "nowhere")
    with pytest.raises(
        OncofedError, match=r"(?s)2 files.*empty\.png.*link\.png.*--skip-unreadable"
    ):
        surveyed(tmp_path)
    assert len(surveyed(tmp_path, skip_unreadable=True).images) == 2


def test_a_format_that_gives_the_class_away_is_a_warning(tmp_path):
    class_folders(tmp_path, benign=15, malignant=15)
    assert audit(surveyed(tmp_path)) == []
    for index in range(25):
        save(tmp_path / f"malignant/{index}.jpg", texture(index))
    assert "format gives the class away: every JPEG image is cancer" in audit(surveyed(tmp_path))[0]


def test_each_data_keeps_its_own_numbering(tmp_path):
    pictures(tmp_path, "a/1/a1.png", "a/2/a2.png", "b/0/b0.png", "b/1/b1.png", "c/1/c1.png")
    labels = labels_of(*(tmp_path / site for site in "abc"), positive="2")
    assert labels == {"a1.png": 0, "a2.png": 1, "b0.png": 0, "b1.png": 1, "c1.png": 0}
    evaluated = survey(
        [tmp_path / "b"], InspectSettings(), Cache(), [], 1, strict=True, learnt={"1": 0, "2": 1}
    )
    assert [image.label for image in evaluated.images] == [0, 1]


def test_classes_are_found_below_folders_of_another_kind(tmp_path):
    pictures(tmp_path, "2020/benign/a.png", "2021/malignant/b.png")
    assert labels_of(tmp_path, positive="malignant") == {"a.png": 0, "b.png": 1}


def test_a_table_beside_class_folders_is_read_when_a_column_is_named_and_else_is_a_warning(
    tmp_path,
):
    pictures(tmp_path, "benign/a.png", "malignant/b.png")
    (tmp_path / "t.csv").write_text("path,label,woman\na,0,x\nb,1,x\n")
    (tmp_path / "README.txt").write_text('"Deep learning for\nbreast cancer", 2020.')
    warning = audit(surveyed(tmp_path))[0]
    assert "1 table is not read" in warning and warning.endswith("Details: t.csv.")
    assert [image.patient for image in surveyed(tmp_path, patient_column="woman").images] == [
        "x",
        "x",
    ]


def test_stray_files_among_images_are_a_warning(tmp_path):
    pictures(tmp_path, "benign/a.png")
    (tmp_path / "benign/b.dcm.gz").write_bytes(b"\x1f\x8b")
    assert "not images: 1 file. Details: b.dcm.gz" in audit(surveyed(tmp_path))[0]


def test_a_look_at_the_data_goes_on_past_a_bad_data(tmp_path):
    pictures(tmp_path, "good/benign/a.png")
    found = surveyed(tmp_path / "good", tmp_path / "gone", strict=False)
    assert len(found.images) == 1 and "gone does not exist" in audit(found)[0]


@pytest.mark.parametrize(
    ("table", "header", "labels"),
    [
        ("{}/_classes.csv", "filename, cancer, normal", ["0, 1", "1, 0"]),
        ("{}/_classes.csv", "filename, healthy, carcinoma", ["1, 0", "0, 1"]),
        ("{}/labels.csv", "image,label", ["benign", "malignant"]),
        ("labels/{}.csv", "image,label", ["benign", "malignant"]),
        ("{}_labels.csv", "image,label", ["benign", "malignant"]),
    ],
)
def test_a_table_for_each_split_gives_the_labels_and_the_split(tmp_path, table, header, labels):
    splits = {"train": "train", "valid": "validation", "test": "test"}
    pictures(tmp_path, *(f"{name}/{name}{label}.png" for name in splits for label in (0, 1)))
    for name in splits:
        rows = [f"{name}{label}.png, {cells}" for label, cells in enumerate(labels)]
        (tmp_path / table.format(name)).parent.mkdir(exist_ok=True)
        (tmp_path / table.format(name)).write_text("\n".join([header, *rows]))
    assert {i.path.stem: (i.label, i.split) for i in surveyed(tmp_path).images} == {
        f"{name}{label}": (label, split) for name, split in splits.items() for label in (0, 1)
    }


@pytest.mark.parametrize(
    ("folders", "settings"),
    [
        (["7/stroma", "8/tumour"], {"positive": "tumour"}),
        (["1/benign", "0/malignant"], {}),
        (["1/0", "8863/1"], {}),
        (["benign", "2021/malignant"], {"positive": "malignant"}),
        (["benign/1", "malignant/0"], {}),
        (["cancer/normal", "cancer/malignant"], {}),
        (["benign/positive", "malignant/negative"], {}),
        (["nevus/A", "melanoma/B"], {"negative": "nevus"}),
        (["a/b/c/benign/40X", "d/malignant"], {}),
    ],
)
def test_the_class_is_found_at_whatever_depth_it_lies(tmp_path, folders, settings):
    pictures(tmp_path, *(f"{folder}/{label}.png" for label, folder in enumerate(folders)))
    assert labels_of(tmp_path, **settings) == {"0.png": 0, "1.png": 1}


def test_the_advice_on_folders_above_the_classes_works(tmp_path):
    pictures(tmp_path, "x/stroma/a.png", "x/tumour/b.png", "y/tumour/c.png")
    with pytest.raises(OncofedError, match=r"folders below those \(stroma, tumour\)"):
        surveyed(tmp_path)
    pattern = re.search("--patient-pattern '(.*)'", audit(surveyed(tmp_path, negative="stroma"))[0])
    found = surveyed(tmp_path, negative="stroma", patient_pattern=pattern[1])
    assert [image.patient for image in found.images] == ["x", "x", "y"]


def test_the_advice_on_patients_folders_works_in_every_split(tmp_path):
    pictures(tmp_path, "train/71/benign/a.png", "test/82/malignant/b.png")
    pattern = re.search("--patient-pattern '(.*)'", audit(surveyed(tmp_path))[0])
    assert [i.patient for i in surveyed(tmp_path, patient_pattern=pattern[1]).images] == [
        "82",
        "71",
    ]


@pytest.mark.parametrize("below", [["0/A", "1/B"], ["0/1", "1/1"]])
def test_a_stray_letter_or_a_lone_number_below_unknown_classes_is_no_class(tmp_path, below):
    pictures(tmp_path, *(f"kind{folder}/a.png" for folder in below))
    with pytest.raises(OncofedError, match='which of "kind0", "kind1" are cancer'):
        surveyed(tmp_path)


def test_each_splits_table_means_its_own_files_and_one_that_is_not_read_is_named(tmp_path):
    pictures(tmp_path, "train/0.png", "val/0.png", "test/0.png")
    for name, header in (("train", "path,label"), ("val", "path,label"), ("test", "path,truth")):
        (tmp_path / f"{name}.csv").write_text(f"{header}\n0.png,0\n")
    (tmp_path / "sample_submission.csv").write_text("path,label\ntest/0.png,0\n")
    found = surveyed(tmp_path)
    assert [(i.path.parent.name, i.split[:3]) for i in found.images] == [
        ("train", "tra"),
        ("val", "val"),
    ]
    assert "test.csv has no label column" in audit(found)[0]


def test_folders_that_are_named_as_patients_tie_their_images(tmp_path):
    pictures(tmp_path, "Patient_1/benign/a.png", "Patient_1/cancer/b.png", "Patient_2/benign/c.png")
    one, same, other = (image.group for image in surveyed(tmp_path).images)
    assert one == same != other


@pytest.mark.parametrize("name", ["{}/exam/{}.png", "images/{}_{}.png"])
@pytest.mark.parametrize("header", ["ID1,side,finding", "id,side,label"])
def test_labels_for_a_breast_are_refused_with_the_true_cause(tmp_path, name, header):
    pictures(tmp_path, *(name.format(f"D{n}", side) for n in range(4) for side in "LR"))
    (tmp_path / "t.csv").write_text("\n".join([header, *(f"D{n},L,benign" for n in range(4))]))
    for data in (tmp_path, tmp_path / "t.csv"):
        with pytest.raises(OncofedError, match=r'"D0" has 2 images.*one row for each image'):
            surveyed(data)


def test_a_table_that_lies_deeper_is_named_when_the_folders_are_no_classes(tmp_path):
    pictures(tmp_path, "images/a.png")
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/t.csv").write_text("path,label\n../images/a.png,benign\n")
    with pytest.raises(OncofedError, match=r"also holds meta/t\.csv.*give that file as DATA"):
        surveyed(tmp_path)
    assert labels_of(tmp_path / "meta/t.csv") == {"a.png": 0}


@pytest.mark.usefixtures("no_report")
def test_the_summary_says_which_bare_number_was_taken_as_cancer(tmp_path, capsys):
    data = class_folders(tmp_path / "data", **{"0": 10, "1": 15})
    in_this_process("inspect", data)
    assert "took 1 as cancer (15 images) and 0 as not cancer (10 images)" in capsys.readouterr().out
    in_this_process("train", data, out=tmp_path / "run", positive=0, **TINY)
    assert "took 0 as cancer (10 images)" in capsys.readouterr().out
