import logging

import pytest

import oncofed
from oncofed import OncofedError
from oncofed.experiments.tune.sampler import Trial
from oncofed.experiments.tune.schemes import RULES
from oncofed.experiments.tune.space import Choices, Range
from oncofed.report.compare.tables import published


def optimum(size, optimizer="adam", f1=None, rate=1e-4):
    return {"learning_rate": rate, "batch_size": size, "optimizer": optimizer, "validation_f1": f1}


def test_the_six_published_combinations_follow_from_their_optima():
    rows = published("transfer")
    assert len(rows) == 18
    for colon, ovary, printed in zip(rows[::3], rows[1::3], rows[2::3], strict=True):
        found = oncofed.combine([colon | {"validation_f1": 1}, ovary | {"validation_f1": 0.9}])
        assert found["learning_rate"] == pytest.approx(float(printed["learning_rate"]), rel=0.005)
        for name in ("batch_size", "optimizer"):  # a blank is a tie
            assert str(found[name]) == (printed[name] or colon[name])


@pytest.mark.parametrize(
    ("optima", "size"),
    [
        ([optimum(16, f1=0.8), optimum(64, f1=0.9)], 64),
        ([optimum(16, f1=0.9), optimum(64, f1=0.8)], 16),
        ([optimum(16), optimum(16), optimum(64, f1=1)], 16),
        ([optimum(s, f1=f) for s, f in [(16, 0.1), (32, 1), (64, 0.5), (16, 0.8), (64, 0.7)]], 16),
    ],
)
def test_the_most_frequent_wins_and_a_tie_goes_to_the_higher_f1(optima, size):
    assert oncofed.combine(optima)["batch_size"] == size


def test_averaging_across_optimizers_is_warned_of(caplog):
    with caplog.at_level(logging.WARNING, "oncofed"):
        oncofed.combine([optimum(16), optimum(16)])
        assert not caplog.messages
        assert oncofed.combine([optimum(16, f1=0.5), optimum(16, "SGD", 0.6)])["optimizer"] == "sgd"
    assert "Adam with one for SGD" in caplog.text


@pytest.mark.parametrize(
    ("optima", "message"),
    [
        ([], "no optima"),
        ([optimum(16), optimum(32)], "tie on batch_size"),
        ([optimum(16, rate=-1)], "Optimum 1"),
    ],
)
def test_what_cannot_be_combined_is_explained(optima, message):
    with pytest.raises(OncofedError, match=message):
        oncofed.combine(optima)


def test_the_rivals_find_the_geometric_mean_and_the_least_mean_loss():
    def search(centre, steepness):
        powers = [-5 + step / 8 for step in range(17)]
        return [
            Trial(
                0,
                {"lr": 10**p, "optimizer": name},
                "complete",
                [0.5 + steepness * (p - centre) ** 2 + (name == "sgd")],
            )
            for p in powers
            for name in ("adam", "sgd")
        ]

    space = {"lr": Range(1e-5, 1e-3), "optimizer": Choices(("adam", "sgd"))}
    searches = [search(-5, 1), search(-3, 3)]
    expected = {"combined": 5.05e-4, "geometric": 1e-4, "surface": 10**-3.5}  # (−5 − 3·3) / 4
    for name, rate in expected.items():
        assert RULES[name](searches, space) == {
            "lr": pytest.approx(rate, rel=0.1),
            "optimizer": "adam",
        }
