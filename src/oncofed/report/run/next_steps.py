"""What would most likely help next, and which kinds of cancer a model finds least often."""

from collections.abc import Iterator
from itertools import islice

from oncofed.base.wording import counted, listed
from oncofed.models.hub.known import known_encoder
from oncofed.report.labels import totals_by_label
from oncofed.report.run.words import has_a_giveaway, has_made_up_sites
from oncofed.report.scores import WITH_INTERVALS, measured
from oncofed.report.table import Table
from oncofed.report.targets import target_report
from oncofed.runs.evaluation.subtypes import FEWEST_PATIENTS
from oncofed.runs.results.model import OfOneModel, RunResults

_MOST_STEPS = 3
_WIDE = 0.08  # an interval of the AUC
_NEARLY_PERFECT = 0.99
_FEW = 100  # examples of a class
_CLEAR_GAP = 0.1  # in sensitivity


def subtypes_table(results: OfOneModel) -> Table:
    rows = [
        [name, subtype.images, measured(subtype.sensitivity)]
        for name, subtype in results.subtypes.items()
    ]
    header = ["Class", f"{results.data.noun.title()}s", "Sensitivity"]
    return Table(header, rows, f"Each class that counts as positive{WITH_INTERVALS}")


def left_out(results: OfOneModel) -> str:
    """Says how many positive images have no row, if any."""
    shown = sum(subtype.images for subtype in results.subtypes.values())
    if not (rest := (results.test.tp or 0) + (results.test.fn or 0) - shown) > 0:
        return ""
    return (
        f"That leaves out {counted(rest, results.data.noun)} whose class is unknown, or has under "
        f"{FEWEST_PATIENTS} test {'patients' if results.data.images_with_patient else 'groups'}. "
        "The overall sensitivity counts them."
    )


def subtypes_finding(results: OfOneModel) -> str:
    parts = [f"{name} {measured(s.sensitivity).text(2)}" for name, s in results.subtypes.items()]
    return f"Sensitivity by class: {listed(parts)}. {left_out(results)}".strip() if parts else ""


def next_steps(results: RunResults) -> list[str]:
    """Returns a few steps, of which the first is likely to help most."""
    if results.settings["recipe"] == "paper" or results.data.synthetic:
        return []
    return list(islice(_steps(results), _MOST_STEPS))


def _steps(results: RunResults) -> Iterator[str]:
    settings, data, auc = results.settings, results.data, results.headline
    if results.alarms:
        yield "Settle the alarms first. Until then, the scores may not mean what they seem to."
    if has_a_giveaway(results):
        yield (
            "Export all the images in one way, and train again. Their format, size or colour now "
            "shows their class, so these scores may be too good."
        )
    if data.images_with_patient < data.images:
        yield (
            f"Add a table that gives each {data.noun}'s patient. Without it, one patient can be in "
            "both training and test."
        )
    if (auc.value or 0) < _NEARLY_PERFECT:
        yield from _for_a_better_model(results)
    if not settings.get("folds") and auc.interval and auc.interval[1] - auc.interval[0] > _WIDE:
        spends = " It spends each site's ε again."
        yield (
            "Train again with --folds 5, and another folder as --out. Cross-validation tests every "
            f"patient, and so narrows the intervals.{spends * results.has_noisy_scores}"
        )
    is_real = len(results.sites) > 1 and not has_made_up_sites(results)
    if is_real and not (results.baselines or results.has_noisy_scores):
        yield "Add --baselines to the command, to see whether each site gains over training alone."
    command = "federation evaluate" if results.is_from_sums else "evaluate"
    yield f"Test the model at a hospital that did not train it, with `oncofed {command}`."


def _for_a_better_model(results: RunResults) -> Iterator[str]:
    settings, data = results.settings, results.data
    if settings["pooling"] == "masses" and not results.privacy:
        yield "Draw boxes around the lesions, for --boxes. They teach the model where to look."
    is_of_tissue = settings["pooling"] == "tokens" and not known_encoder(settings["model"])
    if is_of_tissue and not (data.bags and not data.bags.embedding):
        yield "For stained tissue, try a pathology encoder, as in --model owkin/phikon-v2."
    if settings["recipe"] == "robust" and not data.bags:
        yield "Train again with --recipe auto and no --model. It chooses a stronger encoder."
    rates = {name: subtype.sensitivity.value or 0 for name, subtype in results.subtypes.items()}
    if rates and min(rates.values()) < max(rates.values()) - _CLEAR_GAP:
        weakest = min(rates, key=rates.__getitem__)
        yield f"Gather more patients of the class {weakest}, which the model misses most often."
    counts = (part for site in results.sites.values() for part in site.counts.values())
    phrases = target_report(results).target.label_phrases
    fewest, phrase = min(zip(totals_by_label(counts), phrases, strict=True))
    if results.privacy:
        yield "Gather more patients. The noise stays the same, so the signal stands out more."
    elif fewest < _FEW:
        yield f"Gather more patients {phrase}: there are only {counted(fewest, data.noun)}."
