"""Each algorithm's default settings, derived from those of a preset. docs/algorithms.md lists them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fedspim.config.groups import MAX_LOCAL_STEPS, TrainingSettings

# The constants were chosen on seeds from 100 up, by the round trials and on the Munich square.
_LOCAL_STEPS = 4
_TOP_K_RATE_FACTOR = 0.5  # Top-k steps on stale estimates, and overshoots at the full learning rate.
_CLIENT_SGD = {"optimizer": "sgd", "learning_rate": 0.005, "momentum": 0.0}
_SERVER_ADAM_RATE = 0.002  # For a network whose preset has no learning rate for Adam.


@dataclass(frozen=True)
class AlgorithmDefaults:
    """How an algorithm adapts a preset. The run still trains on the preset's number of samples."""

    min_local_steps: int = 1
    max_local_steps: int = MAX_LOCAL_STEPS
    learning_rate_factor: float = 1.0
    has_server_adam: bool = False

    def derive_values(self, preset: TrainingSettings, explicit: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values that replace those of `preset`. No key of `explicit` is among them."""
        defaults = {} if "local_steps" in explicit else self._fit_local_steps(preset)
        if self.learning_rate_factor != 1:
            defaults["learning_rate"] = self.learning_rate_factor * preset.learning_rate
        if self.has_server_adam:
            defaults["server_learning_rate"] = preset.learning_rate if preset.optimizer == "adam" else _SERVER_ADAM_RATE
            if explicit.get("optimizer", "sgd") == "sgd":
                defaults |= _CLIENT_SGD
        return {key: value for key, value in defaults.items() if key not in explicit}

    def _fit_local_steps(self, preset: TrainingSettings) -> dict[str, Any]:
        """Split a round's samples into more steps, or spread its steps over more rounds."""
        if preset.local_steps < self.min_local_steps:
            batch_size = math.ceil(preset.samples_per_round / self.min_local_steps)
            return {"local_steps": self.min_local_steps, "batch_size": batch_size}
        if preset.local_steps > self.max_local_steps:
            rounds = math.ceil(preset.rounds * preset.local_steps / self.max_local_steps)
            return {"local_steps": self.max_local_steps, "rounds": rounds}
        return {}


_LOCAL_TRAINING = AlgorithmDefaults(min_local_steps=_LOCAL_STEPS)
# Registering a subclass of one of these algorithms adds its name, with the same defaults.
DEFAULTS_BY_ALGORITHM = {
    "fedsgd": AlgorithmDefaults(max_local_steps=1),
    "topk": AlgorithmDefaults(max_local_steps=1, learning_rate_factor=_TOP_K_RATE_FACTOR),
    "fedavg": _LOCAL_TRAINING,
    "fedprox": _LOCAL_TRAINING,
    "heterofl": _LOCAL_TRAINING,
    "fjord": _LOCAL_TRAINING,
    # The server's Adam moves a weight by about its learning rate in a round, so it needs many rounds.
    "fedadam": AlgorithmDefaults(min_local_steps=_LOCAL_STEPS, max_local_steps=_LOCAL_STEPS, has_server_adam=True),
}
