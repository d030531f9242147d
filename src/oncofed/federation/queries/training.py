"""The queries of a round of training."""

from dataclasses import dataclass
from functools import partial

from oncofed.algorithms.contract import LocalWork
from oncofed.base.quantised import restored, shapes_in, with_feedback
from oncofed.base.seeds import stream
from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.federation.layouts import Layout, RunContext, doubles, layout_of
from oncofed.federation.queries.contract import ApprovedStudy, Noised, Notice, WithWeights
from oncofed.federation.site.site import Site
from oncofed.federation.site.state import Accepted, SiteState, StateFolder
from oncofed.privacy.budget import Purpose, SiteNoise
from oncofed.privacy.settings import ProtectionKind
from oncofed.training.hardware import seeded
from oncofed.training.local import train_locally
from oncofed.training.private import by_patient, clipped_sum


class _RoundQuery(WithWeights):
    needs_every_site = False
    family = "round"

    round: int

    @property
    def round_number(self) -> int:
        return self.round

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        return bool(study.rounds)

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        return 1 <= self.round <= study.rounds

    def examples(self, site: Site) -> Examples:
        return site.training_images

    def is_budgeted(self, site: Site, noise: SiteNoise) -> bool:
        return 1 <= self.round <= noise.budget.rounds and self.has_the_weights_of(site)


@dataclass(frozen=True)
class Train(_RoundQuery):
    """Asks for one round of training, and the method's upload."""

    notice = Notice(
        when="Each round",
        parts="upload averaged loss",
        meaning="The change to the model's weights after training on the site's images, with any "
        "terms of the method's own; with some settings, the mean and spread of the signals; and "
        "the mean error",
        in_review="in each round, what the training images change in the model",
    )
    answered_under = ProtectionKind.WITHOUT_NOISE | ProtectionKind.PRIVATE

    round: int
    broadcast: Tensors
    accepted: Accepted
    still_needed: Accepted  # the best round's state, which must outlive later ones

    def is_well_formed(self, site: Site) -> bool:
        """Says whether the site may train, and under ε whether the round is new and budgeted.

        Under ε a round must follow the accepted one, or it could build on its own draws.
        """
        if not (noise := site.disclosure.noise):
            return site.may_train
        is_new = self.accepted.get(site.name, 0) < self.round
        return site.may_train and is_new and self.is_budgeted(site, noise)

    def compute(self, site: Site, examples: Examples) -> Tensors:
        learner, method, roles = site.learner, site.method, site.learner.roles
        state = site.state(self.weights, self.accepted)
        learner.load(start := self.weights | state.own_weights)
        steps, images = site.steps(examples, self.round)
        with seeded(site.seed(self.round, "dropout"), learner.device):
            result = train_locally(
                learner.parameters(roles.shared),
                learner.parameters(roles.averaged + roles.personal).values(),
                steps,
                method.correction(restored(self.broadcast), state.memory),
                learner.settings,
                track_gradient=method.wants_mean_gradient,
            )
            unshared = learner.read(roles.averaged + roles.personal)
            work = LocalWork(
                delta=learner.read(roles.shared) - self.weights.only(roles.shared),
                images=images,
                loss=result.loss,
                steps=result.steps,
                momentum=learner.settings.momentum,
                mean_gradient=result.mean_gradient,
                full_gradient=partial(site.full_gradient, start, examples, self.round),
            )
            next_memory = method.remember(state.memory, work)
            upload = method.upload(work, state.memory, next_memory)
        upload, residual = (
            with_feedback(upload, state.residual) if site.settings.compress else (upload, Tensors())
        )
        if site.has_state:
            keeping = self.accepted.get(site.name, 0), self.still_needed.get(site.name, 0)
            next_state = SiteState(next_memory, unshared.only(roles.kept_at_sites), residual)
            StateFolder(site.folder).propose(self.round, next_state, keeping)
        return Tensors.join(
            upload=upload,
            averaged=work.images * unshared.only(roles.averaged),
            loss=work.images * result.loss,
        )

    def layout(self, run: RunContext) -> Layout:
        return run.update_layout(self.weights)[0]

    def fits(self, reply: Tensors, run: RunContext) -> bool:
        layout, shapes = run.update_layout(self.weights)
        return layout_of(reply) == layout and shapes_in(reply).items() <= shapes.items()


@dataclass(frozen=True)
class SumGradients(_RoundQuery, Noised):
    """Asks for every training patient's clipped gradient, for the coordinator's one step."""

    notice = Notice(
        when="Each round, if the study has any, under masks",
        parts="gradient",
        meaning="The change that would help the model on the training patients, with each one's "
        "part cut to a fixed size. Without masks, `Train` below is made of such changes, and tells "
        "no error.",
        in_review="in each round, what the training images change in the model",
    )
    answered_under = ProtectionKind.PRIVATE_MASKED

    round: int

    @property
    def purpose(self) -> Purpose:
        return "gradients"

    def is_well_formed(self, site: Site) -> bool:
        return site.may_train and self.is_budgeted(site, self.noise_at(site))

    def compute(self, site: Site, examples: Examples) -> Tensors:
        learner, counts = site.learner, self.noise_at(site).counts[0]
        learner.load(self.weights)
        patients, random = by_patient(examples), stream(site.seed(self.round, "batches"))
        with seeded(site.seed(self.round, "dropout"), learner.device):
            total = clipped_sum(learner, patients, counts, site.settings.clip_norm, random)
        return Tensors.join(gradient=total)

    def layout(self, run: RunContext) -> Layout:
        gradient = Tensors.join(gradient=self.weights.only(run.roles.shared))
        return doubles(**{name: tuple(tensor.shape) for name, tensor in gradient.items()})
