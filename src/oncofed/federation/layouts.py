"""The tensors that each reply holds, and no others. Both ends hold every reply to this."""

import math

import torch

from oncofed.algorithms.contract import Method, dry_round
from oncofed.base.quantised import quantised, shapes_in
from oncofed.base.tensors import Tensors
from oncofed.data.appearance import MEASURES
from oncofed.data.signature import PLAIN, Signature
from oncofed.data.subgroups import listed_subgroups
from oncofed.federation import tasks
from oncofed.metrics import sums
from oncofed.metrics.classes import SCALES
from oncofed.metrics.histogram import BINS
from oncofed.models.names import HEAD_WEIGHT
from oncofed.models.roles import Roles

Layout = dict[str, tuple[tuple[int, ...], torch.dtype]]  # each tensor's shape and type
# The fields of its `DataAccount` that a real site tells. Enrolments store them in this order.
TALLIES = (
    "groups",
    "images_with_patient",
    "images_with_copies",
    "searched_for_copies",
    "synthetic",
)
_ANY = -1  # a length that depends on the site


class Layouts:
    """The layout of each task's reply in one run, whose method and model decide some of them."""

    def __init__(
        self, method: Method, roles: Roles, signature: Signature = PLAIN, *, compress: bool = False
    ) -> None:
        self.signature = signature
        self._method, self._roles, self._compress = method, roles, compress
        self._of_training: Layout | None = None
        self._shapes: dict[str, tuple[int, ...]] = {}  # that its quantised tensors state

    def of(self, task: tasks.Task) -> Layout:
        named, classes = len(self.signature.classes), self.signature.outputs
        match task:
            case tasks.Enrol():
                by_split = _integers(
                    counts=(3, classes),
                    withheld=(3, classes + 1),
                    minimum=(),
                    tallies=(len(TALLIES),),
                    bags=(3,),
                )
                return by_split | _doubles(split_remainders=(3, classes))
            case tasks.DescribeAppearance():
                return _doubles(appearance=(2, MEASURES))
            case tasks.SumCovariates(covariates):
                return _doubles(**dict.fromkeys(("counts", "sums", "squares"), (len(covariates),)))
            case tasks.SumTiles():
                width = self.signature.bags.width if self.signature.bags else 0
                return _doubles(counts=(), sums=(width,), squares=(width,))
            case tasks.MeasureStatistics(weights):
                return _layout_of(Tensors.join(averaged=weights.only(self._roles.averaged)))
            case tasks.SumFeatures(weights):
                width = weights[HEAD_WEIGHT].shape[1]
                squares = 1 if named else 2, width, width
                return _doubles(counts=(classes,), sums=(classes, width), squares=squares)
            case tasks.TryHeads() | tasks.Validate():
                heads = len(task.heads.biases) if isinstance(task, tasks.TryHeads) else 1
                if named:
                    return _doubles(
                        **dict.fromkeys(("histograms", "balanced"), (heads, named, 2, BINS)),
                        losses=(heads, named, len(SCALES)),
                        confusion=(heads, named, named),
                    )
                histograms = heads, 2, BINS
                return _doubles(histograms=histograms, balanced=histograms, losses=(heads,))
            case tasks.Train(_, weights):
                if not self._of_training:
                    reply = self._training(weights)
                    self._of_training, self._shapes = _layout_of(reply), shapes_in(reply)
                return self._of_training
            case tasks.TestSubgroups():
                names = listed_subgroups(task.subgroups)[1]
                stacked = sums.stacked([sums.zeros(task.edges.numpy(), named)] * len(names))
                return _doubles(**{name: array.shape for name, array in stacked.items()})
            case tasks.Test():
                zeros = sums.zeros(task.edges.numpy(), named)
                return _doubles(**{name: array.shape for name, array in zeros.items()})
            case tasks.Predict():
                rows = (_ANY,)
                return _integers(labels=rows, predicted=rows, groups=rows) | _doubles(
                    probabilities=rows
                )
            case tasks.Deliver():
                return {}

    def fits(self, task: tasks.Task, reply: Tensors) -> bool:
        found, layout = _layout_of(reply), self.of(task)
        is_laid_out = found.keys() == layout.keys() and all(
            found[name] == (shape, kind) or (shape == (_ANY,) and found[name][1] == kind)
            for name, (shape, kind) in layout.items()
        )
        return is_laid_out and shapes_in(reply).items() <= self._shapes.items()

    def size(self, task: tasks.Task) -> int:
        """The bytes in the reply's tensors."""
        return sum(math.prod(shape) * kind.itemsize for shape, kind in self.of(task).values())

    def _training(self, weights: Tensors) -> Tensors:
        _, upload = dry_round(self._method, weights.only(self._roles.shared))
        averaged = weights.only(self._roles.averaged)
        upload = quantised(upload) if self._compress else upload
        return Tensors.join(upload=upload, averaged=averaged, loss=0)


def _layout_of(tensors: Tensors) -> Layout:
    return {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in tensors.items()}


def _doubles(**shapes: tuple[int, ...]) -> Layout:
    return {name: (shape, torch.float64) for name, shape in shapes.items()}


def _integers(**shapes: tuple[int, ...]) -> Layout:
    return {name: (shape, torch.int64) for name, shape in shapes.items()}
