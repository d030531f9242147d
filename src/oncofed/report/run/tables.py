"""The tables of one model's report."""

from collections.abc import Iterable, Mapping

from oncofed.data.account import DealtSite
from oncofed.federation.coordinator.history import RoundRecord
from oncofed.metrics.heterogeneity import TESTED
from oncofed.metrics.records import CalibrationLine, Measured, Scored
from oncofed.report.table import Estimate, Table
from oncofed.runs.results.common import CommonResults
from oncofed.runs.results.model import Baseline, Baselines, Gain, OfOneModel, RunResults

WITH_INTERVALS = ", with 95% intervals."
# The order is that of scores.csv, where released rows keep their places.
NAMES = {
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "f1": "F1",
    "average_precision": "Average precision",
    "weighted_precision": "Weighted precision",
    "weighted_recall": "Weighted recall",
    "weighted_f1": "Weighted F1",
    "loss": "Loss",
    "brier": "Brier score",
    "npv": "Negative predictive value",
}
_MEANINGS = {
    "auc": "How often a cancer outranks another image; 0.5 is chance",
    "sensitivity": "Cancers that were found",
    "specificity": "Other images that were cleared",
    "balanced_accuracy": "Mean of sensitivity and specificity",
    "accuracy": "Calls that were right; flatters when cancer is rare",
    "precision": "Cancer calls that were right, at this cancer rate",
    "npv": "Other calls that were right, at this cancer rate",
    "f1": "Harmonic mean of precision and sensitivity",
    "average_precision": "Area under the precision–recall curve",
    "weighted_precision": "Over both classes, by their sizes",
    "weighted_recall": "Over both classes; equals accuracy",
    "weighted_f1": "Over both classes, by their sizes",
    "loss": "Cross-entropy of the probabilities; lower is better",
    "brier": "Mean squared error of the probabilities; lower is better",
}


_MEANINGS_FOR_CLASSES = {
    "auc": "How often a class's examples outrank the rest; 0.5 is chance",
    "sensitivity": "A class's examples that were found",
    "specificity": "The rest that were not taken for it",
    "balanced_accuracy": "Equals the macro sensitivity",
    "accuracy": "Calls that were right; flatters when a class is rare",
    "precision": "Calls of a class that were right, at these shares",
    "npv": "Other calls that were right not to name it",
    "weighted_precision": "Over the classes, by their sizes",
    "weighted_recall": "Over the classes; equals accuracy",
    "weighted_f1": "Over the classes, by their sizes",
}
_MACRO = (
    "auc",
    "sensitivity",
    "specificity",
    "precision",
    "f1",
    "average_precision",
    "brier",
    "npv",
)


def names_for(results: CommonResults) -> dict[str, str]:
    """Returns the scores' titles. With named classes, most scores are macro averages."""
    if not results.data.classes:
        return NAMES
    lowered = {n: t if n in ("auc", "f1", "brier") else t.lower() for n, t in NAMES.items()}
    return NAMES | {name: f"Macro {lowered[name]}" for name in _MACRO}


def heading_of(results: CommonResults) -> str:
    """Returns the heading of a column that counts examples."""
    return f"{results.data.noun.title()}s"


def count_headings(results: CommonResults) -> list[str]:
    return [heading_of(results), *([] if results.data.classes else ["Cancers"])]


def score_headings(results: CommonResults, names: Iterable[str] = TESTED) -> list[str]:
    return [names_for(results)[name] for name in names]


def counts_of(scored: Scored) -> list[int]:
    return [scored.test.images, *([] if scored.test.confusion else [scored.test.cancers])]


def estimate(scored: Scored, name: str) -> Estimate:
    return Estimate(scored.test[name], scored.intervals[name])


def measured(number: Measured, *, signed: bool = False) -> Estimate:
    return Estimate(number.value, number.interval, signed)


def slope(line: CalibrationLine | None) -> Estimate:
    return measured(line.slope) if line else Estimate(None, None)


def gain(baseline: Gain, name: str) -> Estimate:
    return Estimate(baseline.gain[name], baseline.gain_intervals[name], signed=True)


def auc_gain(baseline: Baseline) -> tuple[Estimate, str]:
    """Returns the gain in AUC that compares two models fairly, and the words after "the AUC".

    With several sites it is the AUC within sites, or a model would gain by recognising the site.
    """
    if within := baseline.auc_within_sites:
        return measured(within.gain, signed=True), " within sites"
    return gain(baseline, "auc"), ""


def tables_of(results: OfOneModel) -> dict[str, Table]:
    tables = {"scores": _scores(results), "sites": _sites(results)}
    if isinstance(results, RunResults):
        tables["rounds"] = _rounds(results.history)
        if results.baselines:
            tables["baselines"] = _baselines(results, results.baselines)
    tables["dealt"] = dealt(results.data.scenario)
    return tables


def dealt(sites: Mapping[str, DealtSite] | None) -> Table:
    """Tabulates what a scenario asked of each site, beside what the data could give."""
    rows = [
        [
            name,
            " + ".join(site.dealt_from) + (f" for {site.source}" if site.source else ""),
            ", ".join(
                (["CLAHE"] if site.clahe else []) + [str(d["kind"]) for d in site.distortions]
            ),
            site.benign,
            site.cancer,
            site.dealt.not_cancer,
            site.dealt.cancer,
        ]
        for name, site in (sites or {}).items()
    ]
    counts = [f"{kind} {state}" for state in ("asked", "dealt") for kind in ("Benign", "Cancer")]
    return Table(
        ["Site", "Source", "Look", *counts],
        rows,
        "The images that the scenario asked for, and got.",
    )


def _scores(results: OfOneModel) -> Table:
    columns: dict[str, Scored | None] = {"Test": results}
    if isinstance(results, RunResults) and results.folds:
        if (last := results.last_round).test != results.test:
            columns = {"Kept rounds": results, "Last rounds": last}
    elif (
        isinstance(results, RunResults)
        and (last := results.last_round).round != results.selected_round
    ):
        columns = {
            f"Round {results.selected_round} (kept)": results,
            f"Round {last.round} (last)": last,
        }
    columns["Per patient"] = results.patients
    if results.units:
        columns[f"Per unit ({', '.join(results.units.columns)})"] = results.units
    if isinstance(results, RunResults):
        columns |= {
            "Averaged model": results.averaged_model,
            "Inflated by a leak": results.inflated,
        }
    models = {title: scored for title, scored in columns.items() if scored}
    noun = results.data.noun
    meanings = _MEANINGS | (_MEANINGS_FOR_CLASSES if results.classes else {})
    rows = [
        [
            title,
            *(estimate(model, name) for model in models.values()),
            meanings[name].replace("image", noun),
        ]
        for name, title in names_for(results).items()
        if not (results.has_noisy_scores and results.test[name] is None)
    ]
    return Table(["Score", *models, "Meaning"], rows, f"Scores on the test {noun}s{WITH_INTERVALS}")


def _sites(results: OfOneModel) -> Table:
    names = ("auc", "sensitivity", "specificity", "precision", "f1", "accuracy")
    sites = results.sites if results.scores_each_site else {}
    rows = [
        [site, *counts_of(scored)] + [estimate(scored, name) for name in names]
        for site, scored in [*sites.items(), ("All sites", results)]
    ]
    header = ["Site", *count_headings(results), *score_headings(results, names)]
    return Table(header, rows, f"Each site's test scores{WITH_INTERVALS}")


def _rounds(history: list[RoundRecord]) -> Table:
    names = ("loss", "auc", "sensitivity", "specificity")
    rows = [
        [record.round, record.train_loss, *(record.validation[name] for name in names)]
        for record in history
    ]
    return Table(
        ["Round", "Training loss", *(f"Validation {name}" for name in names)],
        rows,
        "Training, round by round.",
    )


def _baselines(results: RunResults, baselines: Baselines) -> Table:
    alone, pooled = baselines.alone, baselines.pooled
    rows = [
        [
            site,
            NAMES[name],
            estimate(alone[site], name),
            estimate(results.sites[site], name),
            estimate(pooled.sites[site], name),
            gain(alone[site], name),
        ]
        for site in alone
        for name in ("auc", "balanced_accuracy")
    ]
    return Table(
        ["Site", "Score", "Alone", "Federated", "Pooled", "Gain from joining"],
        rows,
        f"Each site alone, the federation, and all data pooled{WITH_INTERVALS}",
    )
