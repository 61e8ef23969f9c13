"""Read a path list from CSV, with one path a row."""

import io
import itertools
import re
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedspim.core.errors import FedspimError
from fedspim.data.csv_reader import DELIMITERS, SUMMARY_LABEL, Row, iter_rows, read_text
from fedspim.data.path_list import (
    CHANNEL_COLUMN,
    DELAY_COLUMNS,
    MAX_LISTED_PATHS,
    PathList,
    build_path_list,
    find_column_indices,
    normalize_column_name,
)

_MAX_TITLE_LINES = 50
_MAX_LABEL_LENGTH = 64
# Angles and powers stay under 1,000, so a comma in one is a decimal comma.
_TO_FLOAT_SYNTAX = str.maketrans({",": ".", "−": "-", "–": "-", "°": None, "_": "?"})
# A delay can be larger, so in a comma-separated file "2,150" is ambiguous.
_AMBIGUOUS_DELAY = re.compile(r"[1-9]\d{0,2},\d{3}")


def read_path_csv(path: Path, legacy: bool) -> PathList:
    """Read the paths. A last row that sums the others is an error, except with `legacy`, which drops it."""
    lines = io.StringIO(read_text(path), newline=None)
    header, delimiter = _find_header(lines)
    indices = find_column_indices(header.cells)
    label_index = indices.pop(CHANNEL_COLUMN)
    values = array("d")
    line_numbers = array("q")
    labels: list[str] = []
    for row in iter_rows(lines, delimiter, header.line_number):
        label = row.cells[label_index] if label_index < len(row.cells) else ""
        if not row.cells or SUMMARY_LABEL.fullmatch(label):
            continue
        if len(labels) == MAX_LISTED_PATHS:
            raise FedspimError(f"is past the limit of {MAX_LISTED_PATHS:,} paths")
        values.extend(_parse_cells(row.pad_cells(len(header.cells)), indices, row.line_number, delimiter))
        if not 0 < len(label) <= _MAX_LABEL_LENGTH:
            raise FedspimError(f"needs a channel of 1 to {_MAX_LABEL_LENGTH} characters in line {row.line_number}")
        line_numbers.append(row.line_number)
        labels.append(label)

    table = np.reshape(values, (len(labels), len(indices)))
    summands = table[:, [name not in DELAY_COLUMNS for name in indices]]
    has_new_label = len(labels) > 2 and labels[-1] not in labels[:-1]
    if has_new_label and summands[-1].any() and np.allclose(summands[-1], summands[:-1].sum(axis=0), rtol=1e-3, atol=0):
        if not legacy:
            raise FedspimError(
                f"has a row {labels[-1]!r} in line {line_numbers[-1]} that is the sum of the rows above it: delete it "
                "if it is a total, or move it up if it is a path"
            )
        table = table[:-1]
        labels.pop()
    columns = dict(zip(indices, table.T, strict=True)) | {CHANNEL_COLUMN: np.array(labels, dtype=str)}
    return build_path_list(columns, lambda index: f"in line {line_numbers[index]}")


def _find_header(lines: Iterator[str]) -> tuple[Row, str]:
    """Consume `lines` up to the header, which may follow titles and notes. Return it with its delimiter."""
    for line_offset, line in enumerate(itertools.islice(lines, _MAX_TITLE_LINES)):
        for delimiter in DELIMITERS:
            row = next(iter_rows([line], delimiter, line_offset))
            if CHANNEL_COLUMN in map(normalize_column_name, row.cells) and sum(map(bool, row.cells)) > 3:
                return row, delimiter
    raise FedspimError(
        "has no header with a `channel` column: it must be a list of paths. A file of powers needs a probing --model"
    )


def _parse_cells(cells: list[str], indices: dict[str, int], line_number: int, delimiter: str) -> Iterator[float]:
    """An invalid delay becomes NaN, which is an error only if the settings have subcarriers."""
    for name, index in indices.items():
        cell = cells[index]
        is_ambiguous = name in DELAY_COLUMNS and delimiter == "," and _AMBIGUOUS_DELAY.fullmatch(cell)
        try:
            yield np.nan if is_ambiguous else float(cell.translate(_TO_FLOAT_SYNTAX))
        except ValueError:
            if name not in DELAY_COLUMNS:
                raise FedspimError(f"has {name} = {cell[:40]!r} in line {line_number}, which is not a number") from None
            yield np.nan
