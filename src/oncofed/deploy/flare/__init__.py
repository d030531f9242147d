"""NVIDIA FLARE as the pipe: it carries messages over mutual TLS, and knows nothing of them."""

from importlib.util import find_spec

from oncofed.base.errors import missing_extra


def needs_flare() -> None:
    if not find_spec("nvflare"):
        raise missing_extra("oncofed federation", "flare")
