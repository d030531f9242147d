"""Other tools' feature files, laid out as their own source writes them."""

import hashlib

import h5py
import numpy as np
import pytest
import torch
from making import surveyed
from slides import bag, bag_table, write_features

from oncofed import OncofedError
from oncofed.data.decoding.decoded import UnreadableError
from oncofed.data.slides import feature_files
from oncofed.data.slides.kinds import BagKind, as_integers, common_kind, from_integers
from oncofed.data.slides.resolution import resolution_of

CLASSES = {"classes": "all"}


def kind_of(tmp_path, **attributes):
    path = write_features(tmp_path / "a.h5", bag(0, 0), **attributes)
    return feature_files.examine(path).kind


SPELLINGS = {
    "STAMP 2.0": lambda um: {"extractor": "uni", "unit": "um", "tile_size": um},
    "STAMP 2.1": lambda um: {"extractor": "uni", "tile_size_um": um, "tile_size_px": 224},
    "no encoder": lambda um: {"tile_size_um": np.array([um, um])},
    "older TRIDENT": lambda um: {"patch_size": 256, "target_magnification": 2560 / um},
    "TRIDENT's blank": lambda um: {"encoder": "None", "patch_size": 256, "mag": f"{2560 // um}x"},
    "at level 0": lambda um: {"patch_size_level0": 4 * um, "level0_magnification": 40},
    "Slideflow": lambda um: {"tile_px": 299, "tile_um": um},
    "a resolution": lambda um: {"patch_size": 256, "mpp": 0.99 * um / 256},
    "an objective": lambda um: {"patch_size": 256, "objective_power": 2560 / um},
    "an exponent": lambda um: {"patch_size": 256, "mpp": f"{um / 256:e}"},
}
for name in (
    "mpp_x",
    "pixel_size",
    "pixel_size_um",
    "resolution",
    "um_per_px",
    "microns_per_px",
    "target_spacing_um",
):
    SPELLINGS[name] = lambda um, name=name: {"patch_size": 256, name: um / 256}


@pytest.mark.parametrize("ours", SPELLINGS)
@pytest.mark.parametrize("theirs", ["STAMP 2.0", "older TRIDENT"])
def test_tiles_of_128_and_512_microns_are_never_mixed(tmp_path, ours, theirs):
    small = kind_of(tmp_path, **SPELLINGS[ours](128))
    assert small.parts[1].side == 128
    large = kind_of(tmp_path, **SPELLINGS[theirs](512))
    for told in (large, from_integers(*as_integers(large))):
        with pytest.raises(OncofedError, match="different encoders or scales"):
            common_kind({"a": small, "b": told})


@pytest.mark.parametrize(
    ("name", "values"),
    [("target_magnification", (5, 20)), ("patch_size", (256, 512)), ("patch_level", (0, 1))],
)
def test_a_part_of_a_scale_is_compared_too(tmp_path, name, values):
    with pytest.raises(OncofedError, match="or scales"):
        common_kind({str(value): kind_of(tmp_path, **{name: value}) for value in values})


@pytest.mark.parametrize("name", ["magnification", "objective_power", "target_magnification"])
def test_levels_count_unless_the_tiles_own_magnification_is_stated(tmp_path, name):
    kinds = {str(n): kind_of(tmp_path, patch_level=n, **{name: 40}) for n in (0, 2)}
    assert kinds["0"].contradicts(kinds["2"]) == (name != "target_magnification")


def test_a_model_that_recorded_a_part_of_the_scale_still_takes_its_files(tmp_path):
    for recorded, now_read in [("patch_size", "mpp_x"), ("magnification", "patch_level")]:
        model = from_integers(*as_integers(kind_of(tmp_path, **{recorded: 40})))
        assert not model.contradicts(kind_of(tmp_path, **{recorded: 40, now_read: 1}))


def test_a_resolution_in_a_description_keeps_its_exponent():
    assert resolution_of({"tiff.ImageDescription": "mpp=2.5e-01"}, None).microns_per_pixel == 0.25


@pytest.mark.parametrize("suffix", [".h5", ".npy"])
def test_rows_of_zeros_that_pad_a_bag_are_no_tiles(tmp_path, suffix):
    matrix = bag(0, 0, tiles=9)
    path = write_features(tmp_path / f"a{suffix}", np.pad(matrix, ((0, 600), (0, 0))))
    with feature_files.opened(path) as file:
        assert np.array_equal(np.vstack(list(file.chunks())), matrix)


def test_one_encoder_is_the_same_under_every_version_of_stamp(tmp_path):
    versions = [
        {"extractor": "STAMP-extract-1.1.1_mahmood-uni-0123abcd"},
        {"extractor": "mahmood-uni-0123abcd-4567cdef", "unit": "um", "tile_size": 256.0},
        {"extractor": "uni", "unit": "um", "tile_size_um": 256.0},
    ]
    kinds = {str(n): kind_of(tmp_path, **own) for n, own in enumerate(versions)}
    kind, (warning,) = common_kind(kinds)
    assert kind.identity == kinds["1"].identity == kinds["2"].identity and warning.startswith("0 ")
    with pytest.raises(OncofedError):
        common_kind(kinds | {"3": kind_of(tmp_path, extractor="uni2", tile_size_um=256)})


@pytest.mark.parametrize("words", ["mahmood-uni-0123abcd", ""])
def test_a_model_that_recorded_no_scale_still_takes_its_files(tmp_path, words):
    digest = hashlib.sha256(b"'mahmood-uni-0123abcd'").hexdigest()[:12]
    model = BagKind(width=12, encoder=words, identity=digest)
    file = kind_of(tmp_path, extractor="mahmood-uni-0123abcd", unit="um", tile_size=256)
    common_kind({"The model": model, "file": file})


def test_each_piece_of_tissue_may_start_its_own_grid(tmp_path):
    grid = np.array([(x, y) for x in range(0, 1024, 256) for y in range(0, 768, 256)])
    corners = np.vstack([grid + start for start in ((0, 0), (96, 2016), (3000, 64), (160, 5001))])
    path = write_features(tmp_path / "a.h5", bag(0, 0, tiles=len(corners)), coords=corners)
    with feature_files.opened(path) as file:
        assert file.positions().side == 256 and file.positions().is_in_pixels


@pytest.mark.parametrize("shape", [(1, 10, 12), (10, 1, 12), (10, 12)])
@pytest.mark.parametrize("suffix", [".h5", ".pt"])
def test_an_axis_of_one_is_passed_over(tmp_path, shape, suffix):
    matrix, corners, path = bag(0, 0, tiles=10), np.ones((1, 10, 2)), tmp_path / f"a{suffix}"
    if suffix == ".h5":
        write_features(path, matrix.reshape(shape), coords=corners, tile_size_um=64)
    else:
        held = {"features": torch.tensor(matrix.reshape(shape)), "coords": torch.tensor(corners)}
        torch.save(held | {"tile_size_um": 64}, path)
    with feature_files.opened(path) as file:
        assert (file.rows(slice(None)) == matrix).all() and file.positions().side == 64


def test_stamps_augmented_tiles_are_left_out(tmp_path):
    path = write_features(tmp_path / "a.h5", matrix := bag(0, 0, tiles=9), "feats", np.eye(9, 2))
    with h5py.File(path, "a") as file:
        file["augmented"] = np.repeat([False, True], [3, 6])
    with feature_files.opened(path) as file:
        assert (np.vstack(list(file.chunks())) == matrix[:3]).all()
        assert len(file.positions().corners) == 3


@pytest.mark.parametrize("value", [0, -1])
def test_a_bag_of_one_value_is_blank(tmp_path, value):
    with pytest.raises(UnreadableError, match="blank"):
        feature_files.examine(write_features(tmp_path / "a.npy", np.full((5, 8), value, "f2")))


@pytest.mark.parametrize("factor", [1e4, 1e-4])
def test_a_slide_of_another_magnitude_is_named(tmp_path, factor):
    table = bag_table(tmp_path, (3, 3))
    surveyed(table, **CLASSES)
    write_features(tmp_path / "1-2.npy", factor * bag(0, 1))
    with pytest.raises(OncofedError, match=r"of 1 slide are far larger or smaller.*1-2\.npy"):
        surveyed(table, **CLASSES)
