"""A real site's part in one run: its own split, its `Site`, and its own model and report."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from oncofed.base import formats
from oncofed.base.errors import OncofedError, RunFailedError
from oncofed.base.events import log
from oncofed.base.progress import announce
from oncofed.base.tensors import Tensors
from oncofed.data.account import TALLIES, account_of, survey_warnings
from oncofed.data.columns.covariates import listed_covariates, with_covariates
from oncofed.data.columns.target_leakage import leakage_alarms
from oncofed.data.images.cache import Cache
from oncofed.data.records import Image
from oncofed.data.slides.kinds import as_integers
from oncofed.data.splits.split import split
from oncofed.data.survey import Survey
from oncofed.deploy.guards.gate import StudyGate
from oncofed.deploy.guards.journal import Release
from oncofed.deploy.settings import check_has_patients, check_is_embedded
from oncofed.federation import queries, release
from oncofed.federation.failures import Code, RefusalError
from oncofed.federation.site.disclosure import Disclosure
from oncofed.inference.evaluate import write_evaluation
from oncofed.inference.loaded import LoadedModel
from oncofed.models.file import Metadata, StoredModel, write_model
from oncofed.models.signature import Signature
from oncofed.privacy.keystream import Keystream
from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.learner import learner_for
from oncofed.runs.partition import Partition, read_data
from oncofed.runs.protections import protection_for
from oncofed.runs.protections.contract import Randomness
from oncofed.study.checking import checked
from oncofed.study.schema import Study, method_of
from oncofed.study.settings import EvaluateSettings, ReadingSettings
from oncofed.training.hardware import using
from oncofed.training.learner import Learner
from oncofed.training.probes import check_memory

_RECORD, _PERSONAL = "site.json", "personal"
_UNPROTECTED = (
    "This report is the site's own, and exact. The study's masks and noise do not cover it, so "
    "sharing it, or any figure from it, falls outside their guarantee."
)


class SiteRun:
    """A site's data and model for one run. It answers queries, and keeps the final model."""

    def __init__(
        self,
        name: str,
        gate: StudyGate,
        folder: RunFolder,
        first_query: queries.Query,
        report: Report,
    ) -> None:
        """Loads the run. A first query of `Enrol` begins one, and any other finds it on disk."""
        study, blueprint, self._gate = gate.study, gate.header.blueprint, gate
        self._name, self._study, self._folder, self._report = name, study, folder, report
        record = folder / files.CHECKPOINT / _RECORD
        # "ahead" is what rounding left over in the splits of the sites that enrolled earlier.
        if record.exists():
            stored = formats.SITE_RUN.read(record)
        elif isinstance(first_query, queries.Enrol):
            stored = {"ahead": first_query.split_remainders.tolist()}
        else:
            raise RefusalError(Code.STATE_LOST)
        remainders = np.array(stored["ahead"], float)
        self._partition = partition = self._read_and_split(remainders)
        identity = [partition.fingerprint(), study.min_class_images]
        if stored.get("identity", identity) != identity:
            raise RefusalError(Code.DATA_CHANGED)
        images = partition.by_split([name])
        with using(study) as device:
            learner = learner_for(
                study,
                device,
                partition.cache,
                stored.get("arithmetic"),
                partition.signature,
                blueprint,
            )
            self._suit(learner, len(images["train"]))
        formats.SITE_RUN.write(
            record, stored | {"identity": identity, "arithmetic": learner.arithmetic}
        )
        protection = protection_for(study)
        secret = Randomness(lambda _: Keystream.secret(), self._draw_once)
        disclosure = protection.disclosure(
            images, partition.signature.outputs, secret, gate.header.left_out
        )
        tallies = self._tallies(disclosure)
        self._site = protection.site_type(
            name,
            images,
            learner,
            method_of(study),
            folder / files.CHECKPOINT,
            study,
            disclosure,
            keep_model=self._keep,
            tallies=[tallies[name] for name in TALLIES],
            split_remainders=remainders,
        )

    @property
    def study(self) -> Study:
        return self._study

    @property
    def has_bags(self) -> bool:
        return bool(self._partition.signature.bags)

    def has_other_files(self) -> bool:
        """Says whether an image or a table has changed, come or gone since the data was read."""
        return _stamps(self._watched) != self._watched

    def answer(self, query: queries.Query) -> Tensors:
        with using(self._study):
            return release.answer(self._site, query)

    def receive(self, query: queries.Deliver) -> bool:
        """Takes the final model. Returns whether it is still to be scored."""
        self.answer(query)
        return False

    def _suit(self, learner: Learner, n_training: int) -> None:
        """Refuses a model that this site cannot run."""
        batch = min(self._study.batch_size, n_training)
        try:
            check_memory(learner, *self._study.width_and_height, batch)
        except RunFailedError as error:  # which no image had a part in
            raise RefusalError(Code.OUT_OF_MEMORY) from error

    def _tallies(self, disclosure: Disclosure) -> dict[str, int]:
        return {tally: int(getattr(self._partition.account, tally)) for tally in TALLIES}

    def _with_all_to_read(self, survey: Survey) -> Survey:
        """Returns the survey with every image that the study reads."""
        return survey

    def _split(self, images: list[Image], remainders: np.ndarray) -> tuple[list[Image], list[str]]:
        return split(images, self._study, self._study.seed, remainders)

    def _draw_once(self, draw: Callable[[], Tensors]) -> Tensors:
        assert self._gate.journal
        return self._gate.journal.reply(Release("counts", "drawn once", is_lasting=True), draw)

    def _read_and_split(self, remainders: np.ndarray) -> Partition:
        """Splits the site's images, and adds what rounding left over to `remainders`."""
        study = self._study
        try:
            survey = read_data(study, is_real_site=True)
            check_is_embedded(survey, study)
            check_has_patients(survey, self._gate.policy)
            survey = self._with_all_to_read(survey)
            covariates = listed_covariates(study.covariate)
            images, of_covariates = with_covariates(survey.images, covariates, required=False)
        except OncofedError as error:
            raise RefusalError(Code.DATA) from error
        images = [replace(image, site=self._name) for image in images]
        (source,) = survey.sources
        paths = {source.path, *source.tables, *(entry.path for entry in source.entries)}
        folders = {path.parent for path in paths - {source.path}}
        self._watched = _stamps(paths | folders | set(map(Path, study.boxes)))
        images, warnings = self._split(images, remainders)
        account = account_of(survey, study.find_copies)
        warnings = survey_warnings(survey) + warnings + of_covariates
        signature = Signature(covariates, survey.classes, survey.bags)
        for alarm in leakage_alarms(images, covariates, survey.classes):
            log.warning(f"{alarm} Only this site can see that: tell the coordinator.")
        return Partition({self._name: images}, {}, account, warnings, Cache(), study, [], signature)

    def _keep(self, model: StoredModel, personal: StoredModel | None) -> None:
        """Stores the final models, each with a report on the site's own test images."""
        folder, (weights, metadata) = self._folder, model
        self._check_is_of_the_study(metadata)
        if self._site.learner.roles.has_site_models:
            metadata = metadata.model_copy(update={"role": f"for {self._name} only"})
        self._store(folder, weights, metadata)
        self._score(folder)
        announce(f"The model and this site's own report are in {folder.path}.")
        if personal:
            self._store(subfolder := RunFolder(folder / _PERSONAL), *personal)
            self._score(subfolder)
            announce(
                f"The one with this site's personal head, and its report, are in {subfolder.path}."
            )

    def _check_is_of_the_study(self, metadata: Metadata) -> None:
        architecture, blueprint = metadata.architecture, self._site.learner.model.blueprint
        built_as = architecture.model, architecture.blueprint, metadata.preprocessing.preparation
        is_same_model = built_as == (self._study.model, blueprint, self._study.preparation)
        expected, delivered = (
            (signature.covariates, signature.classes, as_integers(signature.bags)[0])
            for signature in (self._partition.signature, metadata.signature)
        )
        if expected != delivered or not (is_same_model or self.has_bags):
            raise RefusalError(Code.BAD_MESSAGE)

    def _store(self, folder: RunFolder, weights: Tensors, metadata: Metadata) -> None:
        partition = self._partition
        folder.set_mark("evaluate", seen=partition.seen)
        local = metadata.model_copy(
            update={"class_names": partition.account.class_names, "bags": partition.signature.bags}
        )
        write_model(folder / files.MODEL, weights, local)
        partition.write_splits(folder / files.SPLITS)

    def _score(self, folder: RunFolder) -> None:
        partition, study = self._partition, self._study
        warnings = partition.warnings + ([_UNPROTECTED] if self._gate.journal else [])
        if tested := [image for image in partition.images if image.split == "test"]:
            settings = checked(
                EvaluateSettings, study.model_dump(include=set(ReadingSettings.model_fields))
            )
            loaded = LoadedModel(folder / files.MODEL, settings)
            results = write_evaluation(
                loaded, tested, partition.account, warnings, [], settings, folder, self._report
            )
            for alarm in results.alarms:
                log.warning(f"On this site's test: {alarm} Only this site can see that.")


def _stamps(paths: Iterable[Path]) -> dict[Path, object]:
    def stamp(path: Path) -> object:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return {path: stamp(path) for path in paths}
