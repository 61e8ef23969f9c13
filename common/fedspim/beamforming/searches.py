"""Standard beam searches by received power. Each returns M precoders [n, N_T, M], best first."""

import numpy as np

from fedspim.beamforming.sounding import Sounding
from fedspim.config.groups import DesignSettings
from fedspim.radio.arrays import Complex, Indices, Real, hermitian, phases_of
from fedspim.radio.grid import Grid, get_fine_grid, get_grid

_ENERGY_LOADING = 0.02  # Prevents a direction that no probe covers from fitting the noise.
_OVERLAP_PENALTY = 0.1  # Relative reduction of the score in the direction of a selected beam.


def sweep_codebook(sounding: Sounding, settings: DesignSettings, interpolate: bool = False) -> Complex:
    """Broadcast all N_T beams of the DFT codebook, and select the strongest or `interpolate` between them."""
    codebook = _build_dft_codebook(sounding.shape[-1], settings.tx_rows)
    if not interpolate:
        return codebook.T[_find_largest(sounding.powers(codebook), settings.paths)].mT
    grid = get_fine_grid(sounding.shape[-1], settings.tx_rows)
    scores = _measure_amplitudes(sounding, codebook) @ _compute_beam_patterns(codebook, grid)
    return _select_directions(scores, grid, settings.paths)


def search_hierarchically(sounding: Sounding, settings: DesignSettings, wide_count: int, narrow_count: int) -> Complex:
    """Broadcast `wide_count` beams, send each user the `narrow_count` DFT beams that fit best, and interpolate."""
    codebook = _build_dft_codebook(sounding.shape[-1], settings.tx_rows)
    probes = build_wide_beams(sounding.shape[-1], wide_count)
    wide_amplitudes = _measure_amplitudes(sounding, probes)
    expected = np.abs(hermitian(probes) @ codebook)
    expected /= np.maximum(np.linalg.norm(expected, axis=0), 1e-9)
    selected = _find_largest(wide_amplitudes @ expected, narrow_count)
    narrow_amplitudes = _measure_amplitudes(sounding, codebook.T[selected].mT)

    grid = get_fine_grid(sounding.shape[-1], settings.tx_rows)
    wide_patterns = _compute_beam_patterns(probes, grid)
    narrow_patterns = _compute_beam_patterns(codebook, grid)[selected]
    correlations = wide_amplitudes @ wide_patterns + (narrow_amplitudes[:, None] @ narrow_patterns)[:, 0]
    energies = np.square(wide_patterns).sum(axis=0) + np.square(narrow_patterns).sum(axis=1)
    return _select_directions(correlations / np.sqrt(energies + _ENERGY_LOADING * energies.max()), grid, settings.paths)


def build_wide_beams(antennas: int, count: int) -> Complex:
    """Build chirp beams [N, count], each of which spreads its power over a separate 1 / `count` of the directions."""
    positions = np.arange(antennas)[:, None] - (antennas - 1) / 2
    return phases_of(np.exp(2j * np.pi * (positions * np.arange(count) + positions**2 / (2 * antennas)) / count))


def _build_dft_codebook(antennas: int, rows: int) -> Complex:
    grid = get_grid(antennas, rows, 1)
    return grid.steer(grid.coordinates)


def _measure_amplitudes(sounding: Sounding, probes: Complex) -> Real:
    """Measure amplitudes [n, P], after subtracting the mean noise power N_R."""
    amplitudes: Real = np.sqrt(np.maximum(sounding.powers(probes) - sounding.shape[-2], 0))
    return amplitudes


def _compute_beam_patterns(beams: Complex, grid: Grid) -> Real:
    """Compute |aᴴf| [..., beams, bins]."""
    return np.asarray(np.abs(grid.transform(hermitian(beams) * beams.shape[-2] ** -0.5)))


def _select_directions(scores: Real, grid: Grid, count: int) -> Complex:
    beams = []
    for _ in range(count):
        beams.append(grid.steer(grid.coordinates[scores.argmax(axis=1), None]))
        scores = scores * (1 - _OVERLAP_PENALTY * _compute_beam_patterns(beams[-1], grid)[:, 0] ** 2)
    return np.concatenate(beams, axis=-1)


def _find_largest(values: Real, count: int) -> Indices:
    return np.argsort(-values, axis=1)[:, :count]
