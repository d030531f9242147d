"""Writes a run's methods in prose, from its settings. The checklist quotes these parts too."""

from typing import Any

from oncofed.base.wording import counted, listed
from oncofed.models.hub.names import is_published, shown
from oncofed.report.labels import target_of, totals_by_label
from oncofed.report.run import covariates, folds, marks, privacy
from oncofed.report.run.external import Evaluations, described
from oncofed.report.run.words import is_calibrated, method_title, rate_of, unit_of
from oncofed.runs.results.model import RunResults
from oncofed.study.schema import Study

_WEIGHTS = {
    "imagenet": "timm's pretrained weights",
    "torchvision": "torchvision's ImageNet weights",
    "none": "random weights",
}
_POOLINGS = {
    "last": "the pooled output of its last stage",
    "multiscale": "the mean outputs of its last three stages",
    "tokens": "its pooled outputs (for a transformer, the class token and the mean patch token)",
    "peaks": "the means and maxima of two of its middle stages",
    "lesions": "the features of suspected lesions, and the mean of all tissue",
}
_BAG_MODEL = (
    "Tiles' features were standardised and pooled by attention, which began as their mean, and "
    "a linear head read the result."
)
_OPTIONS = {"fedprox": ("mu", "μ"), "feddyn": ("alpha", "α"), "feddyn-printed": ("alpha", "λ")}


def parts_of(results: RunResults, evaluations: Evaluations) -> dict[str, str]:
    parts = (data, split, preparation, model, training, protection, threshold, statistics)
    texts = {part.__name__: " ".join(filter(None, part(results))) for part in parts}
    if sets := [described(name, scores) for name, scores in evaluations.by_name.items()]:
        texts["external"] = (
            f"The {'final ' if results.folds else ''}model was also tested on external data, with "
            f"nothing fitted anew: {'; '.join(sets)}."
        )
    return texts


def data(results: RunResults) -> list[str]:
    totals = totals_by_label(c for site in results.sites.values() for c in site.counts.values())
    settings, sites = results.settings, counted(len(results.sites), "site")
    if results.kind == "federation":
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
    used = "By noisy counts, we used" if results.has_noisy_scores else "We used"
    labels = f", {totals[1]:,} of them with cancer,"
    if classes := results.data.classes:
        labels = f" ({listed(map('{:,} {}'.format, totals, classes))})"
    return [f"{used} {counted(sum(totals), kind)}{labels} {where}."]


def split(results: RunResults) -> list[str]:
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
        together = "Each site split its patients at random, by their IDs."
    unknown = account.images - account.images_with_patient
    lacking = f"No patient was known for {counted(unknown, noun)}." if unknown else ""
    if results.folds:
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
        were = "By noisy counts, there were about" if results.has_noisy_scores else "There were"
        design = (
            f"{were} {totals['train']:,} {noun}s for training, {totals['validation']:,} for "
            f"validation and {totals['test']:,} for the test."
        )
    return [design, together, lacking]


def preparation(results: RunResults) -> list[str]:
    settings = results.settings
    if bags := results.data.bags:
        microns = bags.embedding and bags.embedding.tile_microns
        cut = "Tissue was cut into tiles of {:g} µm, leaving out glass and pen marks."
        return [
            cut.format(microns) if microns else "",
            f"Each slide was a bag of tiles, with {bags}.",
            f"That encoder had {_weights(bags.embedding.model, bags.embedding.weights)}."
            if bags.embedding
            else "",
        ]
    sides = str(settings["image_size"]).split("x")
    steps = ["cropped to the breast"] if settings["crop_breast"] else []
    steps.append(f"resized to {sides[0]} × {sides[-1]} pixels")
    steps += ["equalised by CLAHE"] if settings["clahe"] else []
    return [f"Images were {listed(steps)}."]


def _weights(model: str, weights: str) -> str:
    if is_published(model) and weights == "imagenet":
        return "its publisher's weights"
    return _WEIGHTS.get(weights, "weights from a file")


def model(results: RunResults) -> list[str]:
    settings, columns = results.settings, covariates.named(results)
    weights = _weights(settings["model"], settings["weights"])
    return [
        _BAG_MODEL.replace("standardised and " if results.privacy else "", "")
        if results.data.bags
        else f"The network was {shown(settings['model'])}, starting from {weights}, with a linear "
        f"head on {_POOLINGS[settings['pooling']]}.",
        marks.METHOD if settings["pooling"] == "lesions" else "",
        f"Features were averaged over {views} flipped views of each image."
        if (views := settings.get("views", 1)) > 1 and not results.data.bags
        else "",
        columns
        and f"The head also read {columns}: numbers were standardised over the training data, "
        "categories were one-hot, and a missing value was set to zero and flagged.",
    ]


def training(results: RunResults) -> list[str]:
    settings, sentences = results.settings, []
    if results.privacy and settings["head"] == "closed-form":
        sentences.append(
            "The head was a linear discriminant, solved from noisy sums of normalised features."
        )
    elif results.history and results.history[0].round == 0:
        sentences.append(
            "The head was solved in closed form from the sites' sums of features, by "
            + (
                "shrunken linear discriminant analysis that allowed for each site's offset."
                if results.classes
                else "class-balanced ridge regression."
            )
        )
    if (stain := settings.get("stain")) and not results.data.bags:
        sentences.append(f"Each dye in the training images was varied by up to {stain:.0%}.")
    if not settings["rounds"]:
        return [
            *sentences,
            "Attention was not trained."
            if results.data.bags
            else "The network itself was not fine-tuned.",
        ]
    method = method_title(settings["method"])
    if option := _OPTIONS.get(settings["method"]):
        method += f" ({option[1]} = {settings[option[0]]:g})"
    elif options := [f"{n} = {v}" for n, v in settings.items() if n not in Study.model_fields]:
        method += f" ({', '.join(options)})"  # the options of a user's method
    patience = settings["patience"]
    frozen: Any = "all" if results.data.bags else settings["frozen_stages"]
    trained = (
        "head, with its attention,"
        if results.data.bags
        else "head"
        if frozen == "all"
        else "network"
    )
    plan = (
        f"by {method} for {'up to ' if patience else ''}{counted(settings['rounds'], 'round')} of "
        f"{counted(settings['local_epochs'], 'local epoch')}"
    )
    batches = f"batches of {settings['batch_size']}"
    if results.privacy and results.privacy.shared_noise:
        plan, batches = f"for {counted(settings['rounds'], 'step')}", "all patients in each step"
    elif results.privacy:
        batches = f"Poisson samples of about {settings['batch_size']} patients"
    sentences += [
        f"The {trained} was trained {plan}, "
        f"with {'Adam' if settings['optimizer'] == 'adam' else 'SGD'} at a rate of "
        f"{settings['lr']:.3g}, {batches}, and cross-entropy"
        + (
            f" adjusted for each site's {rate_of(results)}."
            if settings["loss"] == "adjusted"
            else "."
        ),
        "The encoder stayed frozen."
        if frozen == "all"
        else frozen and f"Its first {counted(frozen, 'stage')} stayed frozen.",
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
    kept = (
        "The round with the best smoothed validation AUC"
        if settings["keep"] == "best"
        else "The last round"
    )
    return [*sentences, f"{kept} was kept."]


def protection(results: RunResults) -> list[str]:
    return privacy.methods(results)


def threshold(results: RunResults) -> list[str]:
    settings, noun = results.settings, results.data.noun
    if not target_of(results).has_threshold:
        return _calls_of_classes(results)
    if target := settings["target_sensitivity"]:
        rule = f"set on the validation {noun}s for a sensitivity of {target:g}"
    elif target := settings["target_specificity"]:
        rule = f"set on the validation {noun}s for a specificity of {target:g}"
    elif settings["threshold"] == "half":
        rule = "0.5"
    else:
        rule = f"moved towards equal sensitivity and specificity on the validation {noun}s"
    calibrated = (
        f"calibrated on the validation {noun}s by Platt scaling"
        if settings["calibrate"]
        else "not calibrated"
    )
    sentences = [f"Probabilities were {calibrated}, and the threshold was {rule}."]
    if results.personal:
        sentences.append(
            "Each site also mixed the shared head with a ridge head fitted to its own training "
            f"{noun}s, and chose the mix, the calibration and the threshold on its own validation "
            f"{noun}s."
        )
    if units := results.units:
        kind, _, count = units.pooling.partition("-")
        how = {"mean": "mean", "max": "highest"}.get(kind, f"mean of the {count} highest")
        sentences.append(
            f"{noun.title()}s of the same {unit_of(units)} were also scored as one unit, by "
            f"the {how} of their probabilities, with a threshold chosen likewise."
        )
    return sentences


def _calls_of_classes(results: RunResults) -> list[str]:
    calibrated = (
        "calibrated on validation by temperature scaling"
        if is_calibrated(results)
        else "not calibrated"
    )
    call = (
        "likeliest class"
        if results.settings["threshold"] == "half"
        else "class with the highest ratio of its probability to its share in training"
    )
    return [
        f"Probabilities were {calibrated}, and the call was the {call}.",
        "Each site also mixed the shared head with one fitted to its own training data, and chose "
        "the mix and the calibration on its own validation data."
        if results.personal
        else "",
        f"Those of the same {unit_of(results.units)} were also scored as one unit, by their mean "
        "probabilities and their commonest call."
        if results.units
        else "",
    ]


def statistics(results: RunResults) -> list[str]:
    rates = listed(f"{100 * rate:g}%" for rate in results.settings.get("prevalence", ()))
    noun = results.data.noun
    scores = f"discrimination, calibration and net benefit per {noun}"
    if results.has_noisy_scores:
        scores = f"discrimination per {noun}"
    if results.classes:
        scores = (
            f"each class against the rest per {noun}, and the means over classes (macro scores)"
        )
    test = "an analysis of variance" if results.kind == "federation" else "Cochran's Q"
    return [
        f"Test {noun}s had no part in training, or in choosing the round or the threshold.",
        f"We report {scores}, with 95% intervals that "
        f"rest on resampling {'patients' if results.data.images_with_patient else 'pictures'}"
        f"{', and the noise' if results.has_noisy_scores else ''}.",
        f"Since the sites differed in their {rate_of(results)}, the main AUC is that on pairs of "
        f"{noun}s from one site."
        if results.leads_within_sites
        else "",
        f"Predictive values were worked out by Bayes' rule for a cancer rate of {rates}."
        if rates
        else "",
        "The model was compared with the image alone and with the covariates alone, by paired "
        "resampling."
        if results.covariates
        else "",
        "A hit was the most suspicious place lying within a box." if results.marks else "",
        "Each site was also trained alone, and all data pooled, and tested likewise."
        if results.baselines
        else "",
        f"Subgroups by {listed(results.subgroups)} were compared by {test}, "
        "with Bonferroni's correction."
        if results.subgroups
        else "",
        f"We used oncofed {results.versions['oncofed']} with PyTorch {results.versions['torch']}, "
        f"and seed {results.settings['seed']}.",
    ]
