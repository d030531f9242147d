import pytest
from making import TINY, class_folders

import oncofed
from oncofed.report.settings import settings_in_use
from oncofed.runs.results import read_results


@pytest.mark.parametrize(
    ("settings", "listed", "unlisted"),
    [
        ({"method": "fedprox"}, "mu lr rotation warmup_steps", "alpha momentum delta"),
        ({"frozen_stages": "all", "optimizer": "sgd"}, "lr momentum", "mu rotation warmup_steps"),
        ({"rounds": 0, "epsilon": 3}, "delta model seed", "method lr clip_norm tile_microns"),
    ],
)
def test_a_report_lists_only_the_settings_that_took_effect(
    tmp_path, no_report, settings, listed, unlisted
):
    data = class_folders(tmp_path / "data", benign=20, malignant=20)
    oncofed.train(data, out=tmp_path / "run", **TINY | {"rounds": 1} | settings)
    names = settings_in_use(read_results(tmp_path / "run/metrics.json")).keys()
    assert names >= set(listed.split()) and names.isdisjoint(unlisted.split())


@pytest.mark.parametrize("most", [16, 4096])
def test_the_methods_speak_of_summed_features_only_if_there_are_any(tmp_path, most):
    data = class_folders(tmp_path / "data", benign=20, malignant=20)
    oncofed.train(data, out=tmp_path / "run", most_features=most, **TINY | {"rounds": 0})
    text = (tmp_path / "run/methods-paragraph.md").read_text("utf-8")
    assert ("neighbouring features" in text) == (most == 16)
