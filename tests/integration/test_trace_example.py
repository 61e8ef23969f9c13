"""The example that traces a site. FEDSPIM_SIONNA_RT_PYTHON may name another Python, which has Sionna RT."""

import os
import subprocess
import sys

import numpy as np
import pytest

from fedspim import api
from support import EXAMPLES

PYTHON = os.environ.get("FEDSPIM_SIONNA_RT_PYTHON") or sys.executable
LIGHT_SPEED = 299_792_458
CARRIER_HZ = 28e9
POSITION_COUNT = 40
ANGLES = ("aod_az", "aod_zen", "aoa_az", "aoa_zen")


def run_tracer(output, *options):
    defaults = ["--scene=simple_street_canyon", f"--positions={POSITION_COUNT}", "--reach-m=40", "--threads=1"]
    command = [PYTHON, EXAMPLES / "trace_site.py", output, *defaults, *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def site_file(tmp_path_factory):
    if subprocess.run([PYTHON, "-c", "import sionna.rt"], capture_output=True).returncode:
        pytest.skip("needs Sionna RT, and on a CPU a working LLVM in DRJIT_LIBLLVM_PATH")
    path = tmp_path_factory.mktemp("site") / "canyon.npz"
    result = run_tracer(path, "--station", "5", "2", "12", "--turn-deg=30")
    assert result.returncode == 0, result.stderr
    return path


def to_unit_vector(azimuth, zenith):
    return np.stack([np.sin(zenith) * np.cos(azimuth), np.sin(zenith) * np.sin(azimuth), np.cos(zenith)], axis=-1)


def test_paths_are_sorted_and_zero_padded(site_file):
    site = dict(np.load(site_file))
    assert site.keys() == {"gain", "delay", *ANGLES, "position", "bs_position", "frequency_hz"}
    gain = site["gain"]
    assert (gain.shape[1], gain.dtype) == (10, np.complex64)
    assert np.count_nonzero(gain[:, 0]) == POSITION_COUNT
    assert not gain[gain[:, 0] != 0].all()
    assert (np.diff(abs(gain)) <= 0).all()
    for name in ("delay", *ANGLES):
        assert (site[name].shape, site[name].dtype) == (gain.shape, np.float32)
        assert not site[name][gain == 0].any()


def test_line_of_sight_path_matches_geometry(site_file):
    site = dict(np.load(site_file))
    offsets = site["position"] - site["bs_position"]
    distances_m = np.linalg.norm(offsets, axis=1)
    assert (site["delay"][:, 0] * LIGHT_SPEED > distances_m - 1e-3)[site["gain"][:, 0] != 0].all()
    has_los = abs(site["delay"][:, 0] * LIGHT_SPEED - distances_m) < 1e-3
    assert has_los.sum() > POSITION_COUNT / 3

    los_path = {name: site[name][has_los, 0] for name in ("gain", *ANGLES)}
    los_directions = (offsets / distances_m[:, None])[has_los]
    wavelengths = distances_m[has_los] * CARRIER_HZ / LIGHT_SPEED
    np.testing.assert_allclose(to_unit_vector(los_path["aod_az"], los_path["aod_zen"]), los_directions, atol=1e-4)
    np.testing.assert_allclose(to_unit_vector(los_path["aoa_az"], los_path["aoa_zen"]), -los_directions, atol=1e-4)
    np.testing.assert_allclose(abs(los_path["gain"]), 1 / (4 * np.pi * wavelengths), rtol=1e-3)
    # In single precision, the phase after thousands of wavelengths is accurate to about 0.01 rad.
    assert abs(np.angle(los_path["gain"] * np.exp(2j * np.pi * wavelengths))).max() < 0.05


def test_site_file_is_readable(site_file):
    channels = api.read_channels(site_file, rx_antennas=2, tx_antennas=8)
    assert channels.shape[1:] == (2, 8)
    assert np.count_nonzero(np.linalg.norm(channels, axis=(1, 2))) == POSITION_COUNT


def test_outage_positions_are_zero_rows(site_file):
    output = site_file.with_name("wide.npz")
    assert run_tracer(output, "--station", "5", "2", "12", "--reach-m=80").returncode == 0
    has_path = np.load(output)["gain"].any(axis=1)
    assert has_path.sum() == POSITION_COUNT < len(has_path)


def test_station_without_coverage_is_rejected(site_file):
    output = site_file.with_name("underground.npz")
    result = run_tracer(output, "--station", "0", "0", "-5")
    assert result.returncode != 0
    assert "Check --station" in result.stderr
    assert not output.exists()
