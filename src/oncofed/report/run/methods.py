"""Writes a run's methods in prose, from its settings. The checklist quotes these parts too."""

from oncofed.base.wording import counted, listed
from oncofed.report.labels import totals_by_label
from oncofed.report.modalities import modality_words
from oncofed.report.run import covariates, folds, joining, privacy
from oncofed.report.run.external import Evaluations, described_for
from oncofed.report.run.words import cohort, method_title, unit_of
from oncofed.report.targets import target_report
from oncofed.runs.results import Trained
from oncofed.runs.results.model import RunResults
from oncofed.study.schema import Study

_OPTIONS = {"fedprox": ("mu", "μ"), "feddyn": ("alpha", "α"), "feddyn-printed": ("alpha", "λ")}
_COUNTS_DISAGREE = (
    "Every count has random noise added for privacy, so two counts of the same patients differ."
)


def parts_of(results: RunResults, evaluations: Evaluations) -> dict[str, str]:
    parts = (data, split, preparation, model, training, protection, threshold, statistics)
    texts = {part.__name__: " ".join(filter(None, part(results))) for part in parts}
    return texts | ({"external": text} if (text := external(results, evaluations)) else {})


def external(results: Trained, evaluations: Evaluations) -> str:
    sets = [described_for(results, *named) for named in evaluations.by_name.items()]
    return bool(sets) * (
        f"The {'final ' * results.is_cross_validated}model was also tested on external data, "
        f"with nothing fitted anew: {'; '.join(sets)}."
    )


def data(results: Trained) -> list[str]:
    totals = totals_by_label(c for site in results.sites.values() for c in site.counts.values())
    settings, sites = results.settings, counted(len(results.sites), "site")
    if results.is_a_rehearsal:
        where = f"from {sites}, in a rehearsal of a federation on one machine"
    elif results.kind == "federation":
        where = f"at {sites}, each of which kept its images on its own machine"
    elif settings["sites"] or settings["scenario"]:
        where = f"that were dealt out to {sites} in a simulated federation"
        skews = {"classes": settings["label_skew"], "sizes": settings["size_skew"]}
        if drawn := [f"α = {alpha:g} for their {what}" for what, alpha in skews.items() if alpha]:
            where += f", by Dirichlet draws with {listed(drawn)}"
    elif len(results.sites) == 1:
        where = "from one site"
    else:
        where = f"from {sites}, in a federation that was simulated on one machine"
    noun = results.data.noun
    kind = f"synthetic {noun}" if results.data.synthetic else noun
    used = "We used about" if results.has_noisy_scores else "We used"
    labels = target_report(results).composition(totals)
    account, outcome = results.data, results.data.outcome
    has_a_scale = bool(account.classes and (outcome.column or outcome.is_ordered))
    has_ids = account.images_with_patient == account.images
    are_patients_told = has_ids and results.is_from_sums and not results.privacy
    return [
        f"{used} {counted(sum(totals), kind)}{labels} {where}.",
        _COUNTS_DISAGREE * results.has_noisy_scores,
        f"They were of {counted(account.groups, 'patient')}." * are_patients_told,
        cohort(results),
        target_report(results).definition(account) * has_a_scale,
        f"The ethics reference is {settings['ethics']}." if settings.get("ethics") else "",
    ]


def kept_together(results: Trained) -> list[str]:
    """Says what kept a patient's examples in one split."""
    settings, account = results.settings, results.data
    copies = "rotated, flipped or zoomed" if account.searched_for_copies else "exact"
    noun = account.noun
    patients = f"Each patient's {noun}s" if account.images_with_patient else f"{noun.title()}s"
    together = f"{patients}, with any {copies} copies, stayed on one side of every split."
    if settings.get("split_by_image") or settings["fill_with_copies"]:
        together = (
            "To repeat a published protocol, training and validation images were split without "
            "regard for patients or copies; the held-out scores rest on whole groups."
        )
    if account.counts_patients:
        together = "Each site told its patients apart by their IDs" + (
            "." if results.is_cross_validated else ", and split them at random."
        )
    unknown = account.images - account.images_with_patient
    lacking = f"There was no patient ID for {counted(unknown, noun)}." if unknown else ""
    if unknown == account.images:
        lacking = "There were no patient IDs."
    return [together, lacking]


def split(results: RunResults) -> list[str]:
    settings, noun = results.settings, results.data.noun
    if folds.is_solved_at_sites(results):
        design = (
            f"Performance was estimated by {folds.design(results)}, with the predictions pooled. "
            f"{folds.how_they_were_made(results)} They had the default penalty and threshold."
        )
    elif results.is_cross_validated:
        design = (
            f"Performance was estimated by {folds.design(results)}, with the out-of-fold "
            f"predictions pooled. Each fold set {settings['validation_share']:.0%} of its training "
            f"{noun}s aside for validation. A final model was made likewise from all {noun}s."
        )
        if results.seen:
            design += " To measure the drop at an unseen site, it was repeated in folds by patient."
    else:
        totals = {
            name: sum(site.counts[name].images for site in results.sites.values())
            for name in ("train", "validation", "test")
        }
        design = (
            f"There were {'about ' * results.has_noisy_scores}{totals['train']:,} {noun}s for "
            f"training, {f'{n:,}' if (n := totals['validation']) else 'none'} for validation and "
            f"{totals['test']:,} for the test."
        )
    minimum = results.kind == "federation" and not results.privacy
    withheld = "Each site left out of any split a class that had too few patients there." * minimum
    return [design, *kept_together(results), withheld]


def preparation(results: RunResults) -> list[str]:
    return modality_words(results).preparation()


def model(results: Trained) -> list[str]:
    sentences = modality_words(results).model(is_private=bool(results.privacy))
    if results.features_summed > 1:
        sentences.append(
            f"To keep the head small, each run of {results.features_summed} neighbouring features "
            "was added up into one."
        )
    if columns := covariates.named(results):
        scaled = (
            "scaled by stated bounds" if results.privacy else "standardised over the training data"
        )
        sentences.append(
            f"The head also read {columns}: numbers were {scaled}, "
            "categories were one-hot, and a missing value was set to zero and flagged."
        )
    return sentences


def training(results: RunResults) -> list[str]:
    settings, sentences = results.settings, []
    outcome, modality = target_report(results), modality_words(results)
    if results.privacy and settings["head"] == "closed-form":
        sentences.append(
            "The head was a linear discriminant, solved from noisy sums of normalised features."
        )
    elif results.history and results.history[0].round == 0:
        sentences.append(
            "The head was solved in closed form from the sites' sums of features, by "
            f"{outcome.closed_form}."
        )
    sentences += modality.colour_augmentation()
    if not settings["rounds"]:
        return [*sentences, modality.without_rounds]
    method = method_title(settings["method"])
    if option := _OPTIONS.get(settings["method"]):
        method += f" ({option[1]} = {settings[option[0]]:g})"
    elif options := [f"{n} = {v}" for n, v in settings.items() if n not in Study.model_fields]:
        method += f" ({', '.join(options)})"  # the options of a user's method
    patience = settings["patience"]
    frozen = modality.frozen_stages
    plan = (
        f"by {method} for {'up to ' if patience else ''}{counted(settings['rounds'], 'round')} of "
        f"{counted(settings['local_epochs'], 'local epoch')}"
    )
    batches = f"batches of {settings['batch_size']}"
    if results.privacy and results.privacy.shared_noise:
        plan, batches = f"for {counted(settings['rounds'], 'step')}", "all patients in each step"
    elif results.privacy:
        batches = f"Poisson samples of about {settings['batch_size']} patients"
    trained = "then trained further" if settings["head"] == "closed-form" else "trained"
    sentences += [
        f"The {modality.trained_part} was {trained} {plan}, "
        f"with {'Adam' if settings['optimizer'] == 'adam' else 'SGD'} at a rate of "
        f"{settings['lr']:.3g}, {batches}, and cross-entropy"
        + (
            f" adjusted for each site's {outcome.distribution}."
            if settings["loss"] == "adjusted"
            else "."
        ),
        _what_stayed_frozen(frozen),
        f"In each round {settings['participation']:.0%} of the sites took part."
        if settings["participation"] < 1
        else "",
        "Updates were compressed to four bits a weight." if settings.get("compress") else "",
        "Each site kept its own BatchNorm layers." if settings["batchnorm"] == "local" else "",
    ]
    names = ("rotation", "flips", "zoom", "contrast")
    changes = [name for name in names if settings.get(name, 0) not in (0, "none")]
    if changes and frozen != "all":
        sentences.append(f"Training images were augmented by {listed(changes)}.")
    if settings["keep"] != "best":
        return [*sentences, "The last round was kept."]
    if all(record.validation.selection_score is None for record in results.history):
        return [*sentences, "Validation could not rank the rounds, so the last one was kept."]
    return [*sentences, *_which_round_was_kept(results)]


def _which_round_was_kept(results: RunResults) -> list[str]:
    rule = "The round with the best smoothed validation AUC was kept."
    if results.needed_a_clear_gain:
        rule = (
            "A round's model was kept only if it raised the smoothed validation AUC by more than "
            "chance would explain."
        )
    if results.stopped_early and not results.folds:
        rule = f"Training stopped after {counted(results.last_round.round, 'round')}. {rule}"
    if any(results.kept_rounds):
        return [rule, "" if results.folds else f"That was round {results.selected_round}."]
    return [rule, "No round improved on the closed-form head, so the scores are of that head."]


def _what_stayed_frozen(stages: int | str) -> str:
    if stages == "all":
        return "The encoder stayed frozen."
    return f"Its first {counted(int(stages), 'stage')} stayed frozen." if stages else ""


def protection(results: RunResults) -> list[str]:
    return privacy.methods(results)


def threshold(results: RunResults) -> list[str]:
    unit = unit_of(results.units) if results.units else ""
    return target_report(results).decision_methods(results, unit)


def statistics(results: RunResults) -> list[str]:
    rates = listed(f"{100 * rate:g}%" for rate in results.settings.get("prevalence", ()))
    noun, outcome = results.data.noun, target_report(results)
    resampled = "patients" if results.data.images_with_patient else f"{noun}s with their copies"
    test = (
        "an analysis of variance" if results.is_from_sums and not results.privacy else "Cochran's Q"
    )
    return [
        f"Test {noun}s had no part in training, or in choosing the round or the threshold.",
        f"We report {outcome.reported_scores(results)}, with 95% intervals that "
        f"rest on resampling {resampled}"
        f"{', and the noise' if results.has_noisy_scores else ''}.",
        f"Since the sites differed in their {outcome.distribution}, the main AUC is that on "
        f"pairs of {noun}s from one site."
        if results.leads_within_sites
        else "",
        f"Predictive values were worked out by Bayes' rule for a prevalence of {rates}."
        if rates
        else "",
        "The model was compared with the image alone and with the covariates alone, by paired "
        "resampling."
        if results.covariates
        else "",
        "A hit was the most suspicious place lying within a box." if results.marks else "",
        joining.method(results),
        f"Subgroups by {listed(results.subgroups)} were compared by {test}, "
        "with Bonferroni's correction."
        if results.subgroups
        else "",
        software(results),
    ]


def software(results: Trained) -> str:
    return (
        f"We used oncofed {results.versions['oncofed']} with PyTorch {results.versions['torch']}, "
        f"and seed {results.settings['seed']}."
    )
