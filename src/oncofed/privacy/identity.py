"""A site's signing key, and the roster of everyone's, which sites compare with each other.

The coordinator's certificates prove nothing here, since it can make one for any name.
"""

import hashlib
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.files import read_text
from oncofed.base.wording import counted, printable
from oncofed.privacy.settings import FEWEST_SITES, SITE_NAME

_ENTRY = re.compile(rf"({SITE_NAME})\s+ed25519:([0-9a-fA-F]{{64}})")


@dataclass(frozen=True)
class KeyRoster:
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
    """What a site keeps for all its runs."""

    site_folder: Path

    @property
    def public_key(self) -> str:
        return self._signer.public_key().public_bytes_raw().hex()

    @property
    def split_key(self) -> bytes:
        """Decides each patient's split in every run under ε."""
        return bytes.fromhex(self._secrets["split"])

    @property
    def roster(self) -> KeyRoster | None:
        path = self._folder / "roster.json"
        return KeyRoster(formats.KEY_ROSTER.read(path)["keys"]) if path.exists() else None

    def sign(self, message: bytes) -> bytes:
        return self._signer.sign(message)

    def pin(self, path: Path) -> KeyRoster:
        """Trusts the roster in this file from now on."""
        roster = KeyRoster.read(path)
        if self.public_key not in roster.keys.values():
            raise OncofedError(
                f"{path} does not hold the key of {self.site_folder}. Do not trust it: ask for one "
                "with the line that `oncofed federation key` prints here."
            )
        formats.KEY_ROSTER.write(self._folder / "roster.json", {"keys": roster.keys})
        return roster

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
