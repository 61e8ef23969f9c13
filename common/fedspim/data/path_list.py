"""Validate the list of paths that a ray tracer exports, and compute the channel matrices from it."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedspim.config.groups import ArraySettings
from fedspim.core.batching import iter_batches
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_CHANNELS
from fedspim.data.digests import hash_arrays, hash_values
from fedspim.radio.arrays import Complex, Indices, Real
from fedspim.radio.paths import Paths, Propagation

MAX_LISTED_PATHS = 2**24
_MAX_PATHS_PER_CHANNEL = 4096
_MAX_DELAY_S = 1e-3
_MAX_LEAD_DB = 30  # A path of 0 dB that is this far above all others is padding.
_BLOCK_PATHS = 2**20
_SYNONYMS = {
    **dict.fromkeys(["degrees", "degree"], "deg"),
    **dict.fromkeys(["radians", "radian"], "rad"),
    **dict.fromkeys(["el", "elev"], "elevation"),
    **dict.fromkeys(["dbm", "dbw"], "db"),
    **{"az": "azimuth", "zen": "zenith", "re": "real", "im": "imag"},
}
_TO_RADIANS = {"deg": np.pi / 180, "rad": 1.0}
_TO_AMPLITUDE: dict[str, Callable[[Real], Real]] = {
    **dict.fromkeys(["power_db", "gain_db"], lambda decibels: 10 ** (decibels / 20)),
    "path_loss_db": lambda decibels: 10 ** (-decibels / 20),
    **dict.fromkeys(["power_w", "power_mw"], np.sqrt),
}
_RANGES_DEG = {"azimuth": (-360, 360), "elevation": (-90, 90), "zenith": (0, 180), "phase": (-np.inf, np.inf)}
_ANGLES = ("phase", *(f"{end}_{angle}" for end in ("aod", "aoa") for angle in ("azimuth", "elevation", "zenith")))
_ANGLE_COLUMNS = tuple(f"{angle}_{unit}" for angle in _ANGLES for unit in _TO_RADIANS)
CHANNEL_COLUMN = "channel"
GAIN_COLUMNS = ("gain", "gain_real", *_TO_AMPLITUDE)
DELAY_COLUMNS = {"delay": 1.0, "delay_s": 1.0, "delay_us": 1e-6, "delay_ns": 1e-9}  # With their units in seconds.
_KNOWN_COLUMNS = {CHANNEL_COLUMN, *DELAY_COLUMNS, *GAIN_COLUMNS, "gain_imag", *_ANGLE_COLUMNS}

Columns = Mapping[str, NDArray[Any]]


def normalize_column_name(name: str) -> str:
    """Return the canonical name, such as `aod_azimuth_deg` for `AoD azimuth (°)`."""
    words: list[str] = re.findall(r"[a-z0-9]+", re.sub("[µμ]", "u", name.lower().replace("°", " deg")))
    return "_".join(_SYNONYMS.get(word, word) for word in words)


def find_column_indices(names: Iterable[str]) -> dict[str, int]:
    """Return the index of each known column by its canonical name. Unknown columns are ignored."""
    indices: dict[str, int] = {}
    for index, name in enumerate(map(normalize_column_name, names)):
        if name in _KNOWN_COLUMNS and indices.setdefault(name, index) != index:
            raise FedspimError(f"has two columns for {name}")
    return indices


@dataclass(frozen=True)
class PathList:
    """The paths of n channels, sorted by channel."""

    gains: Complex  # [paths]
    departures: Real  # [2, paths]: azimuth and zenith, in radians
    arrivals: Real
    get_delays: Callable[[], Real]  # [paths], in seconds. Validated on demand, since a narrowband channel needs none.
    path_counts: Indices  # [n]
    names: NDArray[np.str_] | None  # [n]: the labels of the `channel` column, in order of first appearance
    digest: str  # Of the gains and the angles: the BASE of data/digests.py.
    details_digest: str  # Of the delays, the column names and the padding.
    centered_phase: bool  # Whether the phase reference is each array's centre, and not its first antenna.

    def find_nonempty_channels(self) -> NDArray[np.bool_]:
        """Return [n]: whether each channel has a path of nonzero gain."""
        return np.logical_or.reduceat(self.gains != 0, self.path_counts.cumsum() - self.path_counts)

    def apply_carrier_phase(self, carrier_hz: float) -> PathList:
        """Return the list with each gain multiplied by exp(−j2π `carrier_hz` τ)."""
        return replace(self, gains=self.gains * np.exp(-2j * np.pi * carrier_hz * self.get_delays()))

    def iter_matrices(self, settings: ArraySettings, block_size: int, indices: Indices) -> Iterator[Complex]:
        """Yield the matrices [n, (K,) N_R, N_T] of the channels `indices`, at most `block_size` at a time."""
        propagation = Propagation(settings, self.centered_phase)
        starts = self.path_counts.cumsum() - self.path_counts
        delays = self.get_delays() if settings.subcarriers > 1 else None
        for batch in iter_batches(len(indices), min(block_size, _BLOCK_PATHS // int(self.path_counts.max()))):
            counts = self.path_counts[indices[batch], None]
            offsets = np.arange(counts.max())
            paths = starts[indices[batch], None] + np.minimum(offsets, counts - 1)
            gains = self.gains[paths] * (offsets < counts)  # A shorter channel is padded with zero gains.
            angles = (self.departures[:, paths], self.arrivals[:, paths])
            yield propagation.compute_matrices(Paths(gains, *angles, None if delays is None else delays[paths]))


def build_path_list(columns: Columns, locate: Callable[[int], str], centered_phase: bool = True) -> PathList:
    """Validate `columns`, which all have the shape [n, L], or any one shape if a `channel` column labels each path.

    `locate` describes the position of a flat index in the file, for error messages.
    """
    delay_columns = {name: column for name, column in columns.items() if name in DELAY_COLUMNS}
    columns = {name: column for name, column in columns.items() if name not in DELAY_COLUMNS}
    has_labels = CHANNEL_COLUMN in columns
    shape, *other_shapes = sorted({column.shape for column in columns.values()})
    if other_shapes or not (has_labels or len(shape) == 2):
        raise FedspimError(
            f"has paths in arrays of the shapes {', '.join(map(str, [shape, *other_shapes]))}: save each as (channels, "
            "paths), with no axis of batches, antennas, transmitters or times, or add a `channel` for each path"
        )
    if 0 in shape:
        raise FedspimError("lists no paths")
    values = {name: column.ravel() for name, column in sorted(columns.items()) if name != CHANNEL_COLUMN}
    if text_names := [name for name, column in values.items() if column.dtype.kind not in "cfiu"]:
        raise FedspimError(f"needs numbers in {text_names[0]}")
    if has_labels:
        names, counts, order = _group_by_label(columns[CHANNEL_COLUMN].ravel())
    else:
        names = None
        counts = np.full(shape[0], shape[1])
        order = np.arange(shape[0] * shape[1])
    if len(counts) > MAX_CHANNELS or counts.max() > _MAX_PATHS_PER_CHANNEL:
        raise FedspimError(f"is past the limit of {MAX_CHANNELS:,} channels of {_MAX_PATHS_PER_CHANNEL:,} paths")

    has_row_per_channel = len(shape) == 2 and not (has_labels and 1 in shape)
    gains = _ColumnParser(values, locate, _find_padding(values, shape if has_row_per_channel else None)).parse_gains()
    is_padding = gains == 0
    angles = [_ColumnParser(values, locate, is_padding).parse_direction(end)[:, order] for end in ("aod", "aoa")]
    digest = hash_arrays((np.nan_to_num(column[order]) for column in values.values()), counts.astype("<i8").tobytes())
    # The delays of a narrowband channel are not validated, so those of another shape or type are not hashed.
    delay_digests = {
        name: hash_arrays([np.where(is_padding, 0, np.nan_to_num(column.ravel(), nan=-1))[order]])
        for name, column in delay_columns.items()
        if column.shape == shape and column.dtype.kind in "fiu"
    }
    details_digest = hash_values(list(values), delay_digests, hash_arrays([is_padding[order]]), centered_phase)

    def get_delays() -> Real:
        if any(column.shape != shape for column in delay_columns.values()):
            raise FedspimError(f"needs a delay for each path, in an array of shape {shape}")
        delays = {name: column.ravel() for name, column in delay_columns.items()}
        return _ColumnParser(delays, locate, is_padding).parse_delays()[order]

    departures, arrivals = angles
    return PathList(
        gains[order], departures, arrivals, get_delays, counts, names, digest, details_digest, centered_phase
    )


def _group_by_label(labels: NDArray[Any]) -> tuple[NDArray[np.str_], Indices, Indices]:
    """Return the distinct labels by first appearance, their path counts, and the order that sorts the paths by them."""
    if labels.dtype.kind == "U":
        distinct, label_indices = np.unique(labels, return_inverse=True)
        # An accented letter can be one code point or two, and MATLAB pads its rows of text.
        normalized = [unicodedata.normalize("NFKC", label).strip() for label in distinct.tolist()]
        spellings: dict[str, str] = {}
        for name in normalized:
            if (other := spellings.setdefault(name.casefold().rstrip("."), name)) != name:
                raise FedspimError(f"names channels {other!r} and {name!r}: spell them alike, or rename one")
        labels = np.array(normalized)[label_indices]
    elif labels.dtype.kind not in "fiuS":
        raise FedspimError("needs a number or a text as each path's `channel`")
    names, first_indices, label_indices = np.unique(labels, return_index=True, return_inverse=True)
    by_appearance = first_indices.argsort()
    order = np.argsort(first_indices[label_indices], kind="stable")
    return names[by_appearance].astype(str), np.bincount(label_indices)[by_appearance], order


def _find_padding(columns: Columns, shape: tuple[int, ...] | None) -> NDArray[np.bool_]:
    """Return [paths]: whether each entry is padding, which holds 0 or NaN in every column.

    All zeros could also be a path of 0 dB at broadside. They are padding only at the end of a row of `shape`, or if
    0 dB is far above every other path.
    """
    is_zero = np.all([column == 0 for column in columns.values()], axis=0)
    is_blank = np.all([(column == 0) | np.isnan(column) for column in columns.values()], axis=0)
    is_padding: NDArray[np.bool_] = is_blank & ~is_zero
    if shape and not is_zero.all():
        is_padding |= np.logical_and.accumulate(is_blank.reshape(shape)[:, ::-1], axis=1)[:, ::-1].ravel()
    for name, column in columns.items():
        if name.endswith("_db") and not is_blank.all():
            strongest_db = np.max(np.real(column[~is_blank]) * (-1 if name == "path_loss_db" else 1))
            is_padding |= is_blank & (strongest_db < -_MAX_LEAD_DB)
    return is_padding


@dataclass(frozen=True)
class _ColumnParser:
    """Convert flat columns to complex gains, radians and seconds. Padding is not validated, and becomes 0."""

    columns: Columns
    locate: Callable[[int], str]
    is_padding: NDArray[np.bool_]

    def parse_gains(self) -> Complex:
        name = self._select_column(*GAIN_COLUMNS)
        if name == "gain" and self.columns[name].dtype.kind != "c":
            raise FedspimError("has a real `gain` with no unit: give power_db with a phase, or gain_real and gain_imag")
        with np.errstate(invalid="ignore", over="ignore"):
            if name == "gain":
                gains = self.columns[name].astype(complex)
            elif name == "gain_real":
                gains = self._get_real(name) + 1j * self._get_real(self._select_column("gain_imag"))
            else:
                gains = _TO_AMPLITUDE[name](self._get_real(name)) * np.exp(1j * self._parse_angle("phase")[1])
        self._require(np.isfinite(gains) | self.is_padding, name, "which gives no finite gain")
        return np.where(self.is_padding, 0, gains)

    def parse_direction(self, end: str) -> Real:
        """Return [2, paths]: the azimuth and the zenith, for `end` aod or aoa."""
        name, vertical = self._parse_angle(f"{end}_elevation", f"{end}_zenith")
        if name.endswith("zenith_deg") and 0 < np.degrees(vertical.max()) <= np.pi:
            raise FedspimError(f"has every {name} under 3.2°: if they are radians, name the angles with _rad")
        _, azimuth = self._parse_angle(f"{end}_azimuth")
        return np.stack([azimuth, vertical if "zenith" in name else np.pi / 2 - vertical])

    def parse_delays(self) -> Real:
        if not self.columns:
            raise FedspimError(f"has no delays, which subcarriers need: add {' or '.join(DELAY_COLUMNS)}")
        name = self._select_column(*DELAY_COLUMNS)
        seconds = self._get_real(name) * DELAY_COLUMNS[name]
        self._require(np.isfinite(seconds), name, "which is not a delay: give a number with no thousands separator")
        self._require(np.abs(seconds) < _MAX_DELAY_S, name, "over a millisecond: name its unit, as in delay_ns")
        return seconds

    def _parse_angle(self, *kinds: str) -> tuple[str, Real]:
        """Return the name and the radians of the only column of one of `kinds`."""
        name = self._select_column(*(f"{kind}_{unit}" for kind in kinds for unit in _TO_RADIANS))
        *_, kind, unit = name.split("_")
        radians = self._get_real(name) * _TO_RADIANS[unit]
        self._require(np.isfinite(radians), name, "which is not an angle")
        low, high = _RANGES_DEG[kind]
        is_in_range = (np.degrees(radians) >= low - 0.01) & (np.degrees(radians) <= high + 0.01)
        self._require(is_in_range, name, f"outside {low}° to {high}°: check the angle and unit in the column's name")
        return name, radians

    def _get_real(self, name: str) -> Real:
        if self.columns[name].dtype.kind not in "fiu":
            raise FedspimError(f"needs real numbers in {name}")
        return np.where(self.is_padding, 0, self.columns[name].astype(float))

    def _select_column(self, *names: str) -> str:
        present = [name for name in names if name in self.columns]
        if len(present) > 1:
            raise FedspimError(f"has both {present[0]} and {present[1]}: keep one")
        if not present:
            raise FedspimError(f"needs a column named {' or '.join(names)}")
        return present[0]

    def _require(self, is_valid: NDArray[np.bool_], name: str, reason: str) -> None:
        if not is_valid.all():
            index = int(is_valid.argmin())
            raise FedspimError(f"has {name} = {self.columns[name][index]:g} {self.locate(index)}, {reason}")
