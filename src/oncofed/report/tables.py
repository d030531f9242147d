"""The tables of one model's report."""

from typing import Any

from oncofed.report.table import Estimate, Table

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
}
_MEANINGS = {
    "auc": "How often a cancer outranks another image; 0.5 is chance",
    "sensitivity": "Cancers that were found",
    "specificity": "Other images that were cleared",
    "balanced_accuracy": "Mean of sensitivity and specificity",
    "accuracy": "Calls that were right; flatters when cancer is rare",
    "precision": "Cancer calls that were right, at this cancer rate",
    "f1": "Harmonic mean of precision and sensitivity",
    "average_precision": "Area under the precision–recall curve",
    "weighted_precision": "Over both classes, by their sizes",
    "weighted_recall": "Over both classes; equals accuracy",
    "weighted_f1": "Over both classes, by their sizes",
    "loss": "Cross-entropy of the probabilities; lower is better",
    "brier": "Mean squared error of the probabilities; lower is better",
}
Metrics = dict[str, Any]


def estimate(scored: Metrics, name: str) -> Estimate:
    return Estimate(scored["test"][name], scored["intervals"][name])


def gain(baseline: Metrics, name: str) -> Estimate:
    return Estimate(baseline["gain"][name], baseline["gain_intervals"][name], signed=True)


def tables_of(metrics: Metrics) -> dict[str, Table]:
    tables = {"scores": _scores(metrics), "sites": _sites(metrics)}
    if history := metrics.get("history"):
        tables["rounds"] = _rounds(history)
    if metrics.get("baselines"):
        tables["baselines"] = _baselines(metrics)
    tables["dealt"] = dealt(metrics["data"].get("scenario"))
    return tables


def dealt(sites: Metrics | None) -> Table:
    """What a scenario asked of each site, beside what the data could give."""
    rows = [
        [
            name,
            " + ".join(site["from"]) + (f" for {site['source']}" if site["source"] else ""),
            ", ".join(["CLAHE"] * site["clahe"] + [d["kind"] for d in site["distortions"]]),
            site["benign"],
            site["cancer"],
            site["dealt"]["not_cancer"],
            site["dealt"]["cancer"],
        ]
        for name, site in (sites or {}).items()
    ]
    counts = [f"{kind} {state}" for state in ("asked", "dealt") for kind in ("Benign", "Cancer")]
    return Table(["Site", "Source", "Look", *counts], rows)


def _scores(metrics: Metrics) -> Table:
    models = {"Test": metrics}
    last = metrics.get("last_round")
    if last and last["round"] != metrics["selected_round"]:
        models = {
            f"Round {metrics['selected_round']} (kept)": metrics,
            f"Round {last['round']} (last)": last,
        }
    if metrics.get("patients"):
        models["Per patient"] = metrics["patients"]
    if metrics.get("averaged_model"):
        models["Averaged model"] = metrics["averaged_model"]
    if metrics.get("inflated"):
        models["Inflated by a leak"] = metrics["inflated"]
    rows = [
        [title, *(estimate(scored, name) for scored in models.values()), _MEANINGS[name]]
        for name, title in NAMES.items()
    ]
    return Table(["Score", *models, "Meaning"], rows)


def _sites(metrics: Metrics) -> Table:
    shown = ("auc", "sensitivity", "specificity", "precision", "f1", "accuracy")
    rows = [
        [site, scored["test"]["images"], scored["test"]["tp"] + scored["test"]["fn"]]
        + [estimate(scored, name) for name in shown]
        for site, scored in [*metrics["sites"].items(), ("All sites", metrics)]
    ]
    return Table(["Site", "Images", "Cancers", *(NAMES[name] for name in shown)], rows)


def _rounds(history: list[Metrics]) -> Table:
    shown = ("loss", "auc", "sensitivity", "specificity")
    rows = [
        [record["round"], record["train_loss"], *(record["validation"][name] for name in shown)]
        for record in history
    ]
    return Table(["Round", "Training loss", *(f"Validation {name}" for name in shown)], rows)


def _baselines(metrics: Metrics) -> Table:
    alone, pooled = metrics["baselines"]["alone"], metrics["baselines"]["pooled"]
    rows = [
        [
            site,
            NAMES[name],
            estimate(alone[site], name),
            estimate(metrics["sites"][site], name),
            estimate(pooled["sites"][site], name),
            gain(alone[site], name),
        ]
        for site in alone
        for name in ("auc", "balanced_accuracy")
    ]
    return Table(["Site", "Score", "Alone", "Federated", "Pooled", "Gain from joining"], rows)
