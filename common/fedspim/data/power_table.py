"""A table of received powers, and the selection of its power and id columns by their names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_CHANNELS, MAX_CODEBOOK_SIZE, MAX_ENTRIES
from fedspim.data.column_names import (
    find_role,
    is_beam_index_name,
    is_id_name,
    is_metadata_name,
    is_sweep_metadata_name,
    normalize_name,
)
from fedspim.data.power_units import PowerUnit, parse_unit
from fedspim.radio.arrays import Real

MAX_ID_LENGTH = 256
_MAX_COORDINATE_COUNT = 3
# A hyphen after a letter or digit is a separator, as in `beam-3`, and otherwise a sign, as in `az -30`.
_NUMBER = re.compile(r"(?:(?<![^\W_])-)?\d+(?:[.,]\d+)?")
_ANGLE_NAME = re.compile(r"°|deg|angle|az", re.IGNORECASE)
_ROW_INDEX_NAMES = ("", "unnamed 0", "index", "row")


@dataclass(frozen=True)
class PowerTable:
    """Received powers as a file stores them: a row for each measurement, and a column for each beam."""

    values: Real  # [n, beams], in `unit`
    unit: PowerUnit | None  # None if the file does not state it.
    ids: NDArray[np.str_] | None = None  # [n]
    origin: str = ""  # The part of the file that was read, for messages.
    line_numbers: Sequence[int] | None = None  # [n], for a text file
    # Only a table of sweeps has these two.
    labels: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # [n] each: the columns that have a `Role`.
    beam_numbers: list[int] | None = None  # [beams]: the numbers in the column names.

    def locate_row(self, index: int) -> str:
        """Describe the position of row `index` in the file, for an error message."""
        return f"row {index} (counting from 0)" if self.line_numbers is None else f"line {self.line_numbers[index]}"


def create_id_array(ids: Sequence[str]) -> NDArray[np.str_]:
    """Every entry of the array takes the memory of the longest id, so the length is limited."""
    if len(longest := max(ids, key=len, default="")) > MAX_ID_LENGTH:
        raise FedspimError(f"has the id {longest[:40]!r}…, past the limit of {MAX_ID_LENGTH} characters")
    return np.array(ids, dtype=str)


def convert_to_text(values: NDArray[Any]) -> list[str]:
    """MATLAB stores integers as floats, and pads the rows of a character matrix with spaces."""
    if values.dtype.kind == "f":
        return [np.format_float_positional(value, trim="-") for value in values.flat]
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8", "replace")
    return [str(value).strip() for value in values.flat]


def convert_labels(values: NDArray[Any]) -> NDArray[Any]:
    """Return `values` as [n] numbers, times or strings."""
    return values.ravel() if values.dtype.kind in "fiubmM" else create_id_array(convert_to_text(values))


def check_sweep_shape(row_count: int, beam_count: int) -> None:
    """Raise if a table of sweeps is past a limit."""
    if row_count > MAX_CHANNELS or beam_count > MAX_CODEBOOK_SIZE or row_count * beam_count > MAX_ENTRIES:
        raise FedspimError(
            f"has {row_count:,} rows of {beam_count:,} beams, past the limit of {MAX_CHANNELS:,} rows, "
            f"{MAX_CODEBOOK_SIZE:,} beams and {MAX_ENTRIES:,} entries: a row is one sweep, and a column one beam"
        )


class ColumnSelection(NamedTuple):
    power_indices: list[int]  # In the order of the beams.
    id_index: int | None = None
    unit: PowerUnit | None = None
    label_indices: Mapping[str, int] = {}
    beam_numbers: list[int] | None = None

    @property
    def text_indices(self) -> set[int]:
        """The columns of ids and labels."""
        return {index for index in (self.id_index, *self.label_indices.values()) if index is not None}


def select_columns(names: Sequence[str], beam_count: int | None, prefix: str | None = None) -> ColumnSelection:
    """Select `beam_count` power columns among those whose names start with `prefix`.

    If `beam_count` is None, the table holds sweeps of any number of beams, and its labels are selected too.
    """
    candidates = [
        index
        for index, name in enumerate(names)
        if not is_metadata_name(name) and name.casefold().startswith((prefix or "").casefold())
    ]
    matching = f" for --variable {prefix}" if prefix else ""
    if beam_count is not None:
        indices = _sort_if_numbered(_find_power_columns(names, candidates, beam_count, matching), names)
        return ColumnSelection(indices, _find_id_column(names, indices), _parse_common_unit(names, indices))
    indices = _find_sweep_columns(names, candidates, matching)
    numbers = _parse_beam_numbers([names[index] for index in indices])
    indices = [indices[i] for i in np.argsort(numbers)] if numbers else _sort_if_numbered(indices, names)
    labels = {name: index for index, name in enumerate(names) if find_role(name)}
    id_index = _find_id_column(names, indices)
    if id_index is not None and not is_id_name(name := names[id_index]) and not is_metadata_name(name):
        id_index = None if is_sweep_metadata_name(name) else id_index
    return ColumnSelection(indices, id_index, _parse_common_unit(names, indices), labels, numbers and sorted(numbers))


def group_series(names: Sequence[str], indices: Iterable[int]) -> list[list[int]]:
    """Group the `indices` whose names differ only in their numbers."""
    series: dict[str, list[int]] = defaultdict(list)
    for index in indices:
        series[normalize_name(_NUMBER.sub(" 0 ", names[index]))].append(index)
    return list(series.values())


def _find_power_columns(names: Sequence[str], candidates: list[int], beam_count: int, matching: str) -> list[int]:
    series = group_series(names, candidates)
    complete = [indices for indices in series if len(indices) == beam_count]
    longest = max(series, key=len, default=[])
    if complete:
        return _get_only_series(names, complete)
    if len(candidates) == beam_count and 2 * len(longest) <= beam_count:
        return candidates
    closest = longest if len(longest) > 1 else candidates
    span = f" ({names[closest[0]]!r} to {names[closest[-1]]!r})" if closest else ""
    raise FedspimError(f"has {len(closest)} power columns{matching}{span}, but {beam_count} are expected")


def _find_sweep_columns(names: Sequence[str], candidates: list[int], matching: str) -> list[int]:
    """Return the longest series of numbered columns, or without one, all columns that are not metadata."""

    def is_metadata(indices: list[int]) -> bool:
        stem = _NUMBER.sub(" ", names[indices[0]])
        return bool(normalize_name(stem)) and is_sweep_metadata_name(stem) and not parse_unit(stem)

    series = [indices for indices in group_series(names, candidates) if len(indices) > 1]
    if power_series := [indices for indices in series if not is_metadata(indices)]:
        beam_count = max(map(len, power_series))
        for indices in filter(is_metadata, series):
            if len(indices) == beam_count and is_beam_index_name(_NUMBER.sub(" ", names[indices[0]])):
                raise FedspimError(
                    f"lists the strongest beams of each row by their indices, as in {names[indices[0]]!r}: give each "
                    "beam of the codebook a column of its own, and leave the unreported beams empty"
                )
        # A few numbered columns, such as gyro_1 to gyro_3, do not compete with a longer series.
        series = [indices for indices in series if len(indices) > max(beam_count, _MAX_COORDINATE_COUNT)] or [
            indices for indices in power_series if len(indices) == beam_count
        ]
        return _get_only_series(names, series)
    if name := next(filter(is_beam_index_name, names), None):
        raise FedspimError(
            f"is in long format, with a row for each beam and its index in {name!r}: pivot it to a row for each sweep "
            "and a column for each beam, as pandas' pivot and MATLAB's unstack do"
        )
    if series := [indices for indices in series if len(indices) > _MAX_COORDINATE_COUNT]:  # Such as x0 to x63.
        return _get_only_series(names, series)
    indices = [index for index in candidates if not is_sweep_metadata_name(_NUMBER.sub(" ", names[index]))]
    if len(indices) < 2:
        raise FedspimError(f"has no column for each beam{matching}: name them like rsrp_dbm_0, rsrp_dbm_1 and so on")
    return indices


def _get_only_series(names: Sequence[str], series: list[list[int]]) -> list[int]:
    if len(series) > 1:
        examples = ", ".join(repr(names[indices[0]]) for indices in series)
        raise FedspimError(f"has several sets of power columns ({examples}): give the start of a name with --variable")
    return series[0]


def _parse_beam_numbers(names: Sequence[str]) -> list[int] | None:
    """Return the one number in which `names` differ, if it is a beam's index and not an angle."""
    if len(group_series(names, range(len(names)))) > 1:
        return None
    varying = [values for values in zip(*map(_NUMBER.findall, names), strict=False) if len(set(values)) > 1]
    if len(varying) != 1 or not all(map(str.isdecimal, varying[0])) or _ANGLE_NAME.search(names[0]):
        return None
    numbers = list(map(int, varying[0]))
    return numbers if len(set(numbers)) == len(names) else None


def _sort_if_numbered(indices: list[int], names: Sequence[str]) -> list[int]:
    """Sort by consecutive numbers. Any other numbers, such as angles, do not define an order, and must ascend."""
    if len(group_series(names, indices)) > 1:
        return indices
    numbers = {index: [float(n.replace(",", ".")) for n in _NUMBER.findall(names[index])] for index in indices}
    for values in zip(*numbers.values(), strict=True):
        if all(second - first == 1 for first, second in pairwise(sorted(values))):
            return [index for _, index in sorted(zip(values, indices, strict=True))]
    for first, second in pairwise(indices):
        if numbers[first] and numbers[first] >= numbers[second]:
            raise FedspimError(
                f"has the column {names[second]!r} after {names[first]!r}, so the order of the beams is ambiguous: "
                f"number the columns from 0 to {len(indices) - 1}"
            )
    return indices


def _find_id_column(names: Sequence[str], power_indices: list[int]) -> int | None:
    """Prefer a column with the name of an id. Otherwise use the first column, unless it is a time or a position."""
    for index, name in enumerate(names):
        if is_id_name(name):
            return index
    is_label = normalize_name(names[0]) in _ROW_INDEX_NAMES or not (
        is_metadata_name(names[0]) or _NUMBER.search(names[0])
    )
    return 0 if is_label and 0 not in power_indices else None


def _parse_common_unit(all_names: Sequence[str], indices: list[int]) -> PowerUnit | None:
    names = [all_names[index] for index in indices]
    # The beam's own number is masked. A number that all names share is a parameter, as in `p3_snr20dB`, and stays.
    is_shared = [len(set(values)) == 1 < len(names) for values in zip(*map(_NUMBER.findall, names), strict=False)]

    def mask_beam_number(name: str) -> str:
        flags = iter(is_shared)
        return _NUMBER.sub(lambda match: match[0] if next(flags, False) else "#", name)

    units = [parse_unit(mask_beam_number(name)) for name in names]
    for name, unit in zip(names, units, strict=True):
        if unit != units[0]:
            raise FedspimError(f"has the columns {names[0]!r} and {name!r}, which do not state the same unit")
    return units[0]
