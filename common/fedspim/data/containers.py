"""Open the arrays of a .npy, .npz, .mat or HDF5 file, for reading in blocks where the format allows it."""

import errno
import math
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fedspim.core.errors import FedspimError
from fedspim.data.lazy_array import LazyArray, Node, Slices, flatten_tree, group_cells
from fedspim.data.mat_sizes import check_declared_sizes

_HDF5_SIGNATURE = b"\x89HDF"
_OCTAVE_SIGNATURES = (b"# Created by Octave", b"# name: ", b"Octave-1-")  # Its text format, and its binary one.
_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# NumPy, SciPy, h5py and zipfile each raise different errors for a corrupt file.
_FORMAT_ERRORS = (ValueError, EOFError, OSError, LookupError, TypeError, RuntimeError, OverflowError, BadZipFile)


def open_arrays(path: Path, resources: ExitStack, legacy: bool = False) -> dict[str, LazyArray]:
    """Return every array by name. They can be read until `resources` closes. Nothing is unpickled.

    `legacy` is `DataSource.legacy_reading`.
    """
    root = open_node(path, resources, legacy)
    with _convert_read_errors(path):
        arrays = flatten_tree(root)
    return {name: array._replace(read=_convert_read_errors(path)(array.read)) for name, array in arrays.items()}


def open_node(path: Path, resources: ExitStack, legacy: bool = False) -> Node:
    """Return the file's structs, cells and arrays as a tree."""
    with _convert_read_errors(path):
        return _OPENERS[path.suffix.lower()](path, resources, legacy)


@contextmanager
def prefix_errors(path: Path | str) -> Iterator[None]:
    """Put `path` before the message of a `FedspimError`, unless it starts with `path` or a file in that directory."""
    try:
        yield
    except FedspimError as error:
        if str(error).startswith((f"{path} ", f"{path}{os.sep}")):
            raise
        raise FedspimError(f"{path} {error}") from None


@contextmanager
def _convert_read_errors(path: Path) -> Iterator[None]:
    try:
        with prefix_errors(path):
            yield
    except (*_FORMAT_ERRORS, zlib.error) as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise FedspimError(f"{path} is cut short, or is not a {path.suffix} file of numbers: {error}") from None


def _open_npy(path: Path, resources: ExitStack, _legacy: bool) -> Node:
    file = resources.enter_context(path.open("rb"))
    return _map_npy(file, lambda _: file)


def _open_npz(path: Path, resources: ExitStack, _legacy: bool) -> Node:
    archive = resources.enter_context(ZipFile(path))

    @cache
    def unpack_member(member: str, expected_bytes: int) -> IO[bytes]:
        if (member_bytes := archive.getinfo(member).file_size) != expected_bytes:
            raise ValueError(f"{member} has {member_bytes:,} bytes, but its header declares {expected_bytes:,}")
        with archive.open(member) as stream:
            return _copy_to_temporary_file(stream, expected_bytes, resources)

    def map_member(member: str) -> LazyArray:
        with archive.open(member) as stream:
            return _map_npy(stream, partial(unpack_member, member))

    return {name.removesuffix(".npy"): map_member(name) for name in archive.namelist() if name.endswith(".npy")}


def _copy_to_temporary_file(stream: IO[bytes], byte_count: int, resources: ExitStack) -> IO[bytes]:
    """The copy has no name, so a killed process leaves nothing behind."""
    try:
        with ExitStack() as cleanup:
            copy = cleanup.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            copy.flush()
            resources.push(cleanup.pop_all())
    except OSError as error:
        if error.errno in _NO_SPACE_ERRORS:
            cause = f"the temporary directory {tempfile.gettempdir()} is full ({error.strerror})"
        elif isinstance(error, FileNotFoundError):  # `tempfile` could write to none of its candidates.
            cause = "every temporary directory is full or read-only"
        else:
            raise
        raise FedspimError(
            f"cannot be unpacked because {cause}: free {byte_count:,} bytes, or set TMPDIR to another directory"
        ) from None
    return copy


def _map_npy(stream: IO[bytes], open_file: Callable[[int], IO[bytes]]) -> LazyArray:
    """Memory-map the array again for each block, so that the pages of earlier blocks do not stay resident.

    `open_file` takes the file size that the header implies.
    """
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(stream)
    if dtype.hasobject:
        return LazyArray.from_array(np.empty(0, dtype=object))._replace(shape=shape)
    offset = stream.tell()

    def read(slices: Slices) -> NDArray[Any]:
        file = open_file(offset + math.prod(shape) * dtype.itemsize)
        return np.array(np.memmap(file, dtype, "r", offset, shape, "F" if fortran_order else "C")[slices])

    return LazyArray(shape, dtype.kind, read, item_bytes=dtype.itemsize)


def _open_hdf5(path: Path, resources: ExitStack, legacy: bool) -> Node:
    import h5py

    from fedspim.data.hdf5 import TreeBuilder

    path.open("rb").close()  # Report a missing file with the usual OSError, and not with h5py's.
    return TreeBuilder(legacy).build_node(resources.enter_context(h5py.File(path)))


def _open_mat(path: Path, resources: ExitStack, legacy: bool) -> Node:
    from scipy.io import matlab

    with path.open("rb") as file:
        signature = file.read(32)
        if signature.startswith(_OCTAVE_SIGNATURES):
            raise FedspimError("is in Octave's own format: save it with -v7, as in save('-v7', 'H.mat', 'H')")
        try:
            if signature.startswith(_HDF5_SIGNATURE) or matlab.matfile_version(file)[0] == 2:
                return _open_hdf5(path, resources, legacy)
            check_declared_sizes(file)
            variables = matlab.loadmat(file, spmatrix=False)
        except matlab.MatReadError as error:
            raise ValueError(error) from None
    return {name: _build_mat_node(value, legacy) for name, value in variables.items() if not name.startswith("__")}


def _build_mat_node(value: Any, legacy: bool) -> Node:
    from scipy import sparse
    from scipy.io.matlab import MatlabOpaque

    if sparse.issparse(value):
        return LazyArray(value.shape, value.dtype.kind, lambda slices: value.tocsc()[slices].toarray())
    if isinstance(value, MatlabOpaque) or not isinstance(value, np.ndarray):
        return None
    if value.dtype.names:
        return {field: _build_mat_node(value[field], legacy) for field in value.dtype.names}
    if not value.dtype.hasobject:
        return LazyArray.from_array(value)
    cells = [_build_mat_node(cell, legacy) for cell in value.flat]
    return cells if legacy else group_cells(cells, value.shape)


_OPENERS = {".npy": _open_npy, ".npz": _open_npz, ".mat": _open_mat, ".h5": _open_hdf5, ".hdf5": _open_hdf5}
ARRAY_SUFFIXES = tuple(_OPENERS)
