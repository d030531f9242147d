import pytest
from making import TINY
from typer.main import get_command

from oncofed import OncofedError, Study
from oncofed.base.commands import words_of
from oncofed.cli.commands import app
from oncofed.console.forms import Form, as_typed
from oncofed.console.labels import with_fields_for_flags
from oncofed.study.checking import checked
from oncofed.study.describing import NOT_TYPED


def form_with(typed):
    return Form(Study, Study.model_fields, typed=typed)


def test_every_setting_has_a_field_and_an_empty_form_changes_none():
    form = form_with({name: [" "] for name in Study.model_fields})
    names = [name for section in form.sections(()).values() for name in section]
    assert sorted(names) == sorted(Study.model_fields.keys() - NOT_TYPED)
    assert all(form[name].label and form[name].help for name in names) and not form.settings


def test_the_command_that_a_form_shows_gives_the_study_that_was_typed(monkeypatch):
    chosen = TINY | {"positive": ["-1", "a b"], "subgroup": ["age:50,65"], "baselines": True}
    typed = as_typed(chosen) | {"positive": ["-1\r\n\r\n a b "]}
    given = {}
    monkeypatch.setattr("oncofed.train", lambda data, out, config, **flags: given.update(flags))
    monkeypatch.setattr("oncofed.cli.terminal.show", lambda *_: None)
    words = words_of("train", "-data", **form_with(typed).settings, out="run")
    get_command(app).main(words, standalone_mode=False)
    assert checked(Study, given) == Study(**chosen)


@pytest.mark.parametrize(
    ("typed", "wrong"),
    [
        ({"rounds": ["many"], "lr": ["-1"], "seed": ["3"]}, {"rounds", "lr"}),
        ({"classes": ["a,b"], "target_sensitivity": ["0.9"]}, {"target_sensitivity"}),
    ],
)
def test_an_error_stands_beside_the_fields_that_caused_it(typed, wrong):
    with pytest.raises(OncofedError) as refusal:
        checked(Study, (form := form_with(typed)).settings)
    form = form.with_error(refusal.value)
    assert {name for name in Study.model_fields if name in form.errors} == wrong
    assert all(form[name].values == texts for name, texts in typed.items())


def test_a_message_names_a_field_where_it_named_a_flag():
    message = 'Name it with --label-column NAME, or add --no-find-copies. "--lr" is --json text.'
    assert with_fields_for_flags(message) == (
        'Name it with “Outcome column”, or add “Find copies” set to no. "--lr" is --json text.'
    )
