"""Chooses the device, and sets PyTorch up for a job without leaving it changed."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, cast

import torch

from oncofed.base.errors import OncofedError, RunFailedError, is_out_of_memory
from oncofed.base.events import log
from oncofed.training.settings import HardwareSettings

_CURE = "Update its driver, or install a PyTorch that was built for it."


def choose_device(name: str) -> torch.device:
    listed = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        listed.append("mps")
    if name == "auto":
        for candidate in listed:
            if not (fault := _fault_of(candidate)):
                return torch.device(candidate)
            _warn_once(f"{candidate} is there, but cannot be used ({fault}). {_CURE}")
        return torch.device("cpu")
    wanted = "cuda:0" if name == "cuda" else name
    if wanted not in (*listed, "cpu"):
        raise OncofedError(
            f"--device {name} is not available here. Use {' or '.join([*listed, 'cpu'])}, or auto."
        )
    if fault := _fault_of(wanted):
        raise OncofedError(f"--device {name} cannot be used ({fault}). {_CURE} Or use cpu.")
    return torch.device(wanted)


def _fault_of(device: str) -> str | None:
    """Returns why the device cannot compute, if so.

    PyTorch lists a GPU even if its driver, or the card, is too old for this build.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            float(torch.ones(2, device=device).sum())
    except (RuntimeError, AssertionError) as error:
        return str(error).partition("\n")[0][:120] or type(error).__name__
    return None


@cache
def _warn_once(warning: str) -> None:
    log.warning(f"{warning} Going on without it.")


@contextmanager
def _exact_and_repeatable() -> Iterator[None]:
    """Makes float32 mean float32, which on recent GPUs it does not by default.

    `cudnn.flags` would turn TF32 on, and raises once anyone has set a precision.
    """
    cudnn, mkldnn = cast(Any, torch.backends.cudnn), cast(Any, torch.backends.mkldnn)
    wanted = [(cudnn, "benchmark", False), (cudnn, "deterministic", True), (cudnn, "enabled", True)]
    operations = cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul, mkldnn.conv, mkldnn.matmul
    with ExitStack() as undo:
        for owner, name, value in [*wanted, *((op, "fp32_precision", "ieee") for op in operations)]:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def using(settings: HardwareSettings) -> Iterator[torch.device]:
    """Yields the chosen device, with PyTorch's threads and precision set for the job."""
    device, threads = choose_device(settings.device), torch.get_num_threads()
    torch.set_num_threads(settings.threads or threads)
    try:
        with _exact_and_repeatable():
            yield device
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise RunFailedError(
            f"Out of memory on {device}. Lower --batch-size or --image-size, or choose a smaller "
            "--model."
        ) from error
    finally:
        torch.set_num_threads(threads)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds PyTorch's global generators, which dropout draws from, and restores them after."""
    accelerators = [] if device.type == "cpu" else [device.index or 0]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        (torch.manual_seed if accelerators else torch.default_generator.manual_seed)(seed)
        yield
