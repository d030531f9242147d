"""Writes the methods of a study of survival in prose, and answers its items of the checklist."""

from oncofed.base.wording import counted, listed
from oncofed.report.modalities import modality_words
from oncofed.report.run import covariates, methods, privacy
from oncofed.report.run.external import Evaluations
from oncofed.report.survival import words
from oncofed.report.targets import target_report
from oncofed.runs.results.survival import SurvivalResults


def parts_of(results: SurvivalResults, evaluations: Evaluations) -> dict[str, str]:
    modality = modality_words(results)
    parts = {
        "data": [*methods.data(results), target_report(results).definition(results.data)],
        "split": _split(results),
        "preparation": modality.preparation(),
        "model": methods.model(results),
        "training": [*_training(results), modality.without_rounds],
        "protection": privacy.methods(results),
        "threshold": [_risk(results)],
        "statistics": _statistics(results),
        "external": [methods.external(results, evaluations)],
    }
    return {name: " ".join(filter(None, sentences)) for name, sentences in parts.items()}


def checklist_of(results: SurvivalResults) -> dict[str, str]:
    """Answers the items of TRIPOD+AI that depend on the kind of outcome."""
    test, noun = results.test, results.data.noun
    scores = (
        f"C-index{words.within(results)} {words.estimate(results).text()}, AUC at "
        f"{words.horizon(results)} {words.estimate(results, 'auc_at_horizon').text()}."
    )
    where = (
        "sites that their model never saw"
        if results.leaves_sites_out
        else "the sites that trained the model"
    )
    return {
        "12d": "Patients were compared only within their own site, in training and in the test.",
        "12g": f"By the stored model{', in each fold' * results.is_cross_validated}.",
        "13": "None. A Cox model allows for censoring, and needs no balance.",
        "15": f"A risk of the event by {words.horizon(results)}, and a risk group.",
        "16": f"The test {noun}s are of {where}.",
        "21": f"Tested: {counted(test.images, noun)} of {counted(test.groups, 'patient')}, with "
        f"{counted(test.events, 'event')}. tables/cohort.tex has the rest.",
        "23a": f"{scores} See tables/all-tables.tex.",
        "23b": "tables/sites.tex."
        if results.scores_each_site
        else "Only each site's own report says.",
    }


def _split(results: SurvivalResults) -> list[str]:
    noun, about = results.data.noun, "about " * results.has_noisy_scores
    if results.is_cross_validated:
        design = (
            f"Performance was estimated by {words.design(results)}, with the predictions pooled. A "
            f"final model was made from all {noun}s. The test had {about}"
            f"{counted(results.test.groups, 'patient')}, and {about}{results.test.events:,} events."
        )
    else:
        train, test = (
            sum(site.counts[split].images for site in results.sites.values())
            for split in ("train", "test")
        )
        design = (
            f"There were {about}{counted(train, noun)} for training, and {test:,} for the test."
        )
    withheld = "A site was to withhold any split in which too few patients had the event."
    return [design, *methods.kept_together(results), withheld * results.is_from_sums]


def _training(results: SurvivalResults) -> list[str]:
    if results.privacy:
        return [
            "The head was the first step of a proportional hazards model, from noisy sums of "
            "normalised features. Each patient was weighted by their martingale residual under a "
            "constant hazard, which followed their site's share of events."
        ]
    chosen = (
        "fixed"
        if results.settings["head_strength"]
        else "chosen by the marginal likelihood of the training patients"
    )
    return [
        "The head was a Cox proportional hazards model, stratified by site, with Breslow's "
        "handling of ties. It was fitted from the sites' sums, and each patient counted once.",
        f"The image's features had a ridge penalty, which was {chosen}.",
        "Each covariate's coefficient had a standard normal prior."
        * bool(covariates.named(results)),
    ]


def _risk(results: SurvivalResults) -> str:
    form = "constant" if results.privacy else "constant in each quarter of that time"
    return (
        f"The risk by {words.horizon(results)} rests on one baseline hazard for all sites, which "
        f"was {form}. A patient was at high risk whose linear predictor was at least the training "
        "patients' mean."
    )


def _statistics(results: SurvivalResults) -> list[str]:
    noun, by = results.data.noun, words.horizon(results)
    curves = "actuarial" if results.is_from_sums else "Kaplan–Meier"
    if results.has_noisy_scores:
        scores = (
            f"We report Harrell's c-index and the AUC at {by}, on pairs of patients from one site, "
            "with 95% intervals that allow for the noise. The AUC was not weighted for censoring. "
            "The risk groups have actuarial curves, and Peto's estimate of their hazard ratio, "
            "which was not stratified by site."
        )
    else:
        scores = (
            f"We report Harrell's c-index, and the time-dependent AUC at {by} with inverse "
            f"probability of censoring weights. Both are on pairs of {noun}s from one site, with "
            "95% intervals from the infinitesimal jackknife over patients. The risk groups have "
            f"{curves} curves with Greenwood's intervals. Hazard ratios and the calibration slope "
            "are from Cox models of the test patients, stratified by site."
        )
    return [
        f"Test {noun}s had no part in training.",
        scores,
        "The model was compared with the image alone and with the covariates alone, on the same "
        "pairs." * bool(covariates.named(results)),
        "It was compared with each site training alone." * results.settings["baselines"],
        f"Subgroups by {listed(results.subgroups)} were scored apart." * bool(results.subgroups),
        methods.software(results),
    ]
