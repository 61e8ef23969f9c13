"""Set up a fedspim process, and start child processes."""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.context import ForkContext, SpawnContext
from multiprocessing.process import BaseProcess

from fedspim.core.console import configure_logging
from fedspim.core.errors import ignore_stop_signals, raise_on_stop_signals
from fedspim.core.plugins import get_loaded_plugins, load_plugins

IS_SINGLE_THREADED = os.environ.get("OMP_NUM_THREADS") == "1"  # By the user, before `limit_threads` sets it.
_GC_THRESHOLD = 200_000  # Allocations between collections. Importing torch makes about a million lasting objects.
_MMAP_THRESHOLD_BYTES = 31 * 2**20  # Just below glibc's maximum.


def limit_threads() -> None:
    """Compute on one thread unless OMP_NUM_THREADS says otherwise. Must run before NumPy or torch is imported.

    The matrices are small and the processes many. One thread each also makes a seed's result exact.
    """
    threads = os.environ.get("OMP_NUM_THREADS") or "1"
    # Each library's own variable would override the common one.
    for library in ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "VECLIB_MAXIMUM"):
        os.environ[f"{library}_THREADS"] = threads


def _configure_memory() -> None:
    """Collect garbage rarely, and let glibc reuse large blocks. Together these save about a tenth of a run's time."""
    gc.set_threshold(_GC_THRESHOLD)
    bytes(_MMAP_THRESHOLD_BYTES)  # Freeing a block raises glibc's mmap threshold to its size: see mallopt(3).


def prepare_process() -> None:
    """Set up threads, logging and signals. This must run before NumPy, torch, gRPC or Flower is imported."""
    limit_threads()
    _configure_memory()
    configure_logging()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # gRPC's own resolver misses names that the system finds, such as those of mDNS and VPNs.
    os.environ.setdefault("GRPC_DNS_RESOLVER", "native")
    # Flower logs every message. Setting FLWR_LOG_LEVEL turns that on again.
    logging.getLogger("flwr").disabled = "FLWR_LOG_LEVEL" not in os.environ
    raise_on_stop_signals()


def get_child_context() -> ForkContext | SpawnContext:
    """Children must be started before gRPC or torch has started a thread.

    Forked, they share one import of torch, which saves a second and 200 MB each. Only Linux's system
    libraries are safe to fork.
    """
    return multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")


@contextmanager
def start_child_process(function: Callable[[], None]) -> Iterator[BaseProcess]:
    """Run `function` in a child process, which is killed when the block ends."""
    process = get_child_context().Process(target=_run_as_child, args=(function, get_loaded_plugins()), daemon=True)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def _run_as_child(function: Callable[[], None], plugins: Sequence[str]) -> None:
    prepare_child(plugins)
    function()


def prepare_child(plugins: Sequence[str]) -> None:
    """Set up a child process, which loads `plugins` and exits with its parent."""
    prepare_process()
    # Ctrl-C signals the whole process group. Only the parent handles it, and ends its children.
    ignore_stop_signals()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    load_plugins(plugins)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
