import multiprocessing
import os
import signal

import numpy as np
import pytest

from fedspim.config.groups import Settings
from fedspim.evaluation import prefetch
from fedspim.evaluation.comparison import REFERENCE, compare_schemes
from fedspim.evaluation.schemes import get_reference_scheme, get_untrained_baselines

SETTINGS = Settings(users=2, tx_antennas=16, rx_antennas=2, trials=8)


@pytest.fixture(autouse=True)
def spawn_children(monkeypatch):
    """The test process may have threads, so it must not fork."""
    monkeypatch.setattr("fedspim.core.process.get_child_context", lambda: multiprocessing.get_context("spawn"))


def test_prefetched_results_equal_direct_results(monkeypatch):
    monkeypatch.setattr(prefetch, "_RECEIVE_TIMEOUT_SECONDS", 60)
    with prefetch.prefetch_baselines(SETTINGS):
        assert prefetch.receive_baselines(SETTINGS.model_copy(update={"seed": 1})) == {}
        results = prefetch.receive_baselines(SETTINGS)
        assert prefetch.receive_baselines(SETTINGS) == {}
    schemes = get_untrained_baselines(SETTINGS) | {REFERENCE: get_reference_scheme(SETTINGS)}
    for key, expected in compare_schemes(SETTINGS, schemes).items():
        np.testing.assert_array_equal(results[key].scores.by_user, expected.scores.by_user)


@pytest.mark.parametrize("signal_number", [signal.SIGSTOP, signal.SIGKILL])
def test_stopped_child_does_not_block_the_parent(signal_number):
    other_children = set(multiprocessing.active_children())
    with prefetch.prefetch_baselines(SETTINGS):
        (child,) = set(multiprocessing.active_children()) - other_children
        os.kill(child.pid, signal_number)
        assert prefetch.receive_baselines(SETTINGS) == {}
    assert not child.is_alive()
