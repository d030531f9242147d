from collections import Counter

import pytest
from making import TINY, class_folders, rows_of

import oncofed
from oncofed import OncofedError, Study
from oncofed.runs.partition import partition, survey_for

LEAKY = TINY | {"split_by_image": True}


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    """A table in which 20 patients have three images, and 40 have one."""
    root = class_folders(tmp_path_factory.mktemp("patients"), benign=50, malignant=50)
    rows = [
        f"{label}/{n}.png,{label},{label}-{n // 3 if n < 30 else n}"
        for label in ("benign", "malignant")
        for n in range(50)
    ]
    (root / "labels.csv").write_text("\n".join(["path,label,patient", *rows]))
    return root / "labels.csv"


def dealt(data, **settings):
    study = Study(data=data, **LEAKY | settings)
    return partition(study, survey_for(study))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dealing", [{}, {"sites": 2}, {"sites": 2, "split_seed": 7}])
def test_the_held_out_images_are_just_those_whose_patient_was_not_seen(patients, seed, dealing):
    found = dealt(patients, seed=seed, **dealing)
    seen = {image.patient for image in found.images if image.split != "test"}
    assert Counter(image.label for image in found.leaky) == {0: 10, 1: 10}
    assert Counter(image.split for image in found.images)["train"] == pytest.approx(70, abs=2)
    held_out = {image for image in found.images if image.split == "test"}
    assert held_out == {image for image in found.leaky if image.patient not in seen}
    assert 0 < len(held_out) < 20
    assert len({image.group for image in found.images + found.leaky}) == 60


def test_scoring_all_images_too_counts_each_once(patients):
    leaky = dealt(patients, score_all_images=True).leaky
    assert len(leaky) == len({image.path for image in leaky}) == 100


def test_a_split_that_leaves_no_patient_unseen_is_refused(patients):
    with pytest.raises(OncofedError, match="none is left for a held-out score"):
        dealt(patients, patient_column="none", patient_pattern="(benign|malignant)")


def test_a_run_shows_the_inflated_scores_apart_and_says_why(patients, tmp_path):
    metrics = oncofed.train(patients, out=tmp_path, **LEAKY | {"rounds": 0})
    held_out = len(rows_of(tmp_path / "predictions.csv"))
    assert metrics["test"]["images"] == held_out < metrics["inflated"]["test"]["images"] == 20
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"leaves {20 - held_out} of 20 test images" in page and "Validation holds copies" in page
    assert "ignored the groups" in (tmp_path / "model-card.md").read_text(encoding="utf-8")
