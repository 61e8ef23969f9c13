import numpy as np

from fedspim.config.groups import Settings
from fedspim.federation.messages import DatasetInfo
from fedspim.server.meter import TrafficMeter
from fedspim.server.round_log import count_centralized_costs
from fedspim.tasks.beams import overhead
from fedspim.tasks.factory import create_task


def test_formulas_match_paper_counts():
    assert (overhead.count_paper_parameters(0.5), overhead.count_paper_parameters(0)) == (600_192, 1_190_016)
    assert overhead.count_paper_federated_symbols(Settings()) == 480_153_600
    assert overhead.count_paper_federated_symbols(Settings(dropout=0)) == 952_012_800
    assert overhead.count_centralized_symbols(Settings()) == 5_292_480_000
    assert overhead.count_raw_upload_symbols(Settings()) == 2 * 9 * 128 * 160 * 8


def test_counts_follow_settings():
    settings = Settings(users=2, tx_antennas=4, rx_antennas=3, channels_per_user=5, noisy_copies=7, train_snr_db=(1,))
    assert overhead.count_centralized_symbols(settings) == (36 + 16 + 3) * 70
    assert overhead.count_raw_upload_symbols(settings) == 24 * 8


def test_meter_separates_links_and_users():
    meter = TrafficMeter(Settings(users=2))
    for link, user, size in [("downlink", 0, 8), ("downlink", 1, 8), ("uplink", 1, 4), ("broadcast", 0, 40)]:
        meter.record_payload(link, user, bytes(size))
    assert meter.get_traffic().model_dump() == {
        "downlink_symbols": 4,
        "uplink_symbols": 1,
        "broadcast_symbols": 10,
        "total_symbols": 15,
        "total_bytes": 60,
        "control_bytes": None,
        "airtime_seconds": None,
        "symbols_by_user": [12, 3],
    }


def test_quantizer_scales_count_as_symbols():
    meter = TrafficMeter(Settings(payload_bits=8))
    meter.record_payload("uplink", 0, meter.codec.encode(np.ones(300, dtype=np.float32)))
    assert (meter.count_symbols(), meter.count_payload_bytes()) == (300 + 2, 300 + 2 * 4)


def test_counts_follow_client_files():
    meter = TrafficMeter(settings := Settings(users=3, noisy_copies=1))
    meter.clients.datasets = {
        user: DatasetInfo(channels=5 + user, rx_antennas=2, tx_antennas=8, from_file=True) for user in (0, 2)
    }
    counts = count_centralized_costs(create_task(settings), meter)
    assert np.isnan(counts.pop("raw_upload_airtime_seconds"))  # These users have not said how good their links are.
    assert counts == {"centralized_symbols": (48 + 48 + 2) * 12 * 3, "raw_upload_symbols": 32 * (4 + 6)}
