"""Open an HDF5 file as a tree of arrays, with the conventions of MATLAB 7.3 and of Octave's `save -hdf5`."""

import math
from functools import cache
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_CELLS, MAX_CHANNELS, MAX_ENTRIES
from fedspim.data.lazy_array import LazyArray, Node, Slices, group_cells

_PARTS = (("real", "imag"), ("re", "im"))
# Links to a group or cell that was already visited can make a small file expand exponentially.
_MAX_REPEATED_CHILDREN = 10_000
_CHARACTER_BYTES = 4  # In a NumPy string.
_MAX_DIMENSIONS = 32


class TreeBuilder:
    """Build the tree of one file without reading its arrays. `legacy` is `DataSource.legacy_reading`."""

    def __init__(self, legacy: bool) -> None:
        self._legacy = legacy
        self._visited: set[Any] = set()
        self._child_count = 0
        self._repeated_child_count = 0

    def build_node(self, item: Any, ancestors: tuple[Any, ...] = ()) -> Node:
        """Return the tree under the h5py group or dataset `item`."""
        if item in ancestors:
            return None  # A circular link.
        if isinstance(item, h5py.Group):
            if "MATLAB_sparse" in item.attrs:
                return _open_sparse(item)
            if "OCTAVE_NEW_FORMAT" in item.attrs and not self._legacy:
                return self._build_octave_variable(item, (*ancestors, item))
            return self._build_group(item, ancestors)
        if not isinstance(item, h5py.Dataset) or item.shape is None or item.attrs.get("MATLAB_empty"):
            return None
        if not item.shape and (self._legacy or item.dtype.kind not in "fiu"):
            return None
        if h5py.check_ref_dtype(item.dtype):
            return self._build_cells(item, ancestors)
        if h5py.check_string_dtype(item.dtype):
            return _open_strings(item)
        if item.attrs.get("MATLAB_class") == b"char":
            return _open_matlab_text(item)
        return _open_numbers(item, is_column_major="MATLAB_class" in item.attrs)

    def _build_group(self, group: Any, ancestors: tuple[Any, ...]) -> dict[str, Node]:
        # Soft links are skipped, since they may lead to another file. MATLAB keeps cells under #refs#.
        names = [str(name) for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]
        self._count_children(group, len(names))
        return {name: self.build_node(group[name], (*ancestors, group)) for name in names if not name.startswith("#")}

    def _build_cells(self, references: Any, ancestors: tuple[Any, ...]) -> Node:
        shape = references.shape[::-1]
        if math.prod(shape) > MAX_CHANNELS:
            raise FedspimError(f"declares cells of shape {shape}, past the limit of {MAX_CHANNELS:,} in one array")
        self._count_children(references, math.prod(shape))
        file = references.file
        cells = [
            self.build_node(file[reference], (*ancestors, references)) if reference else None
            for reference in references[()].T.flat
        ]
        return cells if self._legacy else group_cells(cells, shape)

    def _build_octave_variable(self, group: Any, ancestors: tuple[Any, ...]) -> Node:
        """Octave stores a variable as a group of its `type` and its `value`, whose axes run last to first."""
        if not isinstance(group.get("value", getlink=True), h5py.HardLink):
            return None
        value = group["value"]
        if isinstance(value, h5py.Dataset):
            if "OCTAVE_EMPTY_MATRIX" in value.attrs or value.shape is None:
                return None
            return _open_numbers(value, is_column_major=True)._replace(from_octave=True)
        children = self._build_group(value, ancestors)
        dimensions = children.get("dims")
        if not isinstance(dimensions, LazyArray) or math.prod(dimensions.shape) > _MAX_DIMENSIONS:
            return children  # A struct.
        # A cell array has the members _0, _1, …, in column-major order.
        names = sorted((name for name in children if name[1:].isdecimal()), key=lambda name: int(name[1:]))
        order = np.arange(len(names)).reshape(dimensions.read_all()).T
        return group_cells([children[names[index]] for index in order.flat], order.shape)

    def _count_children(self, item: Any, count: int) -> None:
        self._child_count += count
        if item in self._visited:
            self._repeated_child_count += count
        self._visited.add(item)
        if self._child_count > MAX_CELLS or self._repeated_child_count > _MAX_REPEATED_CHILDREN:
            raise FedspimError(
                f"is past the limit of {MAX_CELLS:,} cells and group members, or of {_MAX_REPEATED_CHILDREN:,} behind "
                "repeated links"
            )


def _open_numbers(dataset: Any, is_column_major: bool) -> LazyArray:
    step = -1 if is_column_major else 1

    def read(slices: Slices) -> NDArray[Any]:
        return _join_parts(np.asarray(dataset[slices[::step]])).transpose(range(len(slices))[::step])

    return LazyArray(dataset.shape[::step], _get_kind(dataset), read, item_bytes=dataset.dtype.itemsize)


def _open_strings(dataset: Any) -> LazyArray:
    def read(slices: Slices) -> NDArray[Any]:
        return np.asarray(dataset.asstr("utf-8")[slices], dtype=str)

    return LazyArray(dataset.shape, "U", read, item_bytes=_CHARACTER_BYTES * dataset.dtype.itemsize)


def _open_matlab_text(dataset: Any) -> LazyArray:
    """Return one string for each row of a `char` array."""

    def read(slices: Slices) -> NDArray[Any]:
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in dataset[..., slices[0]].T])

    return LazyArray(dataset.shape[-1:], "U", read, item_bytes=_CHARACTER_BYTES * math.prod(dataset.shape[:-1]))


def _open_sparse(group: Any) -> Node:
    """MATLAB stores the nonzero entries by column, with their rows."""
    if "data" not in group:
        return None
    shape = (int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1)

    @cache
    def load_matrix() -> Any:
        entry_count = max(group[name].size for name in ("data", "ir", "jc"))
        if entry_count > min(MAX_ENTRIES, math.prod(shape) + 1):
            raise FedspimError(
                f"declares {entry_count:,} stored entries for a sparse matrix of shape {shape}, past its size or the "
                f"limit of {MAX_ENTRIES:,}"
            )
        matrix = sparse.csc_array((_join_parts(group["data"][()]), group["ir"][()], group["jc"][()]), shape)
        matrix.check_format()
        return matrix

    return LazyArray(shape, _get_kind(group["data"]), lambda slices: load_matrix()[slices].toarray())


def _get_kind(dataset: Any) -> str:
    return _join_parts(np.empty(0, dataset.dtype)).dtype.kind


def _join_parts(values: NDArray[Any]) -> NDArray[Any]:
    for real, imaginary in _PARTS:
        if {real, imaginary} <= set(values.dtype.names or ()):
            return np.asarray(values[real] + 1j * values[imaginary])
    return values
