"""Inputs, timing and table output for all benchmarks."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from fedspim import api
from fedspim.radio.arrays import Complex

ARRAY_SIZES = [(16, 4, 1), (16, 4, 2), (128, 9, 2), (256, 8, 3), (1024, 16, 4)]  # N_T, N_R and M
# Public data sets, which are used if they are present beside the clone. docs/results.md names their sources.
DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared/data"
AXES_BY_DATA_FILE = {"munich_28ghz_paths.npz": None, "factory_60ghz_paths.csv": None, "cdl_a_16x64.mat": "rx,tx,n"}
EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


def generate_channels(
    count: int, tx_antennas: int = 128, rx_antennas: int = 9, paths: int = 2, preset: str | None = None
) -> Complex:
    """Return simulated channels [count, N_R, N_T], from the sectors of up to 8 users."""
    users = min(8, tx_antennas // paths)
    trials = api.simulate(
        math.ceil(count / users), preset, users=users, tx_antennas=tx_antennas, rx_antennas=rx_antennas, paths=paths
    )
    return trials.reshape(-1, rx_antennas, tx_antennas)[:count]


def iter_external_channels() -> Iterator[tuple[str, Complex]]:
    """Yield the file name and the channels [n, N_R, N_T] of each public data set that is present."""
    for name, axes in AXES_BY_DATA_FILE.items():
        if (DATA_DIRECTORY / name).exists():
            yield name, api.read_channels(DATA_DIRECTORY / name, axes=axes)


def measure_time[T](function: Callable[[], T], item_count: int, repeats: int = 5) -> tuple[float, T]:
    """Return the shortest time of `repeats` calls in milliseconds per item, and the result of that call."""

    def measure_call() -> tuple[float, T]:
        start_time = time.perf_counter()
        result = function()
        return 1000 * (time.perf_counter() - start_time) / item_count, result

    return min((measure_call() for _ in range(repeats)), key=lambda timing: timing[0])


def print_header(*titles: str) -> None:
    """Print the header of a Markdown table."""
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table immediately."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
