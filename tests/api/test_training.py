import numpy as np
import pytest

from fedspim import api
from support import SMALL_SETTINGS


def test_ambiguous_user_or_subcarrier_axis_is_rejected():
    channels = api.simulate(20, users=2, tx_antennas=16)
    with pytest.raises(api.FedspimError, match="could be 2 users or 2 subcarriers"):
        api.train(channels, **SMALL_SETTINGS)
    assert api.train(channels, subcarriers=2, **SMALL_SETTINGS).summary.subcarriers == 2
    assert api.train(list(channels.swapaxes(0, 1)), **SMALL_SETTINGS).summary.subcarriers == 1


def test_algorithm_gets_its_default_settings():
    fedavg, fedprox = (api.train(algorithm=name, **SMALL_SETTINGS).model for name in ("fedavg", "fedprox"))
    assert fedprox.settings.local_steps > 1
    assert not np.array_equal(fedavg.weights(), fedprox.weights())
