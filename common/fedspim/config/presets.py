"""Named sets of default settings."""

import re
from typing import Any

from fedspim.core.errors import FedspimError

_PAPER_NETWORK = {"model": "paper", "hidden_units": 1024, "upload_search": False, "round_timeout": 3600}
_RSRP = {"tx_antennas": 16, "rx_antennas": 1, "pilot_length": 16, "channels_per_user": 1000, "centralized_steps": 1}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "quick": {"rounds": 10, "trials": 100, "round_trials": 20},
    "lean": {
        "hidden_units": 4,
        "dropout": 0,
        "learning_rate": 0.08,
        "rounds": 2,
        "local_steps": 100,
        "batch_size": 8,
        "payload_bits": 8,
    },
    "probing": {
        "model": "probing",
        "probes": 16,
        "pilot_length": 16,
        "spim": "adaptive",
        "channels_per_user": 1500,
        "rounds": 66,
        "batch_size": 1200,
        "learning_rate": 0.05,
        "momentum": 0.7,
        "schedule": "trapezoid",
        "centralized_batch_size": 1200,
        "centralized_steps": 8,
        "upload_search": False,
    },
    "prediction": {
        **_RSRP,
        "model": "prediction",
        "measured_beams": 8,
        "hidden_units": 64,
        "rounds": 160,
        "batch_size": 96,
        "learning_rate": 0.13,
        "centralized_batch_size": 768,
    },
    "tracking": {
        **_RSRP,
        "model": "tracking",
        "measured_beams": 4,
        "hidden_units": 16,
        "rounds": 50,
        "batch_size": 110,
        "learning_rate": 0.075,
        "momentum": 0.6,
        "centralized_batch_size": 880,
    },
    "thrifty": {"hidden_units": 2, "rounds": 7, "learning_rate": 0.065, "momentum": 0.3},
    "uncalibrated": {
        "phase_error_deg": 60,
        "position_error_wavelengths": 0.1,
        "train_snr_db": (-10, 0, 20),
        "estimate_snr_db": -10,
        "model": "calibrating",
    },
    "paper": {
        **_PAPER_NETWORK,
        "optimizer": "muon",
        "learning_rate": 0.15,
        "momentum": 0.6,
        "schedule": "trapezoid",
        "turn_width": 0.045,
        # A Muon step is expensive, so centralized training matches federated training in steps and in samples.
        "centralized_batch_size": 1280,
        "centralized_steps": 1,
    },
    "paper-literal": {
        **_PAPER_NETWORK,
        "optimizer": "sgd",
        "learning_rate": 0.001,
        "momentum": 0.9,
        "schedule": "constant",
    },
}


def get_preset_values(names: str | None) -> dict[str, Any]:
    """Return the merged values of presets such as `uncalibrated,lean`. A later preset overrides an earlier one."""
    values: dict[str, Any] = {}
    for name in re.split(r"\s*[,+]\s*", "default" if names is None else names):
        if name not in PRESETS:
            raise FedspimError(f"unknown preset {name!r}: choose from {', '.join(PRESETS)}")
        values |= PRESETS[name]
    return values
