import numpy as np
import PIL.Image
import pytest
from making import TINY, rows_of

import oncofed
from oncofed.inference.explanation import explanation_of
from oncofed.inference.loaded import LoadedModel
from oncofed.inference.mistakes import mistakes_of
from oncofed.study.settings import InferenceSettings


def test_each_mistake_is_explained_by_the_model_that_made_it(clinics, tmp_path, no_report):
    oncofed.train(clinics, out=(run := tmp_path / "run"), folds=2, **TINY | {"rounds": 0})
    wrong = {r["path"] for r in rows_of(run / "predictions.csv") if r["label"] != r["predicted"]}
    mistakes = mistakes_of(run)
    assert {str(mistake.path) for mistake in mistakes} == wrong
    by_model = {mistake.model: mistake for mistake in mistakes}
    assert len(by_model) == 2 and run / "model.safetensors" not in by_model
    for model, mistake in by_model.items():
        (row,) = oncofed.load_model(model).predict(mistake.path, tmp_path / "maps")
        assert row.probability == pytest.approx(mistake.probability, abs=1e-4)
        drawn = explanation_of(
            LoadedModel(model, InferenceSettings()), mistake.path, mistake.toward
        )
        assert np.array_equal(drawn, np.asarray(PIL.Image.open(row.explanation)))
