"""What an inspection of real sites found, as it is stored and as it is shown."""

from itertools import count
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from oncofed.base import formats
from oncofed.base.formats import Record
from oncofed.metrics.agreement import Verdict
from oncofed.report.table import Table
from oncofed.runs.folder import RunFolder

INSPECTION = "inspection.json"
_VERDICTS = {
    "agrees": "agrees",
    "unclear": "too little to tell",
    "reversed": "LABELS SEEM SWAPPED",
    "foreign": "FEATURES SEEM OF ANOTHER ENCODER",
}


class InspectedSite(Record):
    counts: dict[str, int] = Field(description="By class. Under ε they are of patients, and noisy.")
    agreement: Verdict


class Inspection(Record):
    """The cohort at each site, and whether each site's data agrees with the others'."""

    kind: Literal["inspection"]
    study: str
    epsilon: float | None
    noun: str = Field(description="What is counted.")
    features: str | None = Field(description="Of the slides' tiles, if the sites hold slides.")
    sites: dict[str, InspectedSite]
    alarms: list[str]
    warnings: list[str]

    @property
    def table(self) -> Table:
        rows: list[list[Any]] = [
            [name, sum(site.counts.values()), *site.counts.values(), _VERDICTS[site.agreement]]
            for name, site in self.sites.items()
        ]
        totals = [sum(column) for column in zip(*(row[1:-1] for row in rows), strict=True)]
        header = ["Site", f"{self.noun.title()}s", *next(iter(self.sites.values())).counts]
        return Table([*header, "Against the other sites"], [*rows, ["All", *totals, ""]])

    @property
    def notes(self) -> list[str]:
        noise = (
            self.epsilon and f"These counts have noise. Each site has spent ε = {self.epsilon:g}."
        )
        return [
            note for note in (noise, self.features and f"The slides have {self.features}.") if note
        ]

    @property
    def findings(self) -> list[str]:
        findings = self.alarms or ["No site was found to disagree with the others."]
        if not (self.epsilon and any(site.agreement == "unclear" for site in self.sites.values())):
            return findings
        return [
            *findings,
            "The noise can hide swapped labels. Each site made the check without noise too, and "
            "`join` has warned there if it failed: ask the sites with too little to tell.",
        ]


def next_inspection(federation: Path) -> RunFolder:
    """Returns the folder of the inspection that was cut short, or else a new one."""
    folders = (federation / "inspections" / f"inspection-{n}" for n in count(1))
    return RunFolder(next(folder for folder in folders if not (folder / INSPECTION).exists()))


def latest_inspection(federation: Path) -> Inspection | None:
    paths = list(federation.glob(f"inspections/*/{INSPECTION}"))
    if not paths:
        return None
    stored = formats.INSPECTION.read(max(paths, key=lambda path: path.stat().st_mtime))
    return Inspection(**{key: stored[key] for key in stored.keys() - {"format_version"}})
