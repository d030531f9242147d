"""Removes a site, and has the report of each model that it trained say so."""

from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.deploy.flare.register import Register, RegisteredStudy, still_holds
from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.results import read_run_results, write_results


def withdraw(home: CoordinatorFolder, site: str, report: Report) -> list[RegisteredStudy]:
    """Returns the studies whose models still hold the site's data."""
    home.remove(site)
    studies, note = Register(home).models_with(site), still_holds(site)
    for study in studies:
        run = RunFolder(Path(study.folder))
        try:
            results = read_run_results(run / files.METRICS)
            if note not in results.withdrawals:
                with run.locked():
                    run.outdate_report()
                    changes = {"withdrawals": [*results.withdrawals, note]}
                    write_results(run / files.METRICS, results.model_copy(update=changes))
                    run.draw(report)
        except OncofedError as error:
            log.warning(f"The report of {study.name} could not be brought up to date. {error}")
    return studies
