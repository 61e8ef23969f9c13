"""Precoders from measured powers by a probing model, for `fedspim design` and the Python API."""

import math
from numbers import Real as RealNumber
from typing import TYPE_CHECKING, TypeIs

import numpy as np

from fedspim.core.errors import FedspimError
from fedspim.data.power_table import PowerTable
from fedspim.data.power_units import PowerUnit
from fedspim.radio.arrays import Complex, Real, quantize_phases

if TYPE_CHECKING:
    from fedspim.learning.network import Network
    from fedspim.tasks.probing.power_network import PowerNetwork

_MAX_POWER = 1e18  # Its square still fits single precision.
# A power includes the noise, whose mean is `rx_antennas`. If all are 30 dB below that, their reference is wrong.
_MIN_NOISE_FRACTION = 1e-3
_DBM_OPTIONS = "--unit dbm and --noise-dbm (in Python, unit and noise_dbm)"


def is_power_network(network: Network | None) -> TypeIs[PowerNetwork]:
    """Return whether `network` takes received powers. Without a network, this does not import torch."""
    if network is None:
        return False
    from fedspim.tasks.probing.power_network import PowerNetwork

    return isinstance(network, PowerNetwork)


def get_quantized_probes(network: PowerNetwork) -> Complex:
    """Return the probes [N_T, P], quantized to the model's `phase_bits`."""
    return quantize_phases(network.get_deployed_probes(), network.settings.phase_bits)


def predict_quantized_precoders(powers: Real, network: PowerNetwork) -> Complex:
    """Return precoders [n, N_T, M] for `powers` [n, P] in noise units, quantized to the model's `phase_bits`."""
    return quantize_phases(network.predict_precoders(powers), network.settings.phase_bits)


def convert_to_noise_units(table: PowerTable, noise_dbm: float | None, rx_antennas: int) -> Real:
    """Return linear powers [n, P] in units of one antenna's pilot noise, which is `noise_dbm` for a table in dBm."""
    _validate_noise_level(table.unit, noise_dbm)
    powers = table.values
    if table.unit != PowerUnit.linear:
        with np.errstate(over="ignore"):
            powers = 10 ** ((powers.astype(float) - (noise_dbm or 0)) / 10)
    if not powers.size:
        return powers

    max_power = float(powers.max())
    if not (powers.min() >= 0 and max_power < _MAX_POWER):
        row, column = np.argwhere(~((powers >= 0) & (powers.astype(float) < _MAX_POWER)))[0].tolist()
        value = float(table.values[row, column])
        if value < 0 and table.unit == PowerUnit.linear:
            cause = "linear powers cannot be negative: for decibels, the unit is db or dbm"
        else:
            cause = f"powers must be finite, and under {10 * math.log10(_MAX_POWER):g} dB above the noise"
        raise FedspimError(f"the power in {table.locate_row(row)} is {value:g} with the unit {table.unit}, but {cause}")
    if 0 < max_power < _MIN_NOISE_FRACTION * rx_antennas:
        advice = (
            "check the noise level" if noise_dbm is not None else f"give absolute powers in dBm, with {_DBM_OPTIONS}"
        )
        raise FedspimError(
            f"the highest power is {10 * math.log10(rx_antennas / max_power):.0f} dB below the pilot noise of "
            f"{rx_antennas} antennas, which every power includes: {advice}"
        )
    return powers


def _validate_noise_level(unit: PowerUnit | None, noise_dbm: float | None) -> None:
    if noise_dbm is None:
        if unit == PowerUnit.dbm:
            raise FedspimError(
                "powers in dBm need --noise-dbm (in Python, noise_dbm): the pilot noise of one receive antenna"
            )
    elif unit != PowerUnit.dbm:
        raise FedspimError(f"--noise-dbm (in Python, noise_dbm) applies to powers in dBm, but their unit is {unit}")
    elif not isinstance(noise_dbm, RealNumber) or not math.isfinite(noise_dbm):
        raise FedspimError(f"--noise-dbm (in Python, noise_dbm) must be one finite number, not {noise_dbm!r}")
