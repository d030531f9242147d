import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest
from making import save, texture

from oncofed.data.decoding.decode import decode
from oncofed.data.decoding.decoded import UnreadableError

GREY = np.arange(256, dtype=np.uint8).reshape(8, 32)
COLOUR = texture(0, colour=True)
TWELVE_BITS = np.rint(GREY * (4095 / 255)).astype(np.uint16)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        *((f"a.{kind}", GREY) for kind in ("png", "TIF", "pgm", "bmp")),
        ("rgb.png", np.dstack([GREY] * 3)),
        ("16.png", GREY.astype(np.uint16) * 257),
        ("12.png", TWELVE_BITS),
        ("12.tif", TWELVE_BITS),
        ("big-endian.tif", TWELVE_BITS.astype(">u2")),
        ("overshoot.tif", np.where(GREY == 255, 1.01, GREY / 255).astype(np.float32)),
        ("any-range.tif", (GREY / 70).astype(np.float32)),
        ("float.tif", (GREY / 255).astype(np.float32)),
    ],
)
def test_one_picture_decodes_alike_from_every_container(tmp_path, name, pixels):
    assert np.array_equal(decode(save(tmp_path / name, pixels)).pixels, GREY)


def test_sixteen_bit_values_stay_apart_and_span_the_range(tmp_path):
    path = save(tmp_path / "a.png", np.array([[0, 1000, 2000, 4095]], np.uint16))
    assert decode(path).pixels.tolist() == [[0, 62, 125, 255]]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_twelve_bit_colour_is_not_black(tmp_path, name):
    cv2.imwrite(str(tmp_path / name), np.rint(COLOUR[..., ::-1] * (4095 / 255)).astype(np.uint16))
    assert np.array_equal(decode(tmp_path / name).pixels, COLOUR)


def test_a_pgm_is_scaled_by_its_own_maximum(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 2 1 4095\n" + struct.pack(">2H", 0, 200))
    assert decode(tmp_path / "a.pgm").pixels.tolist() == [[0, 12]]


@pytest.mark.parametrize("pixels", [GREY, TWELVE_BITS])
def test_white_is_zero_tiffs_are_inverted_once(tmp_path, pixels):
    raw = save(tmp_path / "a.tif", pixels).read_bytes()
    tag = struct.pack("<HHI", 262, 3, 1)
    (tmp_path / "a.tif").write_bytes(raw.replace(tag + b"\1\0", tag + b"\0\0"))
    assert np.array_equal(decode(tmp_path / "a.tif").pixels, 255 - GREY)


def test_palette_and_cmyk_images_give_their_colours(tmp_path):
    palette = PIL.Image.fromarray(COLOUR).quantize(16)
    palette.save(tmp_path / "a.png")
    assert np.array_equal(decode(tmp_path / "a.png").pixels, palette.convert("RGB"))
    PIL.Image.fromarray(COLOUR).convert("CMYK").save(tmp_path / "a.tif")
    assert np.array_equal(decode(tmp_path / "a.tif").pixels, COLOUR)


@pytest.mark.parametrize(("pixels", "background"), [(texture(0), 0), (COLOUR, 255)])
def test_transparency_is_black_in_a_mammogram_and_white_on_a_slide(tmp_path, pixels, background):
    alpha = np.full((40, 40), 255, np.uint8)
    alpha[:10] = 0
    found = decode(save(tmp_path / "a.png", np.dstack([pixels, alpha]))).pixels
    assert (found[:10] == background).all() and np.array_equal(found[10:], pixels[10:])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_rotation_is_applied(tmp_path, name):
    exif = PIL.Image.Exif()
    exif[274] = 6
    options = {"quality": 100} if name == "a.jpg" else {}
    found = decode(save(tmp_path / name, np.rot90(GREY), exif=exif, **options)).pixels
    np.testing.assert_allclose(found.astype(int), GREY, atol=2)


def header_only_png(side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.png", b"", "empty"),
        ("a.png", b"<html>404</html>", "not a DICOM, PNG"),
        ("a.jpg", cv2.imencode(".jpg", texture(0, 200))[1].tobytes()[:3000], "damaged"),
        ("a.png", header_only_png(9_000), "past the limit"),
        ("a.png", header_only_png(100_000), "past the limit"),
        ("a.svs", b"II*\0", "whole slide.*of their own"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UnreadableError, match=cause):
        decode(tmp_path / name)


@pytest.mark.parametrize(
    ("sides", "cause"), [((64, 32, 16), "whole slide"), ((32, 32), "2 frames")]
)
def test_pyramids_and_stacks_are_refused(tmp_path, sides, cause):
    first, *rest = (PIL.Image.fromarray(texture(0, side)) for side in sides)
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    with pytest.raises(UnreadableError, match=cause):
        decode(tmp_path / "a.tif")


@pytest.mark.parametrize("scanned", [0, 20])
def test_the_unscanned_part_of_bare_glass_is_white(tmp_path, scanned):
    tile = np.zeros((40, 40, 4), np.uint8)
    tile[:, :scanned] = 243, 243, 243, 255
    assert (decode(save(tmp_path / "a.png", tile)).pixels[:, scanned:] == 255).all()


def test_partial_transparency_blends_as_pillow_does(tmp_path):
    rgba = np.random.default_rng(0).integers(256, size=(1100, 1000, 4), dtype=np.uint8)
    white = PIL.Image.new("RGBA", (1000, 1100), "white")
    expected = PIL.Image.alpha_composite(white, PIL.Image.fromarray(rgba)).convert("RGB")
    assert np.array_equal(decode(save(tmp_path / "a.png", rgba)).pixels, expected)


@pytest.mark.parametrize(
    ("brand", "said"), [(b"heix", "HEIC"), (b"mif1", "HEIC"), (b"avif", "AVIF")]
)
def test_a_phones_format_is_named_whatever_the_file_is_called(tmp_path, brand, said):
    (tmp_path / "a.jpg").write_bytes(b"\0\0\0\x1cftyp" + brand + bytes(200))
    with pytest.raises(UnreadableError, match=f"{said}.*Export it as JPEG"):
        decode(tmp_path / "a.jpg")
