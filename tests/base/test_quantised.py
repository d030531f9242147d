import torch
from hypothesis import given
from hypothesis import strategies as st

from oncofed.base.quantised import quantised, restored, with_feedback
from oncofed.base.tensors import Tensors


def drawn(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@given(st.lists(st.integers(1, 20), max_size=3), st.sampled_from([0, 1e-42, 1e-8, 1, 1e30]))
def test_each_value_comes_back_within_half_a_step(shape, scale):
    tensor = scale * drawn(0, *shape)
    back = restored(quantised(Tensors({"a": tensor})))["a"]
    assert back.shape == tensor.shape
    assert (back - tensor).abs().max() <= tensor.abs().max() / 14 * 1.001 + 1e-43


def test_weights_shrink_to_a_seventh_and_counts_stay_exact():
    tensors = Tensors.join(delta=Tensors({"w": drawn(0, 64, 64, 3, 3)}), steps=1 / 3)
    code = quantised(tensors)
    assert code.nbytes < tensors.nbytes / 7 and restored(code).number("steps") == 1 / 3


def test_feedback_delivers_in_time_what_rounding_alone_would_always_drop():
    update, residual, total = Tensors({"w": torch.tensor([1.0] + [0.01] * 127)}), Tensors(), 0
    assert not restored(quantised(update))["w"][1:].any()
    for _ in range(200):
        code, residual = with_feedback(update, residual)
        total += restored(code)["w"]
    torch.testing.assert_close(total, 200 * update["w"], atol=1 / 14 + 1e-3, rtol=0)


def test_a_value_that_is_not_finite_still_shows():
    for bad in (torch.nan, torch.inf):
        assert not quantised(Tensors({"w": torch.tensor([bad] + [1.0] * 200)})).is_finite()
