"""NVIDIA FLARE as the pipe: it carries messages over mutual TLS, and knows nothing of them."""

import os
from importlib.util import find_spec

from oncofed.base.errors import OncofedError, missing_extra


def needs_flare() -> None:
    if find_spec("nvflare"):
        return
    if os.name == "nt":
        raise OncofedError(
            "oncofed federation does not run on Windows. Use a machine with Linux or macOS."
        )
    raise missing_extra("oncofed federation", "flare")
