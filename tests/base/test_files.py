import os
from contextlib import nullcontext
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oncofed import OncofedError
from oncofed.base.files import close_to_other_users, read_text, write_text

WESTERN = "abcXYZ019_-./ ,;éüñ€’"  # "ß’" in Windows-1252 is also valid UTF-8
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@given(data=st.data())
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, encoding, data):
    letters = WESTERN if encoding == "cp1252" else WESTERN + "Жλ良性"
    names = data.draw(st.lists(st.text(letters, max_size=12), max_size=30))
    lines = ["path,label", *(f"images/{name}.png,benign" for name in names), ""]
    (tmp_path / "a.csv").write_bytes("\r\n".join(lines).encode(encoding))
    assert read_text(tmp_path / "a.csv", 2**20) == "\n".join(lines)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_short_table_of_accented_names_reads_the_same_however_it_was_saved(tmp_path, encoding):
    names = ["Müller", "José", "Éric", "Ångström", "O’Brien", "Núñez", "Weiß", "Œuvre", "€5", "“a”"]
    for header, name, label in product(["", "path,label\n", '"path";x\n'], names, names):
        text = f"{header}{name}.png,{label}\n"
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "a.csv", 999) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_its_byte_order_mark(tmp_path, encoding):
    text = "path,label\nJosé.png,benign\n"
    (tmp_path / "a.csv").write_bytes(f"\ufeff{text}".encode(encoding))
    assert read_text(tmp_path / "a.csv", 999) == text
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    with pytest.raises(OncofedError, match=r"a\.csv.*byte-order mark\. Save it as UTF-8"):
        read_text(tmp_path / "a.csv", 999)


def test_a_byte_that_windows_1252_lacks_spoils_no_accented_letter(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"Jos\xe9,\x81")
    assert read_text(tmp_path / "a.csv", 99) == "José,\x81"


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot sync a folder")
def test_a_durable_file_is_synced_with_every_folder_that_names_it(tmp_path, monkeypatch):
    synced, path = [], tmp_path / "new/a.txt"
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino))
    write_text(path, "text")
    assert synced == [each.stat().st_ino for each in (path, path.parent, tmp_path)]


@pytest.mark.parametrize("refusals", [3, 99])
def test_a_file_that_windows_holds_open_is_waited_for_and_then_named(
    tmp_path, monkeypatch, refusals
):
    answers, replace = iter([True] * refusals), os.replace

    def replace_unless_held(*paths):
        if next(answers, False):
            raise PermissionError(13, "Access is denied")
        replace(*paths)

    write_text(path := tmp_path / "scores.csv", "old")
    monkeypatch.setattr(os, "replace", replace_unless_held)
    monkeypatch.setattr("time.sleep", lambda _: None)
    refused = pytest.raises(OncofedError, match=r"scores\.csv.*Close any program")
    with refused if refusals == 99 else nullcontext():
        write_text(path, "new")
    assert [file.read_text("utf-8") for file in tmp_path.iterdir()] == [
        "old" if refusals == 99 else "new"
    ]


@pytest.mark.skipif(os.name != "posix", reason="POSIX rights")
def test_a_folder_that_cannot_be_closed_is_not_left_open_in_silence(tmp_path, caplog, monkeypatch):
    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    tmp_path.chmod(0o755)
    monkeypatch.setattr(Path, "chmod", refuse)
    close_to_other_users(tmp_path)
    assert f"Every account on this machine can read {tmp_path}" in caplog.text
