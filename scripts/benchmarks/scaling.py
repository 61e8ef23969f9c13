"""Time and memory of commands and API calls, and their growth with the input and the user count. Needs Linux."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from scipy.io import savemat

from fedspim import api

from .sites import MUNICH_SQUARE
from .tools import (
    AXES_BY_DATA_FILE,
    DATA_DIRECTORY,
    EXAMPLES_DIRECTORY,
    generate_channels,
    measure_time,
    print_header,
    print_row,
)

_EXECUTABLE = Path(sys.executable).with_name("fedspim")
# benchmark.sh limits the threads to one. A user's environment has no limit, and lets Python cache its bytecode.
_USER_ENVIRONMENT = {
    key: value for key, value in os.environ.items() if key not in ("OMP_NUM_THREADS", "PYTHONDONTWRITEBYTECODE")
}
_MAX_SAMPLING_INTERVAL_SECONDS = 0.5
_CHANNEL_COUNT = 2000
_PATH_COUNT = 12
_SEED = 2027  # Nothing was tuned on channels of this seed.
_FIRST_ROUND = 5
_LAST_ROUND = 50
_COMMANDS = [
    "run --out default",
    "run --preset lean",
    "run --preset uncalibrated",
    "run --users 16",
    "run --users 2 --set tx_antennas=1024",
    "run --rounds 200",
    "run --set channels_per_user=2000",
    "centralized --out central",
    "report default central",
    "log default",
    "--help",
    "design 1.npy --out beams.npz",
    *(f"design {n}.npy --out beams.npz{option}" for option in ("", " --model default") for n in (10_000, 100_000)),
    "design 100000.npy --out beams.mat --uniform",
    "ber default",
    "run --set pilot_length=16 --set channel_model=clustered --set path_loss=true",
    "run --set tx_rows=8 --set rx_rows=3",
    "run --set subcarriers=8",
    "run --preset probing",
    "run --preset paper --seed 1",
    "reproduce",
]
# Templates and their usual sizes. An input file's name contains its size.
_GROWTH_COMMANDS = {
    "design {}.npy": _CHANNEL_COUNT,
    "design {}.npy --model run": _CHANNEL_COUNT,
    "design {}.npy --uniform --users 4": _CHANNEL_COUNT,
    "design {}.npy --scheme omp": _CHANNEL_COUNT,
    "design {}.npy --set bits_per_use=3": _CHANNEL_COUNT,
    "design {}.mat --axes rx,tx,n": _CHANNEL_COUNT,
    "design paths{}.csv": _CHANNEL_COUNT,
    "design paths{}.npz --set tx_rows=8 --set rx_rows=3": _CHANNEL_COUNT,
    "design paths200.npz --set subcarriers={}": 16,
    "design paths2000.npz --set tx_antennas={}": 128,
    "design powers{}.csv --unit linear --model probing": 10 * _CHANNEL_COUNT,
    "run --rounds {}": 50,
    "run --users {} --set tx_antennas=256": 4,
    "run --set tx_antennas={}": 64,
    "run --set channels_per_user={}": 200,
    "run --set trials={}": 1000,
    "run --set subcarriers={} --set trials=200": 2,
    "run --data {}.npy": _CHANNEL_COUNT,
    "run --data noisy{0}.npy --truth {0}.npy": _CHANNEL_COUNT,
    "run --preset probing,thrifty --data paths{}.npz": _CHANNEL_COUNT,
    "run --set algorithm=topk --rounds {}": 20,
    "run --plugin own_model.py --set model=example --rounds {}": 20,
    "centralized --data {}.npy": _CHANNEL_COUNT,
    "score run --data {}.npy": _CHANNEL_COUNT,
    "score run --set trials={}": 1000,
    "ber run --snr 10,30 --set trials={}": 200,
    "sweep --preset quick --vary dropout=0,0.5 --seeds {}": 2,
    "report long{}": 100,
    "log long{}": 100,
}
_GROWTH_CALLS = {
    "api.read_channels('{}.mat', axes='rx,tx,n')": _CHANNEL_COUNT,
    "api.read_channels('paths{}.csv')": _CHANNEL_COUNT,
    "api.read_channels('paths200.npz', subcarriers={})": 16,
    "api.simulate({}, channel_model='clustered', path_loss=True)": 250,
    "api.simulate({}, channel_model='umi')": 250,
    "api.noisy_estimates(H{}, pilot_length=16)": _CHANNEL_COUNT,
    "api.design(H{})": _CHANNEL_COUNT,
    "api.design(H{}, model)": _CHANNEL_COUNT,
    "api.design(H{}, scheme='pe_altmin')": _CHANNEL_COUNT,
    "api.fft_rule(H{})": _CHANNEL_COUNT,
    "api.one_beam(H{})": _CHANNEL_COUNT,
    "api.spectral_efficiency(H{}, beams, together=True, pilot_length=16)": _CHANNEL_COUNT,
    "api.baseband(H{}, beams)": _CHANNEL_COUNT,
    "api.error_rates(H{}, beams, qam=16)": _CHANNEL_COUNT,
    "api.train(H{}.reshape(-1, 9, 128))": _CHANNEL_COUNT,
}
# Prints the duration of one call in seconds, and the bytes by which the call raised the peak memory of the process.
_CALL_SCRIPT = """
import re, sys, time
import numpy as np
from fedspim import api
call = sys.argv[1]
namespace = {"api": api}
for count in re.findall(r"H(\\d+)", call):
    namespace[f"H{count}"] = channels = np.load(f"{count}.npy").reshape(-1, 4, 9, 128)
if re.search(r"model\\)|train|umi", call):
    namespace["model"] = api.load_model("run")
if "beams" in call:
    namespace["beams"] = api.fft_rule(channels, spim="uniform")
def read_memory(key):
    return int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
open("/proc/self/clear_refs", "w").write("5")
initial_memory = read_memory("VmRSS")
start_time = time.perf_counter()
eval(call, namespace)
print(time.perf_counter() - start_time, read_memory("VmHWM") - initial_memory)
"""
# Trials, N_T, N_R and M
_SCORING_CASES = [(1000, 128, 9, 2), (10_000, 128, 9, 2), (1000, 16, 4, 1), (1000, 128, 9, 4), (500, 1024, 16, 4)]


def report_commands() -> None:
    """Print the duration of each command from start to exit, and the peak memory of all its processes."""
    print("Resident memory counts a shared page once for every process, and proportional memory once in all.\n")
    print_header("`fedspim …`", "Seconds", "Resident, GB", "Proportional, GB")
    commands = list(_COMMANDS)
    with tempfile.TemporaryDirectory() as directory:
        for count in (1, 10_000, 100_000):
            np.save(Path(directory, f"{count}.npy"), generate_channels(count).astype(np.complex64))
        for name, axes in AXES_BY_DATA_FILE.items():
            if (DATA_DIRECTORY / name).exists():
                Path(directory, name).symlink_to(DATA_DIRECTORY / name)
                data = f"{name} --axes {axes}" if axes else name
                commands += [f"run --data {data}", f"design {data} --out beams.npz"]
        if MUNICH_SQUARE.exists():
            name = MUNICH_SQUARE.name
            Path(directory, name).symlink_to(MUNICH_SQUARE)
            commands += [f"run --preset {preset} --data {name}" for preset in ("probing", "probing,thrifty")]
            commands.append(f"design {name} --set subcarriers=64 --set tx_rows=8 --out beams.npz")
        for command in commands:
            seconds, *peak_bytes = _measure_command(command, directory)
            print_row(f"`{command}`", f"{seconds:.2f}", *(f"{size / 1e9:.2f}" for size in peak_bytes))


def report_growth() -> None:
    """Print the time and memory of every feature at a usual size and at ten times that size."""
    with tempfile.TemporaryDirectory() as directory:
        _write_growth_inputs(Path(directory))
        print("A command's memory is the proportional one of all its processes. A call's is what it adds.\n")
        _print_growth_table("`fedspim …`", _GROWTH_COMMANDS, _measure_command, directory)
        print()
        _print_growth_table("Python", _GROWTH_CALLS, _measure_call, directory)


def report_user_counts() -> None:
    """Print the CPU time and memory of the base station against the number of client processes."""
    print(
        f"The base station's process alone, over rounds {_FIRST_ROUND} to {_LAST_ROUND}, and then over its summary.\n"
    )
    print_header(
        "Users", "CPU a round, ms", "Summary's CPU, s", "CPU up to then, s", "Peak memory, MB", "A whole round, s"
    )
    for users in (8, 32, 64):
        print_row(users, *_measure_base_station(users))


def report_scoring() -> None:
    """Print the time to compute the multi-user spectral efficiency of 8 users at one SNR, on one thread."""
    print_header("Channels", "M", "Trials", "Seconds")
    for trials, tx_antennas, rx_antennas, paths in _SCORING_CASES:
        channels = api.simulate(trials, tx_antennas=tx_antennas, rx_antennas=rx_antennas, paths=paths)
        score = partial(api.spectral_efficiency, channels, api.design(channels, paths=paths), together=True)
        milliseconds, _ = measure_time(score, 1, repeats=3)
        print_row(f"{rx_antennas} × {tx_antennas}", paths, f"{trials:,}", f"{milliseconds / 1000:.2f}")


def _print_growth_table(
    title: str, sizes: dict[str, int], measure: Callable[[str, str], tuple[float, ...]], directory: str
) -> None:
    """`measure` returns the seconds first and the bytes last."""
    print_header(title, "n", "Seconds", "At 10 n", "Multiple", "MB", "At 10 n")
    for template, size in sizes.items():
        output_option = " --out beams.npz" if template.startswith("design") else ""
        small, large = (measure(template.format(n) + output_option, directory) for n in (size, 10 * size))
        times = f"{small[0]:.2f}", f"{large[0]:.2f}", f"{large[0] / small[0]:.1f}"
        megabytes = f"{small[-1] / 1e6:,.0f}", f"{large[-1] / 1e6:,.0f}"
        print_row(f"`{template.format('{n}')}`", f"{size:,}", *times, *megabytes)


def _measure_command(command: str, directory: str) -> tuple[float, int, int]:
    """Return the seconds of `fedspim COMMAND`, and the peak resident and proportional bytes of its process tree."""
    resident_bytes = proportional_bytes = 0
    start_time = time.perf_counter()
    arguments = [str(_EXECUTABLE), *command.split()]
    process = subprocess.Popen(arguments, cwd=directory, env=_USER_ENVIRONMENT, stdout=subprocess.DEVNULL)
    # Joining this thread returns as soon as the process exits, whereas `wait(timeout)` polls.
    waiter = threading.Thread(target=process.wait)
    waiter.start()
    while waiter.is_alive():
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(process.pid)
            samples = [member.memory_full_info() for member in (parent, *parent.children(recursive=True))]
            resident_bytes = max(resident_bytes, sum(sample.rss for sample in samples))
            proportional_bytes = max(proportional_bytes, sum(sample.pss for sample in samples))
        # Sampling takes CPU time from the command, so its interval grows with the elapsed time.
        waiter.join(min(0.01 + (time.perf_counter() - start_time) / 5, _MAX_SAMPLING_INTERVAL_SECONDS))
    if process.returncode:
        sys.exit(f"`fedspim {command}` failed with exit status {process.returncode}")
    return time.perf_counter() - start_time, resident_bytes, proportional_bytes


def _measure_call(call: str, directory: str) -> tuple[float, ...]:
    output = subprocess.check_output([sys.executable, "-c", _CALL_SCRIPT, call], cwd=directory, env=_USER_ENVIRONMENT)
    return tuple(map(float, output.split()))


def _measure_base_station(users: int) -> list[str]:
    arguments = [_EXECUTABLE, "run", f"--users={users}", f"--rounds={_LAST_ROUND}", "--set=upload_search=false"]
    timestamps = []
    with (
        tempfile.TemporaryDirectory() as directory,
        psutil.Popen(arguments, cwd=directory, stdout=subprocess.PIPE, text=True) as process,
    ):
        for line in process.stdout:
            if line.lstrip().startswith((f"{_FIRST_ROUND}/", f"{_LAST_ROUND}/", "Summary")):
                timestamps.append((sum(process.cpu_times()[:2]), time.perf_counter()))
                status = Path(f"/proc/{process.pid}/status").read_text()
    # The kernel records the peak, which sampling could miss.
    peak_bytes = 1024 * int(status.partition("VmHWM:")[2].split()[0])
    (first_cpu, first_time), (last_cpu, last_time), (summary_cpu, _) = timestamps
    round_count = _LAST_ROUND - _FIRST_ROUND
    return [
        f"{1000 * (last_cpu - first_cpu) / round_count:.0f}",
        f"{summary_cpu - last_cpu:.1f}",
        f"{summary_cpu:.1f}",
        f"{peak_bytes / 1e6:.0f}",
        f"{(last_time - first_time) / round_count:.2f}",
    ]


def _write_growth_inputs(directory: Path) -> None:
    rng = np.random.default_rng(_SEED)
    (directory / "own_model.py").symlink_to(EXAMPLES_DIRECTORY / "own_model.py")
    api.train(out=directory / "run")
    api.train(preset="probing,thrifty", trials=20, out=directory / "probing")
    _write_path_files(directory, 200, rng)
    for factor in (1, 10):
        count = factor * _CHANNEL_COUNT
        channels = api.read_channels(_write_path_files(directory, count, rng)).astype(np.complex64)
        np.save(directory / f"{count}.npy", channels)
        np.save(directory / f"noisy{count}.npy", api.noisy_estimates(channels, 0))
        savemat(directory / f"{count}.mat", {"H": channels.transpose(1, 2, 0)})
        np.savetxt(directory / f"powers{10 * count}.csv", 9 + rng.gamma(0.5, 100, (10 * count, 16)), "%.6g", ",")
        api.train(preset="quick", rounds=100 * factor, batch_size=8, out=directory / f"long{100 * factor}")


def _write_path_files(directory: Path, count: int, rng: np.random.Generator) -> Path:
    """Write random paths, each up to 6 dB below the previous one, as CSV and NPZ. Return the NPZ file."""
    shape = count, _PATH_COUNT
    columns: dict[str, Any] = {
        "power_db": -rng.uniform(60, 90, (count, 1)) - rng.uniform(0, 6, shape).cumsum(axis=1),
        "phase_deg": rng.uniform(-180, 180, shape),
        "delay_ns": rng.exponential(50, shape),
    }
    for end in ("aod", "aoa"):
        columns |= {f"{end}_azimuth_deg": rng.uniform(-60, 60, shape), f"{end}_zenith_deg": rng.uniform(70, 110, shape)}
    table = np.column_stack([np.arange(count).repeat(_PATH_COUNT), *(column.ravel() for column in columns.values())])
    path = directory / f"paths{count}.npz"
    np.savetxt(path.with_suffix(".csv"), table, "%.7g", ",", header=",".join(["channel", *columns]), comments="")
    np.savez(path, **columns)
    return path
