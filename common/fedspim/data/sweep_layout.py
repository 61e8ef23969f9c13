"""Find the array of a file that holds sweeps of an unknown number of beams, and its orientation."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_CODEBOOK_SIZE
from fedspim.data.column_names import find_role, is_sweep_metadata_name
from fedspim.data.lazy_array import LazyArray, Slices, format_shapes
from fedspim.data.power_units import parse_unit

COLUMN_NAME_VARIABLES = ("columns", "column_names", "header")
_POWER_NAME = re.compile(r"rsrp|power|pwr", re.IGNORECASE)
_MAX_TYPICAL_BEAMS = 128
_IS_TRANSPOSED_BY_AXES = {"n,beam": False, "beam,n": True}


def select_sweep_array(
    arrays: Mapping[str, LazyArray], selected: Collection[str], source: DataSource, column_counts: Collection[int]
) -> tuple[str, LazyArray]:
    """Return the name of the table among `selected`, and the table as (n, columns) or as n records."""
    candidates = _find_candidates({name: arrays[name] for name in selected})
    name = max(candidates, key=lambda name: math.prod(arrays[name].shape), default=None)
    if name is not None and _is_vector(arrays[name]):  # One sweep, or one of several columns.
        columns = _find_columns(arrays, name)
        if len(columns) > 1 and (len(candidates) > 1 or any(map(find_role, columns))):
            return f"{name.rpartition('/')[0]}/", _join_columns(columns)
    if name is None or len(candidates) > 1:
        listing = format_shapes({name: arrays[name] for name in candidates or selected})
        raise FedspimError(f"holds {listing}: choose the powers (n, beams) with --variable")
    table = arrays[name]
    if table.kind == "V":
        return name, table
    if len(table.shape) not in (1, 2) or table.is_ragged:
        raise FedspimError(
            f"holds {name or 'an array'} of shape {table.shape}, but a table of powers is (n, beams), and channels are "
            "complex: concatenate the sweeps, and label each row in a variable `sequence`"
        )
    return name, _orient_table(table, get_siblings(arrays, name), source, column_counts)


def _find_candidates(arrays: Mapping[str, LazyArray]) -> list[str]:
    """Narrow the numeric arrays to those that are not metadata, then to matrices, then to those named like powers."""
    names = [name for name, array in arrays.items() if array.kind in "fiuV"]
    if len(arrays) > 1:
        fields = {name: _get_field(name) for name in names if _get_field(name) not in COLUMN_NAME_VARIABLES}
        names = [name for name, field in fields.items() if parse_unit(field) or not is_sweep_metadata_name(field)]
    names = [name for name in names if not _is_vector(arrays[name])] or names
    return [name for name in names if _POWER_NAME.search(name) or parse_unit(_get_field(name))] or names


def _orient_table(
    table: LazyArray, siblings: Mapping[str, LazyArray], source: DataSource, column_counts: Collection[int]
) -> LazyArray:
    """The number of labels or of column names determines the orientation, unless `source` states it."""
    shape = (1, *table.shape)[-2:]
    label_counts = {math.prod(array.shape) for key, array in siblings.items() if find_role(key) and _is_vector(array)}
    name_counts = {math.prod(siblings[key].shape) for key in COLUMN_NAME_VARIABLES if key in siblings}
    fits = [rows in label_counts or columns in name_counts for rows, columns in (shape, shape[::-1])]
    needs_transpose = not fits[0] if any(fits) and not source.axes else is_transposed(shape, source, column_counts)
    axes = (1, 0) if needs_transpose else (0, 1)
    return table._replace(
        shape=tuple(shape[axis] for axis in axes), read=lambda key: table.read_all().reshape(shape).transpose(axes)[key]
    )


def is_transposed(shape: tuple[int, ...], source: DataSource, column_counts: Collection[int]) -> bool:
    """Return whether a table of `shape` without labels is (beams, n), or raise if that is ambiguous."""
    if source.axes:
        axes = ",".join(re.findall(r"\w+", source.axes.lower())).removesuffix("s").replace("beams", "beam")
        if axes not in _IS_TRANSPOSED_BY_AXES:
            raise FedspimError(f"is a table of powers, so --axes is n,beam or beam,n, and not {source.axes}")
        return _IS_TRANSPOSED_BY_AXES[axes]
    row_count, column_count = shape
    if row_count >= column_count or row_count == 1 or column_count in column_counts:
        return False
    if column_count > MAX_CODEBOOK_SIZE and row_count <= _MAX_TYPICAL_BEAMS:
        return True
    if column_count > _MAX_TYPICAL_BEAMS or source.path.suffix.lower() == ".mat":
        raise FedspimError(
            f"has shape {shape}, which could be {row_count:,} sweeps of {column_count:,} beams or the reverse: give "
            "--axes n,beam if a row is a sweep, or --axes beam,n if a column is"
        )
    return False


def get_siblings(arrays: Mapping[str, LazyArray], name: str) -> dict[str, LazyArray]:
    """Return the arrays in the struct or group of `name`, by their field names."""
    group = name.rpartition("/")[0]
    return {_get_field(key): array for key, array in arrays.items() if key.rpartition("/")[0] == group}


def _get_field(name: str) -> str:
    return name.rpartition("/")[2]


def _is_vector(array: LazyArray) -> bool:
    return array.kind != "V" and math.prod(array.shape) == max(array.shape, default=1)


def _find_columns(arrays: Mapping[str, LazyArray], name: str) -> dict[str, LazyArray]:
    """Return the vector `name` and the vectors of its length beside it."""
    size = math.prod(arrays[name].shape)
    return {
        key: array
        for key, array in get_siblings(arrays, name).items()
        if _is_vector(array) and math.prod(array.shape) == size and array.kind in "fiuSUM"
    }


def _join_columns(columns: Mapping[str, LazyArray]) -> LazyArray:
    """Return `columns` as the fields of a structured array."""

    def read(key: Slices) -> NDArray[Any]:
        return np.rec.fromarrays([array.read_all().ravel() for array in columns.values()], names=list(columns))[key]

    size = math.prod(next(iter(columns.values())).shape)
    return LazyArray((size,), "V", read, item_bytes=sum(array.item_bytes for array in columns.values()))
