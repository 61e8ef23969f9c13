"""MO as the paper states it, for comparison with the default."""

import numpy as np

from fedspim.beamforming.mo.problem import solve_least_squares
from fedspim.beamforming.pairs import compute_singular_beams
from fedspim.radio.arrays import BeamPairs, Complex, design_in_batches, phases_of
from fedspim.radio.channel import draw_complex_normal

_ITERATIONS = 50
_BATCH_SIZE = 128


def design_from_random_start(channels: Complex, paths: int, rng: np.random.Generator) -> BeamPairs:
    """Fit `paths` columns to the optimal precoder, and to the MMSE combiner, from random starts: [n, N, M].

    The MMSE combiner is parallel to the top left singular vector of `channels` [n, (K,) N_R, N_T].
    """

    def design_batch(batch: Complex, *starts: Complex) -> BeamPairs:
        return BeamPairs(*map(_minimize_alternating, compute_singular_beams(batch), starts, strict=True))

    starts = (draw_complex_normal((len(channels), antennas, paths), rng) for antennas in channels.shape[:0:-1])
    return design_in_batches(design_batch, channels, _BATCH_SIZE, np.complex128, *starts)


def _minimize_alternating(target: Complex, start: Complex) -> Complex:
    """Minimize ‖target − F b‖² by alternating between the weights b and each constant-modulus column of F."""
    beams = phases_of(start)
    for _ in range(_ITERATIONS):
        weights = solve_least_squares(beams, target)
        for path in range(beams.shape[-1]):
            column = beams[..., path : path + 1]
            weight = weights[:, path : path + 1]
            column[:] = phases_of((target - beams @ weights + column * weight) * weight.conj())
    return beams
