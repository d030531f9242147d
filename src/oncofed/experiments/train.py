"""One run, from DATA to a complete run folder."""

import logging
import shutil
from typing import Any

from oncofed.experiments.partition import partition, survey_for
from oncofed.experiments.run_folder import PICTURES, Report, RunFolder
from oncofed.study import Study

log = logging.getLogger(__name__)


def train(study: Study, folder: RunFolder, report: Report) -> dict[str, Any]:
    """Starts, resumes or extends the run, and returns its metrics."""
    folder.check(study)  # before reading any image
    dealt = partition(study, survey_for(study))
    fingerprint = dealt.fingerprint()
    with folder.locked():
        folder.check(study, fingerprint)
        metrics = folder.finished(study)
        if metrics is None:
            from oncofed.experiments.fit import fit  # imports torch, which a finished run skips

            for warning in dealt.warnings:
                log.warning(warning)
            metrics = fit(dealt, folder, fingerprint)
        else:
            log.info(f"{folder.path} is already finished.")
        if not folder.has_its_report(study):
            if not study.report_images:
                shutil.rmtree(folder / PICTURES, ignore_errors=True)
            report(folder)
    return metrics
