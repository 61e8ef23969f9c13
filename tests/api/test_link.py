"""Training under pilots and path loss, on planes and on bands."""

import numpy as np
import pytest

from fedspim import api
from fedspim.core.seeds import Stream
from fedspim.data.channel_set import simulate_channels
from fedspim.evaluation.schemes import get_scheme
from fedspim.evaluation.scoring import score_schemes
from fedspim.evaluation.trials import draw_trials
from fedspim.radio.arrays import compute_power
from support import SMALL_SETTINGS, simulate_dataset

TINY = {"tx_antennas": 16, "rx_antennas": 4}
CELL = api.simulate(3, users=2, **TINY)
BAND = api.simulate(3, users=2, subcarriers=4, **TINY)
BEAMS = api.design(CELL)


def test_run_counts_pilots_and_feedback():
    summary = api.train(**SMALL_SETTINGS, **TINY, pilot_length=8, subcarriers=3, coherence_symbols=1000).summary
    assert summary.pilot_symbols == 8 * (16 + 2 * 2)
    # Each user's phases, and on each subcarrier what its 2 chains receive of all 4 beams.
    assert summary.feedback_symbols == 2 * (2 * 16 + 3 * 2 * (2 * 4))
    assert summary.net_spectral_efficiency == pytest.approx(0.84 * summary.spectral_efficiency)
    assert summary.estimate_snr_db == pytest.approx(20 + 10 * np.log10(8 / 64))
    without = api.train(**SMALL_SETTINGS, **TINY, subcarriers=3).summary
    assert (without.pilot_symbols, without.net_spectral_efficiency) == (None, None)
    assert without.model_based_spectral_efficiency > summary.model_based_spectral_efficiency


def test_trials_and_training_copies_have_pilot_noise():
    settings = api.Settings(users=1, paths=1, pilot_length=4, snr_db=10, path_loss=True, channels_per_user=30)
    trials = next(draw_trials(settings, Stream.TEST_TRIALS, 30))
    for snr_db in (10, 25):
        noise = trials.with_snr(snr_db, settings).estimates - trials.truth.matrices
        np.testing.assert_allclose(compute_power(noise).mean(axis=(1, 2, 3)), 10 ** (-snr_db / 10) / 4, rtol=0.12)

    gains = compute_power(simulate_channels(settings, 0).get_estimates()).sum(axis=(1, 2))
    dataset = simulate_dataset(settings.model_copy(update={"train_on": "given"}))  # It then has the true gains.
    ((copies, indices),) = dataset.iter_batch(1, 20)
    assert gains[indices].max() > 10 * gains[indices].min()
    noise = compute_power(copies - dataset.channels[indices]).mean(axis=(1, 2))
    np.testing.assert_allclose(noise * gains[indices], 0.1 / 4, rtol=0.12)


def test_snr_curve_matches_separate_runs_with_pilots():
    def compute_rates(snr_db, snrs_db):
        settings = api.Settings(**TINY, users=2, trials=20, pilot_length=2, snr_db=snr_db)
        return score_schemes(settings, [get_scheme("noisy_one_beam")], snrs_db)[0].spectral_efficiency

    np.testing.assert_allclose(
        compute_rates(20, [0, 30]), [compute_rates(snr_db, None)[0] for snr_db in (0, 30)], atol=1e-3
    )


def simulate_with_gains(gains_db):
    return api.simulate(len(gains_db), users=1, paths=1, **TINY)[:, 0] * 10 ** (gains_db[:, None, None] / 20)


def test_path_loss_lowers_fifth_percentile():
    channels = simulate_with_gains(np.tile([-20, 0, 0, 0, 0, 10], 20))
    settings = SMALL_SETTINGS | {"users": 1, "trials": 300}
    with_loss, without_loss = (
        api.train(channels, **settings, **overrides).summary for overrides in ({}, {"path_loss": False})
    )
    assert (with_loss.path_loss, without_loss.path_loss) == (True, False)
    assert with_loss.model_based_fifth_percentile == pytest.approx(np.log2(1 + 1), abs=1e-3)
    assert without_loss.model_based_fifth_percentile == pytest.approx(np.log2(1 + 100), abs=1e-3)
    assert with_loss.fifth_percentile <= with_loss.model_based_fifth_percentile + 1e-3


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**60])
def test_training_is_invariant_to_channel_scale(scale):
    channels = simulate_with_gains(np.linspace(-15, 15, 40))
    plain, scaled = (api.train(array, **SMALL_SETTINGS, pilot_length=16) for array in (channels, channels * scale))
    np.testing.assert_allclose(scaled.model.weights(), plain.model.weights(), atol=1e-3)
    for key in ("spectral_efficiency", "fifth_percentile", "held_out_rate"):
        assert getattr(scaled.summary, key) == pytest.approx(getattr(plain.summary, key), rel=1e-3)


def test_large_gain_difference_between_clients_warns():
    channels = simulate_with_gains(np.zeros(20))
    with pytest.warns(UserWarning, match="differ in gain by 120 dB.*path_loss = false"):
        api.train([channels[:10], channels[10:] * 1e-6], **SMALL_SETTINGS)
    for scale, overrides in ((1e-2, {}), (1e-6, {"path_loss": False})):
        warnings = api.train([channels[:10], channels[10:] * scale], **SMALL_SETTINGS, **overrides).summary.warnings
        assert not [warning for warning in warnings if "differ in gain" in warning]


def test_tuple_without_probabilities_is_uniform_spim():
    uniform = api.design(CELL, spim="uniform")
    assert api.error_rates(CELL, uniform[:2], 5, symbols=1) == api.error_rates(CELL, uniform, 5, symbols=1)


def test_model_accepts_any_band_but_not_other_rows():
    model = api.train(BAND.reshape(6, 4, 4, 16), **SMALL_SETTINGS).model
    assert model.settings.subcarriers == 4
    for channels, overrides in ((BAND, {"subcarriers": 4}), (CELL, {}), (BAND[:, :, :2], {"subcarriers": 2})):
        assert api.design(channels, model, **overrides).precoders.shape == (3, 2, 16, 2)
    with pytest.raises(api.FedspimError, match="the model is for tx_rows = 1"):
        api.design(CELL, model, tx_rows=4)


def test_design_rejects_ambiguous_subcarrier_axis():
    model = api.train(BAND.reshape(6, 4, 4, 16), **SMALL_SETTINGS).model
    cell = api.simulate(3, users=4, **TINY)
    with pytest.raises(api.FedspimError, match=r"subcarriers=4 if it holds subcarriers, or subcarriers=1 if .* users"):
        api.design(cell, model)
    precoders = api.design(cell, model, subcarriers=1).precoders
    assert precoders.shape == (3, 4, 16, 2)
    np.testing.assert_allclose(precoders[1], api.design(cell[1], model).precoders, atol=1e-5)


def test_narrowband_method_uses_center_subcarrier():
    model = api.train(
        **SMALL_SETTINGS | {"rounds": 1}, **TINY, model="paper", hidden_units=4, batch_size=2, subcarriers=4
    ).model
    for method in ({"model": model}, {"scheme": "random_start"}):
        wideband = api.design(BAND, **method, spim="uniform", subcarriers=4)
        narrowband = api.design(BAND[:, :, 2], **method, spim="uniform")
        np.testing.assert_allclose(wideband.precoders, narrowband.precoders, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: api.error_rates(CELL, BEAMS, qam=6), "power of two"),
        (lambda: api.error_rates(CELL, BEAMS, qam=1), "power of two"),
        (lambda: api.error_rates(CELL, BEAMS, bits_per_use=13), "from 1 to 12"),
        (lambda: api.error_rates(CELL, BEAMS, np.nan), "must be one number"),
        (lambda: api.error_rates(CELL, BEAMS, [0, 10]), "must be one number"),
        (lambda: api.error_rates(CELL, BEAMS, seed=-1), "seed = -1"),
        (lambda: api.error_rates(BAND, api.design(BAND)), "design them with subcarriers=K"),
        (lambda: api.error_rates(CELL, BEAMS._replace(precoders=BEAMS.precoders * np.nan)), "finite precoders"),
        (lambda: api.spectral_efficiency(BAND, BEAMS, subcarriers=8), "do not fit"),
        (lambda: api.spectral_efficiency(BAND, BEAMS, subcarriers=1), "do not fit .* with subcarriers = 1"),
        (lambda: api.error_rates(CELL[:2], BEAMS), "do not fit"),
        (lambda: api.error_rates(CELL * np.nan, BEAMS), "NaN"),
        (lambda: api.error_rates(CELL, BEAMS, bits_per_use=3), "design with bits_per_use"),
        (
            lambda: api.error_rates(CELL, api.design(CELL, spim="uniform"), bits_per_use=1),
            "must exceed the 1 bits of the index",
        ),
        (lambda: api.error_rates(CELL[0, 0], api.design(CELL[0, 0])), "served together"),
        (lambda: api.error_rates(CELL, BEAMS, pilot_length=-1), "pilot_length = -1"),
        (lambda: api.spectral_efficiency(CELL, BEAMS, tx_rows=4), "tx_rows has no effect"),
        (lambda: api.spectral_efficiency(CELL, BEAMS, subcarriers=4), "do not fit"),
        (lambda: api.baseband(CELL, BEAMS, path_loss="maybe"), "path_loss = maybe"),
        (lambda: api.design(BAND, subcarriers=5), "subcarriers = 5"),
        (lambda: api.design(CELL, tx_rows=3), "3 equal rows"),
        (lambda: api.noisy_estimates(CELL, subcarriers=4), "subcarriers = 4"),
        (lambda: api.train(CELL[0], subcarriers=4), "subcarriers, N_R, N_T"),
        (lambda: api.train(CELL[:, 0], users=1, tx_rows=5), "5 equal rows"),
    ],
)
def test_invalid_argument_is_reported(call, cause):
    with pytest.raises(api.FedspimError, match=cause):
        call()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tx_rows": 3}, "tx_rows = 3 equal rows"),
        ({"rx_rows": 2}, "rx_rows = 2 equal rows"),
        ({"subcarriers": 2, "bandwidth_hz": 400}, "in hertz"),
        ({"subcarriers": 2, "bandwidth_hz": 0}, "in hertz"),
        ({"carrier_hz": 28}, "in hertz"),
        ({"subcarriers": 2, "bandwidth_hz": 1e10, "carrier_hz": 3e9}, "does not fit around"),
        ({"elevation_degrees": (10, -10)}, "smaller angle first"),
        ({"channel_model": "cluster"}, "unknown channel model"),
        *(
            ({key: value}, f"{key} = .* is not allowed")
            for key, values in {
                "tx_rows": [0],
                "tx_bearing_deg": [400, np.nan],
                "subcarriers": [0, 2.5, 5000],
                "bandwidth_hz": [np.inf],
                "beam_per_subcarrier": ["sometimes"],
                "path_loss": [3],
                "pilot_length": [-1, True],
                "bits_per_use": [13],
                "elevation_degrees": [(0, 120), 10],
                "clusters": [0],
                "rays_per_cluster": [65],
                "angle_spread_deg": [-1],
                "delay_spread_ns": [-1],
                "cell_radius_m": [10],
                "path_loss_exponent": [-2],
                "coherence_symbols": [0],
            }.items()
            for value in values
        ),
    ],
)
def test_invalid_setting_is_reported(settings, cause):
    with pytest.raises(api.FedspimError, match=cause):
        api.simulate(1, **settings)
