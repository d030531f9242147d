"""The tests of membership in benchmarks/membership.py, on a small synthetic federation."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from federations import Direct, run_as_given
from making import rows_of
from slides import bag_table

BENCHMARK = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/membership.py"))
CLASSES = {"names": ("benign", "malignant"), "width": 160, "strength": 3}
STUDY = {"model": "test_resnet", "weights": "none", "rounds": 0, "validation_share": 0.25}
STUDY |= {"allow_few_patients": True}
OF_TRAINING = ("Span", "Weight", "Update")


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Those of three sites, and last of people who are patients of none."""
    root, sizes = tmp_path_factory.mktemp("members"), {"a": 36, "b": 32, "c": 40, "others": 200}
    return [bag_table(root / s, [sizes[s]] * 2, n, **CLASSES) for n, s in enumerate(sizes)]


def shares_found(tables, folder, minimum=5, **flags):
    rows = [(t.with_name(r["path"]), r["label"]) for t in tables for r in rows_of(t)]
    slides = BENCHMARK["Slides"](
        [str(path) for path, _ in rows],
        torch.tensor(np.array([np.load(path).mean(axis=0) for path, _ in rows])),
        np.array([int(label == "malignant") for _, label in rows]),
    )
    link = Direct(tables[:3], folder, min_class_images=minimum, patient_column="none").with_roster()
    with BENCHMARK["recording"]() as seen:
        run_as_given(link, folder / "run", **STUDY | flags)
    sites = [folder / site for site in link.members]
    return BENCHMARK["Attacks"](slides, seen, folder / "run", sites).shares_found()


def test_by_default_no_test_finds_more_patients_than_epsilon_promises(tables, tmp_path):
    """The promise is over draws of the noise, and one draw can favour a whole bin's patients."""
    runs = [list(shares_found(tables, tmp_path / f"{number}").values()) for number in range(5)]
    assert np.mean(runs, axis=0).max() <= 0.2


def test_the_same_tests_find_nearly_all_once_the_noise_is_all_but_gone(tables, tmp_path):
    found = shares_found(tables, tmp_path, 0, epsilon=1000)
    assert min(found[name] for name in ("Update", "Histogram of the test")) > 0.9


def test_an_exact_study_shows_nearly_all_who_trained_but_its_histograms_few(tables, tmp_path):
    found = shares_found(tables, tmp_path, exact=True)
    assert min(found[name] for name in (*OF_TRAINING, "Model file")) > 0.95
    assert max(found["Histogram of validation"], found["metrics.json"]) < 0.2


def test_a_validation_histogram_of_single_scores_would_show_nearly_all(tables, tmp_path):
    assert shares_found(tables, tmp_path, 0, exact=True)["Histogram of validation"] > 0.9
