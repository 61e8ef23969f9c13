import numpy as np

from fedspim.config.groups import Settings
from fedspim.data.channel_set import ChannelSet, simulate_channels
from fedspim.server.meter import TrafficMeter
from fedspim.tasks.beams.upload import upload_channels
from support import assert_refused, create_small_options, read_csv_rows, read_summary, run_fedspim


def test_pool_interleaves_client_channels():
    settings = Settings(users=3, channels_per_user=7)
    meter = TrafficMeter(settings)
    pooled = upload_channels(settings, meter, 21)
    assert meter.count_symbols("uplink") == 2 * 9 * 128 * 18  # One channel of each user is held out.
    for user in range(3):
        np.testing.assert_allclose(pooled[user::3], simulate_channels(settings, user).get_estimates(), atol=1e-8)


def test_centralized_run_trains_and_meters_upload(tmp_path):
    options = create_small_options(rounds=8, channels_per_user=50, trials=200, centralized_batch_size=32)
    assert run_fedspim("centralized", *options, "--out", tmp_path).returncode == 0
    summary = read_summary(tmp_path)
    rows = read_csv_rows(tmp_path / "rounds.csv")
    assert summary["mode"] == "centralized"
    assert summary["recovery"] > 0.88
    assert float(rows[-1]["loss"]) < 0.5 * float(rows[1]["loss"])
    assert [int(row["uplink_symbols"]) for row in rows] == [0, summary["raw_upload_symbols"]] + [0] * 7
    assert summary["total_symbols"] == summary["raw_upload_symbols"] + 2 * summary["parameters"]
    assert "8 centralized rounds" in run_fedspim("log", tmp_path).stdout


def test_oversized_pool_is_refused(tmp_path):
    assert_refused(run_fedspim("centralized", "--set=channels_per_user=100000", cwd=tmp_path), "past the limit")
    assert not list(tmp_path.iterdir())


def test_held_out_channels_come_last_for_unequal_datasets():
    settings = Settings(users=2, rx_antennas=1, tx_antennas=4, validation_fraction=0.5)
    numbered = (
        np.arange(first, first + count)[:, None, None, None] * np.ones((1, 4), complex)
        for first, count in ((0, 2), (10, 6))
    )
    client_datasets = list(map(ChannelSet, numbered))
    assert upload_channels(settings, TrafficMeter(settings), 8, client_datasets)[:, 0, 0].tolist() == [
        0,
        10,
        11,
        12,
        1,
        13,
        14,
        15,
    ]
