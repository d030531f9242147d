import cv2
import numpy as np
import pytest
from making import SHARED, surveyed, texture

from oncofed.data.decoding.decode import decode
from oncofed.data.decoding.flaws import flaw_of, is_graphic

DISC = cv2.circle(np.zeros((200, 200), np.uint8), (80, 90), 40, 1, -1)
NOISE = np.random.default_rng(0).integers(5, size=(200, 200, 3), dtype=np.uint8)
FILM = DISC * texture(0, 200)


def as_jpeg(pixels):
    return cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 75])[1], 0)


@pytest.mark.parametrize(
    ("pixels", "flaw"),
    [
        (np.full((1, 1), 9, np.uint8), "blank"),
        (np.full((50, 50, 3), (240, 200, 220), np.uint8), "blank"),
        (240 + NOISE, "nearly flat"),
        (np.tile(np.linspace(180, 250, 200).astype(np.uint8), (200, 1)), "nearly flat"),
        (FILM // 9, "nearly black"),
        (4 * NOISE, "nearly flat"),
        (238 + 17 * DISC, "nearly white"),
        (DISC, "drawn"),
        (255 - 255 * DISC, "drawn"),
        (np.dstack([DISC * 128, DISC.T * 128, 0 * DISC]), "drawn"),
        (as_jpeg(255 * DISC), "drawn"),
        (cv2.resize(255 * DISC, (150, 150)), "drawn"),
        (np.pad(np.diag([1, 3, 5, 4]), 60).astype(np.uint8), "nearly flat"),
        (3 * DISC, "drawn"),
        (FILM, None),
        (cv2.putText(FILM.copy(), "L MLO", (90, 190), 0, 1, 255, 3), None),
        (texture(0, colour=True) // 4 + 180, None),
    ],
)
def test_a_picture_that_cannot_be_a_useful_scan_is_noticed(pixels, flaw):
    assert flaw_of(pixels) == flaw


@pytest.mark.shared
@pytest.mark.parametrize("name", ["colon", "ovarian", "cbis-ddsm"])
def test_no_real_scan_is_taken_for_a_mask_or_a_blank(name):
    found = surveyed(SHARED / "data" / name)
    assert not found.sources[0].not_scans and {i.info.flaw for i in found.images} == {None}
    assert not any(is_graphic(decode(image.path).pixels) for image in found.images[::4])
