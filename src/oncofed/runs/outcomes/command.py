"""Does one piece of work for each outcome, and gathers their results in one folder."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oncofed.base.events import each_message_once
from oncofed.base.files import safe_name
from oncofed.base.progress import announce
from oncofed.base.wording import printable
from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.results import write_results
from oncofed.runs.results.common import provenance
from oncofed.runs.results.model import OfOneModel
from oncofed.runs.results.outcomes import OutcomesResults
from oncofed.study.schema import Study

Work = Callable[[str, RunFolder], object]  # given a column and its folder, it returns the results


def train_each(
    study: Study,
    work: Work,
    folder: RunFolder,
    kind: str,
    report: Report,
    fingerprint: str = "",
    check: Work = lambda column, folder: None,
) -> OutcomesResults:
    """Starts, resumes or extends the run of each outcome.

    kind: the command. check: is done for every outcome before any is trained.
    """
    folder.check(study, kind=kind)
    with folder.locked(), each_message_once():
        folder.begin(study, fingerprint, kind)
        for column in study.label_columns:
            check(column, RunFolder(folder / _place_of(column)))
        settings = study.model_dump(mode="json")
        return for_each(study.label_columns, work, folder, report, settings=settings)


def for_each(
    columns: Sequence[str], work: Work, folder: RunFolder, report: Report, /, **fields: Any
) -> OutcomesResults:
    """Writes the folder's metrics.json and report. fields: further ones of the results."""
    from oncofed.runs.outcomes.discoveries import significance_of  # which is slow to import

    places, outcomes = {column: _place_of(column) for column in columns}, dict[str, OfOneModel]()
    with each_message_once():
        for number, (column, place) in enumerate(places.items(), start=1):
            announce(f"Outcome {number} of {len(places)}: {printable(column)}")
            results = work(column, RunFolder(folder / place))
            assert isinstance(results, OfOneModel)
            outcomes[column] = results
    largest = max(outcomes.values(), key=lambda one: one.data.images)
    gathered = OutcomesResults(
        **provenance(),
        kind="outcomes",
        outcomes=outcomes,
        significance=significance_of(outcomes),
        folders=places,
        data=largest.data,
        alarms=_merged({column: one.alarms for column, one in outcomes.items()}),
        warnings=_merged({column: one.warnings for column, one in outcomes.items()}),
        **{"settings": largest.settings | {"label_column": list(columns)}} | fields,
    )
    folder.outdate_report()
    write_results(folder / files.METRICS, gathered)
    folder.draw(report)
    return gathered


def _place_of(column: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z0-9][\w-]{0,59}", column, re.ASCII)
    return f"{files.OUTCOMES}/{column if is_plain else safe_name(column)}"


def _merged(by_column: Mapping[str, Sequence[str]]) -> list[str]:
    """Lists each message once, with the outcomes that have it, unless all do."""
    merged = []
    for text in dict.fromkeys(text for texts in by_column.values() for text in texts):
        columns = [printable(column) for column, texts in by_column.items() if text in texts]
        merged.append(text if len(columns) == len(by_column) else f"{', '.join(columns)}: {text}")
    return merged
