"""Read a table of received powers from a file of any supported format. docs/design.md describes the formats."""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_CHANNELS, MAX_ENTRIES
from fedspim.data.column_names import TIME_ROLES, find_role, is_id_name, is_metadata_name
from fedspim.data.containers import ARRAY_SUFFIXES, open_arrays, prefix_errors
from fedspim.data.contents import holds_channels
from fedspim.data.csv_reader import CSV_SUFFIXES, read_text
from fedspim.data.file_sets import open_dataset
from fedspim.data.lazy_array import LazyArray, format_shapes, normalize_variable
from fedspim.data.power_csv import parse_csv_table
from fedspim.data.power_table import (
    PowerTable,
    check_sweep_shape,
    convert_labels,
    convert_to_text,
    create_id_array,
    select_columns,
)
from fedspim.data.power_units import PowerUnit, parse_unit
from fedspim.data.sweep_layout import COLUMN_NAME_VARIABLES, get_siblings, is_transposed, select_sweep_array

_DEPARTURE_ANGLE = re.compile(r"(?<![a-z])aod[\W_]*(az|el|zen)", re.IGNORECASE)  # Only a list of paths has one.
_HEADER_LENGTH = 10_000
_MIN_COUNTER_ROWS = 20


def read_power_table(
    source: DataSource, beam_count: int, unit: PowerUnit | None = None, has_header: bool | None = None
) -> PowerTable | None:
    """Return the table with its unit, which the file or `unit` must state. Return None for channels or paths."""
    if not _is_table_path(source):
        return None
    read = _read_csv if source.path.suffix.lower() in CSV_SUFFIXES else _read_arrays
    with prefix_errors(source.path):
        table = read(source, beam_count, source.has_header if has_header is None else has_header)
        return None if table is None else _resolve_unit(table, unit or source.unit)


def read_sweep_table(source: DataSource, column_counts: Collection[int]) -> PowerTable | None:
    """Do as `read_power_table` for any number of beams, with labels and with missing powers.

    `column_counts` are likely numbers of beams. They only confirm that a table with few rows is not transposed.
    """
    if not _is_table_path(source):
        return None
    read = _read_sweep_csv if source.path.suffix.lower() in CSV_SUFFIXES else _read_sweep_arrays
    with prefix_errors(source.path):
        if (table := read(source, column_counts)) is None:
            return None
        if source.conjugate:
            raise FedspimError("holds powers, but --conjugate applies only to channels")
        check_sweep_shape(*table.values.shape)
        if table.beam_numbers is None:
            _require_no_counter_column(table)
        return _resolve_unit(table, source.unit)


def _is_table_path(source: DataSource) -> bool:
    return not source.path.is_dir() and source.path.suffix.lower() in (*CSV_SUFFIXES, *ARRAY_SUFFIXES)


def _read_sweep_csv(source: DataSource, column_counts: Collection[int]) -> PowerTable | None:
    table = _read_csv(source, None, source.has_header)
    if table is None or ((table.labels or table.beam_numbers) and not source.axes):
        return table
    if is_transposed(table.values.shape, source, column_counts):
        return PowerTable(table.values.T, table.unit, origin=f"{table.origin}, transposed")
    return table


def _read_sweep_arrays(source: DataSource, column_counts: Collection[int]) -> PowerTable | None:
    with ExitStack() as resources:
        arrays = open_dataset(source.path, source.variable, resources, legacy=False)
        selected = _select_variable(arrays, source.variable)
        if not selected or holds_channels(selected):
            return None
        _require_no_header_option(source.has_header)
        name, table = select_sweep_array(arrays, selected, source, column_counts)
        if table.kind != "V" and not get_siblings(arrays, name).keys() & set(COLUMN_NAME_VARIABLES):
            check_sweep_shape(*table.shape)
        return _read_array_table(arrays | {name: table}, name, None)


def _require_no_counter_column(table: PowerTable) -> None:
    """Without column names, an index, a time or a sequence number at either end would be read as a beam."""
    for index, position in ((0, "first"), (-1, "last")):
        column = table.values[:, index].astype(float)
        if len(column) < _MIN_COUNTER_ROWS or not (np.isfinite(column).all() and 0 <= column[0] < column[-1]):
            continue
        steps = np.diff(column)
        if steps.min() >= 0 and (steps.max() <= 2 * steps.min() or not (column % 1).any()):
            raise FedspimError(
                f"has a {position} column that ascends from {column[0]:g} to {column[-1]:g}, like an index or a time "
                "and unlike a power: remove it, or name the columns, as in sequence,time,rsrp_0,rsrp_1"
            )


def _read_csv(source: DataSource, beam_count: int | None, has_header: bool | None) -> PowerTable | None:
    text = read_text(source.path)
    if _DEPARTURE_ANGLE.search(text, endpos=_HEADER_LENGTH):
        return None
    return parse_csv_table(text, beam_count, source.variable, has_header)


def _read_arrays(source: DataSource, beam_count: int, has_header: bool | None) -> PowerTable | None:
    with ExitStack() as resources:
        arrays = open_arrays(source.path, resources)
        selected = _select_variable(arrays, source.variable)
        if not selected or any(
            array.kind == "c" or len(array.shape) > 2 or _DEPARTURE_ANGLE.search(name)
            for name, array in selected.items()
        ):
            return None
        _require_no_header_option(has_header)
        return _read_array_table(arrays, _choose_table(selected, beam_count), beam_count)


def _select_variable(arrays: Mapping[str, LazyArray], variable: str | None) -> dict[str, LazyArray]:
    prefix = f"{normalize_variable(variable)}/" if variable else ""  # An array, or a struct.
    return {name: array for name, array in arrays.items() if f"{name.replace('.', '/')}/".startswith(prefix)}


def _require_no_header_option(has_header: bool | None) -> None:
    if has_header is not None:
        raise FedspimError("is not a CSV file, so --header and --no-header do not apply")


def _resolve_unit(table: PowerTable, unit: str | None) -> PowerTable:
    if table.unit and unit and table.unit != unit:
        raise FedspimError(f"states the unit {table.unit}, which contradicts --unit {unit}")
    if not (table.unit or unit):
        raise FedspimError(
            "does not state the unit of its powers: give --unit linear, --unit db or --unit dbm, or name its columns "
            "or its variable like power_linear, snr_db or rsrp_dbm"
        )
    return replace(table, unit=table.unit or PowerUnit(str(unit)))


def _read_array_table(arrays: Mapping[str, LazyArray], name: str, beam_count: int | None) -> PowerTable:
    """Ids and column names come from the fields of a structured array, or else from variables beside the table."""
    field = name.rpartition("/")[2]
    siblings = get_siblings(arrays, name)
    table = siblings.pop(field)
    width = table.shape[-1] if table.shape else 0
    names = next((siblings[key] for key in COLUMN_NAME_VARIABLES if key in siblings), None)
    if table.kind != "V" and (table.kind not in "fiu" or (names is None and beam_count not in (None, width))):
        advice = ": transpose it" if table.shape[:1] == (beam_count,) and len(table.shape) == 2 else ""
        raise FedspimError(
            f"holds {name or 'an array'} of shape {table.shape}, but real numbers in {beam_count} columns are "
            f"expected{advice}"
        )
    if max(table.shape, default=0) > MAX_CHANNELS or math.prod(table.shape) > MAX_ENTRIES:
        raise FedspimError(
            f"has shape {table.shape}, past the limit of {MAX_CHANNELS:,} rows and {MAX_ENTRIES:,} entries"
        )
    if 0 in table.shape:
        raise FedspimError(f"has no row of {beam_count or 'beam'} powers")

    data = table.read_all()
    unit = parse_unit(field)
    ids = None
    labels = {}
    beam_numbers = None
    if table.kind == "V" or names is not None:
        column_names, columns = _split_columns(data, names)
        selection = select_columns(column_names, beam_count)
        if any(columns[index].dtype.kind not in "fiu" or columns[index].ndim > 1 for index in selection.power_indices):
            raise FedspimError("has power columns that do not hold one real number a row")
        if unit and selection.unit and unit != selection.unit:
            raise FedspimError(f"states the unit {unit} in the name {field!r}, but {selection.unit} in its columns")
        values = np.stack([columns[index] for index in selection.power_indices], axis=1)
        unit = unit or selection.unit
        ids = None if selection.id_index is None else columns[selection.id_index]
        labels = {key: columns[index] for key, index in selection.label_indices.items() if columns[index].ndim == 1}
        beam_numbers = selection.beam_numbers
    else:
        values = data.reshape(-1, width)
    if beam_count is None:
        labels = _read_labels(siblings, len(values)) | labels
    if ids is None:
        ids = _read_ids(siblings, len(values))
    return PowerTable(
        values,
        unit,
        None if ids is None else create_id_array(convert_to_text(ids)),
        f"variable {name}" if name.strip("/") else "its array",
        labels={key: convert_labels(column) for key, column in labels.items()},
        beam_numbers=beam_numbers,
    )


def _choose_table(arrays: Mapping[str, LazyArray], beam_count: int) -> str:
    numeric = [name for name, array in arrays.items() if array.kind in "fiuV"]
    matching = [name for name in numeric if arrays[name].kind == "V" or arrays[name].shape[-1:] == (beam_count,)]
    candidates = matching or numeric or list(arrays)
    candidates = [name for name in candidates if not is_metadata_name(name.rpartition("/")[2])] or candidates
    if len(candidates) > 1:
        listing = format_shapes({name: arrays[name] for name in candidates})
        raise FedspimError(f"holds {listing}: choose the powers (n, {beam_count}) with --variable")
    return candidates[0]


def _split_columns(data: NDArray[Any], names: LazyArray | None) -> tuple[list[str], list[NDArray[Any]]]:
    if data.dtype.names:
        return list(data.dtype.names), [data.ravel()[name] for name in data.dtype.names]
    if names is None or data.shape[-1:] != (math.prod(names.shape),):
        raise FedspimError(f"has a table of shape {data.shape}, and does not name each of its columns")
    return convert_to_text(names.read_all()), list(np.atleast_2d(data).T)


def _read_labels(siblings: Mapping[str, LazyArray], row_count: int) -> dict[str, NDArray[Any]]:
    """A single value describes the whole file. A time of another size, such as a date's parts, is ignored."""
    labels = {}
    for name, array in siblings.items():
        role = find_role(name)
        size = math.prod(array.shape)
        if role and size == row_count and array.kind in "fiubSUmM":
            labels[name] = array.read_all()
        elif role and size > 1 and role not in TIME_ROLES:
            cause = f"has {row_count:,} rows of powers" if size != row_count else "labels must be numbers or strings"
            raise FedspimError(f"holds {size:,} labels in {name}, but {cause}")
    return labels


def _read_ids(siblings: Mapping[str, LazyArray], row_count: int) -> NDArray[Any] | None:
    """A variable with a single value describes the whole file, and is not a list of ids."""
    sizes = {name: math.prod(array.shape) for name, array in siblings.items() if is_id_name(name)}
    for name, size in sizes.items():
        if size == row_count:
            if siblings[name].kind not in "fiuSU":
                raise FedspimError(f"holds {name}, whose ids are not numbers or text: save them as strings")
            return siblings[name].read_all()
    for name, size in sizes.items():
        if size > 1:
            raise FedspimError(f"holds {size:,} ids in {name}, for {row_count:,} rows of powers")
    return None
