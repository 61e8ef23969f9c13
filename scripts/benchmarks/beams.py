"""The speed of beam design by a trained model and by the FFT rule, on one thread."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from fedspim import api
from fedspim.beamforming.adaptive import design_adaptive_fft
from fedspim.beamforming.rules import apply_fft_rule
from fedspim.learning.network import Network
from fedspim.radio.arrays import Complex, compute_power

from .tools import ARRAY_SIZES, generate_channels, iter_external_channels, measure_time, print_header, print_row

_MAX_MATRIX_ENTRIES = 2**23


def report() -> None:
    """Print the microseconds per channel of each design, for several array sizes and channel counts."""
    print("Microseconds a channel. The FFT rule is ours, which shares one long FFT among the rows.")
    print("The plain FFT is only the first step of the rule as usually written: 8 N_T bins for every row.\n")
    print_header("Channels", "M", "Count", "Model", "FFT rule", "Ratio", "Plain FFT", "Adaptive model", "Adaptive rule")
    for tx_antennas, rx_antennas, paths in ARRAY_SIZES:
        count = min(_MAX_MATRIX_ENTRIES // (tx_antennas * rx_antennas), 10_000)
        channels = generate_channels(count, tx_antennas, rx_antennas, paths)
        _print_timings(f"{rx_antennas} × {tx_antennas}", channels, paths)
    for count in (1, 100_000):
        _print_timings("9 × 128", generate_channels(count), 2)
    for name, channels in iter_external_channels():
        _print_timings(name, channels, 2)


@cache
def _train_model(paths: int) -> Network:
    return api.train(paths=paths, trials=2, round_trials=2).model


def _run_plain_fft(channels: Complex) -> None:
    for batch in np.array_split(channels, max(1, channels.size // 2**14)):
        compute_power(np.fft.fft(batch, 8 * channels.shape[-1])).sum(axis=1).argmax(axis=1)


def _print_timings(name: str, channels: Complex, paths: int) -> None:
    designs: list[Callable[[], object]] = [
        partial(api.design, channels, _train_model(paths), spim="uniform"),
        partial(apply_fft_rule, channels, paths),
        partial(_run_plain_fft, channels),
        partial(api.design, channels, _train_model(paths)),
        partial(design_adaptive_fft, channels, api.DesignSettings(paths=paths)),
    ]
    count = len(channels)
    repeats = 200 if count == 1 else 5 if count <= 10_000 else 2
    microseconds = [1000 * measure_time(design, count, repeats)[0] for design in designs]
    cells = [f"{duration:.1f}" for duration in microseconds]
    print_row(name, paths, f"{count:,}", *cells[:2], f"{microseconds[1] / microseconds[0]:.2f}", *cells[2:])
