"""How a real study's coordinator waits for approvals, and tells others how far it has come."""

import time
from collections.abc import Collection

from oncofed.base.errors import OncofedError
from oncofed.base.progress import announce
from oncofed.base.wording import listed

HELD, REFUSED, FINISHED = "awaiting approval", "refused", "finished"  # some of a study's stages
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0  # seconds between two askings of a site that holds a study


class HeldError(OncofedError):
    """Some sites' officers have yet to approve the study, and no site has refused it."""


class Desk:
    """The simplest desk, which keeps no record and waits for nobody."""

    def open(
        self, name: str, aim: str, title: str | None, folder: str, sites: Collection[str]
    ) -> None:
        """Notes that a study is about to ask its sites."""

    def note(self, name: str, stage: str, awaited: Collection[str] = ()) -> None:
        """Notes a study's stage, and the sites that it is waiting for."""

    def hold(self, name: str, sites: Collection[str]) -> None:
        """Returns when it is time to ask again whether these sites have approved the study."""
        raise HeldError(f"{_awaits(name, sites)} Then run the same command again.")

    def withdrawals(self, sites: Collection[str]) -> list[str]:
        """Says which earlier models hold the data of sites that a model of these lacks."""
        return []


class WaitingDesk(Desk):
    """A desk that waits for as long as a study is held."""

    _told, _pause = "", _FIRST_PAUSE

    def hold(self, name: str, sites: Collection[str]) -> None:
        if (text := _awaits(name, sites)) != self._told:
            announce(f"{text} Waiting for that. If you stop this, the same command goes on later.")
            self._told, self._pause = text, _FIRST_PAUSE
        time.sleep(self._pause)
        self._pause = min(1.1 * self._pause, _LONGEST_PAUSE)


def _awaits(name: str, sites: Collection[str]) -> str:
    return (
        f"The study {name} awaits approval at {listed(sites)}. Each site holds a study until its "
        "officer approves it, with `oncofed federation review`."
    )
