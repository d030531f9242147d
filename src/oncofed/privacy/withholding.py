"""A sum over one image is that image. So a site keeps back the sums of a class that has few."""

from collections.abc import Mapping

import numpy as np

from oncofed.base.wording import counted


def disclosed(counts: np.ndarray, minimum: int | np.ndarray) -> np.ndarray:
    """The counts, with zero for each class that is withheld."""
    return counts * (counts >= minimum)


def trains(images: int, minimum: int) -> bool:
    """Whether a site trains. An update from very few images would give them away too."""
    return images >= max(1, minimum)


def is_disclosed(labels: np.ndarray, minimum: int) -> np.ndarray:
    """Which images count in what the site sends."""
    return disclosed(np.bincount(labels, minlength=2), minimum)[labels] > 0


def too_few_to_train(site: str, images: int, minimum: int) -> list[str]:
    """A warning, if the site has training images but may not use them."""
    if not 0 < images < minimum:
        return []
    has = counted(images, "training image")
    return [f'Site "{site}" did not train: it has {has}, and its minimum is {minimum}.']


def withheld(site: str, counts: Mapping[str, np.ndarray], minimum: int) -> list[str]:
    """A warning, if the site withholds anything. counts: of each class, by what they would give."""
    parts = []
    for use, held in counts.items():
        kinds = zip(("without", "with"), held.tolist(), strict=True)
        if few := [f"{counted(n, 'image')} {kind} cancer" for kind, n in kinds if 0 < n < minimum]:
            parts.append(f"the {use} of {' and '.join(few)}")
    if not parts:
        return []
    return [f'Site "{site}" withheld {", and ".join(parts)}: its minimum is {minimum}.']
