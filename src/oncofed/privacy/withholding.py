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
    """Whether the images of each class, and then all, are of too few patients."""
    groups, labels = examples.groups, examples.labels
    kinds = *(groups[labels == label] for label in range(classes)), groups
    return np.array([len(np.unique(kind)) < minimum for kind in kinds])


def trains(training: Examples, minimum: int) -> bool:
    """Whether a site trains. An update from very few patients would give them away too."""
    return not too_few(training, max(1, minimum))[ALL]


def in_large_subgroups(examples: Examples, places: np.ndarray, minimum: int) -> np.ndarray:
    """Which images may be in their subgroup's sums. places: each one's subgroup.

    What is withheld can be worked out from the site's total. So the next smallest subgroups go
    with it, until the withheld images of a class are of enough patients too.
    """
    shown = np.ones(len(examples), bool)
    for of_class in (examples.labels == label for label in np.unique(examples.labels)):
        members = [of_class & (places == place) for place in np.unique(places[of_class])]
        for own in sorted(members, key=lambda own: _patients(examples, own)):
            withheld = _patients(examples, of_class & ~shown)
            if _patients(examples, own) < minimum or 0 < withheld < minimum:
                shown &= ~own
    return shown


def with_common_covariates(
    examples: Examples, covariates: Sequence[Covariate], minimum: int
) -> Examples:
    """The images, with each category that few patients of a class have made its commonest.

    Sums and updates would show each category's own part. A number has two: blank, and not.
    """
    if not (covariates and examples and minimum):
        return examples
    values = examples.covariates.copy()
    for (place, covariate), label in product(enumerate(covariates), np.unique(examples.labels)):
        own, of_class = values[:, place], examples.labels == label
        kinds = np.where(np.isnan(own), -1, own if covariate.categories else 0)
        members = [of_class & (kinds == kind) for kind in np.unique(kinds[of_class])]
        commonest = max(members, key=lambda chosen: _patients(examples, chosen))
        is_enough = _patients(examples, commonest) >= minimum
        instead = np.median(own[commonest]) if is_enough else np.nan
        for chosen in members:
            if _patients(examples, chosen) < minimum:
                own[chosen] = instead
    rows = zip(examples.images, values.tolist(), strict=True)
    return examples.of([replace(image, covariates=tuple(row)) for image, row in rows])


def _patients(examples: Examples, chosen: np.ndarray) -> int:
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
    """A warning, if the site withholds anything. counts: of each class's images, by their use."""
    parts = []
    for use, held in counts.items():
        kinds = zip(target.label_phrases, held.tolist(), strict=True)
        if few := [
            f"{'images' if are_noisy else counted(n, 'image')} {kind}" for kind, n in kinds if n
        ]:
            parts.append(f"the {use} of {' and '.join(few)}")
    if not parts:
        return []
    what = ", and ".join(parts)
    by = ", by noisy counts" if are_noisy else ""
    return [f'Site "{site}" withheld {what}: its minimum is {counted(minimum, "patient")}{by}.']
