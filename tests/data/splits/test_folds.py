from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import record

from oncofed import OncofedError, Study
from oncofed.data.splits.split import split
from oncofed.data.splits.splitters import splitter_for

ROWS = st.lists(
    st.tuples(st.integers(0, 1), st.integers(0, 25), st.sampled_from("abcd")),
    min_size=12,
    max_size=60,
).filter(lambda rows: len({r[1] for r in rows}) > 3 and len({r[2] for r in rows}) > 2)


@given(ROWS, st.sampled_from([2, 4, "sites", "sites:2"]), st.integers(0, 3))
def test_each_image_is_tested_once_and_never_beside_its_patient(rows, folds, seed):
    given = [record(n, *row) for n, row in enumerate(rows)]
    images = splitter_for(Study(folds=folds)).with_folds(given, seed)
    count, tested = max(image.fold for image in images), []
    assert count == {"sites": len({r[2] for r in rows}), "sites:2": 2}.get(folds, folds)
    for fold in range(1, count + 1):
        placed, notes = splitter_for(Study(folds=folds, fold=fold)).split(given, seed)
        assert len({(i.group, i.split) for i in placed}) == len({i.group for i in placed})
        assert bool(notes) == (len(placed) < len(images))
        tested += (own := [image for image in placed if image.split == "test"])
        assert own
        if isinstance(folds, str):
            assert not {i.site for i in own} & {i.site for i in placed if i.split != "test"}
    assert sorted(i.path for i in tested) == sorted(i.path for i in images)
    final, _ = splitter_for(Study(folds=folds)).split(given, seed)
    assert len(final) == len(images) and all(image.split != "test" for image in final)


def test_the_two_cancers_of_each_of_ten_sites_spread_evenly_over_the_folds():
    images = [record(n, int(n % 22 < 2), n, site=str(n // 22)) for n in range(220)]
    folded = splitter_for(Study(folds=5)).with_folds(images, 0)
    assert set(Counter(i.fold for i in folded if i.label).values()) == {4}
    assert set(Counter((i.fold, i.site) for i in folded if not i.label).values()) == {4}


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"folds": 1}, "a number from 2"),
        ({"folds": "hospitals"}, "sites:5"),
        ({"folds": 9}, "more than the 6 patients"),
        ({"folds": "sites"}, "needs 2 sites or more"),
        ({"fold": 1}, "add --folds"),
        ({"folds": 2, "fold": 3}, "past the 2 folds"),
        ({"folds": 2, "split_by_image": True}, "leaks"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(settings, said):
    with pytest.raises(OncofedError, match=said):
        splitter_for(Study(**settings)).split([record(n, n % 2, n) for n in range(6)], 0)


@pytest.mark.parametrize("folds", [{}, {"folds": 3, "fold": 1}, {"folds": 3}, {"folds": "sites"}])
def test_every_splitter_fills_its_splits_repeatably_and_parts_no_patient(folds):
    study = Study(**folds)
    given, _ = split([record(n, n // 2 % 2, n // 2, "abc"[n // 40]) for n in range(120)], study, 0)
    splitter = splitter_for(study)
    placed, notes = splitter.split(given, 0)
    assert (placed, notes) == splitter.split(given, 0) and len(placed) == len(given)
    assert {image.split for image in placed} >= set(splitter.needed_splits)
    assert len({(image.group, image.split) for image in placed}) == 60
    assert not splitter.alarms(placed)
