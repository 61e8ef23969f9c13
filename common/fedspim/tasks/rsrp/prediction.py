"""Spatial beam prediction (3GPP's BM-Case1): learn Set B, the K beams to measure, and rank all B beams from them.

Nothing here assumes that neighbouring columns are neighbouring beams, except the first guess of Set B.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from fedspim.config.groups import Settings
from fedspim.data.rsrp_table import Rsrp
from fedspim.evaluation.accuracy import measure_accuracy, rank_beams
from fedspim.learning.model import Layers, register_model
from fedspim.radio.arrays import Indices
from fedspim.storage.records import Accuracy, pool_accuracies
from fedspim.tasks.rsrp.network import (
    Floats,
    RsrpNetwork,
    compute_ranking_loss,
    convert_layers,
    create_hidden_layer,
    create_report,
)

# Chosen on the training passes of the DeepSense scenarios.
_SELECTION_FRACTION = 0.6  # Of the training steps. Set B is sampled until then, and fixed afterwards.
GAP_WEIGHT = 2.5
_FINAL_TEMPERATURE = 0.1
_MAX_INITIAL_PENALTY = 2.0  # On the logit of a beam that is far from its evenly spaced one.
_CONTRAST_OFFSET = 0.7  # Centres the logarithm of the contrast.
_MIN_DB = np.float32(-1e4)  # Stands for the strongest beam if none was detected.
_NEPERS_PER_DB = np.float32(math.log(10) / 20)


class DeployedPredictor(NamedTuple):
    set_b: Indices  # [K], in ascending order
    input_order: Indices  # [K]: the position in `set_b` of each of the network's inputs
    compute_logits: Callable[[Floats], Floats]  # From the features [n, K + 1] to [n, B], without `linear_bias`
    linear_bias: Floats  # [B]


@register_model("prediction")
class PredictionNetwork(RsrpNetwork):
    """A linear classifier on the measured amplitudes, corrected by `layers`: [n, K + 1] → [n, B]."""

    def __init__(self, settings: Settings, units: int, own_layers: Layers | None = None) -> None:
        super().__init__(settings, units, own_layers)
        self.linear = nn.Linear(settings.measured_beams + 1, settings.codebook_size)
        distances = np.arange(settings.codebook_size) - space_evenly(settings)[:, None]
        penalties = 2 * (distances * settings.measured_beams / settings.codebook_size) ** 2
        # Row k holds the logits of the beam that input k measures.
        self.selection_logits = nn.Parameter(-torch.from_numpy(penalties.clip(max=_MAX_INITIAL_PENALTY)).float())

    def default_layers(self, units: int) -> nn.Module:
        return create_hidden_layer(self.settings.measured_beams + 1, units, self.settings.codebook_size)

    def compute_example_loss(self) -> Tensor:
        return self.compute_loss(self.create_example_sweeps(2), 1.0, np.random.default_rng(0))

    def compute_loss(self, sweeps_db: Rsrp, progress: float, rng: np.random.Generator) -> Tensor:
        """Return the summed loss on `sweeps_db` [n, B], after the fraction `progress` of the training steps.

        Each sample draws its own Set B from softmax(logits / temperature). The logits get the straight-through
        gradient: that of measuring the same mixture of all beams.
        """
        if progress >= _SELECTION_FRACTION:
            amplitudes = torch.from_numpy(
                compute_amplitudes(create_report(sweeps_db[:, self._select_beams()], self.settings))
            )
        else:
            temperature = _FINAL_TEMPERATURE ** (progress / _SELECTION_FRACTION)
            probabilities = (self.selection_logits / temperature).softmax(-1)
            thresholds = torch.from_numpy(rng.random((len(probabilities), len(sweeps_db)), dtype=np.float32))
            beams = torch.searchsorted(probabilities.cumsum(-1)[:, :-1].contiguous(), thresholds).T.numpy()
            report_db = create_report(np.take_along_axis(sweeps_db, beams, axis=1), self.settings)
            mixture = torch.from_numpy(compute_amplitudes(sweeps_db, report_db)) @ probabilities.T
            amplitudes = torch.from_numpy(compute_amplitudes(report_db)) + mixture - mixture.detach()
        features = compute_features(amplitudes, torch)
        return compute_ranking_loss(self.linear(features) + self.layers(features), sweeps_db, GAP_WEIGHT).sum()

    def build_deployed(self) -> DeployedPredictor:
        beams = self._select_beams()
        weight = self.linear.weight.numpy(force=True).T
        compute_logits = convert_layers(self.layers, np.eye(len(weight), dtype=np.float32), weight)
        bias = self.linear.bias.numpy(force=True).copy()
        return DeployedPredictor(np.sort(beams), beams.argsort().argsort(), compute_logits, bias)

    def get_set_b(self) -> Indices:
        """Return the K beams to measure, in ascending order."""
        set_b: Indices = self.get_deployed().set_b
        return set_b

    def predict_ranking(self, rsrp_db: Rsrp) -> Indices:
        """Return all beams [n, B], best first, from the `rsrp_db` [n, K] of Set B. An undetected beam is -inf."""
        model: DeployedPredictor = self.get_deployed()
        report_db = create_report(rsrp_db, self.settings).take(model.input_order, 1)
        features = compute_features(compute_amplitudes(report_db), np)
        return rank_beams(model.compute_logits(features) + model.linear_bias)

    def replay_sequence(self, sweeps_db: Rsrp) -> tuple[Indices, NDArray[np.bool_]]:
        is_measured = np.zeros(sweeps_db.shape, bool)
        is_measured[:, self.get_set_b()] = True
        return self.predict_ranking(sweeps_db[:, self.get_set_b()]), is_measured

    def compute_accuracy(self, sequences: Sequence[Rsrp]) -> Accuracy | None:
        set_b = self.get_set_b()
        return pool_accuracies(
            measure_accuracy(sweeps_db, self.predict_ranking(sweeps_db[:, set_b]), len(set_b))
            for sweeps_db in sequences
        )

    def _select_beams(self) -> Indices:
        """Return the beam [K] of each input: the distinct ones with the highest sum of logits."""
        logits = self.selection_logits.log_softmax(-1).numpy(force=True)
        beams: Indices = linear_sum_assignment(np.nan_to_num(logits), maximize=True)[1]
        return beams


def space_evenly(settings: Settings) -> Indices:
    """Return the usual Set B [K]: the middle beam of each of K equal parts of the codebook."""
    return (2 * np.arange(settings.measured_beams) + 1) * settings.codebook_size // (2 * settings.measured_beams)


def compute_features(amplitudes: Any, xp: Any) -> Any:
    """Return [n, K + 1] for `amplitudes` [n, K] of NumPy or torch, which is `xp`.

    The features are the amplitudes at zero mean and unit variance, and the logarithm of their contrast.
    """
    count = amplitudes.shape[-1]
    centered = amplitudes - amplitudes.sum(-1)[:, None] / count
    contrast = xp.sqrt((centered * centered).sum(-1)[:, None] + 1e-6)
    return xp.concat([centered * (count**0.5 / contrast), xp.log(contrast) + _CONTRAST_OFFSET], axis=-1)


def compute_amplitudes(rsrp_db: Rsrp, report_db: Rsrp | None = None) -> Floats:
    """Return amplitudes relative to the strongest beam of `report_db`, by default of `rsrp_db` itself."""
    strongest_db = (rsrp_db if report_db is None else report_db).max(axis=-1, keepdims=True, initial=_MIN_DB)
    nepers = (rsrp_db - strongest_db) * _NEPERS_PER_DB
    amplitudes: Floats = np.exp(nepers if report_db is None else np.minimum(nepers, 1))
    return amplitudes
