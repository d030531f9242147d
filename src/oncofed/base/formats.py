"""Every format that oncofed stores. Each has a version of its own, and opens all earlier ones."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from oncofed.base.errors import DamagedError, OncofedError
from oncofed.base.files import write_json

Stored = dict[str, Any]  # as JSON or TOML holds it


@dataclass(frozen=True)
class Format:
    """A stored format. To change it, append a function that upgrades its last version."""

    upgrades: tuple[Callable[[Stored], Stored], ...] = ()
    is_compact: bool = False  # for a file that is written at every query, since indenting is slow

    @property
    def version(self) -> int:
        return 1 + len(self.upgrades)

    def stamped(self, values: Mapping[str, Any]) -> Stored:
        """Returns the values with the current `format_version`."""
        return {"format_version": self.version, **values}

    def upgraded(self, stored: Stored, path: Path) -> Stored:
        """Upgrades what `path` holds to the current version.

        A file that states none is version 1.
        """
        version = stored.get("format_version", 1)
        if version not in range(1, self.version + 1):
            raise OncofedError(
                f"{path} has format_version {version!r:.20}, so a newer oncofed wrote it. "
                "Upgrade oncofed to open it."
            )
        for upgrade in self.upgrades[int(version) - 1 :]:
            stored = upgrade(stored)
        return stored | {"format_version": self.version}

    def read(self, path: Path) -> Stored:
        """Reads a JSON file of this format."""
        try:
            stored = json.loads(path.read_bytes())
            int(stored["format_version"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise damaged(path) from error
        return self.upgraded(stored, path)

    def write(self, path: Path, values: Mapping[str, Any]) -> None:
        write_json(path, self.stamped(values), indent=None if self.is_compact else 2)


def _with_terms(enrolment: Stored) -> Stored:
    """Upgrades a version 1 enrolment, whose sites all shared any noise and left no class out.

    The first release also stored fewer tallies and no slides, and withheld by counts of images.
    """
    import torch  # Whoever reads an enrolment has imported it already.

    sites, tensors = enrolment["sites"].split(), enrolment["tensors"]
    for site in sites:
        counts, tallies = tensors[f"{site}/counts"], tensors[f"{site}/tallies"]
        too_few = torch.column_stack([counts, counts.sum(dim=1)]) < tensors[f"{site}/minimum"]
        lacking = {f"{site}/withheld": too_few.long(), f"{site}/bags": counts.new_zeros(3)}
        tensors |= {name: tensor for name, tensor in lacking.items() if name not in tensors}
        tensors |= {f"{site}/tallies": torch.nn.functional.pad(tallies, (0, 5 - len(tallies)))}
    terms = {site: {"shares_noise": True, "left_out": []} for site in sites}
    return enrolment | {"terms": json.dumps(terms), "tensors": tensors}


def _adding(**values: Any) -> Format:
    """Returns a format whose version 2 has these further keys."""
    return Format(upgrades=(lambda stored: stored | values,))


STUDY_FILE = Format()  # study.toml
RUN_MARK = Format()  # .oncofed.json
METRICS = Format()  # metrics.json
MODEL = Format(upgrades=(dict,))  # model.safetensors. Version 2 only adds a checksum.
# checkpoint/coordinator.safetensors. Version 2 leaves the frozen tensors to a file beside it.
# In version 3, that file may leave out those that are as published.
CHECKPOINT = Format(upgrades=(lambda stored: stored | {"frozen": False}, dict))
INPUT_CHECK = Format(is_compact=True)  # checkpoint/input-check.json
ENROLMENT = Format(upgrades=(_with_terms,))  # checkpoint/enrolment.safetensors
SITE_STATE = Format()  # a site's round-N.safetensors
HELD_OUT = Format()  # a real site's checkpoint/held-out/ROLE/FOLD.safetensors
SITE_RUN = Format()  # a real site's checkpoint/site.json
TRIAL = Format()  # search/.../trial-N.json
FAILURE = Format()  # failure.json, in a grid's run
FEDERATION = _adding(keys={})  # federation.json
REGISTERED_STUDY = Format()  # its studies/NAME.json
LAST_SEEN = Format()  # its last-seen.json
INVITED = Format()  # its invitations/NAME.json
INVITATION = Format()  # NAME.invitation
SITE_IDENTITY = Format()  # site.json, beside a site's key
FEATURES = Format()  # the attribute "oncofed" of a feature file
ENVELOPE = _adding(key=None)  # NAME.request and NAME.approval
RUN_NAME = Format()  # a real coordinator's checkpoint/name.json
HEADER = Format()  # its checkpoint/header.json: what its queries say of the run
SHARED = Format()  # its checkpoint/shared.json: which joint results each site has
INSPECTION = Format()  # a federation's inspections/N/inspection.json
ATTEMPTS = Format(is_compact=True)  # its checkpoint/attempts.json, under secure aggregation
# A real site's checkpoint/journal/record.json.
JOURNAL = replace(_adding(shares_noise=True, tries={}), is_compact=True)
SITE_SECRETS = Format()  # its keys/secrets.json
# Its keys/roster.json. In version 1, an officer had confirmed every key that was pinned.
KEY_ROSTER = Format(upgrades=(lambda stored: stored | {"confirmed": list(stored["keys"])},))
LEDGER = Format(upgrades=(dict,))  # its ledger.json. Version 2 can say that noise was shared.
POLICY = Format(upgrades=(dict,))  # its policy.json. Version 2 has further settings.
HELD_STUDY = _adding(scope=None, roster={}, decisions=[])  # its studies/NAME.json
HOLDINGS = Format(upgrades=(dict,))  # its holdings.json. Version 2 also describes the data.
DELIVERY = Format()  # its checkpoint/delivery.json, until the delivered model has been scored


def damaged(path: Path) -> DamagedError:
    return DamagedError(
        f"{path} is damaged, or is not oncofed's. Restore it, or train into a new --out."
    )


class Record(BaseModel):
    """A typed part of a stored file. A field that is renamed keeps its stored name as its alias."""

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, defer_build=True)

    @property
    def given(self) -> dict[str, Any]:
        """The fields that were given, to build a record that extends this one."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def stored(self) -> Stored:
        """Returns the record as a file holds it. A field that was never given stays out."""
        return json.loads(json.dumps(self.model_dump(by_alias=True, exclude_unset=True)))


def settings_for_digest(settings: BaseModel, first_keys: Sequence[str]) -> Stored:
    """Returns settings in a form whose digest can name a folder: a new setting leaves it as is.

    It holds `first_keys`, which format 1 had, and any other setting that is not at its default.
    """
    values = settings.model_dump(mode="json")
    changed = settings.model_dump(mode="json", exclude_defaults=True)
    return {key: values[key] for key in (*first_keys, *sorted(changed.keys() - {*first_keys}))}
