import numpy as np
import openslide
import pytest
from slides import GLASS, MICRONS, SIDE, picture, slide

from oncofed.data.images.cache import Cache
from oncofed.data.images.decoded import UnreadableError
from oncofed.data.settings import SlideSettings
from oncofed.data.slides import reading
from oncofed.data.slides.bags import examine_bag, tissue_in

PLAN = ["..nn.g", ".nCCnb", "r.nn.k"]
SETTINGS = SlideSettings(tile_microns=MICRONS)


@pytest.mark.parametrize(
    ("name", "zoom"), [("a.tiff", 1), ("a.tiff", 2), ("a.svs", 1), ("a.svs", 4)]
)
def test_every_scanner_gives_the_same_tiles_without_glass_or_ink(tmp_path, name, zoom):
    path = slide(tmp_path / name, PLAN, zoom=zoom)
    expected = [[letter in "nC" for letter in row] for row in PLAN]
    assert tissue_in(path, SETTINGS, Cache()).kept.tolist() == expected
    with reading.opened(path, SETTINGS) as opened:
        assert opened.side == SIDE * zoom
        assert (
            opened.tile(3, 1, SIDE, SIDE) == picture(PLAN)[SIDE:, 3 * SIDE :][:SIDE, :SIDE]
        ).all()


@pytest.mark.parametrize(
    ("stated", "said"), [(None, "states no resolution"), (353, "claims 353 µm")]
)
def test_a_missing_or_absurd_resolution_is_asked_for(tmp_path, stated, said):
    path = slide(tmp_path / "a.svs", PLAN, microns_per_pixel=stated)
    with pytest.raises(UnreadableError, match=f"{said}.*--microns-per-pixel"):
        examine_bag(path, SETTINGS, Cache())
    given = SlideSettings(tile_microns=MICRONS, microns_per_pixel=2)
    assert examine_bag(path, given, Cache()).tiles == 8


def test_a_stated_resolution_beats_the_one_that_is_given(tmp_path):
    given = SlideSettings(tile_microns=MICRONS, microns_per_pixel=0.5)
    assert examine_bag(slide(tmp_path / "a.svs", PLAN), given, Cache()).tiles == 8


def test_the_label_is_in_no_picture(tmp_path):
    path = slide(
        tmp_path / "a.svs", ["n.", ".."], label=np.full((64, 64, 3), (0, 255, 0), np.uint8)
    )
    assert "label" in openslide.OpenSlide(path).associated_images
    thumbnail = tissue_in(path, SETTINGS, Cache()).thumbnail
    assert thumbnail[..., 0].min() > 150 and tuple(thumbnail[-1, -1]) == GLASS
