import json
import re
import signal
import subprocess
import sys
import time

import pytest
from making import SHARED, TINY, command, in_this_process, oncofed_cli, rows_of

import oncofed

LONG = TINY | {"method": "scaffold", "recipe": "paper", "rounds": 12}


def test_train_prints_only_json_when_asked_and_a_table_otherwise(
    hospitals, finished, tmp_path, capsys
):
    first = oncofed_cli("train", *hospitals, "--json", out=tmp_path, **TINY)
    assert first.returncode == 0
    assert json.loads(first.stdout)["test"] == finished[1]["test"]
    assert all(line.startswith("Warning: ") for line in first.stderr.splitlines())
    in_this_process("train", config=tmp_path / "study.toml", out=tmp_path)
    shown = capsys.readouterr().out
    assert "Sensitivity" in shown and str(tmp_path / "report.html") in shown


@pytest.fixture(scope="module")
def unbroken(hospitals, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    oncofed.train(hospitals, out=out, **LONG)
    return (out / "model.safetensors").read_bytes()


@pytest.mark.usefixtures("no_report")
@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(
    hospitals, unbroken, tmp_path, how
):
    process = subprocess.Popen(
        command("train", *hospitals, out=tmp_path, **LONG),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a job may inherit "ignore"
    )
    while not any(tmp_path.glob("checkpoint/site-1/round-[3-9]*")) and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(getattr(signal, how))
    _, said = process.communicate()
    assert process.returncode != 0 and "Traceback" not in said
    assert not (tmp_path / "model.safetensors").exists()
    oncofed.train(hospitals, out=tmp_path, **LONG)
    assert (tmp_path / "model.safetensors").read_bytes() == unbroken
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "nowhere", "--out", "x"], "nowhere does not exist"),
        (["train", "--out", "x"], "No DATA"),
        (["train", ".", "--out", "x", "--rounds", "many"], "rounds = 'many'"),
        (["train", ".", "--out", "x", "--scenario", "distort"], 'Did you mean "distorted"'),
        (["train", "--out", "x", "--config", "gone.toml"], "Cannot read"),
        (["inspect", "."], "No labelled images"),
        (["report", "."], "not a finished run"),
    ],
)
def test_bad_input_gets_one_message_and_no_traceback(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = oncofed_cli(*arguments)
    assert result.returncode == 1 and not result.stdout
    assert message in result.stderr and len(result.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_predict_writes_its_three_columns_and_spares_other_files(finished, hospitals, tmp_path):
    in_this_process("predict", finished[0], hospitals[1], out=tmp_path / "a.csv")
    rows = rows_of(tmp_path / "a.csv")
    assert len(rows) == 30 and list(rows[0]) == ["path", "probability", "predicted"]
    (tmp_path / "labels.csv").write_text("path,label\n")
    with pytest.raises(oncofed.OncofedError, match=r"labels\.csv"):
        in_this_process("predict", finished[0], hospitals[1], out=tmp_path / "labels.csv")
    assert (tmp_path / "labels.csv").read_text("utf-8") == "path,label\n"


def test_inspect_fits_one_screen(hospitals):
    result = oncofed_cli("inspect", *hospitals)
    findings, advice = (part.splitlines() for part in result.stdout.rsplit("\n\n", 1))
    assert result.returncode == 0 and len(findings) <= 24 and len(advice) <= 6
    assert "70 images in 70 groups" in result.stdout
    *_, time, advised = result.stdout.splitlines()
    assert time.startswith("Next, in about") and advised.startswith("  oncofed train ")


def test_help_imports_nothing_heavy():
    started = [sys.executable, "-X", "importtime", "-m", "oncofed", "train", "--help"]
    result = subprocess.run(started, capture_output=True, encoding="utf-8", check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "numpy", "matplotlib"}
    assert "--rounds" in result.stdout


@pytest.mark.parametrize(
    "name",
    ["train", "compare", "tune", "inspect", "embed", "evaluate", "adapt", "predict"]
    + [f"federation {name}" for name in ("rehearse", "train", "check", "join")],
)
def test_help_shows_about_a_dozen_flags_and_help_all_the_rest(name, capsys, monkeypatch):
    def flags_in(asked):
        in_this_process(*name.split(), asked)
        text = capsys.readouterr().out
        return set(re.findall(r"^│[ *]{1,6}(--[a-z-]+)", text, re.M)) - {"--help"}, text

    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 200)
    (few, text), (every, _) = flags_in("--help"), flags_in("--help-all")
    assert 8 <= len(few) <= 14 and few <= every
    assert few == every or f"--help-all shows {len(every - few)} more" in text


def test_no_flag_is_cut_off_at_80_columns(capsys, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 80)
    in_this_process("train", "--no-compress", "--help")
    text = capsys.readouterr().out
    assert "--secure-aggregation " in text and "…" not in text


def test_the_demo_learns_from_five_hospitals_marked_as_synthetic(tmp_path, capsys):
    in_this_process("demo", out=tmp_path, rounds=0)
    shown = capsys.readouterr().out
    assert "synthetic images" in shown and "Gain over alone" in shown
    assert "joining clearly raised the AUC of synthetic-rural" in shown
    metrics = json.loads((tmp_path / "metrics.json").read_text("utf-8"))
    assert len(metrics["sites"]) == 5 and metrics["test"]["auc"] > 0.75
    assert "Synthetic images" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.shared
def test_two_real_hospitals_train_to_a_useful_model(tmp_path):
    data = [SHARED / "data/colon", SHARED / "data/ovarian"]
    flags = ["--negative", "colon_n", "--negative", "Non_Cancerous", "--json"]
    result = oncofed_cli(
        "train", *data, *flags, method="scaffold", rounds=1, image_size=64, out=tmp_path
    )
    metrics = json.loads(result.stdout)
    assert list(metrics["sites"]) == ["colon", "ovarian"]
    assert min(metrics["test"]["sensitivity"], metrics["test"]["specificity"]) > 0.85


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("preset", ["mammography", "histopathology"])
def test_new_writes_a_study_that_trains_and_never_replaces_one(
    hospitals, tmp_path, monkeypatch, preset
):
    monkeypatch.chdir(tmp_path)
    assert oncofed_cli("new", preset).returncode == 0
    assert "already exists" in oncofed_cli("new", preset).stderr
    metrics = oncofed.train(hospitals, out="run", config=f"{preset}.toml", **TINY)
    assert metrics["settings"]["pooling"] == "peaks"


@pytest.mark.usefixtures("no_report")
def test_a_flag_that_is_not_given_leaves_the_study_files_value(hospitals, tmp_path):
    (tmp_path / "s.toml").write_text('positive = "benign"\nnegative = "malignant"\nclahe = true')
    in_this_process("train", *hospitals, config=tmp_path / "s.toml", out=tmp_path / "run", **TINY)
    settings = json.loads((tmp_path / "run/metrics.json").read_text("utf-8"))["settings"]
    assert (settings["positive"], settings["clahe"]) == (["benign"], True)


@pytest.mark.skipif(sys.platform == "win32", reason="/dev/stdin")
def test_a_study_file_may_come_from_a_pipe():
    words = command("train", ".", out="x", config="/dev/stdin")
    result = subprocess.run(words, input="ronuds = 3", capture_output=True, text=True)
    assert 'Did you mean "rounds"' in result.stderr
