"""The transfer study's rule for making one setting out of several data sets' optima."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from oncofed.base.errors import OncofedError
from oncofed.base.events import log

_NEEDED = ("learning_rate", "batch_size", "optimizer")


def combine(optima: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Returns the mean learning rate, and the most frequent optimizer and batch size.

    Each optimum has `learning_rate`, `batch_size` and `optimizer`, as a row of schemes.csv does.
    A tie goes to the one with the higher `validation_f1`, which only a tie needs.
    """
    values, f1s = [], []
    for number, optimum in enumerate(optima, start=1):
        try:
            rate, size, optimizer = (optimum[name] for name in _NEEDED)
            if not (0 < float(rate) < math.inf and float(size) >= 1 and optimizer):
                raise ValueError
            parsed = float(rate), int(float(size)), optimizer.strip().lower()
            f1 = optimum.get("validation_f1")
            f1s.append(None if f1 in (None, "") else float(f1))
        except (KeyError, TypeError, ValueError, AttributeError):
            raise OncofedError(
                f"Optimum {number} needs a positive learning_rate and batch_size, and an optimizer."
            ) from None
        values.append(dict(zip(_NEEDED, parsed, strict=True)))
    if not values:
        raise OncofedError("There are no optima to combine. Give one for each data set.")
    if warning := mixed_optimizers(values):
        log.warning(warning)
    return merged(values, f1s, {"learning_rate": statistics.fmean})


def merged(
    optima: Sequence[Mapping[str, Any]],
    f1s: Sequence[float | None],
    means: Mapping[str, Callable[[list[float]], float]],
) -> dict[str, Any]:
    """Averages the settings that are in `means`, and takes a majority vote on the rest."""
    combined = {}
    for name in optima[0]:
        values = [optimum[name] for optimum in optima]
        combined[name] = means[name](values) if name in means else _vote(name, values, f1s)
    return combined


def mixed_optimizers(optima: Sequence[Mapping[str, Any]]) -> str | None:
    """Returns a warning if the optima do not all have the same optimizer."""
    if len({optimum["optimizer"] for optimum in optima}) == 1:
        return None
    return (
        "The combined learning rate averages a rate for Adam with one for SGD, though the two "
        "work on unlike scales. It may suit neither."
    )


def _vote(name: str, values: list[Any], f1s: Sequence[float | None]) -> Any:
    votes = Counter(values)
    tied = [n for n, value in enumerate(values) if votes[value] == max(votes.values())]
    if len({values[n] for n in tied}) > 1 and any(f1s[n] is None for n in tied):
        raise OncofedError(
            f"The optima tie on {name}. Give each its validation_f1, which breaks the tie."
        )
    return values[max(tied, key=lambda n: f1s[n] or 0)]
