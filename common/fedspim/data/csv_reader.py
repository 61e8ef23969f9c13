"""Decode delimited text as programs and spreadsheets save it, split it into rows, and parse its numbers."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import numpy as np

from fedspim.core.errors import FedspimError
from fedspim.radio.arrays import Real

CSV_SUFFIXES = (".csv", ".tsv")
DELIMITERS = ",;\t|"
SUMMARY_LABEL = re.compile(r"((.+ |sub-?)?totals?|sum|average|mean):?", re.IGNORECASE)
_MAX_FILE_BYTES = 2**30
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # Those in which Excel saves text.
_MINUS_SIGNS = str.maketrans("−–", "--")
_SPACE_SEPARATORS = " \u00a0\u202f'’"
_OTHER_MARK = {".": ",", ",": "."}


def _build_number_pattern(decimal_mark: str) -> str:
    integer = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{_OTHER_MARK[decimal_mark]}{_SPACE_SEPARATORS}][0-9]{{3}})+"
    mantissa = rf"(?:{integer})(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+"
    return rf"[-+]?(?:{mantissa})(?:[eE][-+]?[0-9]+)?|-(?i:inf)"  # -inf is a power of zero in dB.


_NUMBER = {mark: _build_number_pattern(mark) for mark in ".,"}
_ANY_NUMBER = re.compile("|".join(_NUMBER.values()))
_INVALID_CELL = {mark: re.compile(rf"^(?!(?:{pattern})$).*", re.MULTILINE) for mark, pattern in _NUMBER.items()}
_PLAIN_CELLS = {
    mark: re.compile(rf"(?:-?+[0-9]++[{mark}]?+[0-9]*+(?:[eE][-+]?+[0-9]++)?+\n|-inf\n)*+") for mark in ".,"
}


class Row(NamedTuple):
    line_number: int
    cells: list[str]  # Stripped, and without trailing empty cells.
    cell_count: int  # Including trailing empty cells.

    def pad_cells(self, width: int) -> list[str]:
        """Return exactly `width` cells, or raise `FedspimError` if the row has too many values or too few cells."""
        if not len(self.cells) <= width <= self.cell_count:
            raise FedspimError(f"has {len(self.cells)} columns in line {self.line_number}, but {width} are expected")
        return self.cells + [""] * (width - len(self.cells))


def read_text(path: Path) -> str:
    """Decode a file with the first encoding that fits. A table of numbers has too little text to find the likeliest."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise FedspimError(f"is past the limit of {_MAX_FILE_BYTES:,} bytes for a CSV file")
    matches = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1)
    for encoding in _ENCODINGS:
        for match in matches:
            if encoding in match.could_be_from_charset:
                return str(match)
    raise FedspimError("is not text in UTF-8, UTF-16 or Windows-1252: save it as CSV in UTF-8")


def iter_rows(lines: Iterable[str], delimiter: str, line_offset: int = 0) -> Iterator[Row]:
    """Yield every row of `lines`, which follow the first `line_offset` lines of their file."""
    if delimiter == " ":
        lines = (" ".join(line.split()) + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line_count = 0
    try:
        for raw_cells in reader:
            cells = list(map(str.strip, raw_cells))
            if reader.line_num > line_count + 1:
                cells = [cell.replace("\n", " ") for cell in cells]
            line_count = reader.line_num
            while cells and not cells[-1]:
                cells.pop()
            yield Row(line_offset + reader.line_num, cells, len(raw_cells))
    except csv.Error as error:
        raise FedspimError(f"is not CSV in line {line_offset + reader.line_num}: {error}") from None


def parse_number(cell: str) -> float | None:
    """Parse a single cell, or return None. Without the rest of the table, `1,234` is 1234."""
    cell = cell.translate(_MINUS_SIGNS)
    mark = next((mark for mark in ".," if not _INVALID_CELL[mark].search(cell)), None)
    return None if mark is None else float(_to_plain_numbers(cell, mark))


def parse_numbers(cells: str, delimiter: str, locate: Callable[[int], str]) -> Real:
    """Parse `cells`, one a line, which all use one decimal mark. `locate` describes a cell's position by its index."""
    cells = cells.translate(_MINUS_SIGNS)

    def describe_cell(match: re.Match[str]) -> str:
        value = repr(match[0][:40]) if match[0] else "an empty cell"
        return f"has {value} in {locate(cells.count('\n', 0, match.start()))}"

    invalid = {mark: _find_invalid_cell(cells, mark) for mark in _INVALID_CELL}
    if invalid["."] and invalid[","]:
        match = max(invalid["."], invalid[","], key=re.Match.start)
        if _ANY_NUMBER.fullmatch(match[0]):
            raise FedspimError(f"{describe_cell(match)}, but the cells before it use another decimal mark")
        raise FedspimError(f"{describe_cell(match)}, which is not a power: correct it, or delete the row")
    marks = [mark for mark, match in invalid.items() if match is None]
    if len(marks) > 1 and (marked := re.search(r"^.*[.,].*", cells, re.MULTILINE)):
        marks = _resolve_decimal_mark(cells, delimiter)
        if not marks:
            raise FedspimError(
                f"{describe_cell(marked)}, whose mark could be a decimal mark or a thousands separator: "
                "save the numbers without thousands separators"
            )
    return np.fromstring(_to_plain_numbers(cells, marks[0]), sep="\n")


def _find_invalid_cell(cells: str, decimal_mark: str) -> re.Match[str] | None:
    """The plain numbers at the start are skipped first, which is several times as fast as the complete pattern."""
    plain_cells = _PLAIN_CELLS[decimal_mark].match(cells)
    return _INVALID_CELL[decimal_mark].search(cells, plain_cells.end() if plain_cells else 0)


def _resolve_decimal_mark(cells: str, delimiter: str) -> list[str]:
    """Return the decimal mark, if any is certain, when every mark in `cells` has exactly three digits after it."""
    if delimiter in ", " and "," not in cells:
        return ["."]
    # A format with three decimals puts its mark in every finite cell.
    return [mark for mark in ".," if cells.count(mark) == cells.count("\n") + 1 - cells.lower().count("inf")]


def _to_plain_numbers(cells: str, decimal_mark: str) -> str:
    separators = _OTHER_MARK[decimal_mark] + _SPACE_SEPARATORS
    return cells.translate(str.maketrans(decimal_mark, ".", separators))
