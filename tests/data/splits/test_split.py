from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import record

from oncofed import OncofedError
from oncofed.base.grouping import gather
from oncofed.data.groups import class_counts
from oncofed.data.records import Source
from oncofed.data.settings import PartitionSettings
from oncofed.data.splits.deal import deal
from oncofed.data.splits.plans import SitePlan, site_plans
from oncofed.data.splits.scenario import deal_scenario
from oncofed.data.splits.split import split

PLAIN = PartitionSettings()
ROW = st.tuples(
    st.integers(0, 1),
    st.integers(1, 25),
    st.sampled_from("abc"),
    st.sampled_from([None, None, "train", "validation", "test"]),
)
IMAGES = st.lists(ROW, min_size=1, max_size=80).map(
    lambda rows: [record(i, *r) for i, r in enumerate(rows)]
)


def singles(benign, cancer, source=0):
    first = 100_000 * source
    return [
        record(first + i, int(i >= benign), first + i, source=source)
        for i in range(benign + cancer)
    ]


def counts_by(images, key):
    return {
        k: class_counts(held).tolist()
        for k, held in gather(images, lambda i: getattr(i, key)).items()
    }


@given(IMAGES, st.integers(0, 99))
def test_no_group_is_parted_no_image_lost_and_none_changes_site(images, seed):
    placed, _ = split(images, PLAIN, seed)
    assert [(i.path, i.site) for i in placed] == [(i.path, i.site) for i in images]
    assert len({(i.group, i.split) for i in placed}) == len({i.group for i in images})


@given(IMAGES, st.integers(0, 99))
def test_a_given_test_image_stays_one_unless_that_parts_its_group(images, seed):
    placed, warnings = split(images, PLAIN, seed)
    asked = {
        g: {i.split for i in held} - {None} for g, held in gather(images, lambda i: i.group).items()
    }
    assert all(i.split == "test" for i in placed if asked[i.group] == {"test"})
    assert bool(warnings) == any(len(splits) > 1 for splits in asked.values())


@given(st.integers(1, 150), st.integers(1, 40), st.integers(0, 99))
def test_each_class_is_split_70_10_20_to_within_one_image(benign, cancer, seed):
    found = counts_by(split(singles(benign, cancer), PLAIN, seed)[0], "split")
    for name, share in {"train": 0.7, "validation": 0.1, "test": 0.2}.items():
        assert found.get(name, [0, 0]) == pytest.approx([share * benign, share * cancer], abs=1)


@given(st.permutations(singles(20, 10)))
def test_the_split_depends_on_the_seed_but_not_on_order(shuffled):
    expected = set(split(singles(20, 10), PLAIN, 0)[0])
    assert set(split(shuffled, PLAIN, 0)[0]) == expected != set(split(shuffled, PLAIN, 1)[0])


def test_a_missing_validation_split_is_taken_from_training_only():
    images = [record(i, i % 2, i, split="test" if i < 10 else "train") for i in range(90)]
    placed, _ = split(images, PLAIN, 0)
    assert Counter(i.split for i in placed[10:]) == {"train": 70, "validation": 10}


@given(
    IMAGES, st.integers(1, 6), st.sampled_from([None, 0.01, 1]), st.sampled_from([None, 0.01, 1])
)
def test_dealing_fills_every_site_with_whole_groups(images, sites, label_skew, size_skew):
    settings = PartitionSettings(sites=sites, label_skew=label_skew, size_skew=size_skew)
    groups = len({image.group for image in images})
    if groups < sites:
        with pytest.raises(OncofedError, match="fewer sites"):
            deal(images, sites, settings, 0)
        return
    dealt = deal(images, sites, settings, 0)
    assert sorted(i.path for i in dealt) == sorted(i.path for i in images)
    assert len({i.site for i in dealt}) == sites
    assert len({(i.group, i.site) for i in dealt}) == groups


def test_each_skew_changes_its_own_thing():
    def dealt(**skews):
        found = counts_by(
            deal(singles(700, 300), 5, PartitionSettings(sites=5, **skews), 0), "site"
        )
        counts = np.array(list(found.values()))
        return counts.sum(axis=1), counts[:, 1] / counts.sum(axis=1)

    sizes, rates = dealt()
    assert set(sizes) == {200} and set(rates) == {0.3}
    sizes, rates = dealt(size_skew=2)
    assert np.ptp(sizes) > 100 and np.ptp(rates) < 0.05
    assert np.ptp(dealt(label_skew=0.3)[1]) > 0.5


def test_a_scenario_deals_the_published_counts_from_the_named_sources(tmp_path):
    names = ["CBIS-DDSM", "RSNA 2023", "mini-MIAS", "INbreast"]
    supply = [(1500, 200), (5400, 200), (119, 50), (300, 100)]
    images = [image for n, counts in enumerate(supply) for image in singles(*counts, source=n)]
    sources = [Source(tmp_path / "x" / "y", name) for name in names]
    dealt, notes = deal_scenario(images, sources, site_plans("distorted"), 0)
    # MIAS has half of what is asked, so its site alone is halved.
    expected = [[336, 42], [1086, 94], [5355, 115], [119, 4], [252, 33]]
    assert list(counts_by(dealt, "site").values()) == expected
    assert sorted({(i.site[-1], i.source) for i in dealt}) == list(
        zip("12345", (0, 0, 1, 2, 3), strict=True)
    )
    assert not notes


@pytest.mark.parametrize(
    ("name", "total"),
    [
        ("balanced", 5000),
        ("label-skew", 7350),
        ("multi-source", 13600),
        ("rare-cancer", 7560),
        ("distorted", 7560),
    ],
)
def test_one_source_stands_in_for_all_and_keeps_the_cancer_rate(tmp_path, name, total):
    plans = site_plans(name)
    assert sum(plan.benign + plan.cancer for plan in plans.values()) == total
    images = [record(i, int(i >= 800), i // 2) for i in range(1600)]
    dealt, notes = deal_scenario(images, [Source(tmp_path / "x" / "y", "class folders")], plans, 0)
    assert "stood in" in notes[0]
    assert len({(i.group, i.site) for i in dealt}) == len({i.group for i in dealt})
    rate = sum(plan.cancer for plan in plans.values()) / total
    assert np.mean([image.label for image in dealt]) == pytest.approx(rate, abs=0.01)


def test_patients_with_one_benign_breast_still_fill_a_scenarios_cancers(tmp_path):
    images = [record(i, int(i < 100 and i % 2), i // 2) for i in range(320)]
    plans = {"site": SitePlan(benign=1500, cancer=900)}
    dealt, _ = deal_scenario(images, [Source(tmp_path / "x" / "y", "")], plans, 0)
    assert counts_by(dealt, "site")["site"] == pytest.approx([83, 50], abs=1)


@pytest.mark.parametrize("cancers", [1, 2, 4])
def test_a_few_cancers_at_each_of_many_sites_still_reach_validation_and_test(cancers):
    images = [
        record(100 * s + i, int(i < cancers), 100 * s + i, str(s))
        for s in range(10)
        for i in range(30)
    ]
    found = counts_by(split(images, PLAIN, 0)[0], "split")
    assert [found[name][1] for name in ("train", "validation", "test")] == [
        7 * cancers,
        cancers,
        2 * cancers,
    ]
