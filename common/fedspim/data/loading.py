"""Load a file of channels into a `ChannelSet`."""

import logging
import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedspim.config.groups import ArraySettings
from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_ENTRIES
from fedspim.data.channel_file import ChannelFile, open_channels
from fedspim.data.channel_set import ChannelSet
from fedspim.data.containers import prefix_errors
from fedspim.data.contents import BLOCK_ENTRIES, Contents, Matrices, hash_lazy_array, open_contents
from fedspim.data.digests import format_digest, hash_arrays, hash_values
from fedspim.data.layout import ExpectedSizes, find_layout
from fedspim.data.lazy_array import LazyArray
from fedspim.data.noise import MAX_NEGLIGIBLE_NOISE, are_estimates_of, estimate_noise_fraction
from fedspim.data.path_list import PathList
from fedspim.radio.arrays import (
    Complex,
    Indices,
    compute_gains_db,
    compute_power,
    ensure_subcarrier_axis,
    normalize_gain,
    normalize_matrices,
    stack_subcarriers,
)
from fedspim.radio.path_loss import compute_median_gain_db

logger = logging.getLogger(__name__)

_MIN_SPECTRUM_SIMILARITY = 0.8  # Between the angular spectra of two channels of one position.
_SIMILARITY_SAMPLE_SIZE = 64


def normalize_channel_set(raw: ChannelSet, name: str, row_count: int, legacy: bool = False) -> ChannelSet:
    """Scale the `matrices` and `truth` of `raw` to unit gain, drop all-zero channels, and detect noisy estimates.

    `name` is for error messages, `row_count` is `tx_rows`, and `legacy` is `DataSource.legacy_reading`.
    `raw.outage_fraction` counts the positions that the caller has already dropped.
    """
    truth = raw.truth
    if truth is not None and truth.shape != raw.matrices.shape:
        raise FedspimError(f"the truth holds channels of shape {truth.shape}, and {name} of shape {raw.matrices.shape}")
    digest = raw.digest
    if not digest:
        truth_digest = None if truth is None else hash_lazy_array(LazyArray.from_array(truth))
        digest = format_digest(hash_arrays([raw.matrices]), _get_grouping(raw.matrices), None, truth_digest)
    if truth is not None and np.array_equal(truth, raw.matrices):
        truth = None  # The file is declared exact.
    true_channels = raw.matrices if truth is None else truth
    entry_axes = tuple(range(2, raw.matrices.ndim))
    is_nonzero = np.asarray(true_channels.any(axis=entry_axes) & raw.matrices.any(axis=entry_axes))
    if not is_nonzero.any():
        raise FedspimError(f"{name} holds only all-zero channels")
    is_covered = is_nonzero.any(axis=1)

    def map_channels(function: Callable[[Complex], NDArray[Any]], channels: Complex) -> NDArray[Any]:
        results = function(channels.reshape(-1, *channels.shape[2:]))
        results = results.reshape(*channels.shape[:2], *results.shape[1:])
        return results if is_nonzero.all() else results[np.ix_(is_covered, is_nonzero.any(axis=0))]

    matrices = map_channels(normalize_gain, raw.matrices)
    if truth is not None:
        truth = map_channels(normalize_gain, truth)
        if not are_estimates_of(stack_subcarriers(matrices[:, 0]), stack_subcarriers(truth[:, 0])):
            raise FedspimError(f"the channels in {name} are not estimates of the truth: both must be in the same order")
    noisy = raw.truth is None and not raw.traced and _is_noisy(matrices[:, 0], row_count, legacy)
    true_gains_db = map_channels(compute_gains_db, true_channels)
    median_db = compute_median_gain_db(true_gains_db)
    coordinates = None if raw.coordinates is None else raw.coordinates[is_covered]
    outage_fraction = raw.outage_fraction + (1 - raw.outage_fraction) * float(np.mean(~is_covered))
    channel_set = ChannelSet(
        matrices, digest, truth, true_gains_db, median_db, median_db, coordinates, noisy, raw.traced, outage_fraction
    )
    return replace(
        channel_set, sequence_labels=None if raw.sequence_labels is None else raw.sequence_labels[is_covered]
    )


def _get_grouping(matrices: Complex) -> tuple[int, ...]:
    """Return (positions, matrices of a position, N_R, N_T), which `beam_per_subcarrier` does not change."""
    return len(matrices), math.prod(matrices.shape[1:-2]), *matrices.shape[-2:]


def _is_noisy(channels: Complex, row_count: int, legacy: bool) -> bool:
    """Test the strongest subcarrier, since the centre one is often unused."""
    band = ensure_subcarrier_axis(channels)
    strongest = band[:, compute_power(band[0]).sum(axis=(1, 2)).argmax()]
    return estimate_noise_fraction(strongest, row_count, calibrate=not legacy) > MAX_NEGLIGIBLE_NOISE


def read_channel_set(source: DataSource, settings: ArraySettings, explicit_keys: Collection[str]) -> ChannelSet:
    """Read the file of `source`. Matrices must match the `settings` in `explicit_keys`."""
    with open_channels(source, settings, explicit_keys) as file:
        return build_channel_set(file, source, settings)


def build_channel_set(file: ChannelFile, source: DataSource, settings: ArraySettings) -> ChannelSet:
    """Read all of `file`, which was opened from `source`, and its truth. Group both by position, and log a summary."""
    receivers = file.find_receivers_with_paths()
    if receivers is not None and not len(receivers):
        raise FedspimError(f"{file.path} holds only all-zero channels: no receiver has a path")
    channels = file.read_all(receivers)
    truth, truth_digest = _read_truth(source, settings, file, receivers) if source.truth else (None, None)
    shape = (*(file.batch_shape if receivers is None else [len(receivers)]), file.subcarriers, *file.antennas)
    group_axes = _find_axes_within_position(channels.reshape(shape)) if source.by_position else []
    group_size = math.prod(shape[axis] for axis in group_axes) // (file.subcarriers if file.wideband else 1)

    def group_by_position(values: Complex) -> Complex:
        moved = np.moveaxis(values.reshape(shape), group_axes, range(-2 - len(group_axes), -2))
        return moved.reshape(-1, group_size, *file.channel_shape)

    matrices = group_by_position(channels)
    receiver_count = math.prod(file.batch_shape)
    dropped_count = 0 if receivers is None else receiver_count - len(receivers)

    def select_positions(values: NDArray[Any] | None) -> NDArray[Any] | None:
        if values is not None and receivers is not None:
            values = values[receivers]
        return values if values is not None and len(values) == len(matrices) else None

    raw = ChannelSet(
        matrices,
        _compute_digest(source, file.contents, matrices, truth_digest),
        truth=None if truth is None else group_by_position(truth),
        coordinates=select_positions(file.contents.read_coordinates(receiver_count)),
        sequence_labels=select_positions(file.contents.read_sequence_labels(receiver_count)),
        traced=file.paths is not None,
        outage_fraction=dropped_count / receiver_count,
    )
    channel_set = normalize_channel_set(raw, str(file.path), settings.tx_rows, source.legacy_reading)
    notes = [f"{file}."]
    if outage_count := dropped_count + len(raw) - len(channel_set):
        notes.append(
            f"{outage_count:,} positions ({channel_set.outage_fraction:.1%}) are all zero, with no path: they are not "
            "trained on, and count as outage."
        )
    if zero_count := len(channel_set) * group_size - channel_set.count:
        notes.append(f"{zero_count:,} channels of the other positions are all zero, and are left out.")
    if len(group_axes) > 1:
        notes.append(f"They are of {len(channel_set):,} positions, which are held out whole.")
    if channel_set.noisy:
        notes.append("They look like noisy estimates, so they cannot be scored on without --truth.")
    logger.info(" ".join(notes))
    return channel_set


def compute_path_list_digest(source: DataSource, contents: Contents) -> str:
    """Return the digest of the path list in `contents`, which is the same for all arrays and bands."""
    truth_digest = None
    if source.truth:
        with open_contents(_get_truth_source(source), not source.truth_variable) as truth, prefix_errors(source.truth):
            if isinstance(truth.channels, Matrices) and math.prod(shape := truth.channels.array.shape) > MAX_ENTRIES:
                raise FedspimError(f"has shape {shape}, past the limit of {MAX_ENTRIES:,} entries")
            truth_digest = truth.hash_all()
    return _compute_digest(source, contents, None, truth_digest)


def _compute_digest(source: DataSource, contents: Contents, matrices: Complex | None, truth_digest: str | None) -> str:
    """Return a digest that does not depend on the settings. `matrices` are grouped by position."""
    channels = contents.channels
    shape: tuple[int, ...] = ()
    if isinstance(channels, PathList):
        base = channels.digest
    elif contents.sionna and not source.axes:  # `matrices` depend on the band, so BASE is the plain sum over paths.
        layout = find_layout(channels.array, channels.axes, ExpectedSizes((0, 0)), from_matlab=False)
        base = hash_arrays(layout.iter_blocks(channels.array, BLOCK_ENTRIES // math.prod(layout.antennas)))
    else:
        assert matrices is not None
        base = hash_arrays([matrices])
        shape = _get_grouping(matrices)
    details = contents.hash_details()
    if source.conjugate or contents.is_passband:
        # A stored digest of format 2 or 3 is a BASE alone, and must not match a reading that those formats lacked.
        base = hash_values(base, source.conjugate, contents.is_passband)
        details = hash_values(details, base)
    return format_digest(base, shape, details, truth_digest)


def _get_truth_source(source: DataSource) -> DataSource:
    return source.model_copy(update={"path": source.truth, "variable": source.truth_variable or source.variable})


def _read_truth(
    source: DataSource, settings: ArraySettings, estimates: ChannelFile, receivers: Indices | None
) -> tuple[Complex, str]:
    """Return the truth and its digest. A list of paths gets the arrays and the subcarriers of the estimates."""
    sizes = dict(zip(("rx_antennas", "tx_antennas"), estimates.antennas, strict=True))
    settings = settings.model_copy(update=sizes | {"subcarriers": estimates.subcarriers if estimates.wideband else 1})
    explicit_keys = [*sizes, "subcarriers"] if estimates.wideband and not source.legacy_reading else sizes
    with open_channels(_get_truth_source(source), settings, explicit_keys, not source.truth_variable) as file:
        if file.count != estimates.count:
            raise FedspimError(
                f"{file}, but {source.path} holds {estimates.count:,}: the truth needs one for each estimate"
            )
        return file.read_all(receivers), file.contents.hash_all()


def _find_axes_within_position(channels: Complex) -> list[int]:
    """For `channels` [n…, f, N_R, N_T], return the n axes along which the path directions stay constant, and f."""
    f_axis = channels.ndim - 3
    similarities = [_compute_similarity(channels, axis) for axis in range(f_axis)] if f_axis > 1 else []
    threshold = max(_MIN_SPECTRUM_SIMILARITY, min(similarities, default=0))  # One axis always indexes positions.
    return [*(axis for axis, similarity in enumerate(similarities) if similarity > threshold), f_axis]


def _compute_similarity(channels: Complex, axis: int) -> float:
    """Return the median cosine similarity of neighbours along `axis`, by their angular spectra above the noise."""
    step = np.arange(channels.ndim - 2) == axis
    rng = np.random.default_rng(0)
    starts = rng.integers(np.subtract(channels.shape[:-2], step), size=(_SIMILARITY_SAMPLE_SIZE, len(step)))
    pairs = np.stack([channels[tuple(starts.T)], channels[tuple((starts + step).T)]])
    spectra = compute_power(np.fft.fft(normalize_matrices(pairs), 2 * channels.shape[-1])).sum(axis=-2)
    first, second = spectra - np.median(spectra, axis=-1, keepdims=True)
    norms = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return float(np.median(np.vecdot(first, second)[norms > 0] / norms[norms > 0])) if norms.any() else 0.0
