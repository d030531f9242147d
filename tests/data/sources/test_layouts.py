"""Made-up miniatures of the public sets, and the real tables where they are at hand."""

import shutil

import pytest
from making import SHARED, pictures, rows_of, surveyed

from oncofed import OncofedError
from oncofed.data.settings import SourceSettings
from oncofed.data.sources.detect import read_source

CBIS_HEADER = "patient_id,pathology,image file path,cropped image file path,ROI mask file path\n"


def read(path, layout, **settings):
    found = surveyed(path, **settings)
    assert found.sources[0].layout == layout
    return [(image.label, image.patient) for image in found.images]


def test_mias_pairs_films_and_any_malignant_finding_wins(tmp_path):
    pictures(tmp_path / "all-mias", "mdb059.pgm", "mdb060.pgm", "mdb144.pgm", "mdb216.pgm")
    (tmp_path / "all-mias/Info.txt").write_text(
        "REFNUM BG CLASS SEVERITY X Y RADIUS\nmdb059 F CIRC B\nmdb060 F NORM \n"
        "mdb144 F MISC M 313 540 27\nmdb144 F MISC B 233 994 29\nmdb216 D CALC M *NOTE 3*\n"
    )
    expected = [(0, "mias 30"), (0, "mias 30"), (1, "mias 72"), (1, "mias 108")]
    assert (
        read(tmp_path, "mini-MIAS") == read(tmp_path / "all-mias/Info.txt", "mini-MIAS") == expected
    )
    assert len(read(tmp_path, "mini-MIAS", exclude="normal")) == 3


def test_inbreast_takes_patients_from_names_and_cancer_from_birads(tmp_path):
    patient = "6c613a14b80a8591"
    pictures(tmp_path, *(f"AllDICOMs/2058690{n}_{patient}_MG_R_CC_ANON.dcm" for n in (1, 2)))
    (tmp_path / "INbreast.csv").write_text(
        "Patient ID;Acquisition date;File Name;ACR;Bi-Rads\nremoved;2010;20586901;4;3\n"
        "removed;2010;20586902;4;4a\nremoved;2010;20586903;4;5\n;;;;\nTotal;;3;;\n"
    )
    assert read(tmp_path, "INbreast") == [(0, patient), (1, patient)]


@pytest.mark.parametrize(
    "names",
    [
        [
            "Mass-Training_P_00001_LEFT_CC/07-20-DDSM-1/1.0-full mammogram images-2/1-1.dcm",
            "Mass-Training_P_00001_LEFT_CC_1/07-21-DDSM-3/1.0-ROI mask images-4/1-1.dcm",
            "Mass-Training_P_00002_LEFT_CC/07-20-DDSM-5/1.0-full mammogram images-6/1-1.dcm",
        ],
        ["jpeg/1.1/1-172.jpg", "jpeg/1.2/2-010.jpg", "jpeg/2.1/1-001.jpg"],
    ],
    ids=["TCIA", "Kaggle"],
)
def test_cbis_ddsm_uses_whole_films_only(tmp_path, names):
    pictures(tmp_path, *names)
    (tmp_path / "csv").mkdir()
    rows = [
        f'P_0000{n},{pathology},{case}/9/{n}.1/000000.dcm,{case}_1/9/{n}.2/0.dcm,"{case}_1/9/{n}.2/1.dcm\n"\n'
        for n, pathology in [(1, "BENIGN"), (1, "MALIGNANT"), (2, "BENIGN_WITHOUT_CALLBACK")]
        for case in [f"Mass-Training_P_0000{n}_LEFT_CC"]
    ]
    (tmp_path / "csv/mass_case_description_train_set.csv").write_text(CBIS_HEADER + "".join(rows))
    assert read(tmp_path, "CBIS-DDSM") == [(1, "p 00001"), (0, "p 00002")]
    assert surveyed(tmp_path).sources[0].files_without_row == []


@pytest.mark.shared
def test_the_real_cbis_ddsm_tables_give_the_published_counts(tmp_path):
    film_of, malignant = {}, set()
    for table in (SHARED / "data/cbis-ddsm-tables").iterdir():
        shutil.copy(table, tmp_path)
        for row in rows_of(table):
            folder = tmp_path / "jpeg" / row["image file path"].split("/")[2]
            film_of[folder.name] = row["patient_id"], row["left or right breast"], row["image view"]
            malignant |= {film_of[folder.name]} if row["pathology"] == "MALIGNANT" else set()
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "1-1.jpg").touch()
    entries = read_source(tmp_path, SourceSettings()).entries
    assert len(entries) == 3103
    views = {(film_of[entry.path.parent.name], entry.class_name) for entry in entries}
    assert {view for view, name in views if name == "malignant"} == malignant
    assert not {view for view, name in views if name == "benign"} & malignant
    assert len({entry.patient for entry in entries}) == 1566
    assert len({(entry.patient, entry.split) for entry in entries}) == 1566 + 31


def test_rsna_takes_cancer_not_birads_and_makes_its_two_sites(tmp_path):
    pictures(
        tmp_path, "train_images/10/501.dcm", "train_images/10/502.dcm", "train_images/11/503.dcm"
    )
    (tmp_path / "train.csv").write_text(
        "site_id,patient_id,image_id,cancer,BIRADS,machine_id\n"
        "1,10,501,0,1,9\n1,10,502,1,0,9\n2,11,503,0,0,9\n2,12,504,0,,9\n"
    )
    assert read(tmp_path, "RSNA 2023") == [(0, "10"), (1, "10"), (0, "11")]
    assert [image.site for image in surveyed(tmp_path).images] == ["site 1", "site 1", "site 2"]


def test_the_mendeley_set_is_read_once_and_grouped_by_original(tmp_path):
    names = [
        "Benign Masses/20586908 (3).png",
        "Benign Masses/20586908 (4).png",
        "Benign Masses/mdb001 (2).png",
    ]
    names += ["Malignant Masses/D1_A_1177_1.RIGHT_CC (3).png"]
    pictures(
        tmp_path,
        *(f"INbreast+MIAS+DDSM Dataset/{n}" for n in names),
        f"INbreast Dataset/{names[0]}",
    )
    expected = [(0, "20586908"), (0, "20586908"), (0, "mias 1"), (1, "a 1177")]
    assert read(tmp_path, "Mendeley mammography masses") == expected


def test_lc25000_and_the_ovarian_set_need_no_flags(tmp_path):
    lung = [
        "colon_image_sets/colon_aca",
        "colon_image_sets/colon_n",
        "lung_image_sets/lung_n",
        "lung_image_sets/lung_scc",
    ]
    pictures(tmp_path / "lc", *(f"lung_colon_image_set/{name}/1.jpeg" for name in lung))
    assert [label for label, _ in read(tmp_path / "lc", "LC25000")] == [1, 0, 0, 1]
    pictures(tmp_path / "o", "Clear_Cell/1.JPG", "Non_Cancerous/1.JPG", "Serous/1.png")
    assert [label for label, _ in read(tmp_path / "o", "Ovarian Cancer & Subtypes")] == [1, 0, 1]


def test_breakhis_joins_a_patient_across_subtypes_and_magnifications(tmp_path):
    names = [
        "B_A-14-22549AB-40-001",
        "B_A-14-22549CD-400-001",
        "M_DC-14-13412-40-001",
        "M_LC-14-13412-100-002",
    ]
    pictures(tmp_path, *(f"breast/SOB/{name[:4]}/40X/SOB_{name}.png" for name in names))
    assert read(tmp_path, "BreakHis") == [(0, "14 22549")] * 2 + [(1, "14 13412")] * 2


def test_a_public_layout_takes_column_flags(tmp_path):
    pictures(tmp_path, "10_501.png", "10_502.png", "11_503.png")
    (table := tmp_path / "train.csv").write_text(
        "site_id,patient_id,image_id,cancer,biopsy,view,machine_id\n"
        "1,10,501,0,1,CC,9\n1,10,502,1,1,MLO,9\n2,11,503,0,0,CC,9\n"
    )
    for data in (tmp_path, table):
        images = surveyed(data, site_column="View", label_column="biopsy").images
        assert [(i.site, i.label) for i in images] == [("CC", 1), ("MLO", 1), ("CC", 0)]
        with pytest.raises(OncofedError, match=r'no column "veiw".*Did you mean "view"'):
            surveyed(data, site_column="veiw")
