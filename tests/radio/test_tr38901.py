import pytest

from fedspim import api


@pytest.mark.parametrize("model", ["umi", "cdl_a", "cdl_e"])
@pytest.mark.parametrize("carrier_hz", [0.49e9, 100.1e9])
def test_invalid_carrier_is_rejected_before_output(tmp_path, model, carrier_hz):
    with pytest.raises(api.FedspimError, match=r"carrier_hz = .* 0\.5 to 100 GHz"):
        api.simulate(1, channel_model=model, carrier_hz=carrier_hz)
    with pytest.raises(api.FedspimError, match=r"0\.5 to 100 GHz"):
        api.train(channel_model=model, carrier_hz=carrier_hz, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
