"""The problem that both optimizers solve.

    minimize ‖T − F B‖² + λ ‖B‖²  over F [N, M] with entries of modulus 1/√N, and any B [M, R].

The target T [N, R] spans the channel's signal subspace, F are the beams, B their weights, and λ is the ridge. B is
eliminated by least squares, which leaves a function of F on the complex circle manifold. With λ = 0 and the top
singular vector as T, this is the paper's problem.
"""

from collections.abc import Callable

import numpy as np

from fedspim.radio.arrays import Complex, Real, compute_energy, compute_inner_products, get_identity

MAX_ITERATIONS = 500
_MIN_GRADIENT_NORM = 1e-5
_MIN_RELATIVE_DECREASE = 1e-6
_DIAGONAL_LOADING = 1e-14  # Keeps the Gram matrix invertible if columns coincide.
_RIDGE_PER_RESIDUAL = 0.3

# Takes targets [n, N, R], starting beams [n, N, M] and λ [n], and returns the optimized beams.
Optimizer = Callable[[Complex, Complex, Real], Complex]


def compute_ridge(start_residual: Real) -> Real:
    """Compute λ in proportion to the residual of the start, so that it is zero on an exact channel.

    If no exact fit exists, two nearly equal columns with large weights of opposite sign can fit well. That suits a
    precoder that uses both at once, but SPIM uses one at a time, and each would have a low gain.
    """
    return _RIDGE_PER_RESIDUAL * start_residual


def compute_gradient_tolerance(initial_cost: Real, antennas: int) -> Real:
    """Compute the norm of the Riemannian gradient, over unit-modulus entries, at which both optimizers stop.

    A further step would lower the cost by about N/2 times its square, a negligible fraction of `initial_cost`.
    """
    tolerance: Real = np.sqrt(_MIN_GRADIENT_NORM**2 + _MIN_RELATIVE_DECREASE * initial_cost * 2 / antennas)
    return tolerance


def solve_least_squares(basis: Complex, target: Complex, ridge: float | Real = 0.0) -> Complex:
    """Compute B = (FᴴF + λ I)⁻¹ Fᴴ T [..., M, R], for a `basis` F [..., N, M] with columns of about unit norm."""
    loading = np.multiply.outer(ridge + _DIAGONAL_LOADING, get_identity(basis.shape[-1]))
    projections = compute_inner_products(basis, target)
    weights = np.linalg.solve(compute_inner_products(basis, basis) + loading, projections)
    return weights.astype(projections.dtype, copy=False)


def compute_residual(target: Complex, beams: Complex) -> Real:
    """Compute min_B ‖T − F B‖² [...]: the energy of `target` outside the span of `beams`."""
    return compute_cost(target, beams, 0.0)


def compute_cost(target: Complex, beams: Complex, ridge: float | Real) -> Real:
    """Compute min_B ‖T − F B‖² + λ ‖B‖² [...], for `target` [..., N, R] and `beams` [..., N, M]."""
    return _fit_weights(target, beams, ridge)[0]


def evaluate_objective(target: Complex, beams: Complex, ridge: float | Real) -> tuple[Real, Complex, Real]:
    """Return the cost [...], its Euclidean gradient 2 (F B − T) Bᴴ [..., N, M], and B's row energies [..., M]."""
    cost, errors, weights, weight_energies = _fit_weights(target, beams, ridge)
    return cost, ((2 * weights.conj()) @ errors).mT, weight_energies


def _fit_weights(target: Complex, beams: Complex, ridge: float | Real) -> tuple[Real, Complex, Complex, Real]:
    """Return the cost, the errors (F B − T)ᵀ [..., R, N], B, and B's row energies."""
    weights = solve_least_squares(beams, target, ridge)
    errors = weights.mT @ beams.mT - target.mT
    weight_energies = np.vecdot(weights, weights).real
    return compute_energy(errors) + ridge * weight_energies.sum(axis=-1), errors, weights, weight_energies
