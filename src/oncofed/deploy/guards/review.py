"""The studies that a site has been proposed, and what its officer decided about each."""

import base64
import hashlib
import json
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.formats import Record
from oncofed.base.wording import did_you_mean
from oncofed.deploy.scope import Scope

Verdict = Literal["waiting", "approved", "declined", "superseded"]
PART_SENT = "  - "  # begins a description's line on something that leaves the site
_EXTENSION = "+"  # parts a run's name from the number of its proposal. No run's name holds one.


class OfficerDecision(Record):
    verdict: Verdict
    by: str
    time: str


class Proposal(Record):
    """What one run asked of the site. Only its verdict ever changes."""

    digest: str  # of the study
    description: str
    # Version 1 stored none. That is whole only under ε, where the digest holds all that is asked.
    scope: Scope | None
    roster: dict[str, str]  # the public keys of a masked study's sites
    verdict: Verdict = "waiting"
    decisions: list[OfficerDecision] = Field([])  # the oldest first

    @property
    def code(self) -> str:
        """A short code that is the same at two sites only if all that is asked and all keys are.

        It has 100 bits, so that a coordinator cannot search for two studies that share one.
        """
        scope = self.scope and self.scope.model_dump(mode="json", exclude_defaults=True)
        content = json.dumps([self.digest, scope, self.roster], sort_keys=True).encode()
        letters = base64.b32encode(hashlib.sha256(content).digest()).decode()
        return "-".join(textwrap.wrap(letters[:20], 5))

    @property
    def facts(self) -> list[tuple[str, str]]:
        """The description's lines as a title and a text each, without the parts that are sent."""
        lines = (line for line in self.description.splitlines() if not line.startswith(PART_SENT))
        return [(title, text.strip()) for title, _, text in (x.partition(":") for x in lines)]

    @property
    def parts_sent(self) -> list[str]:
        lines = self.description.splitlines()
        return [line.removeprefix(PART_SENT) for line in lines if line.startswith(PART_SENT)]


@dataclass(frozen=True)
class Proposals:
    """The proposals in a site's folder, one file each."""

    site_folder: Path

    def name_for(
        self,
        run: str,
        digest: str,
        scope: Scope,
        roster: Mapping[str, str],
        *,
        is_private: bool,
        new: Callable[[], Proposal],
    ) -> str:
        """Returns the name of the proposal that decides this request, and stores a new one if none.

        A name stands for one request alone, so that none can be swapped for another between being
        read and being approved. A run that asks for more gets a further name.
        """
        of_run = self._matching(run) | self._matching(f"{run}{_EXTENSION}*")
        if (first := of_run.get(run)) and (first.digest != digest or first.verdict == "declined"):
            return run
        alike = {name: p for name, p in of_run.items() if p.roster == roster or not p.scope}
        for name, proposal in alike.items():
            is_covered = proposal.scope.covers(scope) if proposal.scope else is_private
            if is_covered and proposal.verdict == "approved":
                return name
        for name, proposal in alike.items():
            if proposal.scope == scope or (is_private and not proposal.scope):
                return name
        name = f"{run}{_EXTENSION}{len(of_run) + 1}" if of_run else run
        self._write(name, new())
        return name

    def all(self) -> dict[str, Proposal]:
        """Returns every proposal by its name, the one that changed longest ago first."""
        return self._matching("*")

    def get(self, name: str) -> Proposal:
        stored = formats.HELD_STUDY.read(path := self._folder / f"{name}.json")
        try:
            return Proposal(**{key: stored[key] for key in stored.keys() - {"format_version"}})
        except ValidationError as error:
            raise formats.damaged(path) from error

    def known(self, name: str) -> Proposal:
        """Returns the proposal that a user has named."""
        if name not in (known := self.all()):
            hint = did_you_mean(name, known) or " `oncofed federation review` lists them."
            raise OncofedError(f'{self.site_folder} holds no study "{name}".{hint}')
        return known[name]

    def decide(self, name: str, verdict: Verdict, by: str) -> None:
        proposal = self.known(name)
        decision = OfficerDecision(
            verdict=verdict, by=by, time=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
        )
        changes = {"verdict": verdict, "decisions": [*proposal.decisions, decision]}
        self._write(name, proposal.model_copy(update=changes))

    def supersede(self, name: str) -> None:
        """Notes that the coordinator has proposed another study in the place of a waiting one."""
        if (proposal := self.all().get(name)) and proposal.verdict == "waiting":
            self._write(name, proposal.model_copy(update={"verdict": "superseded"}))

    def _matching(self, pattern: str) -> dict[str, Proposal]:
        paths = sorted(self._folder.glob(f"{pattern}.json"), key=lambda path: path.stat().st_mtime)
        return {path.stem: self.get(path.stem) for path in paths}

    def _write(self, name: str, proposal: Proposal) -> None:
        formats.HELD_STUDY.write(self._folder / f"{name}.json", proposal.model_dump(mode="json"))

    @property
    def _folder(self) -> Path:
        return self.site_folder / "studies"
