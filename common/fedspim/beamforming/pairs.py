"""Refinement and scoring of beam pairs on channels [n, (K,) N_R, N_T]. All K subcarriers share a pair."""

import numpy as np

from fedspim.radio.arrays import (
    BeamPairs,
    Complex,
    Real,
    compute_energy,
    compute_power,
    ensure_subcarrier_axis,
    hermitian,
    map_beam_arrays,
    normalize_columns,
    phases_of,
    stack_subcarriers,
)
from fedspim.radio.spectrum import compute_dominant_rows

_OVERSAMPLING_ROWS = 4  # Of the randomized SVD.
_MAX_MATVEC_COLUMNS = 6
_SQUARING_COUNT = 5
_EPSILON = 1e-36
_RANKING_NOISE_VARIANCE = 0.01  # Wideband pairs are ranked by their rate at 20 dB.


def match_combiners(channels: Complex, precoders: Complex) -> BeamPairs:
    """Pair each f of `precoders` [n, N_T, M] with the combiner w = phase(H f)."""
    received = compute_receive_vectors(channels, precoders.astype(channels.dtype, copy=False))
    return BeamPairs(precoders, phases_of(received.astype(precoders.dtype, copy=False)))


def refine_beams(channels: Complex, beams: BeamPairs, steps: int = 1) -> BeamPairs:
    """Alternate f = phase(Hᴴw) and w = phase(H f) `steps` times. No step lowers a narrowband pair's gain."""
    for _ in range(steps):
        combiners = hermitian(beams.combiners).astype(channels.dtype, copy=False)
        if channels.ndim == 3:
            rows = combiners @ channels
        else:  # Weighting each subcarrier's wᴴH by its conjugate gain makes the rows add in phase.
            subcarrier_rows = (combiners[:, None] @ channels).swapaxes(1, 2)
            gains = subcarrier_rows @ beams.precoders.mT[..., None].astype(subcarrier_rows.dtype)
            rows = (hermitian(gains) @ subcarrier_rows)[:, :, 0]
        beams = match_combiners(channels, phases_of(hermitian(rows)))
    return beams


def to_double_precision(beams: BeamPairs) -> BeamPairs:
    """Convert `beams` to complex128, and restore their exact modulus."""
    return map_beam_arrays(lambda columns: phases_of(columns.astype(np.complex128)), beams)


def select_best_pair(channels: Complex, beams: BeamPairs) -> BeamPairs:
    """Select the pair of `beams` with the highest rate: [n, N, M] → [n, N, 1]."""
    best = np.log(_RANKING_NOISE_VARIANCE + compute_pair_gains(channels, beams)).sum(axis=1).argmax(axis=-1)
    return map_beam_arrays(lambda columns: columns.mT[np.arange(len(best)), best, :, None], beams)


def compute_pair_gains(channels: Complex, beams: BeamPairs) -> Real:
    """Compute |wᴴ H f|² [n, K, M] for each pair of `beams`."""
    received = _apply_precoders(channels, beams.precoders).reshape(*ensure_subcarrier_axis(channels).shape[:3], -1)
    return compute_power(np.vecdot(beams.combiners.mT[:, None], received.mT))


def compute_singular_beams(channels: Complex, count: int = 1, approximate: bool = False) -> BeamPairs:
    """Compute the top `count` singular vectors [n, N, count], with no modulus constraint. Beyond N_R, the last repeats.

    Wideband precoders are the top eigenvectors of Σₖ HₖᴴHₖ. `approximate` vectors may mix modes of nearly equal
    strength, which suffices for a starting point.
    """
    rows = channels if channels.ndim == 3 else compute_dominant_rows(channels, count + _OVERSAMPLING_ROWS)
    gram = rows @ hermitian(rows)
    if approximate:
        left_vectors = estimate_eigenvectors(gram, count)
        # With real first entries, as `eigh` returns them, two equally strong paths lie along v₁ ± j v₂.
        left_vectors = left_vectors * phases_of(left_vectors[:, :1].conj())
    else:
        left_vectors = np.linalg.eigh(gram).eigenvectors[..., ::-1]
    precoders, combiners = compute_modes(rows, left_vectors, count)
    precoders = normalize_columns(precoders)
    return BeamPairs(precoders, combiners if channels.ndim == 3 else compute_receive_vectors(channels, precoders))


def compute_modes(channels: Complex, left_vectors: Complex, count: int) -> BeamPairs:
    """Compute the unnormalized pairs (Hᴴu, u) for the first `count` `left_vectors` u of narrowband `channels`."""
    combiners = left_vectors.take(range(count), axis=-1, mode="clip").astype(channels.dtype, copy=False)
    return BeamPairs(hermitian(hermitian(combiners) @ channels), combiners)


def estimate_eigenvectors(gram: Complex, count: int) -> Complex:
    """Estimate the unnormalized top eigenvectors [n, N, count] of `gram` [n, N, N], in a third of `eigh`'s time.

    The method is power iteration by repeated squaring, with deflation after each vector.
    """
    vectors = np.empty((len(gram), count, gram.shape[1]), dtype=gram.dtype)
    for mode in range(count):
        matrix_power = gram * (compute_energy(gram) + _EPSILON)[:, None, None] ** -0.5
        for _ in range(_SQUARING_COUNT):
            matrix_power = matrix_power @ matrix_power
        column = matrix_power[np.arange(len(gram)), :, matrix_power.diagonal(0, 1, 2).real.argmax(axis=1)]
        column /= np.abs(column).max(axis=1, keepdims=True) + _EPSILON
        vectors[:, mode] = vector = np.matvec(gram, column)
        if mode + 1 < count:
            scale = abs(np.vecdot(column, vector))[:, None] + _EPSILON
            gram = gram - vector[:, :, None] * (vector.conj() / scale)[:, None]
    return vectors.mT


def compute_receive_vectors(channels: Complex, precoders: Complex) -> Complex:
    """Compute H f [n, N_R, M] for each of `precoders`. If wideband, compute the top eigenvector of Σₖ Hₖ f fᴴ Hₖᴴ."""
    received = _apply_precoders(channels, precoders)
    if channels.ndim == 3:
        return received
    columns = received.reshape(*channels.shape[:3], -1).swapaxes(1, 3)
    return np.linalg.eigh(columns @ hermitian(columns)).eigenvectors[..., -1].mT


def _apply_precoders(channels: Complex, precoders: Complex) -> Complex:
    """Compute H F [n, K N_R, M]. `@` copies H first, so it is faster than `matvec` only for many columns or rows."""
    if channels.ndim == 3 and precoders.shape[-1] <= _MAX_MATVEC_COLUMNS:
        return np.asarray(np.matvec(channels[:, None], precoders.mT).mT)
    return np.asarray(stack_subcarriers(channels) @ precoders)
