"""The tables of one model's report."""

from collections.abc import Iterable, Mapping

from oncofed.data.account import DealtSite
from oncofed.federation.coordinator.history import RoundRecord
from oncofed.metrics.heterogeneity import TESTED
from oncofed.metrics.records import Scored
from oncofed.report.scores import (
    NAMES,
    WITH_INTERVALS,
    estimate,
    gain,
    heading_of,
    measured,
)
from oncofed.report.table import Table
from oncofed.report.targets import target_report
from oncofed.runs.results.common import CommonResults
from oncofed.runs.results.model import Baselines, OfOneModel, RunResults


def count_headings(results: CommonResults) -> list[str]:
    return [heading_of(results), *target_report(results).count_headings]


def counts_of(results: CommonResults, scored: Scored) -> list[int]:
    """Returns the cells under `count_headings`."""
    return [scored.test.images, *target_report(results).counts(scored.test)]


def score_headings(results: CommonResults, names: Iterable[str] = TESTED) -> list[str]:
    return [target_report(results).score_titles[name] for name in names]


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
    if isinstance(results, RunResults) and results.is_cross_validated:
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
    noun, outcome = results.data.noun, target_report(results)
    rows = [
        [
            title,
            *(estimate(model, name) for model in models.values()),
            outcome.score_meanings[name].replace("image", noun),
        ]
        for name, title in outcome.score_titles.items()
        if not (results.has_noisy_scores and results.test[name] is None)
    ]
    return Table(["Score", *models, "Meaning"], rows, f"Scores on the test {noun}s{WITH_INTERVALS}")


def _sites(results: OfOneModel) -> Table:
    names = ("auc", "sensitivity", "specificity", "precision", "f1", "accuracy")
    sites = results.sites if results.scores_each_site else {}
    rows = [
        [site, *counts_of(results, scored)] + [estimate(scored, name) for name in names]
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
            estimate(pooled.sites[site], name) if pooled else None,
            gain(alone[site], name),
        ]
        for site in alone
        for name in ("auc", "balanced_accuracy")
    ]
    header = ["Site", "Score", "Alone", "Federated", "Pooled", "Gain from joining"]
    if pooled:
        caption = f"Each site alone, the federation, and all data pooled{WITH_INTERVALS}"
        return Table(header, rows, caption)
    if (within := baselines.within_sites) and within.gain.value is not None:
        aucs = measured(within.alone), measured(within.federated), None
        rows.append(["Within sites", NAMES["auc"], *aucs, measured(within.gain, signed=True)])
    return Table(header, rows, f"The sites alone, and the federation{WITH_INTERVALS}").without(
        "Pooled"
    )
