"""Runs jobs here, in local processes, or on a Dask cluster. A job leaves its result on disk."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from oncofed.base.errors import OncofedError, RunFailedError, missing_extra
from oncofed.base.process import end_with, release_memory, set_up_process
from oncofed.base.progress import announce, hushed
from oncofed.study.grids import WorkerSettings
from oncofed.study.schema import Study

_DIED = (
    "Its process died, most likely for lack of memory. Lower --jobs, --batch-size or --image-size."
)
_BRIEF = 2  # seconds. A shorter job leaves too little garbage to be worth a search.
# Runs in one process would share PyTorch's random generator, and a Dask worker may have threads.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Job:
    """One call of `work` on a study, for a worker to make."""

    work: Callable[[Study], object]
    study: Study
    home: Path  # the grid's folder, which every worker must see
    tag: Any = None  # for whoever adds the job


class Pool(Protocol):
    """Runs jobs in other processes, on this machine or on a cluster."""

    def has_room(self) -> bool: ...

    def submit(self, job: Job) -> Future[str | None]: ...

    def outcome(self, future: Future[str | None]) -> str | None:
        """Returns why the job failed, or None if it succeeded."""

    def close(self) -> None: ...


class Workers:
    """A queue of jobs, which run in a pool or, without one, in this process."""

    def __init__(self, pool: Pool | None) -> None:
        self._pool, self._waiting = pool, deque[Job]()

    def add(self, job: Job) -> None:
        self._waiting.append(job)

    def results(self) -> Iterator[tuple[Job, str | None]]:
        """Yields each job as it ends, and why it failed if it did. More may be added meanwhile."""
        pool, running = self._pool, dict[Future[str | None], Job]()
        while self._waiting or running:
            if pool is None:
                job = self._waiting.popleft()
                yield job, _attempt(job)
                continue
            while self._waiting and pool.has_room():
                job = self._waiting.popleft()
                running[pool.submit(job)] = job
            for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), pool.outcome(future)


@contextmanager
def workers_for(settings: WorkerSettings) -> Iterator[Workers]:
    if not settings.scheduler and settings.jobs == 1:
        yield Workers(None)
        return
    pool = _Cluster(settings.scheduler) if settings.scheduler else _Processes(settings.jobs)
    with closing(pool):
        yield Workers(pool)


def threads_per_worker(settings: WorkerSettings, study: Study) -> int | None:
    if study.threads or settings.scheduler or settings.jobs == 1:
        return study.threads
    return max(1, study.reading_threads // settings.jobs)


def _attempt(job: Job, **changes: Any) -> str | None:
    started = time.perf_counter()
    try:
        with hushed():
            job.work(job.study.model_copy(update=changes))
    except RunFailedError as error:
        return str(error)
    except MemoryError:
        return "Out of memory. Lower --batch-size or --image-size."
    finally:
        if time.perf_counter() - started > _BRIEF:
            release_memory()
    return None


def _attempt_elsewhere(job: Job, slot: int | None) -> str | None:
    with _ONE_AT_A_TIME:
        set_up_process()
        import torch

        from oncofed.training.hardware import choose_device

        if not job.home.is_dir():
            raise OncofedError(
                f"A worker cannot see {job.home}. Put DATA and --out on a file system that "
                "every worker shares, under the same paths."
            )
        may_choose = job.study.device in ("auto", "cuda")
        if slot is not None and may_choose and choose_device("auto").type == "cuda":
            return _attempt(job, device=f"cuda:{slot % torch.cuda.device_count()}")
        return _attempt(job)


class _Processes:
    """An executor for each slot, so that one death costs one run, and each keeps to its GPU."""

    def __init__(self, jobs: int) -> None:
        self._executors: dict[int, Any] = {}
        self._free, self._busy = list(range(jobs))[::-1], dict[Future[str | None], int]()

    def has_room(self) -> bool:
        return bool(self._free)

    def submit(self, job: Job) -> Future[str | None]:
        from loky import ProcessPoolExecutor  # which, unlike Python's, needs no __main__ guard

        slot = self._free.pop()
        if slot not in self._executors:
            threads = {"OMP_NUM_THREADS": str(job.study.threads)}
            self._executors[slot] = ProcessPoolExecutor(
                1, initializer=_start_worker, initargs=(os.getpid(),), env=threads
            )
        future = self._executors[slot].submit(_attempt_elsewhere, job, slot)
        self._busy[future] = slot
        return future

    def outcome(self, future: Future[str | None]) -> str | None:
        from loky import BrokenProcessPool

        self._free.append(slot := self._busy.pop(future))
        try:
            return future.result()
        except BrokenProcessPool:
            self._executors.pop(slot).shutdown(kill_workers=True)
            return _DIED

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(kill_workers=True)


def _start_worker(parent: int) -> None:
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    end_with(parent)


class _Cluster:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise missing_extra("--scheduler", "cluster") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            self._client = distributed.Client(address, timeout=15, set_as_default=False)
        except (OSError, ValueError) as error:
            raise OncofedError(
                f'No Dask scheduler answers at "{address}". Start it, or check --scheduler, '
                "which looks like tcp://HOST:8786."
            ) from error
        if not self._client.nthreads():
            announce("The scheduler has no workers yet. Waiting for them.")
        self._executor, self._running = self._client.get_executor(pure=False), 0

    def has_room(self) -> bool:
        """Allows one run for each worker, so that none waits while a later worker is idle."""
        return self._running < max(1, len(self._ask_scheduler(self._client.nthreads)))

    def submit(self, job: Job) -> Future[str | None]:
        self._running += 1
        return self._executor.submit(_attempt_elsewhere, job, None)

    def outcome(self, future: Future[str | None]) -> str | None:
        from distributed import KilledWorker

        self._running -= 1
        try:
            return self._ask_scheduler(future.result)
        except KilledWorker:  # on several workers in turn
            return _DIED
        except ModuleNotFoundError as error:
            raise OncofedError(
                f"A Dask worker lacks {error.name}. Start the workers from this environment."
            ) from None

    def _ask_scheduler(self, question: Callable[[], Any]) -> Any:
        try:
            return question()
        except (CancelledError, ConnectionError, TimeoutError):
            raise OncofedError(
                "The Dask scheduler went away. Start it, and run the same command again."
            ) from None

    def close(self) -> None:
        self._client.close()
