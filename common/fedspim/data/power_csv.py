"""Read a table of powers from delimited text. No row is skipped if that could shift the rows after it."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise, zip_longest

import numpy as np

from fedspim.core.errors import FedspimError
from fedspim.data.column_names import is_id_name, is_sweep_metadata_name
from fedspim.data.csv_reader import DELIMITERS, SUMMARY_LABEL, Row, iter_rows, parse_number, parse_numbers
from fedspim.data.power_table import (
    ColumnSelection,
    PowerTable,
    check_sweep_shape,
    create_id_array,
    group_series,
    select_columns,
)
from fedspim.data.power_units import parse_unit
from fedspim.radio.arrays import Real

_HEAD_ROW_COUNT = 100  # The delimiter and the header are determined from this many rows.
# Random powers are monotonic with probability 2 / count!, which is 5e-5 for 8. Angles in a header always are.
_MIN_MONOTONIC_COUNT = 8
_MIN_NUMBERING_COUNT = 4  # Fewer consecutive integers are plausible as powers.
_LEADING_COMMENTS = re.compile(r"\A(?:[#%] .*\n)+")  # `np.savetxt` writes its header as a comment.
_COMMENT_PREFIX = re.compile(r"^[#%] +(?=[^\W\d])", re.MULTILINE)
_NUMBERED_NAME = re.compile(r"^[^\W\d].*\d")
_UNDETECTED_TEXT = r"#?n/?a|[-+]?nan|<na>|n\.?d\.?|null|none|missing|no (?:signal|data)|not detected|[-–—]+|-infinity"
# The line break before the cell, and the lookahead that excludes numbers, make the search three times as fast.
_UNDETECTED_CELL = re.compile(rf"\n(?!-?[0-9])(?i:{_UNDETECTED_TEXT})?(?![^\n])")
# A missing measurement, a spreadsheet's error value, or a number in a notation that is not parsed.
_MEASUREMENT_TEXT = re.compile(
    rf"{_UNDETECTED_TEXT}|\+?inf|[-–—?]+|#[a-z/0]+[!?]?|[-−+<>(]*[\d.,．]+ ?(dbm?|m?w|[-)])?", re.IGNORECASE
)
_UNIT_CELL = re.compile(r"[(\[]?(dbm?|lin(ear)?)[)\]]?", re.IGNORECASE)


def parse_csv_table(text: str, beam_count: int | None, prefix: str | None, has_header: bool | None) -> PowerTable:
    """`has_header` says whether a first row of numbers is a header. `prefix` selects among sets of columns.

    If `beam_count` is None, the table holds sweeps of any number of beams, and a missing power is NaN or −∞.
    """
    text = _LEADING_COMMENTS.sub(lambda match: _COMMENT_PREFIX.sub("", match[0]), text, count=1)
    delimiter = _detect_delimiter(text)
    rows = iter_rows(io.StringIO(text, newline=None), delimiter)
    if beam_count != 1:  # A blank line has no delimiters, so it is an empty row only in a table of one column.
        rows = (row for row in rows if row.cells or row.cell_count > 1)
    head = list(islice(rows, _HEAD_ROW_COUNT))
    is_sweep_table = beam_count is None
    if beam_count is None:
        head, beam_count = _estimate_beam_count(head)
    header, first_index = _find_header(head, beam_count, has_header)
    data_rows = chain(head[first_index:], rows)

    def build_table(columns: ColumnSelection, width: int) -> PowerTable:
        is_candidate = is_sweep_table and delimiter == "," and first_index < len(head)
        table = _load_plain_table(text, head[first_index].line_number, columns, width) if is_candidate else None
        return table or _build_table(data_rows, columns, width, delimiter, is_sweep_table)

    if header:
        columns = select_columns(header.cells, None if is_sweep_table else beam_count, prefix)
        return build_table(columns, len(header.cells))

    if prefix:
        raise FedspimError("has no header, so --variable does not apply")
    first_row = next(row for row in head[first_index:] if row.cells)
    if has_header is None and _are_ordered_as_labels(first_row.cells):
        row_count = sum(bool(row.cells) for row in data_rows)
        raise FedspimError(
            f"has ordered numbers in line {first_row.line_number}, which could be a header or powers: "
            f"give --header to read {row_count - 1:,} rows, or --no-header to read {row_count:,}"
        )
    if is_sweep_table:
        has_id = (
            bool(first_row.cells[0]) and first_row.cell_count > beam_count and not _is_measurement(first_row.cells[0])
        )
        first_row = first_row._replace(cells=first_row.pad_cells(beam_count + has_id))
    columns = _select_unnamed_columns(first_row, beam_count)
    table = build_table(columns, len(first_row.cells))
    if has_header is None:
        return replace(table, origin=f"{table.origin}; give --header if line {first_row.line_number} is a header")
    return table


def _load_plain_table(text: str, first_line: int, columns: ColumnSelection, width: int) -> PowerTable | None:
    """Parse a comma-separated table as `_build_table` does, several times as fast. Return None unless it is plain."""
    lines = io.StringIO(text, newline=None).read().rstrip("\n").split("\n")[first_line - 1 :]
    if not lines or any('"' in line or not line.strip(", ") for line in lines):
        return None
    check_sweep_shape(len(lines), len(columns.power_indices))
    # A replacement cannot overlap the previous one, so a run of empty cells needs two passes.
    filled_lines = (f",{line},".replace(",,", ",NaN,").replace(",,", ",NaN,")[1:-1] for line in lines)
    dtype = [(str(index), float if index in columns.power_indices else object) for index in range(width)]
    try:
        records = np.loadtxt(filled_lines, dtype, delimiter=",", comments=None, ndmin=1)
    except ValueError:
        return None
    values = np.array([records[str(index)] for index in columns.power_indices]).T
    cells = {index: list(map(str.strip, records[str(index)])) for index in columns.text_indices}
    is_summary = SUMMARY_LABEL.fullmatch(lines[-1].partition(",")[0].strip())
    if is_summary or np.isposinf(values).any() or any("NaN" in column for column in cells.values()):
        return None
    return _create_table(values, columns, cells, range(first_line, first_line + len(lines)))


def _create_table(
    values: Real, columns: ColumnSelection, cells: Mapping[int, list[str]], line_numbers: Sequence[int]
) -> PowerTable:
    """`cells` holds the id and label columns by their indices."""
    ids = None if columns.id_index is None else create_id_array(cells[columns.id_index])
    labels = {name: create_id_array(cells[index]) for name, index in columns.label_indices.items()}
    origin = f"lines {line_numbers[0]} to {line_numbers[-1]}"
    return PowerTable(values, columns.unit, ids, origin, line_numbers, labels, columns.beam_numbers)


def _build_table(
    rows: Iterable[Row], columns: ColumnSelection, width: int, delimiter: str, allows_missing: bool
) -> PowerTable:
    beam_count = len(columns.power_indices)
    line_numbers: list[int] = []
    power_cells: list[str] = []
    text_cells: dict[int, list[str]] = {index: [] for index in columns.text_indices}
    for row in _filter_data_rows(rows, columns):
        if not row.cells and not allows_missing:
            raise FedspimError(
                f"has an empty row in line {row.line_number}: fill it, delete it, or add a column of ids"
            )
        cells = row.pad_cells(width)
        line_numbers.append(row.line_number)
        power_cells.append("\n".join([cells[index] for index in columns.power_indices]))
        for index, column in text_cells.items():
            column.append(cells[index])
    if not line_numbers:
        raise FedspimError(f"has no row of {beam_count} powers")

    def describe_cell(index: int) -> str:
        return f"line {line_numbers[index // beam_count]}, column {columns.power_indices[index % beam_count] + 1}"

    cell_lines = "\n".join(power_cells)
    if allows_missing:
        check_sweep_shape(len(line_numbers), beam_count)
        cell_lines = _UNDETECTED_CELL.sub("\n-inf", f"\n{cell_lines}")[1:]
    values = parse_numbers(cell_lines, delimiter, describe_cell).reshape(-1, beam_count)
    return _create_table(values, columns, text_cells, line_numbers)


def _estimate_beam_count(head: list[Row]) -> tuple[list[Row], int]:
    """Return `head` without the titles above a header that is certain, and the likely number of power columns."""
    width = max((len(row.cells) for row in head), default=0)
    wide_rows = [(index, row) for index, row in enumerate(head) if 2 * len(row.cells) > width]
    for index, row in wide_rows:
        names = [cell for cell in row.cells if cell and not _is_measurement(cell)]
        value_count = sum(map(_is_measurement, row.cells))
        if not value_count and len(set(names)) > 1:
            if (series_length := max(map(len, group_series(names, range(len(names)))))) > 1:
                return head[index:], series_length
            if len(row.cells) == width:
                return head[index:], max(2, sum(not is_sweep_metadata_name(name) for name in names))
        elif value_count > 1 and names and all(map(is_sweep_metadata_name, names)):  # As in `time,0,1,2`.
            return head[index:], value_count
        elif value_count > 1 and len(names) <= value_count:
            # Empty cells at the end of every row are undetected beams only if the table has other empty cells.
            if any("" in other.cells[1:] or len(other.cells) < width for other in head[index + 1 :] if other.cells):
                width = max(width, row.cell_count)
            has_index_column = not row.cells[0] and _is_numbering(row.cells, width - 1)  # As in pandas' header.
            id_count = sum(bool(other.cells[0]) and not _is_measurement(other.cells[0]) for _, other in wide_rows)
            return head, width - (has_index_column or 2 * id_count > len(wide_rows))
    raise FedspimError("has no row with the powers of two or more beams")


def _is_measurement(cell: str) -> bool:
    return parse_number(cell) is not None or bool(_MEASUREMENT_TEXT.fullmatch(cell))


def _detect_delimiter(text: str) -> str:
    """Return the delimiter that yields the most numbers. Spaces count half, since they also occur within cells."""
    lines = list(islice(io.StringIO(text, newline=""), _HEAD_ROW_COUNT))

    def compute_score(delimiter: str) -> float:
        cells = chain.from_iterable(line.split(delimiter.strip(" ") or None) for line in lines)
        return sum(parse_number(cell.strip().strip('"')) is not None for cell in cells) / (2 if delimiter == " " else 1)

    return max(
        DELIMITERS + " ", key=lambda delimiter: (compute_score(delimiter), delimiter in ";\t|" and delimiter in text)
    )


def _is_measurement_row(cells: list[str], beam_count: int) -> bool:
    """Return whether `cells` are measurements, valid or not, as opposed to a title or column names."""
    count = sum(map(_is_measurement, cells))
    filled_count = sum(map(bool, cells))
    is_repeated_text = filled_count >= beam_count > 1 and len(set(cells[-beam_count:])) == 1
    if is_repeated_text and not parse_unit(cells[-1]):
        return True
    return count >= beam_count or 2 * count > filled_count or (count > 0 and filled_count == beam_count)


def _find_header(head: list[Row], beam_count: int, has_header: bool | None) -> tuple[Row | None, int]:
    """Return the header, and the index in `head` of the first row of data. Rows above the header are titles."""
    first = next((i for i, row in enumerate(head) if _is_measurement_row(row.cells, beam_count)), None)
    if first is None:
        raise FedspimError(f"has no row of {beam_count} powers")
    full_rows = [index for index in range(first) if sum(map(bool, head[index].cells)) >= beam_count]
    if not full_rows:
        cells = head[first].cells
        if has_header or (has_header is None and (is_id_name(cells[0]) or _is_numbering(cells, beam_count))):
            return head[first], first + 1
        titles = [index for index in range(first) if head[index].cells]
        return None, titles[-1] + 1 if titles else 0

    # A later row of text is the header only if it numbers its columns. Any other could be a failed measurement.
    numbered_rows = (i for i in full_rows if sum(bool(_NUMBERED_NAME.search(c)) for c in head[i].cells) >= beam_count)
    index = next(numbered_rows, full_rows[0])
    header = head[index]
    if has_header is False:
        raise FedspimError(f"has a header in line {header.line_number}, which contradicts --no-header")
    units = [cell if _UNIT_CELL.fullmatch(cell) else "" for cell in head[index + 1].cells]
    if sum(map(bool, units)) < beam_count:
        return header, index + 1
    names = [f"{name} ({unit})" if unit else name for name, unit in zip_longest(header.cells, units, fillvalue="")]
    return header._replace(cells=names), index + 2


def _is_numbering(cells: list[str], beam_count: int) -> bool:
    """Return whether the numbers in `cells` count the beams from 0 or 1, sorted as numbers or as text."""
    numbers = [cell for cell in cells if parse_number(cell) is not None]
    numberings = [[str(number) for number in range(start, start + beam_count)] for start in (0, 1)]
    return beam_count >= _MIN_NUMBERING_COUNT and numbers in (*numberings, *map(sorted, numberings))


def _are_ordered_as_labels(cells: list[str]) -> bool:
    """Return whether the numbers in `cells` are ordered as angles or beam indices are."""
    numbers = [number for cell in cells if (number := parse_number(cell)) is not None]
    if len(numbers) < 2:
        return False
    steps = {round(second - first, 6) for first, second in pairwise(numbers)}
    is_monotonic = min(steps) > 0 or max(steps) < 0
    is_permutation = sorted(numbers) in ([*range(len(numbers))], [*range(1, len(numbers) + 1)])
    is_evenly_spaced = len(steps) == 1 and len(numbers) > 2
    return is_permutation or (is_monotonic and (is_evenly_spaced or len(numbers) >= _MIN_MONOTONIC_COUNT))


def _select_unnamed_columns(row: Row, beam_count: int) -> ColumnSelection:
    """Without a header, a table holds only powers, after at most one column of ids that are not numbers."""
    if len(row.cells) == beam_count + 1 and row.cells[0] and parse_number(row.cells[0]) is None:
        return ColumnSelection([*range(1, beam_count + 1)], id_index=0)
    if len(row.cells) != beam_count:
        advice = ": add a header that names the columns, as in user,p0,p1" if len(row.cells) > beam_count else ""
        raise FedspimError(
            f"has {len(row.cells)} columns in line {row.line_number}, but {beam_count} are expected{advice}"
        )
    return ColumnSelection([*range(beam_count)])


def _filter_data_rows(rows: Iterable[Row], columns: ColumnSelection) -> Iterator[Row]:
    """Drop empty rows and totals at the end. Ids identify the rows, so with ids, drop every empty row."""
    pending: list[Row] = []
    for row in rows:
        if not row.cells and columns.text_indices:
            continue
        pending.append(row)
        if row.cells and not SUMMARY_LABEL.fullmatch(row.cells[0]):
            yield from pending
            pending.clear()
