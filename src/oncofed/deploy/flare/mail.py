"""The coordinator's mail folder, through which a run reaches the server on the same machine.

mail/ID/letter is a message. SITE.wanted beside it asks for a reply, which comes as SITE.reply.
"""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from oncofed.base.files import write_bytes
from oncofed.deploy.flare.home import CoordinatorFolder

MAIL = "ONCOFED_MAIL"  # the variable that tells FLARE's processes where the folder is
LETTER, WANTED, REPLY = "letter", ".wanted", ".reply"
_SENDER = "sender"  # a file with the ID of the process that awaits the replies
PAUSE = 0.02  # seconds between polls
_GRACE = 10  # seconds that a site may be away before it counts as disconnected


class MailLink:
    """A `Link` that passes messages and replies to FLARE's server as files."""

    def __init__(
        self,
        home: CoordinatorFolder,
        watch: Callable[[], None] | None = None,
        without: Sequence[str] = (),
    ) -> None:
        """Empties the mail folder.

        watch: raises if a site is gone for good. With it, no site counts as disconnected.
        """
        self._home, self._watch, self._without = home, watch, without
        self.withdraw()

    @property
    def members(self) -> list[str]:
        return [site for site in self._home.members if site not in self._without]

    @property
    def keys(self) -> dict[str, str]:
        return self._home.record["keys"]

    def post(self, message: bytes, sites: Sequence[str]) -> None:
        folder = self._home.mail / secrets.token_hex(8)
        write_bytes(folder / _SENDER, str(os.getpid()).encode(), durable=False)
        write_bytes(folder / LETTER, message, durable=False)
        for site in set(sites) & set(self.members):
            if earlier := self._replies.get(site):
                earlier.with_suffix(WANTED).unlink()
            self._replies[site] = folder / f"{site}{REPLY}"
            write_bytes(folder / f"{site}{WANTED}", durable=False)

    def poll(self) -> tuple[set[str], set[str]]:
        time.sleep(PAUSE)
        replied = {site for site, path in self._replies.items() if path.exists()}
        if self._watch:
            self._watch()
            return replied, set()
        away = (self._home.status() or {}).get("away_since", {})
        return replied, {site for site, since in away.items() if time.time() - since > _GRACE}

    def take(self, site: str, most_bytes: int) -> bytes | None:
        path = self._replies[site]
        return path.read_bytes() if path.stat().st_size <= most_bytes else None

    def withdraw(self) -> None:
        self._replies: dict[str, Path] = {}  # where each site's will come
        for folder in self._home.mail.glob("*"):
            shutil.rmtree(folder, ignore_errors=True)


def delete_abandoned(home: CoordinatorFolder) -> None:
    """Deletes the mail of a `train` that was killed, since replies hold single sites' updates."""
    for folder in home.mail.glob("*"):
        try:
            sender = psutil.Process(int((folder / _SENDER).read_bytes()))
            is_abandoned = sender.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            is_abandoned = True
        except psutil.AccessDenied:
            is_abandoned = False
        except (OSError, ValueError):  # it is being written, or is a reply that came too late
            is_abandoned = False
            with suppress(OSError):
                is_abandoned = time.time() - folder.stat().st_mtime > _GRACE
        if is_abandoned:
            shutil.rmtree(folder, ignore_errors=True)
