"""The Bayes filter of the tracker. Deployment runs it on NumPy arrays, and training on torch tensors, which is `xp`.

The belief is over V velocities × B beams, for n users: [V, n, B]. A user has measured up to K beams in a slot.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

# Signals z are compared with a profile g through the logarithms of these sums, which one matrix product forms. The
# small terms keep each sum positive, and give the likelihood heavy tails.
FEATURE_SUMS = (
    # ‖g‖², measured, gᵀz, (gᵀz)² / ‖g‖², ‖z‖², strongest, 1
    (0, 0, 0, -20, 20.04, 0, 4e-4),  # 20 ‖z − a g‖², at the best gain a
    (3, 0, -6, 0, 3.06, 0, 0.06),  # 3 ‖z − g‖², at the recent level
    (0.05, 0, 1, 0, 0, 0, 0),  # a ‖g‖²
    (1, 0, 0, 0, 0, 0, 0),
    (0, 0, 0, 0, 1, 0, 0.01),
    (0, -0.95, 0, 0, 0, 5.95, 1),  # 6 if this beam measured strongest, 0.05 if it measured weaker, and else 1
)
# The features, as combinations of those logarithms. Ratios of about unit size train better than the sums themselves.
FEATURE_RATIOS = (
    (0.5, 0, 0, 0, -0.5, 0),
    (0, 0.5, 0, 0, 0, 0),
    (0, 0, 0.5, -0.5, 0, 0),
    (0, 0, 0, 0.5, 0, 0),
    (0, 0, 0, -0.5, 0.5, 0),
    (0, 0, 0, 0, 0, 0.5),
)


class FilterTables(NamedTuple):
    """The filter's parameters, as they follow from a network's weights."""

    # [B + 1, 3, B], by measured beam and best beam: the signal g, g², and whether the two beams are the same. The last
    # entry is 0, and pads short reports.
    profiles: Any
    indicators: Any  # [B, 2, B]: a row of the identity matrix, and a row of ones
    feature_sums: Any  # The transpose of `FEATURE_SUMS`
    velocity_mixing: Any  # [V, V]: the probability of a velocity, given the previous one
    initial_velocities: Any  # [V, 1, B]
    shifts: Any  # [V, B, B]: the weight of the next beam, given the velocity and the present beam
    ranking_weights: Any  # [B]: a factor on the marginal, for the rank in this slot only
    likelihood_head: Callable[[Any], Any]  # From the sums' logarithms [..., B, 6] to log-likelihoods [..., B, 1]


def predict_belief(belief: Any, tables: FilterTables) -> Any:
    """Return the belief one slot later, up to a factor."""
    mixed = tables.velocity_mixing @ belief.reshape(len(belief), -1)
    return mixed.reshape(belief.shape) @ tables.shifts


def compute_log_likelihoods(signals: Any, profiles: Any, indicators: Any, tables: FilterTables, xp: Any) -> Any:
    """Return the log-likelihood [..., B] of each best beam, for `signals` [..., K] relative to the recent level.

    `profiles` [..., K, 3, B] are those of the measured beams, and `indicators` [..., 2, B] those of the strongest one.
    """
    signals = signals[..., None, :]
    correlation = signals @ profiles[..., 0, :]
    totals = profiles[..., 1:, :].sum(-3)
    signal_energy = signals @ signals.mT @ indicators[..., 1:, :]
    terms = [totals, correlation, correlation * correlation / totals[..., :1, :], signal_energy, indicators]
    return tables.likelihood_head(xp.log(xp.concat(terms, axis=-2).mT @ tables.feature_sums))[..., 0]


def update_belief(belief: Any, marginal: Any, likelihoods: Any) -> tuple[Any, Any]:
    """Apply Bayes' rule with `likelihoods` [n, B] to `belief` and to its `marginal` [n, B] over the beams."""
    factors = likelihoods / (marginal * likelihoods).sum(-1)[:, None]
    return belief * factors, marginal * factors
