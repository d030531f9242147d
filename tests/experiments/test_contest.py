import numpy as np
import pytest
from arms import LABELS, MANY, arm, logits

from oncofed.experiments.contest import contest
from oncofed.metrics.paired import Sample


def test_equal_methods_almost_never_give_a_winner_and_a_better_one_does():
    random = np.random.default_rng(2)

    def outcome(*skills):
        quirks = random.normal(size=(len(skills), len(LABELS)))  # which no seed averages away
        pairs = zip(skills, quirks, strict=True)
        return contest([arm(logits(random, skill) / 2 + quirk)["auc"] for skill, quirk in pairs])

    assert sum(bool(outcome(1, 1, 1).behind) for _ in range(20)) <= 2
    assert outcome(0.3, 4, 0.3).winner == 1
    tie = outcome(3, 3, 0)
    assert (tie.winner, tie.behind) == (None, [2])


def test_an_arm_that_failed_on_the_hard_seed_does_not_lead_by_its_easy_ones():
    whole, survivor = ({0: 0.9, 1: 0.91, 2: 0.5}, {0: 0.8, 1: 0.81})
    arms = [Sample({s: np.full(9, v) for s, v in x.items()}, MANY) for x in (survivor, whole)]
    assert contest(arms).winner == 1


@pytest.mark.parametrize(("seeds", "groups"), [(1, None), (3, np.arange(200) % 8)])
def test_one_seed_or_four_patients_name_no_winner(seeds, groups):
    random = np.random.default_rng(3)
    found = contest([arm(logits(random, skill, seeds), groups)["auc"] for skill in (0, 5)])
    assert (found.best, found.winner) == (1, None)


def test_the_interval_of_a_difference_holds_only_possible_values():
    seeds = ({0: 0.9, 1: 0.5}, {0: 0.4, 1: 0.5})  # Student's t alone gives 0.25 ± 3.2
    arms = [Sample({s: np.full(9, v) for s, v in x.items()}, MANY) for x in seeds]
    (gap,) = contest(arms).differences
    assert gap.mean == pytest.approx(0.25) and gap.interval == (-1, 1)
