"""Checks for a good score got the wrong way: by calling one class, or by knowing the site."""

from collections.abc import Mapping

import numpy as np

from oncofed.metrics.scores import Predictions, as_number, auc, within_sites

_SOME_SKILL = 0.6  # an AUC


def collapse_warning(predictions: Predictions) -> str | None:
    labels, predicted = predictions.labels, predictions.predicted
    if len(labels) < 2:
        return None
    for call, name in enumerate(("not cancer", "cancer")):
        missed = labels != call
        everything = (predicted == call).all()
        if everything or (missed.any() and (predicted[missed] == call).mean() >= 0.95):
            return (
                f'THE MODEL CALLS {"" if everything else "NEARLY "}EVERY IMAGE "{name.upper()}". '
                f"Its accuracy of {(labels == predicted).mean():.0%} reflects how common that "
                "class is, not skill."
            )
    return None


def site_aucs(
    predictions: Predictions, rates: Mapping[str, float]
) -> tuple[float | None, float | None]:
    """The AUC of each site's cancer rate alone, and the model's on pairs from one site."""
    by_site = np.array([rates[site] for site in predictions.sites])
    within = within_sites(predictions, np.ones(len(by_site)))["auc"]
    return as_number(auc(predictions.labels, by_site)), as_number(within)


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
