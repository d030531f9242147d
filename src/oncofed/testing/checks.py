"""Checks what every federated method must do, whatever its idea."""

import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

from torch import Tensor

from oncofed.algorithms.contract import Method
from oncofed.algorithms.registry import find_method
from oncofed.base.errors import OncofedError, RunFailedError
from oncofed.base.tensors import Tensors
from oncofed.federation.coordinator.checkpoint import load_state, save_state
from oncofed.federation.layouts import layout_of
from oncofed.testing.quadratics import Bowl, Quadratics

_SHAPES: dict[str, tuple[int, ...]] = {"weight": (2, 3), "bias": (2,)}
_HETEROGENEOUS = [Bowl(3, 1, 0, 2), Bowl(1, 4, 1, 5), Bowl(5, 2, -0.5, 3)]
_OPTIMUM = 0.3
# These sites have many images, so an upload that forgets to count them takes too small a step.
_AGREEING = [Bowl(100 * b.images, b.curvature, _OPTIMUM, 2 * b.steps) for b in _HETEROGENEOUS]
_USUAL_MISTAKES = (
    "Check that `upload` returns Tensors.join(delta=...), that nothing is stored in `self`, and "
    "that `total.singles` is read only with needs_single_updates = True."
)
Make = Callable[..., Quadratics]  # builds a federation from bowls and settings


def check_method(method: type[Method] | str, **options: Any) -> None:
    """Runs a method, with these options, on small problems whose answers are known.

    Raises `AssertionError`, which says what the method did wrong, at the first check that fails.
    """
    with tempfile.TemporaryDirectory() as work:
        numbers = count()

        def make(bowls: list[Bowl], folder: str = "", **settings: Any) -> Quadratics:
            place = Path(work, folder or str(next(numbers)))
            return Quadratics(place, bowls, _SHAPES, method=method, **options | settings)

        for check in _CHECKS:
            try:
                problem = check(make)
            except RunFailedError as error:
                problem = f"cannot finish a round. {error}"
            except OncofedError:
                raise
            except Exception as error:  # whatever the user's code raises
                raise AssertionError(
                    f"{find_method(method)} cannot finish a round ({type(error).__name__}: "
                    f"{error}). {_USUAL_MISTAKES}"
                ) from error
            if problem:
                raise AssertionError(f"{find_method(method)} {problem}")


def _keeps_the_weights_shapes(make: Make) -> str | None:
    federation = make(_HETEROGENEOUS)
    before = federation.state.last.weights
    after = federation.run(3)[-1]
    if layout_of(before) != layout_of(after):
        return "changes the weights' names, shapes or types. `step` must return those it was given."
    return None


def _leaves_its_arguments_alone(make: Make) -> str | None:
    federation = make(_HETEROGENEOUS)
    for _ in range(3):
        inputs = Tensors.join(weights=federation.state.last.weights, memory=federation.state.memory)
        before = inputs.map(Tensor.clone)
        federation.run(1)
        if _distance(before, inputs):
            return "changes tensors in place, which spoils the best round's model. Return new ones."
    return None


def _resumes(make: Make) -> str | None:
    unbroken = make(_HETEROGENEOUS).run(4)[-1]
    (first := make(_HETEROGENEOUS, "resumed")).run(2)
    save_state(checkpoint := first.sites[0].folder.with_name("state"), first.state)
    (second := make(_HETEROGENEOUS, "resumed")).state = load_state(checkpoint)
    if _distance(unbroken, second.run(2)[-1]):
        return (
            "gives other weights when it is stopped and resumed. Keep all state in the server's "
            "and the sites' memories, and draw random numbers from torch alone."
        )
    return None


def _ignores_the_order_of_sites(make: Make) -> str | None:
    if _distance(make(_HETEROGENEOUS).run(3)[-1], make(_HETEROGENEOUS[::-1]).run(3)[-1]) > 1e-9:
        return "gives other weights when the sites come in another order."
    return None


def _finds_an_optimum_that_all_share(make: Make) -> str | None:
    trials: dict[str, dict[str, Any]] = {
        "SGD with momentum": {"momentum": 0.9},
        "Adam": {"optimizer": "adam"},
        "SGD, with two of three sites in each round": {"participation": 0.6},
    }
    for title, settings in trials.items():
        late = Tensors.stack(make(_AGREEING, **settings).run(90)[60:]).map(lambda t: t.mean(dim=0))
        if (miss := _distance(late, late.zeros() + _OPTIMUM)) > _OPTIMUM / 10:
            return (
                f"misses the optimum that all sites share, under {title}: it starts {_OPTIMUM} "
                f"away, and is {miss:.3g} away in rounds 61 to 90."
            )
    return None


def _distance(one: Tensors, other: Tensors) -> float:
    return max(float(gap.abs().max()) for gap in (one - other).values())


_CHECKS = (
    _keeps_the_weights_shapes,
    _leaves_its_arguments_alone,
    _resumes,
    _ignores_the_order_of_sites,
    _finds_an_optimum_that_all_share,
)
