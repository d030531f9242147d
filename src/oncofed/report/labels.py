"""Reads the target of any results, and their counts by label."""

from collections.abc import Iterable

from oncofed.data.account import ClassCounts
from oncofed.runs.results.common import CommonResults
from oncofed.targets import target_for
from oncofed.targets.contract import Target


def target_of(results: CommonResults) -> Target:
    return target_for(results.data.classes)


def totals_by_label(parts: Iterable[ClassCounts]) -> list[int]:
    return list(map(sum, zip(*(part.by_label for part in parts), strict=True)))
