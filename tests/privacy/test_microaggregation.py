import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oncofed.privacy.microaggregation import coarsened, microaggregated


@given(st.integers(0, 2**32), st.integers(0, 60), st.integers(2, 7))
def test_each_class_keeps_its_mean_and_spread(seed, images, minimum):
    random = np.random.default_rng(seed)
    logits, labels = random.normal(size=images), random.integers(2, size=images)
    made_up = microaggregated(logits, labels, random.integers(25, size=images), minimum)
    for power in (1, 2):
        true, sent = (np.bincount(labels, own**power, 2) for own in (logits, made_up))
        assert sent == pytest.approx(true)


def test_other_scores_with_the_same_mean_and_spread_give_the_same_result():
    one, other = np.array([[-2.0, -1, 0, 1, 2], [-(5**0.5), 0, 0, 0, 5**0.5]])
    sent = [microaggregated(own, np.zeros(5, int), np.arange(5), 5) for own in (one, other)]
    assert sent[0] == pytest.approx(sent[1])


def test_one_patients_many_images_make_no_group_of_their_own():
    logits, patients = np.r_[np.full(10, -9.0), np.arange(5.0)], np.r_[np.zeros(10), 1:6]
    made_up = microaggregated(logits, np.zeros(15, int), patients, 5)
    assert len(np.unique(made_up)) == 15


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(1, 3)), min_size=10), st.sampled_from([1, 2])
)
def test_coarse_bins_hold_five_patients_each_and_lose_nobody(counts, images_per_patient):
    fine = [(place / len(counts), *own) for place, own in enumerate(counts)]
    coarse = np.array(coarsened(fine, images_per_patient))
    assert coarse[:, 1:].sum(axis=1).min() >= 5 * images_per_patient
    assert coarse[:, 1:].sum(axis=0).tolist() == np.sum(counts, axis=0).tolist()
    assert coarse[:, 0] @ coarse[:, 1:].sum(axis=1) == pytest.approx(
        sum(p * (a + b) for p, a, b in fine)
    )
