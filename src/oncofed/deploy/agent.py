"""The site's end of a real run: it turns each message into a reply, and logs both."""

import errno
import time
import traceback
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from oncofed.base.errors import DamagedError, DivergedError, RunFailedError
from oncofed.base.events import log
from oncofed.base.files import close_to_other_users
from oncofed.base.progress import announce
from oncofed.base.tensors import Tensors
from oncofed.deploy import messages
from oncofed.deploy.delivery import score_in_background
from oncofed.deploy.guards.gate import StudyGate
from oncofed.deploy.guards.masking import as_tensor
from oncofed.deploy.guards.pacing import wait_out
from oncofed.deploy.guards.policy import (
    has_a_policy,
    store_policy,
    stored_policy,
    with_stored_policy,
)
from oncofed.deploy.guards.private_gate import gate_for
from oncofed.deploy.joint_results import store_joint_results
from oncofed.deploy.own_encoder import own_bundle
from oncofed.deploy.private_site_run import site_run_for
from oncofed.deploy.settings import SiteSettings
from oncofed.deploy.site_logs import ERRORS, MESSAGES, note
from oncofed.deploy.site_run import SiteRun
from oncofed.deploy.site_study import study_at_site
from oncofed.deploy.weight_bundles import LACKING, BundleKind, BundleStore, WeightBundle
from oncofed.federation import queries
from oncofed.federation.failures import BY_POLICY, Code, RefusalError
from oncofed.federation.sparse import packed
from oncofed.privacy.identity import Keys
from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder

_FROZEN = "frozen-weights"


class Agent:
    """Answers a real site's messages. All its state is on disk, so a new one can take over."""

    def __init__(
        self, name: str, folder: Path, data: Path, settings: SiteSettings, report: Report
    ) -> None:
        self._name, self._folder, self._data, self._report = name, folder, data, report
        self._settings = with_stored_policy(folder, settings)
        self._gate: StudyGate | None = None  # of the latest study, as `_run` is
        self._run: SiteRun | None = None
        self._has_delivery = False  # the last message brought something that is still to be drawn
        self._held = ""  # what the last message asked, if the site holds that
        store_policy(folder, self._settings)
        close_to_other_users(folder)

    def answer(self, encoded: bytes) -> bytes:
        """Returns what `release` let out, or a code.

        An error's text may hold a patient, and so stays at the site.
        """
        if parts := messages.decode_batch(encoded):
            return messages.encode_batch(list(map(self._answer_one, parts)))
        return self._answer_one(encoded)

    def _answer_one(self, encoded: bytes) -> bytes:
        started, subject = time.perf_counter(), "unreadable message"
        reply: Tensors | Code
        self._has_delivery, is_exact = False, False
        try:
            message = messages.decode_query(encoded)
            subject = f"{message.header.run}  {type(message.query).__name__}"
            if message.query.round_number is not None:
                subject += f" round {message.query.round_number}"
            if message.header.fit:
                subject += f" of fold {message.header.fit}"
            reply = self._reply_to(message)
            is_approved = not isinstance(message.query, queries.Identify)
            is_exact = is_approved and message.header.study["epsilon"] is None
        except Exception as error:
            reply = _code_of(error)
            if reply not in LACKING.values():  # which is no fault, but a request
                cause = error.__cause__ or error if isinstance(error, RefusalError) else error
                outcome = "was refused" if reply in BY_POLICY else "failed"
                if reply != Code.HELD or subject != self._held:
                    log.warning(
                        f"{subject} {'is held' if reply == Code.HELD else outcome}: {cause}"
                    )
                if reply not in BY_POLICY:
                    note(self._folder / ERRORS, f"{subject}\n{traceback.format_exc()}")
        sent = messages.encode_reply(reply)
        if not is_exact:  # even a refusal's time could show that a model is still being scored
            wait_out(started)
        if self._has_delivery:
            score_in_background(self._name, self._folder, self._data, self._settings)
        line = (
            f"{subject}: received {len(encoded):,} bytes, sent {len(sent):,} bytes "
            f"({_contents(reply)}), in {time.perf_counter() - started:.2f} s"
        )
        if reply != Code.HELD or subject != self._held:  # a coordinator asks again and again
            announce(line)
        self._held = subject if reply == Code.HELD else ""
        # What cannot be logged is not sent.
        return sent if note(self._folder / MESSAGES, line) else messages.encode_reply(Code.DISK)

    def _reply_to(self, message: messages.QueryMessage) -> Tensors:
        if isinstance(message.query, queries.Identify):
            return Tensors({"key": as_tensor(bytes.fromhex(Keys(self._folder).public_key))})
        header = message.header.without_fit
        self._follow_the_policy()
        if self._gate is None or self._gate.header != header:
            self._gate = self._run = None
            study = study_at_site(header, self._data, self._settings)
            self._gate = gate_for(study)(self._name, self._folder, header, study, self._settings)
        return self._gate.answer(message, partial(self._computed, message, self._gate))

    def _follow_the_policy(self) -> None:
        """Takes up any change that the officer has stored, as a new start of the site would."""
        if not has_a_policy(self._folder):  # a lost file loosens nothing
            return
        settings = self._settings.model_copy(update=dict(stored_policy(self._folder)))
        if dict(settings) != dict(self._settings):
            self._settings, self._gate, self._run = settings, None, None

    def _computed(
        self, message: messages.QueryMessage, gate: StudyGate, query: queries.Query
    ) -> Tensors:
        header = message.header
        folder = RunFolder(self._folder / files.RUNS / header.run)
        if isinstance(query, queries.ShareResults):
            store_joint_results(folder, query.results, query.evaluations)
            self._has_delivery = True
            return Tensors()
        if self._run is None or self._run.has_other_files():
            self._run = None  # lets go of the last model first
            self._run = site_run_for(gate.study)(self._name, gate, folder, query, self._report)
            encoders = folder / files.CHECKPOINT / "encoders"
            self._bundle_store = BundleStore(
                {"frozen": self._folder / _FROZEN, "encoder": encoders}
            )
        if isinstance(query, queries.WithWeights):
            bundles = self._with_own_encoder(message, self._run)
            query = replace(
                query, weights=query.weights | self._bundle_store.of(header.fit).unpack(bundles)
            )
        if not isinstance(query, queries.Deliver):
            return self._run.answer(query, header)
        self._has_delivery = self._run.receive(query, header)
        self._gate = self._run = None
        self._bundle_store.clear()
        torch.cuda.empty_cache()
        return Tensors()

    def _with_own_encoder(
        self, message: messages.QueryMessage, run: SiteRun
    ) -> Mapping[BundleKind, WeightBundle]:
        frozen, blueprint = message.bundles.get("frozen"), message.header.blueprint
        folders = () if run.has_bags else self._settings.encoder
        if not (frozen and blueprint and folders) or self._bundle_store.find(
            "frozen", frozen.digest
        ):
            return message.bundles
        return {
            **message.bundles,
            "frozen": own_bundle(folders, run.study, blueprint, frozen.digest),
        }


def _contents(reply: Tensors | Code) -> str:
    """Lists a reply's parts, by the names that docs/messages.md explains."""
    if isinstance(reply, Code):
        return f"code {reply}"
    return ", ".join(sorted({name.partition("/")[0] for name in packed(reply)})) or "nothing"


def _code_of(error: Exception) -> Code:
    match error:
        case RefusalError():
            return error.code
        case DivergedError():
            return Code.NOT_FINITE
        case RunFailedError() | MemoryError():
            return Code.OUT_OF_MEMORY
        case DamagedError():
            return Code.STATE_LOST
    is_full = getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    return Code.DISK if is_full else Code.FAILED
