import numpy as np
import pytest

from oncofed.metrics.intervals import scored
from oncofed.metrics.scores import Predictions
from oncofed.report.run import external, words
from oncofed.report.run.words import verdict
from oncofed.runs.results import parse_results, read_run_results


def changed(finished, **changes):
    return parse_results(finished[1] | changes)


def test_dealt_sites_are_not_passed_off_as_hospitals(finished):
    real, dealt = (
        changed(finished, settings=finished[1]["settings"] | {"sites": n}) for n in (None, 2)
    )
    assert "2 simulated sites" in words.what_was_done(dealt)
    assert "no real hospitals" in words.site_check(dealt)
    assert "simulated" not in words.what_was_done(real)


@pytest.mark.parametrize(
    ("slope", "intercept", "said"),
    [
        ([0.3, 0.6], [-0.2, 0.2], "clearly too sure:"),
        ([0.3, 1.2], [-2.0, -1.3], "clearly too high:"),
        ([0.3, 0.9], [-1.0, 0.1], None),
        (None, None, None),
    ],
)
def test_only_clear_miscalibration_is_told(finished, slope, intercept, said):
    line = {
        "slope": {"value": 1, "interval": slope},
        "intercept": {"value": 0, "interval": intercept},
    }
    caution = words.calibration_caution(changed(finished, calibration=line))
    assert said in caution if said else not caution


def test_two_evaluations_of_one_set_are_told_apart_by_what_they_exclude(finished):
    part = changed(finished, settings=finished[1]["settings"] | {"exclude": ["normal"]})
    names = list(external.Evaluations([part, changed(finished)]).by_name)
    assert names == ["north + south, without normal", "north + south"]


def test_a_flawless_small_test_is_not_said_to_be_no_better_than_chance(finished):
    results = read_run_results(finished[0] / "metrics.json")
    labels = np.repeat([0, 1], [20, 5])
    flawless = scored(Predictions(labels, 0.1 + 0.8 * labels, labels, np.arange(25), 0 * labels), 0)
    assert flawless.intervals.auc[0] < 0.5
    said = verdict(results.model_copy(update=flawless.given | {"site_only_auc": 0.5}))
    assert "higher 100% of the time" in said and "chance" not in said
