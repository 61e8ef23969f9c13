"""Spatial patterns. A pattern assigns each of the U users one of its M paths."""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fedspim.radio.arrays import Indices, Real


class Patterns(NamedTuple):
    """The P patterns to score in each trial.

    Symbol bits are averaged over T of them. Index bits are measured for F users per trial, on C groups per user.
    A group consists of M patterns that differ only in that user's path.
    """

    paths: Indices  # [trials, P, U]: the path of each user in each pattern
    rate_indices: Indices  # [T]: the patterns over which the symbol bits are averaged
    rate_weights: Real  # [trials, T]
    measured_users: Indices  # [trials, F]
    groups: Indices  # [F, C, M]: pattern indices
    group_weights: Real  # [trials, F, C]

    def gather_groups[A: NDArray[Any]](self, values: A) -> A:
        """Gather each measured user's `values` in its groups: [trials, P, U, ...] → [trials, F, C, M, ...]."""
        trials = np.arange(len(values))[:, None, None, None]
        return cast(A, values[trials, self.groups, self.measured_users[..., None, None]])

    def gather_priors(self, probabilities: Real) -> Real:
        """Gather the probability of the measured user's path in each pattern: [trials, U, M] → [trials, F, C, M]."""
        user_probabilities = np.take_along_axis(probabilities, self.measured_users[..., None], axis=1)
        return np.take_along_axis(user_probabilities[:, :, None], self.gather_groups(self.paths), axis=-1)


def choose_patterns(probabilities: Real, budget: int, rng: np.random.Generator) -> Patterns:
    """Enumerate all M^U patterns if they fit in `budget`, else sample about `budget` patterns per trial.

    `probabilities` [trials, U, M] is each user's distribution over its paths.
    """
    _, user_count, path_count = probabilities.shape
    if path_count**user_count <= budget:
        return enumerate_patterns(probabilities)
    measured_count = min(user_count, max(1, (budget - path_count) // (path_count - 1)))
    draw_count = max(1, budget // (path_count + measured_count * (path_count - 1)))
    return sample_patterns(probabilities, measured_count, draw_count, rng)


def list_patterns(user_count: int, path_count: int) -> Indices:
    """List all patterns [M^U, U]. The first user's path varies fastest."""
    return np.asarray(np.arange(path_count**user_count)[:, None] // path_count ** np.arange(user_count) % path_count)


def enumerate_patterns(probabilities: Real) -> Patterns:
    """Return all M^U patterns, each weighted by the product of its users' `probabilities` [trials, U, M]."""
    trial_count, user_count, path_count = probabilities.shape
    paths = list_patterns(user_count, path_count)
    users = np.arange(user_count)
    groups = np.stack(
        [np.flatnonzero(paths[:, user] == 0)[:, None] + path_count**user * np.arange(path_count) for user in users]
    )
    weights = probabilities[:, users, paths].prod(axis=-1)
    return Patterns(
        paths=np.broadcast_to(paths, (trial_count, *paths.shape)),
        rate_indices=np.arange(len(paths)),
        rate_weights=weights,
        measured_users=np.tile(users, (trial_count, 1)),
        groups=groups,
        group_weights=weights[:, groups].sum(axis=-1),
    )


def sample_patterns(probabilities: Real, measured_count: int, draw_count: int, rng: np.random.Generator) -> Patterns:
    """Sample patterns by stratifying `probabilities` [trials, U, M].

    Each draw has M patterns at evenly spaced quantiles, so with uniform probabilities every user takes each path once.
    Then follow, for each measured user, the M − 1 cyclic shifts of its path in the draw's first pattern.
    """
    trial_count, user_count, path_count = probabilities.shape
    shift_count = measured_count * (path_count - 1)
    measured_users = rng.permuted(np.tile(np.arange(user_count), (trial_count, 1)), axis=1)[:, :measured_count]
    quantiles = (rng.random((trial_count, draw_count, 1, user_count)) + np.arange(path_count)[:, None] / path_count) % 1
    stratified = (quantiles[..., None] >= probabilities.cumsum(axis=-1)[:, None, None, :, :-1]).sum(axis=-1)
    shifts = (measured_users[..., None, None] == np.arange(user_count)) * np.arange(1, path_count)[:, None]
    shifted = (stratified[:, :, :1] + shifts.reshape(trial_count, 1, shift_count, user_count)) % path_count

    draw_starts = (path_count + shift_count) * np.arange(draw_count)[:, None]
    group_offsets = np.insert(path_count + np.arange(shift_count).reshape(measured_count, path_count - 1), 0, 0, axis=1)
    return Patterns(
        paths=np.concatenate([stratified, shifted], axis=2).reshape(trial_count, -1, user_count),
        rate_indices=(draw_starts + np.arange(path_count)).ravel(),
        rate_weights=np.full((trial_count, draw_count * path_count), 1 / (draw_count * path_count)),
        measured_users=measured_users,
        groups=group_offsets[:, None, :] + draw_starts,
        group_weights=np.full((trial_count, measured_count, draw_count), 1 / draw_count),
    )
