"""Slow tests of files: training and scoring on noisy estimates, and the expansion of HDF5 links."""

import tracemalloc

import h5py
import numpy as np
import pytest

from fedspim import api
from support import ROOT, assert_refused, run_fedspim


def test_uncalibrated_array_is_learned_from_noisy_file():
    channels = api.simulate(100, "uncalibrated").reshape(-1, 9, 128)
    estimates = api.noisy_estimates(channels, -10)
    run = api.train(estimates, truth=channels, preset="uncalibrated", rounds=30, trials=2, round_trials=2)
    assert run.summary.held_out_quality > 0.93


def test_score_command_needs_truth_for_estimates(tmp_path):
    truth = api.simulate(40, users=4).reshape(160, 9, 128)
    np.savez(tmp_path / "h.npz", estimate=api.noisy_estimates(truth, -10), true=truth)
    command = ["score", ROOT / "tests/data/run_format_1", "--data", tmp_path / "h.npz", "--variable=estimate"]
    assert_refused(run_fedspim(*command), "noisy estimates", "--truth")
    rows = run_fedspim(*command, "--truth-variable=true").stdout.splitlines()
    model_rate, mo_rate = (float(row.split()[-8]) for row in rows if "the model " in row or "MO on the estimate" in row)
    assert (model_rate, mo_rate) == pytest.approx((6.3, 4.0), abs=0.25)


def test_repeated_hdf5_links_do_not_expand_exponentially(tmp_path):
    path = tmp_path / "h.h5"
    with h5py.File(path, "w") as file:
        child = file.create_dataset("H", data=np.ones((20, 4, 32), complex))
        for level in range(8):
            child = file.create_dataset(f"cell{level}", data=[child.ref] * 1000, dtype=h5py.ref_dtype)
    tracemalloc.start()
    try:
        with pytest.raises(api.FedspimError, match="repeated links") as error:
            api.read_channels(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**25
    assert str(error.value).count(str(path)) == 1
