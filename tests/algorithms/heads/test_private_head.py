from itertools import pairwise

import pytest
import torch

from oncofed.algorithms.heads import private_head

WIDTH = 896


def length_of(total):
    return float(torch.cat([part.flatten() for part in total.values()]).norm())


@pytest.mark.parametrize("release", ["products", "contrasts"])
def test_one_patient_moves_a_sum_by_1_at_most_even_if_the_axes_leave_only_rounding(release):
    random = torch.Generator().manual_seed(0)
    shrinkage_axes = torch.linalg.qr(torch.randn(WIDTH, WIDTH, generator=random).double())[0]
    alike = torch.randn(1, WIDTH, generator=random).double()
    rates = [torch.tensor([0.5, 0.5]).double()] * (release == "contrasts")

    def total(size):
        batch = torch.zeros(size).long(), torch.ones(size).double(), alike.repeat(size, 1)
        return getattr(private_head, release)([batch], shrinkage_axes, *rates)

    totals = [total(size) for size in range(30, 42)]
    moves = [length_of(more - fewer) for fewer, more in pairwise(totals)]
    assert max(moves) <= 1 + 1e-6
