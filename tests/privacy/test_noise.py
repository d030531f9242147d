import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import stats

from oncofed.base.tensors import Tensors
from oncofed.privacy.keystream import Keystream
from oncofed.privacy.noise import discrete_gaussian, noised


@pytest.mark.parametrize("deviation", [0.8, 1.5, 3.0])
def test_each_integer_comes_as_often_as_the_discrete_gaussian_says(deviation):
    drawn = discrete_gaussian(deviation, 200_000, Keystream.seeded(0))
    values = np.arange(-40, 41)
    expected = np.exp(-(values**2) / 2 / deviation**2)
    expected *= len(drawn) / expected.sum()
    seen, is_common = np.bincount(drawn + 40, minlength=81), expected > 10
    misfit = ((seen - expected)[is_common] ** 2 / expected[is_common]).sum()
    assert stats.chi2.sf(misfit, is_common.sum()) > 0.001


def test_noise_is_normal_and_leaves_nothing_below_the_grid():
    clean = Tensors({"x": torch.full((300, 300), 1 / 3, dtype=torch.float64)})
    found = noised(clean, 2.5, Keystream.seeded(1))["x"].numpy().ravel()
    assert stats.kstest(found, stats.norm(1 / 3, 2.5).cdf).pvalue > 0.001
    steps = found * 2**24
    assert (steps % 1 == 0).all() and (steps % 2).mean() == pytest.approx(0.5, abs=0.01)


def test_a_real_sites_noise_is_keyed_by_the_operating_system():
    program = "from oncofed.privacy.keystream import Keystream; print(Keystream.secret().words(2))"
    one, other = (subprocess.check_output([sys.executable, "-c", program]) for _ in range(2))
    assert one != other
