"""Detect sweeps that cannot be tracked, because their rows or their columns are out of order."""

from collections.abc import Sequence

import numpy as np

from fedspim.core.errors import FedspimError
from fedspim.data.rsrp_table import Rsrp
from fedspim.radio.arrays import Indices

_MIN_STEP_COUNT = 30  # The median of fewer steps is too uncertain.
# A median step relative to the median distance of random pairs. It is at most 0.18 on five DeepSense 6G scenarios, and
# 0.55 to 1.2 if their rows or columns are shuffled.
_MAX_STEP_RATIO = 0.4
# A stationary user's best beam alternates among a few: adjacent ones, or those of paths of similar strength.
_MIN_RANDOM_DISTANCE = 3
_MAX_STATIONARY_BEAMS = 4


def require_motion(sequences: Sequence[Rsrp], name: str) -> None:
    """Raise if the best beams of consecutive rows are about as far apart as those of random rows."""
    best_beams = [sequence.argmax(axis=1) for sequence in sequences]
    steps = _compute_steps(best_beams)
    if not len(steps):
        raise FedspimError(f"{name} has only sequences of one row, but tracking needs consecutive sweeps of a user")
    pooled = np.concatenate(best_beams)
    distances = np.abs(pooled - np.random.default_rng(0).permutation(pooled))
    random_distance = np.median(distances)
    if random_distance < _MIN_RANDOM_DISTANCE or np.mean(distances == 0) > 1 / _MAX_STATIONARY_BEAMS:
        return
    # A slow user's median step is 0 in any order of the columns, so the changes of its best beam are tested too.
    stable_beams = [beams[1:][np.diff(beams) == 0] for beams in best_beams]
    changes = _compute_steps([beams for beams in stable_beams if len(set(beams.tolist())) > _MAX_STATIONARY_BEAMS])
    for sample in (steps, changes[changes > 0]):
        if len(sample) >= _MIN_STEP_COUNT and np.median(sample) > _MAX_STEP_RATIO * random_distance:
            raise FedspimError(
                f"{name} cannot be tracked: its best beam moves by a median of {np.median(sample):g} columns between "
                f"consecutive rows, against {random_distance:g} between random rows. Tracking needs the rows of each "
                "sequence in time order (or a time column), and neighbouring beams in neighbouring columns. "
                "--preset prediction needs neither"
            )


def _compute_steps(sequences: Sequence[Indices]) -> Indices:
    """Return the distances between consecutive beam indices within `sequences`."""
    steps: Indices = np.abs(np.concatenate([np.empty(0, np.intp), *map(np.diff, sequences)]))
    return steps
