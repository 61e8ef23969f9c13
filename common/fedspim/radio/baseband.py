"""The baseband precoder F_BB [..., U, U] of one spatial pattern.

Each function takes the `effective` channel H_eff [..., U, U] of entries wᵤᴴ Hᵤ fᵥ, and the `overlap` F_RFᴴ F_RF.
"""

from collections.abc import Callable

import numpy as np

from fedspim.radio.arrays import Complex, Real, hermitian

_DIAGONAL_LOADING = 1e-10  # Keeps the inverse finite when two users share a beam, at negligible interference.

Baseband = Callable[[Complex, Complex], Complex]


def compute_zero_forcing(effective: Complex, overlap: Complex) -> Complex:
    """Compute F_BB = H_eff⁻¹, scaled so that each column of F_RF F_BB has unit norm."""
    return _normalize_streams(_invert(effective), overlap)


def compute_regularized_inverse(effective: Complex, overlap: Complex, loading: float) -> Complex:
    """Compute F_BB = H_effᴴ (H_eff H_effᴴ + loading I)⁻¹, scaled so that each column of F_RF F_BB has unit norm."""
    gram = effective @ hermitian(effective) + loading * np.eye(effective.shape[-1])
    return _normalize_streams(hermitian(np.linalg.solve(gram, effective)), overlap)


def compute_row_scaled_inverse(effective: Complex, overlap: Complex) -> Complex:
    """Compute the paper's F_BB: H_eff⁻¹ with rows of unit norm. The scaling reintroduces interference."""
    inverse = _invert(effective)
    return np.asarray(inverse / _replace_zeros(np.linalg.norm(inverse, axis=-1, keepdims=True)))


def get_identity_baseband(effective: Complex, overlap: Complex) -> Complex:
    """Return F_BB = I for every pattern."""
    return np.broadcast_to(np.eye(effective.shape[-1], dtype=effective.dtype), effective.shape)


def _normalize_streams(precoder: Complex, overlap: Complex) -> Complex:
    stream_power = np.abs(np.vecdot(precoder.mT, (overlap @ precoder).mT))[..., None, :]
    return np.asarray(precoder * (1 / _replace_zeros(np.sqrt(stream_power))))


def _invert(effective: Complex) -> Complex:
    # Loading is applied to rows of unit norm, so that its effect does not depend on any user's path loss.
    scales = 1 / _replace_zeros(np.sqrt(np.vecdot(effective, effective).real))[..., None]
    rows = effective * scales
    gram = rows @ hermitian(rows) + _DIAGONAL_LOADING * np.eye(rows.shape[-1])
    return hermitian(np.linalg.solve(gram, rows) * scales)


def _replace_zeros(norms: Real) -> Real:
    return np.where(norms == 0, 1, norms)
