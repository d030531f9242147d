"""What every method must do, against values computed independently of this code."""

import numpy as np
import pytest
import torch
from quadratics import Federation, problem

from oncofed.algorithms.contract import Correction, LocalWork, Server, Total
from oncofed.algorithms.fedadam import FedAdam, FedYogi
from oncofed.algorithms.fedavg import FedAvg
from oncofed.algorithms.fedavgm import FedAvgM
from oncofed.algorithms.fednova import effective_steps
from oncofed.base.tensors import Tensors
from oncofed.study.schema import Study
from oncofed.training.local import train_locally

OPTIMUM = {"A": 0.571429, "B": 0.25}
OPTION_I = {"method": "scaffold", "control": "full-gradient"}


def six_digits(value):
    return pytest.approx(value, abs=5e-7)


@pytest.fixture
def path(tmp_path_factory):
    def run(name, rounds, scale=1, **settings):
        folder = tmp_path_factory.mktemp("quadratic")
        return Federation(folder, problem(name, scale), **settings).path(rounds)

    return run


@pytest.mark.parametrize(
    ("settings", "limits"),
    [
        ({"method": "fedavg"}, {"A": 0.505306, "B": 0.753095}),
        ({"method": "fedprox"}, {"A": 0.507226, "B": 0.736697}),
        ({"method": "fednova"}, {"A": 0.505306, "B": 0.233724}),
        ({"method": "feddyn"}, OPTIMUM),
        ({"method": "scaffold"}, OPTIMUM),
        (OPTION_I, OPTIMUM),
        ({"method": "fednova-printed"}, {"A": 0.753958, "B": 0.989190}),
        ({"method": "feddyn-printed", "alpha": 0.5}, {"A": 0.507226, "B": 0.736697}),
        # FedAvg's limit Σwb/Σw with equal p, where w = p[1 − (1 − ηs)^K].
        ({"method": "scaffold-printed"}, {"A": 0.753958, "B": 0.901482}),
        ({"method": "fedavgm", "server_momentum": 0.5}, {"A": 0.505306, "B": 0.753095}),
    ],
    ids=str,
)
@pytest.mark.parametrize("name", "AB")
def test_each_method_reaches_its_known_limit(tmp_path, name, settings, limits):
    federation = Federation(tmp_path, problem(name), **settings)
    for _ in range(30):
        if np.ptp(late := federation.path(10)) < 1e-7:
            break
    assert late[-1] == six_digits(limits[name])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"method": "fedavg"}, 0.240487),
        ({"method": "fedprox"}, 0.224151),
        (OPTION_I, 0.272433),
        ({"method": "scaffold"}, 0.262769),  # option II's value
        ({"method": "feddyn"}, 0.478774),
    ],
    ids=str,
)
def test_the_second_round_is_as_computed(path, settings, expected):
    assert path("A", 2, **settings)[-1] == six_digits(expected)


def test_fedprox_pulls_towards_a_fixed_anchor(path):
    assert path("A", 1, method="fedprox") == [six_digits(0.128303)]
    assert path("A", 1, method="fedavg") == [six_digits(0.139499)]


def test_the_proximal_gradient_is_that_of_the_squared_norm():
    weight, seen = torch.zeros(2, requires_grad=True), []

    def step():
        weight.data += torch.tensor([3.0, 4.0])
        weight.grad = torch.zeros(2)
        seen.append(weight.grad)
        return torch.zeros(())

    train_locally({"w": weight}, [], [step], Correction(pull=0.1), Study(), track_gradient=False)
    assert seen[0].tolist() == pytest.approx([0.3, 0.4])


def test_one_step_of_fedavg_is_gradient_descent_on_the_pooled_loss(path):
    x, expected = 0, []
    for _ in range(5):
        x -= 0.01 * (0.75 * x + 0.25 * 4 * (x - 1))
        expected.append(x)
    assert path("one step", 5, method="fedavg") == pytest.approx(expected, abs=1e-15)


@pytest.mark.parametrize(
    ("name", "rounds", "settings"),
    [
        ("A", 3, {"method": "fedprox", "mu": 0}),
        ("one step", 3, {"method": "fedprox"}),
        ("A", 3, {"method": "fednova"}),
        ("B", 1, {"method": "scaffold"}),
        ("B", 3, {"method": "fedavgm", "server_momentum": 0}),
    ],
    ids=str,
)
@pytest.mark.parametrize("optimizer", [{}, {"momentum": 0.9}, {"optimizer": "adam"}], ids=str)
def test_a_method_equals_fedavg_where_its_idea_has_no_room(path, name, rounds, settings, optimizer):
    expected = path(name, rounds, method="fedavg", **optimizer)
    assert path(name, rounds, **settings, **optimizer) == pytest.approx(expected, abs=1e-12)


def test_feddyns_first_step_is_twice_fedproxs(path):
    assert path("B", 1, method="feddyn")[0] == pytest.approx(2 * path("B", 1, method="fedprox")[0])


@pytest.mark.parametrize("method", ["scaffold", "feddyn"])
def test_one_site_a_round_still_reaches_the_optimum_and_memories_stay_in_step(tmp_path, method):
    federation = Federation(tmp_path, problem("A"), method=method, participation=0.5)
    for _ in range(20):
        federation.path(1)
        mean = np.average(federation.memories(), weights=[3, 1])
        assert federation.state.memory.number("x") == pytest.approx(mean, abs=1e-12)
    assert {tuple(record.sites) for record in federation.state.history} == {("0",), ("1",)}
    assert federation.path(400)[-1] == six_digits(OPTIMUM["A"])


@pytest.mark.parametrize("name", "AB")
def test_scaffold_converges_with_momentum(path, name):
    assert path(name, 200, method="scaffold", momentum=0.9)[-1] == six_digits(OPTIMUM[name])


def test_under_adam_scaffold_reaches_the_optimum_that_fedavg_misses(path):
    def late(method):
        return np.mean(path("A", 400, 0.01, method=method, optimizer="adam", lr=0.001)[300:])

    assert late("scaffold") == pytest.approx(0.572, abs=0.001)
    assert late("fedavg") == pytest.approx(0.006, abs=0.001)


def test_fednova_counts_momentum_in_its_steps(path):
    assert effective_steps(10, 0.9) == six_digits(41.381060)
    assert effective_steps(7, 0) == 7
    # With small steps all bias is step-count bias, which FedNova removes: x moves by the
    # pooled gradient (0.25) times the mean number of effective steps.
    steps = 0.75 * effective_steps(2, 0.9) + 0.25 * effective_steps(20, 0.9)
    moved = path("B", 1, method="fednova", momentum=0.9, lr=1e-7)[0]
    assert moved == pytest.approx(1e-7 * steps * 0.25, rel=1e-4)


def steps_of(method, updates):
    server, steps = method.start(Tensors.join(x=0.0)), []
    for update in updates:
        after = method.step(server, Total(Tensors.join(delta=Tensors.join(x=update)), 1, 1, 1))
        steps.append(after.weights.number("x") - server.weights.number("x"))
        server = after
    return steps


def test_server_optimizers_step_by_their_moments():
    assert steps_of(FedAdam(lr=0.01), [1, 0]) == six_digits([0.009901, 0.008955])
    # Yogi leaves v alone after an update of zero: 0.01 × 0.09 / (0.1 + 0.001).
    assert steps_of(FedYogi(lr=0.01), [1, 0]) == six_digits([0.009901, 0.008911])
    assert steps_of(FedAvgM(server_lr=2, server_momentum=0.5), [1, 0, 1]) == pytest.approx(
        [2, 1, 2.5]
    )


def test_fedavg_agrees_with_flowers_aggregation():
    from flwr.server.strategy.aggregate import aggregate

    generator = torch.Generator().manual_seed(0)

    def weights():
        shapes = {"kernel": (4, 3, 3, 3), "bias": (4,)}
        return Tensors({n: torch.randn(shape, generator=generator) for n, shape in shapes.items()})

    start, sites, method = weights(), [(weights(), n) for n in (3, 50, 700)], FedAvg()
    none = Tensors()
    uploads = [
        method.upload(LocalWork(w - start, n, 0, 1, 0, none, Tensors), none, none) for w, n in sites
    ]
    ours = method.step(Server(start), Total(sum(uploads[1:], uploads[0]), 3, 753, 753)).weights
    theirs = aggregate([([t.numpy() for t in w.values()], n) for w, n in sites])
    for mine, flowers in zip(ours.values(), theirs, strict=True):
        np.testing.assert_allclose(mine, flowers, atol=1e-6)


def test_adam_warms_up_and_fednova_counts_the_smaller_steps(path):
    settings = {"optimizer": "adam", "lr": 1e-6, "warmup_steps": 4}
    # Only the second site has a gradient at 0. Its 20 steps amount to 18.5, the other's 2 to 0.75.
    assert path("B", 1, method="fedavg", **settings) == [pytest.approx(0.25 * 18.5e-6, rel=1e-4)]
    mean_steps = 0.75 * 0.75 + 0.25 * 18.5
    assert path("B", 1, method="fednova", **settings) == [
        pytest.approx(0.25e-6 * mean_steps, rel=1e-4)
    ]
