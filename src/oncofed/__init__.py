"""Federated learning for cancer image classification, with honest scores.

The names in `__all__` are the whole public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oncofed.errors import OncofedError

if TYPE_CHECKING:
    from oncofed.api import combine, compare, evaluate, load_model, train, tune
    from oncofed.study import Study

__all__ = ["OncofedError", "Study", "combine", "compare", "evaluate", "load_model", "train", "tune"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("oncofed")
    if name not in __all__:
        raise AttributeError(f"module 'oncofed' has no attribute '{name}'")
    return getattr(import_module("oncofed.api"), name)
