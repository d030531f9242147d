"""Other models' scores on the same test images, each with the federation's paired gain over it."""

from collections.abc import Mapping, Sequence

import numpy as np

from oncofed.metrics.intervals import Scorer, differences, intervals, scored
from oncofed.metrics.records import Intervals, Measured, ScoreValues
from oncofed.metrics.scores import Predictions, as_number, mean_of_sites, score, within_sites
from oncofed.runs.predictions import ImagePredictions
from oncofed.runs.results.model import (
    AgainstAlone,
    AucWithinSites,
    Baseline,
    Baselines,
    FurtherScores,
    Gain,
    MeanOfSites,
    PersonalScores,
    PooledBaseline,
    Seen,
    WithinSites,
    WithoutEach,
)

# Each names a file of predictions, too.
ALONE, POOLED, SEEN, AVERAGED = "alone", "pooled", "seen", "averaged"
PERSONAL, IMAGE_ALONE, COVARIATES_ALONE = "personal", "image-alone", "covariates-alone"


def comparison_scores(
    tested: ImagePredictions,
    others: Mapping[str, ImagePredictions],
    sites: Sequence[str],
    seed: int,
) -> FurtherScores:
    """Returns the fields of `RunResults` that these other models fill."""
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

    fields: FurtherScores = {}
    if POOLED in theirs:
        alone = by_site(ALONE) if ALONE in theirs else {}
        within = _against_alone(ours, theirs[ALONE], list(alone), seed) if len(alone) > 1 else None
        fields["baselines"] = Baselines(
            alone=alone, pooled=overall_and_by_site(POOLED), within_sites=within
        )
    if SEEN in theirs:
        drop = _within_sites(ours, theirs[SEEN], seed)
        fields["seen"] = Seen(**overall_and_by_site(SEEN).given, within_sites=drop)
    if PERSONAL in theirs:
        rivals = {"shared": theirs.get(SEEN, ours)} | {
            n: theirs[n] for n in theirs.keys() & {ALONE}
        }
        fields |= _personal(theirs[PERSONAL], rivals, sites, seed)
    if IMAGE_ALONE in theirs:
        fields["covariates"] = WithoutEach(
            image_alone=compared(ours, theirs[IMAGE_ALONE], seed),
            covariates_alone=compared(ours, theirs[COVARIATES_ALONE], seed),
        )
    return fields


def compared(ours: Predictions, theirs: Predictions, seed: int) -> Baseline:
    """Scores another model, and our gain over it: also within sites, if there are several."""
    baseline = Baseline(**scored(theirs, seed).given, **_gain(ours, theirs, seed).given)
    if len(np.unique(ours.sites)) < 2:
        return baseline
    within = AucWithinSites(
        ours=_auc(within_sites, ours, seed),
        theirs=_auc(within_sites, theirs, seed),
        gain=_change(within_sites, ours, theirs, seed),
    )
    is_defined = within.gain.value is not None
    return baseline.model_copy(update={"auc_within_sites": within}) if is_defined else baseline


def _gain(ours: Predictions, theirs: Predictions, seed: int) -> Gain:
    baseline = score(theirs)
    gains = {name: as_number(value - baseline[name]) for name, value in score(ours).items()}
    ends = differences(ours, theirs, seed)
    return Gain(gain=ScoreValues(**gains), gain_intervals=Intervals(**ends))


def _personal(
    personal: Predictions, rivals: Mapping[str, Predictions], sites: Sequence[str], seed: int
) -> FurtherScores:
    """Scores the personal heads, by site and as a mean of sites.

    rivals: the shared head's predictions, and perhaps those of each site alone.
    """
    by_site, compared = {}, []
    for site in sites:
        if len((here := personal.at(site)).labels):
            paired = {n: p.at(site) for n, p in rivals.items()}
            paired = {n: p for n, p in paired.items() if len(p.labels) == len(here.labels)}
            gains = {f"over_{name}": _gain(here, other, seed) for name, other in paired.items()}
            by_site[site] = PersonalScores(**scored(here, seed).given, **gains)
            if len(paired) == len(rivals) and by_site[site].test.auc is not None:
                compared.append(site)
    if not compared:
        return {"personal": by_site}
    personal = personal.only(np.isin(personal.sites, compared))
    means = {"personal": _auc(mean_of_sites, personal, seed)}
    for name, other in rivals.items():
        other = other.only(np.isin(other.sites, compared))
        means[name] = _auc(mean_of_sites, other, seed)
        means[f"over_{name}"] = _change(mean_of_sites, personal, other, seed)
    return {"personal": by_site, "mean_of_sites": MeanOfSites(sites=compared, **means)}


def _against_alone(
    ours: Predictions, alone: Predictions, sites: list[str], seed: int
) -> AgainstAlone:
    """Compares within sites, for one answer from many sites that are each too small for theirs."""
    ours, alone = (part.only(np.isin(part.sites, sites)) for part in (ours, alone))
    return AgainstAlone(
        alone=_auc(within_sites, alone, seed),
        federated=_auc(within_sites, ours, seed),
        gain=_change(within_sites, ours, alone, seed),
    )


def _within_sites(unseen: Predictions, seen: Predictions, seed: int) -> WithinSites:
    """Compares, within sites, the models that did and did not train at a site.

    A left-out site's model is calibrated to the other sites' cancer rate. That lowers the
    probabilities where cancer is common and raises them where it is rare, so the pooled AUC falls
    even if every site's own holds.
    """
    return WithinSites(
        seen=_auc(within_sites, seen, seed),
        unseen=_auc(within_sites, unseen, seed),
        change=_change(within_sites, unseen, seen, seed),
    )


def _auc(scorer: Scorer, predictions: Predictions, seed: int) -> Measured:
    value = scorer(predictions, np.ones(len(predictions.labels)))["auc"]
    return Measured(value=as_number(value), interval=intervals(predictions, seed, scorer)["auc"])


def _change(scorer: Scorer, new: Predictions, old: Predictions, seed: int) -> Measured:
    after, before = (scorer(model, np.ones(len(model.labels)))["auc"] for model in (new, old))
    ends = differences(new, old, seed, scorer)["auc"]
    return Measured(value=as_number(after - before), interval=ends)
