"""Sets up a process that is ours alone: the command line's, or a worker's. Never run on import."""

import atexit
import ctypes
import gc
import logging
import os
import platform
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oncofed.base.progress import NOTICE
from oncofed.base.wording import printable

PARENT = "ONCOFED_PARENT"  # a variable that names the process that this one must not outlive
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def log_to_stderr() -> None:
    logger = logging.getLogger("oncofed")
    logger.setLevel(level := logging.INFO if sys.stderr.isatty() else NOTICE)
    logger.handlers, logger.propagate = [_ToStderr(level)], False


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, since a progress bar replaces it to print above it.
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


def end_with(parent: int) -> None:
    """Ends this process and its own children when `parent` dies, even by SIGKILL."""
    import psutil

    def watch() -> None:
        with suppress(psutil.Error):
            watched = psutil.Process(parent)
            while watched.is_running() and watched.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def ending_promptly() -> Iterator[None]:
    """Wraps a command's last step, and forces an exit if a library's threads would prevent one."""
    code = 1
    try:
        yield
        code = 0
    except KeyboardInterrupt:
        code = 130
        raise
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else 1
        raise
    finally:
        timer = threading.Timer(1, os._exit, [code])  # a second is enough to print any message
        timer.daemon = True
        timer.start()


def release_memory() -> None:
    """Returns unused memory to the system between runs.

    A model's layers form reference cycles, and the allocator keeps what is freed.
    """
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def set_up_process() -> None:
    """Quietens libraries and tunes memory management. Call it before torch is imported."""
    atexit.register(gc.freeze)  # or the exit would search all of PyTorch's objects for garbage
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with suppress(OSError):
        if "[never]" not in _HUGE_PAGES.read_text():
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # PyTorch's, for large tensors
    if platform.libc_ver()[0] == "glibc":
        # glibc hands each large freed block back to the kernel, and every layer faults it in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
