"""A sum over one patient is that patient. So a site keeps back the sums of a class that has few.

Patients are counted as groups: where none is known, a picture with its copies counts as one.
"""

from collections.abc import Mapping

import numpy as np

from oncofed.base.wording import counted
from oncofed.data.examples import Examples

ALL = 2  # the place, after the two classes, of both together


def too_few(examples: Examples, minimum: int) -> np.ndarray:
    """Whether the images without cancer, those with it, and all, are of too few patients."""
    groups, labels = examples.groups, examples.labels
    kinds = groups[labels == 0], groups[labels == 1], groups
    return np.array([len(np.unique(kind)) < minimum for kind in kinds])


def trains(training: Examples, minimum: int) -> bool:
    """Whether a site trains. An update from very few patients would give them away too."""
    return not too_few(training, max(1, minimum))[ALL]


def too_few_to_train(site: str, images: int, minimum: int) -> str:
    return (
        f'Site "{site}" did not train: it has {counted(images, "training image")}, and its minimum '
        f"is {counted(minimum, 'patient')}."
    )


def withheld(site: str, counts: Mapping[str, np.ndarray], minimum: int) -> list[str]:
    """A warning, if the site withholds anything. counts: of each class's images, by their use."""
    parts = []
    for use, held in counts.items():
        kinds = zip(("without", "with"), held.tolist(), strict=True)
        if few := [f"{counted(n, 'image')} {kind} cancer" for kind, n in kinds if n]:
            parts.append(f"the {use} of {' and '.join(few)}")
    if not parts:
        return []
    what = ", and ".join(parts)
    return [f'Site "{site}" withheld {what}: its minimum is {counted(minimum, "patient")}.']
