import numpy as np
import pytest
from making import TINY, class_folders, load_study, rows_of

import oncofed
from oncofed import OncofedError, Study
from oncofed.data.images.distort import EFFECTS
from oncofed.data.splits.plans import AMOUNTS
from oncofed.runs.partition import partition, survey_for
from oncofed.study.file import to_toml

OWN = """
scenario = "Two-Scanners"
local_epochs = 3
[custom_scenarios.balanced]
local_epochs = 20
[custom_scenarios.two-scanners]
Local-Epochs = 2
sites = [
    { source = "north", benign = 12, cancer = 12, distortions = [{ kind = "blur", amount = 2 }] },
    { benign = 40, cancer = 10, clahe = true },
]
"""


def dealt(**settings):
    study = Study(**TINY | settings)
    return partition(study, survey_for(study))


def test_a_scenarios_own_settings_beat_the_files_and_yield_to_flags(tmp_path):
    (path := tmp_path / "s.toml").write_text(OWN)
    cases = [{}, {"scenario": "balanced"}, {"scenario": "distorted"}, {"local_epochs": 7}]
    studies = [load_study(path, flags) for flags in cases]
    assert [study.local_epochs for study in studies] == [2, 20, 3, 7]
    for study in studies:
        path.write_text(to_toml(study))
        assert load_study(path, {}) == study


@pytest.mark.usefixtures("no_report")
def test_train_takes_a_users_scenario_and_shows_asked_beside_dealt(hospitals, tmp_path):
    (path := tmp_path / "s.toml").write_text(OWN)
    sites = oncofed.train(hospitals, out=tmp_path / "run", config=path, **TINY)["data"]["scenario"]
    assert [(site["from"], site["benign"], *site["dealt"].values()) for site in sites.values()] == [
        (["north"], 12, 12, 12),
        (["south"], 40, 20, 5),  # south has 20 benign images, so this site is halved
    ]
    assert len(rows_of(tmp_path / "run/splits.csv")) == 49
    path.write_text(OWN.replace("amount = 2", "amount = 3"))
    with pytest.raises(OncofedError, match="holds a run with scenario's sites"):
        oncofed.train(hospitals, out=tmp_path / "run", config=path, **TINY)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"blur"', '"blurr"', "two-scanners, sites, number 1, distortions, number 1, kind: it"),
        (", amount = 2", "", "give blur an amount"),
        ("benign = 40, ", "", "number 2, benign: it is missing"),
        ("clahe", "calhe", "calhe: no such key"),
        ("Local-Epochs", "epochs", 'not a training setting.*Did you mean "local_epochs"'),
        ("Local-Epochs = 2", "seed = 2", "above the first"),
        ('"Two-Scanners"', '"two-scaners"', 'Did you mean "two-scanners"'),
    ],
)
def test_a_wrong_scenario_is_explained(tmp_path, old, new, message):
    (tmp_path / "s.toml").write_text(OWN.replace(old, new))
    with pytest.raises(OncofedError, match=message):
        load_study(tmp_path / "s.toml", {})


def test_every_distortion_runs_at_both_ends_of_its_amounts():
    assert AMOUNTS.keys() == EFFECTS.keys()
    pixels = np.zeros((32, 48, 3), np.uint8)
    for kind, ends in AMOUNTS.items():
        for amount in ends or [0]:
            assert EFFECTS[kind](pixels, amount, np.random.default_rng(0)).shape == pixels.shape


def test_the_leaks_reach_the_published_counts_and_spare_the_true_test_images(tmp_path):
    data = class_folders(tmp_path / "d", benign=100, malignant=40)
    leaky = dealt(data=data, scenario="rare-cancer", fill_with_copies=True, score_all_images=True)
    assert np.bincount([image.label for image in leaky.leaky]).tolist() == [7267, 293]
    learnt = {image.group for image in leaky.images if image.split != "test"}
    tested = {image.group for image in leaky.images if image.split == "test"}
    assert tested and not tested & (learnt | {image.group for image in leaky.leaky})
    assert sum(image.split == "train" for image in leaky.leaky) == pytest.approx(5292, abs=10)
    assert {image.group for image in leaky.leaky if image.split == "test"} <= learnt
    copies = leaky.examples(["site-3"], "train").pixels(range(20))
    assert len({copy.tobytes() for copy in copies}) == 20


def test_a_split_seed_holds_the_test_images_while_the_seed_deals_them(hospitals):
    def places(name, **settings):
        found = dealt(data=hospitals, sites=3, label_skew=2, match_sizes=True, **settings)
        return {image.path: getattr(image, name) for image in found.images}

    assert places("split", seed=1, split_seed=0) == places("split", seed=2, split_seed=0)
    assert places("site", seed=1, split_seed=0) != places("site", seed=2, split_seed=0)
    assert places("split", seed=1) != places("split", seed=2)
    assert np.bincount(list(places("label").values())).tolist() == [40, 20]  # south's, twice
