"""Federated learning for cancer image classification, with honest scores.

The public API is the names in `__all__` here, in `oncofed.methods` and in `oncofed.testing`. Every
other submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oncofed.base.errors import OncofedError

if TYPE_CHECKING:
    from oncofed.api import (
        adapt,
        combine,
        compare,
        compare_runs,
        embed,
        evaluate,
        load_model,
        reproduce,
        train,
        tune,
    )
    from oncofed.study.schema import Study

__all__ = [
    "OncofedError",
    "Study",
    "adapt",
    "combine",
    "compare",
    "compare_runs",
    "embed",
    "evaluate",
    "load_model",
    "reproduce",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("oncofed")
    if name in ("methods", "testing"):
        return import_module(f"oncofed.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'oncofed' has no attribute '{name}'")
    return getattr(import_module("oncofed.api"), name)
