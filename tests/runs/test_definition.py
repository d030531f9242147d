import json
import shutil

import pytest
from making import TINY

import oncofed
from oncofed import OncofedError, Study
from oncofed.algorithms.settings import READ_BY
from oncofed.runs import definition
from oncofed.runs.definition import ADDED_SINCE, FORMAT_1, definition_of
from oncofed.study.schema import EXECUTION_SETTINGS, EXTENDING_SETTINGS

pytestmark = pytest.mark.usefixtures("no_report")


def test_every_setting_either_defines_a_run_or_is_known_not_to():
    """A new one goes into ADDED_SINCE or EXECUTION_SETTINGS."""
    placed = {
        *FORMAT_1,
        *ADDED_SINCE,
        *EXECUTION_SETTINGS,
        *EXTENDING_SETTINGS,
        *READ_BY,
        "data",
        "custom_scenarios",
    }
    placed |= {"boxes", "clinical"}  # which count as data do, by their content
    assert not Study.model_fields.keys() - placed


def test_a_study_that_says_nothing_still_means_what_it_did_in_the_first_release():
    assert list(definition_of(Study()).items()) == list(FORMAT_1.items())


def test_a_key_that_a_folder_lacks_means_what_its_release_did(finished, hospitals, tmp_path):
    run = shutil.copytree(finished[0], tmp_path / "run")
    mark = json.loads((run / ".oncofed.json").read_text("utf-8"))
    del mark["definition"]["weight_decay"]
    (run / ".oncofed.json").write_text(json.dumps(mark))
    assert oncofed.train(hospitals, out=run, **TINY)["test"] == finished[1]["test"]
    with pytest.raises(OncofedError, match=r"weight_decay = 0.0 \(now 0.1\)"):
        oncofed.train(hospitals, out=run, weight_decay=0.1, **TINY)


def test_a_later_setting_changes_a_definition_only_when_it_is_used(monkeypatch, tmp_path):
    class Later(Study):
        layers: int = 1

    monkeypatch.setitem(ADDED_SINCE, "layers", 1)
    monkeypatch.setitem(definition.WHEN_ABSENT, "layers", 1)
    stored, layered = definition_of(Study()), Later(layers=5)
    assert definition_of(Later()) == stored
    with pytest.raises(OncofedError, match=r"layers = 1 \(now 5\)"):
        definition.check_unchanged(tmp_path, stored, definition_of(layered), layered.method)
    with pytest.raises(OncofedError, match=r"layers = 5 \(now 1\)"):
        definition.check_unchanged(tmp_path, definition_of(layered), stored, layered.method)
