"""On a real store: SQLite, with its artifacts in a folder."""

import logging
import os

import pytest
from federations import MARKER, Direct, holding_marker, marked_sites, no_report
from making import TINY, free_port, in_this_process
from mlflow import MlflowClient

import oncofed
from oncofed.deploy.real_sites import train_on_real_sites
from oncofed.deploy.real_study import study_for_sites
from oncofed.runs.folder import RunFolder
from oncofed.study.given import GivenSettings
from oncofed.tracking import tracked

TRACKED = TINY | {"track": "mlflow"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("mlflow")


@pytest.fixture
def store(home, monkeypatch, request):
    """Gives this test's runs, the first foremost."""
    monkeypatch.chdir(home)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{home.as_posix()}/mlflow.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", request.node.name)
    client = MlflowClient(uri)
    experiment = client.create_experiment(request.node.name, (home / "artifacts").as_uri())
    client.runs = lambda: client.search_runs([experiment])[::-1]
    return client


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Paths, file names and patients hold a marker. So do a warning and a skipped file's note."""
    tables = marked_sites(tmp_path_factory.mktemp(MARKER))
    (tables[0].parent / f"{MARKER}-0.png").write_bytes(b"broken")
    return tables


def test_settings_rounds_scores_and_the_report_are_logged_and_nothing_of_a_patient(
    store, home, tables, tmp_path
):
    asked = TRACKED | {
        "skip_unreadable": True,
        "subgroup": "patient",
        "patient_pattern": f"({MARKER}-.)",
    }
    found = oncofed.train(tables, out=tmp_path, **asked)
    own = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert MARKER in str(found["warnings"]) and "image/jpeg" in own
    (run,) = store.runs()
    assert run.info.status == "FINISHED"
    assert run.data.params["method"] == "fedavg" and run.data.params["rounds"] == "2"
    scores = [run.data.metrics[f"test/auc{end}"] for end in ("", "_low", "_high")]
    assert scores == [found["test"]["auc"], *found["intervals"]["auc"]]
    curve = store.get_metric_history(run.info.run_id, "validation/loss")
    assert [(m.step, m.value) for m in curve] == [
        (record["round"], record["validation"]["loss"]) for record in found["history"]
    ]
    (page,) = (path for path in home.glob(f"artifacts/{run.info.run_id}/**/*") if path.is_file())
    text = page.read_text(encoding="utf-8")
    assert f"{found['test']['auc']:.3f}" in text and "image/jpeg" not in text
    assert not holding_marker(home)
    oncofed.train(tables, out=tmp_path, **asked)
    assert len(store.runs()) == 1


@pytest.mark.usefixtures("no_report")
def test_a_grid_is_one_run_with_a_child_for_each_of_its_own(store, home, tables, tmp_path):
    asked = TRACKED | {
        "methods": "fedavg,fedprox",
        "seeds": 1,
        "rounds": 1,
        "skip_unreadable": True,
    }
    oncofed.compare(tables, out=tmp_path, dry_run=True, **asked)
    assert not store.runs()
    rows = oncofed.compare(tables, out=tmp_path, **asked)["results"]
    parent, *children = store.runs()
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    assert {run.data.params["method"]: run.data.metrics["test/loss"] for run in children} == {
        row["method"]: row["loss"] for row in rows
    }
    assert store.list_artifacts(parent.info.run_id) and not holding_marker(home)


def test_a_real_federations_rounds_are_logged_as_they_end_and_a_stop_is_told(
    store, tables, tmp_path
):
    def stop_in_round_2(site, task, reply):
        if getattr(task, "round", None) == 2 and type(task).__name__ == "Train":
            raise KeyboardInterrupt
        return reply

    given, folder = GivenSettings(TRACKED | {"exact": True}, {}), RunFolder(tmp_path / "run")
    link, study = Direct(tables[1:], tmp_path, stop_in_round_2), study_for_sites(given, 2)
    with pytest.raises(KeyboardInterrupt):
        tracked(lambda: train_on_real_sites(study, folder, link, no_report), given, folder)
    (run,) = store.runs()
    assert run.info.status == "KILLED"
    assert [m.step for m in store.get_metric_history(run.info.run_id, "seconds")] == [0, 1]
    assert not any(b"mlflow" in message for message in link.posted)


@pytest.mark.usefixtures("no_report")
def test_a_store_that_is_down_costs_one_warning_and_is_caught_up_later(
    store, hospitals, finished, tmp_path, caplog
):
    working = os.environ["MLFLOW_TRACKING_URI"]
    os.environ["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{free_port()}"
    with caplog.at_level(logging.WARNING, "oncofed"):
        assert oncofed.train(hospitals, out=tmp_path, **TRACKED)["test"] == finished[1]["test"]
    assert caplog.text.count("MLflow failed") == 1
    os.environ["MLFLOW_TRACKING_URI"] = working
    in_this_process("train", config=tmp_path / "study.toml", out=tmp_path, track="none")
    assert not store.runs()
    in_this_process("train", config=tmp_path / "study.toml", out=tmp_path)
    (run,) = store.runs()
    assert len(store.get_metric_history(run.info.run_id, "seconds")) == 3


def test_tracking_without_a_store_is_refused_before_any_work(hospitals, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with pytest.raises(oncofed.OncofedError, match="MLFLOW_TRACKING_URI"):
        oncofed.train(hospitals, out=tmp_path / "run", **TRACKED)
    with pytest.raises(oncofed.OncofedError, match="mlflow"):
        oncofed.train(hospitals, out=tmp_path / "run", track="wandb")
    assert not (tmp_path / "run").exists()
