"""From each test image's prediction to the scores of metrics.json."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from oncofed.base.grouping import gather
from oncofed.data.account import SplitCounts
from oncofed.data.records import Image, Split
from oncofed.metrics.intervals import scored
from oncofed.metrics.records import Scored
from oncofed.metrics.scores import Predictions
from oncofed.metrics.shortcuts import collapse_warning, site_aucs, site_warning
from oncofed.runs.results.model import SiteScores, TestSummary


def summary_of_predictions(
    predictions: Predictions, counts: Mapping[str, SplitCounts], seed: int
) -> TestSummary:
    pooled, sites = scored(predictions, seed), {}
    for site, held in counts.items():
        own = scored(predictions.at(site), seed) if len(counts) > 1 else pooled
        sites[site] = SiteScores(**own.given, counts=held)
    return checked_summary(pooled, sites, predictions)


def checked_summary(
    pooled: Scored, sites: dict[str, SiteScores], predictions: Predictions
) -> TestSummary:
    """Adds the checks for a model that calls one class only, or only recognises the site."""
    rates = {site: _cancer_rate(own.counts) for site, own in sites.items()}
    site_only, within_sites = site_aucs(predictions, rates)
    tested = [own.counts["test"] for own in sites.values()]
    classes = any(counts.cancer for counts in tested) + any(counts.not_cancer for counts in tested)
    is_a_class_withheld = classes > len(np.unique(predictions.labels))
    collapse = None if is_a_class_withheld else collapse_warning(predictions)
    return TestSummary(
        **pooled.given,
        sites=sites,
        site_only_auc=site_only,
        within_site_auc=within_sites,
        alarms=list(
            filter(None, [collapse, site_warning(pooled.test.auc, site_only, within_sites)])
        ),
    )


def _cancer_rate(counts: SplitCounts) -> float:
    """A site's cancer rate as a model could have learnt it: in training, if it has any images."""
    splits: tuple[Split, ...] = ("train", "test", "validation")
    known = next(counts[split] for split in splits if split in counts and counts[split].images)
    return known.cancer / known.images


def per_patient(images: Sequence[Image], predictions: Predictions, seed: int) -> Scored | None:
    """Scores patients. One has cancer if any image has, and is as suspicious as the worst image."""
    known = (row for row, image in enumerate(images) if image.patient)
    patients = gather(known, lambda row: (images[row].source, images[row].patient)).values()
    if not patients:
        return None
    worst = predictions.only(
        np.array([max(rows, key=predictions.probabilities.__getitem__) for rows in patients])
    )
    return scored(
        replace(worst, labels=np.array([predictions.labels[rows].max() for rows in patients])), seed
    )
