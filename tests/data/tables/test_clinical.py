"""--clinical joins a second table by patient."""

import pytest
from federations import Direct, run
from making import dicom, labels_of, pictures, rows_of, surveyed, texture
from slides import bag, write_features

import oncofed
from oncofed import OncofedError
from oncofed.data.account import account_of, survey_warnings
from oncofed.data.columns.cells import cells_in
from oncofed.data.columns.covariates import Covariate, with_covariates
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.detect import read_source
from oncofed.inference.listing import entries_in
from oncofed.study.file import read_study_file

SLIDES = "PATIENT,FILENAME\nP 1,a.png\nP 1,b.png\n007,c.png\nP3,d.png\nP4,e.png"
PATIENTS = "Patient ID,MSI,age,centre\np_1,yes,50,X\n7,no,sixty,Y\nP4,'--,70,X\nP9,no,80,Y\nTotal,4"


def written(path, text):
    path.write_text(text, "utf-8")
    return path


@pytest.fixture
def pair(tmp_path):
    pictures(tmp_path, *(f"{name}.png" for name in "abcde"))
    return written(tmp_path / "slide.csv", SLIDES), written(tmp_path / "clini.csv", PATIENTS)


def test_it_gives_labels_sites_and_cells_and_says_who_did_not_join(pair):
    for data in (pair[0], pair[0].parent):
        found = surveyed(data, clinical=pair[1], label_column="MSI")
        read = [(image.path.stem, image.label, image.site) for image in found.images]
        assert read == [("a", 1, "X"), ("b", 1, "X"), ("c", 0, "Y")]
        assert account_of(found, False).left_out == {"with no outcome": 2}
        warnings = " ".join(survey_warnings(found))
        assert "1 patient with no image to join. Details: P9." in warnings
        assert "no row for the patient of 1 image. Details: P3." in warnings
        assert pair[1] in found.sources[0].tables
    with pytest.raises(OncofedError, match=r'clini\.csv, row 3: its age is "sixty"'):
        with_covariates(found.images, [Covariate(column="age")])


def test_two_such_tables_as_data_are_pointed_to_it(pair):
    for data in (pair, pair[::-1], pair[:1], pair[1:], [pair[0].parent]):
        with pytest.raises(OncofedError, match="--clinical"):
            surveyed(*data, label_column="MSI", strict=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient,label\nP 1,0\nP 1,1\n7,0", 'row 2: this patient\'s label is both "0" and "1"'),
        ("patient,label\nX1,0", r"No patient of .*P 1.*X1"),
        ("who,label\nP 1,0", "no column of patients"),
        ("patient,MSI\nP 1,0", "Neither .* has labels. Name one of patient, MSI"),
        ("patient,label\nP 1,0,1", "row 2: it has more cells"),
    ],
)
def test_a_faulty_one_is_refused(pair, text, message):
    with pytest.raises(OncofedError, match=message):
        surveyed(pair[0], clinical=written(pair[1], text))


def test_data_keeps_its_own_labels_and_its_unjoined_images(tmp_path):
    pictures(tmp_path / "d", "benign/TCGA-AA-0001-01Z.png", "malignant/TCGA-AA-0002-01Z.png")
    gdc = "case_id,case_submitter_id,diagnosis,age\n" + "f3-9c,TCGA-AA-0001,adenoma,61\n" * 2
    images = surveyed(tmp_path / "d", clinical=written(tmp_path / "gdc.csv", gdc)).images
    assert [image.label for image in images] == [0, 1]
    assert cells_in(images, "age", "") == (["61", ""], [])


def test_a_bare_folder_joins_by_the_names_of_its_files(tmp_path):
    pictures(tmp_path / "d", "s1.png", "s2.png", "p2.png")
    clam = written(tmp_path / "t.csv", "case_id,slide_id,label\np1,s1.svs,0\np1,s2.svs,1\np2,s3,1")
    assert labels_of(tmp_path / "d", clinical=clam) == {"s1.png": 0, "s2.png": 1, "p2.png": 1}


def joined(data, text, **settings):
    """Lists DATA beside a --clinical table, and returns each file's class and any warnings."""
    clinical = written(data.parent / "clinical.csv", text)
    source = read_source(data, SourceSettings(clinical=clinical, **settings))
    assert not source.unusable_rows
    return {e.path.stem: e.class_name for e in source.entries}, " ".join(source.warnings)


def features(folder, *names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_features(folder / name, bag(seed, 0))
    return folder


@pytest.mark.parametrize("first", ["id", "name"])
def test_a_column_of_row_numbers_names_no_files(tmp_path, first):
    data = features(tmp_path / "d", "1.npy", "2.npy")
    assert joined(data, f"{first},patient,label\n1,2,b\n2,1,a") == ({"1": "a", "2": "b"}, "")


def test_rows_are_comments_only_among_rows_without_a_hash(tmp_path):
    data = features(tmp_path / "d", "p1.npy", "p2.npy")
    assert joined(data, "#,patient,label\n#1,p1,a\n#2,p2,b")[0] == {"p1": "a", "p2": "b"}
    assert joined(data, "patient,label\np1,a\n#p2,b")[0] == {"p1": "a"}


def test_two_sites_patients_of_one_id_get_their_own_rows(tmp_path):
    pictures(tmp_path, "d/north/1.png", "d/south/1.png")
    folders = tmp_path / "d/north", tmp_path / "d/south"
    table = written(
        tmp_path / "t.csv", "path,patient,site\nd/north/1.png,1,north\nd/south/1.png,1,south"
    )
    clinical = written(tmp_path / "c.csv", "patient,hospital,label\n1,South,1\n1,North,0")
    for data in (folders, [table], [tmp_path / "d"]):
        images = surveyed(*data, clinical=clinical).images
        assert [(i.path.parent.name, i.label) for i in images] == [("north", 0), ("south", 1)]
    listed = entries_in(table, SourceSettings(clinical=clinical))
    assert [cells["label"] for _, cells in listed] == ["0", "1"]

    written(clinical, "patient,hospital,label\n1,north,0")
    result = surveyed(table, clinical=clinical)
    assert [image.path.parent.name for image in result.images] == ["north"]
    assert "only under another site" in " ".join(survey_warnings(result))
    with pytest.raises(OncofedError, match="outside that site's folder"):
        surveyed(tmp_path / "d", clinical=clinical)
    for text in ("patient,hospital,label\n1,north,0", "patient,label\n1,0"):
        with pytest.raises(OncofedError, match=r"row 2: both .* may be two people"):
            surveyed(*folders, clinical=written(clinical, text))
    with pytest.raises(OncofedError, match="DATA does not say which"):
        surveyed(folders[0], clinical=written(clinical, "patient,site,label\n1,X,0\n1,Y,0"))


def test_a_barcode_joins_any_data(tmp_path):
    pictures(tmp_path, "a/TCGA-AA-0001-01Z.png", "b/TCGA-AA-0001-01A.png")
    clinical = written(tmp_path / "c.csv", "patient,label\nTCGA-AA-0001,1")
    assert len(surveyed(tmp_path / "a", tmp_path / "b", clinical=clinical).images) == 2


@pytest.mark.parametrize(
    ("column", "cell"), [("slide_id", "TCGA-05-4200-01Z-00-DX1"), ("sample", "TCGA-05-4200-01")]
)
def test_a_row_about_a_tumour_slide_does_not_label_the_normal_one(tmp_path, column, cell):
    tumour = "TCGA-05-4200-01Z-00-DX1.90f67fdf-dff9-46ca-af71-0978d7c221ba"
    data = features(tmp_path / "d", f"{tumour}.npy", "TCGA-05-4200-11A-01-TS1.npy")
    classes, warnings = joined(data, f"case_id,{column},label\nTCGA-05-4200,{cell},LUAD")
    assert classes == {tumour: "LUAD"} and "no row for 1 image" in warnings


def test_a_row_about_a_slide_labels_its_tiles(tmp_path):
    pictures(tmp_path, "s1/a.png", "b.png", "c.png")
    data = written(tmp_path / "t.csv", "path,patient,slide\ns1/a.png,p,\nb.png,p,s2\nc.png,p,s3")
    assert joined(data, "patient,slide,label\np,s1,x\np,s2,y")[0] == {"a": "x", "b": "y"}


def test_a_row_about_a_breast_labels_that_side_wherever_it_is_stated(tmp_path):
    pictures(tmp_path, "a.png", "b_R_CC.png", "d.png")
    dicom(tmp_path / "c.dcm", texture(9), bits=8, ImageLaterality="R")
    rows = "path,patient,side\na.png,p,Left\nb_R_CC.png,p,\nc.dcm,p,\nd.png,p,"
    data, left = written(tmp_path / "t.csv", rows), "patient,laterality,label,age\np,L,x,50"
    assert joined(data, f"{left}\np,R,y,50")[0] == {"a": "x", "b_R_CC": "y", "c": "y"}
    assert joined(data, left)[0] == {"a": "x"}
    listed = entries_in(data, SourceSettings(clinical=tmp_path / "clinical.csv"))
    read = [(cells["laterality"], cells["age"]) for _, cells in listed]
    assert read == [("L", "50"), ("", "50"), ("", "50"), ("", "50")]


def test_a_tumours_side_does_not_keep_its_slides_from_joining(tmp_path):
    data = features(tmp_path / "d", "p1.npy")
    assert joined(data, "patient,laterality,label\np1,Left,x") == ({"p1": "x"}, "")


def test_two_encoders_features_do_not_both_join(tmp_path):
    data = features(tmp_path / "clam", "resnet50/h5_files/s1.h5", "uni/h5_files/s1.h5")
    with pytest.raises(OncofedError, match=r"resnet50.* and .*uni.*two encoders"):
        joined(data, "case_id,slide_id,label\nc1,s1,x")
    assert joined(data / "uni", "case_id,slide_id,label\nc1,s1,x")[0] == {"s1": "x"}


def test_a_study_file_names_it_relative_to_itself(pair):
    study = written(pair[0].with_name("study.toml"), 'clinical = "clini.csv"')
    assert read_study_file(study)["clinical"] == str(pair[1])


@pytest.mark.usefixtures("no_report")
def test_two_tables_train_evaluate_predict_and_join_as_one_does(tmp_path):
    rows = []
    for n in range(60):
        write_features(tmp_path / f"{n}.npy", bag(n, n % 2))
        rows.append((f"{n}.npy", f"p{n}", str(n % 2), str(40 + n)))

    def table(name, *columns):
        lines = [("path", "patient", "label", "age"), *rows]
        return written(tmp_path / name, "\n".join(",".join(r[c] for c in columns) for r in lines))

    one, slides = table("one.csv", 0, 1, 2, 3), table("slides.csv", 0, 1)
    clinical, settings = table("clinical.csv", 1, 2, 3), {"rounds": 0, "covariate": "age"}
    whole = oncofed.train(one, out=tmp_path / "a", **settings)
    joined = oncofed.train(slides, out=tmp_path / "b", clinical=clinical, **settings)
    assert joined["test"] == whole["test"]
    assert oncofed.evaluate(tmp_path / "b", slides, clinical=clinical)["test"]["images"] == 60
    model = oncofed.load_model(tmp_path / "b", clinical=clinical)
    predicted = {str(row.path): row.probability for row in model.predict(slides)}
    for row in rows_of(tmp_path / "a/predictions.csv"):
        assert predicted[row["path"]] == pytest.approx(float(row["probability"]), abs=1e-4)
    link = Direct([slides], tmp_path / "sites", clinical=clinical, allow_column="age")
    assert run(link, tmp_path / "real", **settings)["data"]["images"] == 60
