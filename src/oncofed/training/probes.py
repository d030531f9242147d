"""Quick trials of this machine: which arithmetic is faster, how fast a model runs, what fits."""

import copy
import json
import platform
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor, nn

from oncofed.base.errors import OncofedError, RunFailedError
from oncofed.base.timing import best_time
from oncofed.data.images.cache import Cache
from oncofed.models.cpu.rewrites import is_rewritten
from oncofed.training.hardware import seeded
from oncofed.training.learner import Learner

_LEAST_SPEEDUP = 1.3  # times faster, to make up for bfloat16's coarser numbers
_TRIAL_PIXELS = 6 * 224**2
_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def choose_arithmetic(requested: str, device: torch.device, cache: Cache) -> str:
    if requested != "auto":
        return requested
    if device.type == "cuda":
        is_faster = torch.cuda.get_device_capability(device) >= (8, 0)
    elif device.type == "cpu" and _has_bfloat16():
        # Support may mean emulation, which is many times slower.
        is_faster = _cached_probe(cache, ["bfloat16"], _bfloat16_gain) > _LEAST_SPEEDUP
    else:
        is_faster = False
    return "bfloat16" if is_faster else "float32"


def _has_bfloat16() -> bool:
    try:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    except (AttributeError, RuntimeError):  # PyTorch for macOS is built without oneDNN
        return False


def safe_arithmetic(
    chosen: str, requested: str, model: nn.Module, width: int, height: int, device: torch.device
) -> str:
    """Returns the chosen arithmetic, unless it would give this model a wrong gradient.

    In bfloat16, oneDNN gets a strided convolution's weight gradient wrong on a map 1 pixel wide.
    """
    if chosen != "bfloat16" or device.type != "cpu":
        return chosen
    widths: list[int] = []
    with ExitStack() as hooks, torch.no_grad():
        for conv in model.modules():
            if isinstance(conv, nn.Conv2d) and max(conv.stride) > 1:
                hooks.enter_context(
                    conv.register_forward_pre_hook(lambda _, maps: widths.append(maps[0].shape[-1]))
                )
        model.eval()(torch.zeros(1, height, width, 3, dtype=torch.uint8))
    if 1 not in widths:
        return chosen
    if requested == "auto":
        return "float32"
    raise OncofedError(
        f"On images {width} pixels wide, a processor computes this model's gradient wrongly in "
        "bfloat16. Raise --image-size, or use --arithmetic float32."
    )


def _bfloat16_gain() -> float:
    def seconds(kind: torch.dtype) -> float:
        maps, weight = (
            torch.ones(shape, dtype=kind).to(memory_format=torch.channels_last).requires_grad_()
            for shape in ((4, 128, 28, 28), (128, 128, 3, 3))
        )
        return best_time(lambda: nn.functional.conv2d(maps, weight).sum().backward(), 4)

    return seconds(torch.float32) / seconds(torch.bfloat16)


@dataclass(frozen=True)
class SecondsPerImage:
    """The measured time to train on one image, and to score one."""

    training: float
    scoring: float


def measure_seconds_per_image(
    learner: Learner, width: int, height: int, cache: Cache
) -> SecondsPerImage:
    model, device = learner.model, learner.device
    images = max(2, _TRIAL_PIXELS // (width * height)) if device.type == "cpu" else 32
    images = min(images, max(2, learner.settings.batch_size))  # more might not fit

    def measure() -> list[float]:
        ramp = torch.arange(images * height * width * 3, device=device)
        pixels, labels = (ramp % 251).byte().view(-1, height, width, 3), ramp.new_zeros(images)
        weights = learner.read()
        with seeded(0, device):
            learner.begin_training(images)
            training = best_time(lambda: float(learner.backward(pixels, labels)), 2)
        with torch.no_grad():
            scoring = best_time(lambda: float(model.eval()(pixels).sum()), 2)
        model.zero_grad()
        learner.load(weights)
        return [training / images, scoring / images]

    what = [
        str(model),
        getattr(model, "views", 1),
        is_rewritten(model),
        learner.roles,
        learner.arithmetic,
        width,
        height,
        images,
        str(device),
    ]
    return SecondsPerImage(*_cached_probe(cache, what, measure))


def check_memory(learner: Learner, width: int, height: int, batch: int) -> None:
    """Refuses a batch that cannot fit, since the system would kill the process without a word."""
    if learner.device.type != "cpu" or not learner.roles.averaged:
        return  # a GPU raises an error, and without live BatchNorm a batch runs in pieces
    kept: dict[int, int] = {}

    def keep(tensor: Tensor) -> Tensor:
        if tensor.ndim == 4 and len(tensor) == 2:
            kept[tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    with seeded(0, learner.device), torch.autograd.graph.saved_tensors_hooks(keep, lambda t: t):
        copy.deepcopy(learner.model).train()(torch.zeros(2, height, width, 3, dtype=torch.uint8))
    needed = sum(kept.values()) / 2 * batch * (0.5 if learner.arithmetic == "bfloat16" else 1)
    if needed > (room := memory_limit()):
        raise RunFailedError(
            f"A batch of {batch} images of {width} × {height} needs over {needed / 1e9:.1f} GB of "
            f"memory, and there are {room / 1e9:.1f} GB. Lower --batch-size or --image-size, or "
            "use --batchnorm frozen, which runs a batch in pieces."
        )


def memory_limit() -> int:
    limits = [psutil.virtual_memory().total]
    with suppress(RuntimeError):  # on Windows, if its performance counters are switched off
        limits[0] += psutil.swap_memory().total
    for path in _LIMITS:  # a container's
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _cached_probe(cache: Cache, what: list[object], measure: Callable[[], Any]) -> Any:
    processor = platform.node(), platform.processor(), torch.backends.cpu.get_cpu_capability()
    key = ("probe", *processor, torch.__version__, torch.get_num_threads(), *what)
    if (stored := cache.get(key)) is None:
        cache.put(key, stored := json.dumps(measure()).encode())
    return json.loads(stored)
