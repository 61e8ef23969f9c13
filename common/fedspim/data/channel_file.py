"""Read any file of channels as blocks of matrices. docs/data.md describes the formats."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedspim.config.groups import ArraySettings
from fedspim.config.resolution import check_group
from fedspim.config.source import DataSource
from fedspim.core.batching import iter_batches
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_ENTRIES, MAX_SUBCARRIERS
from fedspim.data.containers import prefix_errors
from fedspim.data.contents import BLOCK_ENTRIES, Contents, Matrices, open_contents
from fedspim.data.layout import ExpectedSizes, check_antenna_order, check_parts, find_layout
from fedspim.data.path_list import PathList
from fedspim.radio.arrays import Complex, Indices
from fedspim.radio.geometry import create_arrays
from fedspim.radio.paths import compute_subcarrier_offsets


@dataclass(frozen=True)
class ChannelFile:
    """An open file of channels, whose layout is known and whose matrices are read on demand."""

    path: Path
    contents: Contents
    batch_shape: tuple[int, ...]  # The lengths of its n axes.
    subcarriers: int
    antennas: tuple[int, int]  # N_R and N_T
    # Takes the number of matrices in a block, and for a path list the indices of the receivers or None for all.
    read_blocks: Callable[[int, Indices | None], Iterator[Complex]]
    wideband: bool = False  # Whether the subcarriers share their beams. If not, each is a separate channel.
    notes: tuple[str, ...] = ()  # How the file is read, for its description.
    conjugate: bool = False

    @property
    def count(self) -> int:
        """The number of matrices, with each subcarrier counted."""
        return math.prod(self.batch_shape) * self.subcarriers

    @property
    def channel_shape(self) -> tuple[int, ...]:
        return (self.subcarriers, *self.antennas) if self.wideband else self.antennas

    @property
    def paths(self) -> PathList | None:
        return self.contents.channels if isinstance(self.contents.channels, PathList) else None

    @property
    def names(self) -> NDArray[np.str_] | None:
        return self.paths.names if self.paths else None

    def __str__(self) -> str:
        band = f" on {self.subcarriers:,} subcarriers each," if self.subcarriers > 1 else ""
        sizes = f"N_R = {self.antennas[0]} and N_T = {self.antennas[1]}"
        return ", ".join(
            [f"{self.path} holds {math.prod(self.batch_shape):,} channels{band} with {sizes}", *self.notes]
        )

    def find_receivers_with_paths(self) -> Indices | None:
        """Return the indices of a path list's receivers that have a path, and None for matrices."""
        if self.paths is None:
            return None
        return np.flatnonzero(self.paths.find_nonempty_channels().reshape(*self.batch_shape, -1).any(axis=1))

    def iter_blocks(self) -> Iterator[Complex]:
        """Yield [n, *channel_shape] in the file's order, a few megabytes at a time. Raise for NaN and infinity."""
        start = 0
        for block in self._read_channels(max(1, BLOCK_ENTRIES // math.prod(self.antennas)), None):
            is_finite = np.isfinite(block).reshape(len(block), -1).all(axis=1)
            if not is_finite.all():
                index = start + is_finite.argmin()
                raise FedspimError(f"{self.path} holds NaN or infinity in channel {index}, counting from 0")
            start += len(block)
            yield block

    def read_all(self, receivers: Indices | None = None) -> Complex:
        """Return [n, *channel_shape], for all channels or for the indices `receivers` of the flattened n axes."""
        count = len(receivers) * self.subcarriers if self.paths and receivers is not None else self.count
        if (entry_count := count * math.prod(self.antennas)) > MAX_ENTRIES:
            scope = f" for the {count // self.subcarriers:,} with paths" if count < self.count else ""
            raise FedspimError(f"{self}: {entry_count:,} entries{scope}, past the limit of {MAX_ENTRIES:,} in memory")
        if self.paths:  # One block if possible, since copying the matrices takes as long as computing them.
            blocks = list(self._read_channels(count, receivers))
            return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        channels = np.empty(entry_count, dtype=np.complex128).reshape(-1, *self.channel_shape)
        start = 0
        for block in self.iter_blocks():
            channels[start : start + len(block)] = block
            start += len(block)
        if receivers is None:
            return channels
        return channels.reshape(math.prod(self.batch_shape), -1)[receivers].reshape(-1, *self.channel_shape)

    def _read_channels(self, block_size: int, receivers: Indices | None) -> Iterator[Complex]:
        with prefix_errors(self.path):
            for block in self.read_blocks(block_size, receivers):
                yield (block.conj() if self.conjugate else block).reshape(-1, *self.channel_shape)


@contextmanager
def open_channels(
    source: DataSource, settings: ArraySettings, explicit_keys: Collection[str] = (), is_truth: bool = False
) -> Iterator[ChannelFile]:
    """Open `source`. `settings` give the arrays for a path list, and matrices must match those in `explicit_keys`.

    If `is_truth`, the variable and the axes of `source` are those of its estimates, and are used only if they apply.
    """
    with open_contents(source, is_truth) as contents:
        if is_truth and (isinstance(contents.channels, PathList) or contents.sionna):
            source = source.model_copy(update={"axes": None})
        yield build_channel_file(source, contents, settings, explicit_keys)


def build_channel_file(
    source: DataSource, contents: Contents, settings: ArraySettings, explicit_keys: Collection[str] = ()
) -> ChannelFile:
    """Apply `settings` to the `contents` of `source`, as `open_channels` does."""
    with prefix_errors(source.path):
        if isinstance(contents.channels, PathList):
            file = _build_from_paths(source, contents, contents.channels, settings, explicit_keys)
        else:
            file = _build_from_matrices(source, contents, contents.channels, settings, explicit_keys)
        if math.prod(file.channel_shape) > MAX_ENTRIES:
            raise FedspimError(f"has channels of {file.channel_shape}, past the limit of {MAX_ENTRIES:,} entries")
    notes = list(file.notes)
    if contents.is_passband:
        notes.append("with the carrier's phase added, since `a` has the axes of Sionna's paths.a")
    if source.conjugate:
        notes.append("conjugated")
    return replace(file, conjugate=source.conjugate, notes=tuple(notes))


def _build_from_paths(
    source: DataSource, contents: Contents, paths: PathList, settings: ArraySettings, explicit_keys: Collection[str]
) -> ChannelFile:
    if source.axes:
        raise FedspimError("is a list of paths, so --axes does not apply")
    notes = ["made from its paths"]
    if settings.subcarriers > 1:
        paths.get_delays()  # Raises for invalid delays before any matrix is computed.
        if not settings.carrier_hz and contents.carrier_hz is not None:
            values = settings.model_dump(include={*ArraySettings.model_fields})
            settings = check_group(ArraySettings, values | {"carrier_hz": contents.carrier_hz})
        notes[0] += f" at a carrier of {settings.carrier / 1e9:g} GHz"
    if contents.is_passband and contents.carrier_hz:
        paths = paths.apply_carrier_phase(contents.carrier_hz)
    port_count = contents.rx_port_count
    if port_count > 1:
        if "rx_antennas" in explicit_keys and settings.rx_antennas != port_count:
            raise FedspimError(
                f"was traced with {port_count} receive antennas or polarizations, but the settings ask for N_R = "
                f"{settings.rx_antennas}: set rx_antennas={port_count}, or save one of them, as a[:, :1]"
            )
        settings = settings.model_copy(update={"rx_antennas": 1, "rx_rows": 1})
        notes.append("with a row for each traced receive antenna or polarization")
    create_arrays(settings)  # Raises for invalid row counts before any matrix is computed.
    receiver_count = len(paths.path_counts) // port_count

    def read_blocks(block_size: int, receivers: Indices | None) -> Iterator[Complex]:
        indices = np.arange(receiver_count) if receivers is None else receivers
        step = max(1, block_size // settings.subcarriers)
        if port_count == 1:
            yield from paths.iter_matrices(settings, step, indices)
            return
        for batch in iter_batches(len(indices), step):
            ports = [indices[batch] * port_count + port for port in range(port_count)]
            rows = [np.concatenate([*paths.iter_matrices(settings, step, port_indices)]) for port_indices in ports]
            yield np.concatenate(rows, axis=-2)

    antennas = (settings.rx_antennas * port_count, settings.tx_antennas)
    wideband = settings.subcarriers > 1
    return ChannelFile(
        source.path, contents, (receiver_count,), settings.subcarriers, antennas, read_blocks, wideband, tuple(notes)
    )


def _build_from_matrices(
    source: DataSource, contents: Contents, matrices: Matrices, settings: ArraySettings, explicit_keys: Collection[str]
) -> ChannelFile:
    explicit = {key: value for key, value in settings if key in explicit_keys}
    sizes = ExpectedSizes(
        (settings.rx_antennas, settings.tx_antennas),
        (explicit.get("rx_antennas"), explicit.get("tx_antennas")),
        explicit.get("subcarriers", 1),
    )
    array = matrices.array
    from_matlab = array.from_octave or source.path.suffix.lower() == ".mat"
    layout = find_layout(array, source.axes or matrices.axes, sizes, from_matlab, source.legacy_reading)
    batch_shape = layout.get_lengths("n")
    paths_per_entry = 1
    has_times = False
    if contents.sionna and contents.is_passband and source.axes:
        raise FedspimError("holds Sionna's paths.a, so --axes does not apply")
    if contents.sionna and not source.axes:
        batch_shape = (math.prod(batch_shape),)  # A batch holds independent positions.
        has_times = settings.subcarriers == 1
        if contents.is_passband or not has_times:
            paths_per_entry = layout.get_size("path")
            carrier_hz = contents.carrier_hz if contents.is_passband else None
            array = contents.sionna.sum_paths((carrier_hz or 0) + compute_subcarrier_offsets(settings))
            layout = find_layout(array, matrices.axes, sizes, from_matlab)
    subcarriers = layout.get_size("f")
    if sizes.subcarriers > 1 and subcarriers != sizes.subcarriers:
        raise FedspimError(
            f"is read with {layout}, but subcarriers = {sizes.subcarriers} needs an f axis of that length"
        )
    wideband = subcarriers > 1 and not (has_times or settings.beam_per_subcarrier)
    if wideband and subcarriers > MAX_SUBCARRIERS:
        raise FedspimError(f"is past the limit of {MAX_SUBCARRIERS:,} subcarriers")

    def read_blocks(block_size: int, _receivers: Indices | None) -> Iterator[Complex]:
        is_checked = source.legacy_reading
        for block in layout.iter_blocks(array, block_size // paths_per_entry):
            if not is_checked and block.any() and np.isfinite(block).all():
                if array.from_parts:
                    check_parts(block)
                check_antenna_order(block, settings)
                is_checked = True
            yield block

    # Vectors, and matrices stored as N_T × N_R, are often those of y = hᴴx.
    is_transposed = "rx" not in layout.roles or layout.roles.index("tx") < layout.roles.index("rx")
    needs_note = is_transposed and not (source.conjugate or matrices.axes)
    notes = ("read as y = H x (if it holds h of y = h^H x, add --conjugate)",) if needs_note else ()
    return ChannelFile(source.path, contents, batch_shape, subcarriers, layout.antennas, read_blocks, wideband, notes)
