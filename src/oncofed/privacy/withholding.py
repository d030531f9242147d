"""A sum over one patient is that patient. So a site keeps back the sums of a class that has few.

Patients are counted as groups: where none is known, a picture with its copies counts as one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from oncofed.base.wording import counted
from oncofed.data.columns.covariates import Covariate
from oncofed.data.examples import Examples
from oncofed.targets.contract import Target

ALL = -1  # the place, after the classes, of all together


def too_few(examples: Examples, minimum: int, classes: int = 2) -> np.ndarray:
    """Says whether the images of each class, and then all together, are of too few patients."""
    groups, labels = examples.groups, examples.labels
    kinds = *(groups[labels == label] for label in range(classes)), groups
    return np.array([len(np.unique(kind)) < minimum for kind in kinds])


def trains(training: Examples, minimum: int) -> bool:
    """Says whether a site trains. An update from very few patients would give them away too."""
    return not too_few(training, max(1, minimum))[ALL]


def in_large_subgroups(examples: Examples, places: np.ndarray, minimum: int) -> np.ndarray:
    """Returns a mask of the images that may be in their subgroup's sums. places: their subgroups.

    What is withheld can be worked out from the site's total. So the next smallest subgroups go
    with it, until the withheld images of a class are of enough patients too.
    """
    shown = np.ones(len(examples), bool)
    for of_class in (examples.labels == label for label in np.unique(examples.labels)):
        members = [of_class & (places == place) for place in np.unique(places[of_class])]
        for subgroup in sorted(members, key=lambda mask: _count_patients(examples, mask)):
            withheld = _count_patients(examples, of_class & ~shown)
            if _count_patients(examples, subgroup) < minimum or 0 < withheld < minimum:
                shown &= ~subgroup
    return shown


def with_common_covariates(
    examples: Examples, covariates: Sequence[Covariate], minimum: int, *, by_class: bool = True
) -> Examples:
    """Replaces each category that few patients of a class have by that class's commonest.

    Sums and updates would show each category's own part. A number has two: blank, and not.
    by_class: false where no sum is of one class, so that all examples count together.
    """
    if not (covariates and examples and minimum):
        return examples
    values, labels = examples.covariates.copy(), examples.labels * by_class
    for (place, covariate), label in product(enumerate(covariates), np.unique(labels)):
        column, of_class = values[:, place], labels == label
        kinds = np.where(np.isnan(column), -1, column if covariate.categories else 0)
        members = [of_class & (kinds == kind) for kind in np.unique(kinds[of_class])]
        commonest = max(members, key=lambda chosen: _count_patients(examples, chosen))
        is_enough = _count_patients(examples, commonest) >= minimum
        instead = np.median(column[commonest]) if is_enough else np.nan
        for chosen in members:
            if _count_patients(examples, chosen) < minimum:
                column[chosen] = instead
    rows = zip(examples.images, values.tolist(), strict=True)
    return examples.of([replace(image, covariates=tuple(row)) for image, row in rows])


def with_rare_categories_blank(
    examples: Examples, covariates: Sequence[Covariate], minimum: int
) -> np.ndarray:
    """Returns the covariates' values, without any category that too few patients have."""
    values = examples.covariates.reshape(len(examples), len(covariates)).copy()
    for column, covariate in zip(values.T, covariates, strict=True):
        for category in range(len(covariate.categories)):
            if _count_patients(examples, column == category) < minimum:
                column[column == category] = np.nan
    return values


def _count_patients(examples: Examples, chosen: np.ndarray) -> int:
    return len(np.unique(examples.groups[chosen]))


def too_few_to_train(site: str, images: int, minimum: int) -> str:
    return (
        f'Site "{site}" did not train: it has {counted(images, "training image")}, and its minimum '
        f"is {counted(minimum, 'patient')} of a class."
    )


def withheld(
    site: str,
    counts: Mapping[str, np.ndarray],
    minimum: int,
    target: Target,
    *,
    are_noisy: bool = False,
) -> list[str]:
    """Returns a warning if the site withholds anything. counts: each class's images, by use."""
    parts = []
    for use, by_class in counts.items():
        kinds = zip(target.label_phrases, by_class.tolist(), strict=True)
        if few := [
            f"{'images' if are_noisy else counted(n, 'image')} {kind}" for kind, n in kinds if n
        ]:
            parts.append(f"the {use} of {' and '.join(few)}")
    if not parts:
        return []
    what = ", and ".join(parts)
    by = ", by noisy counts" if are_noisy else ""
    why = f"they are of fewer than {counted(minimum, 'patient')}{by}"
    return [f'Site "{site}" withheld {what}, since {why}.']
