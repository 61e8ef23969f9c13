"""The grid of G directions that the probing network scores, with its precomputed tables."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fedspim.radio.grid import get_fine_grid, get_grid


class Directions:
    """The unit-norm array responses a_g of the grid, and their correlations |a_gᴴ a_h|²."""

    def __init__(self, antenna_count: int, row_count: int) -> None:
        self.grid = grid = get_fine_grid(antenna_count, row_count)
        self.first_axis_stride = grid.size // grid.shape[0]
        # The phase reference is a central antenna, so that the responses of adjacent directions add coherently.
        centered_positions = get_grid(antenna_count, row_count, 1).coordinates - np.array(grid.antennas) // 2
        self._antenna_bins = torch.from_numpy(grid.to_bins(centered_positions))
        self.responses = self.sum_responses(torch.eye(grid.size)).T / antenna_count**0.5  # [N_T, G]
        self.correlations = compute_power(self.responses.mH @ self.responses)  # [G, G]

    def sum_responses(self, weights: Tensor) -> Tensor:
        """Return √N_T Σ_g w_g a_g [..., N_T] for `weights` w [..., G], by an FFT."""
        spectrum: Tensor = torch.fft.fftn(weights.view(*weights.shape[:-1], *self.grid.shape), dim=self.grid.axes)
        return spectrum.flatten(weights.ndim - 1).index_select(-1, self._antenna_bins)

    def shift_beams(self, beams: Tensor, shift: int) -> Tensor:
        """Return F′ with H F′ = H′ F, for `beams` F [N_T, P] and H′ = H moved by `shift` bins along the first axis."""
        phase_ramp = self.responses[:, shift * self.first_axis_stride].conj() * math.sqrt(len(beams))
        return torch.mul(beams, phase_ramp[:, None])

    def build_interpolation_matrix(self, spacing: int) -> Tensor:
        """Return the matrix [G, knots] of periodic linear interpolation.

        Knots are `spacing` beamwidths apart along the first axis, and one beamwidth apart along the second.
        """
        matrix = torch.ones(1, 1)
        for axis, (bin_count, antenna_count) in enumerate(zip(self.grid.shape, self.grid.antennas, strict=True)):
            knot_count = max(1, antenna_count // (spacing if axis == 0 else 1))
            offsets = torch.arange(bin_count)[:, None] * knot_count / bin_count - torch.arange(knot_count)
            distances = ((offsets + knot_count / 2) % knot_count - knot_count / 2).abs()
            matrix = torch.kron(matrix, (1 - distances).clamp(min=0))
        return matrix


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def get_directions(antenna_count: int, row_count: int) -> Directions:
    """Return the cached grid of an array. Its tensors are usable in training, even if inference created them."""
    return Directions(antenna_count, row_count)


def compute_power(values: Tensor) -> Tensor:
    """Return |values|², entry by entry."""
    return values.real.square() + values.imag.square()


def create_analog_beams(phases: Tensor) -> Tensor:
    """Return the unit-norm beams exp(jφ) / √N for `phases` φ [..., N, beams] in radians."""
    return torch.complex(phases.cos(), phases.sin()) / math.sqrt(phases.shape[-2])
