"""Client datasets from one split file, or from a directory with a file for each client."""

import numpy as np
import pytest

from fedspim.api import FedspimError, read_channels, simulate
from fedspim.config.source import DataSource
from fedspim.data import channel_file
from fedspim.data.channel_set import ChannelSet
from fedspim.data.loading import normalize_channel_set
from fedspim.data.splits import load_client_datasets
from fedspim.radio.arrays import steering_vectors
from fedspim.radio.spectrum import find_strongest_direction

CHANNELS = simulate(41, users=1, rx_antennas=4, tx_antennas=32)[:, 0]


def load_datasets(path, split=None, axes="n,rx,tx", **settings):
    return load_client_datasets(DataSource(path=path, split=split, axes=axes), settings)


@pytest.mark.parametrize("split", ["sector", "random"])
def test_split_covers_all_nonzero_channels(caplog, tmp_path, split):
    np.save(tmp_path / "h.npy", np.insert(CHANNELS * 1e-8, [3, 9], 0, axis=0))
    settings, client_datasets = load_datasets(tmp_path / "h.npy", split, users=4)
    assert "2 positions (4.7%) are all zero, with no path: they are not trained on, and count as outage" in caplog.text
    assert [dataset.outage_fraction for dataset in client_datasets] == pytest.approx([2 / 43] * 4)
    assert (settings.rx_antennas, settings.tx_antennas, settings.spim) == (4, 32, "adaptive")
    assert [len(dataset) for dataset in client_datasets] == [11, 10, 10, 10]
    directions = [np.sort(find_strongest_direction(dataset.get_estimates()))[::-1] for dataset in client_datasets]
    assert sorted(np.concatenate(directions)) == sorted(find_strongest_direction(CHANNELS))
    assert (np.diff(np.concatenate(directions)) <= 0).all() == (split == "sector")


def test_directory_is_read_in_natural_order(tmp_path):
    for count in (10, 2, 9):
        np.save(tmp_path / f"user{count}.npy", CHANNELS[:count])
    for ignored_name in ("README.md", "._user2.npy"):
        (tmp_path / ignored_name).write_text("no channels")
    settings, client_datasets = load_datasets(tmp_path)
    assert (settings.users, [len(dataset) for dataset in client_datasets]) == (3, [2, 9, 10])
    with pytest.raises(FedspimError, match="3 files, one for each user, but users = 8"):
        load_datasets(tmp_path, users=8)
    np.save(tmp_path / "user11.npy", CHANNELS[..., :16])
    with pytest.raises(FedspimError, match="of one size"):
        load_datasets(tmp_path)


@pytest.mark.parametrize(("array", "cause"), [(CHANNELS[:5], "lower --users"), (0 * CHANNELS, "only all-zero")])
def test_insufficient_data_is_rejected(tmp_path, array, cause):
    np.save(tmp_path / "h.npy", array)
    with pytest.raises(FedspimError, match=cause):
        load_datasets(tmp_path / "h.npy")


@pytest.mark.parametrize("rx_antennas", [1, 4])
@pytest.mark.parametrize(
    ("axes", "order"), [("n,rx,tx,f", (0, 2, 3, 1)), ("n,rx,tx,n", (0, 2, 3, 1)), ("rx,tx,n,n", (2, 3, 1, 0))]
)
def test_split_keeps_subcarriers_of_position_together(tmp_path, rx_antennas, axes, order):
    rng = np.random.default_rng(0)
    directions = np.linspace(-0.8, 0.8, 20)
    departures = steering_vectors(np.stack([directions, -directions / 2], axis=1), 64)[:, None]
    gains = np.exp(2j * np.pi * rng.random((20, 6, rx_antennas, 2))) * [1, 0.4]
    np.save(tmp_path / "h.npy", (gains @ departures.conj().mT).transpose(order))
    settings, client_datasets = load_datasets(tmp_path / "h.npy", split="random", axes=axes, users=2)
    subsets = [
        subset.get_estimates()
        for dataset in client_datasets
        for subset in (dataset.select_training(settings), dataset.select_held_out(settings))
    ]
    subsets = [subset.reshape(-1, rx_antennas, 64) for subset in subsets]
    positions = [
        set(np.abs(find_strongest_direction(subset)[:, None] - directions).argmin(axis=1)) for subset in subsets
    ]
    assert [len(subset) for subset in subsets] == [48, 12, 48, 12]
    assert [len(indices) for indices in positions] == [8, 2, 8, 2]
    assert len(set.union(*positions)) == 20


def test_independent_n_axes_are_positions(tmp_path):
    np.save(tmp_path / "h.npy", simulate(5))
    assert [len(dataset) for dataset in load_datasets(tmp_path / "h.npy", axes="n,n,rx,tx")[1]] == [5] * 8


def test_outage_fraction_counts_positions():
    matrices = CHANNELS[:40].reshape(10, 4, 4, 32).copy()
    matrices[:3] = 0
    matrices[:, 1] = 0
    assert normalize_channel_set(ChannelSet(matrices), "the array", 1).outage_fraction == pytest.approx(0.3)


def test_entry_limit_excludes_receivers_without_paths(tmp_path, monkeypatch):
    angles = np.random.default_rng(0).uniform(0.5, 2.5, (4, 30, 2))
    gains = np.ones((30, 2), complex) * (np.arange(30) % 3 == 0)[:, None]
    columns = dict(zip(["aod_az", "aod_zen", "aoa_az", "aoa_zen"], angles, strict=True))
    np.savez(tmp_path / "p.npz", gain=gains, position=np.arange(30)[:, None] * [1, 1], **columns)
    expected = read_channels(tmp_path / "p.npz")
    monkeypatch.setattr(channel_file, "MAX_ENTRIES", 10 * 9 * 128)
    (dataset,) = load_datasets(tmp_path / "p.npz", axes=None, users=1)[1]
    assert dataset.outage_fraction == pytest.approx(2 / 3)
    receivers = dataset.coordinates[:, 0].astype(int)
    assert sorted(receivers) == list(range(0, 30, 3))
    np.testing.assert_allclose(dataset.matrices[:, 0] * 10 ** (dataset.gains_db[..., None] / 20), expected[receivers])
    with pytest.raises(FedspimError, match="for the 10 with paths, past the limit"):
        load_datasets(tmp_path / "p.npz", axes=None, users=1, rx_antennas=10)
