"""The run folder: its files' names, its lock, and the rules for using it again."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from oncofed.algorithms.settings import matters_to
from oncofed.data.listing import RUN_MARK
from oncofed.errors import OncofedError
from oncofed.files import PARTIAL, digest_of, write_json, write_text
from oncofed.seeds import derive
from oncofed.study import EXECUTING, EXTENDING, Study
from oncofed.study_file import load_study, to_toml

FORMAT_VERSION = 1
STUDY, SPLITS, PREDICTIONS = "study.toml", "splits.csv", "predictions.csv"
METRICS, REPORT, MODEL_CARD = "metrics.json", "report.html", "model-card.md"
MODEL, LAST_MODEL, SITE_MODELS = "model.safetensors", "last-round.safetensors", "site-models"
CHECKPOINT, FIGURES, TABLES, PICTURES = "checkpoint", "figures", "tables", "pictures"
LAST_PREDICTIONS, RESULTS, RUNS = "last-round-predictions.csv", "results.csv", "runs"
TRIALS, SCHEMES, SEARCH, SCHEME_FILES = "trials.csv", "schemes.csv", "search", "schemes"
_OURS = [STUDY, SPLITS, PREDICTIONS, METRICS, REPORT, MODEL, LAST_MODEL, SITE_MODELS]
_OURS += [
    CHECKPOINT,
    FIGURES,
    TABLES,
    PICTURES,
    LAST_PREDICTIONS,
    RESULTS,
    TRIALS,
    SCHEMES,
    MODEL_CARD,
]
_ELSEWHERE = "Choose another --out, or delete that folder."


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its holder dies, so a killed run leaves none behind."""
        lock = FileLock(self / ".lock", timeout=0)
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
            yield
        finally:
            lock.release()

    def mark(self, kind: str) -> dict[str, Any] | None:
        """What the folder says of itself. Refuses one where our files would replace others."""
        if self.path.is_file():
            raise OncofedError(f"--out {self.path} is a file. Give a folder.")
        if not (self / RUN_MARK).exists():
            if taken := [name for name in _OURS if (self / name).exists()]:
                raise OncofedError(
                    f"{self.path} already holds a {taken[0]} that would be replaced. "
                    "Choose another --out."
                )
            return None
        mark = read_json(self / RUN_MARK)
        if mark.get("kind") != kind:
            raise OncofedError(f"{self.path} holds the output of another command. {_ELSEWHERE}")
        return mark

    def set_mark(self, kind: str, **facts: Any) -> None:
        write_json(self / RUN_MARK, {"format_version": FORMAT_VERSION, "kind": kind, **facts})

    def check(self, study: Study, fingerprint: str | None = None, kind: str = "train") -> None:
        """Refuses a study, or data, other than what the work in this folder was done with."""
        mark = self.mark(kind)
        if mark is None or not self._has_work():
            return
        self.check_unchanged(mark, definition(study), fingerprint)
        if (self / METRICS).exists():
            done = read_json(self / METRICS)
            check_not_shortened(self.path, done["last_round"]["round"], study)

    def check_unchanged(
        self, mark: dict[str, Any], now: dict[str, Any], fingerprint: str | None
    ) -> None:
        before = mark["definition"]
        read = [name for name in before if matters_to(before["method"], name)]
        if changed := [name for name in read if before[name] != now.get(name)]:
            changes = ", ".join(
                f"{name} = {before[name]} (now {now.get(name)})" for name in changed[:4]
            )
            raise OncofedError(f"{self.path} holds a run with {changes}. {_ELSEWHERE}")
        if fingerprint not in (None, mark["data"]):
            raise OncofedError(
                f"{self.path} holds a run on other data: images, labels, patients or sites have "
                f"changed since. {_ELSEWHERE}"
            )

    def _has_work(self) -> bool:
        return (self / METRICS).exists() or any(self.path.glob(f"{CHECKPOINT}/coordinator.*"))

    def arithmetic(self) -> str | None:
        """What the work in this folder was done in, so that the rest can be too."""
        return (self.mark("train") or {}).get("arithmetic") if self._has_work() else None

    def begin(self, study: Study, fingerprint: str, kind: str = "train", **facts: Any) -> None:
        self.set_mark(kind, definition=definition(study), data=fingerprint, **facts)
        write_text(self / STUDY, to_toml(study))

    def has_its_report(self, study: Study) -> bool:
        return (self / REPORT).exists() and (study.report_images or not (self / PICTURES).exists())

    def finished(self, study: Study) -> dict[str, Any] | None:
        """The metrics, if they already answer all that the study asks."""
        if not all((self / name).exists() for name in (METRICS, MODEL)):
            return None
        metrics = read_json(self / METRICS)
        if metrics["kind"] == "train" and not all(
            (self / n).exists() for n in (PREDICTIONS, SPLITS)
        ):
            return None
        has_rounds = metrics["stopped_early"] or metrics["last_round"]["round"] == study.rounds
        # Any later checkpoint is of an extension that was interrupted.
        begun = load_study(self / STUDY, {}).rounds if (self / STUDY).exists() else None
        has_rounds &= begun == metrics["settings"]["rounds"]
        return metrics if has_rounds and (metrics["baselines"] or not study.baselines) else None


Report = Callable[[RunFolder], object]  # draws a folder's report


def check_not_shortened(path: Path, rounds_done: int, study: Study) -> None:
    if study.rounds < rounds_done:
        raise OncofedError(
            f"{path} already holds {rounds_done} rounds, more than --rounds {study.rounds}. "
            + _ELSEWHERE
        )


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
        is_newer = value["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise OncofedError(
            f"{path} is damaged, or is not oncofed's. Restore it, or train into a new --out."
        ) from error
    if is_newer:
        raise OncofedError(f"{path} was written by a newer oncofed. Upgrade to open it.")
    return value


def definition(study: Study) -> dict[str, Any]:
    """The settings that make it this run and no other. Files count by content, not by place."""
    values = study.model_dump(mode="json", exclude={"data", *EXTENDING, *EXECUTING})
    own = values.pop("custom_scenarios").get(study.scenario, {})
    values["scenario's sites"] = f"{derive(0, json.dumps(own.get('sites', []))):x}"[:8]
    if study.weights not in ("imagenet", "none"):
        if not Path(study.weights).is_file():
            raise OncofedError(
                f'--weights "{study.weights}" is not a file. Give imagenet, none, or a '
                ".safetensors file."
            )
        values["weights"] = f"file {digest_of(Path(study.weights))[:16]}"
    return values | {key: sorted(values[key]) for key in ("positive", "negative", "exclude")}
