"""Follow moving users slot by slot: choose the beams to measure, and rank all beams from their RSRP."""

import math
from typing import NamedTuple

import numpy as np

from fedspim.config.groups import RsrpSettings
from fedspim.data.rsrp_table import Rsrp
from fedspim.evaluation.accuracy import rank_beams
from fedspim.radio.arrays import Indices
from fedspim.tasks.rsrp.bayes_filter import (
    FilterTables,
    compute_log_likelihoods,
    predict_belief,
    update_belief,
)
from fedspim.tasks.rsrp.network import Floats, create_report

# Chosen on the training passes of the DeepSense scenarios.
_SIGNAL_EXPONENT = np.float32(0.25 * math.log(10) / 10)  # A signal is (P / noise floor)^¼ − 1.
_INITIAL_SHARPNESS = 20
_SELECTION_WIDTH = 0.3  # Of the learned main lobe's standard deviation
_MIN_SELECTION_WIDTH = 0.5  # In beams
_NOMINAL_SPREAD = 2.6  # At this width of the prediction, relative to the narrowest, the budget is spent exactly.
_MAX_BUDGET_MULTIPLE = 4
_SCAN_BUDGET_MULTIPLE = 3
_SCAN_WEIGHT = 0.5
# A level below this fraction of its decaying peak may be that of a side lobe, so the tracker then probes elsewhere too.
_SUSPECT_LEVEL = np.float32(0.65)
_PEAK_DECAY = np.float32(0.99)
_PROBE_WEIGHT = np.float32(0.3)
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly, however few they are.
# How far the noise floor is below the weakest RSRP, if the first sweep detects all beams and if it does not.
_FLOOR_MARGINS_DB = np.array([0.3, 3], np.float32)
_MIN_LEVEL = np.float32(1e-3)
_ZERO = np.float32(0)
_HALF = np.float32(0.5)
_MAX_SIGNAL = np.float32(30)  # Relative to the level. It bounds the likelihoods, which are not shifted before exp.


class BeamSelector:
    """Place the beams to measure at evenly spaced quantiles of the predicted best beam, slightly blurred.

    A confident prediction takes one beam less than `budget`, and a wide one as many more as have been saved. So the
    mean never exceeds `budget`. Large savings are spent on a scan of all directions, since a tracker that follows a
    side lobe is confident too.
    """

    def __init__(self, codebook_size: int, budget: int, lobe_width: float) -> None:
        """`lobe_width` is the main lobe's standard deviation, in beams."""
        self.budget = budget
        width = max(_SELECTION_WIDTH * lobe_width, _MIN_SELECTION_WIDTH)
        offsets = np.arange(codebook_size) - np.arange(codebook_size)[:, None]
        kernel = np.exp(-0.5 * (offsets / width).clip(-8, 8) ** 2)
        self._kernel = (kernel / kernel.sum(axis=1).max()).astype(np.float32)
        self._max_count = min(_MAX_BUDGET_MULTIPLE * budget, codebook_size)
        # The count is proportional to the spread exp(entropy), which is √(2πe) σ for a Gaussian. These are the negative
        # entropies at which it falls by one.
        spread_per_beam = _NOMINAL_SPREAD * math.sqrt(2 * math.pi * math.e) * width / budget
        boundaries = np.arange(self._max_count, max(1, budget - 1), -1) - 0.5
        self._count_thresholds = -np.log(spread_per_beam * boundaries, dtype=np.float32)
        # The uniform density to add, by the number of beams available.
        self._scan_densities = np.zeros((_SCAN_BUDGET_MULTIPLE * budget + 1, 1), np.float32)
        self._scan_densities[-1] = _SCAN_WEIGHT / codebook_size
        self._ranks = np.arange(self._max_count)
        counts = np.arange(self._max_count + 1)[:, None]
        is_used = self._ranks < counts
        # By count and rank. No beam reaches the quantile of an unused rank, which thus gives B.
        self._quantiles = np.where(is_used, (self._ranks + 0.5) / counts.clip(1), 2).astype(np.float32)
        self._last_beams = np.where(is_used, codebook_size - counts + self._ranks, codebook_size)

    def select(self, marginal: Floats, available: Indices) -> tuple[Indices, Indices]:
        """Return distinct ascending beams [n, K], padded with B, and their counts [n], at most those `available`."""
        density = marginal @ self._kernel + self._scan_densities.take(available, 0, mode="clip")
        density /= np.add.reduce(density, 1, keepdims=True)
        negative_entropy = np.vecdot(density, np.log(density))
        counts = np.minimum(self._max_count - self._count_thresholds.searchsorted(negative_entropy), available)
        width = max(counts.tolist())
        ranks = self._ranks[:width]
        quantiles = self._quantiles.take(counts, 0)[:, :width, None]
        beams = np.add.reduce(np.add.accumulate(density, 1)[:, None] < quantiles, 2)
        distinct_beams = np.maximum.accumulate(beams - ranks, 1) + ranks
        return np.minimum(distinct_beams, self._last_beams.take(counts, 0)[:, :width]), counts


class DeployedFilter(NamedTuple):
    tables: FilterTables  # Of NumPy arrays
    selector: BeamSelector
    settings: RsrpSettings


class Tracker:
    """The state of n users. Call `select_beams` and `update` in turn. Here, an undetected beam is NaN."""

    def __init__(self, model: DeployedFilter, first_sweeps_db: Rsrp) -> None:
        """Start from one full sweep [n, B] of each user, in which at least one beam was detected."""
        self._model = model
        report_db = create_report(first_sweeps_db, model.settings)
        self._margin_db = _FLOOR_MARGINS_DB.take(np.isnan(report_db).any(axis=1, keepdims=True))
        self._floor_db = np.full(self._margin_db.shape, np.inf, np.float32)
        signals = self._compute_signals(report_db)
        self._level = signals.max(axis=1, keepdims=True) + _MIN_LEVEL
        weights = np.exp(_INITIAL_SHARPNESS * signals / self._level)
        self.initial_marginal = weights / weights.sum(axis=1, keepdims=True)
        self._belief = self.initial_marginal * model.tables.initial_velocities
        self._users = np.arange(len(report_db))
        self._saved_beams = np.zeros(len(report_db), int)
        self._peak_level = self._level
        self._probe_position = 0.0  # As a fraction of the codebook
        self.signals = signals  # Of the last report, relative to the level before it

    def select_beams(self) -> Indices:
        """Advance by one slot, and return the beams [n, K] to measure in it. A shorter list is padded with B."""
        selector = self._model.selector
        self._belief = predict_belief(self._belief, self._model.tables)
        available = self._saved_beams + selector.budget
        self._marginal = np.add.reduce(self._belief)
        self._beams, counts = selector.select(self._add_probe(self._marginal), available)
        self._saved_beams = available - counts
        return self._beams

    def update(self, rsrp_db: Rsrp) -> Floats:
        """Take the `rsrp_db` [n, K] of the selected beams, with NaN for padding. Return each beam's score [n, B]."""
        signals = self._compute_signals(create_report(rsrp_db, self._model.settings))
        self.signals = np.minimum(signals / self._level, _MAX_SIGNAL)
        tables = self._model.tables
        strongest = self._users, signals.argmax(1)
        # The level is the mean of the previous one and the latest peak.
        self._level = (self._level + signals[strongest][:, None]) * _HALF + _MIN_LEVEL
        profiles = tables.profiles.take(self._beams, 0)
        indicators = tables.indicators.take(self._beams[strongest], 0)
        likelihoods = np.exp(compute_log_likelihoods(self.signals, profiles, indicators, tables, np))
        self._belief, marginal = update_belief(self._belief, self._marginal, likelihoods)
        scores: Floats = marginal * tables.ranking_weights
        return scores

    def _add_probe(self, marginal: Floats) -> Floats:
        """For each user with a suspect level, add weight to one beam of a sequence that visits all directions."""
        self._peak_level = np.maximum(self._peak_level * _PEAK_DECAY, self._level)
        self._probe_position = (self._probe_position + _GOLDEN_RATIO) % 1
        is_suspect = self._level < _SUSPECT_LEVEL * self._peak_level
        if not np.count_nonzero(is_suspect):
            return marginal
        weights = marginal.copy()
        weights[:, int(self._probe_position * marginal.shape[1])] += _PROBE_WEIGHT * is_suspect[:, 0]
        return weights

    def _compute_signals(self, report_db: Rsrp) -> Floats:
        """The noise floor is the weakest RSRP so far, so a model does not depend on the table's reference level."""
        self._floor_db = np.fmin(self._floor_db, np.fmin.reduce(report_db, 1, keepdims=True) - self._margin_db)
        return compute_signals(report_db - self._floor_db)


class UserTracker:
    """One user, from before its first sweep. Until a beam is detected, every slot is a full sweep."""

    def __init__(self, model: DeployedFilter) -> None:
        self._model = model
        self._tracker: Tracker | None = None

    def select_beams(self) -> Indices:
        """Advance by one slot, and return the beams [K] to measure in it."""
        beams: Indices = (
            self._tracker.select_beams()[0] if self._tracker else np.arange(self._model.settings.codebook_size)
        )
        return beams

    def rank_beams(self, rsrp_db: Rsrp) -> Indices:
        """Take the `rsrp_db` [K] of the selected beams, with NaN if undetected. Return all beams [B], best first."""
        if self._tracker:
            return rank_beams(self._tracker.update(rsrp_db[None])[0])
        if not np.isnan(rsrp_db).all():
            self._tracker = Tracker(self._model, rsrp_db[None])
        return rank_beams(create_report(rsrp_db, self._model.settings))


def mark_undetected(rsrp_db: Rsrp) -> Rsrp:
    """Return `rsrp_db` with NaN in place of -inf, which the tracker's minimum must skip."""
    return np.where(np.isinf(rsrp_db), np.nan, rsrp_db)


def compute_signals(excess_db: Floats) -> Floats:
    """Return (P / noise floor)^¼ − 1 for `excess_db` above the floor, and 0 for NaN."""
    signals: Floats = np.expm1(np.fmax(excess_db, _ZERO) * _SIGNAL_EXPONENT)
    return signals


class Track(NamedTuple):
    """What a tracker did in the T slots after each user's first sweep."""

    initial_marginal: Floats  # [n, B]
    beams: Indices  # [n, T, K], padded with B
    signals: Floats  # [n, T, K]
    scores: Floats  # [n, T, B]


def track_sweeps(model: DeployedFilter, sweeps_db: Rsrp) -> Track:
    """Replay full sweeps [n, 1 + T, B]. After the first, the tracker is given only the beams that it selects."""
    user_count, slot_count, codebook_size = sweeps_db.shape
    tracker = Tracker(model, sweeps_db[:, 0])
    padded_db = np.pad(sweeps_db, ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)
    users = np.arange(user_count)[:, None]
    shape = (user_count, slot_count - 1, _MAX_BUDGET_MULTIPLE * model.selector.budget)
    beams = np.full(shape, codebook_size)
    signals = np.zeros(shape, np.float32)
    scores = np.empty((*shape[:2], codebook_size), np.float32)
    for slot in range(slot_count - 1):
        selected = tracker.select_beams()
        scores[:, slot] = tracker.update(padded_db[users, slot + 1, selected])
        beams[:, slot, : selected.shape[1]] = selected
        signals[:, slot, : selected.shape[1]] = tracker.signals
    width = (beams < codebook_size).sum(axis=-1).max(initial=1)
    return Track(tracker.initial_marginal, beams[..., :width], signals[..., :width], scores)
