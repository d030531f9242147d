"""--clinical joins a second table by patient."""

import pytest
from federations import Direct, run
from making import labels_of, pictures, rows_of, surveyed
from slides import bag, write_features

import oncofed
from oncofed import OncofedError
from oncofed.data.account import account_of, survey_warnings
from oncofed.data.cells import cells_in
from oncofed.data.covariates import Covariate, with_covariates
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
