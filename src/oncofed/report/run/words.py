"""The report's findings, in plain sentences."""

from oncofed.algorithms.registry import SHIPPED
from oncofed.base.wording import counted, listed, some_of
from oncofed.data.checks.audit import GIVES_AWAY
from oncofed.metrics.heterogeneity import TESTED
from oncofed.report.labels import totals_by_label
from oncofed.report.modalities import modality_words
from oncofed.report.scores import NAMES, estimate, measured
from oncofed.report.table import Estimate
from oncofed.report.targets import target_report
from oncofed.runs.results import Evaluated, Results
from oncofed.runs.results.common import CommonResults
from oncofed.runs.results.model import OfOneModel, RunResults, UnitScores
from oncofed.runs.results.one_model import OneModel
from oncofed.runs.results.survival import SurvivalResults

_Z_95, _GOOD_AUC = 1.96, 0.9
_FEW_IMAGES = 30  # of a class
_LEAST_SLOPE, _MOST_INTERCEPT = 0.8, 0.5  # of calibration; a lesser fault goes unremarked


def method_title(name: str) -> str:
    """Returns a method's title. A user's own goes by its name, so that no report needs its code."""
    return SHIPPED[name].title if name in SHIPPED else name


def answer(results: OfOneModel) -> str:
    parts = target_report(results).achievements(results.test, results.data.noun)
    who = "In cross-validation, the models" if results.is_cross_validated else "The model"
    noise = ", by counts with noise added for privacy" * results.has_noisy_scores
    return f"{who} {' and '.join(parts)}{noise}." if parts else "No site gave any test score."


def what_is_unscored(results: OfOneModel) -> str:
    """Returns a sentence on the test images that are in no score, if there are any."""
    if results.has_noisy_scores:
        return ""
    totals = totals_by_label(site.counts["test"] for site in results.sites.values())
    phrases = target_report(results).target.label_phrases
    by_label = zip(phrases, totals, results.test.sizes, strict=True)
    noun = f"test {results.data.noun}"
    parts = [f"{counted(n - scored, noun)} {kind}" for kind, n, scored in by_label if n > scored]
    if not parts:
        return ""
    why = (
        "were withheld, or their sites did not answer" if results.is_from_sums else "were withheld"
    )
    return f"The scores leave out {' and '.join(reversed(parts))}, which {why}."


def reasons_for_doubt(results: OfOneModel) -> str:
    """Names the faults of the data that may have raised the scores, beside the scores."""
    data, is_split = results.data, results.kind != "evaluate"
    reasons = {
        "The images' format, size or colour shows their class.": has_a_giveaway(results),
        "Without patient IDs, one patient may be in both training and test.": is_split
        and not (data.images_with_patient or data.counts_patients or data.synthetic),
    }
    found = [reason for reason, holds in reasons.items() if holds]
    return " ".join(["These scores may be too good.", *found]) if found else ""


def has_a_giveaway(results: OfOneModel) -> bool:
    return any(GIVES_AWAY in warning for warning in results.warnings)


def headline_auc(results: OfOneModel) -> Estimate:
    return measured(results.headline)


def what_within_sites_means(results: OfOneModel) -> str:
    return (
        f"This AUC compares only {results.data.noun}s from the same site, because the sites differ "
        f"in their {target_report(results).distribution}."
    )


def why_within_sites(results: OfOneModel) -> str:
    if not results.leads_within_sites:
        return ""
    return (
        f"{what_within_sites_means(results)} Knowing only the site gives an AUC of "
        f"{results.site_only_auc:.2f}. So the AUC over all sites, "
        f"{estimate(results, 'auc').number(2)}, also rewards a model for recognising the site."
        + _kappa_within_sites(results)
    )


def _kappa_within_sites(results: OfOneModel) -> str:
    kappa = results.within_site_kappa
    return "" if kappa is None else f" Kappa rewards that too, and within sites it is {kappa:.2f}."


def confounding(results: OfOneModel) -> list[str]:
    """Returns a sentence on each column that explains much of the AUC."""
    return [
        f"Among {results.data.noun}s that agree in the column {confounder.column}, the AUC is only "
        f"{measured(confounder.within).text(2)}. Knowing only that column gives "
        f"{confounder.alone:.2f}. So the model may largely be detecting {confounder.column}. To "
        f"study one value by itself, add --where {confounder.column}=VALUE."
        for confounder in results.confounders
    ]


def cohort(results: CommonResults) -> str:
    conditions = [text.replace(",", " or ") for text in results.data.outcome.cohort]
    return f"Only the {results.data.noun}s with {listed(conditions)} were used." * bool(conditions)


def _beats_chance(results: OfOneModel, auc: Estimate) -> bool:
    """Judges by the interval, or by Mann–Whitney, which a flawless small test passes sooner."""
    if auc.interval and auc.interval[0] > 0.5:
        return True
    if results.has_noisy_scores or results.leads_within_sites or auc.value is None:
        return False
    test = results.test
    fewer, more = sorted(size * test.groups / test.images for size in test.sizes if size)[:2]
    return auc.value - 0.5 > _Z_95 * ((fewer + more + 1) / (12 * fewer * more)) ** 0.5


def verdict(results: OfOneModel) -> str:
    test, auc = results.test, headline_auc(results)
    noun, outcome = results.data.noun, target_report(results)
    if not test.images:
        return "The model is trained, but nothing here says how good it is."
    if test.auc is None or auc.value is None:
        return (
            f"The scored {noun}s are of one class, so they cannot show whether it tells them apart."
        )
    same_site = ", both from one site" if results.leads_within_sites else ""
    if results.kind != "evaluate" and results.seen and results.within_site_auc is not None:
        same_site = ", both from one unseen site"
    text = f"Given one {noun} {outcome.ranking(same_site)} {_percent(auc.value)} of the time"
    if results.is_from_sums and results.leads_within_sites and not auc.interval:
        text += ". That is the AUC, and the sites' sums give it no interval."
    elif auc.interval and _beats_chance(results, auc):
        low, high = map(_percent, auc.interval)
        text += (
            f". That is the AUC. On other patients like these, it could be from {low} to {high}."
        )
    elif results.has_noisy_scores:
        text = (
            "Here the noise leaves the AUC too unsure to tell a good model from chance. Each "
            "site's own report has exact scores."
        )
    elif auc.value >= _GOOD_AUC:
        text += f", but there are too few test {noun}s to be sure of that."
    else:
        task = outcome.task + (" within a site" if same_site else "")
        text = f"These test {noun}s do not show that it tells {task} better than chance."
    fewest, phrase = min(zip(test.sizes, outcome.target.label_phrases, strict=True))
    if fewest < _FEW_IMAGES:
        text += f" With only {counted(fewest, f'scored {noun}')} {phrase}, every score is rough."
    return text


def is_in_doubt(results: OfOneModel) -> bool:
    """Says whether a test that has an AUC fails to show that the model beats chance."""
    auc = headline_auc(results)
    return None not in (results.test.auc, auc.value) and not _beats_chance(results, auc)


def scores_of_units(units: UnitScores) -> str:
    scores = ", ".join(f"{NAMES[name]} {estimate(units, name).text(2)}" for name in TESTED)
    return f"Scored by {unit_of(units)}, in {counted(units.test.images, 'unit')}: {scores}."


def calibration_caution(results: OfOneModel) -> str:
    """Returns a sentence if the test shows that the probabilities are clearly miscalibrated."""
    if not (line := results.calibration):
        return ""
    slope, intercept = line.slope.interval, line.intercept.interval
    faults = {
        "too sure": slope and slope[1] < _LEAST_SLOPE,
        "too high": intercept and intercept[1] < -_MOST_INTERCEPT,
        "too low": intercept and intercept[0] > _MOST_INTERCEPT,
    }
    if not (clear := [fault for fault, is_there in faults.items() if is_there]):
        return ""
    return f"On this test the probabilities are clearly {listed(clear)}: do not read them as risks."


def _percent(share: float) -> str:
    """Returns a share as a percentage, which is never rounded up to a perfect score."""
    return "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"


def has_made_up_sites(results: OfOneModel) -> bool:
    return bool(results.settings.get("sites") or results.settings.get("scenario"))


def what_was_done(results: OfOneModel) -> str:
    """Returns the line above a report's title. Rounds that were tried and not kept are left out."""
    settings = results.settings
    sites = counted(len(results.sites), "simulated site" if has_made_up_sites(results) else "site")
    model = modality_words(results).description
    if results.kind == "evaluate" and results.is_cross_validated:
        return f"{model}, cross-validated on this site's own patients"
    if results.kind == "evaluate":
        return f"{model}, tested at {sites}"
    how = ""
    if results.selected_round or any(results.kept_rounds):
        rounds = counted(results.last_round.round, "round")
        how = f" in {rounds} of {method_title(settings['method'])}"
    how += " by the published studies' recipe" * (settings["recipe"] == "paper")
    folds = f" in {len(results.folds)} folds{' of sites' if results.seen else ''}"
    tested = f", and cross-validated{folds * bool(results.folds)}" * results.is_cross_validated
    return f"{model}, trained at {sites}{how}{tested}{as_rehearsed(results)}"


def as_rehearsed(results: OneModel) -> str:
    return " (a rehearsal, on one machine)" * results.is_a_rehearsal


def what_was_kept(results: RunResults) -> str:
    if not results.is_cross_validated:
        return f"The model is {_which_round(results)}"
    return f"{final_model(results)} It is {_which_round(results)}"


def final_model(results: CommonResults) -> str:
    return (
        "The scores come from the models that cross-validation built. A final model was then "
        f"trained on all the {results.data.noun}s, and saved as model.safetensors. Only other data "
        "can test that one."
    )


def _which_round(results: RunResults) -> str:
    kept, last = results.selected_round, results.last_round.round
    if not last:
        return "a regression on the images' features, fitted in one step, with no rounds."
    is_unranked = kept == last and results.history[-1].validation.selection_score is None
    if results.settings["keep"] == "last" or is_unranked:
        return f"that of round {last}, the last."
    if not kept:
        clearly = "clearly " * results.needed_a_clear_gain
        return (
            "a regression on the images' features, fitted in one step. Further training, for "
            f"{counted(last, 'round')}, did not {clearly}improve on that."
        )
    stop = " Training stopped early, as no round was doing better." if results.stopped_early else ""
    return f"that of round {kept} of {last}, the best on validation.{stop}"


def when_it_makes_no_call(results: RunResults | SurvivalResults) -> str:
    if results.data.bags:
        return "It gives an answer for any slide, even of a class or kind that it has never seen."
    if not results.checks_inputs:
        return (
            "The model makes no call on a blank image. It gives an answer for any other, even one "
            "of a class or kind that it has never seen."
        )
    blurred = "" if results.privacy else ", too blurred,"
    return (
        f"The model makes no call on an image that is blank{blurred} or unlike those that trained "
        "it. A disease that it has never seen can still pass for one that it knows."
    )


def how_it_was_split(results: Results) -> str:
    data, modality = results.data, modality_words(results)
    noun = data.noun
    if data.counts_patients and (results.kind == "evaluate" or results.settings.get("folds")):
        return (
            f"By noisy counts, the sites hold about {counted(data.images, noun)}, and all are "
            "tested. A patient's images count as one. Patients are known only by their IDs, so one "
            "who has two IDs, or none, may be tested by a model that has seen them."
        )
    if data.counts_patients:
        return (
            f"By noisy counts, the sites hold about {counted(data.images, noun)}. Each site split "
            "its patients at random. A patient's images stay together and count "
            "as one. Patients are known only by their IDs, so one who has two IDs, or none, may "
            "be in both training and test."
        )
    text = f"{counted(data.images, noun)} in {counted(data.groups, 'group')} were read. "
    known, is_split = data.images_with_patient, results.kind != "evaluate"
    if (
        isinstance(results, Evaluated)
        and not is_split
        and (scored := results.test.images) < data.images
    ):
        text += f"This report is of the {counted(scored, f'test {noun}')} among them. "
    if results.settings.get("split_by_image"):
        text += "The split ignored the groups, on purpose; the held-out images are whole groups. "
    whose = f"one patient's {noun}s, with any copies of them"
    text += f"A group is {whose if known else f'one {noun}, with any copies of it'}. "
    if data.tied_by:
        text += f"{noun.title()}s stay together if they share {some_of(data.tied_by, 5, ' or ')}. "
    if tiles := data.images_with_neighbours:
        text += f"Images that overlap share a group too, which holds for {tiles:,} of them. "
    if known < data.images:
        text += (
            f"Only {known:,} {noun}s have a patient ID" if known else "No patient IDs were given"
        )
        text += (
            f", so different {modality.examples} of one patient may lie in "
            "both training and test, which would flatter the scores. "
            if is_split
            else ", so the intervals may be too narrow. "
        )
    return text + modality.data_note()


def leaky_validation(results: CommonResults) -> str:
    """Returns what to add to the notice of a leak, if that reaches the validation images too."""
    if any(results.settings.get(leak) for leak in ("fill_with_copies", "split_by_image")):
        return " Validation holds copies of training images, so its scores are inflated too."
    return ""


def site_check(results: OfOneModel) -> str:
    by_site, within, noun = results.site_only_auc, results.within_site_auc, results.data.noun
    sentences = [] if results.scores_each_site else ["Only a site's own report has its scores."]
    if has_made_up_sites(results):
        sentences.append("These sites are no real hospitals: the data was dealt out to them.")
    if results.has_noisy_scores and within is not None:
        sentences.append(f"Between {noun}s of the same site, the model has an AUC of {within:.2f}.")
    elif results.has_noisy_scores and len(results.sites) > 1:
        sentences.append(
            "The AUC here compares patients across sites. It is too high if the model recognises "
            "the site, and this report cannot check that."
        )
    if by_site is not None and len(results.sites) > 1:
        sentences.append(
            f"Knowing only which site each {noun} came from would give an AUC of {by_site:.3f}."
        )
        sentences.append(
            f"No site's test {noun}s have two classes, so the model cannot be checked within sites."
            if within is None
            else f"Between {noun}s of the same site, where that is no help, the model has "
            f"{within:.3f}."
        )
    if results.leads_within_sites:
        sentences.append(
            f"That is the headline. The AUC over all sites, {estimate(results, 'auc').number()}, "
            f"also rewards a model for recognising the site.{_kappa_within_sites(results)}"
        )
    return " ".join(sentences)


def unit_of(units: UnitScores) -> str:
    """Returns what a unit's images share, such as "patient and laterality"."""
    return listed(dict.fromkeys(["patient", *units.columns]))
