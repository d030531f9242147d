"""The base classes of queries. A query is one thing that a coordinator can ask of a site.

A query's fields are what is sent to the site. Its methods say which images the reply may rest on,
how it is computed, and what it must look like. Its `notice` tells a privacy officer what leaves.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol, get_args

from oncofed.base.tensors import Tensors
from oncofed.data.examples import Examples
from oncofed.federation.failures import Code, RefusalError
from oncofed.federation.layouts import Layout, RunContext, layout_of
from oncofed.federation.queries.bounds import are_bounded
from oncofed.federation.recipe import RecipeRules
from oncofed.federation.settings import Aim
from oncofed.federation.site.site import Site
from oncofed.models.names import HEAD_WEIGHT, weights_of
from oncofed.privacy.budget import Purpose, SiteNoise
from oncofed.privacy.settings import ProtectionKind

# Totals of one family are so alike that their difference would show a site that only one has.
# So under secure aggregation all are over the same sites, but for the updates of rounds.
Family = Literal["round", "test", "description", "training"]
EVERY_AIM: tuple[Aim, ...] = get_args(Aim)
OF_THE_HEAD: tuple[Aim, ...] = ("training", "inspection")
OF_THE_TEST: tuple[Aim, ...] = ("training", "evaluation")


@dataclass(frozen=True)
class Notice:
    """What a privacy officer is told of a query."""

    when: str
    parts: str  # the names of the reply's parts, with spaces between them
    meaning: str  # for the table in docs/messages.md
    in_review: str = ""  # its line in the review of a study, unless another query's covers it


class ApprovedStudy(Protocol):
    """The settings that decide which queries a study has. A site's approval covers them."""

    @property
    def rounds(self) -> int: ...
    @property
    def classes(self) -> tuple[str, ...]: ...
    @property
    def covariate(self) -> tuple[str, ...]: ...
    @property
    def subgroup(self) -> tuple[str, ...]: ...
    @property
    def pooling(self) -> str: ...
    @property
    def personal_heads(self) -> bool: ...
    @property
    def batchnorm(self) -> str: ...
    @property
    def folds(self) -> int | str | None: ...
    @property
    def leaves_sites_out(self) -> bool: ...
    @property
    def baselines(self) -> bool: ...
    @property
    def unit(self) -> tuple[str, ...]: ...
    @property
    def unit_pooling(self) -> str: ...
    @property
    def is_of_survival(self) -> bool: ...
    @property
    def rules(self) -> RecipeRules: ...
    @property
    def aim(self) -> Aim | None: ...


@dataclass(frozen=True)
class Query:
    """One request from the coordinator, with the rules for a site's reply to it."""

    notice: ClassVar[Notice]
    answered_under: ClassVar[ProtectionKind] = ProtectionKind.WITHOUT_NOISE  # at a real site
    is_summed: ClassVar[bool] = True  # and so is masked, under secure aggregation
    needs_every_site: ClassVar[bool] = True  # or else a quorum will do
    family: ClassVar[Family] = "training"
    is_lasting: ClassVar[bool] = False  # its stored reply may be asked for after later rounds
    serves: ClassVar[tuple[Aim, ...]] = ("training",)  # the studies that may have it
    is_of_slides: ClassVar[bool | None] = None  # if only sites with slides, or without, are asked
    is_of_survival: ClassVar[bool | None] = False  # None, if studies of any outcome have it
    # Under masks, it gets its first answer ever after. Many would add up to the site's own sums.
    is_answered_once: ClassVar[bool] = False
    is_journalled: ClassVar[bool] = True  # or else it sends nothing, and is carried out each time
    rests_on: ClassVar[tuple[type["Query"], ...]] = ()  # under ε, the site's replies that it reads

    @property
    def name(self) -> str:
        """Under ε each name has one share of the budget, and so is answered once."""
        return type(self).__name__

    @property
    def round_number(self) -> int | None:
        """The round of training that the query is, if it is one."""
        return None

    @classmethod
    def is_part_of(cls, study: ApprovedStudy) -> bool:
        """Says whether the study has queries of this kind."""
        return True

    def is_in_scope(self, study: ApprovedStudy) -> bool:
        """Says whether this query asks for no more than the study does."""
        return self.is_part_of(study)

    def is_answered_at(self, site: Site) -> bool:
        return site.settings.protection in self.answered_under

    def is_well_formed(self, site: Site) -> bool:
        """Says whether the fields suit the site's model, and ask for no more than is allowed."""
        return True

    def examples(self, site: Site) -> Examples:
        """Returns the only images that the reply may rest on. None of them is withheld."""
        return site.no_images

    def compute(self, site: Site, examples: Examples) -> Tensors:
        """Computes the reply, before any noise or mask."""
        raise RefusalError(Code.BAD_MESSAGE)

    def layout(self, run: RunContext) -> Layout:
        """Returns the tensors that the reply holds, and no others."""
        return {}

    def fits(self, reply: Tensors, run: RunContext) -> bool:
        return layout_of(reply) == self.layout(run)

    def is_plausible(self, reply: Tensors) -> bool:
        """Says whether some images could have given a reply that is finite, and in its layout.

        The scores' formulas would fail on one that none could. A lie may well be plausible.
        """
        return True

    def reply_bytes(self, run: RunContext) -> int:
        return sum(math.prod(shape) * kind.itemsize for shape, kind in self.layout(run).values())


@dataclass(frozen=True)
class WithWeights(Query):
    """A query about a model. A transport may send less of it, if the site has the rest."""

    weights: Tensors  # the whole global model

    @property
    def width(self) -> int:
        """The number of the head's inputs."""
        return self.weights[HEAD_WEIGHT].shape[1]

    def has_the_weights_of(self, site: Site) -> bool:
        return layout_of(self.weights) == layout_of(weights_of(site.learner.model))


@dataclass(frozen=True)
class Noised(WithWeights):
    """A sum under ε, to which `release.py` adds noise.

    Its sensitivity must be 1: no patient may move the reply further than that, as one vector.
    """

    answered_under = ProtectionKind.WITH_NOISE

    n_sharing_sites: int  # how many sites share the noise; 1, if each adds it in full

    @property
    def purpose(self) -> Purpose:
        """The part of the budget that the reply spends."""
        raise NotImplementedError

    @property
    def also_spends(self) -> type[Query] | None:
        """Another kind of query whose part this one takes too, and which then goes unanswered."""
        return None

    def after_noise(self, site: Site, noisy: Tensors) -> Tensors:
        """Returns the reply. What is worked out from noisy sums costs no further privacy."""
        return noisy

    @staticmethod
    def noise_at(site: Site) -> SiteNoise:
        assert site.disclosure.noise
        return site.disclosure.noise

    def is_well_formed(self, site: Site) -> bool:
        """Says whether the reply has a share of the budget, and the weights suit the model.

        An odd shape could broadcast, and count a patient many times; or fail on some only.
        """
        has_budget = self.noise_at(site).budget.share(self.purpose) > 0
        return has_budget and self.has_the_weights_of(site)

    def is_plausible(self, reply: Tensors) -> bool:
        return are_bounded(*reply.values())
