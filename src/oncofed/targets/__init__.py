"""The kinds of outcome that a model can predict. To add one, write its file and list it here."""

from collections.abc import Sequence

from oncofed.data.outcome import UNNAMED, Outcome
from oncofed.targets.binary import Binary
from oncofed.targets.classes import Classes
from oncofed.targets.contract import Target
from oncofed.targets.ordered import Ordered
from oncofed.targets.survival import Survival

TARGETS: list[type[Target]] = [
    Survival,
    Binary,
    Ordered,
    Classes,
]  # the first that suits an outcome serves it


def target_for(classes: Sequence[str], outcome: Outcome = UNNAMED) -> Target:
    """Returns the target of a study, model or result that names these classes, or none."""
    return next(kind for kind in TARGETS if kind.suits(classes, outcome))(tuple(classes), outcome)
