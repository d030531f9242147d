import subprocess
import sys
import warnings
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path

import psutil
import pytest
from making import TINY, command, free_port, rows_of, stopped_after, until

import oncofed
from oncofed import OncofedError
from oncofed.api import draw_report
from oncofed.experiments import grid
from oncofed.experiments.compare.plan import Planner
from oncofed.models.file import read_model
from oncofed.report.latex import tabular
from oncofed.report.table import Table
from oncofed.runs.folder import RunFolder
from oncofed.study.given import given_settings
from oncofed.study.grids import Comparison

PAIR = TINY | {"methods": "fedavg,scaffold", "recipe": "paper", "seeds": 2}
pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def trained(monkeypatch):
    """The folders that are trained into."""
    folders, train = [], grid.train_study
    monkeypatch.setattr(
        grid, "train_study", lambda s, f, r: (folders.append(f.path), train(s, f, r))
    )
    return folders


def models_in(out):
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("model.safetensors")}


def scores_in(out):
    return [row | {"seconds": 0} for row in rows_of(out / "results.csv")]


def test_each_cell_is_the_run_that_train_makes_and_a_seed_is_shared(hospitals, tmp_path):
    settings = PAIR | {"methods": "fedavg,fedprox", "mu": 0, "sites": 3}
    oncofed.compare(hospitals, out=tmp_path / "grid", **settings)
    rows = rows_of(tmp_path / "grid/results.csv")
    assert list(rows[0])[:4] == ["scenario", "method", "recipe", "seed"]
    assert [(r["method"], r["seed"]) for r in rows] == [
        (m, s) for s in "01" for m in ("fedavg", "fedprox")
    ]
    alone = oncofed.train(
        hospitals, out=tmp_path / "alone", sites=3, seed=1, **TINY | {"recipe": "paper"}
    )
    assert float(rows[2]["loss"]) == float(rows[2]["last_loss"]) == alone["test"]["loss"]
    assert (
        int(rows[2]["bytes_sent"]) == sum(record["bytes_sent"] for record in alone["history"]) > 0
    )
    # With no pull FedProx is FedAvg, so only partition, first weights or batches could part them.
    models = [
        (tmp_path / "grid" / row["folder"] / "model.safetensors").read_bytes() for row in rows
    ]
    assert models[0] == models[1] != models[2] == models[3]


def test_only_what_is_new_runs_and_other_settings_are_refused(hospitals, tmp_path, trained):
    oncofed.compare(hospitals, out=tmp_path, **PAIR | {"methods": "fedavg", "seeds": 1})
    plan = oncofed.compare(hospitals, out=tmp_path, dry_run=True, **PAIR)
    assert [(r["state"], r["seconds"] > 0) for r in plan["runs"]] == [("finished", False)] + [
        ("to run", True)
    ] * 3
    assert len(trained) == 1
    first = oncofed.compare(hospitals, out=tmp_path, **PAIR)
    assert (
        oncofed.compare(out=tmp_path, config=tmp_path / "study.toml")["results"] == first["results"]
    )
    assert len(trained) == len(set(trained)) == 4
    with pytest.raises(OncofedError, match=r"lr = 0.001 \(now 0.5\)"):
        oncofed.compare(hospitals, out=tmp_path, **PAIR | {"methods": "feddyn", "lr": 0.5})
    assert len(rows_of(tmp_path / "results.csv")) == 4


def test_a_sweep_spares_other_methods_and_a_divergence_spares_other_runs(
    hospitals, tmp_path, trained
):
    settings = PAIR | {"methods": "fedavg,fedprox", "optimizer": "sgd", "seeds": 1}
    for _ in range(2):
        oncofed.compare(hospitals, out=tmp_path, sweep=["mu=0.1,1e30"], **settings)
    rows = rows_of(tmp_path / "results.csv")
    assert [(row["mu"], row["status"]) for row in rows] == [
        ("", "finished"),
        ("0.1", "finished"),
        ("1e+30", "failed"),
    ]
    assert "not finite" in rows[2]["problem"] and not rows[2]["auc"] and len(trained) == 3
    assert "1 of 3 runs failed" in draw_report(RunFolder(tmp_path)).read_text("utf-8")


def test_where_round_0_won_the_last_rounds_are_compared(hospitals, tmp_path):
    settings = PAIR | {
        "recipe": None,
        "recipes": "robust,paper",
        "methods": "fedavg",
        "lr": 0.3,
        "score": "auc",
    }
    robust, paper = oncofed.compare(hospitals, out=tmp_path, **settings)["conditions"]
    assert (robust["kept_round_0"], paper["kept_round_0"]) == (2, 0)
    rows = [row for row in rows_of(tmp_path / "results.csv") if row["recipe"] == "robust"]
    kept, last = (sum(float(row[name]) for row in rows) / 2 for name in ("auc", "last_auc"))
    (arm,) = robust["arms"]
    assert arm["compared"]["auc"]["mean"] == pytest.approx(last) != kept
    assert "Round 0 won in 2 of 2 runs" in draw_report(RunFolder(tmp_path)).read_text("utf-8")


def test_the_preset_is_the_published_study_and_marks_its_leaks(hospitals, tmp_path):
    preset = files("oncofed") / "presets/aggregation.toml"
    small = {"scenarios": "balanced", "methods": "scaffold-printed", "seeds": 1, "rounds": 1}
    small |= {"local_epochs": 1, "batch_size": 256, "recipe": None}
    (row,) = oncofed.compare(hospitals, out=tmp_path, config=preset, **TINY | small)["results"]
    assert (row["inflated_images"], row["inflated_tp"] + row["inflated_fn"]) == (5000, 2500)
    assert row["images"] < 20
    page = draw_report(RunFolder(tmp_path)).read_text("utf-8")
    assert "repeats a leak on purpose" in page
    assert rows_of(tmp_path / "tables/published.csv")[0]["F1, published"] == "0.993"
    for name in ("heat-map", "learning", "cost", "sites-balanced", "confusion-balanced-paper"):
        assert (tmp_path / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    scaling = read_model(tmp_path / row["folder"] / "model.safetensors")[1].preprocessing
    assert (scaling.mean, scaling.deviation) == ((0, 0, 0), (255, 255, 255))


def test_flags_beat_the_presets_lists_and_leave_each_recipe_whole():
    def planned(**flags):
        given = given_settings(files("oncofed") / "presets/aggregation.toml", flags)
        return [cell.study for cell, _ in Planner(*grid.split_settings(given, Comparison)).cells()]

    assert len(planned()) == 75
    assert {(s.scenario == "balanced", s.local_epochs) for s in planned()} == {
        (True, 20),
        (False, 100),
    }
    few = planned(method="fedprox", scenario="distorted", seeds=1, recipes="paper,robust")
    assert [(study.method, study.lr) for study in few] == [("fedprox", 1e-3), ("fedprox", 1e-4)]


def test_latex_keeps_a_users_text_as_text():
    line = tabular(Table(["a"], [["50% of $x_1 & \\input{y}\n\n"]])).splitlines()[5]
    assert line == r"50\% of \$x\_1 \& \textbackslash{}input\{y\}  \\"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"methods": "fedavg,scafold"}, 'Did you mean "scaffold"'),
        ({"methods": None, "method": "fedavg,fedprox"}, "method = 'fedavg,fedprox'"),
        ({"scenarios": "balanced,distored"}, 'Did you mean "distorted"'),
        ({"sweep": "mu=1,2"}, "Add fedprox"),
        ({"sweep": "local_epoch=1,2"}, 'Did you mean "local_epochs"'),
        ({"sweep": "participation=0.5,2"}, "participation = '2'"),
        ({"sweep": "lr"}, "as in mu="),
        ({"seeds": 1000, "sweep": "lr=1,2,3,4,5,6"}, "12,000 runs"),
        ({"jobs": 2, "scheduler": "tcp://127.0.0.1:1"}, "only one"),
    ],
)
def test_a_wrong_grid_is_refused_before_anything_is_written(hospitals, tmp_path, settings, message):
    with pytest.raises(OncofedError, match=message):
        oncofed.compare(hospitals, out=tmp_path / "out", **PAIR | settings)
    assert not (tmp_path / "out").exists()


LONG = PAIR | {"rounds": 6, "seeds": 1, "methods": "fedavg,scaffold,feddyn"}


@pytest.fixture
def serial(hospitals, tmp_path):
    oncofed.compare(hospitals, out=tmp_path / "serial", **LONG)
    return tmp_path / "serial"


def holder_of_a_run(processes):
    """One that is in the midst of training."""
    for process in processes:
        for file in process.open_files():
            run = Path(file.path).parent
            has_begun = (run / "checkpoint/coordinator.safetensors").exists()
            if has_begun and not (run / "metrics.json").exists():
                return process
    return None


@pytest.mark.servers
def test_local_processes_give_the_serial_results_and_outlive_a_death(hospitals, tmp_path, serial):
    out = tmp_path / "jobs"
    arguments = command("compare", *hospitals, out=out, jobs=2, **LONG)
    with stopped_after(subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)) as first:
        until(lambda: holder_of_a_run(psutil.Process(first.pid).children())).kill()
        assert "Its process died" in first.communicate()[1] and first.returncode == 0
    assert sorted(row["status"] for row in rows_of(out / "results.csv")) == [
        "failed",
        "finished",
        "finished",
    ]
    oncofed.compare(hospitals, out=out, **LONG)
    assert models_in(out) == models_in(serial) and scores_in(out) == scores_in(serial)


@pytest.mark.servers
def test_a_dask_cluster_that_loses_a_worker_gives_the_serial_results(hospitals, tmp_path, serial):
    address, out = f"tcp://127.0.0.1:{(port := free_port())}", tmp_path / "dask"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start(*arguments):
            return stack.enter_context(stopped_after(subprocess.Popen(arguments, cwd=tmp_path)))

        start(sys.executable, "-m", "distributed.cli.dask_scheduler", "--port", str(port), *local)
        worker = sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"
        workers = [psutil.Process(start(*worker, "--nthreads", "2", *local).pid) for _ in range(2)]
        client = start(*command("compare", *hospitals, out=out, scheduler=address, **LONG))
        until(lambda: holder_of_a_run(workers)).kill()
        assert client.wait(240) == 0
    assert models_in(out) == models_in(serial) and scores_in(out) == scores_in(serial)


@pytest.mark.usefixtures("no_report")
def test_a_sweep_of_what_changes_round_0_compares_the_kept_models(hospitals, tmp_path):
    asked = TINY | {"methods": "fedavg", "seeds": 1, "rounds": 0, "sweep": "pooling=last,peaks"}
    (condition,) = oncofed.compare(hospitals, out=tmp_path, **asked)["conditions"]
    assert condition["kept_round_0"] == 0 and len(condition["arms"]) == 2


def test_a_tie_of_rounds_that_changed_nothing_is_called_that_under_any_names(hospitals, tmp_path):
    sweep = ["weight_decay=0.000123456,0.000654321", "warmup_steps=100000"]
    asked = TINY | {"methods": "fedavg", "seeds": 1, "rounds": 1, "lr": 1e-9, "sweep": sweep}
    oncofed.compare(hospitals, out=tmp_path, report_images=False, **asked)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "constrained_layout")
        draw_report(RunFolder(tmp_path))
    assert "hardly moved" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "deviation over seeds" in (tmp_path / "tables/all-tables.tex").read_text("utf-8")


def test_the_plan_counts_a_frozen_encoders_pass_over_the_images_once(hospitals, tmp_path):
    plan = oncofed.compare(hospitals, out=tmp_path, dry_run=True, **PAIR | {"frozen_stages": "all"})
    first, *later = (run["seconds"] for run in plan["runs"])
    assert len(set(later)) == 1 and first > later[0]
