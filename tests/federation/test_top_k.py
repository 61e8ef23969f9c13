import numpy as np
import pytest

from fedspim.client.user import User
from fedspim.core.errors import FedspimError
from fedspim.federation.compression import TopKCompressor
from fedspim.server.federated import FederatedTrainer
from fedspim.server.rounds import train_unrecorded
from fedspim.server.station import BaseStation
from fedspim.server.transport import InProcessTransport
from fedspim.workflows.in_process import train_in_process
from support.federations import create_tiny_settings, create_users

SETTINGS = create_tiny_settings(algorithm="topk", rounds=6)
# The symbols of a download, including its header.
FIRST_SYMBOLS = 1 + 320
SPARSE_SYMBOLS = 1 + 2 * 32
RESYNC_SYMBOLS = 1 + 2 * 320


def create_compressor_pair(weight_count=4, fraction=0.25):
    return [TopKCompressor(create_tiny_settings(algorithm="topk", top_share=fraction), weight_count) for _ in range(2)]


def run_round(server, client, round_number, weights, update):
    """Return the weights as the client decodes them, and the update as the server decodes it."""
    download, _ = server.encode_weights(np.float32(weights), 0)
    decoded_weights = client.decode_weights(download, round_number)
    payload = client.encode_update(np.float32(update), np.random.default_rng(0))
    decoded_update = server.decode_update(payload, len(weights), 0)
    server.commit_update(decoded_update, 0, round_number)
    return decoded_weights.tolist(), decoded_update.tolist()


def test_largest_error_is_sent_first_in_both_directions():
    server, client = create_compressor_pair()
    assert run_round(server, client, 1, [1, 1, 1, 1], [1, -5, 3, 0]) == ([1, 1, 1, 1], [0, -5, 0, 0])
    assert run_round(server, client, 2, [2, 1, 1, -3], [1, -4, 3, 0]) == ([1, 1, 1, -3], [0, -5, 3, 0])
    assert run_round(server, client, 3, [2, 1, 1, -3], [2, -4, 3, 0]) == ([2, 1, 1, -3], [2, -5, 3, 0])
    assert run_round(server, client, 4, [2, 1, 1, -3], [2, -4, 3, 0]) == ([2, 1, 1, -3], [2, -4, 3, 0])


@pytest.mark.parametrize("size", [2**16, 2**16 + 1])
def test_index_type_covers_the_last_weight(size):
    update = np.arange(size) == size - 1
    assert run_round(*create_compressor_pair(size, 1e-12), 1, np.zeros(size), update)[1] == update.tolist()


def test_full_fraction_matches_fedsgd_without_dropout():
    actual = train_in_process(create_tiny_settings(algorithm="topk", top_share=1))
    np.testing.assert_allclose(actual.weights(), train_in_process(create_tiny_settings(dropout=0)).weights(), atol=1e-4)


def test_malformed_payload_is_rejected_on_both_sides():
    server, client = create_compressor_pair()
    one = np.float32(1).tobytes()
    assert server.decode_update(b"\3\0" + one, 4, 0).tolist() == [0, 0, 0, 1]
    assert [server.decode_update(payload, 4, 0) for payload in (b"\4\0" + one, b"\3\0", one * 4)] == [None] * 3
    with pytest.raises(FedspimError, match="16 bytes is not a valid length for topk on 4 weights"):
        client.decode_weights(bytes(4) + one * 3, 1)


class FaultyTransport(InProcessTransport):
    """Injects one `fault` for user 1 in round 3."""

    def __init__(self, fault):
        self.users = create_users(SETTINGS)
        self.fault = fault
        super().__init__(self.users)

    def exchange(self, round_number, downloads):
        if round_number != 3:
            return super().exchange(round_number, downloads)
        fault = self.fault
        self.fault = None
        if fault in ("restart", "restart without reply"):
            self.users[1] = User(SETTINGS, 1)
        delivered = {0: downloads[0]} if fault in ("download lost", "restart without reply") else downloads
        replies = super().exchange(round_number, delivered)
        if fault == "reply lost":
            del replies[1]
        if fault == "rejected":
            replies[1] = replies[1]._replace(payload=replies[1].payload[:-4] + np.float32("nan").tobytes())
        return replies


def train_with_fault(fault):
    """Return the weights, and the downlink symbols of user 1."""
    station = BaseStation(SETTINGS)
    weights = train_unrecorded(FederatedTrainer(station, FaultyTransport(fault)), SETTINGS.rounds).weights()
    return weights, station.meter.count_symbols("downlink", 1)


def test_restarted_client_is_resynchronized():
    weights, symbols = train_with_fault("restart")
    expected_weights, baseline_symbols = train_with_fault(None)
    np.testing.assert_array_equal(weights, expected_weights)
    assert baseline_symbols == FIRST_SYMBOLS + 5 * SPARSE_SYMBOLS
    assert symbols == baseline_symbols + RESYNC_SYMBOLS


def test_every_cause_of_a_missed_round_gives_the_same_weights():
    expected, symbols = train_with_fault("download lost")
    assert symbols == FIRST_SYMBOLS + 4 * SPARSE_SYMBOLS + RESYNC_SYMBOLS
    assert not np.array_equal(expected, train_with_fault(None)[0])
    for fault in ("reply lost", "rejected", "restart without reply"):
        np.testing.assert_array_equal(train_with_fault(fault)[0], expected)


def test_unselected_client_needs_no_resynchronization():
    server, client = create_compressor_pair()
    run_round(server, client, 1, [1, 1, 1, 1], [0, 0, 0, 0])
    payload, symbols = server.encode_weights(np.float32([1, 7, 1, 1]), 0)
    assert (client.decode_weights(payload, 9).tolist(), symbols) == ([1, 7, 1, 1], 3)
