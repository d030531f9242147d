import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from oncofed.base.tensors import Tensors
from oncofed.privacy import fixed_point, masks
from oncofed.privacy.keystream import Keystream


def test_a_pairs_mask_has_the_known_first_words_at_both_ends():
    one, other = bytes([1] * 32), bytes([2] * 32)
    for own, peer in ((one, other), (other, one)):
        seed = masks.pair_seed(own, masks.public_key_of(peer), b"test")
        words = Keystream(seed).words(2).view(np.uint64)
        assert words.tolist() == [0xF4DE4F875C86FDE1, 0x36ADDA78E172821E]


@given(st.integers(3, 6), st.sampled_from([1, 7, 2**15 + 3]), st.integers(0, 99))
def test_masks_cancel_in_the_total_and_nowhere_else(sites, length, seed):
    random = np.random.default_rng(seed)
    private = {f"site-{number}": random.bytes(32) for number in range(sites)}
    public = {site: masks.public_key_of(key) for site, key in private.items()}
    vectors = torch.from_numpy(random.integers(-(2**40), 2**40, (sites, length)))
    terms = []
    for vector, (site, key) in zip(vectors, private.items(), strict=True):
        terms.append(masks.masked(vector, site, key, public, b"context", own := random.bytes(32)))
        masks.add_mask(terms[-1], own, -1)
    assert torch.equal(sum(terms), vectors.sum(dim=0))
    assert (sum(terms[1:]) != vectors[1:].sum(dim=0)).all() and (terms[0] != vectors[0]).all()


@given(st.lists(st.floats(-1e9, 1e9), min_size=3, max_size=3))
def test_fixed_point_keeps_a_sum_to_half_a_step_for_each_term(values):
    layout = {"b": ((1, 1), torch.float64), "a": ((), torch.float32)}
    terms = [Tensors({"b": torch.tensor([[v]]).double(), "a": torch.tensor(-2.5)}) for v in values]
    total = sum(map(fixed_point.encoded, terms))
    found = fixed_point.decoded(total, layout)
    exact = sum(float(term["b"]) for term in terms)
    assert total[-1] == 3 and found["a"] == -7.5 and found["a"].dtype == torch.float32
    assert float(found["b"]) == pytest.approx(exact, abs=1.5 / 2**24, rel=1e-15)


@pytest.mark.parametrize("sites", [3, 41, 1000])
def test_the_largest_terms_that_fit_cannot_wrap_round(sites):
    largest = Tensors({"x": torch.tensor([1, -1]).double() * (2**38 / sites - 1)})
    total = fixed_point.decoded(sites * fixed_point.encoded(largest), {"x": ((2,), torch.float64)})
    assert fixed_point.fits(largest, sites) and not fixed_point.fits(1.01 * largest, sites)
    assert not fixed_point.fits(largest * np.nan, sites)
    torch.testing.assert_close(total["x"], sites * largest["x"])
