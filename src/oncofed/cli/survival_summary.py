"""Prints the tables that end a command on survival."""

from oncofed.base.progress import say
from oncofed.cli.tables import MOST_SITES, show_table
from oncofed.report.run import privacy
from oncofed.report.survival import words
from oncofed.report.survival.tables import tables_of
from oncofed.runs.results.survival import SurvivalResults


def show_survival(results: SurvivalResults) -> None:
    tables = tables_of(results)
    _paragraph(words.answer(results), words.verdict(results), words.why_within_sites(results))
    for finding in words.confounding(results):
        _paragraph(finding)
    print("\nTest scores, with 95% intervals")
    show_table(tables["scores"].without("Meaning"))
    names = ["sites"] * (1 < len(results.sites) <= MOST_SITES) + ["subgroups", "hazard-ratios"]
    for table in (tables[name] for name in names if tables[name].rows):
        print()
        show_table(table)
    _paragraph(words.ADJUSTED * bool(tables["hazard-ratios"].rows))
    _paragraph(words.risk_groups(results), words.calibration_caution(results))
    _paragraph(words.what_covariates_add(results))
    _paragraph(words.what_joining_gave(results))
    _paragraph(words.what_was_kept(results), *results.withdrawals, privacy.notice(results))


def _paragraph(*sentences: str) -> None:
    if text := " ".join(filter(None, sentences)):
        say(f"\n{text}")
