"""Removes a site, and has the report of each model that it trained say so.

Its certificate cannot be revoked. So its name stays barred, and it can return only under another.
"""

from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.deploy.enrolment import stored_header
from oncofed.deploy.flare.engine import only_one
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.deploy.flare.mail import MailLink
from oncofed.deploy.flare.register import Register, RegisteredStudy, still_holds
from oncofed.deploy.sharing import share_results
from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.results import read_trained, write_results


def withdraw(home: CoordinatorFolder, site: str, report: Report) -> list[RegisteredStudy]:
    """Returns the studies whose models still hold the site's data."""
    home.remove(site)
    studies, note = Register(home).models_with(site), still_holds(site)
    for study in studies:
        run = RunFolder(Path(study.folder))
        try:
            if not (header := stored_header(run)) or header.run != study.name:
                raise OncofedError(f"{run.path} no longer holds that study.")
            results = read_trained(run / files.METRICS)
            if note not in results.withdrawals:
                with run.locked():
                    run.outdate_report()
                    changes = {"withdrawals": [*results.withdrawals, note]}
                    write_results(run / files.METRICS, results.model_copy(update=changes))
                    run.draw(report)
            if home.status():
                with only_one(home.path, "train"):
                    share_results(run, MailLink(home))
            else:
                log.warning(f"To tell {study.name}'s other members, run this again while serving.")
        except OncofedError as error:
            log.warning(f"The report of {study.name} could not be brought up to date. {error}")
    return studies
