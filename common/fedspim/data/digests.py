"""The digest that identifies a dataset, as `BASE+EXTENSION`, with `-SPLIT-USER` appended for a part of a file.

BASE hashes the matrices, a path list's gains and angles, or a table's powers. EXTENSION hashes all else that determines
the data. Formats 2 and 3 stored no EXTENSION.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_HEX_DIGITS = 16


def hash_arrays(arrays: Iterable[NDArray[Any]], prefix: bytes = b"") -> str:
    """Hash the entries of `arrays` in row-major order, as complex doubles, without their shapes."""
    digest = hashlib.sha256(prefix)
    for array in arrays:
        digest.update(np.ascontiguousarray(array, dtype="<c16").data)
    return digest.hexdigest()[:_HEX_DIGITS]


def hash_singles(values: NDArray[np.float32]) -> str:
    """Hash real `values` in row-major order, as singles, which is a quarter of the bytes of `hash_arrays`."""
    return hashlib.sha256(np.ascontiguousarray(values + 0, dtype="<f4").data).hexdigest()[:_HEX_DIGITS]  # −0 + 0 is 0.


def hash_values(*values: object) -> str:
    """Hash values that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:_HEX_DIGITS]


def format_digest(base: str, shape: Iterable[int], file_digest: str | None, truth_digest: str | None) -> str:
    """Return `BASE+EXTENSION`.

    `shape` is (positions, channels of a position, N_R, N_T) for matrices. `file_digest` covers what else the file and
    its reading contribute, and is None for plain matrices, so that they have the digest of the array in memory.
    """
    return f"{base}+{hash_values(list(shape), file_digest, truth_digest)}"


def combine_digests(digests: Iterable[str]) -> str:
    """Return the digest of several whole files that are read as one."""
    digests = list(digests)
    return f"{hash_values(*map(get_base_digest, digests))}+{hash_values(*digests)}"


def matches_digest(stored: str, current: str | None) -> bool:
    """Return whether the `current` digest identifies the same data as the `stored` one, of any format."""
    return current is not None and stored in (current, re.sub(r"\+[0-9a-f]+", "", current))


def get_base_digest(digest: str | None) -> str:
    """Return BASE, which is equal for all parts of one file, however they are read."""
    return re.split(r"[+-]", digest or "")[0]


def get_split_name(digest: str) -> str | None:
    """Return SPLIT, or None for the digest of a whole file."""
    return digest.split("-")[1] if "-" in digest else None
