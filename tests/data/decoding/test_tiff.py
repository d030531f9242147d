import numpy as np
import PIL.Image
import pytest
import tifffile
from making import texture
from PIL import ImageOps

from oncofed.data.decoding.decode import decode
from oncofed.data.decoding.decoded import UnreadableError

COLOUR = texture(0, 48, colour=True)[:32]
COLOUR[0, :2] = [[0] * 3, [255] * 3]
PLANES = np.moveaxis(COLOUR, 2, 0)
DEPTHS = {
    "uint8": lambda p: p,
    "uint16": lambda p: p.astype(np.uint16) * 257,
    "12 bits in int16": lambda p: np.rint(p * (4095 / 255)).astype(np.int16),
    "uint32": lambda p: p.astype(np.uint32),
    "float16": lambda p: (p / 255).astype(np.float16),
    "float32 to 255": lambda p: p.astype(np.float32),
    "float64": lambda p: p / 255,
}


@pytest.fixture
def written(tmp_path):
    def write(values, **options):
        tifffile.imwrite(tmp_path / "a.tif", values, **options)
        return tmp_path / "a.tif"

    return write


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "lzw", "byteorder": ">"},
        {"compression": "zstd", "tile": (16, 16)},
        {"bigtiff": True, "rowsperstrip": 5},
    ],
    ids=str,
)
def test_every_depth_and_arrangement_gives_the_same_picture(written, depth, options):
    stored = DEPTHS[depth]
    for values, planar in ((COLOUR, "contig"), (PLANES, "separate")):
        path = written(stored(values), photometric="rgb", planarconfig=planar, **options)
        assert np.array_equal(decode(path).pixels, COLOUR)
    assert np.array_equal(decode(written(stored(PLANES[1]), **options)).pixels, PLANES[1])


@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_three_pages_that_are_declared_channels_are_one_colour_picture(written, kind):
    options = {"photometric": "minisblack", "metadata": {"axes": "CYX"}, kind: True}
    assert np.array_equal(decode(written(PLANES, **options)).pixels, COLOUR)


@pytest.mark.parametrize("mode", ["1", "P", "LA", "RGBA", "CMYK", "YCbCr", "LAB", "RGB"])
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_what_libtiff_writes_reads_as_its_png_does(tmp_path, mode, compression):
    image = PIL.Image.fromarray(COLOUR).convert(mode)
    if mode in ("LA", "RGBA"):
        image.putalpha(PIL.Image.fromarray(PLANES[0]))
    image.save(tmp_path / "a.tif", compression=compression)
    (image.convert("RGB") if mode in ("CMYK", "YCbCr", "LAB") else image).save(tmp_path / "a.png")
    ours, expected = (decode(tmp_path / name).pixels.astype(int) for name in ("a.tif", "a.png"))
    np.testing.assert_allclose(ours, expected, atol=2 if mode == "YCbCr" else 0)


@pytest.mark.parametrize("photometric", ["rgb", "ycbcr"])
def test_jpeg_within_tiff_keeps_its_colours(written, photometric):
    coding = {"level": 100, "outcolorspace": photometric}
    path = written(COLOUR, photometric="rgb", compression="jpeg", compressionargs=coding)
    with PIL.Image.open(path) as image:
        np.testing.assert_allclose(decode(path).pixels.astype(int), image.convert("RGB"), atol=2)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_as_exif_defines_it(written, orientation):
    image = PIL.Image.fromarray(COLOUR)
    image.getexif()[274] = orientation
    path = written(COLOUR, photometric="rgb", extratags=[(274, "H", 1, orientation, True)])
    assert np.array_equal(decode(path).pixels, ImageOps.exif_transpose(image))


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (PLANES, {"photometric": "minisblack", "metadata": None}, "save it as one RGB picture"),
        (PLANES, {"imagej": True, "metadata": {"axes": "ZYX"}}, "3 grey pages"),
        (np.vstack([PLANES] * 2), {"imagej": True, "truncate": True}, "6 frames"),
        (np.dstack([COLOUR] * 2), {"planarconfig": "contig"}, "6 channels"),
        (PLANES[0].astype(np.complex64), {}, "type complex64"),
        (PLANES[0] * np.nan, {}, "not numbers"),
    ],
)
def test_what_is_not_one_picture_is_refused_with_its_own_cure(written, values, options, cause):
    with pytest.raises(UnreadableError, match=cause):
        decode(written(values, **options))


@pytest.mark.parametrize("options", [{}, {"compression": "lzw", "rowsperstrip": 4}], ids=str)
def test_a_file_that_is_cut_short_is_never_filled_in(written, options):
    path = written(COLOUR, photometric="rgb", **options)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(UnreadableError, match="damaged"):
        decode(path)


@pytest.mark.parametrize("place", ["after", "before", "above"])
def test_a_thumbnail_is_passed_over_wherever_it_stands(tmp_path, place):
    pages = [(COLOUR, {"tile": (16, 16)}), (COLOUR[::4, ::4], {"subfiletype": 1})]
    if place == "above":
        pages[1][1]["subifds"] = 1
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for pixels, options in pages if place == "after" else pages[::-1]:
            file.write(pixels, photometric="rgb", **options)
    assert np.array_equal(decode(tmp_path / "a.tif").pixels, COLOUR)


def test_an_alpha_of_fewer_bits_than_its_file_is_still_opaque(written):
    values = np.dstack([COLOUR, np.full(COLOUR.shape[:2], 255)]).astype(np.uint16)
    assert np.array_equal(decode(written(values, photometric="rgb")).pixels, COLOUR)
