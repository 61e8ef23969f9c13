"""Updates are weighted by the size of each user's training set."""

import numpy as np
import pytest

from fedspim import api
from fedspim.federation.codec import Codec
from fedspim.federation.messages import DatasetInfo, Reply
from fedspim.server.station import BaseStation
from support.federations import TINY, create_single_path_channels, create_tiny_settings

LOCAL_STEPS = {"fedsgd": 1, "topk": 1, "fedavg": 2, "fedprox": 2, "fedadam": 2, "heterofl": 2, "fjord": 2}


@pytest.mark.parametrize(("weighting", "expected"), [("dataset", 4 / 804), ("batch", 0.5)])
def test_mean_update_weights_by_training_count(weighting, expected):
    """Users of 5 and 1,000 channels train on 4 and 800."""
    station = BaseStation(create_tiny_settings(dropout=0, weighting=weighting))
    station.meter.clients.datasets = {
        user: DatasetInfo(channels=count, rx_antennas=2, tx_antennas=16, from_file=True)
        for user, count in enumerate([5, 1000])
    }
    replies = {user: Reply(1, Codec(32).encode(np.full(320, 1.0 - user)), 8, 0.0) for user in range(2)}
    updates, _ = station.validate_replies(1, replies)
    np.testing.assert_allclose(api.mean_update(list(updates.values()), 320), expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:This run did not learn")
@pytest.mark.parametrize("algorithm", LOCAL_STEPS)
@pytest.mark.parametrize(("sizes", "is_unchanged"), [((20, 20), True), ((5, 100), False)])
def test_weighting_changes_only_runs_on_unequal_datasets(algorithm, sizes, is_unchanged):
    datasets = [
        create_single_path_channels(np.linspace(start, start + 0.7, size))
        for start, size in zip((-0.8, 0.1), sizes, strict=True)
    ]
    settings = TINY | {"algorithm": algorithm, "local_steps": LOCAL_STEPS[algorithm], "rounds": 2}
    by_dataset = api.train(datasets, **settings).model.weights()
    by_batch = api.train(datasets, **settings, weighting="batch").model.weights()
    assert np.array_equal(by_dataset, by_batch) == is_unchanged
