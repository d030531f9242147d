"""The tensors that each reply holds, and no others. Both ends hold every reply to this."""

import math

import torch

from oncofed.algorithms.contract import Method, dry_round
from oncofed.algorithms.private_head import OCTAVES
from oncofed.algorithms.triangles import triangle_size
from oncofed.base.quantised import quantised, shapes_in
from oncofed.base.tensors import Tensors
from oncofed.data.appearance import MEASURES
from oncofed.data.settings import MOST_CLASSES
from oncofed.data.signature import Signature
from oncofed.data.subgroups import listed_subgroups
from oncofed.federation import tasks
from oncofed.federation.settings import FederationSettings
from oncofed.metrics import noisy, sums
from oncofed.metrics.classes import SCALES
from oncofed.metrics.histogram import BINS
from oncofed.models.finder import FINDER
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
_OF_FEATURES = tasks.SumFeatures | tasks.SumClasses | tasks.OfTheNoisyHead


class Layouts:
    """The layout of each task's reply in one run, whose method and model decide some of them."""

    def __init__(
        self, method: Method, roles: Roles, signature: Signature, settings: FederationSettings
    ) -> None:
        self.signature, self.is_masked = signature, settings.secure_aggregation
        self._method, self._roles, self._compress = method, roles, settings.compress
        self._of_training: Layout | None = None
        self._shapes: dict[str, tuple[int, ...]] = {}  # that its quantised tensors state

    def of(self, task: tasks.Task) -> Layout:
        named, classes = len(self.signature.classes), self.signature.outputs
        width = task.weights[HEAD_WEIGHT].shape[1] if isinstance(task, _OF_FEATURES) else 0
        match task:
            case tasks.Identify():
                return _bytes(key=32)
            case tasks.Propose() if self.is_masked:
                terms = _integers(meanings=(2, MOST_CLASSES), fewest=(), shares=())
                return _bytes(key=32, signature=64) | terms
            case tasks.Propose():
                return _integers(meanings=(2, MOST_CLASSES))
            case tasks.Unmask():
                return _bytes(seed=32)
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
            case tasks.SumDescriptions():
                return _doubles(tallies=(len(TALLIES),), appearance=(3, MEASURES))
            case tasks.SumCovariates(covariates):
                return _doubles(**dict.fromkeys(("counts", "sums", "squares"), (len(covariates),)))
            case tasks.SumTiles():
                width = self.signature.bags.width if self.signature.bags else 0
                return _doubles(counts=(), sums=(width,), squares=(width,))
            case tasks.MeasureStatistics(weights):
                return layout_of(Tensors.join(averaged=weights.only(self._roles.averaged)))
            case tasks.SumPatches(weights):
                width = len(weights.get(FINDER, ()))
                return _doubles(counts=(2,), sums=(2, width), squares=(triangle_size(width),))
            case tasks.TestMarks():
                return _doubles(counts=(3,))
            case tasks.SumSquares():
                return _doubles(squares=(triangle_size(width),))
            case tasks.SumClasses():
                return _doubles(sums=(classes, width))
            case tasks.SumDirections():
                return _doubles(counts=(classes,), directions=(width,))
            case tasks.SumProducts():
                return _doubles(products=(triangle_size(width),))
            case tasks.SumContrasts():
                return _doubles(contrasts=(classes, width), sums=(width,), lengths=(len(OCTAVES),))
            case tasks.SumGradients(weights):
                gradient = Tensors.join(gradient=weights.only(self._roles.shared))
                return _doubles(**{name: tuple(own.shape) for name, own in gradient.items()})
            case tasks.CountScores():
                return _doubles(**noisy.shapes_of(classes, task.bins))
            case tasks.SumFeatures():
                squares = 1 if named else 2, width, width
                return _doubles(counts=(classes,), sums=(classes, width), squares=squares)
            case tasks.TryHeads() | tasks.Validate():
                heads = len(task.heads.biases) if isinstance(task, tasks.TryHeads) else 1
                rows = (heads, named, 2) if named else (heads, 2)
                weighted = (
                    {"moments": (*rows, 3)} if self.is_masked else {"balanced": (*rows, BINS)}
                )
                layout = _doubles(histograms=(*rows, BINS), **weighted, losses=(heads,))
                if named:
                    layout |= _doubles(
                        losses=(heads, named, len(SCALES)), confusion=(heads, named, named)
                    )
                return layout
            case tasks.Train(_, weights):
                if not self._of_training:
                    reply = self._training(weights)
                    self._of_training, self._shapes = layout_of(reply), shapes_in(reply)
                return self._of_training
            case tasks.TestSubgroups():
                names = listed_subgroups(task.subgroups)[1]
                stacked = sums.stacked([sums.zeros(task.edges.numpy(), named)] * len(names))
                return _doubles(**{name: array.shape for name, array in stacked.items()})
            case tasks.Test():
                zeros = sums.zeros(task.edges.numpy(), named)
                pairs = _doubles(pairs=(named or 1, 2)) if self.is_masked else {}
                return _doubles(**{name: array.shape for name, array in zeros.items()}) | pairs
            case tasks.Predict():
                whole = dict.fromkeys(("labels", "predicted", "groups"), (_ANY,))
                return _integers(**whole) | _doubles(probabilities=(_ANY,))
            case tasks.Deliver():
                return {}

    def fits(self, task: tasks.Task, reply: Tensors) -> bool:
        found, layout = layout_of(reply), self.of(task)
        is_laid_out = found.keys() == layout.keys() and all(
            found[name] == (shape, kind) or (shape == (_ANY,) and found[name][1] == kind)
            for name, (shape, kind) in layout.items()
        )
        return is_laid_out and shapes_in(reply).items() <= self._shapes.items()

    def fits_masked(self, task: tasks.Task, reply: Tensors) -> bool:
        values = sum(math.prod(shape) for shape, _ in self.of(task).values())
        return layout_of(reply) == _integers(masked=(values + 1,))

    def size(self, task: tasks.Task) -> int:
        """The bytes in the reply's tensors."""
        return sum(math.prod(shape) * kind.itemsize for shape, kind in self.of(task).values())

    def _training(self, weights: Tensors) -> Tensors:
        _, upload = dry_round(self._method, weights.only(self._roles.shared))
        averaged = weights.only(self._roles.averaged)
        upload = quantised(upload) if self._compress else upload
        return Tensors.join(upload=upload, averaged=averaged, loss=0)


def layout_of(tensors: Tensors) -> Layout:
    return {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in tensors.items()}


def _doubles(**shapes: tuple[int, ...]) -> Layout:
    return {name: (shape, torch.float64) for name, shape in shapes.items()}


def _bytes(**lengths: int) -> Layout:
    return {name: ((length,), torch.uint8) for name, length in lengths.items()}


def _integers(**shapes: tuple[int, ...]) -> Layout:
    return {name: (shape, torch.int64) for name, shape in shapes.items()}
