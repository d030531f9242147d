"""Checks that real sites mean the same by cancer, before any of them tells anything.

It compares the class names in the sites' --positive and --negative, and never those in their data.
Whether a site's data has some class would tell of a patient.
"""

import hashlib
from collections.abc import Mapping
from itertools import permutations

import torch
from torch import Tensor

from oncofed.base.errors import OncofedError
from oncofed.data.settings import MOST_CLASSES, SourceSettings
from oncofed.data.sources.labels import USUAL, plain


def label_digests(settings: SourceSettings) -> Tensor:
    """Returns digests of the site's negative names, and of its positive ones, padded with zeros.

    Bare numbers are left out, since each table has its own codes.
    """
    table = torch.zeros(2, MOST_CLASSES, dtype=torch.int64)
    for label, names in enumerate((settings.negative, settings.positive)):
        words = {name for name in map(plain, names) if not name.lstrip("-").isdecimal()}
        digests = sorted(map(_digest, words))[:MOST_CLASSES]
        table[label, : len(digests)] = torch.tensor(digests, dtype=torch.int64)
    return table


def check_meanings_agree(by_site: Mapping[str, Tensor]) -> None:
    """Refuses two sites of which one counts a class as cancer, and the other may not."""
    names = {site: [set(row.tolist()) - {0} for row in table] for site, table in by_site.items()}
    for site, (negative, positive) in names.items():
        if not (negative or positive):  # such a site reads the usual words in their usual sense
            names[site] = [_usual(0), _usual(1)]
    for one, other in permutations(names, 2):
        for label, (flag, opposite) in enumerate(
            [("negative", "positive"), ("positive", "negative")]
        ):
            others, alike, unlike = names[other][label], names[one][label], names[one][1 - label]
            if others & unlike:
                raise OncofedError(
                    f'Site "{other}" takes a class for {flag} that site "{one}" takes for '
                    f"{opposite}, so their labels mean opposite things. Have their engineers "
                    "agree on --positive and --negative, and join again."
                )
            if alike and not unlike and others - alike - _usual(label):
                raise OncofedError(
                    f'Sites "{one}" and "{other}" have joined with different classes as --{flag}, '
                    f'and "{one}" counts every other class as --{opposite}. So their labels may '
                    f"mean opposite things. Have both give the same --{flag}; or, if they only "
                    "name their classes differently, have each give both --positive and --negative."
                )


def _usual(label: int) -> set[int]:
    return {_digest(name) for name, meaning in USUAL.items() if meaning == label}


def _digest(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7]) + 1
