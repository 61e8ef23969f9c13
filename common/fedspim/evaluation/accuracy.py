"""3GPP's measures of beam prediction (TR 38.843): Top-1, Top-3, the RSRP difference and the measurement overhead."""

import numpy as np
from numpy.typing import NDArray

from fedspim.radio.arrays import Indices
from fedspim.storage.records import CDF_THRESHOLDS_DB, Accuracy

_ROUNDING_DB = 1e-4  # A difference of exactly 1 dB may exceed that in single precision.


def rank_beams(scores: NDArray[np.floating]) -> Indices:
    """Return beam indices [..., B] by descending `scores` [..., B]. Equal scores keep their order."""
    ranking: Indices = (-scores).argsort(axis=-1, kind="stable")
    return ranking


def measure_accuracy(rsrp_db: NDArray[np.floating], ranking: Indices, measured_counts: Indices | int) -> Accuracy:
    """Score the predicted `ranking` [n, ≥ 1], best first, against the full sweeps `rsrp_db` [n, B].

    A beam that ties with the best one counts as the best. A beam that was not detected is -inf, and counts as the
    weakest detected value in `rsrp_db`, but never as the best. `measured_counts` is [n], or one count for all rows.
    """
    best_db = rsrp_db.max(axis=1, keepdims=True)
    predicted_db = np.take_along_axis(rsrp_db, ranking[:, :3], axis=1)
    is_best = predicted_db == best_db
    floor_db = rsrp_db.min(initial=np.inf, where=np.isfinite(rsrp_db))
    differences_db = (best_db[:, 0] - np.maximum(predicted_db[:, 0], floor_db)).astype(float)
    is_within = differences_db[:, None] <= np.add(CDF_THRESHOLDS_DB, _ROUNDING_DB)
    is_within[:, 0] = is_best[:, 0]
    is_within[np.isinf(predicted_db[:, 0]) & (differences_db == 0)] = False
    return Accuracy(
        scored_slots=len(rsrp_db),
        top3=is_best.any(axis=1).mean(),
        rsrp_difference_db=differences_db.mean(),
        rsrp_difference_cdf=is_within.mean(axis=0).tolist(),
        beams_per_slot=np.mean(measured_counts),
    )
