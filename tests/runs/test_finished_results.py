"""A finished result stays until its successor is whole."""

import pytest
from slides import NAMES, bag_table

import oncofed

pytestmark = pytest.mark.usefixtures("no_report")
KEPT = ("metrics.json", "report.html", "model.safetensors", "predictions.csv")


def stop(*given, **options):
    raise KeyboardInterrupt


@pytest.mark.parametrize("folds", [None, 2])
@pytest.mark.parametrize("step", ["fit.save_state", "run.write_results"])
def test_an_extension_that_is_stopped_takes_nothing_away(tmp_path, monkeypatch, folds, step):
    table, out = bag_table(tmp_path / "data", (12, 12, 12)), tmp_path / "run"
    oncofed.train(table, out=out, classes=NAMES, rounds=1, folds=folds, keep="last")
    before = [(out / name).read_bytes() for name in KEPT]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(f"oncofed.runs.{step}", stop)
        oncofed.train(out=out, rounds=2)
    assert [(out / name).read_bytes() for name in KEPT] == before
    assert oncofed.train(out=out, rounds=2)["last_round"]["round"] == 2


def test_a_report_that_was_not_drawn_again_is_drawn_next_time(tmp_path, monkeypatch):
    table, out = bag_table(tmp_path / "data", (12, 12, 12)), tmp_path / "run"
    oncofed.train(table, out=out, classes=NAMES, rounds=0)
    (out / "report.html").write_text("Of round 0 </html>")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("oncofed.api.draw_report", stop)
        oncofed.train(out=out, rounds=1)
    assert "round 0" in (out / "report.html").read_text("utf-8")
    oncofed.train(out=out)
    assert "round 0" not in (out / "report.html").read_text("utf-8")
