import torch
from safetensors.torch import load_file, save_file

from oncofed.base.errors import DamagedError
from oncofed.base.tensor_file import read_tensors, write_tensors
from oncofed.base.tensors import Tensors

TENSORS = Tensors({"a": torch.arange(6.0).view(2, 3), "b": torch.tensor(7)})
METADATA = {"threshold": "0.25"}


def test_no_single_flipped_bit_changes_what_is_read(tmp_path):
    write_tensors(path := tmp_path / "a.safetensors", TENSORS, METADATA)
    whole, refused = path.read_bytes(), 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            tensors, metadata = read_tensors(path, "Mend it.")
        except DamagedError as error:
            refused += "a.safetensors" in str(error)
        else:  # the checksum's own key was hit
            torch.testing.assert_close(dict(tensors), dict(TENSORS), rtol=0, atol=0)
            assert METADATA.items() <= metadata.items()
    assert refused > 0.9 * len(whole)


def test_the_library_reads_our_files_and_we_read_its_without_a_checksum(tmp_path):
    write_tensors(tmp_path / "ours", TENSORS, METADATA)
    save_file(load_file(tmp_path / "ours"), tmp_path / "theirs", METADATA)
    for name in ("ours", "theirs"):
        tensors, metadata = read_tensors(tmp_path / name, "")
        assert metadata == METADATA and torch.equal(tensors["a"], TENSORS["a"])
