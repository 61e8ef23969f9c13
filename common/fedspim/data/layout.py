"""Determine the role of each axis of a stored array, and detect values that follow another convention.

An axis order is inferred only if no rule of docs/data.md supports another one.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fedspim.config.groups import ArraySettings
from fedspim.core.batching import iter_batches
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_CHANNELS, MAX_ENTRIES, MAX_RX_ANTENNAS, MAX_TX_ANTENNAS
from fedspim.data.lazy_array import LazyArray
from fedspim.radio.arrays import Complex, Real, normalize_matrices, stack_subcarriers
from fedspim.radio.grid import get_grid

_MAX_FILE_ENTRIES = 2**32
_LIMITS = (
    f"{MAX_CHANNELS:,} channels, {MAX_RX_ANTENNAS} receive antennas, 2 to {MAX_TX_ANTENNAS:,} transmit antennas, "
    f"{MAX_ENTRIES:,} entries in one channel and {_MAX_FILE_ENTRIES:,} in all"
)
_ROLES = ("n", "f", "rx", "tx", "path")  # In the axis order of the output.
_MAX_TYPICAL_RX = 16
_MIN_TYPICAL_TX = 8
_MAX_SUGGESTIONS = 16
_SAMPLE_ENTRIES = 2**16
# On simulated channels of two equal paths, the best direction holds 0.5 to 0.6 of the energy on the correct grid, which
# is 1.06 to 1.13 times as much as on the transposed one for 2 × 8 to 4 × 16 antennas. Noise gives a ratio of 1.
_MIN_PEAK_FRACTION = 0.3
_MIN_PEAK_RATIO = 1.03
_MIN_STANDARD_ERRORS = 4


class ExpectedSizes(NamedTuple):
    default: tuple[int, int]  # N_R and N_T of the settings.
    explicit: tuple[int | None, int | None] = (None, None)  # Those that the user set, which the file must match.
    subcarriers: int = 1  # If the user set more, their number selects the f axis among several unnamed axes.

    def match_antennas(self, antennas: tuple[int, int]) -> bool:
        return all(expected in (None, actual) for expected, actual in zip(self.explicit, antennas, strict=True))


@dataclass(frozen=True)
class Layout:
    """The role of each axis of an array: n (channels), f (subcarriers), rx, tx, or path (summed over)."""

    shape: tuple[int, ...]
    roles: tuple[str, ...]

    @staticmethod
    def from_roles(shape: tuple[int, ...], roles: Mapping[Any, str]) -> Layout:
        """`roles` maps axes to roles. Any other axis, and any axis of length 1, has the role n."""
        return Layout(shape, tuple(roles.get(axis, "n") if length > 1 else "n" for axis, length in enumerate(shape)))

    def with_roles(self, roles: Mapping[int, str]) -> Layout:
        return Layout.from_roles(self.shape, {**dict(enumerate(self.roles)), **roles})

    def get_lengths(self, role: str) -> tuple[int, ...]:
        """Return the lengths above 1 of the axes that have `role`."""
        return tuple(self.shape[axis] for axis in _get_long_axes(self.shape) if self.roles[axis] == role)

    def get_size(self, role: str) -> int:
        return math.prod(self.get_lengths(role))

    @property
    def antennas(self) -> tuple[int, int]:
        return self.get_size("rx"), self.get_size("tx")

    def is_within_limits(self) -> bool:
        return (
            self.get_size("n") * self.get_size("f") <= MAX_CHANNELS
            and math.prod(self.shape) <= min(_MAX_FILE_ENTRIES, MAX_ENTRIES * self.get_size("n"))  # Read by channel.
            and self.get_size("rx") <= MAX_RX_ANTENNAS
            and 2 <= self.get_size("tx") <= MAX_TX_ANTENNAS
        )

    def with_subcarriers(self, count: int) -> Layout:
        """If there is no f axis, and exactly one of several n axes has length `count`, make it the f axis."""
        axes = [axis for axis, length in enumerate(self.shape) if length == count and self.roles[axis] == "n"]
        if "f" not in self.roles and len(axes) == 1 and len(self.get_lengths("n")) > 1:
            return self.with_roles({axes[0]: "f"})
        return self

    def __str__(self) -> str:
        names = ",".join(self.roles[axis] for axis in _get_long_axes(self.shape))
        sizes = f"{self.get_size('n'):,} of {self.get_size('rx')} × {self.get_size('tx')}"
        subcarriers = f", on {self.get_size('f'):,} subcarriers" if "f" in self.roles else ""
        paths = f", summed over {self.get_size('path'):,} paths" if "path" in self.roles else ""
        return f"--axes {names} ({sizes}{subcarriers}{paths})"

    def iter_blocks(self, array: LazyArray, block_size: int) -> Iterator[Complex]:
        """Yield about `block_size` matrices [n, N_R, N_T] at a time. Subcarriers run fastest, and are never split."""
        order = sorted(range(len(self.shape)), key=lambda axis: _ROLES.index(self.roles[axis]))
        batch_axes = [axis for axis in order if self.roles[axis] in ("n", "f")]
        batches = {}
        capacity = max(self.get_size("f"), block_size // self.get_size("path"))
        for axis in reversed(batch_axes):
            batches[axis] = list(iter_batches(self.shape[axis], capacity))
            capacity = max(1, capacity // self.shape[axis])
        for batch_slices in itertools.product(*(batches[axis] for axis in batch_axes)):
            slices = dict(zip(batch_axes, batch_slices, strict=True))
            block = array.read(tuple(slices.get(axis, slice(None)) for axis in range(len(self.shape))))
            by_path = block.transpose(order).reshape(-1, *self.antennas, self.get_size("path"))
            yield by_path.sum(axis=-1) if "path" in self.roles else by_path[..., 0]


def find_layout(
    array: LazyArray, axes: str | None, sizes: ExpectedSizes, from_matlab: bool, legacy: bool = False
) -> Layout:
    """Return the layout that `axes` names, or else the one on which all rules agree. `legacy` is `legacy_reading`."""
    shape = array.shape
    candidates = [_parse_axes(shape, axes)] if axes else _list_candidates(array)
    if not (axes or legacy or sizes.explicit[1]):
        _check_vector_length(shape)
    if not (valid := [layout for layout in candidates if layout.is_within_limits()]):
        if axes and candidates[0].get_size("tx") == 1:
            raise FedspimError(f"has shape {shape}, with one transmit antenna: beamforming needs at least 2")
        raise FedspimError(f"has shape {shape}, past the limit of {_LIMITS}")
    if not (allowed := [layout for layout in valid if sizes.match_antennas(layout.antennas)]):
        expected = [f"{name} = {size}" for name, size in zip(("N_R", "N_T"), sizes.explicit, strict=True) if size]
        raise FedspimError(f"has shape {shape}, but the settings ask for {' and '.join(expected)}")
    # The limits alone select no layout: the only one within them may be a misreading of a file that exceeds them.
    selected = allowed[0] if len(candidates) == 1 else _apply_rules(array, allowed, sizes, from_matlab, legacy)
    if selected:
        selected = selected.with_subcarriers(sizes.subcarriers)
        # A second unnamed axis may hold paths or subcarriers, which must not become channels.
        if axes or legacy or len(selected.get_lengths("n")) <= 1:
            return selected
    ranked = sorted(allowed, key=lambda layout: (layout.antennas != sizes.default, *_rank_implausibility(layout)))
    suggestions = itertools.islice(itertools.chain.from_iterable(map(_iter_variants, ranked)), _MAX_SUGGESTIONS)
    hint = ". Write f for an axis of subcarriers, and path for one to sum over" * (len(_get_long_axes(shape)) > 2)
    raise FedspimError(f"has shape {shape}, so say how to read it: {' or '.join(map(str, suggestions))}{hint}")


def _check_vector_length(shape: tuple[int, ...]) -> None:
    """A vector is one channel if its length is that of an array. Otherwise it is more likely a series of scalars."""
    length = math.prod(shape)
    if len(_get_long_axes(shape)) == 1 and not (_is_array_size(length) and length <= MAX_TX_ANTENNAS):
        alternative = f". If it is one channel of 1 × {length}, give --axes tx" if length <= MAX_TX_ANTENNAS else ""
        raise FedspimError(
            f"has shape {shape}, like {length:,} channels with one transmit antenna, and beamforming needs 2 to "
            f"{MAX_TX_ANTENNAS:,}: save an axis for the base station's antennas{alternative}"
        )


def _apply_rules(
    array: LazyArray, allowed: list[Layout], sizes: ExpectedSizes, from_matlab: bool, legacy: bool
) -> Layout | None:
    """Apply the rules of docs/data.md: the explicit sizes, the default size, and the standard order."""
    if len(allowed) == 1 and any(sizes.explicit):
        return allowed[0]
    default_sized = [layout for layout in allowed if layout.antennas == sizes.default]
    standard = _get_standard_layout(array, sizes, from_matlab)
    if standard is None or standard not in allowed:
        return default_sized[0] if len(default_sized) == 1 else None
    if default_sized:
        return standard if standard in default_sized else None
    # With 8 or 16 rows, the matrix could also be N_T antennas by K subcarriers.
    is_ambiguous = _is_array_size(standard.get_size("rx")) and not (legacy or sizes.explicit[0])
    return standard if _is_typical(standard, array, from_matlab) and not is_ambiguous else None


def _get_standard_layout(array: LazyArray, sizes: ExpectedSizes, from_matlab: bool) -> Layout | None:
    """Return the layout (n, N_R, N_T) with N_R ≤ N_T. In MATLAB, only cells identify the axis of the channels."""
    shape = array.shape
    tx_axis = len(shape) - 1
    if sizes.explicit[0] == 1 and len(shape) <= 3:
        return Layout.from_roles(shape, {tx_axis: "tx"})
    if len(shape) == (array.cell_axes or 1) + 2 and (array.cell_axes or not from_matlab) and shape[-2] <= shape[-1]:
        return Layout.from_roles(shape, {tx_axis - 1: "rx", tx_axis: "tx"})
    return None


def _is_typical(layout: Layout, array: LazyArray, from_matlab: bool) -> bool:
    """Return whether the standard order suffices alone. It does not if the first axis could index antennas."""
    rx_antennas, tx_antennas = layout.antennas
    if rx_antennas > _MAX_TYPICAL_RX or tx_antennas < _MIN_TYPICAL_TX:
        return False
    if array.cell_axes:
        return True
    if from_matlab or len(layout.get_lengths("n")) > 1:
        return _is_array_size(tx_antennas) and not any(map(_is_array_size, layout.get_lengths("n")))
    return layout.shape[0] > rx_antennas and (_is_array_size(tx_antennas) or not _is_array_size(layout.shape[0]))


def _is_array_size(length: int) -> bool:
    return length >= _MIN_TYPICAL_TX and length.bit_count() == 1


def _rank_implausibility(layout: Layout) -> tuple[bool, ...]:
    rx_antennas, tx_antennas = layout.antennas
    return rx_antennas > tx_antennas, not _is_array_size(tx_antennas), rx_antennas > _MAX_TYPICAL_RX, rx_antennas == 1


def _get_long_axes(shape: tuple[int, ...]) -> list[int]:
    return [axis for axis, length in enumerate(shape) if length > 1]


def _list_candidates(array: LazyArray) -> list[Layout]:
    axes = [axis for axis in _get_long_axes(array.shape) if axis >= array.cell_axes]
    roles = [{rx: "rx", tx: "tx"} for tx in axes[::-1] for rx in [*axes, None] if rx != tx]
    return [Layout.from_roles(array.shape, candidate) for candidate in roles]


def _iter_variants(layout: Layout) -> Iterator[Layout]:
    """Yield `layout`, and its variants in which one n axis holds subcarriers, one holds paths, or both."""
    unnamed = [axis for axis in reversed(_get_long_axes(layout.shape)) if layout.roles[axis] == "n"]
    for roles in ((), ("f",), ("path",), ("f", "path")):
        if not roles or len(roles) < len(unnamed):
            for axes in itertools.permutations(unnamed, len(roles)):
                yield layout.with_roles(dict(zip(axes, roles, strict=True)))


def _parse_axes(shape: tuple[int, ...], axes: str) -> Layout:
    names = re.findall(r"\w+", axes.lower())
    long_axes = _get_long_axes(shape)
    if len(names) not in (len(shape), len(long_axes)) or "tx" not in names or not set(names) <= set(_ROLES):
        raise FedspimError(
            f"has shape {shape}: --axes takes n, rx, tx, f or path for each axis longer than 1, not {axes!r}"
        )
    if names.count("tx") > 1 or names.count("rx") > 1:
        raise FedspimError(f"has shape {shape}: --axes can name only one rx and one tx, so reshape a planar array")
    named_axes = long_axes if len(names) == len(long_axes) else range(len(shape))
    return Layout.from_roles(shape, dict(zip(named_axes, names, strict=True)))


def check_parts(channels: Complex) -> None:
    """Refuse `channels` that were joined from two real arrays which cannot be their real and imaginary parts."""
    if channels.real.min() >= 0 and np.ptp(channels.real) and channels.imag.any():
        raise FedspimError(
            "has two parts of which the first is never negative, like a magnitude or a real part with an offset. Save "
            "one complex array, such as magnitude * np.exp(1j * phase) or (real - 0.5) + 1j * (imag - 0.5)"
        )


def check_antenna_order(channels: Complex, settings: ArraySettings) -> None:
    """Refuse `channels` [n, N_R, N_T] whose antennas run row by row on a planar array of the settings."""
    for end, row_count, matrices in (("tx", settings.tx_rows, channels), ("rx", settings.rx_rows, channels.mT)):
        column_count, remainder = divmod(matrices.shape[-1], row_count)
        if remainder or min(row_count, column_count) == 1 or row_count == column_count:
            continue
        sample = matrices[:: max(1, matrices.size // _SAMPLE_ENTRIES)]
        sample = stack_subcarriers(normalize_matrices(sample[sample.any(axis=(1, 2))]))
        by_columns = _compute_peak_fractions(sample, row_count)
        by_rows = _compute_peak_fractions(sample, column_count)
        differences = by_rows - by_columns
        if (
            by_rows.mean() > max(_MIN_PEAK_FRACTION, _MIN_PEAK_RATIO * float(by_columns.mean()))
            and differences.mean() * (len(sample) - 1) ** 0.5 > _MIN_STANDARD_ERRORS * differences.std()
        ):
            raise FedspimError(
                f"numbers its antennas row by row, as DeepMIMO does, but {end}_rows = {row_count} means column by "
                f"column: set {end}_rows={column_count}, which reads the same panel on its side"
            )


def _compute_peak_fractions(channels: Complex, row_count: int) -> Real:
    """Return [n]: the fraction of each unit-norm channel's energy in its best direction."""
    antenna_count = channels.shape[-1]
    fractions: Real = get_grid(antenna_count, row_count, 4).compute_spectrum(channels).max(axis=1) / antenna_count
    return fractions
