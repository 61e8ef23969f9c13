"""`fedspim design` on files of channels."""

import tracemalloc

import numpy as np
import pytest
from scipy.io import loadmat

from fedspim import api
from fedspim.config.groups import Settings
from fedspim.config.source import DataSource
from fedspim.data.channel_file import ChannelFile
from fedspim.radio.arrays import estimate_direction
from fedspim.radio.cell import Cell
from fedspim.radio.channel import add_noise
from fedspim.radio.efficiency import compute_recovery
from fedspim.workflows.design.command import design_file
from support import ROOT, assert_refused, run_fedspim

MODEL = ROOT / "tests/data/run_format_1"


@pytest.fixture
def simulated(tmp_path):
    channels = Cell(Settings()).draw(np.arange(1000) % 8, np.random.default_rng(0))
    np.save(tmp_path / "h.npy", channels.matrices * 1e-7)
    return channels


@pytest.mark.parametrize("options", [[], ["--labeller", "pymanopt"], ["--model", MODEL]])
def test_beams_follow_file_order(tmp_path, simulated, options):
    result = run_fedspim("design", "h.npy", "--out", "b.npz", "--uniform", *options, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    with np.load(tmp_path / "b.npz") as beams:
        assert compute_recovery(simulated.departures, beams["precoders"]).mean() > 0.9
        np.testing.assert_allclose(np.abs(beams["combiners"]), np.full((1000, 9, 2), 1 / 3))
        assert (beams["probabilities"] == 0.5).all()


def test_hybrid_precoder_cancels_interference(tmp_path, simulated):
    channels = simulated.matrices[:999].reshape(333, 3, 9, 128) * np.array([1, 1e-4, 1e-8])[:, None, None]
    channels[5, 1] = 0
    np.save(tmp_path / "h.npy", channels)
    result = run_fedspim("design", "h.npy", "--out", "b.mat", "--axes=n,n,rx,tx", "--users", 3, cwd=tmp_path)
    assert "1 of the channels are all zero" in result.stdout
    rates = design_file(DataSource(path=tmp_path / "h.npy", axes="n,n,rx,tx"), tmp_path / "b.npz", {}, users=3).rates
    assert f"{rates.mean:.2f} bit/s/Hz in the mean, and {rates.fifth_percentile:.2f} at the 5th" in result.stdout
    beams = loadmat(tmp_path / "b.mat")
    assert np.flatnonzero(beams["blocked"]).tolist() == [16]
    assert np.isfinite(beams["baseband"]).all()
    np.testing.assert_allclose(beams["probabilities"].sum(axis=1), 1)
    assert len(np.unique(beams["patterns"], axis=0)) == 8
    for group in (0, 303, 332):  # The second straddles two of the blocks that the file is read in.
        for pattern, baseband in zip(beams["patterns"], beams["baseband"][group], strict=True):
            rows = 3 * group + np.arange(3)
            hybrid = beams["precoders"][rows, :, pattern].T @ baseband
            gains = np.abs(
                np.einsum("ur,urt,tv->uv", beams["combiners"][rows, :, pattern].conj(), channels[group], hybrid)
            )
            np.testing.assert_allclose(np.linalg.norm(hybrid, axis=0), 1)
            np.testing.assert_allclose(gains / gains.diagonal()[:, None], np.eye(3), atol=1e-6)


def test_path_list_uses_configured_arrays_and_names(tmp_path):
    header = "channel,power_db,phase_deg,aod_azimuth_deg,aod_elevation_deg,aoa_azimuth_deg,aoa_elevation_deg"
    (tmp_path / "paths.csv").write_text(f"{header}\nroof,-150,45,30,0,0,0\nhall,-90,45,-30,0,0,0\n")
    sizes = ["--set=tx_antennas=16", "--set=rx_antennas=2", "--set=phase_bits=2"]
    assert run_fedspim("design", "paths.csv", "--out", "b.npz", *sizes, cwd=tmp_path).returncode == 0
    with np.load(tmp_path / "b.npz") as beams:
        assert beams["channel_names"].tolist() == ["roof", "hall"]
        assert beams["probabilities"].tolist() == [[1, 0], [1, 0]]
        np.testing.assert_allclose(estimate_direction(beams["precoders"])[:, 0], [0.5, -0.5])
        np.testing.assert_allclose((4 * beams["precoders"]) ** 4, 1)


def test_conjugate_gives_beams_for_hermitian_signal_model(tmp_path):
    vectors = api.steering_vectors(np.array([[0.3], [-0.6], [0.85]]), 32)[..., 0]  # h of y = hᴴx
    np.save(tmp_path / "h.npy", vectors)

    def compute_gains(*options):
        result = run_fedspim("design", "h.npy", "--axes", "n,tx", "--out", "b.npz", *options, cwd=tmp_path)
        assert "y = wᴴ H f x" in result.stdout
        assert ("needs --conjugate" in result.stdout) == (not options)
        return np.abs(np.vecdot(vectors, np.load(tmp_path / "b.npz")["precoders"][..., 0]))

    np.testing.assert_allclose(compute_gains("--conjugate"), 1, atol=1e-4)
    assert compute_gains().max() < 0.1


def test_memory_is_independent_of_file_size(tmp_path, simulated):
    def measure_peak_memory(repeats):
        np.savez(tmp_path / "h.npz", np.tile(simulated.matrices, (repeats, 1, 1)))
        tracemalloc.start()
        design_file(DataSource(path=tmp_path / "h.npz"), tmp_path / "b.npz", {"spim": "uniform"})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert measure_peak_memory(12) < 1.1 * measure_peak_memory(3)


def test_killed_design_leaves_no_files_and_file_is_read_once(processes, tmp_path, simulated, monkeypatch):
    np.save(
        tmp_path / "noisy.npy",
        add_noise(np.tile(simulated.matrices.astype(np.complex64), (30, 1, 1)), 10, np.random.default_rng(0)),
    )
    design = processes.start("design", "noisy.npy", "--out", "b.npz")
    design.wait_for_line("of 30,000 channels")
    design.kill_group()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["h.npy", "noisy.npy"]

    (tmp_path / ".b.npz.4242.partial").touch()  # Left by a process that was killed while writing.
    passes = []
    blocks = ChannelFile.iter_blocks
    monkeypatch.setattr(ChannelFile, "iter_blocks", lambda file: passes.append(1) or blocks(file))
    design_file(DataSource(path=tmp_path / "h.npy"), tmp_path / "b.npz", {})
    assert (len(passes), list(tmp_path.glob(".*"))) == (1, [])


def test_only_beam_files_are_overwritten(tmp_path, simulated):
    for paths in (1, 3):
        assert run_fedspim("design", "h.npy", "--out", "b.npz", "--paths", paths, cwd=tmp_path).returncode == 0
    assert np.load(tmp_path / "b.npz")["precoders"].shape == (1000, 128, 3)
    np.savez(tmp_path / "mine.npz", results=[1])
    assert_refused(run_fedspim("design", "h.npy", "--out", "mine.npz", cwd=tmp_path), "other than beams")
    assert np.load(tmp_path / "mine.npz")["results"] == [1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.npy", "--out", "b.npz"], "missing.npy: No such file"),
        (["h.npy", "--out", "h.npy"], ".npz"),
        (["h.npy", "--out", "missing/b.npz"], "missing/b.npz: No such directory"),
        (["h.npy", "--out", "b.npz", "--paths", 0], "paths = 0"),
        (["h.npy", "--out", "b.npz", "--model", "missing"], "no run directory"),
        (["h.npy", "--out", "b.npz", "--model", MODEL, "--paths", 3], "--paths"),
        (["unclear.npy", "--out", "b.npz"], "--axes n,tx,rx (2 of 4 × 100)"),
        (["h.npy", "--out", "b.npz", "--users", 7], "not a multiple of --users 7"),
        (["h.npy", "--out", "b.npz", "--users", 20], "past the limit"),
        (["h.npy", "--out", "b.npz", "--set", "rounds=3"], "rounds has no effect"),
    ],
)
def test_invalid_argument_is_reported_and_writes_nothing(tmp_path, simulated, arguments, cause):
    np.save(tmp_path / "unclear.npy", simulated.matrices[:2, :4, :100].swapaxes(1, 2))
    assert_refused(run_fedspim("design", *arguments, cwd=tmp_path), cause)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["h.npy", "unclear.npy"]
