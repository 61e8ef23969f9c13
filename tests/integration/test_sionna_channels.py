"""Matrices computed from Sionna's rays, compared with Sionna's matrices on the same small planar arrays."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest

from fedspim.config.resolution import load_config
from fedspim.radio import tr38901
from fedspim.radio.cell import Cell

needs_sionna = pytest.mark.skipif(importlib.util.find_spec("sionna") is None, reason="needs the sionna extra")

CARRIER = 28e9
BANDWIDTH = 40e6
SUBCARRIERS = 4
SPREAD_NS = 50
RADIUS = 150
AZIMUTH = np.radians(25)  # Of a sector one degree wide, at 65° from the y axis.
DRAW_COUNT = 1000
SMALL_SETTINGS = {
    "users": 1,
    "cell_degrees": "64.5,65.5",
    "tx_antennas": 6,
    "tx_rows": 2,
    "rx_antennas": 4,
    "rx_rows": 2,
    "carrier_hz": CARRIER,
    "bandwidth_hz": BANDWIDTH,
    "subcarriers": SUBCARRIERS,
    "delay_spread_ns": SPREAD_NS,
    "cell_radius_m": RADIUS,
}


def draw_channels(model, users, seed=0, base=SMALL_SETTINGS, **overrides):
    values = base | {"channel_model": model} | overrides
    cell = Cell(load_config(None, None, [f"{key}={value}" for key, value in values.items()]).resolve_settings())
    return cell.draw(np.asarray(users, dtype=int), np.random.default_rng(seed)).matrices


def run_python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def sionna():
    """Sionna's seeded TR 38.901 package, with the user's and the base station's arrays."""
    import torch

    with torch.random.fork_rng(devices=[]):
        from sionna import phy

        phy.config.seed = 1
        models = phy.channel.tr38901
        yield models, [models.AntennaArray(2, columns, "single", "V", "omni", CARRIER) for columns in (2, 3)]


def to_orientations(azimuths):
    return np.stack([azimuths, 0 * azimuths, 0 * azimuths], axis=-1)


def to_frequency_response(taps, delays):
    """Convert Sionna's impulse responses to [n, K, N_R, N_T]."""
    offsets = (np.arange(SUBCARRIERS) - (SUBCARRIERS - 1) / 2) * BANDWIDTH / SUBCARRIERS
    phases = np.exp(-2j * np.pi * delays.numpy()[:, 0, 0, :, None] * offsets)
    return np.einsum("nrtl,nlk->nkrt", taps.numpy()[:, 0, :, 0, :, :, 0], phases)


def compute_gains(channels):
    return (abs(channels) ** 2).sum(axis=(-2, -1)).mean(axis=-1)


def assert_same_statistics(actual, expected):
    """Compare the covariances along the subcarrier and antenna axes, and the energy of the strongest mode."""
    actual, expected = (band / np.sqrt(compute_gains(band))[:, None, None, None] for band in (actual, expected))
    for axis in (1, 2, 3):
        unfolded = [np.moveaxis(band, axis, 0).reshape(band.shape[axis], -1) for band in (actual, expected)]
        covariances = [rows @ rows.conj().T / (abs(rows) ** 2).sum(axis=1).mean() for rows in unfolded]
        np.testing.assert_allclose(*covariances, atol=0.07)
    largest = [np.mean(np.linalg.norm(band[:, 0], 2, axis=(1, 2)) ** 2) for band in (actual, expected)]
    assert largest[0] == pytest.approx(largest[1], abs=0.04)


@needs_sionna
@pytest.mark.parametrize("letter", ["B", "D"])
def test_cdl_statistics_match_sionna(sionna, letter):
    models, arrays = sionna
    table = models.models.load_json(models.models.parameter_file(f"CDL-{letter}.json", "19.2"))
    mean = np.angle(10 ** (np.array(table["powers"]) / 10) @ np.exp(1j * np.radians(table["aod"])))
    # `draw_cdl` rotates the rays, so here the arrays rotate in the opposite direction.
    orientations = {
        "ut_orientation": to_orientations(np.random.default_rng(1).uniform(0, 2 * np.pi, DRAW_COUNT)),
        "bs_orientation": to_orientations(mean - AZIMUTH),
    }
    expected = to_frequency_response(
        *models.CDL(letter, SPREAD_NS * 1e-9, CARRIER, *arrays, **orientations)(DRAW_COUNT, 1, 1.0)
    )
    actual = draw_channels(f"cdl_{letter.lower()}", np.zeros(DRAW_COUNT))
    np.testing.assert_allclose(compute_gains(actual), 1, rtol=1e-4)
    assert_same_statistics(actual, expected)


@needs_sionna
def test_umi_statistics_and_path_loss_match_sionna(sionna):
    import torch

    models, arrays = sionna
    rng = np.random.default_rng(1)
    zeros = np.zeros((DRAW_COUNT, 1, 3))
    distances = np.sqrt(rng.uniform(10**2, RADIUS**2, (DRAW_COUNT, 1, 1)))
    positions = distances * [np.cos(AZIMUTH), np.sin(AZIMUTH), 0] + [0, 0, 1.5]
    topology = (
        positions,
        np.add(zeros, [0, 0, 10]),
        to_orientations(rng.uniform(0, 2 * np.pi, (DRAW_COUNT, 1))),
        zeros,
        zeros,
    )
    model = models.UMi(CARRIER, "low", *arrays, "downlink")
    model.set_topology(
        *(torch.tensor(array).float() for array in topology), torch.zeros(DRAW_COUNT, 1, dtype=torch.bool)
    )
    expected = to_frequency_response(*model(1, 1.0))
    actual = draw_channels("umi", np.zeros(DRAW_COUNT), path_loss=True)
    assert_same_statistics(actual, expected)

    actual_db, expected_db = (
        10 * np.log10(np.percentile(compute_gains(band), [10, 25, 50, 75, 90])) for band in (actual, expected)
    )
    # Losses span 36 dB between these percentiles, and each has a sampling error of about 0.6 dB.
    assert actual_db[2] == pytest.approx(0, abs=2)
    np.testing.assert_allclose(actual_db - actual_db[2], expected_db - expected_db[2], atol=3)


@needs_sionna
def test_umi_scale_is_independent_of_batch():
    gains = [compute_gains(draw_channels("umi", [0], seed, path_loss=True))[0] for seed in range(4)]
    assert max(gains) > 2 * min(gains)
    np.testing.assert_allclose(compute_gains(draw_channels("umi", [0, 0], path_loss=False)), 1, rtol=1e-4)


@needs_sionna
@pytest.mark.parametrize("model", ["cdl_d", "cdl_e", "umi"])
def test_users_lie_in_their_sectors(model):
    channels = draw_channels(model, np.tile(np.arange(8), (40, 1)), base={})
    # Neighbouring elements differ in phase by π cos(angle).
    steps = np.angle(np.sum(channels[..., 1:] * channels[..., :-1].conj(), axis=(-2, -1)))
    degrees = np.degrees(np.arccos(np.median(steps, axis=0) / np.pi))
    np.testing.assert_allclose(degrees, 37.5 + 15 * np.arange(8), atol=7.5)


@needs_sionna
@pytest.mark.parametrize("model", ["cdl_a", "cdl_c", "umi"])
def test_draw_is_deterministic_for_any_shape(model, monkeypatch):
    monkeypatch.setattr(tr38901, "BATCH_SIZE", 4)
    first, repeated, other = (draw_channels(model, np.zeros((2, 3)), seed, path_loss=True) for seed in (1, 1, 2))
    assert first.shape == (2, 3, SUBCARRIERS, 4, 6)
    np.testing.assert_array_equal(first, repeated)
    assert len(np.unique([first[..., 0, 0, 0], other[..., 0, 0, 0]])) == 12
    assert draw_channels(model, 0).shape == (SUBCARRIERS, 4, 6)
    assert draw_channels(model, np.zeros((0, 3))).shape == (0, 3, SUBCARRIERS, 4, 6)


PRELUDE = """
import sys
import numpy as np
import fedspim.radio.tr38901
assert not {"torch", "sionna"} & sys.modules.keys()
from fedspim.radio.cell import Cell
from fedspim.config.resolution import load_config

def draw_channels(model):
    overrides = [f"channel_model={model}", "path_loss=true", "tx_antennas=16"]
    settings = load_config(None, None, overrides).resolve_settings()
    return Cell(settings).draw(np.arange(120) % 8, np.random.default_rng(0)).matrices
"""


@needs_sionna
@pytest.mark.skipif(sys.platform != "linux", reason="children are forked only on Linux")
def test_draw_preserves_global_rng_and_is_fork_safe():
    run_python(f"""{PRELUDE}
import multiprocessing, torch
torch.set_num_threads(2)
torch.ones(10**6).exp()  # Starts the thread pool, which a child does not inherit.
before = torch.get_rng_state(), str(np.random.get_state())
actual = [draw_channels("umi"), draw_channels("cdl_a")]
assert torch.equal(before[0], torch.get_rng_state()) and before[1] == str(np.random.get_state())
assert torch.get_num_threads() == 2
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert np.array_equal(pool.map_async(draw_channels, ["umi", "cdl_a"]).get(60), actual)
""")


def test_missing_sionna_error_names_install_command():
    output = run_python(f"""{PRELUDE}
from fedspim.core.errors import FedspimError
sys.modules["sionna"] = None
try:
    draw_channels("cdl_a")
except FedspimError as error:
    print(error)
""")
    assert 'pip install ".[sionna]"' in output


@needs_sionna
@pytest.mark.parametrize("carrier_hz", [0.5e9, 100e9])
def test_boundary_carrier_is_accepted(carrier_hz):
    assert np.isfinite(draw_channels("umi", [0], carrier_hz=carrier_hz)).all()
