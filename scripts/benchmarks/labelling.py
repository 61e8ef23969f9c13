"""The speed of MO labelling by the batched optimizer, against pymanopt and a batched SVD, on one thread."""

from functools import partial

import numpy as np

from fedspim import api
from fedspim.beamforming.mo.batched import optimize_batched
from fedspim.beamforming.mo.design import design_beams
from fedspim.beamforming.mo.problem import Optimizer, compute_residual
from fedspim.beamforming.mo.reference import optimize_pymanopt
from fedspim.radio.arrays import Complex, Real, hermitian, normalize_matrices
from fedspim.radio.channel import add_noise

from .alternating import design_alternating_beams
from .tools import ARRAY_SIZES, generate_channels, iter_external_channels, measure_time, print_header, print_row

_CHANNEL_COUNT = 400
_PEER_CHANNEL_COUNT = 10


def report() -> None:
    """Print the time and the residual of the complete labeller, and then of its optimizer only."""
    print("Against the alternating pymanopt loop from a random start, and an SVD. Times are ms a channel.")
    print("The residual is the median of the paper's precoder objective.\n")
    print_header("Channels", "M", "fedspim", "Peer", "Peer ÷ fedspim", "fedspim ÷ SVD", "Residual", "Peer's")
    for tx_antennas, rx_antennas, paths in ARRAY_SIZES:
        channels = generate_channels(_CHANNEL_COUNT, tx_antennas, rx_antennas, paths)
        _compare_labellers(f"{rx_antennas} × {tx_antennas}", channels, paths)
    _compare_labellers("9 × 128, a single one", generate_channels(1), 2)
    _compare_labellers("9 × 128, uncalibrated", generate_channels(_CHANNEL_COUNT, preset="uncalibrated"), 2)
    for name, channels in iter_external_channels():
        _compare_labellers(name, normalize_matrices(channels[:_CHANNEL_COUNT]), 2)

    print("\nChannels with noise at 20 dB: the same start, objective and tolerance.")
    print("The residual is the mean share of the signal subspace that the precoders do not span.\n")
    print_header("Channels", "M", "Ours", "pymanopt", "Ratio", "Residual at the start", "Our residual", "pymanopt's")
    for size in ARRAY_SIZES:
        _compare_optimizers(*size)


def _compare_labellers(name: str, channels: Complex, paths: int) -> None:
    subset = channels[:_PEER_CHANNEL_COUNT]
    rng = np.random.default_rng(1)
    fedspim_ms, beams = measure_time(lambda: api.design(channels, paths=paths, spim="uniform"), len(channels))
    svd_ms, svd = measure_time(lambda: np.linalg.svd(channels, full_matrices=False), len(channels))
    peer_ms, peer_beams = measure_time(
        lambda: [design_alternating_beams(channel, paths, rng) for channel in subset], len(subset), repeats=2
    )
    targets = hermitian(svd.Vh[: len(subset), :1])
    peer_precoders = np.stack([result.precoders for result in peer_beams])
    residuals = [compute_residual(targets, precoders) for precoders in (beams.precoders[: len(subset)], peer_precoders)]
    times = f"{fedspim_ms:.3f}", f"{peer_ms:.1f}", f"{peer_ms / fedspim_ms:,.0f}", f"{fedspim_ms / svd_ms:.2f}"
    print_row(name, paths, *times, *(f"{np.median(values):.0e}" for values in residuals))


def _compare_optimizers(tx_antennas: int, rx_antennas: int, paths: int) -> None:
    channels = add_noise(generate_channels(200, tx_antennas, rx_antennas, paths), 20, np.random.default_rng(1))
    batched_ms, initial_residual, batched_residual = _measure_optimizer(channels, paths, optimize_batched)
    pymanopt_ms, _, pymanopt_residual = _measure_optimizer(channels, paths, optimize_pymanopt)
    times = f"{batched_ms:.2f}", f"{pymanopt_ms:.2f}", f"{pymanopt_ms / batched_ms:.1f}"
    residuals = (f"{value:.3e}" for value in (initial_residual, batched_residual, pymanopt_residual))
    print_row(f"{rx_antennas} × {tx_antennas}", paths, *times, *residuals)


def _measure_optimizer(channels: Complex, paths: int, optimizer: Optimizer) -> tuple[float, float, float]:
    """Return the milliseconds per channel, and the precoders' mean residual before and after optimization."""
    initial_residuals = []
    final_residuals = []

    def optimize_and_record(targets: Complex, initial_beams: Complex, ridges: Real) -> Complex:
        beams = optimizer(targets, initial_beams, ridges)
        initial_residuals.append(compute_residual(targets, initial_beams))
        final_residuals.append(compute_residual(targets, beams))
        return beams

    milliseconds, _ = measure_time(partial(design_beams, channels, paths, optimize_and_record), len(channels), 1)
    return milliseconds, np.concatenate(initial_residuals).mean(), np.concatenate(final_residuals).mean()
