"""Runs of survival, of grades and of several outcomes must open for good.

Never change the files in formats/5. They are of the slides in formats/3, with made-up outcomes.
"""

import shutil
from pathlib import Path

import pytest
from making import in_this_process, rows_of

FROZEN = Path(__file__).with_name("formats")


@pytest.mark.parametrize(
    ("run", "tested", "prefix", "columns", "said"),
    [
        ("survival", ".", "", "risk risk_group", "C-index"),
        ("grade", ".", "", "probability_G2 predicted", "Weighted kappa"),
        ("genes", "outcomes/TP53", "TP53_", "probability predicted", "TP53 = mutant"),
    ],
)
def test_a_run_predicts_as_it_did_and_its_report_is_drawn(
    tmp_path, run, tested, prefix, columns, said
):
    out, (score, call) = shutil.copytree(FROZEN / "5" / run, tmp_path / run), columns.split()
    then = rows_of(out / tested / "predictions.csv")
    slides = [row["path"].replace("/data", str(FROZEN / "3")) for row in then]
    in_this_process("predict", out, *slides, out=tmp_path / "now.csv")
    for old, new in zip(then, rows_of(tmp_path / "now.csv"), strict=True):
        assert float(new[prefix + score]) == pytest.approx(float(old[score]), abs=1e-4)
        assert new[prefix + call] == old[call]
    in_this_process("report", out)
    assert said in (out / "report.html").read_text("utf-8")
