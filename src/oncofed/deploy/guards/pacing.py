"""Keeps the time that a private reply takes from telling of a patient.

A site's work takes a little longer with every image. So each reply is held for a secret, random
multiple of that time, from one to two, and for at least a second. A patient who adds 1% to the work
then changes the chance of any observation by at most 1.5%. Fixed marks would not do, since a
coordinator could size its query so that one patient tips the work over a mark.
"""

from time import perf_counter, sleep

from oncofed.privacy.keystream import Keystream


def padded(seconds: float) -> float:
    """Draws the time at which a reply leaves, if its work took so long."""
    return max(seconds, 1) * 2 ** float(Keystream.secret().uniform(1)[0])


def wait_out(started: float) -> None:
    """Sleeps until the reply may leave. started: the `perf_counter` when its query came."""
    taken = perf_counter() - started
    sleep(padded(taken) - taken)
