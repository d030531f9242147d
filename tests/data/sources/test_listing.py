import os

import pytest
from making import pictures

from oncofed import OncofedError
from oncofed.data.sources.listing import MOST_DEPTH, list_folder

pytestmark = pytest.mark.skipif(os.name != "posix", reason="links, and long paths")


def test_folders_that_link_to_each_other_give_each_file_once_under_its_own_name(tmp_path):
    (image,) = pictures(tmp_path, "data/5/a.png")
    for one in range(6):
        (tmp_path / f"data/{one}").mkdir(exist_ok=True)
        for other in range(6):
            (tmp_path / f"data/{one}/to-{other}").symlink_to(tmp_path / f"data/{other}")
    pictures(tmp_path, "elsewhere/b.png")
    (tmp_path / "data/0/linked").symlink_to(tmp_path / "elsewhere")
    listing = list_folder(tmp_path / "data")
    assert listing.images == [tmp_path / "data/0/linked/b.png", image]
    assert len(listing.repeats) == 30


def test_folders_are_read_down_to_a_stated_limit(tmp_path):
    images = pictures(tmp_path, "d/" * MOST_DEPTH + "a.png")
    assert list_folder(tmp_path).images == images
    images[0].with_name("deeper").mkdir()
    with pytest.raises(OncofedError, match=f"more than {MOST_DEPTH} deep"):
        list_folder(tmp_path)
