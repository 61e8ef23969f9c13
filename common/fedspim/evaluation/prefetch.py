"""Score the schemes that need no training in a child process, on the core that is idle while torch is imported."""

import pickle
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial

from fedspim.config.groups import Settings
from fedspim.core.process import start_child_process
from fedspim.evaluation.comparison import REFERENCE, SchemeResult, compare_schemes
from fedspim.evaluation.schemes import get_reference_scheme, get_untrained_baselines
from fedspim.evaluation.trials import Trials, draw_test_trials

_RECEIVE_TIMEOUT_SECONDS = 3.0  # For each block of trials, after which the child sends a heartbeat.
_pending = ContextVar[tuple[Settings, socket.socket] | None]("pending", default=None)


@contextmanager
def prefetch_baselines(settings: Settings) -> Iterator[None]:
    """Start scoring the reference and the untrained baselines on the simulated test trials of `settings`."""
    receiver, sender = socket.socketpair()
    receiver.settimeout(_RECEIVE_TIMEOUT_SECONDS)
    with receiver, start_child_process(partial(_send_results, settings, sender)), _pending.set((settings, receiver)):
        sender.close()
        yield


def receive_baselines(settings: Settings) -> dict[str, SchemeResult]:
    """Return the results prefetched for `settings`, once. They are empty if the child fails or stalls."""
    pending = _pending.get()
    if pending is None or pending[0] != settings:
        return {}
    _pending.set(None)
    with pending[1] as receiver, receiver.makefile("rb") as file, suppress(OSError, EOFError, pickle.UnpicklingError):
        results: dict[str, SchemeResult] = {}
        while not results:
            results = pickle.load(file)
        return results
    return {}


def _send_results(settings: Settings, sender: socket.socket) -> None:
    def iter_trials_with_heartbeats() -> Iterator[Trials]:
        for block in draw_test_trials(settings):
            sender.sendall(pickle.dumps({}))
            yield block

    with suppress(Exception):  # The parent then scores these itself, and reports the error.
        schemes = get_untrained_baselines(settings) | {REFERENCE: get_reference_scheme(settings)}
        sender.sendall(pickle.dumps(compare_schemes(settings, schemes, iter_trials_with_heartbeats())))
