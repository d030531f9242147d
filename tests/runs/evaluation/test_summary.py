from dataclasses import replace

import numpy as np
from making import record

from oncofed.metrics.scores import Predictions
from oncofed.runs.evaluation.summary import per_patient


def test_a_patient_has_cancer_if_one_breast_has_and_is_called_if_one_image_is():
    rows = [("a", 0, 0.9), ("a", 1, 0.2), ("b", 0, 0.1), ("b", 0, 0.6), ("c", 0, 0.3), (None, 1, 0)]
    images = [replace(record(n, label, n), patient=who) for n, (who, label, _) in enumerate(rows)]
    labels, given = (np.array([row[column] for row in rows]) for column in (1, 2))
    found = Predictions(labels, given, (given > 0.5) * 1, np.arange(6), np.zeros(6))
    test = per_patient(images, found, seed=0).test
    assert [test[cell] for cell in ("tp", "fn", "fp", "tn")] == [1, 0, 1, 1]
