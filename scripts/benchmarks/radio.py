"""The speed of building channels from paths and of counting errors, and the cost of subcarriers, on one thread."""

import importlib
import importlib.util
import tempfile
import tracemalloc
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np

from fedspim import api
from fedspim.radio.arrays import Complex, Real

from .tools import measure_time, print_header, print_row

_BANDWIDTH_HZ = 400e6
_CARRIER_HZ = 28e9
_NO_SQUINT_CARRIER_HZ = 1e15  # DeepMIMO has no beam squint, and this carrier makes fedspim's negligible.
_CHECKED_CHANNEL_COUNT = 20
# Positions, paths, the (rows, columns) of the user's array and of the base station's, and subcarriers
_CASES = [
    (10_000, 10, (1, 9), (1, 128), 1),
    (10_000, 10, (3, 3), (8, 16), 1),
    (20_000, 25, (1, 4), (4, 8), 1),
    (300, 10, (3, 3), (8, 16), 64),
    (300, 25, (1, 2), (1, 64), 256),
]
Shape = tuple[int, int]


def report() -> None:
    """Print the three tables: channels from paths, error counting, and subcarriers."""
    print("Microseconds a channel, from a file of paths through `api.read_channels`. The peers start from arrays.\n")
    print_header("Channels", "Paths", "Subcarriers", "fedspim", "Plain einsum", "DeepMIMO", "Faster peer ÷ fedspim")
    for case in _CASES:
        _compare_channel_builders(*case, has_squint=False)
        if case[-1] > 1:
            _compare_channel_builders(*case, has_squint=True)
    print("\nMillions of user-symbols a second through `api.error_rates`, in the paper's cell.\n")
    print_header("Beams", "Trials", "QPSK", "64-QAM")
    for trials in (10, 1000):
        channels = api.simulate(trials)
        beams_by_name = {"Uniform SPIM": api.design(channels, spim="uniform"), "One beam": api.one_beam(channels)}
        for name, beams in beams_by_name.items():
            speeds = [_measure_symbols_per_second(channels, beams, qam) for qam in (4, 64)]
            print_row(name, f"{trials:,}", *(f"{speed / 1e6:.1f}" for speed in speeds))
    print("\nThe cost of 64 subcarriers as a multiple of one's, and the memory that they take beyond their input.\n")
    print_header("Work", "One subcarrier, µs", "64, µs", "Multiple", "MB")
    _print_subcarrier_costs()


def _compare_channel_builders(
    count: int, path_count: int, rx_shape: Shape, tx_shape: Shape, subcarriers: int, has_squint: bool
) -> None:
    rng = np.random.default_rng(0)
    maxima = {"aoa_az": 180, "aod_az": 180, "aoa_el": 180, "aod_el": 180, "phase": 180, "delay": 5e-7, "power": 30}
    paths: dict[str, Any] = {name: rng.uniform(0, maximum, (count, path_count)) for name, maximum in maxima.items()}
    carrier_hz = _CARRIER_HZ if has_squint else _NO_SQUINT_CARRIER_HZ
    options: dict[str, Any] = {"subcarriers": subcarriers, "bandwidth_hz": _BANDWIDTH_HZ, "carrier_hz": carrier_hz}
    for end, (rows, columns) in (("rx", rx_shape), ("tx", tx_shape)):
        options |= {f"{end}_rows": rows, f"{end}_antennas": rows * columns}
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "paths.npz")
        np.savez(file, **paths)
        fedspim_ms, matrices = measure_time(partial(api.read_channels, file, **options), count, 3)

    # With squint, the einsum has a response per subcarrier, so it is timed on only a few channels.
    einsum_count = _CHECKED_CHANNEL_COUNT if has_squint else count
    einsum_paths = {name: values[:einsum_count] for name, values in paths.items()}
    build = partial(_build_with_einsum, einsum_paths, rx_shape, tx_shape, subcarriers, has_squint)
    einsum_ms, expected = measure_time(build, einsum_count, 3)
    actual = matrices[:_CHECKED_CHANNEL_COUNT]
    np.testing.assert_allclose(actual, expected[:_CHECKED_CHANNEL_COUNT].reshape(actual.shape), atol=0.05)
    peer_times = [einsum_ms]
    deepmimo_cell = "–"
    if importlib.util.find_spec("deepmimo") and not has_squint:
        deepmimo_ms, _ = measure_time(partial(_build_with_deepmimo, paths, rx_shape, tx_shape, subcarriers), count, 2)
        peer_times.append(deepmimo_ms)
        deepmimo_cell = f"{1000 * deepmimo_ms:,.0f}"
    arrays = " to ".join(f"{rows} × {columns}" for rows, columns in (tx_shape, rx_shape))
    band = f"{subcarriers}, with squint" if has_squint else subcarriers
    times = f"{1000 * fedspim_ms:,.0f}", f"{1000 * einsum_ms:,.0f}", deepmimo_cell
    print_row(arrays, path_count, band, *times, f"{min(peer_times) / fedspim_ms:.1f}")


def _build_with_einsum(
    paths: dict[str, Real], rx_shape: Shape, tx_shape: Shape, subcarriers: int, has_squint: bool
) -> Complex:
    """Return the channels [n, K, N_R, N_T] of `paths`, whose arrays are [n, L]."""
    offsets_hz = (np.arange(subcarriers) - (subcarriers - 1) / 2) * _BANDWIDTH_HZ / subcarriers

    def compute_responses(shape: Shape, end: str) -> Complex:
        azimuth, zenith = (np.radians(paths[f"{end}_{angle}"])[..., None] for angle in ("az", "el"))
        column, row = np.divmod(np.arange(shape[0] * shape[1]), shape[0])
        phases = np.pi * (column * np.sin(zenith) * np.sin(azimuth) - row * np.cos(zenith))
        if has_squint:
            phases = phases[..., None] * (1 + offsets_hz / _CARRIER_HZ)
        return np.asarray(np.exp(1j * phases))

    phases = np.radians(paths["phase"])[..., None] - 2 * np.pi * paths["delay"][..., None] * offsets_hz
    gains = 10 ** (paths["power"][..., None] / 20) * np.exp(1j * phases)
    subscripts = "nlk,nlrk,nltk->nkrt" if has_squint else "nlk,nlr,nlt->nkrt"
    responses = compute_responses(rx_shape, "aoa"), compute_responses(tx_shape, "aod")
    return np.asarray(np.einsum(subscripts, gains, *responses, optimize="optimal"))


def _build_with_deepmimo(paths: dict[str, Real], rx_shape: Shape, tx_shape: Shape, subcarriers: int) -> object:
    deepmimo = importlib.import_module("deepmimo")
    count, path_count = paths["power"].shape
    parameters = deepmimo.ChannelParameters()
    parameters.ue_antenna.shape = rx_shape[::-1]
    parameters.bs_antenna.shape = tx_shape[::-1]
    parameters.num_paths = path_count
    parameters.ofdm.subcarriers = 512
    parameters.ofdm.bandwidth = _BANDWIDTH_HZ
    parameters.ofdm.selected_subcarriers = np.arange(subcarriers)
    geometry = {"rx_pos": np.zeros((count, 3)), "tx_pos": np.zeros((1, 3)), "inter": np.zeros((count, path_count))}
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        dataset = deepmimo.Dataset(paths | geometry | {"scene": deepmimo.Scene(), "doppler": 0 * paths["power"]})
        return dataset.compute_channels(parameters)


def _measure_symbols_per_second(channels: Complex, beams: api.Beams, qam: int) -> float:
    count_errors = partial(api.error_rates, channels, beams, qam=qam, errors=10**9, symbols=2_000_000)
    milliseconds, rates = measure_time(count_errors, 1, 2)
    return 1000 * rates.symbols / milliseconds


def _print_subcarrier_costs() -> None:
    model = api.train(rounds=10, trials=2, round_trials=2).model
    # k is the number of subcarriers.
    channels = {k: api.simulate(400 if k == 1 else 25, subcarriers=k) for k in (1, 64)}
    beams = {k: api.design(channels[k], spim="uniform", subcarriers=k) for k in channels}
    operations: dict[str, Callable[[int], object]] = {
        "Simulating": lambda k: api.simulate(len(channels[k]), subcarriers=k).shape,
        "Adaptive SPIM by MO": lambda k: api.design(channels[k], subcarriers=k),
        "Uniform SPIM by MO": lambda k: api.design(channels[k], spim="uniform", subcarriers=k),
        "Adaptive SPIM by a model": lambda k: api.design(channels[k], model, subcarriers=k),
        "Uniform SPIM by a model": lambda k: api.design(channels[k], model, spim="uniform", subcarriers=k),
        "The FFT rule": lambda k: api.fft_rule(channels[k], spim="uniform", subcarriers=k),
        "One beam": lambda k: api.one_beam(channels[k], subcarriers=k),
        "Scoring": lambda k: api.spectral_efficiency(channels[k], beams[k], together=True),
    }
    for name, operation in operations.items():
        narrowband, wideband = (1000 * measure_time(partial(operation, k), 8 * len(channels[k]), 3)[0] for k in (1, 64))
        tracemalloc.start()
        operation(64)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        if name == "Simulating":
            peak_bytes -= channels[64].nbytes
        print_row(
            name, f"{narrowband:.0f}", f"{wideband:,.0f}", f"{wideband / narrowband:.0f}", f"{peak_bytes / 1e6:.0f}"
        )
