"""Arrays that are read from a file on demand, and the flattening of nested structs and cells into such arrays."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedspim.core.batching import iter_batches
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_ENTRIES, MAX_TEXT_BYTES

Slices = tuple[slice, ...]
_REAL_PART = re.compile(r"(?P<before>.*?)[_/]?(?P<part>real|Real|(?<![a-z])re|Re)(?![a-z])_?(?P<after>[^/]*)")
_IMAGINARY = {"real": "imag", "Real": "Imag", "re": "im", "Re": "Im"}


class LazyArray(NamedTuple):
    """An array whose entries stay in its file until `read` is called with one slice for each axis."""

    shape: tuple[int, ...]
    kind: str  # As NumPy's `dtype.kind`: "c" is complex.
    read: Callable[[Slices], NDArray[Any]]
    cell_axes: int = 0  # The number of leading axes that index the cells or structs that it was stacked from.
    is_ragged: bool = False  # Whether those cells differed in size, and were padded with zeros.
    from_parts: bool = False  # Whether it was joined from real and imaginary parts.
    from_octave: bool = False
    item_bytes: int = 16  # The size of one entry in memory.

    @staticmethod
    def from_array(array: NDArray[Any]) -> LazyArray:
        return LazyArray(array.shape, array.dtype.kind, array.__getitem__, item_bytes=array.itemsize)

    def read_all(self) -> NDArray[Any]:
        """Read the entire array, after checking its declared size."""
        entry_count = math.prod(self.shape)
        if entry_count > MAX_ENTRIES:
            raise FedspimError(f"declares an array of shape {self.shape}, past the limit of {MAX_ENTRIES:,} entries")
        if self.kind not in "cfiub" and entry_count * self.item_bytes > MAX_TEXT_BYTES:
            raise FedspimError(
                f"declares {entry_count * self.item_bytes:,} bytes of text, past the limit of {MAX_TEXT_BYTES:,}"
            )
        return self.read((slice(None),) * len(self.shape))


# A struct or a group is a mapping, and a cell array is a sequence. None is anything that holds no numbers or text.
type Node = LazyArray | Mapping[str, Node] | Sequence[Node] | None


def flatten_tree(root: Node) -> dict[str, LazyArray]:
    """Return every array by its path, such as `campaign/H`. Separate real and imaginary parts are joined."""
    arrays = {unicodedata.normalize("NFC", name): array for name, array in _iter_named_arrays("", root)}
    for name, real in list(arrays.items()):
        match = _REAL_PART.fullmatch(name)
        if match and (imaginary_name := get_imaginary_name(name)) in arrays:
            imaginary = arrays[imaginary_name]
            if imaginary.shape == real.shape and {real.kind, imaginary.kind} <= set("fi"):
                joined = _join_parts(arrays.pop(name), arrays.pop(imaginary_name))
                arrays.setdefault(match["before"] + match["after"], joined)
    return arrays


def normalize_variable(variable: str | None) -> str:
    """Return the key of `flatten_tree` for a `--variable`, such as `data/H` for `data.H`."""
    return unicodedata.normalize("NFC", variable or "").replace(".", "/").strip("/")


def format_shapes(arrays: Mapping[str, LazyArray]) -> str:
    """List the names and shapes of the first 20 `arrays`, for an error message."""
    return ", ".join(f"{name} {array.shape}".strip() for name, array in list(arrays.items())[:20]) or "no arrays"


def get_imaginary_name(real_name: str) -> str | None:
    """Return `H_imag` for `H_real`, and None if `real_name` does not name a real part."""
    match = _REAL_PART.fullmatch(real_name)
    return match and real_name[: match.start("part")] + _IMAGINARY[match["part"]] + real_name[match.end("part") :]


def group_cells(cells: Sequence[Node], shape: Sequence[int]) -> Sequence[Node]:
    """Group `cells`, given in row-major order, into one level of lists for each axis of `shape` longer than 1."""
    for length in reversed([length for length in shape if length > 1][1:]):
        cells = [cells[batch] for batch in iter_batches(len(cells), length)]
    return cells


def join_parts_on_axis(pairs: LazyArray, axis: int) -> LazyArray:
    """Return a complex array without `axis`, along which `pairs` holds the real and the imaginary part."""
    axis %= len(pairs.shape)

    def read(slices: Slices) -> NDArray[Any]:
        real, imaginary = np.moveaxis(pairs.read((*slices[:axis], slice(None), *slices[axis:])), axis, 0)
        return np.asarray(real + 1j * imaginary)

    return pairs._replace(shape=pairs.shape[:axis] + pairs.shape[axis + 1 :], kind="c", from_parts=True, read=read)


def _join_parts(real: LazyArray, imaginary: LazyArray) -> LazyArray:
    return real._replace(kind="c", from_parts=True, read=lambda key: real.read(key) + 1j * imaginary.read(key))


def _iter_named_arrays(name: str, node: Node) -> Iterator[tuple[str, LazyArray]]:
    if isinstance(node, LazyArray):
        yield name, node
    elif isinstance(node, Mapping):
        for field, child in node.items():
            yield from _iter_named_arrays(f"{name}/{field}".lstrip("/"), child)
    elif node:
        cells = [dict(_iter_named_arrays(name, child)) for child in node]
        for key in dict.fromkeys(key for cell in cells for key in cell):
            yield key, cells[0][key] if len(cells) == 1 else _stack_cells([cell.get(key) for cell in cells])


def _stack_cells(cells: Sequence[LazyArray | None]) -> LazyArray:
    """Stack `cells` along a new first axis. An empty cell gives zeros, and a cell of text one string."""
    nonempty = {index: cell for index, cell in enumerate(cells) if cell and 0 not in cell.shape}
    shapes = {cell.shape for cell in nonempty.values()}
    kinds = {cell.kind for cell in nonempty.values()}
    if kinds == {"U"}:
        return _stack_text(cells)
    if len({len(shape) for shape in shapes}) != 1 or not kinds <= set("cfiub"):
        return LazyArray((len(cells),), "O", np.full(len(cells), None).__getitem__)
    shape = (len(cells), *map(max, zip(*shapes, strict=True)))
    dtype = np.dtype(complex if "c" in kinds else float)

    def read(slices: Slices) -> NDArray[Any]:
        lengths = [len(range(length)[part]) for length, part in zip(shape, slices, strict=True)]
        block = np.zeros(lengths, dtype)
        for row, index in enumerate(range(len(cells))[slices[0]]):
            if index in nonempty:
                values = nonempty[index].read(slices[1:])
                block[row][tuple(slice(length) for length in values.shape)] = values
        return block

    is_ragged = len(shapes) > 1 or any(cell.is_ragged for cell in nonempty.values())
    return LazyArray(shape, dtype.kind, read, 1 + max(cell.cell_axes for cell in nonempty.values()), is_ragged)


def _stack_text(cells: Sequence[LazyArray | None]) -> LazyArray:
    def read(slices: Slices) -> NDArray[Any]:
        return np.array(["".join(cell.read_all().flat) if cell else "" for cell in cells[slices[0]]])

    longest_bytes = max(math.prod(cell.shape) * cell.item_bytes for cell in cells if cell)
    return LazyArray((len(cells),), "U", read, item_bytes=longest_bytes)
