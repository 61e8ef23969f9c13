"""Lists of paths, from CSV files and from arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedspim.api import FedspimError, read_channels
from fedspim.config.groups import ArraySettings
from fedspim.config.source import DataSource
from fedspim.data.channel_file import open_channels

CLEAN_CSV = """\
channel,power_db,phase_deg,delay_s,aod_azimuth_deg,aod_elevation_deg,aoa_azimuth_deg,aoa_elevation_deg
7,-60.5,90,1e-08,30,0,-30.5,10
3,-70,-45.25,2e-08,350,-20,100,0
7,-66,0,3e-08,-10,60,45,-5
"""
TOTAL_ROW = "Summe,-196.5,44.75,6e-08,370,40,114.5,5\n"


def read_csv_text(directory, text, encoding="utf-8"):
    (directory / "paths.csv").write_bytes(text.encode(encoding))
    return read_channels(directory / "paths.csv", rx_antennas=3, tx_antennas=8)


def test_matrices_match_path_formula(tmp_path):
    def compute_path(power_db, *angles_deg):
        phase, *angles = np.radians(angles_deg)
        departure, arrival = (np.cos(elevation) * np.sin(azimuth) for azimuth, elevation in np.reshape(angles, (2, 2)))
        phases = phase + np.pi * ((np.arange(3)[:, None] - 1) * arrival + (np.arange(8) - 3.5) * departure)
        return 10 ** (power_db / 20) * np.exp(1j * phases)

    expected = [
        compute_path(-60.5, 90, 30, 0, -30.5, 10) + compute_path(-66, 0, -10, 60, 45, -5),
        compute_path(-70, -45.25, 350, -20, 100, 0),
    ]
    np.testing.assert_allclose(read_csv_text(tmp_path, CLEAN_CSV), expected)


@given(st.integers(0, 99), st.integers(1, 4))
def test_npz_in_radians_matches_csv_in_degrees(tmp_path_factory, seed, path_count):
    directory = tmp_path_factory.mktemp("paths")
    rng = np.random.default_rng(seed)
    real, imag, *angles = rng.uniform(0, 3, (6, 5, path_count))
    np.savez(
        directory / "paths.npz",
        gain=real + 1j * imag,
        **dict(zip(["aod_az", "aod_zen", "aoa_az", "aoa_zen"], angles, strict=True)),
    )
    degrees = [90 - angle if index % 2 else angle for index, angle in enumerate(np.degrees(angles))]
    rows = np.column_stack([np.arange(5).repeat(path_count), *(column.ravel() for column in (real, imag, *degrees))])
    header = "channel,gain_real,gain_imag,aod_az_deg,aod_el_deg,aoa_az_deg,aoa_el_deg"
    text = "\n".join([header, *(",".join(map(str, row)) for row in rows)])
    np.testing.assert_allclose(
        read_csv_text(directory, text), read_channels(directory / "paths.npz", rx_antennas=3, tx_antennas=8)
    )


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN_CSV.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN_CSV.replace("\n", "\r").rstrip(), "utf-8"),
        ("sep=;\n" + CLEAN_CSV.replace(",", ";").replace(".", ","), "utf-8"),
        (CLEAN_CSV.replace(",", "\t").replace("-6", "−6"), "utf-8"),
        ("Hall, 60 GHz (été),,\n,,\n" + CLEAN_CSV.replace("\n", ",,\n\n") + ",,,,\n", "cp1252"),
        (CLEAN_CSV.replace("aod_azimuth_deg", '"AoD azimuth (°)"').replace("power_db", " Power [dBm]"), "utf-8"),
        (CLEAN_CSV.replace("aod_azimuth_deg", "AoD azimuth (°)").replace("\n7,", "\nBüro,"), "cp1252"),
        (CLEAN_CSV.replace("aod_azimuth_deg", "AoD azimuth (°)").replace(",", "\t"), "utf-16"),
        (CLEAN_CSV.replace("\n7,", "\nBüro,", 1).replace("\n7,", "\nBu\u0308ro,"), "utf-8"),
        (CLEAN_CSV + "Total,-196.5,,,,,,\n", "utf-8"),
        (CLEAN_CSV.replace("\n3,", "\n7 Total,-60.5,90,0,30,0,-30.5,10\n3,"), "utf-8"),
        (CLEAN_CSV + "3,0,0,0,0,0,0,0\n7,NaN,NaN,NaN,NaN,NaN,NaN,NaN\n", "utf-8"),
        ("".join(f",{line}\n" for line in CLEAN_CSV.replace(",", ", ").splitlines()), "utf-8"),
    ],
)
def test_spreadsheet_variants_match_clean_csv(tmp_path, text, encoding):
    np.testing.assert_array_equal(read_csv_text(tmp_path, text, encoding), read_csv_text(tmp_path, CLEAN_CSV))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN_CSV.replace("aod_azimuth_deg", "aod_azimuth"), "aod_azimuth_deg or aod_azimuth_rad"),
        (CLEAN_CSV.replace("aod_azimuth_deg", "aod_azimuth_rad"), "aod_azimuth_rad = 30 in line 2"),
        (CLEAN_CSV.replace("aod_elevation", "aod_zenith"), "in line 3, outside 0° to 180°"),
        (CLEAN_CSV.replace("delay_s", "aoa_zenith_deg"), "keep one"),
        (CLEAN_CSV.replace("delay_s", "power_dbm"), "two columns"),
        (CLEAN_CSV.replace("-70", "NaN"), "power_db = nan in line 3"),
        (CLEAN_CSV.replace("-70", ""), "line 3, which is not a number"),
        (CLEAN_CSV.replace("-45.25", "-45,25"), "9 columns in line 3, but 8"),
        (CLEAN_CSV.replace("\n3,", "\n,"), "channel of 1 to 64 characters in line 3"),
        (CLEAN_CSV.replace("\n7,", "\nHall,", 1).replace("\n7,", "\nhall,"), "spell them alike"),
        (CLEAN_CSV[:-8], "columns in line 4"),
        (CLEAN_CSV.splitlines()[0], "lists no paths"),
        (CLEAN_CSV + TOTAL_ROW, "'Summe' in line 5 that is the sum of the rows above"),
        ("", "no header"),
    ],
)
def test_invalid_csv_error_names_cause(tmp_path, text, cause):
    with pytest.raises(FedspimError, match=rf"paths\.csv .*{cause}"):
        read_csv_text(tmp_path, text)


def test_legacy_reading_drops_unlabelled_total(tmp_path):
    expected = read_csv_text(tmp_path, CLEAN_CSV)
    (tmp_path / "paths.csv").write_text(CLEAN_CSV + TOTAL_ROW, encoding="utf-8")
    source = DataSource(path=tmp_path / "paths.csv", legacy_reading=True)
    with open_channels(source, ArraySettings(rx_antennas=3, tx_antennas=8)) as file:
        np.testing.assert_array_equal(file.read_all(), expected)


def test_single_0_db_path_is_not_padding(tmp_path):
    np.testing.assert_allclose(
        read_csv_text(tmp_path, CLEAN_CSV.splitlines()[0] + "\na,0,0,0,0,0,0,0\nb,-3,0,0,9,0,0,0\n")[0], 1
    )


def test_paths_beside_matrices_need_variable(tmp_path):
    angles = dict.fromkeys(["aod_az", "aod_zen", "aoa_az", "aoa_zen"], np.ones((5, 2)))
    np.savez(tmp_path / "both.npz", gain=np.ones((5, 2), complex), H=np.ones((4, 16), complex), **angles)
    with pytest.raises(FedspimError, match=r"--variable: gain \(5, 2\), H \(4, 16\)"):
        read_channels(tmp_path / "both.npz")
    assert read_channels(tmp_path / "both.npz", "gain").shape == (5, 9, 128)
    assert read_channels(tmp_path / "both.npz", "H", "rx,tx").shape == (1, 4, 16)
