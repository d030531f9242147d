"""The run folder: its files' names, its lock, and the rules for using it again."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from oncofed.base import formats
from oncofed.base.errors import DamagedError, OncofedError
from oncofed.base.events import log
from oncofed.base.files import PARTIAL, write_text
from oncofed.base.locks import PATIENCE, is_held
from oncofed.data.sources.listing import RUN_MARK
from oncofed.models.settings import WITH_A_FINDER
from oncofed.runs.definition import (
    ELSEWHERE,
    WHEN_ABSENT,
    check_not_shortened,
    check_same_data,
    check_unchanged,
    definition_of,
)
from oncofed.runs.results import Trained, read_results, read_trained
from oncofed.runs.results.model import RunResults
from oncofed.study.file import read_study_file, to_toml
from oncofed.study.given import GivenSettings
from oncofed.study.schema import Study

STUDY, SPLITS, PREDICTIONS = "study.toml", "splits.csv", "predictions.csv"
METRICS, REPORT, MODEL_CARD = "metrics.json", "report.html", "model-card.md"
MODEL, LAST_MODEL, SITE_MODELS = "model.safetensors", "last-round.safetensors", "site-models"
CHECKPOINT, FIGURES, TABLES, PICTURES = "checkpoint", "figures", "tables", "pictures"
LAST_PREDICTIONS, RESULTS, RUNS = "last-round-predictions.csv", "results.csv", "runs"
TRIALS, SCHEMES, SEARCH, SCHEME_FILES = "trials.csv", "schemes.csv", "search", "schemes"
FOLDS, OTHER_PREDICTIONS, UNIT_PREDICTIONS = "folds", "other-predictions", "unit-predictions.csv"
EVALUATIONS, METHODS, CHECKLIST = "evaluations", "methods-paragraph.md", "tripod-ai.md"
OUTCOMES, GIVEN_TABLES = "outcomes", "given-tables"
PENDING = f"{CHECKPOINT}/delivery.json"  # at a real site, until its model is scored
STATE = "coordinator.safetensors"  # in a checkpoint folder
_DRAFT, _OUTDATED, _LOCK = ".draft", ".report-is-outdated", ".lock"
_OUTPUT_NAMES = [STUDY, SPLITS, PREDICTIONS, METRICS, REPORT, MODEL, LAST_MODEL, SITE_MODELS]
_OUTPUT_NAMES += [CHECKPOINT, FIGURES, TABLES, PICTURES, LAST_PREDICTIONS, RESULTS, TRIALS, SCHEMES]
_OUTPUT_NAMES += [OTHER_PREDICTIONS, UNIT_PREDICTIONS, MODEL_CARD, METHODS, CHECKLIST, OUTCOMES]


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run, as --out names it."""

    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The system frees the lock when its holder dies, even if killed."""
        lock = FileLock(self / _LOCK, timeout=PATIENCE)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise OncofedError(
                f"Another run is writing to {self.path}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise OncofedError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another --out."
            ) from error
        try:
            for leftover in [
                *self.path.glob(f".*{PARTIAL}"),
                *self.path.glob(f"{CHECKPOINT}/**/.*{PARTIAL}"),
            ]:
                leftover.unlink()
            shutil.rmtree(self.draft.path, ignore_errors=True)
            yield
        finally:
            lock.release()

    @property
    def is_in_use(self) -> bool:
        return is_held(self / _LOCK)

    def mark(self, kind: str) -> dict[str, Any] | None:
        """Returns the folder's mark. Refuses a folder in which our files would replace others."""
        if self.path.is_file():
            raise OncofedError(f"--out {self.path} is a file. Give a folder.")
        if not (self / RUN_MARK).exists():
            if taken := [name for name in _OUTPUT_NAMES if (self / name).exists()]:
                raise OncofedError(
                    f"{self.path} already holds a {taken[0]} that would be replaced. "
                    "Choose another --out."
                )
            return None
        mark = formats.RUN_MARK.read(self / RUN_MARK)
        if mark.get("kind") != kind:
            raise OncofedError(f"{self.path} holds the output of another command. {ELSEWHERE}")
        return mark

    def set_mark(self, kind: str, **values: Any) -> None:
        formats.RUN_MARK.write(self / RUN_MARK, {"kind": kind, **values})

    def check(self, study: Study, fingerprint: str | None = None, kind: str = "train") -> None:
        """Refuses a study, or data, other than what the work in this folder was done with."""
        mark = self.mark(kind)
        if mark is None or not self._has_work():
            return
        if not {"definition", "data"} <= mark.keys():
            raise formats.damaged(self / RUN_MARK)
        definitions = mark["definition"], definition_of(study)
        check_unchanged(self.path, *definitions, study.method, may_wait_longer=kind == "train")
        if fingerprint is not None:
            check_same_data(self.path, mark["data"], fingerprint)
        if (self / METRICS).exists() and isinstance(
            done := read_results(self / METRICS), RunResults
        ):
            check_not_shortened(self.path, done.last_round.round, study)

    def definition(self, kind: str) -> dict[str, Any] | None:
        """Returns the settings that the work in this folder was done with, if it holds any."""
        mark = self.mark(kind) or {}
        return (
            WHEN_ABSENT | mark["definition"] if self._has_work() and "definition" in mark else None
        )

    def with_proposed_recipe(self, given: GivenSettings) -> GivenSettings:
        """Keeps the recipe of a real study that its sites know of, even before it has any work.

        Under another recipe it would be a new study, for which they would be charged again.
        """
        places = (f"{place}{CHECKPOINT}" for place in ("", f"{OUTCOMES}/*/"))
        patterns = (f"{place}/{name}" for place in places for name in ("name.json", "enrolment.*"))
        definition = (self.mark("federation") or {}).get("definition")
        if not (definition and any(any(self.path.glob(pattern)) for pattern in patterns)):
            return given
        return GivenSettings({"recipe": definition["recipe"]} | given.values, given.files)

    def first_definition(self) -> dict[str, Any] | None:
        """Returns the settings of the work here, or else of a fold's or a grid's run in it."""
        for path in self.path.rglob(RUN_MARK) if (self / RUN_MARK).is_file() else ():
            if RunFolder(path.parent)._has_work():
                with suppress(OncofedError, KeyError):  # `check` explains a damaged mark
                    return WHEN_ABSENT | formats.RUN_MARK.read(path)["definition"]
        return None

    def _has_work(self) -> bool:
        patterns = METRICS, f"{CHECKPOINT}/coordinator.*"
        places = (f"{place}{pattern}" for place in ("", f"{OUTCOMES}/*/") for pattern in patterns)
        return any(any(self.path.glob(place)) for place in places)

    @property
    def has_several_outcomes(self) -> bool:
        return (self / OUTCOMES).is_dir() and not self._has(MODEL)

    def refuse_several_outcomes(self) -> None:
        if self.has_several_outcomes:
            example = min((self / OUTCOMES).iterdir(), default=self / OUTCOMES / "COLUMN")
            raise OncofedError(
                f"{self.path} holds several outcomes. Give the folder of one, such as {example}."
            )

    def arithmetic(self) -> str | None:
        """Returns the arithmetic of the work in this folder, so that the rest can use it too."""
        return (self.mark("train") or {}).get("arithmetic") if self._has_work() else None

    def begin(self, study: Study, fingerprint: str, kind: str = "train", **values: Any) -> None:
        self.set_mark(kind, definition=definition_of(study), data=fingerprint, **values)
        write_text(self / STUDY, to_toml(study))

    def has_its_report(self, study: Study) -> bool:
        is_current = self._is_whole(REPORT, b"</html>") and not self._has(_OUTDATED)
        return is_current and (study.report_images or not self._has(PICTURES))

    def finished(self, study: Study) -> Trained | None:
        """Returns the results, if they already answer all that the study asks."""
        if not (self._has(METRICS, MODEL) and self._is_whole(STUDY)):
            return None
        results = read_trained(self / METRICS)
        if results.not_reached or _lacks_something(results, study):
            return None
        if results.kind == "train" and not (self._is_whole(PREDICTIONS) and self._is_whole(SPLITS)):
            return None
        if not isinstance(results, RunResults):
            return results if self._has_whole_models(results) else None
        has_stalled = results.stopped_early and results.settings["patience"] == study.patience
        has_rounds = has_stalled or results.last_round.round == study.rounds
        # A study file with more rounds is of an extension that was interrupted.
        rounds = read_study_file(self / STUDY).get("rounds", 0)  # ε implies 0, which is left out
        was_extended = rounds != results.settings["rounds"]
        is_finished = has_rounds and not was_extended and self._has_whole_models(results)
        return results if is_finished else None

    def _has_whole_models(self, results: Trained) -> bool:
        """Says whether no model is damaged. Refuses the folder if no checkpoint can mend one."""
        from oncofed.base.tensor_file import check_tensors  # which imports numpy

        can_mend = self._has(f"{CHECKPOINT}/{STATE}")
        cure = f"Its checkpoint is gone: restore the file, or delete {MODEL} to train again."
        try:
            for name in filter(self._has, results.models):
                check_tensors(self / name, "Writing it again." if can_mend else cure)
        except DamagedError as error:
            if not can_mend:
                raise
            log.warning(error)
            return False
        return True

    @property
    def draft(self) -> "RunFolder":
        """Where new results are written, so that finished ones stay until those are whole."""
        return RunFolder(self / _DRAFT)

    def adopt_draft(self) -> None:
        """Moves the draft into place. metrics.json goes first and comes back last."""
        self.outdate_report()
        for stale in (METRICS, LAST_MODEL, LAST_PREDICTIONS, UNIT_PREDICTIONS):
            (self / stale).unlink(missing_ok=True)
        for stale in (PICTURES, OTHER_PREDICTIONS, SITE_MODELS):
            shutil.rmtree(self / stale, ignore_errors=True)
        for path in sorted(self.draft.path.iterdir(), key=lambda path: path.name == METRICS):
            path.replace(self / path.name)
        self.draft.path.rmdir()

    def outdate_report(self) -> None:
        """Notes that the report is of earlier results. It stays until a new one replaces it."""
        (self / _OUTDATED).touch()

    def draw(self, report: "Report") -> None:
        """Draws the report. If none is drawn, as for a fold, an outdated one goes."""
        before = self._has(REPORT) and (self / REPORT).stat().st_mtime_ns
        report(self)
        if before and self._has(_OUTDATED) and (self / REPORT).stat().st_mtime_ns == before:
            (self / REPORT).unlink()
        (self / _OUTDATED).unlink(missing_ok=True)

    def _is_whole(self, name: str, ending: bytes = b"") -> bool:
        """Says whether a text is there, and not empty or partly zeroed. Edits are allowed."""
        text = (self / name).read_bytes().rstrip() if self._has(name) else b""
        return bool(text) and b"\0\0\0\0" not in text and text.endswith(ending)

    def _has(self, *names: str) -> bool:
        return all((self / name).exists() for name in names)


def _lacks_something(results: Trained, study: Study) -> bool:
    """Says whether the study asks for more that needs a model. Predictions alone give the rest."""
    if not isinstance(results, RunResults):
        lacks_baselines = study.baselines and not results.settings["baselines"]
        return lacks_baselines or not set(study.subgroup) <= set(results.settings["subgroup"])
    units = results.units and (tuple(results.units.columns), results.units.pooling)
    has_subgroups = results.subgroups and results.settings["subgroup"] == list(study.subgroup)
    return bool(
        (study.baselines and not results.baselines)
        or (study.personal_heads and not results.settings.get("personal_heads"))
        or (study.unit and units != (study.unit, study.unit_pooling))
        or (study.pooling in WITH_A_FINDER and units and units[1] != study.unit_pooling)
        or (study.subgroup and results.kind == "federation" and not has_subgroups)
        or (results.is_cross_validated and study.rounds != results.settings["rounds"])
        or (results.is_cross_validated and study.patience != results.settings["patience"])
    )


Report = Callable[[RunFolder], object]  # draws a folder's report


def no_report(_folder: RunFolder) -> None:
    """Draws nothing, since that can take longer than a fit. `oncofed report` draws it later."""
