"""Keeps the time that a private reply takes from telling of a patient.

A site's work takes longer with every image, and a model can be made to run slowly on a chosen one.
So a reply leaves only after 1, 2, 4, 8 or more seconds, whichever is next: the doubling scheme of
Askarov, Zhang and Myers, 2010, "Predictive black-box mitigation of timing channels".
"""

import math
from time import perf_counter, sleep


def padded(seconds: float) -> float:
    """The time at which a reply leaves, if its work took so long."""
    return 2.0 ** math.ceil(math.log2(max(seconds, 1)))


def wait_out(started: float) -> None:
    """Sleeps until the reply may leave. started: the `perf_counter` when its task came."""
    taken = perf_counter() - started
    sleep(padded(taken) - taken)
