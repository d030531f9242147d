"""Errors and events name settings as the front end at work spells them."""

import ast
import logging
from pathlib import Path

import pytest
from making import TINY, in_this_process
from typer.main import get_command

import oncofed
from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.mentions import mentions_in
from oncofed.cli.commands import app
from oncofed.deploy.settings import SiteSettings
from oncofed.study.grids import GRIDS
from oncofed.study.keywords import as_keywords
from oncofed.study.schema import Study
from oncofed.study.settings import EvaluateSettings

TOO_FEW = "Add --folds 5 (or --no-find-copies), lower --lr, or use --keep last and --exact."
FOR_PYTHON = (
    'Add `folds=5` (or `find_copies=False`), lower `lr`, or use `keep="last"` and `exact=True`.'
)


@pytest.mark.parametrize(
    ("written", "worded"),
    [
        (TOO_FEW, FOR_PYTHON),
        ("Give --positive NAME, or another --out.", "Give `positive=NAME`, or another `out`."),
        *[
            (text, text)
            for text in (
                'Class "--rounds" is unknown.',
                "/data/a--seed/b and /data/ --seed/c are empty.",
                "Run `oncofed train --rounds 2`, or next: oncofed report RUN --no-report-images",
                "Its engineer joins with --allow-column.",
            )
        ],
    ],
)
def test_python_gets_keywords_but_a_users_text_and_whole_commands_stay(written, worded):
    with pytest.raises(OncofedError) as caught, as_keywords():
        raise OncofedError(written)
    assert str(caught.value) == worded


def test_an_event_names_its_settings_too(caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    with caplog.at_level(logging.WARNING, "oncofed"), as_keywords():
        log.warning(TOO_FEW)
    (record,) = caplog.records
    assert record.getMessage() == FOR_PYTHON
    assert record.settings == ("folds", "find_copies", "lr", "keep", "exact")


def test_one_fault_is_a_keyword_in_python_and_a_flag_on_the_command_line(hospitals, tmp_path):
    settings = TINY | {"out": tmp_path, "jobs": 2}
    with pytest.raises(OncofedError, match="Add `folds=K`") as caught:
        oncofed.train(hospitals, **settings)
    assert caught.value.settings == ("jobs", "scheduler", "folds")
    with pytest.raises(OncofedError, match="Add --folds K"):
        in_this_process("train", *hospitals, **settings)


def test_every_flag_that_a_message_names_exists():
    def options(command):
        yield from (flag[2:].replace("-", "_") for each in command.params for flag in each.opts)
        for child in getattr(command, "commands", {}).values():
            yield from options(child)

    schemas = Study, EvaluateSettings, SiteSettings, *GRIDS.values()
    known = {*options(get_command(app)), *(name for each in schemas for name in each.model_fields)}
    known |= {"help", "help_all", "node_config"}  # the last is Flower's
    named = {
        mention.setting
        for path in Path(oncofed.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value
        for mention in mentions_in(node.value)
    }
    assert len(named) > 60 and named <= known
