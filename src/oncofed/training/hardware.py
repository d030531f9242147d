"""Chooses the device, and sets PyTorch up for a job without leaving it changed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from oncofed.base.errors import OncofedError, RunFailedError, is_out_of_memory
from oncofed.training.settings import HardwareSettings


def choose_device(name: str) -> torch.device:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    wanted = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if wanted not in present:
        raise OncofedError(
            f"--device {name} is not available here. Use {' or '.join(present)}, or auto."
        )
    return torch.device(wanted)


@contextmanager
def using(settings: HardwareSettings) -> Iterator[torch.device]:
    device, threads = choose_device(settings.device), torch.get_num_threads()
    torch.set_num_threads(settings.threads or threads)
    try:
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True):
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
    """Dropout draws from PyTorch's global generators: seed them, and put them back after."""
    accelerators = [] if device.type == "cpu" else [device.index or 0]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        (torch.manual_seed if accelerators else torch.default_generator.manual_seed)(seed)
        yield
