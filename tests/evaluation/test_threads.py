"""Several threads give the results of one, and never run a user's own code."""

import threading

import numpy as np
import pytest
from torch import nn

from fedspim import api
from fedspim.config.groups import Settings
from fedspim.core import threads
from fedspim.evaluation.scheme import Scheme, create_model_scheme
from fedspim.evaluation.schemes import get_scheme
from fedspim.evaluation.scoring import score_schemes
from fedspim.tasks.models import build_network

CHANNELS = api.noisy_estimates(api.simulate(70), 10)


@pytest.fixture
def set_core_count(monkeypatch):
    monkeypatch.setattr(threads, "IS_SINGLE_THREADED", False)
    return lambda count: monkeypatch.setattr(threads, "count_usable_cores", lambda: count)


def test_batches_return_in_order_without_nested_threads(set_core_count):
    def run_batch(number):
        return number, threading.get_ident(), {*threads.map_in_threads(lambda _: threading.get_ident(), range(5))}

    set_core_count(3)
    with threads.enable_threads(True):
        numbers, outer, inner = zip(*threads.map_in_threads(run_batch, range(50)), strict=True)
    assert numbers == tuple(range(50))
    assert threading.get_ident() not in outer
    assert [{thread_id} for thread_id in outer] == list(inner)


def test_batch_error_propagates_to_caller(set_core_count):
    set_core_count(2)
    broken = CHANNELS.copy()
    broken[-1, -1] = np.nan
    with pytest.raises(api.FedspimError, match="NaN"):
        api.design(broken)


@pytest.mark.parametrize(
    "options",
    [{}, {"model": build_network(Settings())}, {"scheme": "random_start"}, {"scheme": "sweep", "pilot_length": 16}],
    ids=["MO", "model", "random start", "pilots"],
)
def test_design_is_independent_of_core_count(set_core_count, options):
    set_core_count(1)
    expected = api.design(CHANNELS, **options)
    set_core_count(4)
    np.testing.assert_equal(api.design(CHANNELS, **options), expected)


def test_scores_are_independent_of_core_count(set_core_count):
    settings = Settings(trials=200, pilot_length=16)
    schemes = [create_model_scheme(build_network(settings)), *map(get_scheme, ("adaptive", "sweep"))]
    set_core_count(1)
    expected = score_schemes(settings, schemes)
    set_core_count(4)
    np.testing.assert_equal(score_schemes(settings, schemes), expected)


def test_custom_layers_and_schemes_run_on_calling_thread(set_core_count):
    thread_ids = set()

    def create_layers(units):
        first = nn.Linear(7, units)
        first.register_forward_pre_hook(lambda *_: thread_ids.add(threading.get_ident()))
        return nn.Sequential(first, nn.Dropout(), nn.Linear(units, 2))

    def design_custom(channels, _):
        thread_ids.add(threading.get_ident())
        return api.one_beam(channels)

    set_core_count(4)
    api.design(CHANNELS, build_network(Settings(), layers=create_layers))
    score_schemes(Settings(trials=200), [get_scheme("one_beam"), Scheme("Own", design_custom)])
    assert thread_ids == {threading.get_ident()}
