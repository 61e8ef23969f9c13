import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedspim.beamforming.calibration import calibrate
from fedspim.config.groups import Settings
from fedspim.evaluation.comparison import compare_schemes
from fedspim.evaluation.schemes import get_scheme
from fedspim.radio.arrays import BeamPairs, compute_power, hermitian, phases_of, quantize_beams, steering_vectors
from fedspim.radio.cell import Cell
from fedspim.radio.channel import draw_complex_normal
from fedspim.radio.imperfections import Imperfections
from support import resolve_settings


def test_response_applies_positions_then_coupling_then_gains():
    rng = np.random.default_rng(0)
    directions = np.array([-0.7, 0.2])
    gains = draw_complex_normal((5,), rng)
    offsets = rng.normal(size=5)
    waves = np.exp(-2j * np.pi * np.outer(np.arange(5) / 2 + offsets, directions))
    expected = np.diag(gains) @ (np.eye(5) + 0.2j * (np.eye(5, k=1) + np.eye(5, k=-1))) @ waves
    actual = Imperfections(gains, offsets, 0.2j).responses(directions)
    np.testing.assert_allclose(actual, expected / np.linalg.norm(expected, axis=0))
    ideal = Imperfections(np.ones(5), np.zeros(5))
    np.testing.assert_allclose(ideal.responses(directions), steering_vectors(directions, 5))


def test_array_errors_are_seeded_with_configured_spread():
    errors = {"phase_error_deg": 20, "gain_error_db": 2, "position_error_wavelengths": 0.1, "coupling": 0.3}
    first, repeated, other = (
        Cell(Settings(**errors, tx_antennas=4000, seed=seed)).tx_array.imperfections for seed in (0, 0, 1)
    )
    assert (first.gains == repeated.gains).all()
    assert (first.gains != other.gains).all()
    actual = [
        np.angle(first.gains, deg=True).std(),
        (10 * np.log10(compute_power(first.gains))).std(),
        first.offsets.std(),
    ]
    np.testing.assert_allclose([*actual, abs(first.coupling)], list(errors.values()), rtol=0.05)


@given(st.integers(1, 6), st.integers(0, 99))
def test_quantization_selects_nearest_phase(bits, seed):
    original = phases_of(draw_complex_normal((16, 2), np.random.default_rng(seed)))
    for quantized_columns in quantize_beams(BeamPairs(original, original), bits):
        np.testing.assert_allclose((4 * quantized_columns) ** 2**bits, 1)
        assert np.abs(np.angle(quantized_columns / original)).max() <= np.pi / 2**bits


def test_quantization_degrades_only_analog_schemes():
    def compute_rates(bits):
        settings = Settings(trials=20, phase_bits=bits)
        schemes = {key: get_scheme(key) for key in ("model_based", "mmwave_chains", "digital")}
        return np.array([result.spectral_efficiency for result in compare_schemes(settings, schemes).values()])

    assert (compute_rates(0) - compute_rates(2) > 1).tolist() == [True, True, False]


@pytest.mark.parametrize("measured_directions", [np.linspace(-0.8, 0.8, 4), np.linspace(0, 0.2, 40)])
def test_calibration_generalizes_to_entire_cell(measured_directions):
    cell = Cell(resolve_settings("uncalibrated"))
    rng = np.random.default_rng(0)
    fitted = calibrate(cell.tx_array.responses(measured_directions) * np.exp(6j * rng.random(len(measured_directions))))
    match = compute_power(
        hermitian(cell.tx_array.responses(np.linspace(-0.86, 0.86, 30))) @ fitted.responses(np.linspace(-1, 1, 4000))
    )
    assert match.max(axis=1).min() > 0.99
