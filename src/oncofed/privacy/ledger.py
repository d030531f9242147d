"""What a site's patients have spent, over all its runs. Their ε and δ simply add up.

That holds even where each study was chosen after seeing the results of the last.
"""

import hashlib
import math
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from oncofed.base import formats
from oncofed.base.errors import DamagedError
from oncofed.base.formats import Record


class Charge(Record):
    key: str  # made by the site, with the run's journal
    run: str
    time: str
    epsilon: float
    delta: float
    epsilon_alone: float | None = None  # with shared noise: what holds if all other sites collude


_CHARGES = TypeAdapter(list[Charge])


@dataclass(frozen=True)
class Ledger:
    """A site's durable record of the ε and δ that each run has spent."""

    site_folder: Path

    @property
    def path(self) -> Path:
        return self.site_folder / "ledger.json"

    def charges(self) -> list[Charge]:
        """Returns all charges. Raises `DamagedError` for an altered, lost or outdated ledger."""
        charges, is_whole = [], True
        if self.path.exists():
            try:
                stored = formats.LEDGER.read(self.path)
                charges = _CHARGES.validate_python(stored["charges"])
                is_whole = stored["checksum"] == _checksum(charges)
            except (DamagedError, KeyError, ValidationError):
                is_whole = False
        receipts = {path.name for path in self._receipts.glob("[0-9a-f]*")}
        if not is_whole or receipts - {charge.key for charge in charges}:
            raise DamagedError(
                f"{self.path} is damaged, lost or out of date, so what patients have spent is not "
                "known. Restore its latest copy."
            )
        return charges

    def spent(self, leaving_out: str = "") -> tuple[float, float]:
        """Returns the total ε and δ. leaving_out: a charge's key."""
        charges = [charge for charge in self.charges() if charge.key != leaving_out]
        return math.fsum(c.epsilon for c in charges), math.fsum(c.delta for c in charges)

    def has_room(self, key: str, cost: tuple[float, float], caps: tuple[float, float]) -> bool:
        """Says whether a run's cost fits under the caps. Both are pairs of ε and δ."""
        totals = zip(self.spent(leaving_out=key), cost, caps, strict=True)
        return all(spent + more <= cap * (1 + 1e-9) for spent, more, cap in totals)

    def charge(
        self,
        key: str,
        run: str,
        cost: tuple[float, float],
        caps: tuple[float, float],
        epsilon_alone: float | None = None,
    ) -> bool:
        """Raises a run's charge to this cost, durably. Returns False if there is no room."""
        with FileLock(self.site_folder / ".ledger.lock"):
            charges = {charge.key: charge for charge in self.charges()}
            prior = charges.get(key)
            if not prior or (prior.epsilon, prior.epsilon_alone or 0) < (
                cost[0],
                epsilon_alone or 0,
            ):
                if not self.has_room(key, cost, caps):
                    return False
                charges[key] = Charge(
                    key=key,
                    run=run,
                    time=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
                    epsilon=cost[0],
                    delta=cost[1],
                    epsilon_alone=epsilon_alone,
                )
                stored = [charge.stored() for charge in charges.values()]
                checksum = _checksum(list(charges.values()))
                formats.LEDGER.write(self.path, {"charges": stored, "checksum": checksum})
            self._receipts.mkdir(exist_ok=True)
            (self._receipts / key).touch()
        return True

    @property
    def _receipts(self) -> Path:
        """The folder with an empty file for each charge, by which a missing one shows."""
        return self.site_folder / ".charged"


def _checksum(charges: list[Charge]) -> str:
    return hashlib.sha256(_CHARGES.dump_json(charges, exclude_none=True)).hexdigest()
