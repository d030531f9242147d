"""Finds covariates that give the outcome away, by their values or by where they are blank."""

from collections.abc import Iterator, Sequence

import numpy as np

from oncofed.base.grouping import gather
from oncofed.data.columns.cells import FEW_NUMBERS
from oncofed.data.columns.covariates import FLAG, Covariate
from oncofed.data.records import Image

_SUSPECT_AUC = 0.95  # Nothing that is known before a diagnosis reaches this alone.
_SIGNIFICANCE = 0.002
_FEWEST_PATIENTS = 5  # of a class, for its AUC to be computed


def leakage_alarms(
    images: Sequence[Image], covariates: Sequence[Covariate], classes: Sequence[str]
) -> list[str]:
    """Warns of each covariate that leaks the outcome, over all sites or at any one.

    The images must already have their covariates' values.
    """
    # One image is taken per patient and class, since a patient's others are no further evidence.
    sample = list({(image.group, image.label): image for image in images}.values())
    sites = gather(sample, lambda image: image.site)
    scopes = [("", sample, _SIGNIFICANCE)]
    if len(sites) > 1:
        scopes += [
            (f" at {site}", part, _SIGNIFICANCE / len(sites)) for site, part in sites.items()
        ]
    alarms = []
    for index, covariate in enumerate(covariates):
        signs = (
            f"{where}: {sign}"
            for where, part, level in scopes
            for sign in _signs(part, index, covariate, classes or ("negative", "positive"), level)
        )
        if sign := next(signs, None):
            alarms.append(
                f"{FLAG} {covariate.column} gives the outcome away{sign}. If it was recorded after "
                "the diagnosis, every score is inflated: leave it out."
            )
    return alarms


def _signs(
    images: Sequence[Image], index: int, covariate: Covariate, classes: Sequence[str], level: float
) -> Iterator[str]:
    """Yields each sign that the covariate leaks the outcome. level: the significance level."""
    from scipy import stats  # slow to import

    values = np.array([image.covariates[index] for image in images])
    labels, is_blank = np.array([image.label for image in images]), np.isnan(values)
    distinct, codes = np.unique(values[~is_blank], return_inverse=True)
    are_few = bool(covariate.categories) or len(distinct) <= FEW_NUMBERS
    # Each set of patients, with the least share of a class that it must hold.
    sets = [("it is blank", is_blank, 0.2), ("it is filled in", ~is_blank, 0.2)]
    sets += [("one of its values occurs", values == v, 0.5) for v in (distinct if are_few else ())]
    for label in np.unique(labels)[::-1]:
        is_class, name = labels == label, classes[label]
        for what, within, least in sets:
            hits, size = int((within & is_class).sum()), int(within.sum())
            is_pure = size - hits <= 0.05 * size * (~is_class).mean()
            if is_pure and hits >= least * is_class.sum():
                p = stats.hypergeom.sf(hits - 1, len(labels), is_class.sum(), size)
                if p < level:
                    yield f'{what} {"almost " * (hits < size)}only where the class is "{name}"'
        known = is_class[~is_blank]
        # With too few of a class, some of many categories hold them all by chance.
        fewest = max(_FEWEST_PATIENTS, len(distinct) * are_few)
        if len(distinct) < 2 or min(known.sum(), (~known).sum()) < fewest:
            continue
        scores = values[~is_blank]
        if are_few:  # each value stands for the share of its patients who are of the class
            table = np.array([np.bincount(codes, side) for side in (known, ~known)])
            scores = (table[0] / table.sum(axis=0))[codes]
        test = stats.mannwhitneyu(scores[known], scores[~known])
        auc = test.statistic / (known.sum() * (~known).sum())
        p = stats.chi2_contingency(table).pvalue if are_few else test.pvalue
        if max(auc, 1 - auc) >= _SUSPECT_AUC and p < level:
            yield f'it alone finds the class "{name}" with an AUC of {max(auc, 1 - auc):.2f}'
