import runpy
from pathlib import Path

import numpy as np
import pytest

from oncofed import OncofedError
from oncofed.experiments.tune.sampler import Trial, ceilings, propose
from oncofed.experiments.tune.space import Choices, Range, space_of
from oncofed.study.given import GivenSettings

NOTHING = GivenSettings({}, {})
SPACE = space_of({}, NOTHING)


def test_the_first_trials_cover_the_published_space_evenly_in_the_logarithm():
    drawn = [propose(SPACE, 0, [], "optuna", seed) for seed in range(200)]
    powers = np.log10([values["lr"] for values in drawn])
    assert np.quantile(powers, [0, 0.5, 1]) == pytest.approx([-5, -4, -3], abs=0.15)
    assert {values["batch_size"] for values in drawn} == {16, 32, 64}  # values, not indices


def test_the_search_ends_nearer_the_optimum_than_random_search_and_hyperopts():
    regrets = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/search.py"))["regrets"]
    ours, *rivals = (
        np.median(regrets(n, 30, 25)) for n in ("oncofed", "Hyperopt's TPE", "Random search")
    )
    assert ours <= min(rivals)


def test_the_search_tries_a_region_that_fails_less_than_chance_would():
    failed = []
    for seed in range(6):
        trials = []
        for number in range(30):
            values = propose(SPACE, number, trials, "optuna", seed)
            outcome = ("failed", []) if values["lr"] > 1e-4 else ("complete", [1.0])
            trials.append(Trial(number, values, *outcome))
        failed += [trial.state == "failed" for trial in trials[10:]]
    assert np.mean(failed) < 0.4  # half of the range fails


def test_a_trial_must_keep_up_with_the_median_of_the_complete_ones():
    earlier = [Trial(0, {}, "complete", [loss, loss / 2]) for loss in (1, 2, 9)]
    earlier.append(Trial(0, {}, "pruned", [50]))
    assert (ceilings(4, earlier), ceilings(5, earlier)) == ([], [2, 1])


def test_a_space_adds_to_the_published_one():
    space = space_of(
        {"weight_decay": ("0..0.1",), "batch_size": ("8",), "momentum": ("0", "0.9")}, NOTHING
    )
    assert space == SPACE | {
        "weight_decay": Range(0, 0.1),
        "batch_size": Choices((8,)),
        "momentum": Choices((0, 0.9)),
    }


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"learning_rate": ("1",)}, 'Did you mean "lr"'),
        ({"mu": ("0.1..1",)}, "--method fedprox"),
        ({"lr": ("1..0.1",)}, "LOW..HIGH"),
        ({"lr": ("0..0.1",)}, "greater than 0"),
        ({"optimizer": ("adam", "rmsprop")}, "rmsprop"),
    ],
)
def test_a_wrong_space_is_explained(written, message):
    with pytest.raises(OncofedError, match=message):
        space_of(written, NOTHING)
