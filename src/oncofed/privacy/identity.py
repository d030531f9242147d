"""A site's signing key, and the other sites' public keys, which come with each masked study.

The coordinator passes those keys on, and could make some up. So a site pins each key on first use,
and relies on the other sites only once its officer has compared the roster's fingerprint with them.
"""

import hashlib
import re
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from filelock import FileLock

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.files import read_text
from oncofed.base.wording import counted, did_you_mean, printable
from oncofed.privacy.settings import FEWEST_SITES, SITE_NAME

_ENTRY = re.compile(rf"({SITE_NAME})\s+ed25519:([0-9a-fA-F]{{64}})")
_ROSTER = "roster.json"


@dataclass(frozen=True)
class KeyRoster:
    """The public signing keys of a set of sites."""

    keys: Mapping[str, str]  # each site's public key, in hexadecimal

    @classmethod
    def read(cls, path: Path) -> "KeyRoster":
        """Reads the lines that `oncofed federation key` prints, in any order."""
        keys: dict[str, str] = {}
        for number, line in enumerate(read_text(path, most_bytes=2**20).split("\n"), start=1):
            if not (line := line.partition("#")[0].strip()):
                continue
            if not (entry := _ENTRY.fullmatch(line)):
                raise OncofedError(
                    f'{path}, line {number}: "{printable(line[:40])}" is not a name and a key. '
                    "Give each site's whole line, as `oncofed federation key` prints it."
                )
            name, key = entry[1], entry[2].lower()
            if name in keys or key in keys.values():
                raise OncofedError(
                    f'{path}, line {number}: "{name}", or its key, stands there twice. Keep one.'
                )
            keys[name] = key
        if len(keys) < FEWEST_SITES:
            raise OncofedError(
                f"{path} lists {counted(len(keys), 'site')}, and secure aggregation needs "
                f"{FEWEST_SITES} or more. Add the others' lines."
            )
        return cls(keys)

    @property
    def fingerprint(self) -> str:
        lines = "\n".join(line_of(name, key) for name, key in sorted(self.keys.items()))
        return hashlib.sha256(lines.encode()).digest()[:20].hex("-", 2)

    @property
    def majority(self) -> int:
        return max(FEWEST_SITES, len(self.keys) // 2 + 1)

    def includes(self, other: "KeyRoster") -> bool:
        return self.keys.items() >= other.keys.items()

    def has_signed(self, site: str, message: bytes, signature: bytes) -> bool:
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.keys[site]))
            key.verify(signature, message)
        except (KeyError, InvalidSignature):
            return False
        return True


def line_of(name: str, key: str) -> str:
    return f"{name} ed25519:{key}"


@dataclass(frozen=True)
class Keys:
    """A site's secret keys and the public keys that it has pinned, which serve all its runs."""

    site_folder: Path

    @property
    def public_key(self) -> str:
        return self._signer.public_key().public_bytes_raw().hex()

    @property
    def split_key(self) -> bytes:
        """The secret that decides each patient's split in every run under ε."""
        return bytes.fromhex(self._secrets["split"])

    @property
    def pinned(self) -> dict[str, str]:
        """Every site's public key that this one has met, by the site's name."""
        return self._known["keys"]

    @property
    def confirmed(self) -> KeyRoster:
        """The roster that the site's officer last confirmed. It is empty until they do."""
        return self.roster_of(self._known["confirmed"])

    def roster_of(self, sites: Collection[str]) -> KeyRoster:
        """Returns the pinned keys of these sites, as far as they are known."""
        return KeyRoster({site: key for site, key in self.pinned.items() if site in sites})

    def sign(self, message: bytes) -> bytes:
        return self._signer.sign(message)

    def pin(self, roster: KeyRoster) -> None:
        """Pins the keys that are new. One that is pinned already stays as it is."""
        if roster.keys.keys() - self.pinned.keys():
            with self._lock:
                self._store(keys=dict(roster.keys) | self.pinned)

    def confirm(self, roster: KeyRoster) -> None:
        """Trusts this roster from now on, in the place of any other. Its keys are pinned anew."""
        if self.public_key not in roster.keys.values():
            raise OncofedError(
                f"That roster does not hold the key of {self.site_folder}. Do not trust it: ask "
                "for one with the line that `oncofed federation key` prints here."
            )
        with self._lock:
            self._store(keys=self.pinned | dict(roster.keys), confirmed=sorted(roster.keys))

    def forget(self, site: str) -> None:
        """Unpins a site's key, so that the next study can bring another."""
        with self._lock:
            if site not in (pinned := self.pinned):
                hint = did_you_mean(site, pinned) or " Check the name."
                raise OncofedError(f'{self.site_folder} has pinned no key of "{site}".{hint}')
            del pinned[site]
            self._store(keys=pinned, confirmed=sorted(self.confirmed.keys.keys() - {site}))

    @property
    def _known(self) -> formats.Stored:
        path = self._folder / _ROSTER
        return formats.KEY_ROSTER.read(path) if path.exists() else {"keys": {}, "confirmed": []}

    def _store(self, **changes: object) -> None:
        formats.KEY_ROSTER.write(self._folder / _ROSTER, self._known | changes)

    @property
    def _lock(self) -> FileLock:
        """A lock, since an officer's command and the running site may both change the keys."""
        return FileLock(self.site_folder / ".keys.lock")

    @property
    def _folder(self) -> Path:
        return self.site_folder / "keys"

    @property
    def _signer(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(self._secrets["signing"]))

    @property
    def _secrets(self) -> Mapping[str, str]:
        if not (path := self._folder / "secrets.json").exists():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            formats.SITE_SECRETS.write(
                path, {n: secrets.token_hex(32) for n in ("signing", "split")}
            )
        return formats.SITE_SECRETS.read(path)
