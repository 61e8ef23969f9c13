"""Delays in lists of paths, and subcarriers in files of matrices."""

import numpy as np
import pytest
from scipy.io import savemat

from fedspim.api import FedspimError, read_channels, simulate
from fedspim.config.source import DataSource
from fedspim.data.splits import load_client_datasets
from support import ROOT

INPUTS = ROOT.parent / "shared/inputs"
BAND = {"subcarriers": 4, "bandwidth_hz": 1e7, "rx_antennas": 1, "tx_antennas": 2}
# Channel a has two paths and b has one, all at broadside.
DELAYS_NS = np.array([[20, 1250], [75, np.nan]])
AMPLITUDES = np.array([[1, 0.1], [0.01, np.nan]])
FREQUENCIES_HZ = np.array([-3.75e6, -1.25e6, 1.25e6, 3.75e6])
EXPECTED = np.nansum(AMPLITUDES * np.exp(-2e-9j * np.pi * FREQUENCIES_HZ[:, None, None] * DELAYS_NS), axis=2).T
ZEROS = 0 * AMPLITUDES


def write_csv(directory, name, delays, delimiter=","):
    header = f"channel,power_db,phase_deg,aod_az_deg,aod_el_deg,aoa_az_deg,aoa_el_deg,{name}".split(",")
    rows = [
        [*start, 0, 0, 0, 0, 0, delay] for start, delay in zip([("a", 0), ("b", -40), ("a", -20)], delays, strict=True)
    ]
    (directory / "p.csv").write_text(
        "\n".join(delimiter.join(map(str, row)) for row in (header, *rows)), encoding="utf-8"
    )
    return directory / "p.csv"


def assert_expected_response(path):
    np.testing.assert_allclose(read_channels(path, **BAND)[:, :, 0, 0], EXPECTED, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "unit"), [("delay", 1e-9), ("delay_s", 1e-9), ("Delay (µs)", 1e-3), ("delay_us", 1e-3), ("Delay [ns]", 1)]
)
def test_csv_column_name_gives_delay_unit(tmp_path, name, unit):
    assert_expected_response(write_csv(tmp_path, name, np.array([20, 75, 1250]) * unit))


@pytest.mark.parametrize(
    ("name", "delays", "cause"),
    [
        ("length_m", [6, 22, 375], "no delays, which subcarriers need"),
        ("delay", [20, 75, 1250], "delay = 20 in line 2, over a millisecond"),
        ("delay_ns", [20, "", 1250], "in line 3, which is not a delay"),
        ("delay_ns", [20, 75, "n/a"], "in line 4, which is not a delay"),
        ("delay_ns", [20, 75, '"1,250"'], "in line 4, .*no thousands separator"),
    ],
)
def test_invalid_delays_are_rejected_only_with_subcarriers(tmp_path, name, delays, cause):
    path = write_csv(tmp_path, name, delays)
    np.testing.assert_allclose(read_channels(path, **BAND | {"subcarriers": 1})[:, 0, 0], [1.1, 0.01])
    with pytest.raises(FedspimError, match=rf"p\.csv .*{cause}"):
        read_channels(path, **BAND)


def test_semicolon_csv_has_decimal_comma_in_delays(tmp_path):
    assert_expected_response(write_csv(tmp_path, "delay_us", ["0,020", "0,075", "1,250"], ";"))


def test_sionna_delays_and_padding(tmp_path):
    angles = {"phi_t": ZEROS, "theta_t": ZEROS + np.pi / 2, "phi_r": ZEROS, "theta_r": ZEROS + np.pi / 2}
    columns = {name: np.nan_to_num(angle)[:, None] for name, angle in angles.items()}
    gains = np.nan_to_num(AMPLITUDES) + 0j
    tau = np.nan_to_num(1e-9 * DELAYS_NS, nan=-1)
    np.savez(tmp_path / "p.npz", a=gains[:, None, None, None, :, None], tau=tau[:, None], **columns)
    assert_expected_response(tmp_path / "p.npz")


def test_deepmimo_3_and_4_delays(tmp_path):
    columns = {"phase": ZEROS, "delay": 1e-9 * DELAYS_NS, "power": 20 * np.log10(AMPLITUDES)}
    columns |= {"aoa_az": ZEROS, "aoa_el": ZEROS + 90, "aod_az": ZEROS, "aod_el": ZEROS + 90}
    np.savez(tmp_path / "v4.npz", **columns)
    assert_expected_response(tmp_path / "v4.npz")
    rows = np.stack(list(columns.values()), axis=1)
    users = np.empty((1, 2), dtype=object)
    users[0] = {"p": rows[0]}, {"p": rows[1, :, :1]}
    savemat(tmp_path / "v3.mat", {"channels": users})
    assert_expected_response(tmp_path / "v3.mat")


def test_file_carrier_sets_squint_unless_overridden(tmp_path):
    paths = dict.fromkeys(["aod_az", "aod_zen", "aoa_az", "aoa_zen"], np.ones((2, 1)))
    np.savez(tmp_path / "p.npz", gain=np.ones((2, 1), complex), delay=np.zeros((2, 1)), frequency_hz=3.5e9, **paths)
    for overrides, carrier in (({}, 3.5e9), ({"carrier_hz": 6e10}, 6e10)):
        band = read_channels(tmp_path / "p.npz", **BAND, **overrides)[0, :, 0]
        expected = np.pi * np.sin(1) ** 2 * (1 + FREQUENCIES_HZ / carrier)
        np.testing.assert_allclose(np.angle(band[:, 1] / band[:, 0]), expected, rtol=1e-6)  # Single precision.


@pytest.mark.skipif(not INPUTS.is_dir(), reason="the sample files are not part of the repository")
def test_planar_wideband_matches_sionna():
    expected = np.load(INPUTS / "sionna_expected.npz")["planar"]
    arrays = {"tx_antennas": 32, "tx_rows": 4, "rx_antennas": 4, "rx_rows": 2, "subcarriers": 4, "bandwidth_hz": 4e8}

    def compute_error(**carrier):
        actual = read_channels(INPUTS / "sionna_paths.npz", **arrays, **carrier)
        return np.linalg.norm(actual - expected) / np.linalg.norm(expected)

    assert compute_error(carrier_hz=1e18) < 1e-3 < compute_error() < 0.05  # Sionna has no squint.


def test_f_axis_is_wideband_unless_beam_per_subcarrier(tmp_path):
    band = simulate(10, users=1, subcarriers=3, tx_antennas=16, rx_antennas=4)[:, 0]
    np.save(tmp_path / "h.npy", np.moveaxis(band, 1, -1))
    source = DataSource(path=tmp_path / "h.npy", axes="n,rx,tx,f")
    np.testing.assert_array_equal(read_channels(source.path, axes=source.axes), band)
    for overrides, shape in (({}, (10, 3, 4, 16)), ({"beam_per_subcarrier": True}, (30, 4, 16))):
        settings, (dataset,) = load_client_datasets(source, {"users": 1} | overrides)
        assert (settings.channel_shape, dataset.get_estimates().shape, len(dataset)) == (shape[1:], shape, 10)
    with pytest.raises(FedspimError, match="subcarriers = 5 needs an f axis of that length"):
        load_client_datasets(source, {"subcarriers": 5})
