"""The folders that STAMP, CLAM and TRIDENT write work as they lie on disk."""

import numpy as np
import pytest
from making import labels_of, pictures, surveyed
from slides import bag, slide, write_features

from oncofed import OncofedError
from oncofed.data.account import survey_warnings
from oncofed.data.settings import SourceSettings
from oncofed.inference.inspection import inspect
from oncofed.inference.listing import entries_in
from oncofed.study.settings import InspectSettings

NAMES = ("A.1.x", "B.2.x")
COORDS = np.zeros((9, 2))


def features(path, key="features"):
    return write_features(path, bag(ord(path.name[0]), 0, tiles=9), key, COORDS)


def stamp(root, name):
    pictures(root, f"uni-1a2b/{name}.jpg")
    return features(root / f"uni-1a2b/{name}.h5", "feats")


def clam(root, name):
    pictures(root, f"masks/{name}.jpg", f"stitches/{name}.jpg", "masks/failed.jpg")
    write_features(root / f"patches/{name}.h5", COORDS, "coords")
    (root / "process_list_autogen.csv").write_text(f"slide_id,process,status\n{name}.svs,0,done")
    features(root / f"pt_files/{name}.pt")
    return features(root / f"h5_files/{name}.h5")


def trident(root, name):
    job = root / "20x_256px_0px_overlap"
    pictures(root, f"thumbnails/{name}.jpg", f"contours/{name}.jpg")
    pictures(job, f"visualization/{name}.jpg", f"patch_images/{name}/000000_x0_y0.png")
    write_features(job / f"patches/{name}_patches.h5", COORDS, "coords")
    (root / "_logs_segmentation.txt").write_text(f"{name}.svs: Tissue segmented.")
    return features(job / f"features_uni_v1/{name}.h5")


def table(root, cell):
    rows = (f"p{n},{cell.format(name)},{n}" for n, name in enumerate(NAMES))
    (root / "labels.csv").write_text("\n".join(["case_id,slide_id,label", *rows]))
    return root / "labels.csv"


@pytest.mark.parametrize("tool", [stamp, clam, trident])
def test_a_table_finds_the_features_however_it_lists_the_slides(tmp_path, tool):
    expected = [tool(tmp_path, name) for name in NAMES]
    for cell in ("{}", "{}.h5", "{}.svs", "wsi/{}.ome.tiff", "D:\\scans\\{}.ndpi"):
        for data in (table(tmp_path, cell), tmp_path):
            found = surveyed(data)
            assert [image.path for image in found.images] == expected
            assert not survey_warnings(found)
    assert [entry.path for entry, _ in entries_in(tmp_path, SourceSettings())] == expected


@pytest.mark.parametrize("tool", [stamp, clam, trident])
def test_a_folder_for_each_class_gives_the_features_alone(tmp_path, tool):
    expected = [tool(tmp_path / "benign", NAMES[0]), tool(tmp_path / "malignant", NAMES[1])]
    assert [image.path for image in surveyed(tmp_path).images] == expected


def test_a_table_may_still_name_the_other_copy_and_a_stray_figure_hides_nothing(tmp_path):
    for name in NAMES:
        clam(tmp_path, name)
    assert labels_of(table(tmp_path, "{}.pt")) == {"A.1.x.pt": 0, "B.2.x.pt": 1}
    assert not survey_warnings(surveyed(tmp_path))
    pictures(tmp_path, "roc.png", "loss.png", "logo.png")
    assert labels_of(table(tmp_path, "{}")) == {"A.1.x.h5": 0, "B.2.x.h5": 1}


def test_two_encoders_are_not_chosen_between(tmp_path):
    for name in NAMES:
        features(trident(tmp_path, name).parent.with_name("features_conch") / f"{name}.h5")
    with pytest.raises(OncofedError, match=r"features_conch.* or .*features_uni_v1"):
        surveyed(table(tmp_path, "{}"))


def test_images_beside_arrays_of_their_names_stay_images_and_that_is_said(tmp_path):
    for path in pictures(tmp_path, *(f"{name}.png" for name in NAMES)):
        features(path.with_suffix(".npy"))
    found = surveyed(table(tmp_path, "{}"))
    assert not found.holds_bags and "2 feature files are not read" in survey_warnings(found)[0]


def test_a_preview_of_unlabelled_slides_names_each_ones_own_problem(tmp_path):
    (tmp_path / "slides").mkdir()
    (tmp_path / "slides/cut.svs").write_bytes(slide(tmp_path / "a.svs", ["nn"]).read_bytes()[:99])
    with pytest.raises(OncofedError, match=r"No slide can be drawn:\n.*cut\.svs: "):
        inspect([tmp_path / "slides"], InspectSettings(), preview=tmp_path / "preview")


def test_splits_may_lie_below_the_classes(tmp_path):
    pictures(tmp_path, "benign/train/a.png", "benign/test/b.png", "malignant/Val/x/c.png")
    splits = {image.path.stem: image.split for image in surveyed(tmp_path).images}
    assert splits == {"a": "train", "b": "test", "c": "validation"}
