"""Synthetic tables of RSRP, and the settings that train on them in a fraction of a second."""

from functools import cache

import numpy as np

from fedspim import api
from fedspim.config.presets import get_preset_values
from fedspim.config.resolution import UnresolvedConfig
from fedspim.tasks.rsrp.network import compute_ranking_loss

PRESETS = ("prediction", "tracking")
CODEBOOK_SIZE = 16
MEASURED_BEAMS = 4
PASS_COUNT = 10  # Passes 4 and 9 are held out.
SLOT_COUNT = 12
TINY = {"users": 2, "measured_beams": MEASURED_BEAMS, "hidden_units": 8, "rounds": 3, "batch_size": 24}
SIMULATED = {"codebook_size": CODEBOOK_SIZE, "channels_per_user": 40}


def create_tiny_settings(preset, **overrides):
    return UnresolvedConfig(TINY | SIMULATED | overrides, preset=get_preset_values(preset)).resolve_settings()


def create_tiny_options(preset, **overrides):
    return [f"--preset={preset}", *(f"--set={key}={value}" for key, value in (TINY | overrides).items())]


def create_sweeps(peaks, codebook_size=CODEBOOK_SIZE, rng=None):
    """Return RSRP [..., B] in dB of a main lobe at each of `peaks` [...], with noise if there is an `rng`."""
    offsets = (np.arange(codebook_size) - np.asarray(peaks)[..., None]) / (codebook_size / 10)
    sweeps_db = 10 * np.log10(1 + 20 * np.exp(-0.5 * offsets**2) + 1 / (1 + offsets**2)) - 90
    return (sweeps_db + (rng.normal(0, 0.05, sweeps_db.shape) if rng else 0)).astype(np.float32)


def create_passes(pass_count=PASS_COUNT, slot_count=SLOT_COUNT, codebook_size=CODEBOOK_SIZE, seed=0):
    """Return RSRP [passes, slots, B] of users who cross most of the codebook, in alternating directions."""
    rng = np.random.default_rng(seed)
    peaks = np.linspace(rng.uniform(0, 0.2, pass_count), rng.uniform(0.8, 1, pass_count), slot_count, axis=1)
    peaks[1::2] = 1 - peaks[1::2]
    return create_sweeps(peaks * (codebook_size - 1), codebook_size, rng)


def flatten_passes(passes):
    """Return the rows [n, B] of `passes`, and their sequence labels [n]."""
    return np.concatenate(passes), np.repeat(np.arange(len(passes)), [len(rows) for rows in passes])


def save_passes(path, passes):
    """Write a .npz or .csv table that states its unit and its sequences, and return `path`."""
    rows, labels = flatten_passes(passes)
    if path.suffix == ".npz":
        np.savez(path, rsrp_db=rows, sequence=labels)
    else:
        write_table(path, {"sequence": labels} | {f"rsrp_db_{beam}": column for beam, column in enumerate(rows.T)})
    return path


def write_table(path, columns):
    """Write `columns`, by name, as a CSV file that preserves single-precision values, and return `path`."""
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [columns, *rows]))
    return path


def train_on_passes(preset, passes=None, **overrides):
    rows, labels = flatten_passes(create_passes() if passes is None else passes)
    return api.train(rows, sequences=labels, preset=preset, **TINY | overrides)


@cache
def train_cached(preset):
    """Return a training that has converged on 30 passes. Callers must not change it."""
    return train_on_passes(preset, create_passes(30), rounds={"prediction": 80, "tracking": 15}[preset], batch_size=66)


def compute_shuffled_loss(scores, sweeps_db, gap_weight):
    """Return `compute_ranking_loss` with the labels `sweeps_db` permuted among the rows, always in the same way."""
    return compute_ranking_loss(scores, np.random.default_rng(0).permutation(sweeps_db), gap_weight)


def replay_tracker(model, sweeps_db):
    """Return the selected beams and the ranking of each slot, from `api.BeamTracker` on full sweeps [slots, B]."""
    tracker = api.BeamTracker(model)
    selections = []
    rankings = []
    for sweep_db in sweeps_db:
        selections.append(tracker.select_beams())
        rankings.append(tracker.update(sweep_db[selections[-1]]))
    return selections, np.array(rankings)
