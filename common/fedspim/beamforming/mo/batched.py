"""The default optimizer: Riemannian quasi-Newton steps on a batch of channels.

Beams are rows [n, M, N] here, so that NumPy's inner loops run along the antennas.
"""

import numpy as np

from fedspim.beamforming.mo.problem import MAX_ITERATIONS, compute_gradient_tolerance, evaluate_objective
from fedspim.radio.arrays import Complex, Real, phases_of

_HISTORY_LENGTH = 10
_MIN_STEP_SIZE = 1e-6  # Below this, rounding errors exceed the decrease in cost.
_MIN_ACTIVE_FRACTION = 0.8
_MIN_WEIGHT_ENERGY = 1e-9
_PRECONDITIONER_EXPONENT = -0.9  # At −1, which equalizes the curvature fully, many runs end in a different minimum.


def optimize_batched(targets: Complex, starts: Complex, ridges: Real) -> Complex:
    """Minimize the cost for `targets` [n, N, R] and `ridges` [n] from `starts` [n, N, M], in single precision.

    Memoryless BFGS evaluates the cost once per iteration, so no channel waits for another's line search. A step is
    rejected and shortened if its cost exceeds all of the last `_HISTORY_LENGTH` costs.
    """
    targets = targets.mT.astype(np.complex64, order="C")
    initial_beams = starts.mT.astype(np.complex64, order="C")
    antennas = initial_beams.shape[-1]
    beams: Complex = initial_beams
    result = initial_beams.copy()
    indices = np.arange(len(result))
    cost, gradient, preconditioner = _evaluate(targets, beams, ridges)
    history = np.tile(cost, (_HISTORY_LENGTH, 1))
    squared_tolerance = compute_gradient_tolerance(cost, antennas) ** 2
    step_size = antennas / 2 / preconditioner.min(axis=1, keepdims=True)
    step = gradient * (-step_size * preconditioner)[..., None]

    for iteration in range(MAX_ITERATIONS):
        active = (_compute_dot(gradient, gradient) >= squared_tolerance) & (step_size[:, 0] > _MIN_STEP_SIZE)
        if not (active_count := np.count_nonzero(active)):
            break
        # Removing converged channels copies the batch, so they only reject their steps until enough have converged.
        if active_count < _MIN_ACTIVE_FRACTION * len(active):
            result[indices] = beams
            history = history[:, active]
            indices, targets, beams, ridges, gradient, step, step_size, squared_tolerance, active = (
                array[active]
                for array in (indices, targets, beams, ridges, gradient, step, step_size, squared_tolerance, active)
            )

        new_beams = _retract(beams, step)
        cost, new_gradient, preconditioner = _evaluate(targets, new_beams, ridges)
        new_step, new_step_size = _compute_bfgs_step(
            np.arctan(step), new_gradient - gradient, new_gradient, preconditioner, step_size
        )
        accepted = active & (cost < history.max(axis=0))
        if len(rejected := (~accepted).nonzero()[0]):
            new_beams[rejected] = beams[rejected]
            new_gradient[rejected] = gradient[rejected]
            new_step[rejected] = step[rejected] / 4
            new_step_size[rejected] = step_size[rejected] / 4
            cost[rejected] = history[iteration % _HISTORY_LENGTH, rejected]
        beams = new_beams
        gradient = new_gradient
        step = new_step
        step_size = new_step_size
        history[iteration % _HISTORY_LENGTH] = cost
    result[indices] = beams
    # A start that is already optimal retains its precision.
    unchanged = (result == initial_beams).all(axis=(1, 2), keepdims=True)
    return phases_of(np.where(unchanged, starts.mT, result).mT)


def _evaluate(targets: Complex, beams: Complex, ridges: Real) -> tuple[Real, Real, Real]:
    """Return the cost [n], its Riemannian gradient [n, M, N], and a preconditioner [n, M].

    On a product of circles, that gradient is the derivative by each entry's phase. The cost is flatter for a beam with
    small weights, so the preconditioner lengthens the steps of a weak path's beam.
    """
    cost, euclidean_gradient, weight_energies = evaluate_objective(targets.mT, beams.mT, ridges)
    gradient = (euclidean_gradient.mT * beams.conj()).imag.copy()
    return cost, gradient, (weight_energies + _MIN_WEIGHT_ENERGY) ** _PRECONDITIONER_EXPONENT


def _retract(beams: Complex, step: Real) -> Complex:
    """Compute phase(f (1 + j step)): move each entry along its tangent, then project it on its circle."""
    moved = 1j * step
    moved += 1
    moved *= beams
    moved *= beams.shape[-1] ** -0.5 / np.abs(moved)
    return moved


def _compute_bfgs_step(
    phase_change: Real, gradient_change: Real, gradient: Real, preconditioner: Real, step_size: Real
) -> tuple[Real, Real]:
    """Return the next step, by one BFGS update of the Barzilai–Borwein step size, and that step size [n, 1].

    Where the curvature along the last step is not positive, return a gradient step of twice the last `step_size`.
    """
    curvature = _compute_dot(phase_change, gradient_change)
    curvature[curvature < 1e-30] = np.inf
    squared_change = np.vecdot(np.vecdot(gradient_change, gradient_change), preconditioner)
    step_size = np.divide(curvature, squared_change, out=2 * step_size[:, 0], where=curvature < np.inf)[:, None]
    coefficient = _compute_dot(phase_change, gradient) / curvature
    step = coefficient[:, None, None] * gradient_change
    step -= gradient
    step *= (step_size * preconditioner)[..., None]
    step -= (coefficient + _compute_dot(gradient_change, step) / curvature)[:, None, None] * phase_change
    return step, step_size


def _compute_dot(left: Real, right: Real) -> Real:
    products: Real = np.vecdot(left.reshape(len(left), -1), right.reshape(len(right), -1))
    return products
