"""Read the paths that Wireless InSite writes to PROJECT.paths.TRANSMITTER.RECEIVERS.p2m.

After comments and the number of receivers, each receiver has a line with its number and its number of paths. If it has
any, a line of totals follows, and for each path a line of values, a line of interactions and a line for each point.
"""

import io
import math
from array import array
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_CHANNELS
from fedspim.data.csv_reader import read_text
from fedspim.data.path_list import CHANNEL_COLUMN, MAX_LISTED_PATHS, PathList, build_path_list
from fedspim.radio.arrays import Real

INSITE_SUFFIX = ".p2m"
# A path's line has `_COLUMNS` after its number and its number of interactions.
_ANGLE_COLUMNS = ("aoa_zenith_deg", "aoa_azimuth_deg", "aod_zenith_deg", "aod_azimuth_deg")
_COLUMNS = ("power_db", "phase_deg", "delay_s", *_ANGLE_COLUMNS)
_EXPORT_ADVICE = "request the output Propagation Paths in InSite, and give its PROJECT.paths.*.p2m file"


class _LineReader:
    """Read the lines that are neither blank nor comments, and keep the line number for errors."""

    def __init__(self, text: str) -> None:
        self._lines = enumerate(io.StringIO(text, newline=None), start=1)
        self.line_number = 0

    def read_fields(self) -> list[str]:
        """Return an empty list at the end of the file."""
        for self.line_number, line in self._lines:  # noqa: B020
            if (fields := line.split()) and not fields[0].startswith("#"):
                return fields
        return []

    def read_numbers(self, description: str, *allowed_lengths: int) -> list[float]:
        fields = self.read_fields()
        if not fields:
            raise FedspimError(f"is cut short: it has {self.line_number} lines, and lacks {description}")
        try:
            numbers = [float(text) for text in fields]
        except ValueError:
            numbers = []
        if len(numbers) not in allowed_lengths:
            raise FedspimError(
                f"has {' '.join(fields)[:60]!r} in line {self.line_number}, where a file of paths has {description}: "
                f"{_EXPORT_ADVICE}"
            )
        return numbers

    def check_count(self, value: float, description: str, limit: int) -> int:
        if not (value.is_integer() and 0 <= value <= limit):
            raise FedspimError(
                f"has {value:g} {description} in line {self.line_number}, and not an integer from 0 to {limit:,}"
            )
        return int(value)


@dataclass
class _PathTable:
    values: array[float] = field(default_factory=lambda: array("d"))
    receivers: list[int] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)

    def append_path(self, receiver: int, values: list[float], line_number: int) -> None:
        self.values.extend(values)
        self.receivers.append(receiver)
        self.line_numbers.append(line_number)


def read_insite_paths(path: Path) -> tuple[PathList, Real]:
    """Return the paths, and the receivers' coordinates [n, 2], which are NaN for a receiver with no path."""
    reader = _LineReader(read_text(path))
    table = _PathTable()
    (receiver_count,) = reader.read_numbers("the number of receivers", 1)
    coordinates = np.full((reader.check_count(receiver_count, "receivers", MAX_CHANNELS), 2), np.nan)
    receivers = set()
    for index in range(len(coordinates)):
        number, path_count = reader.read_numbers("a receiver's number and its number of paths", 2)
        receiver = reader.check_count(number, "as a receiver's number", 2**31)
        if receiver in receivers:
            raise FedspimError(f"repeats receiver {receiver} in line {reader.line_number}")
        receivers.add(receiver)
        if path_count:
            coordinates[index] = _read_receiver(reader, table, receiver, path_count)
        else:
            table.append_path(receiver, [math.nan] * len(_COLUMNS), reader.line_number)  # Padding keeps its row.
    if reader.read_fields():
        raise FedspimError(
            f"continues in line {reader.line_number}, after the {len(coordinates)} receivers it declares"
        )
    columns = dict(zip(_COLUMNS, np.reshape(table.values, (-1, len(_COLUMNS))).T, strict=True))
    columns[CHANNEL_COLUMN] = np.array(table.receivers)
    # DeepMIMO's scenarios are converted from these files, so both get the same phase reference.
    paths = build_path_list(columns, lambda index: f"in line {table.line_numbers[index]}", centered_phase=False)
    return paths, coordinates


def _read_receiver(reader: _LineReader, table: _PathTable, receiver: int, path_count: float) -> list[float]:
    """Append the receiver's paths to `table`, and return its x and y."""
    count = reader.check_count(path_count, "paths", MAX_LISTED_PATHS - len(table.receivers))
    reader.read_numbers("a receiver's power, mean delay and delay spread", 3)
    for _ in range(count):
        _, interaction_count, *values = reader.read_numbers("a path's 9 values", 8, 9)
        if len(values) < len(_COLUMNS):
            raise FedspimError(
                f"has no phase in line {reader.line_number}, as before InSite 3.3: export it from a later version, or "
                "join it with the phases of the .cir file into a CSV file of paths"
            )
        table.append_path(receiver, values, reader.line_number)
        point_count = 2 + reader.check_count(interaction_count, "interactions", MAX_LISTED_PATHS)
        reader.read_fields()  # Such as Tx-R-D-Rx.
        points = [reader.read_numbers("a point's x, y and z", 3) for _ in range(point_count)]
    return points[-1][:2]
