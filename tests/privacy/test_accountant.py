import pytest
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
from dp_accounting.pld import PLDAccountant

from oncofed.privacy import accountant
from oncofed.privacy.budget import Budget


@pytest.mark.parametrize(
    ("deviation", "rate", "steps", "delta", "epsilon"),
    [
        (3.7306, 1, 1, 1e-5, 1.000),
        (10, 1, 50, 1e-5, 2.943),
        (1, 0.01, 1000, 1e-5, 1.828),
        (2, 0.1, 200, 1e-5, 3.360),
        (1.5, 0.25, 40, 1e-6, 6.745),
    ],
)
def test_the_accountant_gives_the_reference_values(deviation, rate, steps, delta, epsilon):
    found = accountant.epsilon_of_steps(deviation, rate, steps, delta, grid=epsilon / 5000)
    assert found == pytest.approx(epsilon, abs=2e-3)
    if rate == 1:
        assert accountant.epsilon_of(deviation / steps**0.5, delta) == pytest.approx(epsilon, 2e-4)


def test_one_release_takes_the_known_noise():
    found = [accountant.noise_std_for(epsilon, 1e-5) for epsilon in (1, 3, 8)]
    assert found == pytest.approx([3.731, 1.391, 0.600], abs=5e-4)


@pytest.mark.parametrize(
    ("rounds", "head", "rate"),
    [
        (0, ["directions", "products", "contrasts"], None),
        (0, ["directions", "both"], None),
        (0, ["scores"], None),
        (4, ["directions", "both"], None),
        (4, ["directions", "products", "contrasts"], 0.1),
        (3, [], 0.25),
    ],
)
def test_all_releases_on_one_split_together_spend_the_budget_and_no_more(rounds, head, rate):
    budget, judge = (
        Budget(3, 1e-5, rounds, bool(head)),
        PLDAccountant(value_discretization_interval=1e-3),
    )
    for purpose in ["counts", *head, *["gradients"] * (0 if rate else rounds)]:
        judge.compose(GaussianDpEvent(budget.noise_std(purpose)))
    if rate:
        step = GaussianDpEvent(budget.noise_std_of_steps(rate, 5))
        judge.compose(PoissonSampledDpEvent(rate, step), 5 * rounds)
    assert 2.97 < judge.get_epsilon(1e-5) < 3.001


def test_shared_noise_is_whole_without_any_one_site_and_its_part_alone_is_stated():
    budget, judge = Budget(3, 1e-5, 0, True), PLDAccountant(value_discretization_interval=1e-3)
    assert budget.noise_std("scores", 5) * 4**0.5 == pytest.approx(budget.noise_std("scores"))
    judge.compose(GaussianDpEvent(budget.noise_std("counts")))
    judge.compose(GaussianDpEvent(budget.noise_std("scores", 5)))
    assert budget.epsilon_alone(5) == pytest.approx(judge.get_epsilon(1e-5), abs=2e-3)
