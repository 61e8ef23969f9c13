import re

import numpy as np
import pytest

from fedspim import api
from fedspim.config.source import DataSource
from fedspim.evaluation.scheme import SCHEMES
from fedspim.radio.arrays import map_beam_arrays
from fedspim.workflows.design.command import design_file


@pytest.mark.parametrize("name", ["ftt_rule", "wang"])
def test_scheme_error_lists_accepted_schemes(name):
    channels = api.simulate(1, users=2, tx_antennas=16, rx_antennas=4)
    with pytest.raises(api.FedspimError) as error:
        api.design(channels, scheme=name)
    plain, with_pilots = re.search(r"choose from (.*); or with a pilot_length, from (.*)", str(error.value)).groups()
    assert {"fft_rule", "omp", "sweep"} <= {*plain.split(", "), *with_pilots.split(", ")}
    assert {"wang", "mmwave", "mmwave_chains"}.isdisjoint(plain.split(", "))
    plugins = SCHEMES.get_plugin_digests()  # Other tests register schemes that fail on purpose.
    for names, settings in ((plain, {}), (with_pilots, {"pilot_length": 16})):
        for scheme in set(names.split(", ")) - plugins.keys():
            assert api.design(channels, scheme=scheme, **settings).precoders.shape[:3] == (1, 2, 16)


@pytest.mark.parametrize(("users", "overrides"), [(None, {}), (2, {"pilot_length": 64}), (2, {"path_loss": False})])
def test_wideband_file_achieves_reported_rate(tmp_path, users, overrides):
    band = api.simulate(30, users=2, subcarriers=3, tx_antennas=16, rx_antennas=4, path_loss=True) * 1e-6
    band[7, 1] = 0
    np.save(tmp_path / "h.npy", band.reshape(60, 3, 4, 16))
    source = DataSource(path=tmp_path / "h.npy", axes="n,f,rx,tx")
    result = design_file(source, tmp_path / "b.npz", overrides | {"snr_db": 10}, users=users)
    with np.load(tmp_path / "b.npz") as file:
        assert file["precoders"].shape == (60, 16, 2)
        beams = api.Beams(*(file[name] for name in api.Beams._fields))
        link = {"path_loss": True} | overrides
        beams = map_beam_arrays(lambda field: field.reshape(30, 2, *field.shape[1:]), beams)
        if users:
            np.testing.assert_allclose(file["baseband"], api.baseband(band, beams, 10, **link)[1], atol=1e-6)
    rates = np.delete(api.spectral_efficiency(band, beams, 10, together=bool(users), **link).total, 15)
    assert result.blocked_count == 1
    assert [result.rates.mean, result.rates.fifth_percentile] == pytest.approx(
        [rates.mean(), np.percentile(rates, 5)], abs=0.05
    )
