"""Deploy a probing model: its probes, and precoders from their received powers."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from fedspim.core.errors import FedspimError
from fedspim.data.power_table import PowerTable
from fedspim.data.power_units import PowerUnit
from fedspim.radio.arrays import Complex
from fedspim.workflows.design import from_powers

if TYPE_CHECKING:
    from fedspim.learning.network import Network
    from fedspim.tasks.probing.power_network import PowerNetwork


def probes(model: "Network") -> Complex:
    """Return the probes [N_T, P] to broadcast, each of constant modulus and unit norm."""
    return from_powers.get_quantized_probes(_require_power_network(model))


def precoders_from_powers(
    powers: ArrayLike,
    model: "Network",
    *,
    unit: Literal["linear", "db", "dbm"] = "linear",
    noise_dbm: float | None = None,
) -> Complex:
    """Return precoders [..., N_T, M], best first, from the `powers` [..., P] with which users received the probes.

    A power is summed over a user's antennas, and includes the noise. With `unit` "linear" or "db", it is relative to
    one antenna's pilot noise. With "dbm", `noise_dbm` gives that noise.
    """
    network = _require_power_network(model)
    probe_count = network.probe_count
    if unit not in PowerUnit:
        raise FedspimError(f"unit must be 'linear', 'db' or 'dbm', not {unit!r}")
    if np.ma.is_masked(powers):
        raise FedspimError("powers has masked values: fill them, or remove their rows")
    try:
        values = np.asarray(powers)
    except ValueError:
        raise FedspimError(f"powers has rows of different lengths, but each needs {probe_count} values") from None
    if values.dtype.kind not in "fiu" or values.shape[-1:] != (probe_count,):
        raise FedspimError(
            f"powers must be real, with a column for each of {probe_count} probes, not {values.dtype} {values.shape}"
        )
    table = PowerTable(values.reshape(-1, probe_count), PowerUnit(unit))
    linear_powers = from_powers.convert_to_noise_units(table, noise_dbm, network.settings.rx_antennas)
    precoders = from_powers.predict_quantized_precoders(linear_powers, network)
    return precoders.reshape(*values.shape[:-1], *precoders.shape[1:])


def _require_power_network(model: "Network") -> "PowerNetwork":
    if not from_powers.is_power_network(model):
        raise FedspimError("`model` must have been trained with probes, as by the preset `probing`")
    return model
