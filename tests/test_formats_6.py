"""A run of the recipe auto must open for good, with its own heads and its check of inputs.

Never change the files in formats/6. scores.csv is what `predict` made of images/labels.csv.
"""

import shutil
from pathlib import Path

import pytest
import torch
from making import in_this_process, rows_of

from oncofed import OncofedError
from oncofed.base.tensors import Tensors
from oncofed.federation.coordinator.checkpoint import load_state

FROZEN = Path(__file__).with_name("formats") / "6"


def test_the_run_predicts_and_withholds_as_it_did_and_its_report_is_drawn(tmp_path):
    out = shutil.copytree(FROZEN / "run", tmp_path / "run")
    in_this_process("predict", out, FROZEN / "images/labels.csv", out=tmp_path / "now.csv")
    then = rows_of(FROZEN / "scores.csv")
    assert {row["head"] for row in then} == {"odd", "shared"}
    assert sum(bool(row["problem"]) for row in then) == 2
    for old, new in zip(then, rows_of(tmp_path / "now.csv"), strict=True):
        assert (new["head"], new["predicted"]) == (old["head"], old["predicted"])
        assert float(new["probability"] or 0) == pytest.approx(
            float(old["probability"] or 0), abs=1e-4
        )
    in_this_process("report", out)
    assert "called a personal head" in (out / "report.html").read_text("utf-8")


def test_a_folds_checkpoint_takes_its_encoder_from_the_published_weights():
    path = FROZEN / "fold/coordinator.safetensors"
    published = Tensors({"backbone.weight": torch.arange(6.0).view(2, 3)})
    weights = load_state(path, published).last.weights
    assert {name: tensor.tolist() for name, tensor in weights.items()} == {
        "backbone.weight": [[0, 1, 2], [3, 4, 5]],
        "backbone.bias": [1, 1],
        "head.weight": [[2, 2]],
    }
    for others in (published * 2, Tensors()):
        with pytest.raises(OncofedError, match="published weights have changed"):
            load_state(path, others)
