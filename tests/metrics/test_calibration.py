from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from oncofed.metrics.calibration import calibration_line
from oncofed.metrics.scores import Predictions


def drawn(images=400):
    """The model is twice too sure."""
    random = np.random.default_rng(0)
    logits = random.normal(size=images)
    labels = (random.random(images) < expit(logits - 1)) * 1
    return Predictions(labels, expit(2 * logits), labels, np.arange(images), 0 * labels)


def test_the_slope_is_scikit_learns_and_the_intercept_balances_the_cancers():
    found = drawn()
    line, logits = calibration_line(found), logit(found.probabilities)
    theirs = LogisticRegression(C=np.inf, tol=1e-10).fit(logits[:, None], found.labels)
    assert line.slope.value == pytest.approx(theirs.coef_[0, 0], abs=1e-5)
    assert line.slope.interval[0] < 0.5 < line.slope.interval[1] < 1
    assert expit(logits + line.intercept.value).sum() == pytest.approx(found.labels.sum())


def test_copies_of_each_image_do_not_narrow_the_interval():
    found = drawn()
    copied = found.only(np.arange(400).repeat(4))
    widths = [
        np.diff(calibration_line(own).slope.interval)[0]
        for own in (found, copied, replace(copied, groups=np.arange(1600)))
    ]
    assert widths[1] == pytest.approx(widths[0], rel=0.1)
    assert widths[2] == pytest.approx(widths[0] / 2, rel=0.1)


def test_classes_that_do_not_overlap_have_an_intercept_but_no_slope():
    found = drawn()
    line = calibration_line(replace(found, probabilities=found.labels * 1.0))
    assert line.slope.value is None and np.isfinite(line.intercept.interval).all()
