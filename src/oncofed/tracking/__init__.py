"""`--track`: logs a command's work to MLflow, with no image, file name or patient's ID."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import TypeVar, cast

from oncofed.base.errors import OncofedError, missing_extra
from oncofed.base.formats import Record
from oncofed.runs.folder import RunFolder
from oncofed.runs.results import OfOneStudy
from oncofed.runs.watching import watching
from oncofed.study.checking import checked
from oncofed.study.given import GivenSettings
from oncofed.study.settings import TrackingSettings

_Results = TypeVar("_Results", bound=Record)


def tracked(work: Callable[[], _Results], given: GivenSettings, folder: RunFolder) -> _Results:
    """Does the work, which writes `folder`, and logs it if that was asked for."""
    values = {"track": given.values.get("track", "none")}
    if checked(TrackingSettings, values, given.files).track == "none":
        return work()
    if not find_spec("mlflow"):
        raise missing_extra("--track mlflow", "mlflow")
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        raise OncofedError(
            "--track mlflow needs a store, and MLFLOW_TRACKING_URI names none. Set it to your "
            "server's address, or to sqlite:///mlflow.db for a file in this folder."
        )
    from oncofed.tracking.store import Tracker

    tracker = Tracker(folder)
    try:
        with watching(folder, tracker.log_rounds):
            results = work()
    except BaseException as error:
        tracker.abandon("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
        raise
    if getattr(results, "kind", None) != "plan":
        tracker.log_results(cast(OfOneStudy, results))
    return results
