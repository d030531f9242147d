"""Other models' scores on the same test images, each with the federation's paired gain over it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oncofed.metrics.intervals import differences, intervals, scored
from oncofed.metrics.records import Interval, Intervals, Measured, ScoreValues
from oncofed.metrics.scores import Predictions, as_number, score, within_sites
from oncofed.runs.predictions import Tested
from oncofed.runs.results.model import (
    Baseline,
    Baselines,
    PooledBaseline,
    Seen,
    WithinSites,
    WithoutEach,
)

# Each names a file of predictions, too.
ALONE, POOLED, SEEN, AVERAGED = "alone", "pooled", "seen", "averaged"
IMAGE_ALONE, COVARIATES_ALONE = "image-alone", "covariates-alone"


def beside_others(
    tested: Tested, others: Mapping[str, Tested], sites: Sequence[str], seed: int
) -> dict[str, Any]:
    """The fields of `RunResults` that these other models fill."""
    ours = tested.in_order().predictions
    theirs = {name: other.in_order().predictions for name, other in others.items()}

    def by_site(name: str) -> dict[str, Baseline]:
        pairs = {site: (ours.at(site), theirs[name].at(site)) for site in sites}
        return {  # a site that could not train alone lacks predictions
            site: compared(one, other, seed)
            for site, (one, other) in pairs.items()
            if len(one.labels) == len(other.labels) and (name != ALONE or len(one.labels))
        }

    def overall_and_by_site(name: str) -> PooledBaseline:
        return PooledBaseline(**compared(ours, theirs[name], seed).given, sites=by_site(name))

    found: dict[str, Any] = {}
    if POOLED in theirs:
        alone = by_site(ALONE) if ALONE in theirs else {}
        found["baselines"] = Baselines(alone=alone, pooled=overall_and_by_site(POOLED))
    if SEEN in theirs:
        within = _within_sites(ours, theirs[SEEN], seed)
        found["seen"] = Seen(**overall_and_by_site(SEEN).given, within_sites=within)
    if IMAGE_ALONE in theirs:
        found["covariates"] = WithoutEach(
            image_alone=compared(ours, theirs[IMAGE_ALONE], seed),
            covariates_alone=compared(ours, theirs[COVARIATES_ALONE], seed),
        )
    return found


def compared(ours: Predictions, theirs: Predictions, seed: int) -> Baseline:
    baseline = score(theirs)
    gains = {name: as_number(value - baseline[name]) for name, value in score(ours).items()}
    return Baseline(
        **scored(theirs, seed).given,
        gain=ScoreValues(**gains),
        gain_intervals=Intervals(**differences(ours, theirs, seed)),
    )


def _within_sites(unseen: Predictions, seen: Predictions, seed: int) -> WithinSites:
    """A left-out site's model is calibrated to the other sites' cancer rate. That lowers the
    probabilities where cancer is common and raises them where it is rare, so the pooled AUC falls
    even if every site's own holds."""
    old, new = (within_sites(own, np.ones(len(own.labels)))["auc"] for own in (seen, unseen))

    def measured(value: np.ndarray, ends: dict[str, Interval]) -> Measured:
        return Measured(value=as_number(value), interval=ends["auc"])

    return WithinSites(
        seen=measured(old, intervals(seen, seed, within_sites)),
        unseen=measured(new, intervals(unseen, seed, within_sites)),
        change=measured(new - old, differences(unseen, seen, seed, within_sites)),
    )
