"""All that a method of your own needs. docs/own-method.md builds one."""

from oncofed.algorithms.contract import Correction, LocalWork, Method, Server, Total
from oncofed.base.tensors import Tensors

__all__ = ["Correction", "LocalWork", "Method", "Server", "Tensors", "Total"]
