"""Validate the arrays of RSRP or of channels that the Python API receives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedspim.core.errors import FedspimError
from fedspim.data.channel_set import ChannelSet
from fedspim.data.containers import prefix_errors
from fedspim.data.loading import normalize_channel_set
from fedspim.data.power_table import PowerTable, check_sweep_shape, convert_labels
from fedspim.data.power_units import PowerUnit
from fedspim.data.sweeps import Sweeps, build_sweeps


def list_client_arrays(rsrp_db: Any, sequences: Any) -> tuple[dict[str, tuple[Any, Any]], bool]:
    """Return each array with its labels by its name in messages, and whether each belongs to one client."""
    if not (isinstance(rsrp_db, list | tuple) and rsrp_db and _convert_to_array(rsrp_db[0], "rsrp_db[0]").ndim > 1):
        return {"rsrp_db": (rsrp_db, sequences)}, False
    sequences = [None] * len(rsrp_db) if sequences is None else sequences
    if not isinstance(sequences, list | tuple) or len(sequences) != len(rsrp_db):
        raise FedspimError(f"sequences must be a list with the labels of each of the {len(rsrp_db)} arrays in rsrp_db")
    return {f"rsrp_db[{index}]": pair for index, pair in enumerate(zip(rsrp_db, sequences, strict=True))}, True


def convert_array(data: Any, sequences: Any, name: str, tx_rows: int) -> Sweeps | ChannelSet:
    """Convert powers [n, B] in dB, or complex channels [n, (K,) N_R, N_T], whose rows `sequences` labels."""
    array = _convert_to_array(data, name)
    is_table = array.dtype.kind in "fiu" and array.ndim == 2
    if not (is_table or (array.dtype.kind == "c" and array.ndim in (3, 4))) or not array.size:
        raise FedspimError(
            f"{name} must be real RSRP (n, B) in dB or complex channels (n, N_R, N_T), not {array.dtype} {array.shape}"
        )
    labels = None if sequences is None else _convert_to_array(sequences, "sequences")
    if labels is not None:
        if labels.size != len(array) or len(array) not in labels.shape:
            raise FedspimError(f"sequences has shape {labels.shape}, but {name} has {len(array):,} rows to label")
        labels = convert_labels(labels)
    if not is_table:
        raw = ChannelSet(array.astype(complex)[:, None], sequence_labels=labels)
        return normalize_channel_set(raw, name, tx_rows)
    with prefix_errors(name):
        check_sweep_shape(*array.shape)
        table = PowerTable(array, PowerUnit.db, labels={} if labels is None else {"sequence": labels})
        return build_sweeps(table, name)


def _convert_to_array(data: Any, name: str) -> NDArray[Any]:
    """A masked power was not detected."""
    if isinstance(data, np.ma.MaskedArray) and data.dtype.kind in "fiu":
        return np.asarray(data.astype(float).filled(np.nan))
    try:
        return np.asarray(data)
    except ValueError:
        raise FedspimError(f"{name} has rows of different lengths") from None
