from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import record

from oncofed import OncofedError, Study
from oncofed.data.splits.folds import split_for_fold, with_folds

ROWS = st.lists(
    st.tuples(st.integers(0, 1), st.integers(0, 25), st.sampled_from("abcd")),
    min_size=12,
    max_size=60,
).filter(lambda rows: len({r[1] for r in rows}) > 3 and len({r[2] for r in rows}) > 2)


@given(ROWS, st.sampled_from([2, 4, "sites", "sites:2"]), st.integers(0, 3))
def test_each_image_is_tested_once_and_never_beside_its_patient(rows, folds, seed):
    images = with_folds([record(n, *row) for n, row in enumerate(rows)], Study(folds=folds), seed)
    count, tested = max(image.fold for image in images), []
    assert count == {"sites": len({r[2] for r in rows}), "sites:2": 2}.get(folds, folds)
    for fold in range(1, count + 1):
        placed, notes = split_for_fold(images, Study(folds=folds, fold=fold), seed)
        assert len({(i.group, i.split) for i in placed}) == len({i.group for i in placed})
        assert bool(notes) == (len(placed) < len(images))
        tested += (own := [image for image in placed if image.split == "test"])
        assert own
        if isinstance(folds, str):
            assert not {i.site for i in own} & {i.site for i in placed if i.split != "test"}
    assert sorted(i.path for i in tested) == sorted(i.path for i in images)
    final, _ = split_for_fold(images, Study(folds=folds), seed)
    assert len(final) == len(images) and all(image.split != "test" for image in final)


def test_the_two_cancers_of_each_of_ten_sites_spread_evenly_over_the_folds():
    images = [record(n, int(n % 22 < 2), n, site=str(n // 22)) for n in range(220)]
    folded = with_folds(images, Study(folds=5), 0)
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
        study = Study(**settings)
        split_for_fold(with_folds([record(n, n % 2, n) for n in range(6)], study, 0), study, 0)
