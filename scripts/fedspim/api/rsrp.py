"""Deploy a model that learned from RSRP: the beams to measure, and the beams that it predicts from them."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fedspim.core.errors import FedspimError
from fedspim.data.rsrp_table import Rsrp
from fedspim.radio.arrays import Indices

if TYPE_CHECKING:
    from fedspim.learning.model import Model
    from fedspim.tasks.rsrp.prediction import PredictionNetwork

_UNDETECTED_DB = -999  # As in a file, this or less stands for a beam that was not detected.
_MAX_DB = 999


def get_measured_beams(model: "Model") -> Indices:
    """Return Set B: the K beams [K] that a prediction model needs measured, in ascending order."""
    return _require_predictor(model).get_set_b().copy()


def predict_beams(rsrp_db: ArrayLike, model: "Model") -> Indices:
    """Return all beams [..., B], best first, from the `rsrp_db` [..., K] of `get_measured_beams`, in dB or dBm.

    NaN or -inf marks a beam that was not detected.
    """
    network = _require_predictor(model)
    values = _convert_rsrp(rsrp_db, network.settings.measured_beams, -np.inf)
    ranking = network.predict_ranking(values.reshape(-1, values.shape[-1]))
    return ranking.reshape(*values.shape[:-1], ranking.shape[-1])


class BeamTracker:
    """Follow one moving user. In each slot, measure the beams of `select_beams`, and give their RSRP to `update`.

    The first slot is a sweep of all B beams. After it, the mean number of beams a slot is at most `measured_beams`.
    """

    def __init__(self, model: "Model") -> None:
        from fedspim.tasks.rsrp.tracker import UserTracker
        from fedspim.tasks.rsrp.tracking import TrackingNetwork

        if not isinstance(model, TrackingNetwork):
            raise FedspimError("`model` must be a tracker, as the preset `tracking` trains")
        self._tracker = UserTracker(model.get_deployed())
        self._beams: Indices | None = None  # Selected, and not yet measured

    def select_beams(self) -> Indices:
        """Return the beams to measure in this slot, in ascending order. They stay the same until `update`."""
        if self._beams is None:
            self._beams = self._tracker.select_beams()
        return self._beams.copy()

    def update(self, rsrp_db: ArrayLike) -> Indices:
        """Take the selected beams' RSRP in dB or dBm, with NaN or -inf if undetected. Return all beams, best first."""
        if self._beams is None:
            raise FedspimError("call select_beams before each update")
        values = _convert_rsrp(rsrp_db, len(self._beams), np.nan)
        if values.ndim > 1:
            raise FedspimError(f"a tracker follows one user, so rsrp_db must have one axis, not shape {values.shape}")
        self._beams = None
        return self._tracker.rank_beams(values)


def _require_predictor(model: Any) -> "PredictionNetwork":
    from fedspim.tasks.rsrp.prediction import PredictionNetwork

    if not isinstance(model, PredictionNetwork):
        raise FedspimError("`model` must be a predictor, as the preset `prediction` trains")
    return model


def _convert_rsrp(rsrp_db: ArrayLike, beam_count: int, undetected: float) -> Rsrp:
    """Return `rsrp_db` [..., beam_count] in single precision, with `undetected` for each beam that was not detected."""
    try:
        values = np.asarray(rsrp_db)
    except ValueError:
        raise FedspimError(f"rsrp_db has rows of different lengths, but each needs {beam_count} values") from None
    if values.dtype.kind not in "fiu" or values.shape[-1:] != (beam_count,):
        raise FedspimError(
            f"rsrp_db must be real, with a value for each of {beam_count} beams, not {values.dtype} {values.shape}"
        )
    if isinstance(rsrp_db, np.ma.MaskedArray):
        values = np.where(rsrp_db.mask, np.nan, values)
    if not np.maximum.reduce(np.abs(values), None, initial=0) < _MAX_DB:
        if (values >= _MAX_DB).any():
            raise FedspimError(f"rsrp_db holds {np.nanmax(values):g}, which is no power in dB: mark it with NaN")
        values = np.where(values > _UNDETECTED_DB, values, undetected)
    return values.astype(np.float32, copy=False)
