"""Symbols and bytes by formula, for 2 users, 4 rounds and 320 weights."""

import numpy as np
import pytest

from fedspim import api
from fedspim.config.resolution import UnresolvedConfig
from fedspim.data.path_compression import build_channels_from_paths, find_strongest_paths
from fedspim.runs.reader import RunReader
from fedspim.runs.resuming import reopen_run
from fedspim.runs.writer import create_run
from fedspim.server.meter import TrafficMeter
from fedspim.tasks.beams.upload import upload_channels
from support.federations import (
    TINY,
    CrashingTransport,
    KilledError,
    create_single_path_channels,
    create_tiny_settings,
    create_users,
    run_server,
)


def compute_dense_cost(values, bits):
    """Return the symbols and bytes of `values` values. Below 32 bits, each 256 values have a scale of 4 bytes."""
    scales = -(-values // 256) * (bits < 32)
    return np.array([values + scales, values * bits // 8 + 4 * scales])


def assert_metered(summary, downlink, uplink, bits):
    broadcast = 2 * compute_dense_cost(320, bits)
    counted = summary.downlink_symbols, summary.uplink_symbols, summary.broadcast_symbols
    assert counted == (downlink[0], uplink[0], broadcast[0])
    assert [summary.total_symbols, summary.total_bytes] == (downlink + uplink + broadcast).tolist()


@pytest.mark.parametrize(
    ("overrides", "weight_counts", "bits"),
    [
        ({"algorithm": "fedavg"}, (160, 160), 32),
        ({"algorithm": "fedprox", "dropout": 0}, (320, 320), 16),
        ({"algorithm": "fedadam"}, (160, 160), 8),
        ({"algorithm": "heterofl"}, (320, 160), 8),
        ({"algorithm": "fjord", "widths": (0.25, 1)}, (80, 320), 32),
    ],
)
def test_each_user_is_metered_for_its_subnetwork(overrides, weight_counts, bits):
    summary = api.train(**TINY | overrides, local_steps=2, payload_bits=bits).summary
    cost = 4 * sum(compute_dense_cost(values, bits) for values in weight_counts)
    assert_metered(summary, cost, cost, bits)
    assert summary.symbols_by_user == [
        8 * compute_dense_cost(values, bits)[0] + compute_dense_cost(320, bits)[0] for values in weight_counts
    ]


@pytest.mark.parametrize(("fraction", "k", "bits"), [(0.1, 32, 32), (0.01, 4, 16), (0.9, 288, 8)])
def test_top_k_is_metered_with_indices_scales_and_first_download(fraction, k, bits):
    summary = api.train(**TINY, algorithm="topk", top_share=fraction, payload_bits=bits).summary
    sparse = compute_dense_cost(k, bits) + np.array([k, 2 * k])
    header = compute_dense_cost(1, 32)
    assert_metered(summary, 2 * (compute_dense_cost(320, 32) + 3 * sparse + 4 * header), 2 * 4 * sparse, bits)


@pytest.mark.parametrize(
    ("overrides", "symbols", "size"),
    [
        ({}, 10 * 64, 10 * 64 * 4),
        ({"uploaded_paths": 3}, 30 * 4, 30 * (2 + 8)),
        ({"uploaded_paths": 3, "subcarriers": 2}, 30 * 6, 30 * (2 + 16)),
        ({"uploaded_paths": 3, "tx_antennas": 128}, 30 * 4, 30 * (4 + 8)),
    ],
)
def test_uploaded_path_costs_two_indices_and_a_gain_per_subcarrier(overrides, symbols, size):
    settings = create_tiny_settings(**overrides)
    meter = TrafficMeter(settings)
    upload_channels(settings, meter, 10)
    assert (meter.count_symbols("uplink"), meter.count_payload_bytes()) == (symbols, size)


@pytest.mark.parametrize("overrides", [{}, {"tx_rows": 4, "rx_antennas": 4, "rx_rows": 2}, {"subcarriers": 3}])
def test_upload_error_falls_with_more_paths(overrides):
    def upload_paths(paths):
        settings = create_tiny_settings(uploaded_paths=paths, **overrides)
        return upload_channels(settings, TrafficMeter(settings), 20)

    one, two, many = (
        np.linalg.norm(upload_paths(paths) - upload_paths(0)) / np.linalg.norm(upload_paths(0)) for paths in (1, 2, 8)
    )
    assert one > 1.5 * two > 3 * many
    assert many < 0.06


def test_on_grid_path_round_trips_with_its_gain():
    channels = create_single_path_channels([0.25, -0.5, 1 / 64], [0, -60, 20])
    np.testing.assert_allclose(
        build_channels_from_paths(*find_strongest_paths(channels, 1, create_tiny_settings()), create_tiny_settings()),
        channels,
        rtol=1e-5,
    )


class FramingTransport(CrashingTransport):
    """Simulates a socket on which each message takes 100 bytes more than its payload."""

    byte_count = 0

    def exchange(self, round_number, downloads):
        replies = super().exchange(round_number, downloads)
        payloads = [*downloads.values(), *(reply.payload for reply in replies.values())]
        self.byte_count += sum(len(payload) + 100 for payload in payloads)
        return replies

    def broadcast_model(self, model, users):
        self.byte_count += len(users) * (len(model) + 100)
        return super().broadcast_model(model, users)


def test_control_bytes_survive_a_kill_during_a_round(tmp_path):
    first = FramingTransport(create_users(create_tiny_settings()), 3)
    second = FramingTransport(create_users(create_tiny_settings()), None)
    with pytest.raises(KilledError):
        run_server(create_run(create_tiny_settings(), tmp_path), first, socket_bytes=lambda: first.byte_count)
    summary = run_server(reopen_run(UnresolvedConfig({}), tmp_path), second, socket_bytes=lambda: second.byte_count)
    assert [row.control_bytes for row in RunReader(tmp_path).read_rounds()] == [0, 400, 800, 1200, 1600]
    assert summary.control_bytes == 1800


def test_control_bytes_are_unknown_without_a_socket():
    assert api.train(**TINY).summary.control_bytes is None
