"""Process independent batches in a thread pool. NumPy and torch release the GIL while they compute."""

import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, ContextVar
from itertools import chain, islice

from fedspim.core.process import IS_SINGLE_THREADED

_MAX_THREADS = 4  # Part of every batch holds the GIL, so more threads give no speed-up.
_threads_enabled = ContextVar("threads_enabled", default=False)


def count_usable_cores() -> int:
    """Return the number of cores in this process's affinity mask."""
    return os.process_cpu_count() or 1


@contextmanager
def enable_threads(enabled: bool) -> Iterator[None]:
    """Let `map_in_threads` use threads in this block. Child processes never do, since they already fill the cores."""
    with _threads_enabled.set(enabled and not IS_SINGLE_THREADED and not multiprocessing.parent_process()):
        yield


def map_in_threads[T, R](function: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
    """Yield `function(batch)` in order, from threads if they are enabled. Only a few batches are in memory at once."""
    batches = iter(batches)
    max_threads = min(count_usable_cores(), _MAX_THREADS) if _threads_enabled.get() else 0
    first_batches = list(islice(batches, max_threads))
    thread_count = len(first_batches)
    batches = chain(iter(first_batches), batches)
    del first_batches  # Frees them once the iterator has passed them.
    if thread_count < 2:
        yield from map(function, batches)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        # An empty context disables nested threads.
        yield from executor.map(lambda batch: Context().run(function, batch), batches, buffersize=thread_count)
