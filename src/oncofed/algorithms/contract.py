"""What a method is: the steps that it may override, and the values that they read and return.

A method never loops over rounds, sites or batches. It sees the trainable weights alone, by name.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from oncofed.base.settings import Settings
from oncofed.base.tensors import Tensors


@dataclass(frozen=True)
class Correction:
    """Local training follows `gradient + pull·(w − x) + offset`, x being the global weights."""

    pull: float = 0.0
    offset: Tensors | None = None


@dataclass(frozen=True)
class LocalWork:
    """What one site did in one round."""

    delta: Tensors  # local weights less global weights
    images: int
    loss: float  # the mean over its steps
    steps: float  # of the optimiser; a warm-up step at half the learning rate counts as half
    momentum: float  # of SGD; 0 under Adam
    mean_gradient: Tensors  # of the raw minibatch gradients; empty unless the method wants it
    full_gradient: Callable[[], Tensors]  # at the global weights; costs a pass over the data


@dataclass(frozen=True)
class Single:
    """One site's own term of a total."""

    upload: Tensors
    images: int


@dataclass(frozen=True)
class Total:
    """The sum of a round's accepted uploads."""

    sums: Tensors
    sites: int  # that reported
    images: int  # at the sites that reported
    enrolled_images: int  # at all sites
    singles: tuple[Single, ...] = ()  # only for a method that `needs_single_updates`

    @property
    def mean_delta(self) -> Tensors:
        """The sites' updates averaged by their images, if uploads hold `delta` times `images`."""
        return self.sums.part("delta") / self.images


@dataclass(frozen=True)
class Server:
    """The coordinator's state: the global weights, and whatever else the method carries along."""

    weights: Tensors
    memory: Tensors = field(default_factory=Tensors)


class Method(Settings):
    """A way to train across sites. As it stands it is FedAvg: override the steps that differ.

    Each annotated attribute is an option, and so a flag, a study-file key and a Python keyword.
    A method keeps no state of its own: what it remembers, it returns, so that a run can resume.
    A round takes the steps in the order below.
    """

    title: ClassVar[str]  # for help and reports, of a shipped method
    wants_mean_gradient: ClassVar[bool] = False  # fills in `LocalWork.mean_gradient`
    needs_single_updates: ClassVar[bool] = False  # fills in `Total.singles`
    sites_needed: ClassVar[int] = 2  # in a round; a federation with fewer is warned

    def start(self, weights: Tensors) -> Server:
        """The coordinator's state before the first round."""
        return Server(weights)

    def start_site(self, weights: Tensors) -> Tensors:
        """A site's memory before the first round that it takes part in."""
        return Tensors()

    def broadcast(self, server: Server) -> Tensors:
        """What the coordinator sends to sites besides the weights."""
        return Tensors()

    def correction(self, broadcast: Tensors, memory: Tensors) -> Correction:
        """What a site adds to each gradient in this round."""
        return Correction()

    def remember(self, memory: Tensors, work: LocalWork) -> Tensors:
        """The site's next memory. It takes effect only if the site's upload is accepted."""
        return memory

    def upload(self, work: LocalWork, memory: Tensors, next_memory: Tensors) -> Tensors:
        """What the site sends, with the same names and shapes in every round."""
        return Tensors.join(delta=work.images * work.delta)

    def step(self, server: Server, total: Total) -> Server:
        """The coordinator's next state, from the sum of the uploads."""
        return Server(server.weights + total.mean_delta, server.memory)

    def average(self, total: Total) -> Tensors:
        """The BatchNorm statistics, from each site's times its images. Never extrapolate them."""
        return total.sums / total.images


def dry_round(method: Method, weights: Tensors) -> tuple[Tensors, Tensors]:
    """A site's next memory and its upload after made-up work, to learn their names and shapes."""
    import torch  # which `oncofed --help` must not wait for

    work = LocalWork(
        delta=weights,
        images=1,
        loss=1.0,
        steps=1,
        momentum=0,
        mean_gradient=weights,
        full_gradient=lambda: weights,
    )
    with torch.random.fork_rng(devices=[]):  # so that real steps draw what they would have
        memory = method.start_site(weights)
        next_memory = method.remember(memory, work)
        return next_memory, method.upload(work, memory, next_memory)
