"""Build the clients' tables of RSRP from files or arrays of powers or channels."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedspim.config.groups import ArraySettings, DatasetSettings, RsrpSettings, Settings
from fedspim.config.resolution import check_settings, extract_group
from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_CODEBOOK_SIZE, MAX_ENTRIES
from fedspim.data.channel_set import ChannelSet
from fedspim.data.containers import prefix_errors
from fedspim.data.digests import combine_digests
from fedspim.data.file_sets import is_one_dataset
from fedspim.data.powers_file import read_sweep_table
from fedspim.data.rsrp_arrays import convert_array, list_client_arrays
from fedspim.data.rsrp_channels import convert_channels
from fedspim.data.rsrp_splits import build_table, distribute_sweeps
from fedspim.data.rsrp_table import Rsrp, RsrpTable
from fedspim.data.splits import ClientDataFile, list_data_files
from fedspim.data.sweeps import Sweeps, build_sweeps, convert_to_db, group_table_rows

logger = logging.getLogger(__name__)


def load_client_tables(
    source: DataSource, values: Mapping[str, Any], needs_motion: bool
) -> tuple[Settings, list[RsrpTable]]:
    """Load a file or a directory. Return the settings `values`, completed with the data's sizes, and the tables."""
    inputs = _read_inputs(source, extract_group(ArraySettings, values), extract_group(RsrpSettings, values))
    has_file_per_client = _has_file_per_client(source)
    if source.split == "random" and (has_file_per_client or _count_named_clients(inputs)):
        raise FedspimError(f"{source.path} assigns its rows to clients, so --split does not apply")
    return _build_tables(inputs, str(source.path), has_file_per_client, values, needs_motion)


def build_client_tables(
    rsrp_db: ArrayLike | Sequence[ArrayLike],
    sequences: ArrayLike | Sequence[ArrayLike | None] | None,
    values: Mapping[str, Any],
    needs_motion: bool,
) -> tuple[Settings, list[RsrpTable]]:
    """Do as `load_client_tables` for an array (n, B) in dB or of channels, or for a list with one for each client.

    `sequences` labels the rows of each array.
    """
    arrays, is_list = list_client_arrays(rsrp_db, sequences)
    tx_rows = extract_group(ArraySettings, values).tx_rows
    inputs = {name: convert_array(array, labels, name, tx_rows) for name, (array, labels) in arrays.items()}
    return _build_tables(inputs, "rsrp_db", is_list, values, needs_motion)


def read_whole_table(source: DataSource, settings: Settings, needs_motion: bool) -> RsrpTable:
    """Return every sequence of a file or a directory as held out, for a model with `settings`."""
    sweeps = _convert_to_sweeps(_read_inputs(source, settings, settings), settings)
    tables = [
        build_table(part, settings.model_copy(update={"validation_fraction": 0}), needs_motion) for part in sweeps
    ]
    _log_summary(str(source.path), sweeps, tables)
    digest = sweeps[0].digest if len(sweeps) == 1 else combine_digests(part.digest for part in sweeps)
    return RsrpTable([], [sequence for table in tables for sequence in table.training], digest)


class ClientTableFile:
    """One client's table. It is read immediately, so that errors are raised before the client registers."""

    def __init__(self, sweeps: Sweeps) -> None:
        self._sweeps = sweeps
        self.digest = sweeps.digest

    @classmethod
    def open(cls, source: DataSource) -> Self | None:
        """Read the file of `source`, or return None if it holds channels."""
        sweeps = _read_sweeps(source, ())
        return None if sweeps is None else cls(sweeps)

    def load_table(self, settings: Settings, needs_motion: bool) -> RsrpTable:
        """Return the client's table, split by the base station's `settings`."""
        table = build_table(self._sweeps, settings, needs_motion)
        _log_summary(self._sweeps.name, [self._sweeps], [table])
        return table


@dataclass(frozen=True)
class Reports:
    """Measured RSRP for which to predict beams, with every row of its file, in the file's order."""

    rsrp_db: Rsrp  # [n, C]
    ids: NDArray[np.str_] | None  # [n]
    sequences: list[NDArray[np.intp]]  # The rows of each sequence in time order. One sequence if the file names none.
    beam_numbers: list[int] | None  # [C]: the numbers in the column names, if they have any.


def read_reports(source: DataSource, column_counts: Collection[int]) -> Reports:
    """Read a table whose number of power columns is one of `column_counts`."""
    table = read_sweep_table(source, column_counts)
    expected = " or ".join(map(str, sorted(set(column_counts))))
    if table is None:
        source.path.stat()  # A missing file is the more basic error.
        raise FedspimError(
            f"{source.path} is not a table of RSRP with {expected} columns, in a CSV, NumPy, MATLAB or HDF5 file. "
            "If it holds powers beside channels, select them with --variable"
        )
    with prefix_errors(source.path):
        row_count, column_count = table.values.shape
        if column_count not in column_counts:
            raise FedspimError(f"has {column_count} power columns ({table.origin}), but {expected} are expected")
        sequences = group_table_rows(table, np.arange(row_count)).sequences
        return Reports(convert_to_db(table), table.ids, sequences, table.beam_numbers)


def _has_file_per_client(source: DataSource) -> bool:
    return source.path.is_dir() and not is_one_dataset(source.path)


def _read_sweeps(source: DataSource, column_counts: Collection[int]) -> Sweeps | None:
    table = read_sweep_table(source, column_counts)
    with prefix_errors(source.path):
        return None if table is None else build_sweeps(table, str(source.path))


def _read_inputs(source: DataSource, arrays: ArraySettings, rsrp: RsrpSettings) -> dict[str, Sweeps | ChannelSet]:
    """Return the contents of each file of `source` by its path."""
    if source.truth or source.truth_variable:
        raise FedspimError(
            "--truth does not apply to a model that learns from RSRP: it is scored on the measured sweeps"
        )
    if source.split in ("sector", "dirichlet"):
        raise FedspimError(f"--split {source.split} does not apply to RSRP, whose sequences are distributed at random")
    inputs: dict[str, Sweeps | ChannelSet] = {}
    entry_count = 0
    for path in list_data_files(source.path) if _has_file_per_client(source) else [source.path]:
        file_source = source.model_copy(update={"path": path})
        data = _read_sweeps(file_source, [rsrp.codebook_size]) or ClientDataFile(file_source).read_channels(arrays)
        inputs[str(path)] = data
        entry_count += data.row_count * data.beam_count if isinstance(data, Sweeps) else data.matrices.size
        if entry_count > MAX_ENTRIES:
            raise FedspimError(f"the files in {source.path} are past the limit of {MAX_ENTRIES:,} entries in all")
    return inputs


def _count_named_clients(inputs: Mapping[str, Sweeps | ChannelSet]) -> int:
    data = next(iter(inputs.values()))
    return max(data.clients) + 1 if isinstance(data, Sweeps) and data.clients else 0


def _build_tables(
    inputs: Mapping[str, Sweeps | ChannelSet],
    name: str,
    has_input_per_client: bool,
    values: Mapping[str, Any],
    needs_motion: bool,
) -> tuple[Settings, list[RsrpTable]]:
    if alpha := extract_group(DatasetSettings, values).dirichlet_alpha:
        raise FedspimError(f"dirichlet_alpha = {alpha:g} mixes sectors of channels, so it does not apply to RSRP")
    values = {**values, **_derive_sizes(inputs, extract_group(RsrpSettings, values))}
    if client_count := len(inputs) if has_input_per_client else _count_named_clients(inputs):
        values["users"] = client_count
    settings = check_settings(values | {"channels_per_user": 1})
    sweeps = _convert_to_sweeps(inputs, settings)
    if has_input_per_client:
        tables = [build_table(part, settings, needs_motion) for part in sweeps]
    else:
        tables = distribute_sweeps(sweeps[0], settings, needs_motion)
    _log_summary(name, sweeps, tables)
    return check_settings(values | {"channels_per_user": max(table.row_count for table in tables)}), tables


def _derive_sizes(inputs: Mapping[str, Sweeps | ChannelSet], rsrp: RsrpSettings) -> dict[str, int]:
    """Return the settings that the data determines, which must be equal for all clients."""
    sizes = {
        name: {"codebook_size": data.beam_count} if isinstance(data, Sweeps) else data.sizes
        for name, data in inputs.items()
    }
    first_name, first_sizes = next(iter(sizes.items()))
    for name, other_sizes in sizes.items():
        if other_sizes != first_sizes:
            first, other = (", ".join(f"{k} = {v}" for k, v in item.items()) for item in (first_sizes, other_sizes))
            raise FedspimError(f"all clients need one codebook, but {first_name} has {first}, and {name} has {other}")
    if (beam_count := first_sizes.get("codebook_size")) and beam_count <= rsrp.measured_beams:
        raise FedspimError(
            f"{first_name} has {beam_count} beams, but training needs full sweeps of more than measured_beams = "
            f"{rsrp.measured_beams}: add the other beams, or lower measured_beams"
        )
    if (tx_antennas := first_sizes.get("tx_antennas", 0)) > MAX_CODEBOOK_SIZE:
        raise FedspimError(f"{first_name} has N_T = {tx_antennas}, past the limit of {MAX_CODEBOOK_SIZE:,} beams")
    if tx_antennas > rsrp.codebook_size:
        logger.info(
            f"codebook_size is raised from {rsrp.codebook_size} to N_T = {tx_antennas}, to cover all directions."
        )
        return first_sizes | {"codebook_size": tx_antennas}
    return first_sizes


def _convert_to_sweeps(inputs: Mapping[str, Sweeps | ChannelSet], settings: Settings) -> list[Sweeps]:
    return [
        data if isinstance(data, Sweeps) else convert_channels(data, settings, name) for name, data in inputs.items()
    ]


def _log_summary(name: str, sweeps: Sequence[Sweeps], tables: Sequence[RsrpTable]) -> None:
    sequences = [sequence for table in tables for sequence in (*table.training, *table.held_out)]
    row_count = sum(map(len, sequences))
    beam_count = sweeps[0].beam_count
    undetected_fraction = sum(np.count_nonzero(rows == -np.inf) for rows in sequences) / (row_count * beam_count)
    units = " and ".join(sorted({part.unit for part in sweeps}))
    kind = "contiguous blocks, since it names no sequences" if all(part.cut_step for part in sweeps) else "sequences"
    logger.info(
        f"{name} gives {row_count:,} sweeps of {beam_count} beams with the unit {units}, in {len(sequences):,} {kind}. "
        f"{undetected_fraction:.1%} of the powers are not detected, and "
        f"{sum(part.dropped_row_count for part in sweeps):,} rows without a detected beam are left out."
    )
