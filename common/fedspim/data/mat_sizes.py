"""Check the sizes that a .mat file before version 7.3 declares, since SciPy allocates them before it reads any data."""

import io
import math
import struct
import zlib
from collections.abc import Buffer, Iterator
from typing import IO

from fedspim.core.batching import iter_batches
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_CELLS, MAX_ENTRIES

_HEADER_BYTES = 128
_CHUNK_BYTES = 2**16
_MAX_DIMENSIONS = 32
_MAX_BYTES = 16 * MAX_ENTRIES
# MATLAB can write a short blank string with no data.
_BLANK_TEXT_ENTRIES = 4096
# Data types and array classes, as numbered in MathWorks' "MAT-File Format".
_MATRIX_TYPE = 14
_COMPRESSED_TYPE = 15
_CONTAINER_CLASSES = (1, 2, 3)  # Cell, struct and object.
_SPARSE_CLASS = 5
_NUMERIC_CLASSES = range(6, 16)
_OPAQUE_CLASS = 17


def check_declared_sizes(file: IO[bytes]) -> None:
    """Raise `FedspimError` for a size past a limit, and `ValueError` for one that the file's data cannot fill."""
    from scipy.io import matlab

    file_bytes = file.seek(0, io.SEEK_END)
    _check_entry_count(file_bytes // 16)
    if matlab.matfile_version(file)[0] == 0:  # Version 4 has no nested arrays.
        _check_entry_count(sum(math.prod(shape) for _, shape, _ in matlab.whosmat(file)))
        return
    file.seek(_HEADER_BYTES - 2)
    scanner = _Scanner("<" if file.read(2) == b"IM" else ">")
    offset = _HEADER_BYTES
    while offset + 8 <= file_bytes:
        file.seek(offset)
        data_type, byte_count = scanner.read_integers(file, 2)
        offset += 8 + byte_count
        if data_type == _COMPRESSED_TYPE:
            stream = io.BufferedReader(_DecompressedStream(file))
            scanner.scan_variable(stream, scanner.read_integers(stream, 2)[1])
        else:
            scanner.scan_variable(file, byte_count)


def _check_entry_count(entry_count: int) -> None:
    if entry_count > MAX_ENTRIES:
        raise FedspimError(
            f"holds {entry_count:,} entries, past the limit of {MAX_ENTRIES:,} for a file that must be read in full: "
            "save it with -v7.3"
        )


class _Scanner:
    """Add up the dimensions of all arrays, nested ones included, while skipping their data."""

    def __init__(self, byte_order: str) -> None:
        self._byte_order = byte_order
        self._entry_count = 0
        self._cell_count = 0

    def read_integers(self, stream: IO[bytes], count: int) -> tuple[int, ...]:
        return struct.unpack(f"{self._byte_order}{count}I", _read_exactly(stream, 4 * count))

    def scan_variable(self, stream: IO[bytes], byte_count: int) -> None:
        """Scan the `byte_count` bytes that follow a variable's tag."""
        if byte_count > _MAX_BYTES:
            _check_entry_count(byte_count // 16)
        end = stream.tell() + byte_count
        initial_entry_count = self._entry_count
        if not byte_count or self._scan_array_header(stream) in _NUMERIC_CLASSES:
            return
        while stream.tell() + 8 <= end and (tag := stream.read(8)):
            data_type, data_bytes = struct.unpack(f"{self._byte_order}2I", tag.ljust(8, b"\0"))
            if data_type == _MATRIX_TYPE and data_bytes:
                self._scan_array_header(stream)  # Its data and its children follow as further elements.
            elif not data_type >> 16:  # A small element has its data inside its tag.
                _skip_bytes(stream, data_bytes)
        if (entry_count := self._entry_count - initial_entry_count) > byte_count + _BLANK_TEXT_ENTRIES:
            raise ValueError(f"a variable of {byte_count:,} bytes declares {entry_count:,} entries")

    def _scan_array_header(self, stream: IO[bytes]) -> int:
        """Count the entries that the header declares, and return the array's class."""
        array_class = self.read_integers(stream, 4)[2] & 0xFF
        if array_class == _OPAQUE_CLASS:  # It has no dimensions.
            return array_class
        data_type, dimension_bytes = self.read_integers(stream, 2)
        if data_type >> 16:  # One dimension, inside the tag.
            shape: tuple[int, ...] = (dimension_bytes,)
        elif (dimension_count := dimension_bytes // 4) <= _MAX_DIMENSIONS:
            shape = self.read_integers(stream, dimension_count + dimension_count % 2)[:dimension_count]
        else:
            raise ValueError(f"an array declares {dimension_count:,} dimensions")
        if array_class in _CONTAINER_CLASSES:
            self._cell_count += math.prod(shape)
            if self._cell_count > MAX_CELLS:
                raise FedspimError(f"declares cells or structs of shape {shape}, past the limit of {MAX_CELLS:,} cells")
        if array_class != _SPARSE_CLASS:  # A sparse array stays sparse until a block of it is read.
            self._entry_count += math.prod(shape)
            _check_entry_count(self._entry_count)
        return array_class


def _read_exactly(stream: IO[bytes], byte_count: int) -> bytes:
    data = stream.read(byte_count)
    if len(data) < byte_count:
        raise EOFError("it ends inside a variable")
    return data


def _skip_bytes(stream: IO[bytes], byte_count: int) -> None:
    """Skip `byte_count` bytes, and the padding to a multiple of 8."""
    for chunk in iter_batches(byte_count, _CHUNK_BYTES):
        _read_exactly(stream, chunk.stop - chunk.start)
    stream.read(-byte_count % 8)


class _DecompressedStream(io.RawIOBase):
    """The zlib stream that starts at the current offset of `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._chunks: Iterator[bytes] = iter(lambda: file.read(_CHUNK_BYTES), b"")
        self._decompressor = zlib.decompressobj()
        self._offset = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def readinto(self, buffer: Buffer) -> int:
        target = memoryview(buffer)
        data = b""
        while not data and not self._decompressor.eof:
            compressed = self._decompressor.unconsumed_tail or next(self._chunks, b"")
            data = self._decompressor.decompress(compressed, len(target))
            if not compressed:
                break
        target[: len(data)] = data
        self._offset += len(data)
        return len(data)
