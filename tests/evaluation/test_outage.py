"""Positions with no path count as users with a rate of 0."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedspim import api
from fedspim.config.groups import DesignSettings
from fedspim.evaluation.statistics import combine_outage_fractions, compute_fifth_percentile
from fedspim.radio.arrays import map_beam_arrays
from fedspim.radio.downlink import Precoding
from fedspim.workflows.design.achieved_rates import RateAccumulator
from support import SMALL_SETTINGS


@given(st.integers(0, 200), st.integers(0, 2**32))
def test_the_percentile_equals_that_with_explicit_zeros(outage_count, seed):
    rates = np.random.default_rng(seed).uniform(0, 1, 2000)
    expected = np.percentile(np.concatenate([rates, np.zeros(outage_count)]), 5)
    actual = compute_fifth_percentile(rates, outage_count / (2000 + outage_count))
    assert actual == pytest.approx(expected, abs=0.005)


def test_outage_is_pooled_by_position():
    assert combine_outage_fractions([(10, 0.5), (80, 0.0)]) == pytest.approx(10 / 100)
    assert combine_outage_fractions([]) == 0


def test_a_run_counts_positions_without_a_path():
    channels = api.simulate(45, users=2, tx_antennas=16).reshape(90, 9, 16)
    covered, with_outage = (
        api.train(np.concatenate([channels, np.zeros((count, 9, 16))]), **SMALL_SETTINGS).summary for count in (0, 10)
    )
    assert (covered.outage_fraction, with_outage.outage_fraction) == (0, pytest.approx(0.1))
    assert covered.fifth_percentile > 1
    assert with_outage.fifth_percentile == with_outage.model_based_fifth_percentile == 0
    assert with_outage.spectral_efficiency == covered.spectral_efficiency


@pytest.mark.parametrize(("outage_count", "is_zero"), [(0, False), (10, True)])
def test_design_counts_all_zero_channels_in_its_percentile(outage_count, is_zero):
    channels = api.simulate(100, users=1, tx_antennas=16)
    beams = map_beam_arrays(lambda field: field[:, None], api.design(channels[:, 0]))
    rates = RateAccumulator(DesignSettings(), 100)
    rates.add(channels, beams, Precoding(), np.arange(100)[:, None] < outage_count)
    assert (rates.summarize().fifth_percentile < 0.005) == is_zero
