"""The reference optimizer: pymanopt's conjugate gradients, one channel at a time."""

import numpy as np
import pymanopt

from fedspim.beamforming.mo.problem import MAX_ITERATIONS, compute_cost, compute_gradient_tolerance, evaluate_objective
from fedspim.radio.arrays import Complex, Real


def optimize_pymanopt(targets: Complex, starts: Complex, ridges: Real) -> Complex:
    """Minimize the cost for `targets` [n, N, R] and `ridges` [n] from `starts` [n, N, M]."""
    return np.stack([_optimize_channel(*problem) for problem in zip(targets, starts, ridges, strict=True)])


def _optimize_channel(target: Complex, start: Complex, ridge: float) -> Complex:
    # pymanopt's points are flat vectors of unit-modulus entries.
    manifold = pymanopt.manifolds.ComplexCircle(start.size)
    modulus = len(start) ** -0.5

    def to_beams(point: Complex) -> Complex:
        return np.reshape(modulus * point, start.shape)

    def evaluate_cost(point: Complex) -> float:
        return float(compute_cost(target, to_beams(point), ridge))

    def evaluate_gradient(point: Complex) -> Complex:
        return np.ravel(modulus * evaluate_objective(target, to_beams(point), ridge)[1])

    on_manifold = pymanopt.function.numpy(manifold)
    problem = pymanopt.Problem(manifold, on_manifold(evaluate_cost), euclidean_gradient=on_manifold(evaluate_gradient))
    optimizer = pymanopt.optimizers.ConjugateGradient(
        beta_rule="PolakRibiere",
        max_iterations=MAX_ITERATIONS,
        min_gradient_norm=float(compute_gradient_tolerance(compute_cost(target, start, ridge), len(start))),
        verbosity=0,
    )
    return to_beams(optimizer.run(problem, initial_point=start.ravel() / modulus).point)
