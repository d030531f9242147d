"""Checks for a good score got the wrong way: by calling one class, or by knowing the site."""

from collections.abc import Mapping, Sequence

import numpy as np

from oncofed.base.wording import some_of
from oncofed.metrics.records import Scored, TestScores
from oncofed.metrics.scores import Predictions, as_number, auc, mean_of_defined, within_sites

_SOME_SKILL = 0.6  # an AUC


def collapse_warning(test: TestScores, classes: Sequence[str] = ()) -> str | None:
    matrix = np.array(test.confusion or [[test.tn, test.fp], [test.fn, test.tp]])
    if test.images < 2:
        return None
    for call, name in enumerate(classes or ("negative", "positive")):
        of_others = np.delete(matrix, call, axis=0)
        everything = matrix[:, call].sum() == test.images
        if everything or (of_others.any() and of_others[:, call].sum() / of_others.sum() >= 0.95):
            return (
                f'THE MODEL CALLS {"" if everything else "NEARLY "}EVERY IMAGE "{name.upper()}". '
                f"Its accuracy of {matrix.trace() / test.images:.0%} reflects how common that "
                "class is, not skill."
            )
    return None


def site_aucs(
    against_the_rest: Sequence[Predictions], rates: Mapping[str, Sequence[float]]
) -> tuple[float | None, float | None]:
    """Returns the AUC of each site's rates alone, and the model's on pairs from one site.

    against_the_rest: the predictions of cancer, or of each named class. rates: of those, by site.
    """
    aucs = [
        (
            auc(binary.labels, np.array([rates[site][place] for site in binary.sites])),
            within_sites(binary, np.ones(len(binary.labels)))["auc"],
        )
        for place, binary in enumerate(against_the_rest)
    ]
    by_site, within = mean_of_defined(np.array(aucs).T)
    return as_number(by_site), as_number(within)


def has_some_skill(auc: float | None) -> bool:
    """Says whether a predictor with this AUC goes some way towards knowing the outcome."""
    return auc is not None and auc >= _SOME_SKILL


def reversal_warning(sites: Mapping[str, Scored]) -> str | None:
    """Returns an alarm that names any site at which the model is clearly worse than chance."""
    intervals = {site: scored.intervals.auc for site, scored in sites.items()}
    if not (backwards := [site for site, ends in intervals.items() if ends and ends[1] < 0.5]):
        return None
    return (
        f"At {some_of(backwards)} the model is clearly worse than chance. The labels there may "
        "mean the opposite of the other sites'. Check them before you trust any score."
    )


def site_warning(
    pooled: float | None, site_only_auc: float | None, within_site_auc: float | None
) -> str | None:
    if pooled is None or site_only_auc is None or min(pooled, site_only_auc) < _SOME_SKILL:
        return None
    if within_site_auc is None:
        within = "no site has both classes to check the model on"
    elif within_site_auc - 0.5 < (pooled - 0.5) / 2:
        within = f"within sites the model reaches only {within_site_auc:.2f}"
    else:
        return None
    return (
        f"The AUC of {pooled:.2f} may mostly come from recognising the site: knowing only the "
        f"site gives {site_only_auc:.2f}, and {within}."
    )
