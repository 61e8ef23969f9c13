"""The gain of beams against the angle, for a report."""

import numpy as np

from fedspim.beamforming.mo.design import design_uniform
from fedspim.evaluation.trials import draw_test_trials
from fedspim.learning.network import Network
from fedspim.radio.arrays import Complex, Real, compute_power, hermitian
from fedspim.radio.cell import Cell
from fedspim.radio.geometry import Array
from fedspim.storage.records import Curves

_ANGLE_COUNT = 600
_ELEVATION_COUNT = 31
_TWO_BEAMWIDTHS_DEG = 200  # Divided by the array's columns


def compute_azimuth_gains(array: Array, beams: Complex, azimuths: Real, elevation_range: tuple[float, float]) -> Real:
    """Return |aᴴf|² [azimuths, M] of `beams` [N, M]. A plane gives its highest over `elevation_range`, in degrees."""
    elevations = np.linspace(*elevation_range, _ELEVATION_COUNT) if array.rows > 1 else np.zeros(1)
    gains = []
    for zenith in np.radians(90 - elevations):
        angles = np.stack(np.broadcast_arrays(azimuths, zenith))
        gains.append(compute_power(hermitian(array.responses(*array.to_cosines(angles))) @ beams))
    return np.asarray(np.max(gains, axis=0))


def compare_patterns_with_mo(network: Network) -> dict[int, Curves]:
    """Return the patterns in dB on the first test trial, for the first, middle and last user."""
    settings = network.settings
    cell = Cell(settings)
    trials = next(draw_test_trials(settings))
    precoders_by_label = {
        "MO on the exact channel": design_uniform(trials.truth.matrices[0], settings).precoders,
        "The model, from the noisy estimate": network.predict(trials.estimates[0]).precoders,
    }
    sector_edges = np.linspace(*settings.cell_degrees, settings.users + 1)
    # Another channel model's paths may leave in any direction.
    margin = _TWO_BEAMWIDTHS_DEG / cell.tx_array.columns if settings.channel_model == "paper" else 180
    patterns = {}
    for user in sorted({0, settings.users // 2, settings.users - 1}):
        start = max(sector_edges[user] - margin, 0)
        stop = min(sector_edges[user + 1] + margin, 180)
        degrees = np.linspace(start, stop, _ANGLE_COUNT)
        azimuths = cell.to_azimuths(np.radians(degrees))
        curves = {}
        for label, precoders in precoders_by_label.items():
            gains = compute_azimuth_gains(cell.tx_array, precoders[user], azimuths, settings.elevation_degrees)
            curves[label] = (10 * np.log10(gains.max(axis=1).clip(1e-6))).round(2).tolist()
        patterns[user] = Curves(x=degrees.round(3).tolist(), y=curves)
    return patterns
