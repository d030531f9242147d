"""The coordinator's folder: its address, its sites, and who is connected."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.files import write_bytes
from oncofed.base.wording import did_you_mean

_STALE = 60  # seconds


@dataclass(frozen=True)
class CoordinatorFolder:
    path: Path

    @property
    def mail(self) -> Path:
        return self.path / "mail"

    @property
    def flare(self) -> Path:
        """The certificate authority and the startup kits."""
        return self.path / "flare"

    @property
    def record(self) -> dict[str, Any]:
        """The `host`, `port`, `sites` (their requests, as approved), `keys` and `removed`."""
        if not (path := self.path / "federation.json").is_file():
            raise OncofedError(
                f"{self.path} is not a federation's folder. Check the path, or make one with "
                "`oncofed federation create`."
            )
        return formats.FEDERATION.read(path)

    @property
    def lock(self) -> FileLock:
        """A lock on the record, which both the server and a command may change."""
        return FileLock(self.path / ".record.lock")

    def update(self, **changes: Any) -> None:
        path = self.path / "federation.json"
        formats.FEDERATION.write(path, (self.record if path.exists() else {}) | changes)

    @property
    def members(self) -> list[str]:
        record = self.record
        return [site for site in record["sites"] if site not in record["removed"]]

    def check_known(self, site: str) -> None:
        if site not in (sites := self.record["sites"]):
            hint = did_you_mean(site, sites) or " `oncofed federation status` lists them."
            raise OncofedError(f'"{site}" is not a site of {self.path}.{hint}')

    def remove(self, site: str) -> None:
        self.check_known(site)
        with self.lock:
            self.update(removed=sorted({*self.record["removed"], site}))

    def status(self) -> dict[str, Any] | None:
        """Returns what the server last saw, or None if it is not running."""
        try:
            status = json.loads((self.path / "status.json").read_bytes())
            is_dead = psutil.Process(status["process"]).status() == psutil.STATUS_ZOMBIE
        except (OSError, ValueError, psutil.Error):
            return None
        return None if is_dead or time.time() - status["time"] > _STALE else status

    @property
    def last_seen(self) -> dict[str, float]:
        """When each site that has ever connected was last known to be, to within a minute."""
        path = self.path / "last-seen.json"
        return formats.LAST_SEEN.read(path)["sites"] if path.exists() else {}

    def note_seen(self, sites: set[str]) -> None:
        seen, now = self.last_seen, time.time()
        if any(now - seen.get(site, 0) > _STALE / 2 for site in sites):
            formats.LAST_SEEN.write(
                self.path / "last-seen.json", {"sites": seen | dict.fromkeys(sites, now)}
            )

    def clear_status(self) -> None:
        (self.path / "status.json").unlink(missing_ok=True)

    def set_status(
        self, connected: set[str], ready: set[str], away_since: dict[str, float]
    ) -> None:
        status = {"process": os.getpid(), "time": time.time(), "ready": sorted(ready)}
        text = json.dumps(status | {"connected": sorted(connected), "away_since": away_since})
        write_bytes(self.path / "status.json", text.encode(), durable=False)
