"""The .npz or .mat output of `design`. Its arrays accumulate on disk, which keeps memory bounded."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fedspim.core.errors import FedspimError
from fedspim.core.files import write_atomically

_ARRAY_NAMES = {
    "precoders",
    "combiners",
    "probes",
    "probabilities",
    "blocked",
    "channel_names",
    "baseband",
    "patterns",
    "ids",
}
_MAX_MAT_BYTES = 2**31


class RankingResult(NamedTuple):
    """What was written for a table of RSRP."""

    row_count: int
    codebook_size: int
    beams_per_row: float  # The mean number that the model measured


def validate_output_path(out: Path) -> None:
    """Raise unless `out` is a new .npz or .mat file, or an existing file of beams, which may be replaced."""
    if out.suffix.lower() not in (".npz", ".mat"):
        raise FedspimError(f"--out must name a .npz or a .mat file, not {out}")
    if not out.parent.is_dir():
        raise FedspimError(f"{out}: No such directory")
    names = _list_array_names(out)
    if out.exists() and not ({"precoders"} < names <= _ARRAY_NAMES or names - {"ids"} == {"beams", "measured"}):
        raise FedspimError(f"{out} exists and holds something other than beams: choose another --out")


def validate_array_sizes(out: Path, *shapes: tuple[int, ...]) -> None:
    """Raise if a complex128 array of any of `shapes` would not fit the format of `out`."""
    if _is_mat(out) and 16 * max(map(math.prod, shapes)) >= _MAX_MAT_BYTES:
        raise FedspimError("an array of these beams is past the limit of 2 GiB for a .mat file: write .npz")


@contextmanager
def open_beams_file(out: Path) -> Iterator[Callable[[Mapping[str, NDArray[Any]]], None]]:
    """Yield a function that appends rows to named arrays. `out` is written atomically if the block succeeds."""
    with ExitStack() as resources:
        arrays: dict[str, _SpooledArray] = {}

        def append(rows_by_name: Mapping[str, NDArray[Any]]) -> None:
            for name, rows in rows_by_name.items():
                if name not in arrays:
                    # The file is anonymous, so it disappears even if the process is killed.
                    file = resources.enter_context(tempfile.TemporaryFile(dir=out.parent))
                    arrays[name] = _SpooledArray(file, rows.dtype, (0, *rows.shape[1:]))
                arrays[name].append(rows)

        yield append
        with write_atomically(out) as stream:
            (_pack_mat if _is_mat(out) else _pack_npz)(stream, arrays)


@dataclass
class _SpooledArray:
    file: IO[bytes]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def append(self, rows: NDArray[Any]) -> None:
        self.file.write(rows.astype(self.dtype, copy=False).tobytes())
        self.file.flush()
        self.shape = (self.shape[0] + len(rows), *self.shape[1:])


def _pack_mat(stream: BinaryIO, arrays: Mapping[str, _SpooledArray]) -> None:
    from scipy.io import savemat

    mapped = {name: np.memmap(array.file, array.dtype, "r", shape=array.shape) for name, array in arrays.items()}
    savemat(stream, mapped, oned_as="column")


def _pack_npz(stream: BinaryIO, arrays: Mapping[str, _SpooledArray]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                npy.write_array_header_1_0(member, header)
                array.file.seek(0)
                shutil.copyfileobj(array.file, member, 2**20)


def _list_array_names(path: Path) -> set[str]:
    with suppress(Exception):  # A file that cannot be listed, for any reason, is not a file of beams.
        if _is_mat(path):
            from scipy.io import whosmat

            return {name for name, _, _ in whosmat(path)}
        with zipfile.ZipFile(path) as archive:
            return {name.removesuffix(".npy") for name in archive.namelist()}
    return set()


def _is_mat(path: Path) -> bool:
    return path.suffix.lower() == ".mat"
