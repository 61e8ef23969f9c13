"""Recognize the variables of Sionna, DeepMIMO and NYUSIM, and convert their paths to the columns of a path list."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedspim.core.errors import FedspimError
from fedspim.data.lazy_array import LazyArray, Slices, join_parts_on_axis
from fedspim.data.path_list import CHANNEL_COLUMN, GAIN_COLUMNS, find_column_indices, normalize_column_name
from fedspim.radio.arrays import Real

_SIONNA_ANGLES = ("phi_t", "theta_t", "phi_r", "theta_r")
_DEEPMIMO_ANGLES = ("aoa_az", "aoa_el", "aod_az", "aod_el")  # "el" is a zenith angle.
_SIONNA_COLUMNS = {
    "a": "gain",
    "phi_t": "aod_azimuth_rad",
    "theta_t": "aod_zenith_rad",
    "phi_r": "aoa_azimuth_rad",
    "theta_r": "aoa_zenith_rad",
}
_DEEPMIMO_COLUMNS = {"phase": "phase_deg", "power": "power_db"} | {
    name: name.replace("_az", "_azimuth_deg").replace("_el", "_zenith_deg") for name in _DEEPMIMO_ANGLES
}
# DeepMIMO 3 has a matrix `p` for each user, with these rows and a column for each path.
_DEEPMIMO_3_ROWS = ("phase", "delay", "power", *_DEEPMIMO_ANGLES)
_RADIAN_COLUMNS = {name: f"{name}_rad" for name in ("aod_az", "aod_zen", "aoa_az", "aoa_zen")}
_SIONNA_AXES = "(receivers, N_R, transmitters, N_T, paths, times)"
# The axes of Sionna's `a`, counted from the end, since Sionna 0.x has a batch axis first.
_RX_AXIS = -5
_TRANSMITTER_AXIS = -4
_TX_AXIS = -3
_PATH_AXIS = -2


@dataclass(frozen=True)
class SionnaPaths:
    """Sionna's path coefficients `a`, with the delays `tau` and the angles among `fields`."""

    coefficients: LazyArray  # `a` as [(batch,) receivers, N_R, 1, N_T, paths, times]
    fields: Mapping[str, LazyArray]
    is_passband: bool  # Whether `a` lacks the carrier's phase exp(−j2π f τ), as `paths.a` does and `cir()` does not.

    @property
    def antennas(self) -> tuple[int, int]:
        return self.coefficients.shape[_RX_AXIS], self.coefficients.shape[_TX_AXIS]

    @property
    def axes(self) -> str:
        """The `--axes` of `a`. Time steps have the role f, so that they stay with their position."""
        return "n," * (len(self.coefficients.shape) - 6) + "n,rx,n,tx,path,f"

    def get_columns(self) -> dict[str, LazyArray]:
        """Return `a`, `tau` and the angles as [receivers × N_R, paths], for one transmit antenna."""
        shape = self.coefficients.shape
        if shape[-1] > 1:
            raise FedspimError(f"has `a` as {_SIONNA_AXES}, with {shape[-1]} times: save one, as a[..., :1]")
        if missing := [name for name in _SIONNA_ANGLES if name not in self.fields]:
            raise FedspimError(
                f"has `a` for one transmit antenna, so it needs the paths' angles too: save {', '.join(missing)}"
            )
        columns = {"a": self.coefficients} | {name: self._align_field(name) for name in _SIONNA_ANGLES}
        if None in columns.values():
            shapes = ", ".join(f"{name} {self.fields[name].shape}" for name in _SIONNA_ANGLES)
            raise FedspimError(f"has the angles {shapes}, which do not match `a` as {_SIONNA_AXES}: {shape}")
        columns["tau"] = self.get_delays()
        return {name: _flatten_rows(column, shape) for name, column in columns.items() if column}

    def get_delays(self) -> LazyArray | None:
        return self._align_field("tau")

    def sum_paths(self, frequencies_hz: Real) -> LazyArray:
        """Return Σ a exp(−j2π f τ) on the axes of `a`, with one path, and with any band in place of the times."""
        shape = self.coefficients.shape
        delays = self.get_delays()
        if delays is None or delays.kind != "f":
            raise FedspimError(f"needs a delay `tau` in seconds for each path of `a`, which has shape {shape}")
        if len(frequencies_hz) > 1 and shape[-1] > 1:
            raise FedspimError(f"has {shape[-1]} times in `a`, and subcarriers need one: save a[..., :1]")

        def read(slices: Slices) -> NDArray[Any]:
            all_paths = (*slices[:_PATH_AXIS], slice(None), slice(None))
            phasors = np.exp(-2j * np.pi * delays.read(all_paths).astype(float) * frequencies_hz)
            sums: NDArray[Any] = np.einsum("...lk,...lk->...k", self.coefficients.read(all_paths), phasors)
            return sums[..., None, slices[-1]]

        return LazyArray((*shape[:_PATH_AXIS], 1, max(shape[-1], len(frequencies_hz))), "c", read)

    def _align_field(self, name: str) -> LazyArray | None:
        """Return a field so that it broadcasts against `a`, or None if it is missing or has another shape."""
        if name not in self.fields:
            return None
        field = self.fields[name]
        shape = [*self.coefficients.shape[:-1], 1]
        if _drop_unit_axes(field.shape) != _drop_unit_axes(shape):  # A synthetic array has one value for all antennas.
            shape[_RX_AXIS] = shape[_TX_AXIS] = 1
        return _reshape(field, tuple(shape)) if _drop_unit_axes(field.shape) == _drop_unit_axes(shape) else None


def find_sionna_paths(fields: Mapping[str, LazyArray], legacy: bool) -> SionnaPaths | None:
    """Recognize `a` among the arrays of one struct or file. `legacy` is `DataSource.legacy_reading`."""
    if "a" not in fields or not ("tau" in fields or "phi_t" in fields):
        return None
    coefficients = fields["a"]
    if coefficients.kind == "f" and len(coefficients.shape) == 6 and coefficients.shape[0] == 2:
        coefficients = join_parts_on_axis(coefficients, 0)  # `paths.a` is a tuple of its two parts.
    has_no_times = len(coefficients.shape) == 5
    if coefficients.kind != "c" or len(coefficients.shape) not in ((6,) if legacy else (5, 6, 7)):
        return None
    if has_no_times:
        coefficients = _reshape(coefficients, (*coefficients.shape, 1))
    if coefficients.shape[_TRANSMITTER_AXIS] > 1:
        raise FedspimError(f"has `a` as {_SIONNA_AXES}, with several transmitters: save one, as a[..., :1, :, :, :]")
    return SionnaPaths(coefficients, fields, is_passband=has_no_times)


class PathColumns(NamedTuple):
    arrays: dict[str, LazyArray]  # By the column names of `path_list`.
    centered_phase: bool  # Only DeepMIMO refers a path's phase to the first antenna of each array.


def find_path_columns(fields: Mapping[str, LazyArray], sionna: SionnaPaths | None) -> PathColumns | None:
    """Return the `fields` of one struct or file as the columns of a path list, or None if they are not one."""
    if "p" in fields and _is_deepmimo_3(fields["p"]):
        fields = {name: _select_row(fields["p"], row) for row, name in enumerate(_DEEPMIMO_3_ROWS)}
    if sionna:
        if sionna.antennas[1] > 1 or "phi_t" not in fields:
            return None  # It was traced on antenna arrays, so it holds matrices.
        fields = {**fields, **sionna.get_columns()}
    known_formats = (names for names in (_SIONNA_COLUMNS, _DEEPMIMO_COLUMNS) if names.keys() <= fields.keys())
    names = next(known_formats, _RADIAN_COLUMNS)
    renamed = {names.get(name, "delay" if name == "tau" else name): array for name, array in fields.items()}
    if not any(normalize_column_name(name).startswith("aod_") for name in renamed):
        return None
    arrays = list(renamed.values())
    columns = {name: arrays[index] for name, index in find_column_indices(renamed).items()}
    if CHANNEL_COLUMN in columns and columns[CHANNEL_COLUMN].kind == "c":
        del columns[CHANNEL_COLUMN]  # It holds matrices, and not labels.
    return PathColumns(columns, names is not _DEEPMIMO_COLUMNS) if columns.keys() & GAIN_COLUMNS else None


def get_nyusim_axes(name: str, fields: Mapping[str, LazyArray]) -> str | None:
    """Return the axes of NYUSIM's `H`, a cell with a matrix for each path, or of their sum `H_ensemble`."""
    if not is_nyusim(fields) or name not in ("H", "H_ensemble"):
        return None
    return "n," * fields["H_ensemble"].cell_axes + "path," * (name == "H") + "rx,tx"


def is_nyusim(fields: Mapping[str, LazyArray]) -> bool:
    """Return whether `fields` hold NYUSIM's `H` and `H_ensemble`."""
    if not {"H", "H_ensemble"} <= fields.keys():
        return False
    by_path = fields["H"]
    ensemble = fields["H_ensemble"]
    return by_path.cell_axes == ensemble.cell_axes + 1 and by_path.shape[-2:] == ensemble.shape[-2:]


def _is_deepmimo_3(paths: LazyArray) -> bool:
    return paths.cell_axes == 1 and paths.kind == "f" and len(paths.shape) == 3 and paths.shape[1] >= 7


def _select_row(paths: LazyArray, row: int) -> LazyArray:
    """Return `paths[:, row]`."""
    return LazyArray(paths.shape[::2], "f", lambda key: paths.read((key[0], slice(row, row + 1), key[1]))[:, 0])


def _drop_unit_axes(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]


def _reshape(array: LazyArray, shape: tuple[int, ...]) -> LazyArray:
    """Insert and remove axes of length 1. They broadcast, so a slice of one is ignored."""

    def read(slices: Slices) -> NDArray[Any]:
        parts = [part if length != 1 else slice(None) for part, length in zip(slices, shape, strict=True)]
        long_parts = iter([part for part, length in zip(parts, shape, strict=True) if length != 1])
        values = array.read(tuple(slice(None) if length == 1 else next(long_parts) for length in array.shape))
        return values.reshape([len(range(length)[part]) for part, length in zip(parts, shape, strict=True)])

    return LazyArray(shape, array.kind, read)


def _flatten_rows(column: LazyArray, shape: tuple[int, ...]) -> LazyArray:
    table_shape = (math.prod(shape[:_PATH_AXIS]), shape[_PATH_AXIS])
    return LazyArray(
        table_shape, column.kind, lambda key: np.broadcast_to(column.read_all(), shape).reshape(table_shape)[key]
    )
