"""How a federation stands: its server, its sites and its studies."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.wording import duration
from oncofed.deploy.desk import REFUSED
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.deploy.flare.invitations import invited
from oncofed.deploy.flare.register import Register, RegisteredStudy

CONNECTED, INVITED = "connected", "invited"


@dataclass(frozen=True)
class SiteStatus:
    state: str
    last_seen: float | None
    has_joined: bool

    @property
    def when_seen(self) -> str:
        """Says when an absent site was last seen. It is empty for any other."""
        if not self.has_joined or self.state == CONNECTED:
            return ""
        if (at := self.last_seen) is None:
            return "never seen"
        ago = duration(max(time.time() - at, 1))
        return f"last seen {ago} ago, at {datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"


@dataclass(frozen=True)
class Status:
    address: str
    is_serving: bool
    sites: dict[str, SiteStatus]
    studies: list[RegisteredStudy]  # the one that changed longest ago first


def status_of(home: CoordinatorFolder) -> Status:
    record, server, last_seen = home.record, home.status(), home.last_seen
    states = dict.fromkeys(record["sites"], "not connected")
    if server:
        states |= dict.fromkeys(set(server["connected"]) & states.keys(), "connecting")
        states |= dict.fromkeys(server["ready"], CONNECTED)
    states |= dict.fromkeys(record["removed"], "removed")
    for name, expires in invited(home).items():
        states[name] = INVITED if expires > time.time() else f"{INVITED}, but that has expired"
    sites = {
        name: SiteStatus(state, last_seen.get(name), name in record["sites"])
        for name, state in states.items()
    }
    return Status(
        f"{record['host']}:{record['port']}", bool(server), sites, Register(home).studies()
    )


def epsilon_asked_of(sites: Collection[str], studies: list[RegisteredStudy]) -> dict[str, float]:
    """Adds up the ε of the studies that each site was asked into, and that none refused.

    A study whose folder has gone is left out. Only a site's own ledger says what it has spent.
    """
    from oncofed.deploy.enrolment import stored_header  # which imports torch
    from oncofed.runs.folder import RunFolder

    asked = dict.fromkeys(sites, 0.0)
    for study in (study for study in studies if study.stage != REFUSED):
        try:
            header = stored_header(RunFolder(Path(study.folder)))
        except OncofedError:
            continue
        for site in asked.keys() & study.sites.keys() if header else ():
            asked[site] += (header and header.study["epsilon"]) or 0
    return asked
