"""The default model: a small convolutional network over the transmit beamspace.

All directions share its weights, so clients in different sectors train one function, which serves arrays of any size.
Shapes: G bins on a grid of D axes (1 for a linear array, 2 for a planar one), and M paths. Coordinates are in bins.
"""

import math
from functools import cache, lru_cache

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor, nn
from torch.nn import functional

from fedspim.beamforming.adaptive import SUBSPACE_DIMENSION
from fedspim.beamforming.pairs import match_combiners
from fedspim.core.errors import FedspimError
from fedspim.learning.model import register_model
from fedspim.learning.network import Network
from fedspim.radio.arrays import BeamPairs, Complex, Indices, Real, stack_subcarriers
from fedspim.radio.grid import Grid, get_grid, get_neighbor_bins, list_offsets
from fedspim.radio.spectrum import compute_noise_peak_ratio, sort_bins_by_energy

_BINS_PER_ANTENNA = 2
_WINDOW_RADIUS = {1: 3, 2: 2}  # By D: a window has 7 bins on a linear array, and 5 × 5 on a planar one.
_OFFSET_LOSS_WEIGHT = 3.0
# A trained network never selects a weak bin, so inference scores only the strongest bins.
_CANDIDATES_PER_PATH = 8
_CANDIDATES_PER_DIRECTION = 3  # For the larger set of directions of adaptive SPIM
# A neighbor of a selected bin usually belongs to the same path, so its score is lowered. It is still selected if no
# other bin is likely, as with two paths within one beamwidth.
_NEIGHBOR_PENALTY = math.log(0.1)
_MIN_PATH_LOG_ODDS = math.log(1e-3)  # Relative to the best bin


class Spectrum:
    """The network's input: x = √((E − median E)₊ / (max E − median E)), for `energy` E = ‖H a‖² [n, G].

    It is invariant to the scale and phase of H, and comparable between SNRs. H has `row_count` rows.
    """

    def __init__(self, energy: NDArray[np.float32], row_count: int, grid: Grid) -> None:
        self.grid = grid
        self.sorted_bins = sort_bins_by_energy(energy)
        self._energy = energy
        median_and_peak_bins = self.sorted_bins.take(((grid.size - 1) // 2, -1), axis=1)
        median_and_peak = energy[np.arange(len(energy))[:, None], median_and_peak_bins]
        self._noise_floor = median_and_peak[:, :1]  # Paths occupy too few bins to move the median.
        peak = median_and_peak[:, 1:]
        self._dynamic_range = np.maximum(peak - self._noise_floor, 1e-20)
        max_noise = self._noise_floor * compute_noise_peak_ratio(row_count, grid.size)
        self.detection_threshold = self._normalize(np.minimum(max_noise, peak))  # The peak always passes it.

    def extract_windows(self, bins: Indices | None = None) -> Tensor:
        """Return x [n, B, taps] in the windows around `bins` [n, B], or by default around all G bins."""
        window_bins = _get_window_bins(self.grid)
        if bins is None:
            return torch.from_numpy(self._normalize(self._energy).T.take(window_bins.T, axis=0).T)
        row_starts = self.grid.size * np.arange(len(bins))[:, None, None]
        windows = self._energy.take(window_bins.take(bins, axis=0) + row_starts)
        return torch.from_numpy(self._normalize(windows.reshape(len(bins), -1)).reshape(windows.shape))

    def _normalize(self, energy: Real) -> Real:
        features: Real = np.sqrt(np.maximum(energy - self._noise_floor, 0) / self._dynamic_range)
        return features


class _PerBinLinear(nn.Linear):
    """A linear layer on [n, bins, features] that preserves a features-first memory layout, halving a step's time."""

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.stride(-1) == 1:
            return functional.linear(inputs, self.weight, self.bias)
        columns = inputs.permute(2, 1, 0).flatten(1)
        outputs = self.weight @ columns if self.bias is None else self.bias[:, None].addmm(self.weight, columns)
        return outputs.view(self.out_features, -1, len(inputs)).permute(2, 1, 0)


@register_model("beamspace")
class BeamspaceNetwork(Network):
    """Predicts, for each direction bin, a score and the offset from the bin's center to the path."""

    wideband = True

    def get_grid(self, antenna_count: int) -> Grid:
        """Return the grid of direction bins for a transmit array of this size."""
        return get_grid(antenna_count, self.settings.tx_rows, _BINS_PER_ANTENNA)

    def require_array(self, rx_antennas: int, tx_antennas: int) -> None:
        """Accept any size, but reject a linear array for a model of a planar one, and the reverse."""
        if len(self.get_grid(tx_antennas).shape) != len(self.get_grid(self.settings.tx_antennas).shape):
            raise FedspimError(
                f"with tx_rows = {self.settings.tx_rows}, arrays of {tx_antennas} and of the model's "
                f"{self.settings.tx_antennas} antennas differ in geometry: one is linear and the other planar"
            )

    def default_layers(self, units: int) -> nn.Module:
        """Build a circular convolution, as linear layers on each bin's window: [n, bins, taps] → [n, bins, 1 + D]."""
        grid = self.get_grid(self.settings.tx_antennas)
        return nn.Sequential(
            _PerBinLinear(_get_window_bins(grid).shape[1], units),
            nn.LeakyReLU(0.1),  # With a plain ReLU, all units of a small network can become permanently inactive.
            nn.Dropout(),
            _PerBinLinear(units, 1 + len(grid.shape), bias=False),
        )

    def transform_to_beamspace(self, rows: Complex) -> Tensor:
        """Return the products [n, R, G] of `rows` [n, R, N_T] with each bin's response a, up to a common factor."""
        grid = self.get_grid(rows.shape[-1])
        spectrum: Tensor = torch.fft.fftn(torch.from_numpy(grid.pad(rows)), dim=grid.axes)
        return spectrum.flatten(rows.ndim - 1)

    def compute_responses(self, coordinates: Real, antenna_count: int, dtype: DTypeLike = np.complex128) -> Complex:
        """Return the unit-norm array responses a [..., N_T, M] at `coordinates` [..., M, D]."""
        return self.get_grid(antenna_count).steer(coordinates, dtype)

    def estimate_coordinates(self, precoders: Complex) -> Real:
        """Return the directions [n, M, D] of `precoders` [n, N_T, M].

        Each is the peak bin, refined along every axis by the residual phase between the two halves of the array.
        """
        antenna_count = precoders.shape[1]
        grid = self.get_grid(antenna_count)
        spectrum = self.transform_to_beamspace(precoders.mT.conj().astype(np.complex64)).numpy()
        coordinates: Real = grid.coordinates[np.abs(spectrum).argmax(axis=-1)].astype(float)
        residual = grid.reshape_to_array((precoders * self.compute_responses(coordinates, antenna_count).conj()).mT)
        for axis, length in enumerate(grid.antennas):
            profile = residual.swapaxes(2, 2 + axis).reshape(*residual.shape[:2], length, -1).sum(axis=-1)
            half = length // 2
            phase = np.angle(profile[..., :half].sum(axis=-1) * profile[..., -half:].sum(axis=-1).conj())
            coordinates[..., axis] += (phase * grid.shape[axis] / (2 * np.pi * (length - half))).clip(-1, 1)
        return coordinates

    def targets(self, labels: BeamPairs) -> Tensor:
        """Return the coordinates [n, M, D] of the label precoders."""
        return torch.from_numpy(self.estimate_coordinates(labels.precoders)).float()

    def loss(self, channels: Complex, targets: Tensor) -> Tensor:
        """Return the cross-entropy of the scores against each path's nearest bin, plus the offsets' squared error."""
        spectrum = self._compute_spectrum(channels.astype(np.complex64, copy=False))
        windows = spectrum.extract_windows()
        outputs = self.layers(windows.contiguous() if self.custom_layers else windows)
        coordinates = targets.numpy()
        nearest_bins = torch.from_numpy(spectrum.grid.to_bins(coordinates.round().astype(int)))
        cross_entropy: Tensor = -outputs[..., 0].log_softmax(dim=1).gather(1, nearest_bins).mean()
        return cross_entropy + _compute_offset_loss(outputs[..., 1:], coordinates, spectrum.grid)

    def design(self, channels: Complex) -> BeamPairs:
        """Steer at the M best directions of each of `channels` [n, (K,) N_R, N_T], with matched combiners."""
        coordinates = self._select_directions(channels, self.settings.paths, _MIN_PATH_LOG_ODDS)
        return match_combiners(channels, self.compute_responses(coordinates, channels.shape[-1]))

    def design_candidates(self, channels: Complex) -> tuple[BeamPairs, Complex]:
        """Return beams for the M best directions, and the responses [n, N_T, L] of the L ≥ M best."""
        coordinates = self._select_directions(channels, max(SUBSPACE_DIMENSION, self.settings.paths), -np.inf)
        responses = self.compute_responses(coordinates, channels.shape[-1], channels.dtype)
        return match_combiners(channels, responses[..., : self.settings.paths]), responses

    def _compute_spectrum(self, channels: Complex) -> Spectrum:
        interleaved = (
            self.transform_to_beamspace(stack_subcarriers(channels)).numpy().view(np.float32)
        )  # Real, imaginary, ...
        squares = np.einsum("nrb,nrb->nb", interleaved, interleaved)
        return Spectrum(squares[:, ::2] + squares[:, 1::2], interleaved.shape[1], self.get_grid(channels.shape[-1]))

    def _select_directions(self, channels: Complex, count: int, min_log_odds: float) -> Real:
        """Return the coordinates [n, count, D] of the best bins above the noise, each moved by its predicted offset."""
        spectrum = self._compute_spectrum(channels)
        grid = spectrum.grid
        per_axis_count = max(_CANDIDATES_PER_PATH * self.settings.paths, _CANDIDATES_PER_DIRECTION * count)
        bins = spectrum.sorted_bins[:, -len(grid.shape) * per_axis_count :]
        windows = spectrum.extract_windows(bins)
        outputs = self.layers(windows).numpy()
        is_detected = windows.numpy()[..., windows.shape[-1] // 2] >= spectrum.detection_threshold
        selected = _select_peaks(np.where(is_detected, outputs[..., 0], -np.inf), bins, grid, count, min_log_odds)
        offsets = outputs.reshape(bins.size, -1).take(selected, axis=0)[..., 1:]
        coordinates: Real = grid.coordinates.take(bins.take(selected), axis=0) + np.minimum(np.maximum(offsets, -1), 1)
        return coordinates


def _compute_offset_loss(offsets: Tensor, coordinates: Real, grid: Grid) -> Tensor:
    """Return the squared error of `offsets` [n, G, D] at the 2^D bins around each path, with bilinear weights.

    All of these bins learn to point at the path, so selecting two of them gives the same beam twice.
    """
    sample_count, path_count, axis_count = coordinates.shape
    corner_steps = _get_corner_steps(axis_count)
    corners = (np.floor(coordinates)[:, None] + corner_steps).reshape(sample_count, -1, axis_count)
    expected = np.tile(coordinates, (1, len(corner_steps), 1)) - corners
    weights = _OFFSET_LOSS_WEIGHT / (sample_count * path_count) * (1 - np.abs(expected)).prod(axis=-1, keepdims=True)
    predicted = offsets.gather(1, torch.from_numpy(grid.to_bins(corners.astype(int)))[..., None].expand(expected.shape))
    return ((predicted - torch.from_numpy(expected)).square() * torch.from_numpy(weights)).sum()


def _select_peaks(scores: Real, bins: Indices, grid: Grid, count: int, min_log_odds: float) -> Indices:
    """Return flat indices [n, count] into `bins` [n, B], by soft non-maximum suppression of `scores` in place.

    The best bin replaces any whose score, relative to the best one's, does not exceed `min_log_odds`.
    """
    bin_keys, penalties = _build_penalty_table(grid)
    keys = bin_keys.take(bins)
    centered_keys = keys + len(penalties) // 2  # Negative indices are several times slower.
    row_starts = bins.shape[1] * np.arange(len(bins))
    selected = np.empty((count, len(bins)), dtype=int)
    selected_scores = np.empty(selected.shape, dtype=scores.dtype)
    for rank in range(count):
        best = np.add(scores.argmax(axis=1), row_starts, out=selected[rank])
        selected_scores[rank] = scores.take(best)
        if rank + 1 < count:
            scores += penalties.take(centered_keys - keys.take(best[:, None]))
    return np.where(selected_scores > selected_scores[0] + min_log_odds, selected, selected[0]).T


@lru_cache(maxsize=16)
def _build_penalty_table(grid: Grid) -> tuple[Indices, Real]:
    """Return `keys` [G] and `table`: selecting bin j adds table[len(table) // 2 + keys[i] − keys[j]] to i's score."""
    axis_count = len(grid.shape)
    penalties = np.zeros(grid.size, dtype=np.float32)  # For selecting bin 0
    penalties[grid.to_bins(list_offsets(1, axis_count))] = _NEIGHBOR_PENALTY
    penalties[0] = -np.inf
    strides = np.array([2 * grid.shape[-1], 1][-axis_count:])
    differences = np.indices([2 * length - 1 for length in grid.shape]).reshape(axis_count, -1).T - grid.shape + 1
    table = np.zeros(2**axis_count * grid.size, dtype=np.float32)
    table[differences @ strides + len(table) // 2] = penalties[grid.to_bins(differences)]
    return grid.coordinates @ strides, table


def _get_window_bins(grid: Grid) -> Indices:
    return get_neighbor_bins(grid, _WINDOW_RADIUS[len(grid.shape)])


@cache
def _get_corner_steps(axis_count: int) -> Real:
    """Return the steps [2^D, 1, D] from the floor of a coordinate to each bin around it."""
    return Grid((2,) * axis_count, 1).coordinates[:, None].astype(np.float32)
