"""The precautions of a real site under ε, by which no patient affects what is sent of another."""

from dataclasses import replace
from itertools import chain

from oncofed.base import formats
from oncofed.base.events import log
from oncofed.data.account import TALLIES
from oncofed.data.columns.covariates import Covariate, with_covariates_of_each
from oncofed.data.records import Image
from oncofed.data.settings import PartitionSettings
from oncofed.data.splits.at_site import FoldPlan
from oncofed.data.splits.keyed import split_by_key
from oncofed.data.survey import Survey
from oncofed.deploy.messages import RunHeader
from oncofed.deploy.site_run import SiteRun
from oncofed.federation import queries
from oncofed.federation.failures import Code, RefusalError
from oncofed.federation.site.disclosure import Disclosure
from oncofed.models.file import StoredModel
from oncofed.runs.folder import PENDING
from oncofed.study.schema import Study
from oncofed.training.learner import Learner
from oncofed.training.private import mixes_images


class PrivateSiteRun(SiteRun):
    def receive(self, query: queries.Deliver, header: RunHeader) -> bool:
        """Stores the final model without running it on any image, for `delivery.py` to score."""
        if not query.has_the_weights_of(self._site()):
            raise RefusalError(Code.BAD_MESSAGE)
        self._check_is_of_the_study(query.metadata)
        self._results.store(self._folder, query.weights, query.metadata)
        delivery = {
            "heading": self._gate.header.model_dump(),
            "personal_heads": query.personal_heads,
        }
        formats.DELIVERY.write(self._folder / PENDING, delivery)
        return True

    def _suit(self, learner: Learner, n_training: int) -> None:
        """Tries a whole batch, since whether one fits must not tell how many images there are."""
        super()._suit(learner, self._study.batch_size)
        if mixes_images(learner.model):
            raise RefusalError(Code.BAD_MESSAGE, "its model normalises each image by the others")
        # Rounding depends on an image's place in its batch, and so on the other patients.
        learner.model.batch_size = 1

    def _tallies(self, disclosure: Disclosure) -> dict[str, int]:
        """Counts patients by their noisy number, and nothing else."""
        assert disclosure.noise
        patients, partition = int(disclosure.noise.counts.sum()), self._partition
        has_ids = all(image.patient for image in partition.images)
        noisy = {"groups": patients, "images_with_patient": patients * has_ids}
        return dict.fromkeys(TALLIES, 0) | noisy | {"synthetic": partition.account.synthetic}

    def _with_all_to_read(self, survey: Survey) -> Survey:
        """Keeps copies whose labels conflict, and pictures that stand in for a missing image.

        Both are found by comparing patients, so leaving them out would let one remove another.
        """
        survey.images += chain(survey.placeholders, *survey.conflicts)
        survey.conflicts, survey.placeholders = [], []
        return survey

    def _with_covariates(
        self, images: list[Image], covariates: tuple[Covariate, ...]
    ) -> tuple[list[Image], list[str]]:
        return with_covariates_of_each(images, covariates) if covariates else (images, [])

    def _split(self, images: list[Image]) -> tuple[dict[str, list[Image]], list[str]]:
        """Splits by a secret hash of each patient, so that no patient moves another."""
        images, warnings = split_by_key(images, self._study, self._gate.keys.split_key)
        for warning in warnings:
            log.warning(warning)
        if self._study.folds:
            images = [replace(image, split="train") for image in images]
        return {"": images}, warnings

    def _keep(self, model: StoredModel, personal: StoredModel | None) -> None:
        """First trains the baseline for the site's own report, which unlike the joint one's has no
        noise. Only heads are solved, so the delivered encoder is still the first one."""
        study, partition = self._study, self._partition
        fits = {"": partition.images}
        if study.baselines and study.folds:
            # No patient of the study validates, but a site by itself would set some aside.
            shares = {"test_share", "validation_share"} if study.is_of_survival else {"test_share"}
            plan = FoldPlan(PartitionSettings(**study.model_dump(include={"folds", *shares})))
            remainders = plan.no_remainders(partition.signature.outputs)
            fits = plan.deal(partition.images, self._name, study.seed, remainders)
        for fit, images in fits.items() if study.baselines else ():
            self._train_alone(replace(partition, sites={self._name: images}), fit, model[0])
        super()._keep(model, personal)


def site_run_for(study: Study) -> type[SiteRun]:
    return PrivateSiteRun if study.epsilon else SiteRun
