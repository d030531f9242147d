"""Is it worth joining? Each site trained alone, and all data pooled, beside the federation."""

from pathlib import Path
from typing import Any

from oncofed.algorithms.fedavg import FedAvg
from oncofed.experiments.scoring import scored
from oncofed.experiments.simulate import Simulation, simulate
from oncofed.metrics.intervals import differences
from oncofed.metrics.scores import Predictions, as_number, score
from oncofed.tensors import Tensors


def baselines(
    federation: Simulation, predictions: Predictions, initial: Tensors, folder: Path
) -> dict[str, Any]:
    """All share the federation's split, first weights, recipe and number of epochs."""
    partition, seed = federation.partition, federation.partition.study.seed

    def trained(title: str, sites: list[str], place: str) -> Simulation:
        members = {title: sites}
        return simulate(
            title, members, partition, federation.learner, FedAvg(), initial, folder / place
        )

    def compared(ours: Predictions, theirs: Predictions) -> dict[str, Any]:
        """`gain` is the federation's score less the baseline's."""
        baseline = score(theirs)
        gains = {name: as_number(value - baseline[name]) for name, value in score(ours).items()}
        paired = differences(ours, theirs, seed)
        return scored(theirs, seed) | {"gain": gains, "gain_intervals": paired}

    alone = {}
    for number, site in enumerate(federation.sites, start=1):
        run = trained(f"{site} alone", [site], f"alone-{number}")
        alone[site] = compared(predictions.at(site), run.test(run.kept, [site]))
    run = trained("All data pooled", list(federation.sites), "pooled")
    pooled = run.test(run.kept)
    by_site = {site: compared(predictions.at(site), pooled.at(site)) for site in partition.sites}
    return {"alone": alone, "pooled": compared(predictions, pooled) | {"sites": by_site}}
