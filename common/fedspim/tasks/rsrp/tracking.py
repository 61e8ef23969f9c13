"""Temporal beam prediction (3GPP's BM-Case2): the weights of a Bayes filter, trained through its closed loop.

Neighbouring columns must be neighbouring beams, since a user moves along them.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedspim.config.groups import Settings, TrainingSettings
from fedspim.core.batching import iter_batches
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_TRACKED_CODEBOOK_SIZE
from fedspim.data.rsrp_table import Rsrp
from fedspim.evaluation.accuracy import measure_accuracy, rank_beams
from fedspim.learning.model import Layers, register_model
from fedspim.radio.arrays import Indices
from fedspim.storage.records import Accuracy, pool_accuracies
from fedspim.tasks.rsrp.bayes_filter import (
    FEATURE_RATIOS,
    FEATURE_SUMS,
    FilterTables,
    compute_log_likelihoods,
    predict_belief,
    update_belief,
)
from fedspim.tasks.rsrp.network import RsrpNetwork, compute_ranking_loss, convert_layers, create_hidden_layer
from fedspim.tasks.rsrp.tracker import (
    BeamSelector,
    DeployedFilter,
    Track,
    UserTracker,
    compute_signals,
    mark_undetected,
    track_sweeps,
)

# Chosen on the training passes of the DeepSense scenarios. Lengths are in beams, for a codebook of 64.
_REFERENCE_SIZE = 64
_SPEEDS = (0.2, 0.6, 1.2, 2.1, 3.4, 5.4, 8.5)  # A slot, in each direction
_LOBE_WIDTH = 3.0
_INITIAL_SIDE_LOBE = 0.05
_MIN_SHIFT_DEVIATION = 0.6
_SHIFT_DEVIATION_PER_SPEED = 0.2
_VELOCITY_STEP_PENALTY = 2.0  # On the logit of changing to the next velocity
_MAX_PENALIZED_STEPS = 3
_KNOT_COUNT = 9  # Of each velocity's weight, as a piecewise linear function of the beam
_FEATURE_WEIGHTS = (-2.0, -1.4, 0.0, 0.0, 0.0, 0.0)
# Adam moves every weight at one rate, so these factors set the relative rates.
PATTERN_SCALE = 0.3
_PROFILE_SCALE = 0.15
# A table may skip slots. The near jump lands about three slots ahead, and the other at any beam.
_NEAR_JUMP_PROBABILITY = 0.02
_NEAR_JUMP_SLOTS = 3
_NEAR_JUMP_DEVIATION = 0.15  # Of the codebook
_JUMP_PROBABILITY = 0.0025
_GAP_WEIGHT = 1.0  # Much more makes the filter overconfident, so that it stays on a side lobe.
_PROFILE_LOSS_WEIGHT = 0.5
_ENERGY_FLOOR = 0.0025
_MIN_SCORE = 1e-12
_BATCH_ENTRIES = 2**22


@register_model("tracking")
class TrackingNetwork(RsrpNetwork):
    """Learns each beam's profile and the site's motion. `layers`, [..., 6] → [..., 1], correct the likelihood."""

    def __init__(self, settings: Settings, units: int, own_layers: Layers | None = None) -> None:
        super().__init__(settings, units, own_layers)
        size = settings.codebook_size
        velocity_count = 2 * len(_SPEEDS)
        self.log_lobe_width = nn.Parameter(torch.zeros(()))
        self.log_speed = nn.Parameter(torch.zeros(()))
        self.log_deviations = nn.Parameter(torch.zeros(velocity_count))
        self.pattern = nn.Parameter(torch.zeros(2 * size - 1))  # By the offset from the best beam, for all beams
        self.profiles = nn.Parameter(torch.zeros(size, size))
        self.mixing_logits = nn.Parameter(torch.zeros(velocity_count, velocity_count))
        self.velocity_knots = nn.Parameter(torch.zeros(2, velocity_count, _KNOT_COUNT))  # Later, and at the start
        self.feature_weights = nn.Parameter(torch.tensor(_FEATURE_WEIGHTS)[:, None])  # The likelihood's linear part
        self.ranking_logits = nn.Parameter(torch.zeros(size))

    @classmethod
    def require_suitable(cls, settings: TrainingSettings) -> None:
        if settings.codebook_size > MAX_TRACKED_CODEBOOK_SIZE:
            raise FedspimError(
                f"codebook_size = {settings.codebook_size} is past the limit of {MAX_TRACKED_CODEBOOK_SIZE} "
                "for tracking"
            )

    def default_layers(self, units: int) -> nn.Module:
        return create_hidden_layer(len(FEATURE_SUMS), units, 1)

    def compute_example_loss(self) -> Tensor:
        """Only the layers are run, since rounding in the closed loop could select other beams."""
        outputs: Tensor = self.layers(torch.linspace(0, 1, 6 * len(FEATURE_SUMS)).view(1, 2, 3, len(FEATURE_SUMS)))
        return outputs.sum()

    def compute_loss(self, windows: Sequence[Rsrp]) -> Tensor:
        """Return the loss, summed over all slots but the first of each of `windows` [slots, B].

        The tracker first runs as deployed. The filter is then repeated on the same measurements with gradients. A
        second term fits the profile of each slot's best beam to its full sweep.
        """
        sweeps_db = _stack_sequences(windows)
        tables = self._build_tables()
        track = track_sweeps(self._deploy_tables(tables), sweeps_db)
        strongest_beams = np.take_along_axis(track.beams, track.signals.argmax(-1)[..., None], -1)[..., 0]
        profiles = tables.profiles.index_select(0, torch.from_numpy(track.beams.ravel())).unflatten(
            0, track.beams.shape
        )
        indicators = tables.indicators[torch.from_numpy(strongest_beams)]
        log_likelihoods = compute_log_likelihoods(torch.from_numpy(track.signals), profiles, indicators, tables, torch)
        belief = torch.from_numpy(track.initial_marginal) * tables.initial_velocities
        marginals = []
        for likelihoods in log_likelihoods.softmax(-1).unbind(1):
            belief = predict_belief(belief, tables)
            belief, marginal = update_belief(belief, belief.sum(0), likelihoods)
            marginals.append(marginal)
        is_scored = np.arange(1, sweeps_db.shape[1]) < np.array([len(window) for window in windows])[:, None]
        scores = (torch.stack(marginals, 1)[torch.from_numpy(is_scored)] * tables.ranking_weights + _MIN_SCORE).log()
        scored_db = sweeps_db[:, 1:][is_scored]
        profile_loss = _compute_profile_loss(tables.profiles[:-1, 0], scored_db)
        return compute_ranking_loss(scores, scored_db, _GAP_WEIGHT).sum() + _PROFILE_LOSS_WEIGHT * profile_loss

    @torch.no_grad()
    def build_deployed(self) -> DeployedFilter:
        return self._deploy_tables(self._build_tables())

    def iter_tracks(self, sequences: Sequence[Rsrp]) -> Iterator[tuple[Rsrp, Track]]:
        """Yield the scored slots of each sequence that has any, with its track, without the axis of the users."""
        # Sequences of similar lengths share a batch, which bounds the padding.
        ordered = sorted((sequence for sequence in sequences if len(sequence) > 1), key=len)
        for _, group in groupby(ordered, key=lambda sequence: len(sequence).bit_length()):
            similar = list(group)
            for rows in iter_batches(len(similar), _BATCH_ENTRIES // similar[-1].size):
                track = track_sweeps(self.get_deployed(), _stack_sequences(similar[rows]))
                for index, sequence in enumerate(similar[rows]):
                    slots = index, slice(len(sequence) - 1)
                    yield (
                        sequence[1:],
                        Track(
                            track.initial_marginal[index], track.beams[slots], track.signals[slots], track.scores[slots]
                        ),
                    )

    def replay_sequence(self, sweeps_db: Rsrp) -> tuple[Indices, NDArray[np.bool_]]:
        tracker = UserTracker(self.get_deployed())
        rankings = np.empty(sweeps_db.shape, int)
        is_measured = np.zeros(sweeps_db.shape, bool)
        for slot, sweep_db in enumerate(mark_undetected(sweeps_db)):
            beams = tracker.select_beams()
            is_measured[slot, beams] = True
            rankings[slot] = tracker.rank_beams(sweep_db[beams])
        return rankings, is_measured

    def compute_accuracy(self, sequences: Sequence[Rsrp]) -> Accuracy | None:
        """The first slot of a sequence is a full sweep, which is neither scored nor counted."""
        return pool_accuracies(
            measure_accuracy(sweeps_db, rank_beams(track.scores), (track.beams < sweeps_db.shape[1]).sum(axis=1))
            for sweeps_db, track in self.iter_tracks(sequences)
        )

    def compute_lobe_width(self) -> Tensor:
        """Return the main lobe's standard deviation, in beams."""
        return _LOBE_WIDTH * self.settings.codebook_size / _REFERENCE_SIZE * self.log_lobe_width.exp()

    def _build_tables(self) -> FilterTables:
        size = self.settings.codebook_size
        offsets = torch.arange(1 - size, size)
        # Entry [i, j] is the index of j − i in `offsets`.
        offset_indices = torch.arange(size) - torch.arange(size)[:, None] + size - 1
        pattern = _compute_gaussian(offsets / self.compute_lobe_width()) + PATTERN_SCALE * self.pattern
        profiles = pattern[offset_indices.T] + _PROFILE_SCALE * self.profiles + _INITIAL_SIDE_LOBE
        profile_terms = torch.stack([profiles.abs(), profiles.square() + _ENERGY_FLOOR, torch.eye(size)], 1)

        speeds = torch.tensor(_SPEEDS) * (size / _REFERENCE_SIZE) * self.log_speed.exp()
        velocities = torch.cat([-speeds.flip(0), speeds])
        deviations = (_MIN_SHIFT_DEVIATION + _SHIFT_DEVIATION_PER_SPEED * velocities.abs()) * self.log_deviations.exp()
        steps = _compute_gaussian((offsets - velocities[:, None]) / deviations[:, None])
        steps = steps / steps.sum(-1, keepdim=True)
        jumps = _compute_gaussian((offsets - _NEAR_JUMP_SLOTS * velocities[:, None]) / (_NEAR_JUMP_DEVIATION * size))
        steps = steps + _NEAR_JUMP_PROBABILITY * jumps / jumps.sum(-1, keepdim=True)
        shifts = steps.unfold(1, size, 1).flip(1)  # The same matrices as indexing by `offset_indices`, but faster.

        ranks = torch.arange(len(velocities))
        penalties = _VELOCITY_STEP_PENALTY * (ranks - ranks[:, None]).abs().clamp(max=_MAX_PENALIZED_STEPS)
        knot_distances = torch.linspace(0, _KNOT_COUNT - 1, size) - torch.arange(_KNOT_COUNT)[:, None]
        later, initial = (self.velocity_knots @ (1 - knot_distances.abs()).clamp(min=0))[:, :, None].softmax(1)
        return FilterTables(
            profiles=nn.functional.pad(profile_terms, (0, 0, 0, 0, 0, 1)),
            indicators=torch.stack([torch.eye(size), torch.ones(size, size)], 1),
            feature_sums=torch.tensor(FEATURE_SUMS).T,
            velocity_mixing=(self.mixing_logits - penalties).softmax(0),
            initial_velocities=initial,
            shifts=shifts * (len(velocities) * later.mT / shifts.sum(-1, keepdim=True)) + _JUMP_PROBABILITY / size,
            ranking_weights=self.ranking_logits.exp(),
            likelihood_head=self._apply_head,
        )

    def _apply_head(self, log_sums: Tensor) -> Tensor:
        features = log_sums @ torch.tensor(FEATURE_RATIOS).T
        log_likelihoods: Tensor = features @ self.feature_weights + self.layers(features)
        return log_likelihoods

    def _deploy_tables(self, tables: FilterTables) -> DeployedFilter:
        arrays = [table.numpy(force=True).copy() for table in tables[:-1]]
        settings = self.settings
        selector = BeamSelector(settings.codebook_size, settings.measured_beams, self.compute_lobe_width().item())
        ratios = np.array(FEATURE_RATIOS, np.float32).T
        head = convert_layers(self.layers, ratios, self.feature_weights.numpy(force=True))
        return DeployedFilter(FilterTables._make([*arrays, head]), selector, settings)


def _compute_gaussian(deviations: Tensor) -> Tensor:
    """The floor of e⁻¹⁸ avoids denormal numbers, whose arithmetic is many times slower."""
    return (-0.5 * deviations.clamp(-6, 6).square()).exp()


def _compute_profile_loss(profiles: Tensor, sweeps_db: Rsrp) -> Tensor:
    """Return Σ ‖g − z / max z‖², for the signals z of `sweeps_db` [n, B] and the profile g of each one's best beam."""
    signals = compute_signals(sweeps_db - np.nanmin(sweeps_db, axis=1, keepdims=True) + 1e-3)
    expected = torch.from_numpy(signals / signals.max(axis=1, keepdims=True))
    return (profiles.T.index_select(0, torch.from_numpy(signals.argmax(axis=1))) - expected).square().sum()


def _stack_sequences(sequences: Sequence[Rsrp]) -> Rsrp:
    """Return [n, slots, B] with NaN for undetected beams. A shorter sequence repeats its last slot."""
    slots = np.arange(max(map(len, sequences)))
    return mark_undetected(np.stack([sequence.take(slots, axis=0, mode="clip") for sequence in sequences]))
