"""Is it worth joining? Each site trained alone, and all data pooled, beside the federation."""

from collections.abc import Callable

from oncofed.metrics.intervals import differences, scored
from oncofed.metrics.records import Intervals, ScoreValues
from oncofed.metrics.scores import Predictions, as_number, score
from oncofed.runs.results.model import Baseline, Baselines, PooledBaseline

# Trains some sites' images as one site, and predicts test images: (title, sites, folder, tested).
TrainAndTest = Callable[[str, list[str], str, list[str]], Predictions]


def baselines(
    sites: list[str],
    tested: list[str],
    federated: Predictions,
    train_and_test: TrainAndTest,
    seed: int,
) -> Baselines:
    """Trains the baselines, with the federation's split, first weights, recipe and epochs.

    sites: those that train. tested: all of them.
    """

    def compared(ours: Predictions, theirs: Predictions) -> Baseline:
        baseline = score(theirs)
        gains = {name: as_number(value - baseline[name]) for name, value in score(ours).items()}
        return Baseline(
            **scored(theirs, seed).given,
            gain=ScoreValues(**gains),
            gain_intervals=Intervals(**differences(ours, theirs, seed)),
        )

    alone = {}
    for number, site in enumerate(sites, start=1):
        predictions = train_and_test(f"{site} alone", [site], f"alone-{number}", [site])
        alone[site] = compared(federated.at(site), predictions)
    pooled = train_and_test("All data pooled", sites, "pooled", tested)
    by_site = {site: compared(federated.at(site), pooled.at(site)) for site in tested}
    return Baselines(
        alone=alone, pooled=PooledBaseline(**compared(federated, pooled).given, sites=by_site)
    )
