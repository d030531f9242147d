import pytest
from making import in_this_process

from oncofed import OncofedError
from oncofed.privacy.identity import KeyRoster, Keys


@pytest.fixture
def lines(tmp_path, capsys):
    for name in "abc":
        in_this_process("federation", "key", tmp_path / name, name=name)
    return capsys.readouterr().out.splitlines()


def test_sites_see_one_fingerprint_however_the_roster_was_saved(lines, tmp_path, capsys):
    (tmp_path / "a.txt").write_text("\n".join(lines))
    loose = "\r\n".join(["# ours", *(f" {line.replace(' ', chr(9))} " for line in lines[::-1]), ""])
    (tmp_path / "b.txt").write_bytes(loose.encode("utf-16"))
    (tmp_path / "c.txt").write_text("\n".join([f"a ed25519:{'0' * 64}", *lines[1:]]))
    for name in "abc":
        in_this_process("federation", "trust", tmp_path / name, tmp_path / f"{name}.txt")
    one, other, forged = (said for said in capsys.readouterr().out.splitlines() if "print:" in said)
    assert one == other != forged and Keys(tmp_path / "a").confirmed.fingerprint in one
    with pytest.raises(OncofedError, match="does not hold the key of"):
        Keys(tmp_path / "a").confirm(KeyRoster.read(tmp_path / "c.txt"))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda lines: lines[:2], "lists 2 sites"),
        (lambda lines: [*lines, lines[0].replace("a ", "d ")], "line 4.*twice"),
        (lambda lines: [lines[0], lines[1][:-1], lines[2]], "line 2.*not a name and a key"),
    ],
)
def test_a_wrong_roster_is_explained(lines, tmp_path, change, said):
    (tmp_path / "roster.txt").write_text("\n".join(change(lines)))
    with pytest.raises(OncofedError, match=said):
        KeyRoster.read(tmp_path / "roster.txt")
