from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from making import TINY, clinic, rows_of
from sklearn.metrics import roc_auc_score

import oncofed
from oncofed.base.grouping import gather
from oncofed.data.columns.units import units_of
from oncofed.runs.partition import partition, survey_for

SMALL = TINY | {"rounds": 0, "report_images": False, "validation_share": 0.3, "test_share": 0.3}
pytestmark = pytest.mark.usefixtures("no_report")


def breasts_in(run, pool):
    """The table's images come in pairs."""
    rows = rows_of(run / "predictions.csv")
    pairs = gather(rows, lambda r: (r["site"], int(Path(r["path"]).stem) // 2)).values()
    return [int(own[0]["label"]) for own in pairs], [
        pool([float(row["probability"]) for row in own]) for own in pairs
    ]


def test_a_finished_run_gains_units_with_a_threshold_that_evaluations_use(clinics, tmp_path):
    before = oncofed.train(clinics, out=(run := tmp_path / "run"), **SMALL)
    thresholds, splits = [], (run / "splits.csv").read_bytes()
    for pooling, pool in (("top-2", np.mean), ("max", max)):
        metrics = oncofed.train(clinics, out=run, unit="side", unit_pooling=pooling, **SMALL)
        (labels, given), units = breasts_in(run, pool), metrics["units"]
        assert units["test"]["images"] == len(labels) == before["test"]["images"] / 2
        assert units["test"]["auc"] == pytest.approx(roc_auc_score(labels, given))
        assert units["test"]["tp"] + units["test"]["fp"] == sum(
            p >= units["threshold"] for p in given
        )
        thresholds.append(units["threshold"])
    assert metrics["test"] == before["test"] and (run / "splits.csv").read_bytes() == splits
    other, plain = clinic(tmp_path / "other", 5, 6), {"find_copies": False, "report_images": False}
    scored = oncofed.evaluate(run, other, tmp_path / "scored", unit="side", **plain)
    assert (scored["units"]["pooling"], scored["units"]["threshold"]) == ("max", thresholds[1])
    scored = oncofed.evaluate(
        run, other, tmp_path / "scored", unit="side", unit_pooling="mean", **plain
    )
    assert any("no threshold for the mean" in warning for warning in scored["warnings"])
    asked = plain | {"unit": "patient", "unit_pooling": "max"}
    scored = oncofed.evaluate(run, other, tmp_path / "scored", **asked)
    assert scored["units"]["threshold"] == scored["threshold"] != thresholds[1]


def test_the_units_threshold_reaches_its_target_on_units_and_not_on_images(clinics, tmp_path):
    settings = SMALL | {"unit": "patient", "unit_pooling": "max", "target_specificity": 0.8}
    metrics = oncofed.train(clinics, out=tmp_path, **settings)
    assert metrics["units"]["threshold"] > metrics["threshold"]
    assert metrics["units"]["test"]["auc"] == metrics["patients"]["test"]["auc"]


def test_a_unit_on_both_sides_of_the_split_is_warned_of(clinics, tmp_path):
    metrics = oncofed.train(clinics, out=tmp_path, unit="patient", patient_column="none", **SMALL)
    assert any("lie on both sides" in warning for warning in metrics["warnings"])


@pytest.mark.parametrize("groups, is_leak", [((0, 0), False), ((0, 1), True)])
def test_a_unit_in_two_folds_leaks_unless_it_is_one_group(clinics, groups, is_leak):
    study = oncofed.Study(data=clinics, **SMALL)
    images = partition(study, survey_for(study)).images
    pair = [image for image in images if image.patient == images[0].patient][:2]
    pair = [replace(image, fold=n + 1, group=groups[n]) for n, image in enumerate(pair)]
    assert bool(units_of(pair, ["patient"]).warnings) == is_leak
