"""Collects the sites' verdicts on whether their data agrees."""

from collections.abc import Collection

from oncofed.base.tensors import Tensors
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.metrics.agreement import VERDICTS, Verdict

Verdicts = dict[str, Verdict]  # by site


def verdicts_on(aggregator: Aggregator, sites: Collection[str], query: queries.Query) -> Verdicts:
    """Asks each site. One that gives no verdict counts as unclear, and the run goes on."""
    return {
        site: VERDICTS[int(reply["verdict"])] if isinstance(reply, Tensors) else "unclear"
        for site, reply in aggregator.singles(query, list(sites))
    }


def joined(of_features: Verdicts, of_labels: Verdicts) -> Verdicts:
    """Returns each site's one verdict. With foreign features, its labels cannot be judged."""
    return of_labels | {site: v for site, v in of_features.items() if v == "foreign"}
