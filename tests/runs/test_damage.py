import shutil

import pytest
from making import TINY

import oncofed
from oncofed import OncofedError
from oncofed.api import draw_report
from oncofed.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_report")
SETTINGS = TINY | {"method": "scaffold", "batchnorm": "local", "keep": "last"}


def zeroed(raw):
    return raw[: len(raw) // 2].ljust(len(raw), b"\0")


def truncated(raw):
    return raw[:-100]


@pytest.fixture(scope="module")
def whole(hospitals, tmp_path_factory):
    oncofed.train(hospitals, out=(out := tmp_path_factory.mktemp("whole")), **SETTINGS)
    return out


@pytest.fixture
def damaged(whole, tmp_path):
    def copy(name, damage):
        shutil.copytree(whole, tmp_path, dirs_exist_ok=True)
        (tmp_path / name).write_bytes(damage((whole / name).read_bytes()))
        return tmp_path

    return copy


@pytest.mark.parametrize("damage", [zeroed, truncated])
@pytest.mark.parametrize("name", ["model.safetensors", "site-models/2-south.safetensors"])
def test_a_damaged_model_never_predicts_and_is_mended_from_the_checkpoint(
    hospitals, whole, damaged, name, damage
):
    run = damaged(name, damage)
    with pytest.raises(OncofedError, match=r"safetensors is damaged.*repeat the command"):
        oncofed.load_model(run / name)
    oncofed.train(hospitals, out=run, **SETTINGS)
    assert (run / name).read_bytes() == (whole / name).read_bytes()


def test_a_damaged_model_without_a_checkpoint_is_refused(hospitals, damaged):
    shutil.rmtree((run := damaged("model.safetensors", truncated)) / "checkpoint")
    with pytest.raises(OncofedError, match=r"is damaged.*restore the file"):
        oncofed.train(hospitals, out=run, **SETTINGS)


@pytest.mark.parametrize("name", ["coordinator", "site-1/round-2"])
def test_training_never_goes_on_from_a_damaged_checkpoint(hospitals, damaged, name):
    run = damaged(f"checkpoint/{name}.safetensors", zeroed)
    with pytest.raises(OncofedError, match="does not match its checksum"):
        oncofed.train(hospitals, out=run, **SETTINGS | {"rounds": 3})


def test_no_report_is_drawn_from_predictions_that_lack_a_row(damaged):
    run = damaged("predictions.csv", lambda raw: b"".join(raw.splitlines(True)[:-1]))
    with pytest.raises(OncofedError, match="missing or damaged"):
        draw_report(RunFolder(run))


def test_a_run_that_began_with_other_layers_frozen_says_why_it_cannot_go_on(
    finished, hospitals, tmp_path, monkeypatch
):
    settings = TINY | {"method": "scaffold", "weights": str(finished[0] / "model.safetensors")}
    with monkeypatch.context() as earlier:
        earlier.setattr("oncofed.models.encoder.Encoder.freeze", lambda *_: None)
        oncofed.train(hospitals, out=tmp_path, **settings | {"rounds": 1})
    with pytest.raises(oncofed.OncofedError, match="froze other layers"):
        oncofed.train(hospitals, out=tmp_path, **settings)


@pytest.mark.parametrize("name", ["splits.csv", "predictions.csv", "study.toml"])
def test_a_zeroed_text_stops_no_evaluation_and_is_written_again(hospitals, damaged, name):
    run = damaged(name, zeroed)
    assert oncofed.evaluate(run, hospitals[0])["alarms"]
    oncofed.train(hospitals, out=run, **SETTINGS)
    assert b"\0" not in (run / name).read_bytes()
