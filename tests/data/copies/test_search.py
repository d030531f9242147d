import itertools
from collections import Counter

import cv2
import numpy as np
import pytest
from making import SHARED, rows_of, save, surveyed, texture

from oncofed import Study
from oncofed.base.grouping import gather
from oncofed.data.checks.audit import audit
from oncofed.data.copies import search
from oncofed.data.copies.matching import relation_of, sketch
from oncofed.data.groups import shuffled_groups
from oncofed.data.images.cache import Cache
from oncofed.data.images.prepare import equalise
from oncofed.data.phantoms import HOSPITALS, phantom
from oncofed.runs.partition import partition, survey_for

CHANGES = {
    "turned": np.rot90,
    "mirrored": np.fliplr,
    "zoomed": lambda p: p[30:190, 20:180],
    "tilted-and-stretched": lambda p: cv2.warpAffine(
        p, np.array([[1.2, 0.35, -60], [-0.4, 1.1, 30]]), (224, 224)
    ),
    "faded": lambda p: (255 * (p / 255) ** 0.5).astype(np.uint8)[::-1],
    "equalised": lambda p: equalise(p)[:, ::-1],
}


def families(found):
    groups = gather(found.images, lambda image: image.group).values()
    return sorted(sorted(image.path.stem for image in group) for group in groups)


@pytest.mark.parametrize("colour", [False, True])
def test_every_kind_of_copy_joins_its_original_and_nothing_else(tmp_path, colour):
    for number, (name, change) in enumerate(CHANGES.items()):
        original = texture(number, 224, blur=2.5, colour=colour)
        save(tmp_path / f"benign/{name}.png", original)
        save(tmp_path / f"benign/{name}-copy.jpg", change(original), quality=80)
    expected = sorted([name, f"{name}-copy"] for name in CHANGES)
    assert families(surveyed(tmp_path, find_copies=True)) == expected
    assert len(families(surveyed(tmp_path, find_copies=False))) == 2 * len(CHANGES)


def test_neither_threads_nor_batches_change_what_is_found(tmp_path, monkeypatch):
    for number in range(4):
        original = texture(number, 300, blur=2.5)
        save(tmp_path / f"data/benign/{number}-beside.png", original[:224, 70:294])
        for name, change in CHANGES.items():
            save(tmp_path / f"data/benign/{number}-{name}.png", change(original[:224, :224]))
    images, found = surveyed(tmp_path / "data", find_copies=False).images, []
    for threads, batch in ((1, 1), (3, 128)):
        monkeypatch.setenv("ONCOFED_CACHE", str(tmp_path / f"cache-{threads}"))
        monkeypatch.setattr(search, "_PAIRS_AT_ONCE", batch)
        found.append(search.find_copies(images, Cache(), search=True, threads=threads))
    assert found[0] == found[1] and len(set(found[0].fields)) == 4


def test_a_shared_film_label_and_outline_do_not_make_copies(tmp_path):
    for seed in range(12):
        film = phantom(HOSPITALS["synthetic-city"], False, np.random.default_rng(seed))[0]
        save(
            tmp_path / f"benign/{seed}.png", cv2.putText(film, "L MLO 78", (5, 25), 0, 0.8, 255, 2)
        )
    save(tmp_path / "benign/blank.png", np.zeros((50, 50), np.uint8))
    assert len(families(surveyed(tmp_path, find_copies=True))) == 13


def test_copies_under_two_labels_are_named_and_left_out(tmp_path):
    picture = texture(0, 224, blur=2.5)
    save(tmp_path / "benign/one.png", picture)
    save(tmp_path / "malignant/two.png", np.rot90(picture))
    save(tmp_path / "malignant/other.png", texture(1, 224, blur=2.5))
    found = surveyed(tmp_path, find_copies=True)
    assert families(found) == [["other"]]
    assert [[image.path.stem for image in copies] for copies in found.conflicts] == [["one", "two"]]


def test_a_copy_ties_two_patients_into_one_group(tmp_path):
    for name, seed in zip("abcde", (0, 1, 1, 2, 3), strict=True):
        save(tmp_path / f"{name}.png", texture(seed))
    (tmp_path / "t.csv").write_text("path,label,patient\na,0,1\nb,0,1\nc,0,2\nd,1,2\ne,0,3\n")
    assert families(surveyed(tmp_path / "t.csv")) == [["a", "b", "c", "d"], ["e"]]


@pytest.mark.shared
def test_colon_leaks_at_most_four_percent_with_98_percent_of_joins_right():
    data = SHARED / "data"
    tile = {data / row["path"]: row["tile"] for row in rows_of(data / "colon-tiles.csv")}
    leaks = []
    for seed in range(5):
        study = Study(data=data / "colon", image_size=32, seed=seed)
        images = partition(study, survey_for(study)).images
        trained = {tile[image.path] for image in images if image.split == "train"}
        leaks.append(np.mean([tile[i.path] in trained for i in images if i.split == "test"]))
    groups = gather(images, lambda image: image.group).values()
    joins = [tile[a.path] == tile[b.path] for g in groups for a, b in itertools.combinations(g, 2)]
    print(f"leak by seed {np.round(leaks, 4)}; {sum(joins)} of {len(joins)} joined pairs right")
    assert max(leaks) <= 0.04 and np.mean(joins) >= 0.98


@pytest.mark.shared
def test_real_mammograms_are_not_merged():
    found = surveyed(SHARED / "data/cbis-ddsm", patient_column="none", find_copies=True)
    assert len(found.images) == 1231
    assert max(Counter(image.group for image in found.images).values()) <= 3


@pytest.mark.parametrize(
    ("step", "change"), [(32, np.array), (64, np.fliplr), (96, np.array), (104, np.array)]
)
def test_a_sliding_windows_tiles_are_all_kept_and_stay_together(tmp_path, step, change):
    for name in "ab":
        slide = texture(ord(name), 128 + 2 * step, blur=1.5, colour=True)
        for x, y in itertools.product(range(3), repeat=2):
            tile = slide[y * step :, x * step :][:128, :128]
            label = "benign" if x else "malignant"
            save(tmp_path / f"{label}/{name}{x}{y}.png", change(tile) if (x + y) % 2 else tile)
    found = surveyed(tmp_path, find_copies=True)
    assert [{stem[0] for stem in group} for group in families(found)] == [{"a"}, {"b"}]
    assert len(found.images) == 18 and not found.copies and len(found.neighbours) == 2


@pytest.mark.parametrize("find_copies", [True, False])
def test_a_featureless_tile_joins_nothing_and_is_named(tmp_path, find_copies):
    glass, lines = 235 + texture(0) // 32, ["path,label,patient"]
    for patient in range(6):
        for name, tile in enumerate([texture(patient), np.full((40, 40), 255, np.uint8), glass]):
            save(tmp_path / f"{patient}{name}.png", tile)
            lines.append(f"{patient}{name}.png,{patient % 2},{patient}")
    (tmp_path / "t.csv").write_text("\n".join(lines))
    found = surveyed(tmp_path / "t.csv", find_copies=find_copies)
    assert families(found) == [[f"{patient}{name}" for name in range(3)] for patient in range(6)]
    blank, flat = audit(found)
    assert "6 pictures come out blank" in blank and "01.png" in blank and "nearly flat" in flat
    orders = {tuple(g[0].patient for g in shuffled_groups(found.images, s, "")) for s in range(4)}
    assert len(orders) == 4


def test_a_label_that_two_films_share_joins_neither_as_a_strip_nor_as_a_copy():
    def film(tissue, left):
        pixels = np.zeros((448, 448), np.uint8)
        pixels[120:440, tissue] = texture(left, 448, blur=2)[120:440, tissue]
        return sketch(cv2.putText(pixels, "R MLO 24", (left, 60), 0, 1, 255, 2))

    left, right, empty = film(np.s_[:90], 200), film(np.s_[360:], 100), film(np.s_[:0], 200)
    assert relation_of(left, right) is None
    assert relation_of(film(np.s_[:300], 200), empty) is None


@pytest.mark.parametrize(("change", "relation"), [(0, "neighbours"), (0.45, "copies")])
def test_a_second_photograph_is_no_overlapping_tile(change, relation):
    scene, light = (texture(seed, 240, blur=2).astype(float) for seed in (0, 1))
    again = ((scene + change * light) / (1 + change)).astype(np.uint8)
    pictures = scene[:224, :224].astype(np.uint8), again[8:232, :224]
    assert relation_of(*map(sketch, pictures)) == relation


@pytest.mark.parametrize(("suffix", "find_copies"), [("png", False), ("png", True), ("jpg", True)])
def test_a_textured_placeholder_joins_no_patients(tmp_path, suffix, find_copies):
    lines = ["path,label,patient"]
    for patient in range(5):
        save(tmp_path / f"{patient}.png", texture(patient, 224, blur=2.5))
        save(tmp_path / f"{patient}x.{suffix}", texture(9, 224, blur=2.5), quality=70 + patient)
        lines += [f"{patient}{end},{patient % 2},{patient}" for end in (".png", f"x.{suffix}")]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    found = surveyed(tmp_path / "t.csv", find_copies=find_copies)
    assert families(found) == [[str(patient)] for patient in range(5)] and not found.conflicts
    assert "placeholders: 5 images" in audit(found)[0]


def test_one_person_under_three_ids_is_still_joined(tmp_path):
    lines = ["path,label,patient"]
    for patient, view in itertools.product(range(3), range(2)):
        save(tmp_path / f"{patient}{view}.png", texture(view))
        lines.append(f"{patient}{view}.png,0,{patient}")
    (tmp_path / "t.csv").write_text("\n".join(lines))
    assert list(map(len, families(surveyed(tmp_path / "t.csv")))) == [6]
