"""The site's side of a real run. It turns each message into a reply, and lets nothing else out."""

import errno
import logging
import time
import traceback
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oncofed.algorithms.choose import choose_method
from oncofed.data.account import account_of, survey_warnings
from oncofed.data.appearance import MEASURES, appearance_of
from oncofed.data.cache import Cache
from oncofed.data.split import split
from oncofed.deploy import messages
from oncofed.deploy.conduct import TALLIES
from oncofed.deploy.messages import RefusalError
from oncofed.deploy.settings import SiteSettings
from oncofed.errors import DivergedError, OncofedError, RunFailedError
from oncofed.experiments import run_folder as files
from oncofed.experiments.evaluate import write_evaluation
from oncofed.experiments.model import LoadedModel
from oncofed.experiments.partition import Partition, survey_for
from oncofed.experiments.simulate import learner_for
from oncofed.federation import tasks
from oncofed.federation.checkpoint import DAMAGED
from oncofed.federation.site import Site
from oncofed.federation.withholding import is_disclosed
from oncofed.files import write_json
from oncofed.metrics import sums
from oncofed.models.file import Metadata, write_model
from oncofed.progress import announce, unwatched
from oncofed.seeds import derive
from oncofed.study import Evaluation, Study, checked
from oncofed.tensors import Tensors
from oncofed.training.hardware import using
from oncofed.training.inference import predict_images
from oncofed.training.probes import check_memory

MESSAGES, ERRORS = "messages.log", "errors.log"
log = logging.getLogger(__name__)


class Agent:
    """All that must outlast it is on disk, so a new one can answer any message."""

    def __init__(
        self, name: str, folder: Path, data: Path, settings: SiteSettings, report: files.Report
    ) -> None:
        self._name, self._folder, self._data = name, folder, data
        self._settings, self._report = settings, report
        self._run: tuple[object, _Run] | None = None

    def answer(self, message: bytes) -> bytes:
        started, what, code = time.perf_counter(), "unreadable message", None
        try:
            task, heading = messages.decode_task(message)
            what = (
                f"{heading.run}  {heading.kind}"
                + f" round {getattr(task, 'round', 0)}" * hasattr(task, "round")
            )
            reply = messages.encode_reply(self._run_of(heading, task).answer(task))
            if isinstance(task, messages.Deliver):
                self._run = None
                torch.cuda.empty_cache()
        except Exception as error:  # its text may hold a path or a patient, so it stays here
            reply = messages.encode_reply(Tensors(), code := _code_of(error))
            cause = error.__cause__ or error if isinstance(error, RefusalError) else error
            log.warning(f"{what} failed: {cause}")
            self._note(ERRORS, f"{what}\n{traceback.format_exc()}")
        line = f"{what}: received {len(message):,} bytes, sent {len(reply):,} bytes"
        line += f" (error code {code})" * bool(code) + f", in {time.perf_counter() - started:.2f} s"
        announce(line)
        # What cannot be logged is not sent.
        return reply if self._note(MESSAGES, line) else messages.encode_reply(Tensors(), "disk")

    def _note(self, name: str, text: str) -> bool:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with (self._folder / name).open("a", encoding="utf-8", errors="replace") as file:
                file.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC  {text}\n")
        except OSError:
            return False
        return True

    def _run_of(self, heading: messages.Heading, task: messages.Task) -> "_Run":
        key = heading.run, heading.study
        if self._run is None or self._run[0] != key:
            self._run = None  # lets go of the last model first
            own = self._settings.model_dump() | {"data": self._data, "weights": "none"}
            try:
                study = checked(Study, heading.study | own)
            except OncofedError as error:
                raise RefusalError("bad-message") from error
            minimum = max(study.min_class_images, int(heading.study["min_class_images"]))
            study = study.model_copy(update={"min_class_images": minimum})
            folder = files.RunFolder(self._folder / files.RUNS / heading.run)
            ahead = task.ahead.tolist() if isinstance(task, messages.Enrol) else None
            self._run = key, _Run(self._name, study, folder, ahead, self._report)
        return self._run[1]


def _code_of(error: Exception) -> str:
    if isinstance(error, RefusalError):
        return error.args[0]
    if isinstance(error, DivergedError):
        return "not-finite"
    if isinstance(error, RunFailedError | MemoryError):
        return "out-of-memory"
    if DAMAGED in str(error):
        return "state-lost"
    is_full = getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    return "disk" if is_full else "failed"


class _Run:
    """This site's part in one run."""

    def __init__(
        self,
        name: str,
        study: Study,
        folder: files.RunFolder,
        ahead: list[list[float]] | None,
        report: files.Report,
    ) -> None:
        self._name, self._study, self._folder, self._report = name, study, folder, report
        record = folder / files.CHECKPOINT / "site.json"
        if ahead is None and not record.exists():
            raise RefusalError("state-lost")
        stored: dict[str, Any] = files.read_json(record) if record.exists() else {"ahead": ahead}
        self._ahead = np.array(stored["ahead"], float)
        self._dealt = dealt = self._partition()
        identity = [dealt.fingerprint(), study.min_class_images]
        if stored.get("identity", identity) != identity:
            raise RefusalError("data-changed")
        training, validation = (dealt.examples([name], part) for part in ("train", "validation"))
        with using(study) as device:
            learner = learner_for(study, device, dealt.cache, stored.get("arithmetic"))
            check_memory(learner, *study.width_and_height, min(study.batch_size, len(training)))
        facts = {"format_version": files.FORMAT_VERSION, "identity": identity}
        write_json(record, stored | facts | {"arithmetic": learner.arithmetic})
        method, place = choose_method(study, study.lr), folder / files.CHECKPOINT
        self._site = Site(
            name, training, validation, learner, method, place, study.seed, study.min_class_images
        )

    def _partition(self) -> Partition:
        study = self._study
        try:
            found = survey_for(study)
        except OncofedError as error:
            raise RefusalError("data") from error
        images = [replace(image, site=self._name) for image in found.images]
        images, warnings = split(images, study, study.seed, self._ahead)
        account, warnings = account_of(found, study.find_copies), survey_warnings(found) + warnings
        return Partition({self._name: images}, {}, account, warnings, Cache(), study, [])

    def answer(self, task: messages.Task) -> Tensors:
        match task:
            case messages.Enrol():
                return self._enrolment()
            case messages.Deliver():
                self._keep(task)
                return Tensors()
            case messages.Test() if task.edges.numel() > sums.MOST_EDGES:
                raise RefusalError("bad-message")
            case tasks.Train() | tasks.MeasureStatistics() if (
                len(self._site.training) < self._site.minimum
            ):
                raise RefusalError("bad-message")
        with using(self._study):
            return self._test(task) if isinstance(task, messages.Test) else self._site.answer(task)

    def _enrolment(self) -> Tensors:
        counts = [list(held.values()) for held in self._dealt.counts(self._name).values()]
        training, appearance = self._site.training, np.zeros((2, MEASURES))
        if len(training) >= max(1, self._site.minimum):
            appearance = np.array(appearance_of(training))
        return Tensors(
            {
                "appearance": torch.from_numpy(appearance),
                "counts": torch.tensor(counts),
                "ahead": torch.from_numpy(self._ahead),
                "minimum": torch.tensor(self._study.min_class_images),
                "tallies": torch.tensor([int(self._dealt.account[name]) for name in TALLIES]),
            }
        )

    def _test(self, task: messages.Test) -> Tensors:
        site, examples = self._site, self._dealt.examples([self._name], "test")
        site.learner.load(site.own_model(task.weights, task.accepted))
        found = predict_images(site.learner.model, task.decision, examples, unwatched)
        found = found.only(is_disclosed(found.labels, site.minimum))
        added = sums.add_up(found, task.edges.numpy(), derive(site.seed, examples.identity))
        return Tensors({name: torch.from_numpy(array) for name, array in added.items()})

    def _keep(self, task: messages.Deliver) -> None:
        folder, dealt, site = self._folder, self._dealt, self._site
        own = {"class_names": dealt.account["class_names"]}
        own |= {"role": f"for {self._name} only"} if site.learner.roles.local else {}
        metadata = Metadata.model_validate(task.metadata | own)
        if (metadata.architecture.model, metadata.preprocessing.preparation) != (
            self._study.model,
            self._study.preparation,
        ):
            raise RefusalError("bad-message")
        folder.set_mark("evaluate", seen=dealt.seen)
        write_model(folder / files.MODEL, site.own_model(task.weights, task.accepted), metadata)
        dealt.write_splits(folder / files.SPLITS)
        if tested := [image for image in dealt.images if image.split == "test"]:
            loaded = LoadedModel(
                folder / files.MODEL,
                checked(Evaluation, self._study.model_dump(include=set(Evaluation.model_fields))),
            )
            write_evaluation(
                loaded, tested, dealt.account, dealt.warnings, [], folder, self._report
            )
        announce(f"The model and this site's own report are in {folder.path}.")
