"""A real site's part in one run: its own split, and a `Site` for each of the run's fits."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from oncofed.base import formats
from oncofed.base.errors import OncofedError, RunFailedError
from oncofed.base.events import log
from oncofed.base.tensors import Tensors
from oncofed.data.account import TALLIES, account_of, survey_warnings
from oncofed.data.columns.covariates import Covariate, listed_covariates, with_covariates
from oncofed.data.columns.target_leakage import leakage_alarms
from oncofed.data.images.cache import Cache
from oncofed.data.records import Image, Split
from oncofed.data.settings import OF_THE_TASK
from oncofed.data.slides.kinds import as_integers
from oncofed.data.splits.split import split, without_validation
from oncofed.data.splits.splitters import splitter_for
from oncofed.data.survey import Survey
from oncofed.data.survival.leakage import refuse_follow_up_by_values
from oncofed.deploy.guards.gate import StudyGate
from oncofed.deploy.guards.journal import Release
from oncofed.deploy.messages import RunHeader
from oncofed.deploy.question import Question, answered
from oncofed.deploy.real_study import fold_plan
from oncofed.deploy.settings import check_has_patients, check_is_embedded
from oncofed.deploy.site_results import SiteResults
from oncofed.federation import queries, release
from oncofed.federation.failures import Code, RefusalError
from oncofed.federation.settings import Aim
from oncofed.federation.site.disclosure import Disclosure
from oncofed.federation.site.held_out import HeldOut
from oncofed.federation.site.site import Site
from oncofed.models.file import Metadata, StoredModel
from oncofed.models.signature import Signature
from oncofed.privacy.keystream import Keystream
from oncofed.privacy.withholding import ALL, too_few, trains
from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.learner import learner_for
from oncofed.runs.partition import Partition, read_data
from oncofed.runs.protections import protection_for
from oncofed.runs.protections.contract import Randomness
from oncofed.runs.simulation.baselines import trained_as_one
from oncofed.study.schema import Study, method_of
from oncofed.training.hardware import using
from oncofed.training.learner import Learner
from oncofed.training.probes import check_memory

_RECORD = "site.json"
_ONE_SPLIT: dict[Aim | None, Split] = {"inspection": "train", "evaluation": "test"}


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
        """Loads the run from disk, unless the query is the one that begins it."""
        study, blueprint, self._gate = gate.study, gate.header.blueprint, gate
        self._name, self._study, self._folder = name, study, folder
        record = folder / files.CHECKPOINT / _RECORD
        # "ahead" is what rounding left over in the splits of the sites that enrolled earlier.
        stored = formats.SITE_RUN.read(record) if record.exists() else self._begun_by(first_query)
        self._remainders = np.array(stored["ahead"], float)
        self._fits = self._read_and_split()
        self._partition = partition = self._fits[""]
        identity = [partition.fingerprint(), study.min_class_images]
        if stored.get("identity", identity) != identity:
            raise RefusalError(Code.DATA_CHANGED)
        with using(study) as device:
            self._learner = learner_for(
                study,
                device,
                partition.cache,
                stored.get("arithmetic"),
                partition.signature,
                blueprint,
            )
            self._suit(self._learner, sum(image.split == "train" for image in partition.images))
        formats.SITE_RUN.write(
            record, stored | {"identity": identity, "arithmetic": self._learner.arithmetic}
        )
        tested = [
            replace(i, split="test") for i in partition.images if study.folds or i.split == "test"
        ]
        self._held_out = HeldOut(
            folder / files.CHECKPOINT / "held-out",
            partition.served(tested, is_held_out=True),
            partition.signature.classes,
        )
        self._results = SiteResults(folder, partition, self._held_out, report)
        self._sites: dict[object, Site] = {}

    @property
    def study(self) -> Study:
        return self._study

    @property
    def has_bags(self) -> bool:
        return bool(self._partition.signature.bags)

    def has_other_files(self) -> bool:
        """Says whether an image or a table has changed, come or gone since the data was read."""
        return _stamps(self._watched) != self._watched

    def answer(self, query: queries.Query, header: RunHeader) -> Tensors:
        with using(self._study):
            return release.answer(self._site(header.fit, header.left_out), query)

    def receive(self, query: queries.Deliver, header: RunHeader) -> bool:
        """Takes the final model. Returns whether it is still to be scored."""
        self.answer(query, header.model_copy(update={"fit": ""}))
        return False

    def _begun_by(self, query: queries.Query) -> formats.Stored:
        if isinstance(query, queries.Deal):
            return {"ahead": query.remainders.tolist()}
        if isinstance(query, queries.Enrol) and (self._study.epsilon or not self._study.folds):
            return {"ahead": query.split_remainders.tolist()}
        raise RefusalError(Code.STATE_LOST)

    def _site(self, fit: str = "", left_out: tuple[tuple[Split, int], ...] = ()) -> Site:
        """Returns the site as one fit sees it. The final one answers for every fold's test."""
        if (fit, left_out) in self._sites:
            return self._sites[fit, left_out]
        if fit not in self._fits:
            raise RefusalError(Code.BAD_MESSAGE, "the study has no such fold")
        study, partition = self._study, self._fits[fit]
        images = partition.by_split([self._name])
        images["test"] = images["test"] if fit else self._held_out.tested
        protection, secret = protection_for(study), Randomness(_secret, self._draw_once)
        withheld = (*left_out, *self._withheld_in_any_fit())
        disclosure = protection.disclosure(images, partition.signature.outputs, secret, withheld)
        tallies = self._tallies(disclosure)
        site = self._sites[fit, left_out] = protection.site_type(
            self._name,
            images,
            self._learner,
            method_of(study),
            self._checkpoints(fit),
            study,
            disclosure,
            keep_model=self._keep,
            tallies=[tallies[name] for name in TALLIES],
            split_remainders=0 if study.folds else self._remainders,
            fold_remainders=self._remainders,
            held_out=replace(self._held_out, fit=fit),
            train_alone=partial(self._train_alone, partition, fit),
        )
        return site

    def _checkpoints(self, fit: str) -> Path:
        return self._folder / files.CHECKPOINT / (f"{files.FOLDS}/{fit}" if fit else "")

    def _withheld_in_any_fit(self) -> list[tuple[Split, int]]:
        """Under masks, a class that is too small to train one fold trains none.

        The folds' totals would else differ by this site's sums of that class.
        """
        if not (self._study.secure_aggregation and len(self._fits) > 1):
            return []
        minimum, classes = self._study.min_class_images, self._partition.signature.outputs
        trainings = (partition.examples([self._name], "train") for partition in self._fits.values())
        is_small = np.any([too_few(t, minimum, classes)[:ALL] for t in trainings], axis=0)
        return [("train", label) for label in np.flatnonzero(is_small).tolist()]

    def _train_alone(self, partition: Partition, fit: str, initial: Tensors) -> None:
        """Trains a fit's model on this site's images alone, and keeps its test predictions."""
        images, study, title = partition.by_split([self._name]), self._study, f"{self._name} alone"
        if images["test"] and trains(images["train"], study.min_class_images):
            first = self._learner, initial, self._checkpoints(fit) / "alone"
            alone, kept = trained_as_one(title, partition, [self._name], *first)
            tested = alone.predict(title, kept, images["test"], personal=study.personal_heads)
            replace(self._held_out, fit=fit).keep("alone", tested.images, tested.predictions)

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

    def _with_covariates(
        self, images: list[Image], covariates: tuple[Covariate, ...]
    ) -> tuple[list[Image], list[str]]:
        return with_covariates(images, covariates, required=False)

    def _split(self, images: list[Image]) -> tuple[dict[str, list[Image]], list[str]]:
        """Returns each fit's images, with any warnings. It adds to the remainders."""
        study, remainders = self._study, self._remainders
        if not study.folds:
            images, warnings = split(images, study, study.seed, remainders)
            return {"": images}, warnings
        plan = fold_plan(study, self._gate.header.sites)
        warnings = splitter_for(study).warnings(images, [])
        return plan.deal(images, self._name, study.seed, remainders), warnings

    def _draw_once(self, draw: Callable[[], Tensors]) -> Tensors:
        assert self._gate.journal
        return self._gate.journal.reply(Release("counts", "drawn once", is_lasting=True), draw)

    def _as_joined(self) -> Study:
        """Returns the study that reads the data: by the site's own labels, if it names others."""
        if not self._gate.header.question.label_column:
            return self._study
        names = {*OF_THE_TASK, "label_column", "positive", "negative"}
        return self._study.model_copy(update=self._gate.policy.model_dump(include=names))

    def _read_and_split(self) -> dict[str, Partition]:
        """Returns the site's images as each fit splits them."""
        study = self._study
        try:
            relabels = bool(self._gate.header.question.label_column)
            survey = read_data(self._as_joined(), is_real_site=True, with_unlabelled=relabels)
            check_is_embedded(survey, study)
            check_has_patients(survey, self._gate.policy)
            survey, question = self._with_all_to_read(survey), self._gate.header.question
            if question != Question():
                survey = answered(survey, question, study, self._gate.policy)
            covariates = listed_covariates(study.covariate)
            images, of_covariates = self._with_covariates(survey.images, covariates)
        except OncofedError as error:
            raise RefusalError(Code.DATA) from error
        images = [replace(image, site=self._name) for image in images]
        (source,) = survey.sources
        paths = {source.path, *source.tables, *(entry.path for entry in source.entries)}
        folders = {path.parent for path in paths - {source.path}}
        self._watched = _stamps(paths | folders | set(map(Path, study.boxes)))
        fits, warnings = self._split(images)
        if study.is_of_survival:
            fits = {fit: without_validation(of_fit) for fit, of_fit in fits.items()}
        if only := _ONE_SPLIT.get(study.aim):
            fits, warnings = {"": [replace(image, split=only) for image in fits[""]]}, []
        account = account_of(survey, study.find_copies)
        warnings = survey_warnings(survey.as_one_site()) + warnings + of_covariates
        signature = Signature(covariates, survey.classes, survey.bags, survey.outcome)
        try:
            refuse_follow_up_by_values(fits[""], covariates)
        except OncofedError as error:  # a refusal would tell of the patients
            log.warning(f"{error} Only this site can see that: tell the coordinator.")
        for alarm in leakage_alarms(fits[""], covariates, survey.classes):
            log.warning(f"{alarm} Only this site can see that: tell the coordinator.")
        whole = Partition({}, {}, account, warnings, Cache(), study, [], signature)
        return {fit: replace(whole, sites={self._name: images}) for fit, images in fits.items()}

    def _keep(self, model: StoredModel, personal: StoredModel | None) -> None:
        weights, metadata = model
        self._check_is_of_the_study(metadata)
        if self._learner.roles.has_site_models and self._study.aim != "evaluation":
            metadata = metadata.model_copy(update={"role": f"for {self._name} only"})
        self._results.keep((weights, metadata), personal)

    def _check_is_of_the_study(self, metadata: Metadata) -> None:
        architecture, blueprint = metadata.architecture, self._learner.model.blueprint
        built_as = architecture.model, architecture.blueprint, metadata.preprocessing.preparation
        is_same_model = built_as == (self._study.model, blueprint, self._study.preparation)
        expected, delivered = (
            (signature.covariates, signature.classes, as_integers(signature.bags)[0])
            for signature in (self._partition.signature, metadata.signature)
        )
        if expected != delivered or not (is_same_model or self.has_bags):
            raise RefusalError(Code.BAD_MESSAGE)


def _secret(_purpose: str) -> Keystream:
    return Keystream.secret()


def _stamps(paths: Iterable[Path]) -> dict[Path, object]:
    def stamp(path: Path) -> object:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return {path: stamp(path) for path in paths}
