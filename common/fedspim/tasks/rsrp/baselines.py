"""What a predictor or a tracker is compared with. Any parameter is chosen on training sequences."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch
from scipy.spatial import KDTree

from fedspim.config.groups import Settings
from fedspim.data.rsrp_table import Rsrp
from fedspim.evaluation.accuracy import measure_accuracy, rank_beams
from fedspim.radio.arrays import Indices
from fedspim.storage.records import Accuracy, pool_accuracies
from fedspim.tasks.rsrp.network import compute_gaps_db, create_report
from fedspim.tasks.rsrp.prediction import compute_amplitudes, compute_features
from fedspim.tasks.rsrp.tracking import PATTERN_SCALE, TrackingNetwork

type Scorer = Callable[[Sequence[Rsrp]], Accuracy | None]

_TUNING_SLOTS = 2000
_TUNING_SEQUENCE_SLOTS = 128
_NEIGHBOUR_COUNTS = (3, 10, 30)
_MAX_REFERENCE_ROWS = 50_000
_STRIDES = (1, 2, 3, 4, 6)  # In beams, for a codebook of 64
# The gain of the velocity estimate, and the exponent on the weights of the centroid. 8 nearly takes the peak.
_SEARCH_VARIANTS = ((0.0, 1), (0.3, 1), (0.6, 1), (0.0, 8), (0.3, 8))
# The untrained filter's parameters, and the values that are tried for each in turn. The first is the start.
_FILTER_CHOICES = {
    "width_factor": (1.0, 0.2, 0.45, 0.7, 1.4),
    "side_lobe_level": (0.0, 0.35, 0.7),
    "level_exponent": (1.0, 3.0),
    "shape_exponent": (1.0, 2.0),
    "speed_factor": (1.0, 0.5),
}
_FIRST_NULL_WIDTHS = 2.1  # A uniform array's first null, in standard deviations of the main lobe


def create_loss_function(sequences: Sequence[Rsrp]) -> Callable[[Scorer], float]:
    """Return a function that gives a scorer's RSRP difference on a fixed sample of `sequences`."""
    pieces = [
        sequence[start : start + _TUNING_SEQUENCE_SLOTS]
        for sequence in sequences
        for start in range(0, len(sequence), _TUNING_SEQUENCE_SLOTS)
    ]
    sample = pieces[:: math.ceil(sum(map(len, pieces)) / _TUNING_SLOTS)]
    return lambda scorer: accuracy.rsrp_difference_db if (accuracy := scorer(sample)) else 0


def score_strongest_beam(settings: Settings, set_b: Indices, sequences: Sequence[Rsrp]) -> Accuracy | None:
    """Use the beam of `set_b` that measured strongest, without predicting any other."""
    return pool_accuracies(
        measure_accuracy(sweeps_db, set_b[rank_beams(create_report(sweeps_db[:, set_b], settings))], len(set_b))
        for sweeps_db in sequences
    )


def fit_nearest_neighbours(settings: Settings, set_b: Indices, training: Sequence[Rsrp]) -> Scorer:
    """Rank beams by their mean gap in the training sweeps whose `set_b` is most alike, which needs an upload."""

    def extract_features(sweeps_db: Rsrp) -> Rsrp:
        features: Rsrp = compute_features(compute_amplitudes(create_report(sweeps_db[:, set_b], settings)), np)
        return features

    def fit(references: Sequence[Rsrp], neighbour_count: int) -> Scorer:
        rows = np.concatenate(references)
        rows = rows[:: math.ceil(len(rows) / _MAX_REFERENCE_ROWS)]
        tree = KDTree(extract_features(rows))
        gaps_db = compute_gaps_db(rows)
        ranks = range(1, min(neighbour_count, len(rows)) + 1)

        def score_sequence(sweeps_db: Rsrp) -> Accuracy:
            _, neighbours = tree.query(extract_features(sweeps_db), ranks)
            total_gaps_db = sum(gaps_db[column] for column in neighbours.T)
            return measure_accuracy(sweeps_db, rank_beams(-np.asarray(total_gaps_db)), len(set_b))

        return lambda sequences: pool_accuracies(map(score_sequence, sequences))

    validation = training[::4]
    references = [sequence for index, sequence in enumerate(training) if index % 4] or validation
    counts_by_scorer = {fit(references, count): count for count in _NEIGHBOUR_COUNTS}
    return fit(training, counts_by_scorer[min(counts_by_scorer, key=create_loss_function(validation))])


def score_previous_sweep(settings: Settings, sequences: Sequence[Rsrp]) -> Accuracy | None:
    """Sweep all beams in every slot, and use the result one slot later."""
    return pool_accuracies(
        measure_accuracy(sweeps_db[1:], rank_beams(create_report(sweeps_db[:-1], settings)), settings.codebook_size)
        for sweeps_db in sequences
        if len(sweeps_db) > 1
    )


def fit_local_search(settings: Settings, training: Sequence[Rsrp]) -> Scorer:
    """Measure evenly spaced beams around the extrapolated peak, and move to their centroid."""
    max_stride = (settings.codebook_size - 1) // max(1, settings.measured_beams - 1)
    strides = {1, *(min(max(1, round(stride * settings.codebook_size / 64)), max_stride) for stride in _STRIDES)}

    def score(stride: int, velocity_gain: float, exponent: int, sequences: Sequence[Rsrp]) -> Accuracy | None:
        return pool_accuracies(
            _search_locally(settings, stride, velocity_gain, exponent, sweeps_db)
            for sweeps_db in sequences
            if len(sweeps_db) > 1
        )

    scorers = [partial(score, stride, *variant) for stride in sorted(strides) for variant in _SEARCH_VARIANTS]
    return min(scorers, key=create_loss_function(training))


def _search_locally(settings: Settings, stride: int, velocity_gain: float, exponent: int, sweeps_db: Rsrp) -> Accuracy:
    offsets = stride * np.arange(settings.measured_beams)
    last_start = settings.codebook_size - 1 - int(offsets[-1])
    position = float(create_report(sweeps_db[0], settings).argmax())
    velocity = 0.0
    positions = []
    for sweep_db in sweeps_db[1:]:
        beams = offsets + min(max(round(position + velocity - offsets[-1] / 2), 0), last_start)
        powers = compute_amplitudes(create_report(sweep_db[beams], settings)) ** 2
        weights = (powers - powers.min()) ** exponent + 1e-30
        centroid = float(weights @ beams / weights.sum())
        velocity += velocity_gain * (centroid - position - velocity)
        position = centroid
        positions.append(position)
    distances = np.abs(np.arange(settings.codebook_size) - np.array(positions)[:, None])
    return measure_accuracy(sweeps_db[1:], rank_beams(-distances), settings.measured_beams)


def fit_untrained_filter(settings: Settings, training: Sequence[Rsrp]) -> Scorer:
    """The tracker's own Bayes filter with a uniform array's pattern, and its best parameters by coordinate search."""

    @cache
    @torch.no_grad()
    def create_scorer(
        width_factor: float, side_lobe_level: float, level_exponent: float, shape_exponent: float, speed_factor: float
    ) -> Scorer:
        network = TrackingNetwork.create(settings, 1)
        network.log_lobe_width.fill_(math.log(width_factor))
        network.log_speed.fill_(math.log(speed_factor))
        network.feature_weights[:2, 0] *= torch.tensor([shape_exponent, level_exponent])
        size = settings.codebook_size
        nulls = torch.arange(1 - size, size) / (_FIRST_NULL_WIDTHS * network.compute_lobe_width())
        network.pattern.copy_(side_lobe_level / PATTERN_SCALE * nulls.sinc().abs().sqrt() * (nulls.abs() > 1))
        return network.compute_accuracy

    measure_loss = cache(create_loss_function(training))
    best = {name: values[0] for name, values in _FILTER_CHOICES.items()}
    for name, values in _FILTER_CHOICES.items():
        candidates = [best | {name: value} for value in values]
        best = min(candidates, key=lambda parameters: measure_loss(create_scorer(**parameters)))
    return create_scorer(**best)
