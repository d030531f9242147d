"""Runs a model in float32 or in bfloat16."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


@contextmanager
def computing_in(arithmetic: str, device: torch.device) -> Iterator[None]:
    is_bfloat16 = arithmetic == "bfloat16"
    with ExitStack() as stack:
        stack.enter_context(torch.autocast(device.type, torch.bfloat16, is_bfloat16))
        if is_bfloat16 and device.type == "cpu" and not torch.backends.mkl.is_available():
            # Without MKL, fused attention is over ten times slower in bfloat16 than in float32.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield
