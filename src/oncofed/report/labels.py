"""Adds up counts by label."""

from collections.abc import Iterable

from oncofed.data.account import ClassCounts


def totals_by_label(parts: Iterable[ClassCounts]) -> list[int]:
    return list(map(sum, zip(*(part.by_label for part in parts), strict=True)))
