"""Times a small piece of work."""

import timeit
from collections.abc import Callable


def best_time(work: Callable[[], object], tries: int) -> float:
    return min(timeit.repeat(work, number=1, repeat=tries))
