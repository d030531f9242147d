"""A sum over one image is that image. So a site keeps back the sums of a class that has few."""

from collections.abc import Mapping

import numpy as np

from oncofed.errors import counted

_USES = {"train": "head statistics", "validation": "validation scores", "test": "test scores"}


def disclosed(counts: np.ndarray, minimum: int | np.ndarray) -> np.ndarray:
    """The counts, with zero for each class that is withheld."""
    return counts * (counts >= minimum)


def trains(images: int, minimum: int) -> bool:
    """An update from so few training images would give them away too."""
    return images >= max(1, minimum)


def too_few_in_words(site: str, images: int, minimum: int) -> list[str]:
    words = f'Site "{site}" did not train: it has {counted(images, "training image")}'
    return [f"{words}, and its minimum is {minimum}."] * (0 < images < minimum)


def is_disclosed(labels: np.ndarray, minimum: int) -> np.ndarray:
    """Which images count in what the site sends."""
    return disclosed(np.bincount(labels, minlength=2), minimum)[labels] > 0


def withheld_in_words(site: str, counts: Mapping[str, np.ndarray], minimum: int) -> list[str]:
    """counts: of each class, by split."""
    parts = []
    for split, held in counts.items():
        kinds = zip(("without", "with"), held, strict=True)
        if few := [
            f"{counted(int(n), 'image')} {kind} cancer" for kind, n in kinds if 0 < n < minimum
        ]:
            parts.append(f"the {_USES[split]} of {' and '.join(few)}")
    return [f'Site "{site}" withheld {", and ".join(parts)}: its minimum is {minimum}.'] * bool(
        parts
    )
