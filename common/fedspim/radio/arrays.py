"""Batched operations on matrices, steering vectors, channels and analog beams.

A batch of channels is [n, N_R, N_T] if narrowband, and [n, K, N_R, N_T] on K subcarriers. Both are written
[n, (K,) N_R, N_T].
"""

import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fedspim.core.batching import iter_batches
from fedspim.core.errors import FedspimError
from fedspim.core.threads import map_in_threads

Complex = NDArray[np.complexfloating[Any, Any]]
Real = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]


class BeamPairs(NamedTuple):
    """A user's M beam pairs, used equally often. Each column has constant modulus and unit norm."""

    precoders: Complex  # [..., N_T, M]
    combiners: Complex  # [..., N_R, M]


class Beams(NamedTuple):
    """A user's M beam pairs, and the probability with which each pair is used."""

    precoders: Complex  # [..., N_T, M]
    combiners: Complex  # [..., N_R, M]
    probabilities: Real  # [..., M]


AnyBeams = BeamPairs | Beams


def map_beam_arrays[BeamsT: AnyBeams](function: Callable[[Any], Any], beams: BeamsT) -> BeamsT:
    """Apply `function` to every array of `beams`."""
    return type(beams)(*map(function, beams))


def hermitian(matrices: Complex) -> Complex:
    """Return the conjugate transpose: [..., A, B] → [..., B, A]."""
    return matrices.conj().swapaxes(-1, -2)


@cache
def get_identity(size: int) -> Real:
    """Return a read-only identity matrix. It is cached, since `np.eye` takes longer than a small solve."""
    matrix = np.eye(size)
    matrix.flags.writeable = False
    return matrix


@cache
def get_smallest_float(dtype: np.dtype[Any]) -> float:
    """Return the smallest positive normal number at the precision of `dtype`."""
    return float(np.finfo(np.result_type(dtype, 1.0)).tiny)


def compute_inner_products(left: Complex, right: Complex) -> Complex:
    """Compute leftᴴ right: [..., N, A], [..., N, B] → [..., A, B]. Twice as fast as `@` for a few long columns."""
    products: Complex = np.vecdot(left.mT[..., :, None, :], right.mT[..., None, :, :])
    return products


def compute_power(values: Complex) -> Real:
    """Compute |x|² elementwise."""
    squared: Real = values.real**2 + values.imag**2
    return squared


def compute_energy(matrices: Complex) -> Real:
    """Compute the squared Frobenius norm: [..., A, B] → [...]."""
    entries = matrices.reshape(*matrices.shape[:-2], -1)
    squared: Real = np.vecdot(entries, entries).real
    return squared


def normalize_columns(vectors: Complex) -> Complex:
    """Scale the columns of `vectors` [..., N, M] to unit norm. Zero columns remain zero."""
    norms = np.sqrt(np.vecdot(vectors.mT, vectors.mT).real)[..., None, :]
    scaled: Complex = vectors * (1 / np.maximum(norms, get_smallest_float(norms.dtype)))
    return scaled


def fill_geometric(values: Complex, ratio: Complex) -> None:
    """Set values[k] = values[0] · ratioᵏ by repeated doubling, which is many times faster than exponentials."""
    filled_count = 1
    while filled_count < len(values):
        block = values[filled_count : 2 * filled_count]
        np.multiply(values[: len(block)], ratio.astype(values.dtype, copy=False), out=block)
        ratio = ratio * ratio
        filled_count *= 2


def steering_vectors(directions: Real, antennas: int, dtype: DTypeLike = np.complex128) -> Complex:
    """Compute a(u)ₙ = exp(−jπ n u) / √N for a half-wavelength linear array: [..., M] → [..., N, M].

    A direction u is the cosine of the angle from the array's axis. The response has period 2 in u.
    """
    values = np.empty((antennas, directions.size), dtype=dtype)
    values[0] = antennas**-0.5
    fill_geometric(values, np.exp(-1j * np.pi * directions.astype(np.float64).ravel()))
    return values.T.copy().reshape(*directions.shape, antennas).mT


def compute_planar_steering(directions: Real, shape: tuple[int, ...], dtype: DTypeLike = np.complex128) -> Complex:
    """Compute a(u₁) ⊗ … ⊗ a(u_D) for an array of `shape` antennas: [..., M, D] → [..., N, M]."""
    product = steering_vectors(directions[..., 0], shape[0], dtype).mT
    for axis, antennas in enumerate(shape[1:], start=1):
        product = product[..., :, None] * steering_vectors(directions[..., axis], antennas, dtype).mT[..., None, :]
    return product.reshape(*directions.shape[:-1], -1).mT


def estimate_direction(beams: Complex) -> Real:
    """Estimate each column's direction u in [−1, 1] from its mean phase step: [..., N, M] → [..., M]."""
    step = np.sum(beams[..., :-1, :] * beams[..., 1:, :].conj(), axis=-2)
    directions: Real = np.angle(step) / np.pi
    return directions


def phases_of(vectors: Complex) -> Complex:
    """Compute exp(j arg x) / √N: the unit-norm, constant-modulus columns nearest to `vectors` [..., N, M]."""
    # Adding the smallest float defines the phase of a zero entry, and changes no other entry.
    phases: Complex = vectors + get_smallest_float(vectors.dtype)
    phases *= vectors.shape[-2] ** -0.5 / np.abs(phases)
    return phases


def quantize_phases(columns: Complex, bits: int) -> Complex:
    """Round the phases of `columns` [..., N, M] to multiples of 2π / 2^bits. `bits` = 0 disables quantization."""
    if not bits:
        return columns
    step = 2 * np.pi / 2**bits
    return phases_of(np.exp(1j * step * np.round(np.angle(columns) / step)))


def quantize_beams(beams: AnyBeams, bits: int) -> AnyBeams:
    """Quantize the precoders and combiners for phase shifters of `bits` bits. `bits` = 0 disables quantization."""
    return (
        beams._replace(precoders=quantize_phases(beams[0], bits), combiners=quantize_phases(beams[1], bits))
        if bits
        else beams
    )


def stack_subcarriers(channels: Complex) -> Complex:
    """Reshape [n, (K,) N_R, N_T] to [n, K N_R, N_T], whose HᴴH is the covariance summed over the subcarriers."""
    return channels.reshape(len(channels), -1, channels.shape[-1])


def ensure_subcarrier_axis(channels: Complex) -> Complex:
    """Reshape [n, (K,) N_R, N_T] to [n, K, N_R, N_T], with K = 1 for narrowband channels."""
    return channels.reshape(len(channels), -1, *channels.shape[-2:])


def get_center_subcarrier(channels: Complex) -> Complex:
    """Return the center subcarrier, for narrowband methods: [n, (K,) N_R, N_T] → [n, N_R, N_T]."""
    return channels if channels.ndim == 3 else channels[:, channels.shape[1] // 2]


def normalize_matrices(channels: Complex, dtype: DTypeLike = np.complex128) -> Complex:
    """Scale `channels` [..., N_R, N_T] to unit Frobenius norm. Zero matrices remain zero."""
    with np.errstate(over="ignore", invalid="ignore"):
        scaled: Complex = channels.astype(dtype, order="C")
        components = _flatten_to_real(scaled)
        squared_norms = np.vecdot(components, components)
    if np.count_nonzero((squared_norms > 1e-25) & (squared_norms < 1e25)) < squared_norms.size:
        # Dividing by the largest component first prevents overflow and underflow of the squares.
        original = _flatten_to_real(channels.astype(np.complex128, order="C"))
        peak = np.abs(original).max(axis=-1, keepdims=True)
        if not np.isfinite(peak).all():
            raise FedspimError("the channels hold NaN or infinity")
        components[:] = original / np.where(peak > 0, peak, 1)
        squared_norms = np.maximum(np.vecdot(components, components), 1)
    components *= squared_norms[..., None] ** -0.5
    return scaled


def _flatten_to_real(matrices: Complex) -> Real:
    *batch_shape, row_count, column_count = matrices.shape
    return matrices.reshape(*batch_shape, row_count * column_count).view(matrices.real.dtype)


def normalize_gain(channels: Complex, dtype: DTypeLike = np.complex128) -> Complex:
    """Scale `channels` [n, (K,) N_R, N_T] so that the mean of ‖H‖² over each one's subcarriers is 1."""
    if channels.ndim == 3:
        return normalize_matrices(channels, dtype)
    scaled = normalize_matrices(stack_subcarriers(channels), dtype).reshape(channels.shape)
    scaled *= channels.shape[1] ** 0.5
    return scaled


def compute_gains_db(channels: Complex) -> Real:
    """Compute the mean of ‖H‖² over the subcarriers in dB, or −∞ for zeros: [n, (K,) N_R, N_T] → [n]."""
    entries = channels.reshape(len(channels), -1)
    with np.errstate(over="ignore", invalid="ignore"):
        norms = np.sqrt(np.vecdot(entries, entries).real, dtype=float)
    if (extreme := ~((norms > 1e-12) & (norms < 1e12))).any():  # The squares may have overflowed or underflowed.
        norms[extreme] = np.vecdot(normalize_matrices(entries[extreme, None])[:, 0], entries[extreme]).real
    with np.errstate(divide="ignore"):
        decibels: Real = 20 * np.log10(norms) - 10 * math.log10(ensure_subcarrier_axis(channels).shape[1])
    return decibels


def validate_beams(arrays: tuple[Any, ...], shape: tuple[int, ...], source: str, analog: bool = True) -> AnyBeams:
    """Validate the `arrays` that the model or scheme named `source` returned for channels of `shape`.

    Beams that violate the hardware constraints would score too high. For speed, only the moduli of the first two
    channels' beams are checked.
    """
    shapes = [np.shape(array) for array in arrays]
    path_count = shapes[0][-1] if shapes and shapes[0] else 0
    expected = [(shape[0], shape[-1], path_count), (shape[0], shape[-2], path_count), (shape[0], path_count)]
    if not path_count or shapes not in (expected[:2], expected):
        raise FedspimError(f"{source} must give precoders [n, N_T, M] and combiners [n, N_R, M], and gave {shapes}")
    for columns in arrays[:2]:
        powers = compute_power(columns[:2])
        violation = np.abs(powers * columns.shape[-2] - 1).max() if analog else powers.sum(axis=-2).max() - 1
        if not violation < 1e-3:
            constraint = "unit norm and constant modulus: see phases_of" if analog else "unit norm"
            raise FedspimError(f"{source} must give beams of {constraint}")
    if len(arrays) == 2:
        return BeamPairs(*arrays)
    if not (arrays[2].min() >= 0 and np.abs(arrays[2].sum(axis=-1) - 1).max() < 1e-5):
        raise FedspimError(f"{source} must give probabilities that add up to 1")
    return Beams(*arrays)


def design_in_batches[BeamsT: AnyBeams](
    design: Callable[..., BeamsT],
    channels: Complex,
    matrices_per_batch: int,
    dtype: DTypeLike = np.complex128,
    *extra_inputs: NDArray[Any],
) -> BeamsT:
    """Call `design` on batches of `channels` [n, (K,) N_R, N_T], at unit gain, and of `extra_inputs` [n, ...]."""

    def design_batch(batch: slice) -> BeamsT:
        return design(normalize_gain(channels[batch], dtype), *(array[batch] for array in extra_inputs))

    batches = list(iter_batches(len(channels), matrices_per_batch // ensure_subcarrier_axis(channels).shape[1]))
    if len(batches) == 1:
        return design_batch(batches[0])
    results = map_in_threads(design_batch, batches)
    first_result = next(results)
    # The output is preallocated: concatenating the results would double the memory, and take much of the time.
    beams = map_beam_arrays(lambda array: np.empty_like(array, shape=(len(channels), *array.shape[1:])), first_result)
    for batch, result in zip(batches, itertools.chain([first_result], results), strict=True):
        for output, array in zip(beams, result, strict=True):
            output[batch] = array
    return beams
