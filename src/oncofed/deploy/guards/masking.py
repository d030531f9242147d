"""A site's side of secure aggregation. docs/guarantees.md has the protocol."""

import hashlib
import json
import secrets
from collections.abc import Callable, Collection, Mapping

import torch

from oncofed.base.tensors import Tensors
from oncofed.deploy.guards.journal import Journal, Release
from oncofed.deploy.messages import Attempt
from oncofed.federation.failures import Code, RefusalError
from oncofed.privacy import fixed_point, masks
from oncofed.privacy.identity import KeyRoster, Keys
from oncofed.privacy.keystream import KEY_BYTES


def roster_of_study(
    site: str, keys: Keys, sites: Collection[str], offered: Mapping[str, str]
) -> KeyRoster:
    """Returns the keys of a study's sites: those that came with it, and else the pinned ones."""
    pinned = keys.pinned
    if changed := [name for name, key in offered.items() if pinned.get(name, key) != key]:
        raise RefusalError(
            Code.KEY_CHANGED, f"the key of {', '.join(changed)} is not the pinned one"
        )
    roster = {name: key for name, key in (pinned | dict(offered)).items() if name in sites}
    if len(set(roster.values())) < len(sites) or roster.get(site) != keys.public_key:
        raise RefusalError(Code.ROSTER, "its roster lacks a key, or has a wrong one for this site")
    return KeyRoster(roster)


class Masker:
    """Masks one site's terms of a study's sums, and refuses any sum that could expose them."""

    def __init__(
        self, site: str, keys: Keys, roster: KeyRoster, journal: Journal, fewest: int = 0
    ) -> None:
        """Works out how few sites a sum may have.

        roster: the study's. fewest: sites in any sum, if the site wants more than a majority.
        """
        self._site, self._keys, self._roster, self._journal = site, keys, roster, journal
        self._private_key, self._confirmed = bytes.fromhex(journal.record["key"]), keys.confirmed
        self.is_confirmed = self._confirmed.includes(roster)
        self.fewest = max(fewest, (self._confirmed if self.is_confirmed else roster).majority)

    def check_has_no_strangers(self) -> None:
        """Refuses a site outside the confirmed roster, if the officer has confirmed one."""
        if self._confirmed.keys and not self.is_confirmed:
            strangers = ", ".join(sorted(self._roster.keys.keys() - self._confirmed.keys.keys()))
            raise RefusalError(Code.ROSTER, f"the confirmed roster lacks {strangers}")

    def offer(self) -> Tensors:
        """Returns the site's key for this run, signed."""
        key = masks.public_key_of(self._private_key)
        signature = self._keys.sign(self._claim(self._site, key))
        parts = {"key": as_tensor(key), "signature": as_tensor(signature)}
        return Tensors(parts | {"fewest": torch.tensor(self.fewest)})

    def mask(self, release: Release, attempt: Attempt, compute: Callable[[], Tensors]) -> Tensors:
        keys, journal = self._verified(attempt), self._journal
        agreed = [journal.record["run"], release.name, release.question, attempt.number]
        context = hashlib.sha256(json.dumps([*agreed, _in_hex(keys)]).encode())
        attempts = journal.record["attempts"]
        last = attempts.get(release.name)
        is_repeated = last and last["context"] == context.hexdigest()
        if not is_repeated:
            is_taken = any(other["number"] == attempt.number for other in attempts.values())
            if is_taken or (last and (last["is_open"] or last["number"] > attempt.number)):
                raise RefusalError(Code.ANSWERED)
        self._check_same_sites(release.family, sorted(keys))
        reply = journal.reply(release, compute)
        if not fixed_point.fits(reply, len(keys)):
            raise RefusalError(Code.TOO_LARGE)
        if not is_repeated:  # which erases the last attempt's seed, so that it can never be opened
            last = {
                "number": attempt.number,
                "context": context.hexdigest(),
                "family": release.family,
                "sites": sorted(keys),
                "seed": secrets.token_hex(KEY_BYTES),
                "is_open": False,
            }
            journal.note(attempts=attempts | {release.name: last})
        vector, seed = fixed_point.encoded(reply), bytes.fromhex(last["seed"])
        hidden = masks.masked(vector, self._site, self._private_key, keys, context.digest(), seed)
        return Tensors({"masked": hidden})

    def unmask(self, number: int) -> Tensors:
        """Returns the seed of the site's own mask. No other attempt at that release can follow."""
        record = self._journal.record
        for name, attempt in record["attempts"].items():
            if attempt["number"] == number:
                self._check_same_sites(attempt["family"], attempt["sites"])
                self._journal.note(
                    attempts=record["attempts"] | {name: attempt | {"is_open": True}},
                    sets=record["sets"] | {attempt["family"]: attempt["sites"]},
                )
                return Tensors({"seed": as_tensor(bytes.fromhex(attempt["seed"]))})
        raise RefusalError(Code.ANSWERED)

    def _verified(self, attempt: Attempt) -> dict[str, bytes]:
        keys = {site: bytes.fromhex(signed.key) for site, signed in attempt.keys.items()}
        for site, signed in attempt.keys.items():
            claim = self._claim(site, keys[site])
            if not self._roster.has_signed(site, claim, bytes.fromhex(signed.signature)):
                raise RefusalError(
                    Code.ROSTER,
                    f"the key given for {site!a:.60} is not signed by that site of the roster",
                )
        if keys.get(self._site) != masks.public_key_of(self._private_key):
            raise RefusalError(Code.STATE_LOST)
        if len(keys) < self.fewest:
            raise RefusalError(Code.TOO_FEW_SITES)
        return keys

    def _check_same_sites(self, family: str, sites: list[str]) -> None:
        if self._journal.record["sets"].get(family, sites) != sites:
            raise RefusalError(Code.ANSWERED)

    def _claim(self, site: str, key: bytes) -> bytes:
        """Returns the statement to sign: that this is the site's key, for this very study."""
        return json.dumps(
            ["oncofed run key", self._journal.record["run"], site, key.hex()]
        ).encode()


def _in_hex(keys: dict[str, bytes]) -> list[tuple[str, str]]:
    return sorted((site, key.hex()) for site, key in keys.items())


def as_tensor(raw: bytes) -> torch.Tensor:
    return torch.tensor(list(raw), dtype=torch.uint8)
