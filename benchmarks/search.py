"""Our search beside Hyperopt's TPE and random search, on cheap objectives over the published space.

python benchmarks/search.py [--trials 30] [--repeats 200]
"""

import argparse
import math

import hyperopt
import numpy as np
from hyperopt import hp

from oncofed.experiments.tune.sampler import Trial, propose
from oncofed.experiments.tune.space import PUBLISHED, space_of
from oncofed.study.given import GivenSettings

SPACE = space_of(PUBLISHED, GivenSettings({}, {}))


def objective(repeat):
    """A valley in the learning rate, whose place and floor depend on optimiser and batch size."""
    random = np.random.default_rng(repeat)
    centre, (sizes, kinds) = random.uniform(-4.7, -3.3), (random.permutation(n) for n in (3, 2))

    def loss(values):
        size, kind = int(math.log2(values["batch_size"] / 16)), int(values["optimizer"] == "sgd")
        best = centre + 0.15 * sizes[size] + 0.5 * kinds[kind]
        return (math.log10(values["lr"]) - best) ** 2 + 0.1 * sizes[size] + 0.3 * kinds[kind]

    return loss


def ours(loss, trials, seed, sampler="optuna"):
    done = []
    for number in range(trials):
        values = propose(SPACE, number, done, sampler, seed)
        done.append(Trial(number, values, "complete", [loss(values)]))
    return min(trial.loss for trial in done)


def hyperopts(loss, trials, seed, algorithm=hyperopt.tpe.suggest):
    space = {name: hp.choice(name, SPACE[name].options) for name in ("batch_size", "optimizer")}
    space["lr"] = hp.loguniform("lr", math.log(1e-5), math.log(1e-3))
    done, random = hyperopt.Trials(), np.random.default_rng(seed)
    hyperopt.fmin(loss, space, algorithm, trials, trials=done, rstate=random, verbose=False)
    return min(done.losses())


SEARCHES = {
    "oncofed": ours,
    "oncofed, --sampler hyperopt": lambda *given: ours(*given, "hyperopt"),
    "Hyperopt's TPE": hyperopts,
    "Random search": lambda *given: hyperopts(*given, hyperopt.rand.suggest),
}


def regrets(name, trials, repeats):
    """How far each search ends above the least loss, which is 0."""
    return np.array([SEARCHES[name](objective(seed), trials, seed) for seed in range(repeats)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--repeats", type=int, default=200)
    arguments = parser.parse_args()
    for name in SEARCHES:
        found = regrets(name, arguments.trials, arguments.repeats)
        error = found.std(ddof=1) / math.sqrt(len(found))
        print(f"| {name} | {found.mean():.4f} ± {error:.4f} | {np.median(found):.4f} |", flush=True)


if __name__ == "__main__":
    main()
