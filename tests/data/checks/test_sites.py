"""Sites mean the same thing by their labels, and one site has one name."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from making import record, surveyed
from slides import bag, write_features

import oncofed
from oncofed import OncofedError
from oncofed.data.checks.site_names import likely_one_site
from oncofed.data.columns.covariates import Covariate
from oncofed.data.columns.target_leakage import leakage_alarms
from oncofed.data.records import Source
from oncofed.data.slides.tile_rows import slides_from_tiles
from oncofed.inference.inspection import inspect
from oncofed.runs.partition import partition, read_data
from oncofed.study.schema import Study
from oncofed.study.settings import InspectSettings

GRADES = ["Grade 1", "Grade 2", "Grade 3"]


def table(root, sites):
    lines = ["path,label,site,biopsy"]
    for site, labels in sites.items():
        for label in labels:
            path = write_features(root / f"{len(lines)}.npy", bag(len(lines), 0))
            lines.append(f"{path.name},{label},{site},{len(lines) if label == '1' else ''}")
    (root / "labels.csv").write_text("\n".join(lines))
    return root / "labels.csv"


@pytest.mark.parametrize("other", [["1.0", "2.0", "3.0"], ["G1", "g2", "G 3"], ["I", "II", "III"]])
def test_spellings_of_a_grade_are_one_class_in_training_and_in_inspect(tmp_path, other):
    path = table(tmp_path, {"A": GRADES, "B": ["grade_1", "grade-2", "gradeIII"], "C": other})
    found = surveyed(path, classes="all")
    assert [image.label for image in found.images] == [0, 1, 2] * 3
    (listed,) = inspect([path], InspectSettings(classes="all")).sources
    assert {name: held.images for name, held in listed.classes.items()} == dict.fromkeys(
        found.classes, 3
    )
    assert [image.label for image in surveyed(path, positive="Grade 3").images] == [0, 0, 1] * 3


def test_at_a_real_site_no_row_decides_how_another_is_read(tmp_path):
    study = Study(data=table(tmp_path, {"A": [*GRADES, "1", "2", "3"]}), positive="Grade 3")
    with pytest.raises(OncofedError, match="may or may not be the same"):
        read_data(study, is_real_site=True)


@pytest.mark.parametrize(
    ("one", "other", "settings", "message"),
    [
        (GRADES, ["0", "1", "2"], {"classes": "all"}, "may or may not be the same"),
        (["LUAD", "LUSC"], ["adeno", "squamous"], {"classes": "all"}, "share no class"),
        (["normal", "serous"], ["normal", "serous carcinoma"], {"classes": "all"}, "two names"),
        (["LUAD", "LUSC"], ["adeno", "squamous"], {"positive": "LUAD"}, 'No class of the site "B"'),
    ],
)
def test_labels_that_may_mean_the_same_are_refused(tmp_path, one, other, settings, message):
    path = table(tmp_path, {"A": one, "B": other})
    with pytest.raises(OncofedError, match=message):
        surveyed(path, **settings)
    assert len(surveyed(path, classes=sorted({*one, *other})).classes) == len({*one, *other})


@pytest.mark.parametrize(
    "settings",
    [{"positive": "1"}, {"positive": "2"}, {"positive": "1", "negative": "2"}, {"classes": "all"}],
)
def test_sites_that_count_from_different_numbers_are_refused(tmp_path, settings):
    path = table(tmp_path, {"A": "01", "B": "12"})
    with pytest.raises(OncofedError, match='"A" are 0, 1, and those of the site "B" are 1, 2'):
        surveyed(path, **settings)
    assert surveyed(path, positive="2", negative=["0", "1"]).images
    assert surveyed(table(tmp_path, {"A": "01", "B": "12", "C": "012"}), classes="all").images


def test_a_class_of_one_patient_is_refused_before_training(tmp_path):
    study = Study(data=table(tmp_path, {"A": [*"aaabbbc"]}), classes="all")
    with pytest.raises(OncofedError, match=r'"c" has only one patient.*--exclude "c"'):
        partition(study, read_data(study))


def test_likely_spellings_of_a_site_are_found_and_branches_are_not():
    alike = [
        ("Karolinska", "Karolinska University Hospital"),
        ("Oslo Cancer Registry", "Oslo Cancer Registry (OCR)"),
        ("Saint Luke's (MO)", "St. Lukes-MO"),
        ("UCL", "University College London"),
        ("Univ of Pittsburg", "University of Pittsburgh"),
        ("Zurich", "Zürich"),
    ]
    others = ["State University - North", "State University - South", "Hospital A", "Hospital B"]
    others += ["clinic-1", "clinic-11", "University of Miami", "University of Minnesota"]
    names = [*others, *(name for pair in alike for name in pair)]
    assert likely_one_site([record(0, 0, 0, site=name) for name in names]) == alike


@pytest.mark.usefixtures("no_report")
def test_alarms_on_the_data_reach_the_results(tmp_path):
    path = table(tmp_path, dict.fromkeys(["UCL", "University College London"], "01" * 12))
    results = oncofed.train(path, out=tmp_path / "run", folds="sites", covariate="biopsy", rounds=0)
    for words in ("biopsy gives the outcome away", "under another name"):
        (alarm,) = [alarm for alarm in results["alarms"] if words in alarm]
        assert results["warnings"].count(alarm) == 1


def alarms(values, labels, sites=1):
    images = [
        replace(record(n, int(label), n, site=f"s{n * sites // len(labels)}"), covariates=(value,))
        for n, (value, label) in enumerate(zip(values, labels, strict=True))
    ]
    return leakage_alarms(images, [Covariate(column="x")], ())


def test_a_covariate_or_its_blanks_may_give_the_outcome_away():
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    noise, is_early = random.normal(size=200), np.arange(200) < 100
    assert alarms(1.0 - labels, labels) and alarms(noise + 5 * labels, labels)
    assert "blank" in alarms(np.where((labels == 0) & is_early, np.nan, noise), labels)[0]
    assert "at s0" in alarms(np.where(is_early, labels, noise), labels, sites=2)[0]


def test_an_honest_covariate_raises_no_alarm():
    random = np.random.default_rng(1)
    for size, prevalence in [(30, 0.5), (300, 0.5), (300, 0.03)] * 10:
        labels = random.random(size) < prevalence
        values = np.where(random.random(size) < 0.2, np.nan, random.normal(size=size) + labels / 2)
        assert not alarms(values, labels) and not alarms(values.round(), labels)


def slides_of(*tiles):
    images = [
        replace(record(n, 0, n), path=Path(f"/d/{folder}/{n}.png"), cells=cells)
        for n, (folder, cells) in enumerate(tiles)
    ]
    return slides_from_tiles(images, [Source(Path("/d/t.csv"), "")], "slide", is_named=False)


def test_two_sites_slides_of_one_number_are_not_merged():
    one, two = {"slide": "1"}, {"slide": "2"}
    with pytest.raises(OncofedError, match='both "X" and "Y" under "lab"'):
        slides_of(("a", one | {"lab": "X"}), ("a", one | {"lab": "Y"}))
    with pytest.raises(OncofedError, match="may be of two slides"):
        slides_of(("north/1", one), ("south/1", one), ("north/2", two))
    assert len(slides_of(("1/left", one), ("1/right", one), ("benign", two), ("cancer", two))) == 2
