"""Validate a table of powers, and convert it to sequences of sweeps in dB."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_USERS
from fedspim.data.column_names import TIME_ROLES, Role, find_role
from fedspim.data.digests import format_digest, hash_singles, hash_values
from fedspim.data.power_table import PowerTable
from fedspim.data.power_units import PowerUnit
from fedspim.data.rsrp_table import Rsrp
from fedspim.data.sequences import Grouping, find_sequences

_MAX_NEGATIVE_SENTINEL = -999
_POSITIVE_SENTINELS_DB = (999, 9999, 99999, 2**15 - 1, 2**16 - 1, 2**31 - 1)
_MAX_POWER_DB = 300
_MAX_POWER_BESIDE_ZEROS_DBM = -20


@dataclass(frozen=True)
class Sweeps:
    """The sweeps of one file or array, before any are held out. Each row has a detected beam."""

    sequences: list[Rsrp]
    name: str  # For messages.
    digest: str
    clients: list[int] | None = None  # The client of each sequence, if the data names clients.
    # None if the data names its sequences. Otherwise `sequences` may be cut at multiples of this many rows.
    cut_step: int | None = None
    unit: PowerUnit = PowerUnit.db  # As the data was stored.
    dropped_row_count: int = 0  # Rows without a detected beam.

    @property
    def beam_count(self) -> int:
        return int(self.sequences[0].shape[1])

    @property
    def row_count(self) -> int:
        return sum(map(len, self.sequences))

    def select_client(self, client: int) -> Sweeps:
        """Return the sequences of one of `clients`."""
        sequences = [rows for rows, owner in zip(self.sequences, self.clients or (), strict=True) if owner == client]
        return replace(self, sequences=sequences, digest=f"{self.digest}-client-{client}", clients=None)


def build_sweeps(table: PowerTable, name: str) -> Sweeps:
    """Drop the rows of `table` that have no detected beam, and group the others."""
    _require_no_missing_column(table.beam_numbers)
    rsrp_db = convert_to_db(table)
    valid_rows = np.flatnonzero(rsrp_db.max(axis=1) > -np.inf)
    if not len(valid_rows):
        raise FedspimError("has no row with a detected beam")
    grouping = group_table_rows(table, valid_rows)
    if grouping.clients and (client_count := max(grouping.clients) + 1) > MAX_USERS:
        raise FedspimError(f"names {client_count:,} clients, past the limit of {MAX_USERS}")
    ordered = rsrp_db[valid_rows[np.concatenate(grouping.sequences)]]
    lengths = list(map(len, grouping.sequences))
    details = hash_values(lengths, grouping.clients, grouping.is_labelled)
    return Sweeps(
        np.split(ordered, np.cumsum(lengths)[:-1]),
        name,
        format_digest(hash_singles(ordered), ordered.shape, details, None),
        grouping.clients,
        None if grouping.is_labelled else 1,
        table.unit or PowerUnit.db,
        len(rsrp_db) - len(valid_rows),
    )


def group_table_rows(table: PowerTable, rows: NDArray[np.intp]) -> Grouping:
    """Group `rows` of `table`, and return indices into `rows`. Raise if one of them has no client or sequence."""
    labels = {}
    for name, column in table.labels.items():
        values = column[rows]
        is_missing = values == "" if values.dtype.kind == "U" else np.isnan(values)
        if is_missing.all():
            continue
        if is_missing.any() and find_role(name) not in (Role.ID, *TIME_ROLES):
            raise FedspimError(f"has no {name!r} in {table.locate_row(rows[is_missing.argmax()])}: give each row one")
        labels[name] = values
    return find_sequences(labels, len(rows))


def convert_to_db(table: PowerTable) -> Rsrp:
    """Return the powers in dB, with −∞ for NaN, a linear 0 and sentinels such as −999."""
    values = table.values.astype(float, order="C")
    values[~(values > _MAX_NEGATIVE_SENTINEL)] = -np.inf

    def reject_values(is_invalid: NDArray[np.bool_], cause: str) -> None:
        if is_invalid.any():
            row, beam = divmod(int(is_invalid.argmax()), values.shape[1])
            raise FedspimError(f"has {values[row, beam]:g} for beam {beam} in {table.locate_row(row)}, {cause}")

    reject_values(values == np.inf, "which is not a power")
    if table.unit is PowerUnit.linear:
        reject_values((values < 0) & (values > -np.inf), "but a linear power cannot be negative: check the unit")
        with np.errstate(divide="ignore"):
            values = 10 * np.log10(np.maximum(values, 0))
    elif values.max() > _MAX_POWER_DB:
        values[np.isin(values, _POSITIVE_SENTINELS_DB)] = -np.inf
        reject_values(values > _MAX_POWER_DB, "which is too large for a power in dB: check the unit")
    if table.unit is PowerUnit.dbm and values.max() == 0:
        strongest_dbm = values.max(where=values < 0, initial=-np.inf)
        reject_values(
            (values == 0) & (-np.inf < strongest_dbm < _MAX_POWER_BESIDE_ZEROS_DBM),
            f"but no other power above {strongest_dbm:g} dBm: if 0 means not detected, replace it with NaN",
        )
    return values.astype(np.float32)


def _require_no_missing_column(beam_numbers: list[int] | None) -> None:
    """A gap in consecutive numbers would shift the index of every later beam."""
    steps = np.diff(beam_numbers or [0, 1])
    if beam_numbers and np.median(steps) == 1 < steps.max():
        missing_number = beam_numbers[(steps > 1).argmax()] + 1
        raise FedspimError(f"has no column for beam {missing_number}: add an empty one if it was never detected")
