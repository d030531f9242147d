"""The findings on a model of survival, in plain sentences."""

from oncofed.base.wording import counted
from oncofed.data.survival.horizon import in_words
from oncofed.report.modalities import modality_words
from oncofed.report.run import covariates
from oncofed.report.run.words import as_rehearsed, final_model
from oncofed.report.scores import measured
from oncofed.report.table import Estimate
from oncofed.runs.evaluation.others import ALONE, COVARIATES_ALONE, IMAGE_ALONE, POOLED
from oncofed.runs.results.survival import SurvivalResults, SurvivalScored

_FEW_EVENTS = 30
_SLOPES = 0.8, 1.25  # beyond these, a clear fault of calibration is worth a sentence
_LARGEST_GAP = 0.05  # likewise, between a predicted risk and an observed one
ADJUSTED = (
    "These hazard ratios are from one Cox model of the test patients, so each is adjusted for the "
    "others. The first is of risk groups by the image alone, and not by the whole model."
)
_OVER_ALL_SITES = (
    "That mixes the sites, and so may overstate the ratio within one. Each site's own report has "
    "its own."
)


def estimate(scored: SurvivalScored, name: str = "c_index") -> Estimate:
    return measured(scored.measured(name))


def horizon(results: SurvivalResults) -> str:
    return in_words(results.data.outcome.horizon, results.data.outcome.time)


def within(results: SurvivalResults) -> str:
    """Returns the words after "the c-index", which one site has no need of."""
    return " within sites" * (len(results.sites) > 1)


def design(results: SurvivalResults) -> str:
    """Names the cross-validation."""
    if results.is_one_private_fit:
        return "cross-validation that leaves out each patient in turn"
    if results.leaves_sites_out:
        return f"cross-validation that leaves out whole sites, in {len(results.folds)} folds"
    return f"{results.settings['folds']}-fold cross-validation by patient"


def what_was_done(results: SurvivalResults) -> str:
    kind = "simulated site" if results.settings.get("sites") else "site"
    verb = "tested" if results.kind == "evaluate" else "trained"
    return (
        f"{modality_words(results).description} that predicts survival "
        f"({results.data.outcome.name}), {verb} at {counted(len(results.sites), kind)}"
        f"{', and cross-validated' * results.is_cross_validated}{as_rehearsed(results)}"
    )


def answer(results: SurvivalResults) -> str:
    """Returns the report's title."""
    c_index, name = estimate(results), results.data.outcome.name
    if c_index.value is None:
        return "The model is trained, but nothing here says how good it is."
    if not (c_index.interval and c_index.interval[0] > 0.5):
        return f"These patients do not show that the model predicts {name} better than chance."
    named = covariates.named(results)
    model = f"From the image and from {named}, the model" if named else "The model"
    return (
        f"{model} ranked {c_index.value:.0%} of pairs of patients rightly by their risk of {name}."
    )


def hazard_title(results: SurvivalResults) -> str:
    """Names the hazard ratio, which noisy counts cannot give within sites."""
    where = " over all sites" if results.has_noisy_scores and within(results) else within(results)
    return f"Hazard ratio{where}, high over low risk"


def verdict(results: SurvivalResults) -> str:
    test, about = results.test, "about " * results.has_noisy_scores
    if test.c_index is None:
        hidden = "The noise hides the c-index. Each site's own report has exact scores."
        return hidden * results.has_noisy_scores
    patients = counted(test.groups, "patient" if results.data.images_with_patient else "picture")
    text = (
        f"The c-index{within(results)} is {estimate(results).text(2)}, where 0.5 is chance. It "
        f"rests on {about}{patients}, of whom {about}{test.events:,} had the event."
    )
    text += " With so few events, every score is rough." * (test.events < _FEW_EVENTS)
    has_a_holdout = results.kind != "evaluate" and not results.is_cross_validated
    return text + " Only a part of the patients was tested: --folds 5 tests all." * has_a_holdout


def why_within_sites(results: SurvivalResults) -> str:
    if not within(results) or results.test.c_index_pooled is None:
        return ""
    text = (
        "If patients of different sites are compared too, the c-index is "
        f"{results.test.c_index_pooled:.2f}. Differences between the sites can distort that figure."
    )
    if results.site_only_c_index is None:
        return text
    return f"{text} On those pairs, knowing only the site gives {results.site_only_c_index:.2f}."


def confounding(results: SurvivalResults) -> list[str]:
    return [
        f"Among patients with the same {found.column}, the c-index is only "
        f"{measured(found.within).text(2)}."
        + (f" Knowing only {found.column} gives {found.alone:.2f}." if found.alone else "")
        + f" So the model may mostly be detecting {found.column}. To see what the image adds, "
        f"train again with --covariate {found.column}. To study one value by itself, add --where "
        f"{found.column}=VALUE."
        for found in results.confounders
    ]


def risk_groups(results: SurvivalResults) -> str:
    low, high = (results.risk_groups[name].observed.value for name in ("low", "high"))
    sentences = []
    if low is not None and high is not None:
        sentences.append(
            f"By {horizon(results)}, {high:.0%} of the group at high risk had had the event, and "
            f"{low:.0%} of the group at low risk."
        )
    if results.hazard_ratio.value is not None:
        where = "" if results.has_noisy_scores else within(results)
        sentences.append(f"Their hazard ratio{where} is {measured(results.hazard_ratio).text(2)}.")
        sentences += [_OVER_ALL_SITES] * (results.has_noisy_scores and len(results.sites) > 1)
    return " ".join(sentences)


def calibration_caution(results: SurvivalResults) -> str:
    """Returns a sentence if the test shows that the risks are clearly miscalibrated."""
    slope = results.calibration_slope and results.calibration_slope.interval
    groups = [(g.predicted, g.observed.interval) for g in results.risk_groups.values()]
    known = [(risk, ends) for risk, ends in groups if risk is not None and ends]
    faults = {
        "too far apart": slope and slope[1] < _SLOPES[0],
        "too close together": slope and slope[0] > _SLOPES[1],
        "too high": known and all(risk > ends[1] + _LARGEST_GAP for risk, ends in known),
        "too low": known and all(risk < ends[0] - _LARGEST_GAP for risk, ends in known),
    }
    if not (clear := [fault for fault, is_there in faults.items() if is_there]):
        return ""
    return (
        f"On this test the risks are clearly {' and '.join(clear)}. Do not take them at their word."
    )


def what_covariates_add(results: SurvivalResults) -> str:
    if COVARIATES_ALONE not in results.rivals:
        return ""
    named, rivals = covariates.named(results), results.rivals
    return (
        f"From {named} alone, the c-index{within(results)} is "
        f"{measured(rivals[COVARIATES_ALONE].c_index).number(2)}. Adding the image "
        f"{_effect(results, COVARIATES_ALONE)} From the image alone it is "
        f"{measured(rivals[IMAGE_ALONE].c_index).number(2)}. Adding {named} "
        f"{_effect(results, IMAGE_ALONE)}"
    )


def what_joining_gave(results: SurvivalResults) -> str:
    if ALONE not in results.rivals:
        return ""
    alone, sentences = measured(results.rivals[ALONE].c_index).number(2), []
    who = "this site" if results.kind == "evaluate" else "each site"
    sentences.append(
        f"When {who} trains alone, the c-index{within(results)} is {alone}. Joining "
        + _effect(results, ALONE)
    )
    if results.has_noisy_scores:
        sentences.append(
            "A site alone has the same noise here, which overstates the gain. Each site's own "
            "report has its gain over a model without noise."
        )
    if pooled := results.rivals.get(POOLED):
        sentences.append(
            "One model of all the data in one place, which ignores the sites, has "
            f"{measured(pooled.c_index).number(2)}."
        )
    return " ".join(sentences)


def what_was_kept(results: SurvivalResults) -> str:
    if results.kind == "evaluate" or not results.is_cross_validated:
        return ""
    return final_model(results)


def rule(results: SurvivalResults) -> str:
    return (
        f"The model gives the risk of the event by {horizon(results)}. A risk of "
        f"{results.threshold:.3g} or more, which is that of the average training patient, counts "
        "as high."
    )


def _effect(results: SurvivalResults, rival: str) -> str:
    gain = measured(results.rivals[rival].gain, signed=True)
    verb = {1: "clearly raises", 0: "does not clearly change", -1: "clearly lowers"}[gain.sign]
    return f"{verb} it: {gain.text()}."
