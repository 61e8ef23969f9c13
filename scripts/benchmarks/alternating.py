"""The labelling baseline: alternating minimization with pymanopt, as usual in the hybrid beamforming literature."""

import numpy as np
import pymanopt

from fedspim.radio.arrays import BeamPairs, Complex, compute_power, hermitian, phases_of
from fedspim.radio.channel import draw_complex_normal

_TOLERANCE = 1e-6
_MAX_ALTERNATIONS = 50


def design_alternating_beams(channel: Complex, paths: int, rng: np.random.Generator) -> BeamPairs:
    """Return precoders [N_T, M] and combiners [N_R, M] that fit the top singular vectors v of `channel` [N_R, N_T].

    Each side minimizes ‖F_RF f_BB − v‖² from a random start, alternating between f_BB and the unit-modulus F_RF.
    """
    left, _, right = np.linalg.svd(channel, full_matrices=False)
    return BeamPairs(_fit_target(hermitian(right[:1]), paths, rng), _fit_target(left[:, :1], paths, rng))


def _fit_target(target: Complex, paths: int, rng: np.random.Generator) -> Complex:
    analog = phases_of(draw_complex_normal((len(target), paths), rng)) * len(target) ** 0.5
    for _ in range(_MAX_ALTERNATIONS):
        baseband = np.linalg.pinv(analog) @ target
        previous_cost = compute_power(analog @ baseband - target).sum()
        analog, cost = _optimize_analog(target, analog, baseband)
        if previous_cost - cost < _TOLERANCE:
            break
    return phases_of(analog)


def _optimize_analog(target: Complex, analog: Complex, baseband: Complex) -> tuple[Complex, float]:
    manifold = pymanopt.manifolds.ComplexCircle(analog.size)
    on_manifold = pymanopt.function.numpy(manifold)

    def compute_error(point: Complex) -> Complex:
        return np.asarray(point.reshape(analog.shape) @ baseband - target)

    cost = on_manifold(lambda point: compute_power(compute_error(point)).sum())
    gradient = on_manifold(lambda point: 2 * (compute_error(point) @ hermitian(baseband)).ravel())
    problem = pymanopt.Problem(manifold, cost, euclidean_gradient=gradient)
    with np.errstate(all="ignore"):
        result = pymanopt.optimizers.ConjugateGradient(verbosity=0).run(problem, initial_point=analog.ravel())
    return result.point.reshape(analog.shape), float(result.cost)
