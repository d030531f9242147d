"""Studies that a site holds until its operator has read what they would send."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.wording import did_you_mean

Verdict = Literal["waiting", "approved", "declined"]


@dataclass(frozen=True)
class HeldStudies:
    site_folder: Path

    def verdict_on(self, run: str, digest: str, description: str) -> Verdict:
        """Notes a study that is new. Its name then stands for it alone, so that none can be
        swapped for another between being read and being approved."""
        if not (path := self._file(run)).exists():
            new = {"digest": digest, "description": description, "verdict": "waiting"}
            formats.HELD_STUDY.write(path, new)
        held = formats.HELD_STUDY.read(path)
        return held["verdict"] if held["digest"] == digest else "declined"

    def all(self) -> dict[str, tuple[Verdict, str]]:
        """Each one's verdict and description, the oldest first."""
        paths = sorted(self._file("*").parent.glob("*.json"), key=lambda path: path.stat().st_mtime)
        each = {path.stem: formats.HELD_STUDY.read(path) for path in paths}
        return {run: (held["verdict"], held["description"]) for run, held in each.items()}

    def decide(self, run: str, verdict: Verdict) -> None:
        if run not in (known := self.all()):
            hint = did_you_mean(run, known) or " `oncofed federation review` lists them."
            raise OncofedError(f'{self.site_folder} holds no study "{run}".{hint}')
        held = formats.HELD_STUDY.read(self._file(run))
        formats.HELD_STUDY.write(self._file(run), held | {"verdict": verdict})

    def _file(self, run: str) -> Path:
        return self.site_folder / "studies" / f"{run}.json"
