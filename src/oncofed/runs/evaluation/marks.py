"""Scores a lesion finder by its marks."""

from collections.abc import Iterable

import numpy as np

from oncofed.base.tensors import Tensors
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.failures import Failure
from oncofed.metrics.intervals import exact_interval
from oncofed.metrics.records import Measured
from oncofed.models.finder import FINDER
from oncofed.runs.results.model import Marks


def marks_from(counts: Iterable[float]) -> Marks | None:
    """Returns the share of hits with its interval. counts: as `count_hits` gives them."""
    images, hits, patients = map(int, counts)
    if not images:
        return None
    low, high = exact_interval(hits / images * patients, patients)
    share = Measured(value=hits / images, interval=(float(low), float(high)))
    return Marks(images=images, hits=hits, patients=patients, share=share)


def has_fitted_finder(weights: Tensors) -> bool:
    return FINDER in weights and bool(weights[FINDER].any())


def marks_at(
    aggregator: Aggregator, roster: Iterable[str], weights: Tensors, failures: dict[str, Failure]
) -> Marks | None:
    """Scores the marks on all sites' test images. failures: sites not to ask, to which it adds."""
    if not (aggregator.context.settings.learns_from_boxes and has_fitted_finder(weights)):
        return None
    sites = [s for s in roster if s in aggregator.transport.members and s not in failures]
    summed = aggregator.total(queries.TestMarks(weights), sites)
    failures |= summed.failures
    return marks_from(summed.sums["counts"].tolist()) if summed.sites else None


def pooled_marks(parts: Iterable[Marks | None]) -> Marks | None:
    return marks_from(sum(([p.images, p.hits, p.patients] for p in parts if p), np.zeros(3)))
