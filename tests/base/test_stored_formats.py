import pytest

from oncofed import OncofedError
from oncofed.base.formats import Format

RENAMED = Format(upgrades=(lambda old: {"b": old["a"]}, lambda old: {"c": 2 * old["b"]}))


def test_a_file_passes_through_each_upgrade_that_came_after_it(tmp_path):
    Format().write(first := tmp_path / "first.json", {"a": 1})
    Format(RENAMED.upgrades[:1]).write(second := tmp_path / "second.json", {"b": 1})
    RENAMED.write(third := tmp_path / "third.json", {"c": 2})
    for path in (first, second, third):
        assert RENAMED.read(path) == {"c": 2, "format_version": 3}


def test_a_newer_file_is_refused_by_its_own_format_alone(tmp_path):
    RENAMED.write(path := tmp_path / "new.json", {"c": 2})
    with pytest.raises(OncofedError, match=r"new\.json has format_version 3.*Upgrade oncofed"):
        Format().read(path)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format_version": "one"}'])
def test_a_damaged_file_is_named(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(OncofedError, match=r"a\.json is damaged"):
        Format().read(tmp_path / "a.json")
