import math

import numpy as np
import pytest

from fedspim import api
from fedspim.federation.messages import DatasetInfo
from fedspim.server.federated import FederatedTrainer
from fedspim.server.links import LinkRateModel
from fedspim.server.rounds import train_unrecorded
from fedspim.server.selection import ClientSelector
from fedspim.server.station import BaseStation
from fedspim.server.transport import InProcessTransport
from support.federations import TINY, create_single_path_channels, create_tiny_settings, create_users


def create_datasets(*gains_db):
    return {
        user: DatasetInfo(channels=20, rx_antennas=2, tx_antennas=16, from_file=False, link_gains_db=gains)
        for user, gains in enumerate(gains_db)
    }


def create_station(*gains_db, **overrides):
    station = BaseStation(create_tiny_settings(users=len(gains_db), snr_db=0, **overrides))
    station.clients.datasets = create_datasets(*gains_db)
    return station


def create_selector(*gains_db, **overrides):
    station = create_station(*gains_db, fit_to_link="turns", **overrides)
    return ClientSelector(station.settings, station.clients)


def create_site_channels():
    rng = np.random.default_rng(0)
    return create_single_path_channels(rng.uniform(-0.9, 0.9, 80), rng.uniform(-35, 35, 80))


def test_airtime_is_bits_over_capacity_at_each_position():
    """1,000 bits in 1 kHz, at 0 dB, at 30 dB, and in outage, where the rate is 0.05."""
    links = LinkRateModel(create_tiny_settings(snr_db=10, bandwidth_hz=1e3), create_datasets((-10, 20, -100)))
    expected = [1, 1 / math.log2(1001), 20]
    assert [links.compute_airtime(0, 125, round_number) for round_number in (1, 2, 3, 4)] == pytest.approx(
        [*expected, 1]
    )
    assert links.compute_airtime(0, 125) == pytest.approx(np.mean(expected))
    assert math.isnan(links.compute_airtime(1, 125, 1))


@pytest.mark.parametrize(("path_loss", "snrs"), [(True, (1000, 10)), (False, (100, 100))])
def test_run_airtime_follows_the_channel_gains(path_loss, snrs):
    """The users lie 10 dB above and below the cell's median, which has 20 dB."""
    channels = [
        create_single_path_channels(np.linspace(*span, 20), gain)
        for span, gain in (((-0.8, 0), -70), ((0.1, 0.8), -90))
    ]
    _, summary, rounds = api.train(channels, **TINY, bandwidth_hz=1e6, path_loss=path_loss)
    seconds_per_symbol = sum(32 / 1e6 / math.log2(1 + snr) for snr in snrs)
    assert [row.airtime_seconds for row in rounds] == pytest.approx([0] + [2 * 160 * seconds_per_symbol] * 4)
    assert summary.airtime_seconds == pytest.approx(
        sum(row.airtime_seconds for row in rounds) + 320 * seconds_per_symbol
    )
    assert summary.raw_upload_airtime_seconds == pytest.approx(16 * 64 * seconds_per_symbol)  # Training channels only.


def test_turns_schedule_strong_links_and_best_positions():
    selector = create_selector(*[(20,) * 4] * 3, (20, -9, 20, -9), (-30, -30, -10, -30))
    selected = [selector.select_users(round_number, range(5)) for round_number in range(1, 6)]
    assert selected == [[0, 1, 2, *others] for others in ([3], [], [3, 4], [], [3])]


def test_strongest_weak_links_fill_min_turn_share():
    gains_db = [(first, 30, 30, 30) for first in (-9, -3, 30, -6)]
    selector = create_selector(*gains_db, min_turn_share=0.75)
    assert selector.select_users(1, range(4)) == [1, 2, 3]
    assert selector.select_users(1, [0, 1, 3]) == [0, 1, 3]


def test_width_follows_the_rate_up_to_the_median():
    """The rates are 9.97, 3.46, 3.46, 1 and 0.05."""
    station = create_station((30,), (10,), (10,), (0,), (-100,), fit_to_link="shares")
    assert [len(station.create_download(1, user)) // 40 for user in range(5)] == [16, 16, 16, 5, 4]


@pytest.mark.parametrize("fit", ["turns", "shares"])
def test_fit_to_link_halves_airtime_and_includes_every_user(fit):
    site = create_site_channels()
    baseline, fitted = (
        api.train(site, **TINY | {"users": 4, "rounds": 20}, fit_to_link=mode) for mode in ("none", fit)
    )
    baseline_seconds, fitted_seconds = (sum(row.airtime_seconds for row in run.rounds) for run in (baseline, fitted))
    assert fitted_seconds < baseline_seconds / 2
    assert min(row.users for row in fitted.rounds[1:]) >= 2
    assert min(fitted.summary.symbols_by_user) > 320
    assert fitted.summary.held_out_quality > baseline.summary.held_out_quality - 0.02


@pytest.mark.parametrize("participation", [1, 0.75])
def test_quorum_does_not_change_a_run_without_faults(participation):
    site = create_site_channels()
    settings = TINY | {"users": 4, "rounds": 12, "fit_to_link": "turns", "participation": participation}
    expected, *others = (api.train(site, **settings, quorum=quorum) for quorum in (0.5, 0.1, 1))
    assert min(row.users for row in expected.rounds[1:]) == 2
    for run in others:
        np.testing.assert_array_equal(run.model.weights(), expected.model.weights())
        assert run.summary.total_symbols == expected.summary.total_symbols


@pytest.mark.parametrize("quorum", [0.5, 1])
def test_rejected_user_is_replaced(quorum):
    settings = create_tiny_settings(users=4, snr_db=0, fit_to_link="turns", quorum=quorum)
    users = create_users(settings)
    for user, info in create_datasets(*[(first, 30, 30, 30) for first in (30, 30, -9, -9)]).items():
        users[user].dataset_info = info
    compute_reply = users[0].compute_reply
    users[0].compute_reply = lambda *arguments: compute_reply(*arguments)._replace(loss=None)
    station = BaseStation(settings)
    train_unrecorded(FederatedTrainer(station, InProcessTransport(users)), 1)
    assert station.meter.count_symbols("uplink", 2) + station.meter.count_symbols("uplink", 3) == 160
