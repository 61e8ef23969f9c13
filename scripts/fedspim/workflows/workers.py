"""Run jobs in a process pool, and log their progress."""

import itertools
import logging
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Protocol

from fedspim.core.errors import FedspimError
from fedspim.core.plugins import get_loaded_plugins
from fedspim.core.process import get_child_context, prepare_child
from fedspim.core.threads import count_usable_cores

logger = logging.getLogger(__name__)

_MAX_WORKERS = 8


class ProgressLogger:
    """Logs each of `step_count` completed steps with the elapsed seconds."""

    def __init__(self, step_count: int) -> None:
        self._step_count = step_count
        self._step_numbers = itertools.count(1)
        self._start_time = time.monotonic()

    def log_step(self, description: str) -> None:
        width = len(str(self._step_count))
        elapsed_seconds = time.monotonic() - self._start_time
        logger.info(f"[{next(self._step_numbers):{width}}/{self._step_count}] {elapsed_seconds:4.0f} s  {description}")


class SubmitJob(Protocol):
    """Schedules `function(*arguments)` in a worker process, and logs `description` when it succeeds."""

    def __call__[T](self, description: str, function: Callable[..., T], /, *arguments: object) -> Future[T]: ...


@contextmanager
def create_worker_pool(progress: ProgressLogger) -> Iterator[SubmitJob]:
    """Yield a function that submits jobs to a process pool. An exception in the block kills all workers at once."""
    worker_count = min(count_usable_cores(), _MAX_WORKERS)
    with ProcessPoolExecutor(worker_count, get_child_context(), prepare_child, (get_loaded_plugins(),)) as executor:

        def submit[T](description: str, function: Callable[..., T], /, *arguments: object) -> Future[T]:
            future = executor.submit(function, *arguments)
            future.add_done_callback(lambda _: None if future.exception() else progress.log_step(description))
            return future

        try:
            yield submit
        except BrokenProcessPool:
            raise FedspimError("a worker process was killed, perhaps for lack of memory") from None
        except BaseException:
            for worker in multiprocessing.active_children():
                worker.kill()
            raise
