import cv2
import numpy as np
import openslide
import pytest
import tifffile
from making import in_this_process, surveyed
from slides import GLASS, MICRONS, SIDE, picture, slide

from oncofed import OncofedError
from oncofed.data.decoding.decoded import UnreadableError
from oncofed.data.images.cache import Cache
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


def described(path, pixels=None, **options):
    path.parent.mkdir(exist_ok=True)
    pixels = picture(PLAN) if pixels is None else pixels
    with tifffile.TiffWriter(path, ome=".ome." in path.name) as file:
        file.write(pixels, tile=(64, 64), subifds=1, **{"metadata": None} | options)
        file.write(pixels[::2, ::2], tile=(64, 64), subfiletype=1)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.ome.tif", {"metadata": {"PhysicalSizeX": 2}}),
        ("a.ome.tif", {"metadata": {"PhysicalSizeX": 2000, "PhysicalSizeXUnit": "nm"}}),
        ("a.ome.tif", {"metadata": {"PhysicalSizeX": 0.002, "PhysicalSizeXUnit": "mm"}}),
        ("a.ome.tif", {"metadata": {"PhysicalSizeX": 2}, "resolution": (72, 72)}),
        ("a.tif", {"description": "ImageJ=1.54\nunit=micron\n", "resolution": (0.5, 0.5)}),
        ("a.tif", {"description": '{"mpp": 2.0}'}),
        ("a.svs", {"description": "Aperio Image Library\n|AppMag = 20|MPP = 2,0"}),
        ("a.svs", {"description": "Aperio Image Library\n|AppMag = 5"}),
    ],
)
def test_a_resolution_is_read_wherever_it_is_stated(tmp_path, name, options):
    with reading.opened(described(tmp_path / name, **options), SETTINGS) as opened:
        assert opened.microns_per_pixel == pytest.approx(2)


@pytest.mark.parametrize(
    ("stated", "given", "tiles", "said"),
    [
        ("MPP = 2", 0.5, 8, "0.5 contradicts the 2 µm a pixel stated in 1 slide"),
        ("MPP = 2", 1.95, 8, None),
        ("AppMag = 5", None, 8, "magnification of 5×, which is taken as 2 µm"),
        ("AppMag = 20", 2, 8, "2 contradicts the magnification of 20×"),
        ("AppMag = 5", 2, 8, None),
    ],
)
def test_a_flag_that_contradicts_the_file_is_told_of(tmp_path, stated, given, tiles, said):
    described(tmp_path / "benign/a.svs", description=f"Aperio Image Library\n|{stated}")
    for _ in ("read", "cached"):
        found = surveyed(tmp_path, tile_microns=MICRONS, microns_per_pixel=given)
        assert found.images[0].info.tiles == tiles
        assert [said in w and "a.svs" in w for w in found.warnings] == [True] * bool(said)


def test_a_preview_without_labels_gives_each_slides_own_problem(tmp_path):
    slide(tmp_path / "slides/a.svs", PLAN, microns_per_pixel=None)
    with pytest.raises(OncofedError, match=r"a\.svs: it states no resolution"):
        in_this_process("inspect", tmp_path / "slides", preview=tmp_path / "masks")


@pytest.mark.parametrize("suffix", [".czi", ".vmu", ".svslide"])
def test_every_format_of_openslides_is_handed_to_it(tmp_path, suffix):
    slide(tmp_path / "benign/a.svs", PLAN)
    (tmp_path / f"benign/b{suffix}").write_bytes(b"cut short")
    (problem,) = surveyed(tmp_path, strict=False, tile_microns=MICRONS).unreadable
    assert "no slide that OpenSlide knows" in problem.cause


@pytest.mark.parametrize(
    "ink", [(115, 132, 210), (50, 55, 120), (160, 175, 230), (95, 50, 170), (235, 215, 70)]
)
def test_ink_is_left_out_and_haematoxylin_of_its_colour_is_kept(tmp_path, ink):
    random, pixels = np.random.default_rng(0), picture(["...."])
    pixels[:, :SIDE] = (ink + random.normal(0, 4, (SIDE, SIDE, 1))).clip(0, 255)
    cv2.line(pixels[:, SIDE : 2 * SIDE], (0, 10), (SIDE, 50), ink, 28)
    for column, nuclei in ((2, 90), (3, 400)):
        tile = pixels[:, column * SIDE :][:, :SIDE]
        tile[:] = 190, 195, 225
        for centre in random.integers(0, SIDE, (nuclei, 2)).tolist():
            cv2.circle(tile, centre, 2, (90, 95, 160), cv2.FILLED)
    path = described(tmp_path / "a.tif", pixels, description="mpp=2")
    assert tissue_in(path, SETTINGS, Cache()).kept.tolist() == [[False, False, True, True]]


def test_an_ome_slide_with_a_page_for_each_colour_is_not_read_as_grey(tmp_path):
    planes, path = np.moveaxis(picture(PLAN), 2, 0), tmp_path / "a.ome.tif"
    stated = {"axes": "CYX", "PhysicalSizeX": 2}
    tifffile.imwrite(path, planes, tile=(64, 64), photometric="minisblack", metadata=stated)
    with pytest.raises(UnreadableError, match="each colour on a page"):
        examine_bag(path, SETTINGS, Cache())
