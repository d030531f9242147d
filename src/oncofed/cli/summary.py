"""Prints the tables that end a command."""

from pathlib import Path

from oncofed.base.formats import Stored
from oncofed.base.progress import say
from oncofed.base.wording import counted, duration
from oncofed.cli.survival_summary import show_survival
from oncofed.cli.tables import MOST_SITES, show_table
from oncofed.data.sources.labels import BARE_NUMBERS
from oncofed.experiments import pairing_words
from oncofed.experiments.pairing import Pairing
from oncofed.metrics.settings import OperatingSettings
from oncofed.report.compare import privacy as costs
from oncofed.report.compare import tables as grid_tables
from oncofed.report.compare import words as grid_words
from oncofed.report.outcomes import tables as outcome_tables
from oncofed.report.outcomes import words as outcome_words
from oncofed.report.reproduce import aggregation as aggregation_study
from oncofed.report.reproduce import transfer as transfer_study
from oncofed.report.reproduce.findings import Findings
from oncofed.report.run import (
    covariates,
    external,
    folds,
    joining,
    marks,
    next_steps,
    privacy,
    subgroups,
    use,
)
from oncofed.report.run.words import (
    confounding,
    headline_auc,
    is_in_doubt,
    reasons_for_doubt,
    scores_of_units,
    verdict,
    what_is_unscored,
    what_was_kept,
    why_within_sites,
)
from oncofed.report.scores import estimate
from oncofed.report.survival.words import estimate as c_index_of
from oncofed.report.table import Table
from oncofed.report.targets import target_report
from oncofed.report.tune import tables as transfer_tables
from oncofed.runs.folder import REPORT, RESULTS, RunFolder
from oncofed.runs.results import parse_results
from oncofed.runs.results.grid import GridResults, Plan, TuningResults
from oncofed.runs.results.model import OfOneModel
from oncofed.runs.results.outcomes import OutcomesResults
from oncofed.runs.results.survival import SurvivalResults


def show_summary(stored: Stored, folder: Path) -> None:
    """Prints the gist of what the Python API returned."""
    if stored["kind"] == "plan":
        _show_plan(Plan.model_validate(stored))
        return
    results = parse_results(stored)
    if isinstance(results, SurvivalResults):
        show_survival(results)
    elif isinstance(results, OutcomesResults):
        _show_outcomes(results, folder)
    elif results.kind == "aggregation":
        _show_findings(aggregation_study.findings(results))
    elif results.kind == "transfer":
        _show_findings(transfer_study.findings(results))
    elif results.kind == "compare":
        _show_comparison(results)
    elif results.kind == "tune":
        _show_tuning(results)
    else:
        _show_scores(results)
    for note in results.data.notes:
        if BARE_NUMBERS in note:
            say(note)
    if results.kind in ("train", "federation") and results.settings.get("test_only"):
        for name, scores in external.evaluations_in(RunFolder(folder)).by_name.items():
            if isinstance(scores, SurvivalResults):
                headline = f"c-index {c_index_of(scores).text(2)}"
            else:
                headline = f"AUC {estimate(scores, 'auc').text(2)}"
            say(f"External test at {external.described(name, scores)}: {headline}.")
    if isinstance(results, GridResults) and results.rows:
        print(f"Every run: {folder / RESULTS}")
    print(f"Report: {folder / REPORT}")


def show_pairing(stored: Stored, first: Path, second: Path) -> None:
    pairing = Pairing.model_validate(stored)
    say(f"\nFirst: {first}\nSecond: {second}")
    print(pairing_words.scope(pairing))
    show_table(pairing_words.table(pairing), digits=3)
    print("", *pairing.notes, f"{pairing_words.verdict(pairing)} {pairing_words.CAUTION}", sep="\n")


def _show_scores(results: OfOneModel) -> None:
    synthetic = " (synthetic images)" if results.data.synthetic else ""
    if results.leads_within_sites:
        say(f"\nAUC within sites: {headline_auc(results).text(2)}\n{why_within_sites(results)}")
    for finding in confounding(results):
        say(f"\n{finding}")
    print(f"\nTest scores, with 95% intervals{synthetic}")
    sites = (
        results.sites if 1 < len(results.sites) <= MOST_SITES and results.scores_each_site else {}
    )
    first, *further = target_report(results).terminal_tables(
        results, [*sites.items(), ("All", results)]
    )
    show_table(first)
    for table in further:
        print()
        show_table(table)
    if results.leads_within_sites:
        say("Unlike the headline, an AUC of all sites here compares one site with another too.")
    if doubts := reasons_for_doubt(results):
        say(doubts)
    if results.subtypes:
        say(next_steps.subtypes_finding(results))
    if results.has_noisy_scores or is_in_doubt(results):
        say(f"\n{verdict(results)}")
    if unscored := what_is_unscored(results):
        print(unscored)
    if results.units:
        say(scores_of_units(results.units))
    if results.marks:
        say(marks.finding(results.marks))
    if results.at_prevalence or _has_custom_operating_points(results):
        print()
        show_table(use.table(results), digits=3)
    if results.subgroups:
        print()
        show_table(subgroups.table(results))
        print("", *subgroups.findings(results), sep="\n")
        print("Each p is multiplied by the number of tests, up to 1 (Bonferroni's correction).")
    if results.kind != "evaluate":
        if results.seen:
            say(f"\n{folds.pooling_caveat(results)}\n{folds.drop(results)}")
        if joining.has_own_heads(results) or results.baselines:
            if own_heads := joining.own_heads(results):
                say(f"\n{joining.SHARED_MODEL} {own_heads}")
            if 0 < len((gains := joining.brief(results)).rows) <= MOST_SITES:
                print("\nEach site's AUC on its own test. A dash means that it lacks a class.")
                show_table(gains)
            if results.baselines:
                say(f"\n{joining.findings(results)}")
        if results.covariates:
            say(f"\n{covariates.finding(results, results.covariates)}")
        print(f"\n{what_was_kept(results)}")
        for note in results.withdrawals:
            say(note)
    if notice := privacy.notice(results):
        say(notice)
    if results.kind != "evaluate" and (steps := next_steps.next_steps(results)):
        say("\n".join(["\nWhat would most likely help next:", *(f"- {s}" for s in steps), ""]))


def _show_outcomes(results: OutcomesResults, folder: Path) -> None:
    say(f"\n{outcome_words.answer(results)}\n")
    show_table(outcome_tables.comparison(results))
    findings = *outcome_words.confounding(results), outcome_words.privacy_notice(results)
    for text in (outcome_words.meaning(), *filter(None, findings)):
        say(f"\n{text}")
    print(f"\n{outcome_words.own_reports(results, str(folder))}")


def _has_custom_operating_points(results: OfOneModel) -> bool:
    usual = OperatingSettings().model_dump(mode="json")
    return any(results.settings.get(name, value) != value for name, value in usual.items())


def _show_comparison(results: GridResults) -> None:
    if costs.series_in(results):
        say(f"\n{costs.finding(results)}")
        show_table(costs.table(results), digits=3)
    else:
        print(f"\n{grid_words.headline(results)}")
        show_table(grid_tables.verdicts(results))
    print("", *grid_words.cautions(results), sep="\n")


def _show_tuning(results: TuningResults) -> None:
    print()
    show_table(transfer_tables.optima(results))
    print("", *transfer_tables.findings(results), sep="\n")


def _show_findings(findings: Findings) -> None:
    print(f"\n{findings.headline}\n")
    show_table(findings.scores, digits=3)
    for claim, here, judgement in findings.claims.rows:
        print(f"\nThe study: {claim}\nHere: {here}\nVerdict: {judgement.lower()}.")
    print(f"\n{findings.on_the_two_scores}")


def _show_plan(plan: Plan) -> None:
    runs = plan.runs
    axes = list(dict.fromkeys(k for run in runs for k in run if k not in ("state", "seconds")))
    rows = [
        [
            *(str(run.get(name, "")) for name in axes),
            run["state"],
            duration(run["seconds"]) if run["seconds"] else "",
        ]
        for run in runs
    ]
    show_table(Table([*axes, "state", "time"], rows))
    to_run = sum(run["state"] == "to run" for run in runs)
    total = counted(len(runs), "step" if "work" in axes else "run")
    print(
        f"\n{to_run} of {total} to do, in about {duration(plan.seconds)} "
        "on this machine, or less where they stop early. Nothing was trained."
    )
