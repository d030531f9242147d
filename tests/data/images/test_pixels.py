import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from making import pictures, save, surveyed, texture

from oncofed import OncofedError
from oncofed.data.examples import DomainShift, Examples
from oncofed.data.images import augment as changing
from oncofed.data.images import pixels as module
from oncofed.data.images.breast import crop_to_breast
from oncofed.data.images.cache import Cache
from oncofed.data.images.distort import EFFECTS
from oncofed.data.images.pixels import examine, load, prepared
from oncofed.data.images.prepare import prepare
from oncofed.data.settings import AugmentSettings, Preparation
from oncofed.data.splits.plans import site_plans

pytestmark = pytest.mark.usefixtures("empty_cache")
VIEW = prepared(Preparation(image_size=40))
STILL = {"rotation": 0, "flips": "none", "zoom": 0, "contrast": 0}


def test_a_file_is_decoded_once_and_again_when_it_changes(tmp_path, monkeypatch):
    decoded, decode = [], module.decode
    monkeypatch.setattr(module, "decode", lambda path: decoded.append(path) or decode(path))
    path = save(tmp_path / "a.bmp", texture(0))
    first = examine(path, Cache(), [VIEW])
    assert examine(path, Cache(), [VIEW]) == first and len(decoded) == 1
    before = path.stat()
    # The same size and date, but other pixels. On Windows, only another date can show that.
    date = before.st_mtime_ns + 10**9 * (os.name == "nt")
    while (path.stat().st_ctime_ns, path.stat().st_mtime_ns) == (
        before.st_ctime_ns,
        before.st_mtime_ns,
    ):
        os.utime(save(path, texture(1)), ns=(before.st_atime_ns, date))
    assert examine(path, Cache(), [VIEW]).picture != first.picture


@pytest.mark.parametrize(
    "damage", [lambda raw: b"", lambda raw: raw[:-9], lambda raw: raw[:-1] + b"?"]
)
def test_a_damaged_cache_entry_is_made_anew(tmp_path, damage):
    pictures(tmp_path, "data/benign/a.png")
    (image,), cache = surveyed(tmp_path / "data").images, Cache()
    load(image, cache, VIEW)
    entry = cache._path(VIEW.key(image.info))
    entry.write_bytes(damage(entry.read_bytes()))
    assert np.array_equal(load(image, cache, VIEW)["pixels"], texture(0))
    cache.clear()
    save(image.path, texture(5))
    with pytest.raises(OncofedError, match="changed or went away"):
        load(image, cache, VIEW)


def test_the_cache_drops_its_oldest_entries_but_never_those_in_use(monkeypatch):
    monkeypatch.setenv("ONCOFED_CACHE_GB", "3.5e-6")
    cache = Cache()
    for age in range(6):
        cache.put((age,), bytes(1000))
        os.utime(cache._path((age,)), (1e6 - age, 1e6 - age))
    cache.get((5,))
    cache.trim()
    assert [age for age in range(6) if cache.has((age,))] == [0, 1, 5]


def augment(batch, settings, random):
    return changing.augment(batch, changing.draw_changes(len(batch), settings, random))


def test_augmentation_with_nothing_asked_changes_nothing():
    batch = np.stack([texture(0, colour=True)])
    assert np.array_equal(augment(batch, AugmentSettings(**STILL), np.random.default_rng(0)), batch)


@pytest.mark.parametrize(
    ("flips", "axes"), [("horizontal", [1]), ("vertical", [0]), ("both", [0, 1, (0, 1)])]
)
def test_flips_are_exactly_the_ones_asked_for(flips, axes):
    picture = texture(0, colour=True)
    found = augment(
        np.stack([picture] * 30),
        AugmentSettings(**STILL | {"flips": flips}),
        np.random.default_rng(0),
    )
    assert {p.tobytes() for p in found} == {np.flip(picture, a).tobytes() for a in [(), *axes]}


def test_rotation_zoom_and_contrast_fill_their_ranges():
    def changed(picture, **settings):
        batch = np.stack([np.dstack([picture] * 3)] * 200)
        return augment(batch, AugmentSettings(**STILL | settings), np.random.default_rng(0))[..., 0]

    dot = cv2.circle(np.zeros((101, 101), np.uint8), (70, 50), 3, 255, -1)
    places = np.array(
        [np.argwhere(p > 127).mean(axis=0) - 50 for p in changed(dot, rotation=30, zoom=0.2)]
    )
    angles, reaches = np.degrees(np.arctan2(*places.T)), np.hypot(*places.T) / 20
    assert (angles.min(), angles.max()) == pytest.approx((-30, 30), abs=2)
    assert (reaches.min(), reaches.max()) == pytest.approx((0.8, 1.2), abs=0.03)
    spreads = changed(texture(0), contrast=0.3).std(axis=(1, 2)) / texture(0).std()
    assert (spreads.min(), spreads.max()) == pytest.approx((0.7, 1.3), abs=0.02)


@pytest.mark.parametrize("colour", [False, True])
def test_preparation_gives_the_asked_size_and_clahe_raises_contrast(colour):
    dull = texture(0, 300, colour=colour) // 4 + 90
    plain, equalised = (
        prepare(dull, Preparation(image_size="96x160", clahe=c)) for c in (False, True)
    )
    assert plain.shape[:2] == (160, 96)
    assert equalised.std() > 1.5 * plain.std()


def test_every_shipped_distortion_changes_pixels_but_not_shape():
    used = {d.kind: d for plan in site_plans("distorted").values() for d in plan.distortions}
    assert used.keys() == EFFECTS.keys()
    for kind, distortion in used.items():
        for picture in (texture(0, 224), texture(0, 224, colour=True)):
            found = EFFECTS[kind](picture, distortion.amount, np.random.default_rng(0))
            has_no_effect = picture.ndim == 2 and kind in ("saturation", "greyscale")
            assert (
                found.shape == picture.shape and np.array_equal(found, picture) == has_no_effect
            ), kind


def test_a_held_out_images_distortion_does_not_depend_on_its_company(tmp_path):
    pictures(tmp_path, *(f"s/benign/{n}.png" for n in range(3)))
    looks = {"s": DomainShift(distortions=site_plans("distorted")["site-1"].distortions)}
    together = Examples(surveyed(tmp_path / "s").images, looks, Cache(), VIEW, seed=0)
    alone = Examples(together.images[2:], looks, Cache(), VIEW, seed=0)
    assert np.array_equal(together.pixels([0, 1, 2])[2], alone.pixels([0])[0])
    assert not np.array_equal(alone.pixels([0], np.random.default_rng(0)), alone.pixels([0]))


def test_cropping_keeps_the_breast_and_drops_the_label_whichever_way_the_film_lies():
    breast = cv2.ellipse(np.zeros((800, 600), np.uint8), (0, 420), (360, 300), 0, 0, 360, 140, -1)
    film = cv2.putText(
        cv2.rectangle(breast.copy(), (290, 100), (350, 140), 255, -1),
        "LCC",
        (420, 300),
        0,
        2,
        255,
        6,
    )
    for view in (film, film[:, ::-1], 255 - film):
        found = crop_to_breast(np.ascontiguousarray(view))
        assert found.shape == pytest.approx((600, 360), abs=20)
        assert found.max() == 140 and (found > 0).sum() > 0.97 * (breast > 0).sum()
        assert found[:, :50].mean() > found[:, -50:].mean()
    assert crop_to_breast(np.zeros((50, 60), np.uint8)).shape == (50, 60)


@pytest.mark.usefixtures("empty_cache")
def test_runs_that_share_the_cache_never_read_half_an_entry():
    values = [bytes([number]) * 300_000 for number in range(4)]

    def work(value):
        cache, read = Cache(), set()
        for turn in range(40):
            cache.put(("shared", turn % 3), value)
            read.add(cache.get(("shared", turn % 3)))
        return read

    with ThreadPoolExecutor(4) as pool:
        read = set().union(*pool.map(work, values))
    # Windows refuses to open an entry while it is replaced, which counts as a miss.
    read -= {None} if os.name == "nt" else set()
    assert read and read <= set(values)


@pytest.mark.skipif(os.name != "posix", reason="modes")
@pytest.mark.parametrize("clear", [Cache.clear, lambda cache: shutil.rmtree(cache.folder, True)])
def test_a_cache_that_is_cleared_while_in_use_goes_on_and_stays_private(clear):
    cache, entries = Cache(), Cache().folder / "oncofed-entries"
    entries.mkdir(0o755, parents=True)
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [cache.put((key,), b"pixels") for key in range(600)])
        while not writing.done():
            clear(cache)
    writing.result()
    cache.put(("last",), b"pixels")
    assert cache.get(("last",)) == b"pixels"
    assert not any(path.stat().st_mode & 0o077 for path in [entries, *entries.rglob("*")])
