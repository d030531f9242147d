import pytest
from hypothesis import given
from hypothesis import strategies as st

from oncofed.base.files import read_text

WESTERN = "abcXYZ019_-./ ,;éüñ€’"  # "ß’" in Windows-1252 is also valid UTF-8
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@given(data=st.data())
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, encoding, data):
    letters = WESTERN if encoding == "cp1252" else WESTERN + "Жλ良性"
    names = data.draw(st.lists(st.text(letters, max_size=12), max_size=30))
    lines = ["path,label", *(f"images/{name}.png,benign" for name in names), ""]
    (tmp_path / "a.csv").write_bytes("\r\n".join(lines).encode(encoding))
    assert read_text(tmp_path / "a.csv", 2**20) == "\n".join(lines)


def test_a_byte_that_windows_1252_lacks_spoils_no_other(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"l\x92\x9cil,\x81")
    assert read_text(tmp_path / "a.csv", 99) == "l’œil,\ufffd"
