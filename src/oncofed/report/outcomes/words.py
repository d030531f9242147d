"""What the report and the terminal say of several outcomes."""

from pathlib import PurePath

from oncofed.base.wording import listed
from oncofed.report.outcomes.tables import ranked, title_of
from oncofed.report.run import privacy, words
from oncofed.runs.results.outcomes import FALSE_DISCOVERY_RATE, OutcomesResults

_RATE = f"{FALSE_DISCOVERY_RATE:.0%}"


def answer(results: OutcomesResults) -> str:
    found = [column for column, _ in ranked(results) if results.significance[column].is_found]
    among = f"of the {len(results.outcomes)} outcomes"
    if not found:
        return f"None {among} is shown to be predicted better than chance."
    verb = "is" if len(found) == 1 else "are"
    return f"{len(found)} {among} {verb} predicted better than chance: {listed(found)}."


def meaning() -> str:
    return (
        "Among many outcomes, some will look predictable by luck. So each has a q, which is its "
        "p-value corrected for the number of outcomes. An outcome is called better than chance "
        f"only if its q is at most {FALSE_DISCOVERY_RATE:g}. No more than {_RATE} of those are "
        "then expected to be luck. That share is the false discovery rate."
    )


def confounding(results: OutcomesResults) -> list[str]:
    return [
        f"{title_of(column, one)}: {finding}"
        for column, one in ranked(results)
        for finding in words.confounding(one)[:1]
    ]


def privacy_notice(results: OutcomesResults) -> str:
    notice = privacy.notice(results.first)
    return notice and f"The outcomes share one privacy budget. {notice}"


def own_reports(results: OutcomesResults, folder: str = "") -> str:
    place = PurePath(folder, next(iter(results.folders.values())))
    where = "" if folder else " in this folder"
    return f"For one outcome's full report, run{where}: oncofed report {place}"


def method(results: OutcomesResults) -> str:
    over_folds = (
        " That error was multiplied by √2, since each fold's patients trained the other models."
    )
    return (
        "Each outcome had a model of its own, and used the patients for whom it was known. Its AUC "
        "was taken on pairs from one site wherever knowing the site alone predicted the outcome. "
        "It was tested against 0.5 by a normal approximation. The standard error was the larger "
        "of Mann and Whitney's and that of the AUC's own interval."
        f"{over_folds * results.first.is_cross_validated} The one-sided p-values were doubled, and "
        f"the false discovery rate over all {len(results.outcomes)} outcomes was held to {_RATE} "
        "by the procedure of Benjamini and Hochberg."
    )
