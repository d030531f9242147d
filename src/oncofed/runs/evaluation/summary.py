"""From each test image's prediction to the scores of metrics.json."""

from collections.abc import Mapping, Sequence

import numpy as np

from oncofed.base.grouping import gather
from oncofed.data.account import SplitCounts
from oncofed.data.records import Image, Split
from oncofed.metrics.intervals import intervals, scored
from oncofed.metrics.records import Scored
from oncofed.metrics.scores import Predictions, within_sites
from oncofed.metrics.shortcuts import collapse_warning, reversal_warning, site_aucs, site_warning
from oncofed.runs.results.model import ClassScores, SiteScores, TestSummary
from oncofed.targets import target_for


def summary_of_predictions(
    predictions: Predictions, counts: Mapping[str, SplitCounts], seed: int
) -> TestSummary:
    pooled, sites = scored(predictions, seed), {}
    for site, site_counts in counts.items():
        at_site = scored(predictions.at(site), seed) if len(counts) > 1 else pooled
        sites[site] = SiteScores(**at_site.given, counts=site_counts)
    one_vs_rest = predictions.against_the_rest()
    by_name = zip(predictions.classes, one_vs_rest, strict=False)
    classes = {name: ClassScores(**scored(binary, seed).given) for name, binary in by_name}
    summary = checked_summary(pooled, sites, classes, *aucs_of_sites(sites, one_vs_rest))
    if not summary.leads_within_sites:
        return summary
    interval = intervals(predictions, seed, within_sites)["auc"]
    return summary.model_copy(update={"within_site_interval": interval})


def aucs_of_sites(
    sites: Mapping[str, SiteScores], against_the_rest: Sequence[Predictions]
) -> tuple[float | None, float | None]:
    """Returns the AUC of knowing only the site, and the model's AUC within sites."""
    rates = {
        site: _rates(scores.counts)[-len(against_the_rest) :] for site, scores in sites.items()
    }
    return site_aucs(against_the_rest, rates)


def checked_summary(
    pooled: Scored,
    sites: dict[str, SiteScores],
    classes: dict[str, ClassScores],
    site_only: float | None,
    within: float | None,
) -> TestSummary:
    """Adds the checks for a model that calls one class only, or only recognises the site."""
    tested = np.sum([site.counts["test"].by_label for site in sites.values()], axis=0)
    is_a_class_withheld = np.count_nonzero(tested) > np.count_nonzero(pooled.test.sizes)
    collapse = None if is_a_class_withheld else collapse_warning(pooled.test, list(classes))
    alarms = [collapse, site_warning(pooled.test.auc, site_only, within), reversal_warning(sites)]
    summary = TestSummary(
        **pooled.given,
        sites=sites,
        site_only_auc=site_only,
        within_site_auc=within,
        alarms=list(filter(None, alarms)),
    )
    return summary.model_copy(update={"classes": classes}) if classes else summary


def _rates(counts: SplitCounts) -> list[float]:
    """Returns a site's class shares as a model could learn them: in training, if it has any."""
    splits: tuple[Split, ...] = ("train", "test", "validation")
    known = next(counts[split] for split in splits if split in counts and counts[split].images)
    return [count / known.images for count in known.by_label]


def per_patient(images: Sequence[Image], predictions: Predictions, seed: int) -> Scored | None:
    """Scores each known patient's images as one. Returns None if no patient is known."""
    known = (row for row, image in enumerate(images) if image.patient)
    patients = gather(known, lambda row: (images[row].source, images[row].patient)).values()
    if not patients:
        return None
    return scored(target_for(predictions.classes).by_patient(predictions, list(patients)), seed)
