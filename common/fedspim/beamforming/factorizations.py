"""Two standard factorizations of a digital precoder F_opt [n, N_T, S] as F_RF F_BB."""

import numpy as np

from fedspim.beamforming.mo.problem import solve_least_squares
from fedspim.radio.arrays import Complex, hermitian, phases_of
from fedspim.radio.grid import Grid

_ITERATIONS = 30


def factorize_omp(targets: Complex, chain_count: int, grid: Grid) -> Complex:
    """Compute F_RF [n, N_T, chain_count] by orthogonal matching pursuit (El Ayach et al., 2014).

    Each step adds the steering vector a of `grid` that maximizes ‖aᴴ (F_opt − F_RF F_BB)‖².
    """
    bins = np.empty((len(targets), chain_count), dtype=int)
    remainder = beams = targets
    for chain in range(chain_count):
        if chain > 0:
            remainder = targets - beams @ solve_least_squares(beams, targets)
        bins[:, chain] = grid.compute_spectrum(hermitian(remainder).astype(np.complex64)).argmax(axis=-1)
        beams = grid.steer(grid.coordinates[bins[:, : chain + 1]], targets.dtype)
    return beams


def compute_omp_hybrid(target: Complex, chain_count: int, grid: Grid) -> Complex:
    """Approximate a single-stream `target` [n, N, 1] by F_RF f_BB at unit norm, with F_RF from matching pursuit."""
    beams = factorize_omp(target, chain_count, grid)
    hybrid = beams @ solve_least_squares(beams, target, 1e-9)
    scaled: Complex = hybrid / np.maximum(np.linalg.norm(hybrid, axis=-2, keepdims=True), 1e-150)
    return scaled


def factorize_pe_altmin(targets: Complex) -> Complex:
    """Compute F_RF [n, N_T, S] by phase extraction (Yu et al., 2016): F_RF = phase(F_opt F_BBᴴ), with F_BB unitary.

    The iteration starts from the phases of `targets`, which converges faster than the authors' random start.
    """
    beams = phases_of(targets)
    for _ in range(_ITERATIONS):
        left, _, right = np.linalg.svd(hermitian(targets) @ beams)
        beams = phases_of(targets @ (left @ right))
    return beams
