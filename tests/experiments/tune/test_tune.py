import subprocess
from importlib.resources import files

import psutil
import pytest
from making import TINY, command, is_alive, rows_of, stopped_after, until

import oncofed
from oncofed import OncofedError
from oncofed.api import draw_report
from oncofed.data.examples import Examples
from oncofed.experiments.tune.trials import alone
from oncofed.runs.folder import RunFolder
from oncofed.runs.partition import partition, survey_for

pytestmark = pytest.mark.usefixtures("no_report")
SMALL = TINY | {
    "recipe": "paper",
    "trials": 3,
    "search_rounds": 2,
    "seeds": 2,
    "rounds": 1,
    "sites": 2,
}


def trials_in(out):
    return [row | {"seconds": 0} for row in rows_of(out / "trials.csv")]


def test_the_whole_study_runs_and_no_image_that_chose_a_setting_is_tested(
    hospitals, tmp_path, monkeypatch
):
    served, pixels = set(), Examples.pixels

    def watched(self, indices, *rest):
        served.update(str(self.images[index].path) for index in indices)
        return pixels(self, indices, *rest)

    monkeypatch.setattr(Examples, "pixels", watched)
    searched = oncofed.tune(hospitals, out=tmp_path, transfer=False, **SMALL)
    assert not (tmp_path / "results.csv").exists() and "only a random search" in str(
        searched["warnings"]
    )
    searched_with = set(served)
    metrics = oncofed.tune(hospitals, out=tmp_path, **SMALL)

    schemes = {row["scheme"]: row for row in rows_of(tmp_path / "schemes.csv")}
    assert list(schemes) == ["north", "south", "combined", "geometric", "surface", "default"]
    for name in ("north", "south"):
        own = (row for row in trials_in(tmp_path) if row["data"] == name)
        best = min(own, key=lambda row: float(row["validation_loss"]))
        assert all(schemes[name][key] == best[key] for key in schemes[name].keys() - {"scheme"})
    expected = oncofed.combine([schemes["north"], schemes["south"]])
    assert {name: str(value) for name, value in expected.items()}.items() <= schemes[
        "combined"
    ].items()

    rows = rows_of(tmp_path / "results.csv")
    assert len(rows) == 12 and {row["model"] for row in rows} == {"test_resnet"}
    splits = [rows_of(tmp_path / row["folder"] / "splits.csv") for row in rows]
    (tested,) = {frozenset(r["path"] for r in split if r["split"] == "test") for split in splits}
    assert len(tested) == 14 and len(searched_with) == 56 and not tested & searched_with
    assert splits[0] == splits[5] != splits[6]

    again = oncofed.train(
        config=tmp_path / "schemes/test_resnet-combined.toml", out=tmp_path / "again"
    )
    assert again["test"]["loss"] == float(rows[2]["loss"])
    losses = {
        a["arm"]["scheme"]: sum(c[-1]["loss"] for c in a["curves"])
        for a in metrics["conditions"][0]["arms"]
    }
    assert f"with the scheme {min(losses, key=losses.get)}." in draw_report(
        RunFolder(tmp_path)
    ).read_text("utf-8")


@pytest.mark.servers
def test_a_killed_parallel_search_with_more_trials_is_the_unbroken_serial_one(hospitals, tmp_path):
    whole, broken, settings = tmp_path / "whole", tmp_path / "broken", SMALL | {"trials": 13}
    oncofed.tune(hospitals[0], out=whole, **settings)
    assert {row["state"] for row in trials_in(whole)} == {"complete", "pruned"}
    assert {row["rounds"] for row in trials_in(whole) if row["state"] == "pruned"} == {"1"}
    assert [row["scheme"] for row in rows_of(whole / "schemes.csv")] == ["north"]
    arguments = command("tune", hospitals[0], out=broken, jobs=2, **settings | {"trials": 11})
    with stopped_after(subprocess.Popen(arguments)) as process:
        early = until(lambda: next(broken.glob("search/*/*/trial-5.json"), None))
        workers = psutil.Process(process.pid).children()
    until(lambda: not any(map(is_alive, workers)))
    written = early.stat().st_mtime_ns
    oncofed.tune(hospitals[0], out=broken, **settings)
    assert trials_in(broken) == trials_in(whole) and early.stat().st_mtime_ns == written
    with pytest.raises(OncofedError, match="holds a run with space"):
        oncofed.tune(hospitals[0], out=broken, space="lr=0.1..1", **settings)


def test_a_trial_that_diverges_or_outgrows_memory_is_recorded(hospitals, tmp_path, monkeypatch):
    def check_memory(learner, width, height, batch):
        if batch > 16:
            raise MemoryError

    monkeypatch.setattr("oncofed.runs.simulation.federation.check_memory", check_memory)
    space = {"lr": [1e-3, 1e30], "optimizer": "sgd", "batch_size": [8, 32]}
    oncofed.tune(
        hospitals[0], out=tmp_path, space=space, **SMALL | {"trials": 10, "recipe": "robust"}
    )
    for row in trials_in(tmp_path):
        cause = (
            "memory" if row["batch_size"] == "32" else "finite" * (row["learning_rate"] == "1e+30")
        )
        assert cause in row["problem"] and (row["state"] == "failed") == bool(cause)
        assert cause or row["rounds"] == ("1" if row["state"] == "pruned" else "2")  # not round 0
    assert len({row["problem"][:3] for row in trials_in(tmp_path)}) >= 3
    assert draw_report(RunFolder(tmp_path)).exists()


def test_a_trial_is_never_given_a_test_image_or_another_datas(hospitals):
    study = oncofed.Study(data=hospitals, **TINY)
    held = alone(partition(study, survey_for(study)), source=1).images
    assert {(image.site, image.split) for image in held} == {
        ("south", "train"),
        ("south", "validation"),
    }


def test_the_preset_runs_all_six_models_from_random_weights(hospitals, tmp_path):
    small = {
        "image_size": 64,
        "trials": 1,
        "search_epochs": 1,
        "local_epochs": 1,
        "transfer": False,
    }
    config = files("oncofed") / "presets/transfer.toml"
    settings = {name: value for name, value in TINY.items() if name != "model"} | small
    metrics = oncofed.tune(hospitals[1], out=tmp_path, config=config, **settings)
    assert len({row["model"] for row in metrics["trials"] if row["state"] == "complete"}) == 6
    assert len(metrics["schemes"]) == 6


def test_compression_is_for_the_federation_and_changes_no_trial(hospitals, tmp_path):
    quick = SMALL | {"trials": 1, "transfer": False}
    for name, is_on in (("plain", False), ("compressed", True)):
        oncofed.tune(hospitals[:1], out=tmp_path / name, compress=is_on, **quick)
    assert trials_in(tmp_path / "plain") == trials_in(tmp_path / "compressed")
