"""Random streams keyed by what they are for, so that no draw depends on an earlier one."""

import hashlib

import numpy as np


def derive(seed: int, *keys: str | int) -> int:
    """Returns a 63-bit seed for one purpose, as in `derive(seed, site, round, "batches")`."""
    digest = hashlib.sha256(repr((seed, *keys)).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def stream(seed: int, *keys: str | int) -> np.random.Generator:
    return np.random.default_rng(derive(seed, *keys))
