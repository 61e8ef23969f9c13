"""What the models that rank a codebook's beams from a few RSRP measurements have in common."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedspim.config.groups import RsrpSettings
from fedspim.data.rsrp_table import Rsrp
from fedspim.learning.model import DropoutScaling, Model
from fedspim.radio.arrays import Indices
from fedspim.storage.records import Accuracy

Floats = NDArray[np.float32]

# Chosen on the training passes of the DeepSense scenarios.
MAX_GAP_DB = 10.0  # A beam that is further below the best one is no worse a choice.
_TARGET_SHARPNESS = 60.0
_REPORT_STEP_DB = 2
_REPORT_STEP_COUNT = 16


class RsrpNetwork(Model):
    """A model whose labels are full sweeps. It sees only the beams that it asks for."""

    _deployed: Any = None

    @abstractmethod
    def compute_accuracy(self, sequences: Sequence[Rsrp]) -> Accuracy | None:
        """Run the model on `sequences` of full sweeps. Return None if they hold no slot to score."""

    @abstractmethod
    def replay_sequence(self, sweeps_db: Rsrp) -> tuple[Indices, NDArray[np.bool_]]:
        """Return the ranked beams [n, B] for consecutive full sweeps [n, B], and which beams [n, B] it measured."""

    @abstractmethod
    def build_deployed(self) -> Any:
        """Return the present weights in the form that inference uses."""

    def get_deployed(self) -> Any:
        """Return `build_deployed`, which is cached until the weights are set again."""
        if self._deployed is None:
            self._deployed = self.build_deployed()
        return self._deployed

    def set_weights(self, weights: Floats) -> None:
        super().set_weights(weights)
        self._deployed = None

    def create_example_sweeps(self, slot_count: int) -> Rsrp:
        """Return fixed sweeps [slot_count, B] of a peak that moves by one beam a slot."""
        offsets = np.arange(self.settings.codebook_size) - np.arange(slot_count)[:, None]
        sweeps: Rsrp = (10 / (1 + 0.1 * offsets**2)).astype(np.float32)
        return sweeps


def create_report(rsrp_db: Rsrp, settings: RsrpSettings) -> Rsrp:
    """Return what a device reports of the beams `rsrp_db` [..., K] that it measured."""
    return quantize_report(rsrp_db) if settings.quantize_reports else rsrp_db


def quantize_report(rsrp_db: Rsrp) -> Rsrp:
    """Quantize `rsrp_db` [..., K] as an L1-RSRP report of TS 38.214, and return the middle of each step.

    The strongest beam has steps of 1 dB, and the others 16 steps of 2 dB below it. An undetected beam stays so.
    """
    is_detected = np.isfinite(rsrp_db)
    strongest_db = rsrp_db.max(axis=-1, keepdims=True, initial=np.finfo(np.float16).min, where=is_detected)
    steps = np.minimum(np.floor((strongest_db - rsrp_db) / _REPORT_STEP_DB), _REPORT_STEP_COUNT - 1)
    differences_db = np.where(rsrp_db == strongest_db, 0, _REPORT_STEP_DB * (steps + 0.5))
    return np.where(is_detected, np.floor(strongest_db) + 0.5 - differences_db, rsrp_db)


def compute_gaps_db(sweeps_db: Rsrp) -> Floats:
    """Return how far each beam of `sweeps_db` [..., B] is below the best one, up to `MAX_GAP_DB`."""
    gaps_db: Floats = np.fmin(np.nanmax(sweeps_db, axis=-1, keepdims=True) - sweeps_db, MAX_GAP_DB)
    return gaps_db


def compute_ranking_loss(scores: Tensor, sweeps_db: Rsrp, gap_weight: float) -> Tensor:
    """Return −Σ q log p + `gap_weight` Σ p Δ [...], for p = softmax(`scores`) and `sweeps_db`, both [..., B].

    Δ is each beam's gap to the best one in dB. q = softmax(−sharpness · Δ / max Δ) shares the label among near ties.
    """
    gaps_db = torch.from_numpy(compute_gaps_db(sweeps_db))
    targets = (gaps_db * (-_TARGET_SHARPNESS / gaps_db.amax(-1, keepdim=True).clamp(min=1e-3))).softmax(-1)
    log_probabilities = scores.log_softmax(-1)
    return (log_probabilities.exp() * (gap_weight * gaps_db) - targets * log_probabilities).sum(-1)


def create_hidden_layer(input_count: int, units: int, output_count: int) -> nn.Module:
    """Return one hidden layer under dropout. Its output starts at zero, since it corrects a simpler model."""
    output = nn.Linear(units, output_count, bias=False)
    nn.init.zeros_(output.weight)
    return nn.Sequential(nn.Linear(input_count, units), nn.ReLU(), nn.Dropout(), output)


def convert_layers(layers: nn.Module, input_matrix: Floats, linear_matrix: Floats) -> Callable[[Floats], Floats]:
    """Return f(x) = `layers`(u) + u `linear_matrix`, where u = x `input_matrix`, as a function of NumPy arrays.

    For the layers of `create_hidden_layer`, all of it becomes two products, since one user's time is mostly per call.
    """
    modules: list[Any] = list(layers.modules())
    is_default = list(map(type, modules)) == [nn.Sequential, nn.Linear, nn.ReLU, DropoutScaling, nn.Linear]
    if not is_default or modules[1].bias is None or modules[4].bias is not None:
        linear_part = input_matrix @ linear_matrix
        return torch.no_grad()(lambda x: layers(torch.from_numpy(x @ input_matrix)).numpy() + x @ linear_part)
    _, hidden, _, dropout, output = modules
    # The input passes through further units whose lower bound is −∞ in place of ReLU's 0.
    hidden_weight = np.hstack([input_matrix @ hidden.weight.numpy(force=True).T, input_matrix])
    output_weight = np.vstack([output.weight.numpy(force=True).T * dropout.scale, linear_matrix])
    # max(h + b, 0) = max(h, −b) + b, so the bias moves into the bound and the output.
    bias = hidden.bias.numpy(force=True)
    lower_bounds = np.pad(-bias, (0, len(linear_matrix)), constant_values=-np.inf)
    output_bias = bias @ output_weight[: len(bias)]
    return lambda x: np.maximum(x @ hidden_weight, lower_bounds) @ output_weight + output_bias
