"""A site's durable record of one protected run, by which it computes each release only once.

A second draw of noise would spend privacy again, and one secure-aggregation mask on two values
would show their difference. So a repeated question gets the stored answer, and a changed one none.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oncofed.base import formats
from oncofed.base.files import safe_name
from oncofed.base.tensor_file import read_tensors, write_tensors
from oncofed.base.tensors import Tensors
from oncofed.federation.failures import Code, RefusalError

MOST_TRIES = 10


@dataclass(frozen=True)
class Release:
    """Identifies one reply. The site chooses its name, and the coordinator cannot."""

    name: str
    question: str  # a digest of all that was asked
    family: str = ""  # releases that could be subtracted, and so must be sums over the same sites
    round: int = 0  # of training, if it is an update
    is_lasting: bool = False  # it may be asked for again after later rounds
    fit: str = ""  # the fold that it is of, which has rounds of its own


class Journal:
    """Stores each reply of one run, with a digest of the question that it answered."""

    def __init__(self, folder: Path, run: str) -> None:
        """Opens or begins the journal. run: a digest of the study, which may not change."""
        self._folder, self._path = folder, folder / "record.json"
        if self._path.exists():
            self.record: dict[str, Any] = formats.JOURNAL.read(self._path)
        else:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.record = {
                "run": run,
                "round": 0,  # the latest that was answered
                "releases": {},  # the question that each answered
                "attempts": {},  # each release's latest try at a masked sum
                "sets": {},  # the sites that each family of sums is over
                "key": secrets.token_hex(32),  # private, for this run's masks
                "charge": secrets.token_hex(32),  # names this run in the ledger
                "shares_noise": False,
                "tries": {},  # how often each release has been computed
            }
            formats.JOURNAL.write(self._path, self.record)
        if self.record["run"] != run:
            raise RefusalError(Code.ANSWERED)

    def note(self, **changes: Any) -> None:
        """Changes the record on disk first, so that a crash or a full disk can forget nothing."""
        formats.JOURNAL.write(self._path, self.record | changes)
        self.record |= changes

    def reply(self, release: Release, compute: Callable[[], Tensors]) -> Tensors:
        """Returns the stored reply, or computes and stores one. Refuses a changed question."""
        path, latest = self._file(release), f"round of {release.fit}" if release.fit else "round"
        if release.name in self.record["releases"]:
            if self.record["releases"][release.name] != release.question or not path.exists():
                raise RefusalError(Code.ANSWERED)
            return read_tensors(path, "The run cannot go on.")[0]
        reply = compute()
        if release.round > self.record.get(latest, 0):
            self._discard(f"{release.fit or '.'}/passing-*")
        write_tensors(path, reply)
        self.note(
            releases=self.record["releases"] | {release.name: release.question},
            **{latest: max(release.round, self.record.get(latest, 0))},
        )
        return reply

    def count_try(self, release: Release) -> None:
        """Allows only a few failed tries at a release, or its errors could be polled for free."""
        tries = self.record["tries"].get(release.name, 0) + 1
        if tries > MOST_TRIES:
            raise RefusalError(Code.ANSWERED, f"it has been tried {MOST_TRIES} times")
        self.note(tries=self.record["tries"] | {release.name: tries})

    def forfeit(self, release: Release) -> None:
        """Marks a failed release as spent, since the failure itself told of the data."""
        self.note(releases=self.record["releases"] | {release.name: "forfeited"})

    def discard(self) -> None:
        """Deletes the replies that a coordinator has no more need of. Their names stay."""
        self._discard("**/passing-*")

    def _discard(self, pattern: str) -> None:
        for path in self._folder.glob(pattern):
            path.unlink()

    def _file(self, release: Release) -> Path:
        kind = "lasting" if release.is_lasting else "passing"
        return self._folder / release.fit / f"{kind}-{safe_name(release.name)}.safetensors"
