"""The federation's register of its studies: their stages, and whose data their models hold."""

import os
import time
from collections.abc import Collection
from pathlib import Path

import psutil
from pydantic import Field

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.formats import Record
from oncofed.base.wording import listed
from oncofed.deploy.desk import FINISHED, HELD, REFUSED, WaitingDesk
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.runs import folder as files
from oncofed.runs.folder import RunFolder
from oncofed.runs.results import read_trained


class RegisteredStudy(Record):
    name: str
    aim: str
    title: str | None
    folder: str
    sites: dict[str, str | None]  # with their signing keys, which outlast a change of name
    stage: str = "starting"
    awaited: list[str] = Field([])
    has_finished: bool = False  # at any time, even if it has been extended since
    process: int
    time: float  # of the last change

    @property
    def aim_in_words(self) -> str:
        aims = {"inspection": "a check of the sites", "evaluation": "a test of a model"}
        return aims.get(self.aim, "a new model")

    @property
    def is_running(self) -> bool:
        try:
            process = psutil.Process(self.process)
            return process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= self.time
        except psutil.Error:
            return False

    @property
    def state(self) -> str:
        """Its stage in words, which also say whether its command has ended before the study."""
        is_stopped = self.stage not in (FINISHED, REFUSED) and not self.is_running
        return f"stopped while {self.stage}" if is_stopped else self.stage

    @property
    def state_with_sites(self) -> str:
        """Its state, and the sites that hold it up."""
        link = {HELD: " at", REFUSED: " by"}.get(self.stage, ", waiting for")
        return self.state + (f"{link} {listed(self.awaited)}" if self.awaited else "")


class Register(WaitingDesk):
    """The desk of a federation that has a folder. without: the sites that this study leaves out."""

    def __init__(self, home: CoordinatorFolder, without: Collection[str] = ()) -> None:
        self._home, self._without = home, without
        self._open: dict[str, RegisteredStudy] = {}

    def studies(self) -> list[RegisteredStudy]:
        """Returns every study, the one that changed longest ago first."""
        stored = map(formats.REGISTERED_STUDY.read, self._folder.glob("*.json"))
        return sorted((RegisteredStudy(**entry["study"]) for entry in stored), key=lambda s: s.time)

    def open(
        self, name: str, aim: str, title: str | None, folder: str, sites: Collection[str]
    ) -> None:
        earlier = {study.name: study for study in self.studies() if study.folder == folder}
        for study in earlier.values():
            if not study.has_finished:  # a proposal that this one replaces
                (self._folder / f"{study.name}.json").unlink()
        keys = self._home.record["keys"]
        self._write(
            RegisteredStudy(
                name=name,
                aim=aim,
                title=title,
                folder=folder,
                sites={site: keys.get(site) for site in sites},
                has_finished=name in earlier and earlier[name].has_finished,
                process=os.getpid(),
                time=time.time(),
            )
        )

    def note(self, name: str, stage: str, awaited: Collection[str] = ()) -> None:
        study = self._open.get(name)
        if study and (study.stage, study.awaited) != (stage, sorted(awaited)):
            changes = {"stage": stage, "awaited": sorted(awaited), "time": time.time()}
            has_finished = study.has_finished or stage == FINISHED
            self._write(study.model_copy(update=changes | {"has_finished": has_finished}))

    def models_with(self, site: str) -> list[RegisteredStudy]:
        """Returns the finished studies whose models the site's data trained, under any name."""
        key = self._home.record["keys"].get(site)
        return [
            study
            for study in self.studies()
            if study.aim == "training" and study.has_finished
            if site in study.sites or (key and key in study.sites.values())
        ]

    def testers_for(self, run: RunFolder, chosen: Collection[str]) -> list[str]:
        """Returns the sites at which to test a run's model: those chosen, or all that can."""
        for site in chosen:
            self._home.check_known(site)
        if not all((run / name).is_file() for name in (files.MODEL, files.STUDY, files.METRICS)):
            raise OncofedError(
                f"{run.path} is not a finished run's folder. Give the --out of `oncofed federation "
                "train` or of `oncofed train`."
            )
        results = read_trained(run / files.METRICS)
        trainers = set(results.sites) if results.is_from_sums else set()
        keys = self._home.record["keys"]
        their_keys = {keys[site] for site in trainers if site in keys}  # for a site's new name
        new = [s for s in self._home.members if s not in trainers and keys.get(s) not in their_keys]
        if unfit := [site for site in chosen if site not in new]:
            raise OncofedError(
                f"{listed(unfit)} trained the model of {run.path}, or has been removed, and so "
                "cannot validate it. Name another --site."
            )
        if not new:
            raise OncofedError(
                f"Every site of {self._home.path} trained the model of {run.path}. Invite another "
                "site to test it: `oncofed federation invite`."
            )
        return [site for site in new if site in chosen or not chosen]

    def withdrawals(self, sites: Collection[str]) -> list[str]:
        record, notes = self._home.record, []
        present = {record["keys"].get(site, site) for site in sites}
        notes += [still_holds(site) for site in sites if site in record["removed"]]
        for site in dict.fromkeys([*record["removed"], *self._without]):
            if record["keys"].get(site, site) not in present and (models := self.models_with(site)):
                how = "has left the federation" if site in record["removed"] else "was left out"
                notes.append(
                    f'Site "{site}" {how}, and this model holds none of its data. These studies\' '
                    f"models still do: {listed(study.name for study in models)}."
                )
        return notes

    def _write(self, study: RegisteredStudy) -> None:
        self._open[study.name] = study
        path = self._folder / f"{study.name}.json"
        formats.REGISTERED_STUDY.write(path, {"study": study.model_dump()})

    @property
    def _folder(self) -> Path:
        return self._home.path / "studies"


def still_holds(site: str) -> str:
    """Returns what the report of a model says, once a site that trained it has left."""
    return (
        f'Site "{site}" has left the federation. This model was trained '
        "before that, and still holds its data. A new run of the study would not."
    )
