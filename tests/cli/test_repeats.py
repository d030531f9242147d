import os

import pytest
from making import in_this_process

from oncofed import OncofedError


@pytest.mark.parametrize(
    "words",
    [
        "train data --out run --site-column a --site-column=b",
        "train data --out one --out other",
        "train data --out run --clahe --no-clahe",
        "federation create fed --host a --host b",
        "federation review site --approve a --approve b",
    ],
)
def test_a_flag_with_two_values_is_refused(words, own_folder):
    with pytest.raises(OncofedError, match="takes one value, and was given as"):
        in_this_process(*words.split())


def test_a_repeatable_flag_and_a_value_that_is_given_twice_pass(own_folder):
    words = "train absent --out run --positive a --positive b --seed 1 --seed=1"
    with pytest.raises(OncofedError, match="absent"):
        in_this_process(*words.split())


@pytest.mark.parametrize("command", ["train", "compare", "federation join", "federation rehearse"])
def test_no_flags_name_is_cut_short_in_the_full_help(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80" if os.name == "nt" else "79")  # Windows keeps one back
    in_this_process(*command.split(), "--help-all")
    flags = [word for word in capsys.readouterr().out.split() if word.startswith("--")]
    assert len(flags) > 20 and not [flag for flag in flags if "…" in flag]
