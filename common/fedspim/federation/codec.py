"""The encoding of numbers in a payload: little-endian, with no header. Each number is one symbol."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_FLOAT = np.dtype("<f4")
_BLOCK_SIZE = 256  # The number of values that have one scale.


@dataclass(frozen=True)
class Codec:
    """Floats at 32 bits. At 16 or 8 bits, a float scale for each block, followed by all values as integers.

    A value x becomes round(x / s), where s = max |x| / (2^(bits − 1) − 1) over its block.
    """

    bits: int

    def encode(self, values: NDArray[np.float32]) -> bytes:
        """Return the payload of `values` [n]."""
        if self.bits == 32:
            return values.astype(_FLOAT, copy=False).tobytes()
        peaks = np.maximum.reduceat(np.abs(values), np.arange(0, len(values), _BLOCK_SIZE))
        scales = np.maximum(peaks / (2 ** (self.bits - 1) - 1), np.finfo(_FLOAT).tiny).astype(_FLOAT)
        # NaN and infinity propagate to their block's scale, so that update validation still detects them.
        with np.errstate(invalid="ignore"):
            integers = np.rint(values / scales.repeat(_BLOCK_SIZE)[: len(values)]).astype(self._integer_dtype)
        return b"".join([scales.tobytes(), integers.tobytes()])

    def decode(self, payload: bytes) -> NDArray[np.float32]:
        """Return the values [n] in `payload`."""
        if self.bits == 32:
            return np.frombuffer(payload, _FLOAT).astype(np.float32)
        scales = np.frombuffer(payload, _FLOAT, count=self._count_scales(len(payload)))
        integers = np.frombuffer(payload, self._integer_dtype, offset=scales.nbytes)
        with np.errstate(invalid="ignore", over="ignore"):
            return np.asarray(integers * scales.repeat(_BLOCK_SIZE)[: len(integers)], dtype=np.float32)

    def count_bytes(self, value_count: int) -> int:
        """Return the length in bytes of a payload of `value_count` values."""
        scale_count = math.ceil(value_count / _BLOCK_SIZE) if self.bits < 32 else 0
        return value_count * self.bits // 8 + scale_count * _FLOAT.itemsize

    def count_symbols(self, byte_count: int) -> int:
        """Return the number of values and scales in a payload of `byte_count` bytes."""
        return self._count_scales(byte_count) + self.count_values(byte_count)

    def count_values(self, byte_count: int) -> int:
        """Return the number of values in a payload of `byte_count` bytes."""
        return max(0, byte_count - self._count_scales(byte_count) * _FLOAT.itemsize) * 8 // self.bits

    def _count_scales(self, byte_count: int) -> int:
        return math.ceil(byte_count / self.count_bytes(_BLOCK_SIZE)) if self.bits < 32 else 0

    @property
    def _integer_dtype(self) -> str:
        return f"<i{self.bits // 8}"
