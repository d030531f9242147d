"""Scores a private study's model at the site, after the site has replied that it has it.

A model can be made to fail, or to run slowly, on one chosen patient. So the site only stores it
before replying. Another process then scores it, and no later reply waits for that.
"""

import subprocess
import sys
from pathlib import Path

import psutil
from filelock import FileLock

from oncofed.base import formats
from oncofed.base.events import log
from oncofed.base.process import log_to_stderr, set_up_process
from oncofed.deploy.joint_results import draw_joint_reports, undrawn_at
from oncofed.deploy.settings import SiteSettings
from oncofed.runs import folder as files
from oncofed.runs.folder import PENDING, Report, RunFolder


def _pending_at(site_folder: Path) -> list[Path]:
    return sorted(site_folder.glob(f"{files.RUNS}/*/{PENDING}"))


def score_in_background(name: str, folder: Path, data: Path, settings: SiteSettings) -> None:
    """Starts a process that scores any pending models, and does not wait for it."""
    if _pending_at(folder) or undrawn_at(folder):
        arguments = name, folder, data, settings.model_dump_json(exclude_unset=True)
        command = [sys.executable, "-P", "-m", __spec__.name, *map(str, arguments)]
        subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)


def score_pending(
    name: str, folder: Path, data: Path, settings: SiteSettings, report: Report
) -> None:
    """Writes the site's own report, and any personal model, for each pending model.

    It also draws any joint report that has come.
    """
    with FileLock(folder / ".scoring.lock"):
        for path in _pending_at(folder):
            run, delivery = RunFolder(path.parents[1]), formats.DELIVERY.read(path)
            try:
                _score(name, folder, data, settings, report, run, delivery)
            except Exception as error:  # whatever a coordinator's model may cause
                log.warning(
                    f"The model in {run.path} could not be scored: {error.__cause__ or error}"
                )
            if formats.DELIVERY.read(path) == delivery:  # or more has been asked for meanwhile
                path.unlink()
        draw_joint_reports(folder, report)


def _score(
    name: str,
    folder: Path,
    data: Path,
    settings: SiteSettings,
    report: Report,
    run: RunFolder,
    delivery: formats.Stored,
) -> None:
    # These import torch, which `join` does without until its first query.
    from oncofed.deploy.guards.private_gate import PrivateGate
    from oncofed.deploy.messages import RunHeader
    from oncofed.deploy.private_site_run import PrivateSiteRun
    from oncofed.deploy.site_study import study_at_site
    from oncofed.federation import queries
    from oncofed.models.file import read_model
    from oncofed.models.names import weights_of

    header = RunHeader(**delivery["heading"])
    gate = PrivateGate(name, folder, header, study_at_site(header, data, settings), settings)
    model, metadata = read_model(run / files.MODEL)
    query = queries.Deliver(weights_of(model), {}, metadata, delivery["personal_heads"])
    PrivateSiteRun(name, gate, run, query, report).answer(query, header)


if __name__ == "__main__":
    from oncofed.report import draw_report

    # At the lowest priority, so that it does not slow the site's replies.
    psutil.Process().nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 19))
    set_up_process()
    log_to_stderr()
    site, site_folder, site_data, as_json = sys.argv[1:]
    site_settings = SiteSettings.model_validate_json(as_json)
    score_pending(site, Path(site_folder), Path(site_data), site_settings, draw_report)
