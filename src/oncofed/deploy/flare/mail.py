"""The coordinator's mail folder, through which a run reaches the server on the same machine.

mail/ID/letter is a message. SITE.wanted beside it asks for a reply, which comes as SITE.reply.
"""

import secrets
import shutil
import time
from collections.abc import Callable, Sequence

from oncofed.deploy.flare.home import Home
from oncofed.files import write_bytes

MAIL = "ONCOFED_MAIL"  # the variable that tells FLARE's processes where the folder is
LETTER, WANTED, REPLY = "letter", ".wanted", ".reply"
PAUSE = 0.02  # seconds between looks
_GRACE = 10  # seconds that a site may be away before it counts as disconnected


class MailLink:
    def __init__(
        self, home: Home, watch: Callable[[], None] = lambda: None, without: Sequence[str] = ()
    ) -> None:
        """watch: called while waiting, to raise if there is no hope."""
        self._home, self._watch, self._folder = home, watch, home.mail / "none"
        self._without = without
        self.withdraw()

    @property
    def members(self) -> list[str]:
        return [site for site in self._home.members if site not in self._without]

    def post(self, message: bytes, sites: Sequence[str]) -> None:
        self._folder = self._home.mail / secrets.token_hex(8)
        write_bytes(self._folder / LETTER, message, durable=False)
        for site in set(sites) & set(self.members):
            write_bytes(self._folder / f"{site}{WANTED}", durable=False)

    def poll(self) -> tuple[set[str], set[str]]:
        time.sleep(PAUSE)
        self._watch()
        away = (self._home.status() or {}).get("away_since", {})
        replied = {path.stem for path in self._folder.glob(f"*{REPLY}")}
        return replied, {site for site, since in away.items() if time.time() - since > _GRACE}

    def take(self, site: str, most_bytes: int) -> bytes | None:
        path = self._folder / f"{site}{REPLY}"
        return path.read_bytes() if path.stat().st_size <= most_bytes else None

    def withdraw(self) -> None:
        for folder in self._home.mail.glob("*"):
            shutil.rmtree(folder, ignore_errors=True)
