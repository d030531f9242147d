"""The report's section on cross-validation: each fold, and the drop at sites left out."""

import numpy as np

from oncofed.base.wording import counted, some_of
from oncofed.metrics.heterogeneity import TESTED
from oncofed.report.run.tables import count_headings, counts_of, score_headings
from oncofed.report.scores import NAMES, WITH_INTERVALS, estimate, gain, measured
from oncofed.report.table import Estimate, Table
from oncofed.report.targets import target_report
from oncofed.runs.results.model import OfOneModel, RunResults, Seen, WithinSites


def tables(results: RunResults) -> dict[str, Table]:
    by_name = {"folds": _folds(results)}
    if results.seen:
        by_name["unseen-sites"] = _unseen(results, results.seen)
    return by_name


def design(results: OfOneModel) -> str:
    """Names the design, such as "5-fold cross-validation by patient"."""
    folds = results.settings["folds"]
    if not results.leaves_sites_out:
        return (
            "cross-validation that leaves out each patient in turn"
            if results.is_one_private_fit
            else f"{folds}-fold cross-validation by patient"
        )
    if results.kind == "evaluate":
        return "cross-validation that leaves out this whole site"
    if folds == "sites" or all(len(fold.sites) == 1 for fold in results.folds):
        return f"cross-validation that leaves out each of the {len(results.sites)} sites in turn"
    return f"cross-validation that leaves out each of {len(results.folds)} groups of sites in turn"


def is_solved_at_sites(results: OfOneModel) -> bool:
    """Says whether the folds' heads were solved by taking terms out of the final model's sums."""
    is_masked = results.leaves_sites_out and results.settings.get("secure_aggregation")
    is_real = results.is_cross_validated and results.kind != "train"
    return bool(is_real and (results.settings.get("epsilon") or is_masked))


def how_they_were_made(results: OfOneModel) -> str:
    """Says what a model that was solved at a site shares with the patients whom it scores."""
    if not is_solved_at_sites(results):
        return ""
    whose = "the site's" if results.leaves_sites_out else "the patient's"
    return (
        f"The model for each was solved at the site, by taking {whose} own terms out of the "
        "totals. The features' scaling, which uses no label, still rests on everyone."
    )


def pooling_caveat(results: OfOneModel) -> str:
    if results.kind == "evaluate" or not results.seen or results.within_site_auc is None:
        return ""
    distribution = target_report(results).distribution
    return (
        f"Each site's probabilities were calibrated to the other sites' {distribution}, so "
        f"where rates differ the pooled AUC errs low. "
        f"Within sites it is {results.within_site_auc:.3f}."
    )


def spread(results: RunResults) -> str:
    aucs = [fold.test.auc for fold in results.folds if fold.test.auc is not None]
    if not any(fold.test.images for fold in results.folds):
        return "The folds' own scores are not shown, since masks could not hide the sites in them."
    if len(aucs) < 2:
        return "Too few folds hold more than one class for their AUCs to be compared."
    lacking = len(results.folds) - len(aucs)
    withheld = results.test.images - sum(fold.test.images for fold in results.folds)
    left_out = (
        f" The folds' scores leave out {counted(withheld, results.data.noun)}, where a site had "
        "too few patients of a class in a fold. The pooled scores have them."
    ) * (withheld > 0)
    return (
        f"The folds' own AUCs run from {min(aucs):.3f} to {max(aucs):.3f}, with a mean of "
        f"{np.mean(aucs):.3f} and a standard deviation of {np.std(aucs, ddof=1):.3f}"
        f"{f', without the {lacking} that hold one class' if lacking else ''}. The pooled AUC also "
        "ranks one model's probabilities against another's, and so can differ from that mean."
        f"{left_out}"
    )


def drop(results: RunResults) -> str:
    if not (seen := results.seen):
        return ""
    sentences = []
    before, after, change = _estimates(seen.within_sites)
    if change.value is not None:
        sentences.append(
            f"Within sites that the model never saw, the AUC is {after.number()}, against "
            f"{before.number()} where it trained on their other patients: a change of "
            f"{change.text()}."
        )
    for name, words in (
        (("auc", "AUC"), ("balanced_accuracy", "Balanced accuracy")) if seen.sites else ()
    ):
        worse = [site for site, scored in seen.sites.items() if gain(scored, name).sign < 0]
        where = f"clearly drops at {some_of(worse)}" if worse else "shows no clear drop at any site"
        sentences.append(f"{words} {where}.")
    return " ".join(sentences)


def _folds(results: RunResults) -> Table:
    rows = [
        [
            f"{fold.fold}{f': {some_of(fold.sites, 3)}' if fold.sites else ''}",
            *counts_of(results, fold),
            fold.selected_round,
            fold.threshold,
            *(estimate(fold, name) for name in TESTED),
        ]
        for fold in results.folds
        if fold.test.images or not results.is_from_sums
    ]
    header = ["Fold", *count_headings(results), "Round kept", "Threshold", *score_headings(results)]
    caption = f"Each fold's model, on the {results.data.noun}s that it never saw{WITH_INTERVALS}"
    return Table(header, rows, caption).without(*target_report(results).lacking_columns)


def _estimates(within: WithinSites) -> list[Estimate]:
    parts = within.seen, within.unseen, within.change
    return [measured(part, signed=part is within.change) for part in parts]


def _unseen(results: RunResults, seen: Seen) -> Table:
    pairs = [(site, results.sites[site], baseline) for site, baseline in seen.sites.items()]
    rows = [
        [site, NAMES[name], estimate(baseline, name), estimate(unseen, name), gain(baseline, name)]
        for site, unseen, baseline in [*pairs, ("All sites", results, seen)]
        for name in (*TESTED, "balanced_accuracy")
        if not results.has_noisy_scores
    ]
    rows.append(["Within sites", NAMES["auc"], *_estimates(seen.within_sites)])
    caption = f"Each site, under models that did and did not train there{WITH_INTERVALS}"
    return Table(["Site", "Score", "Seen", "Unseen", "Change"], rows, caption)
