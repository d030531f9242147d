"""Answers the items of the TRIPOD+AI checklist that depend on the kind of outcome."""

from oncofed.report.run import folds, words
from oncofed.report.scores import estimate
from oncofed.report.targets import target_report
from oncofed.runs.results.model import RunResults


def checklist_of(results: RunResults) -> dict[str, str]:
    outcome, test, noun = target_report(results), results.test, results.data.noun
    centres = (
        "Each site is scored by itself, and the model is set against knowing only the site."
        if results.scores_each_site
        else words.site_check(results)
    )
    has_own_folds = results.is_cross_validated and not results.is_one_private_fit
    auc, sensitivity, specificity = (
        estimate(results, name).text() for name in ("auc", "sensitivity", "specificity")
    )
    cases = outcome.positives(test.sizes, f", {{}} {noun}s")
    answers = {
        "12d": centres,
        "12g": "By the stored model, its calibration and its threshold"
        + (", each fold's own." if has_own_folds else "."),
        "13": _remedies(results),
        "15": f"A probability of {outcome.probability_of}, and a call.",
        "16": f"The test {noun}s are of the sites that trained the model.",
        "21": f"Tested: {test.images:,} {noun}s in {test.groups:,} groups{cases}. "
        "tables/cohort.tex has the rest.",
        "23a": f"{outcome.scores_prefix}AUC {auc}, sensitivity {sensitivity}, specificity "
        f"{specificity}. See tables/all-tables.tex.",
        "23b": "tables/sites.tex."
        if results.scores_each_site
        else "Only each site's own report says.",
    }
    if results.seen:
        answers["12d"] += f" The drop at an unseen site was measured by {folds.design(results)}."
        answers["16"] = f"The test {noun}s are of sites that their model never saw."
        answers["23a"] += f" {folds.pooling_caveat(results)}"
        answers["23b"] += f" {folds.drop(results)}"
    return answers


def _remedies(results: RunResults) -> str:
    """Says what was done about unequal classes."""
    settings, outcome, remedies = results.settings, target_report(results), []
    if settings["head"] == "closed-form":
        how = (
            "takes the classes to be equally common"
            if results.privacy
            else "weighs the classes alike"
        )
        remedies.append(f"The closed-form head {how}.")
    if settings["rounds"] and settings["loss"] == "adjusted":
        remedies.append(f"The loss is adjusted for each site's {outcome.distribution}.")
    calibrated = "then" if outcome.is_calibrated(results) else "not"
    return " ".join([*(remedies or ["None."]), f"Probabilities were {calibrated} calibrated."])
