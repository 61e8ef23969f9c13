"""Starting points near the paths. From a random start, MO finds exact fits whose columns are not paths."""

import numpy as np
from numpy.typing import NDArray

from fedspim.beamforming.factorizations import factorize_omp
from fedspim.beamforming.mo.problem import compute_cost, compute_residual, compute_ridge, solve_least_squares
from fedspim.radio.arrays import (
    Complex,
    Real,
    compute_inner_products,
    compute_planar_steering,
    normalize_columns,
    phases_of,
)
from fedspim.radio.grid import get_grid

_BINS_PER_ANTENNA = 8  # Half as many along each axis of a planar array.
_PAIRING_WEIGHT = 0.6 + 0.3j
# Free phases absorb half of any noise, so only a much lower residual than that indicates an imperfect array.
_CONSTANT_MODULUS_RESIDUAL_RATIO = 0.25
_MIXTURE_COUNT = 4
_MIXTURE_COST_RATIO = 0.7


def compute_esprit_start(targets: Complex, rows: int = 1) -> Complex:
    """Compute steering vectors [n, N, R] from the shift invariance of `targets` [n, N, R]. Exact without noise."""
    count, antennas, rank = targets.shape
    array_shape = get_grid(antennas, rows, 1).antennas
    basis = normalize_columns(targets).reshape(count, *array_shape, rank)
    shifts = []
    for axis in range(len(array_shape)):
        view = basis.swapaxes(1, 1 + axis)
        shifts.append(solve_least_squares(view[:, :-1].reshape(count, -1, rank), view[:, 1:].reshape(count, -1, rank)))
    if len(shifts) == 1:
        rotations = np.linalg.eigvals(shifts[0])[..., None]
    else:  # Both shift operators have the paths as eigenvectors, so a linear combination pairs their eigenvalues.
        vectors = np.linalg.eig(shifts[0] + _PAIRING_WEIGHT * shifts[1]).eigenvectors
        rotations = np.einsum("nij,anjk,nki->nia", np.linalg.pinv(vectors), np.stack(shifts), vectors)
    return compute_planar_steering(-np.angle(rotations) / np.pi, array_shape)


def compute_constant_modulus_start(targets: Complex) -> Complex:
    """Compute the constant-modulus columns in the span of orthogonal `targets` Q [n, N, R]. Exact if N > R².

    This is the analytical algorithm of van der Veen and Paulraj, which suits any array. |Q w|² is linear in w wᴴ, so
    the matrices that make it constant are spanned by the R solutions w wᴴ. Any two have those w as eigenvectors.
    """
    count, antennas, rank = targets.shape
    if rank == 1 or antennas <= rank**2:
        return phases_of(targets)
    rows = normalize_columns(targets).mT
    products = (rows[:, :, None] * rows[:, None].conj()).reshape(count, -1, antennas).mT
    products -= products.mean(axis=1, keepdims=True)
    null_space = np.linalg.eigh(compute_inner_products(products, products)).eigenvectors[..., :rank]
    # The combination nearest to the identity contains every w, and is therefore invertible.
    identity_weights = null_space[:, :: rank + 1].sum(axis=1).conj()
    weights = np.stack([identity_weights, np.tile(1j ** np.arange(rank), (count, 1))], -1)
    invertible, other = np.moveaxis((null_space @ weights).reshape(count, rank, rank, 2), -1, 0)
    vectors = np.linalg.eig(solve_least_squares(invertible.mT, other.mT).mT).eigenvectors
    return phases_of((vectors.mT.astype(rows.dtype) @ rows).mT)


def select_start(targets: Complex, esprit: Complex, rows: int = 1) -> tuple[Complex, Real]:
    """Return the start [n, N, R] that fits `targets` best, and its λ [n]. Only `esprit` is in double precision."""
    grid = get_grid(targets.shape[1], rows, _BINS_PER_ANTENNA if rows == 1 else _BINS_PER_ANTENNA // 2)
    targets = targets.astype(np.complex64)
    # Matching pursuit is the candidate that is robust to noise.
    starts = esprit, factorize_omp(targets, targets.shape[2], grid), compute_constant_modulus_start(targets)
    candidates = np.stack([start.mT for start in starts], dtype=targets.dtype).mT
    residuals = compute_residual(targets, candidates)
    best = (residuals / np.array([1, 1, _CONSTANT_MODULUS_RESIDUAL_RATIO])[:, None]).argmin(axis=0)
    indices = np.arange(len(targets))
    selected = candidates.mT[best, indices].mT
    ridges = compute_ridge(residuals[best, indices])
    is_mixture = _replace_with_mixtures(targets, selected, ridges)
    is_esprit = ~is_mixture & (best == 0)
    return np.where(is_esprit[:, None, None], esprit.mT, phases_of(selected.astype(esprit.dtype)).mT).mT, ridges


def _replace_with_mixtures(targets: Complex, starts: Complex, ridges: Real) -> NDArray[np.bool_]:
    """Overwrite `starts` with the phases of even mixtures of the modes where those cost much less. Return the mask [n].

    With many paths, the optimum often lies near such a mixture, and many iterations away from the steering vectors.
    """
    rank = targets.shape[2]
    # The rows of a DFT matrix, shifted by each fraction of a bin.
    bins = np.arange(rank) + np.arange(_MIXTURE_COUNT)[:, None] / _MIXTURE_COUNT
    weights = np.exp(2j * np.pi * bins[..., None] * np.arange(rank) / rank).astype(targets.dtype)
    mixtures = phases_of((weights.reshape(-1, rank) @ targets.mT).reshape(len(targets), _MIXTURE_COUNT, rank, -1).mT)
    costs = compute_cost(targets[:, None], mixtures, ridges[:, None])
    max_costs = _MIXTURE_COST_RATIO * compute_cost(targets, starts, ridges)
    is_better: NDArray[np.bool_] = (costs.min(axis=1) < max_costs) & (rank > 1)
    starts[is_better] = mixtures[is_better, costs.argmin(axis=1)[is_better]]
    return is_better
