import pytest
from making import TINY, dicom, pictures, save, surveyed, texture

import oncofed
from oncofed.base.grouping import gather
from oncofed.data.checks.audit import audit

IMAGES = range(48)  # twelve women, two breasts each, two views of each breast
BY_WOMAN, BY_BREAST = ([list(IMAGES[i : i + n]) for i in IMAGES[::n]] for n in (4, 2))
ALONE = [[number] for number in IMAGES]


def woman(number):
    return f"w{number // 4}"


def breast(number):
    return f"b{number // 2}"


def barcode(number):
    return f"TCGA-AB-A{number // 4:03}-01Z-00-DX{number // 2 % 2}"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    pictures(root := tmp_path_factory.mktemp("ties"), *(f"{number}.png" for number in IMAGES))

    def write(**columns):
        rows = [[f"{n}.png", str(n // 4 % 2), *(f(n) for f in columns.values())] for n in IMAGES]
        (root / "t.csv").write_text("\n".join(map(",".join, [["path", "label", *columns], *rows])))
        return root / "t.csv"

    return write


def groups_in(found):
    groups = gather(found.images, lambda image: image.group).values()
    return sorted(sorted(int(i.path.stem.split("_")[-1]) for i in group) for group in groups)


@pytest.mark.parametrize(
    "heading",
    [
        *["slide_id", "Study ID", "exam", "lesion_id", "AccessionNumber", "StudyInstanceUID"],
        *["source_slide", "acc_anon", "lesion_idx", "Study Instance UID (0020 000D)"],
    ],
)
def test_a_slide_study_exam_or_lesion_ties_images_and_is_never_called_a_patient(table, heading):
    found = surveyed(table(**{heading: woman}))
    assert groups_in(found) == BY_WOMAN and found.sources[0].tied_by == [heading]
    assert {image.patient for image in found.images} == {None}


@pytest.mark.parametrize(
    ("columns", "groups"),
    [
        ({"lesion": breast, "exam_id": woman}, BY_WOMAN),
        ({"patient": breast, "subject": woman}, BY_WOMAN),
        ({"patient": lambda n: woman(n) if n % 4 < 3 else "", "exam": breast}, BY_WOMAN),
        ({"slide": barcode}, BY_WOMAN),
        ({"case_id": barcode}, BY_WOMAN),
        ({"patient": woman, "slide": lambda n: "AB"[n % 2]}, BY_WOMAN),
        ({"patient": woman, "lesion": lambda n: str(n % 4)}, BY_WOMAN),
        ({"case_id": breast, "slide_label": barcode}, BY_WOMAN),
        ({"hospital_number": woman}, BY_WOMAN),
        ({"exam_id": woman, "series_number": lambda n: str(n % 4 + 1)}, BY_WOMAN),
        ({"accession": woman, "slide": lambda n: str(n % 2 + 1)}, BY_WOMAN),
        ({"patient": woman, "visit": lambda n: ("first", "6m", "1y", "2y")[n // 12]}, BY_WOMAN),
        ({"specimen": lambda n: ("core", "excision", "mastectomy", "FNA")[n % 4]}, ALONE),
        ({"study": lambda n: ("a trial", "another")[n % 2]}, ALONE),
        ({"age": woman, "machine_id": woman, "width": lambda n: str(n // 4)}, ALONE),
    ],
)
def test_the_widest_tie_that_can_mean_one_person_is_used_without_remark(table, columns, groups):
    found = surveyed(table(**columns))
    assert groups_in(found) == groups and not audit(found)


@pytest.mark.parametrize(
    ("columns", "settings", "wider"),
    [
        ({"breast": breast, "patient": woman}, {"patient_column": "breast"}, "patient"),
        ({"lesion": breast, "hn_code": lambda n: str(n // 4)}, {}, "hn_code"),
        ({"patient": breast, "exam": lambda n: str(n // 4)}, {}, "exam"),
        ({"lesion": breast, "Frau": woman}, {}, "Frau"),
    ],
)
def test_a_column_that_looks_wider_is_named_with_a_cure_that_works(table, columns, settings, wider):
    found = surveyed(table(**columns), **settings)
    (warning,) = audit(found)
    assert groups_in(found) == BY_BREAST and f'--patient-column "{wider}"' in warning
    assert groups_in(surveyed(table(**columns), patient_column=wider)) == BY_WOMAN


def test_one_large_exam_among_many_still_ties(table):
    found = surveyed(table(exam=lambda n: woman(max(n, 20))))
    assert groups_in(found) == [list(range(24)), *BY_WOMAN[6:]]


@pytest.mark.parametrize(
    "name", ["benign/slide_{}/{}.png", "2020/Patient {}/benign/{}.png", "benign/1.2.840.{}/{}.png"]
)
def test_a_folder_that_is_named_as_a_slide_or_patient_ties_wherever_it_lies(tmp_path, name):
    pictures(tmp_path, *(name.format(n // 4, n) for n in IMAGES))
    assert groups_in(surveyed(tmp_path)) == BY_WOMAN


def test_many_other_folders_below_the_classes_are_a_warning(tmp_path):
    pictures(tmp_path, *(f"benign/{woman(n)}/{n}.png" for n in IMAGES))
    assert "the folder below the class looks like a wider tie" in audit(surveyed(tmp_path))[0]


def test_a_study_holds_across_tables_however_they_head_it(tmp_path):
    for name, heading, half in (
        ("train", "study_uid", IMAGES[::2]),
        ("test", "Study UID", IMAGES[1::2]),
    ):
        for n in half:
            save(tmp_path / f"{name}/{n}.png", texture(n))
        rows = [f"path,label,{heading}", *(f"{n}.png,0,1.2.840.{n // 4}" for n in half)]
        (tmp_path / name / "labels.csv").write_text("\n".join(rows))
    assert groups_in(surveyed(tmp_path / "train", tmp_path / "test")) == BY_WOMAN
    assert groups_in(surveyed(tmp_path)) == BY_WOMAN


def test_none_ignores_every_tie(table):
    assert groups_in(surveyed(table(slide=barcode), patient_column="none")) == ALONE


@pytest.mark.parametrize(
    "name", ["benign/blk-{}_{}.png", "benign/{}.svs/{}.png", "{}/benign/{}.png"]
)
def test_a_barcode_in_a_path_names_the_patient_in_every_data(tmp_path, name):
    root = tmp_path / "TCGA-OV-2024"
    pictures(root, *(f"{n % 2}-site/{name.format(barcode(n), n)}" for n in IMAGES))
    found = surveyed(root / "0-site", root / "1-site")
    assert groups_in(found) == BY_WOMAN and len({image.patient for image in found.images}) == 12
    assert all(image.patient_id in str(image.path) for image in found.images)


@pytest.mark.parametrize(("study", "groups"), [(lambda n: n // 4, BY_WOMAN), (lambda _: 7, ALONE)])
def test_a_dicom_study_ties_its_views_unless_every_file_has_the_same(tmp_path, study, groups):
    for n in IMAGES:
        dicom(tmp_path / f"benign/{n}.dcm", texture(n), 8, StudyInstanceUID=f"1.2.{study(n)}")
    assert groups_in(surveyed(tmp_path)) == groups


def test_a_report_on_slides_scores_no_patients_and_says_what_it_kept_together(table, tmp_path):
    metrics = oncofed.train(table(slide_id=breast), out=tmp_path, **TINY | {"rounds": 0})
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert metrics["patients"] is None and metrics["data"]["groups"] == 24
    assert "if they share slide_id" in page and "No patient IDs were given" in page
