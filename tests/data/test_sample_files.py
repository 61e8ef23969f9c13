"""The files in ../shared/inputs give their expected channels, or an error that names the cause."""

import re

import numpy as np
import pytest

from fedspim.api import FedspimError, read_channels
from support import ROOT

INPUTS = ROOT.parent / "shared/inputs"
LAYOUTS = INPUTS / "layouts"
SIZES = {"rx_antennas": 2, "tx_antennas": 16}
MISO = {"rx_antennas": 1, "tx_antennas": 64}
pytestmark = pytest.mark.skipif(not LAYOUTS.is_dir(), reason=f"there is no {LAYOUTS}")


@pytest.mark.parametrize(
    ("name", "options", "key"),
    [
        ("columns_for_h_hermitian_x.npz", {"axes": "n,tx,n", "conjugate": True}, None),
        ("sionna_paths_a.npz", SIZES, None),
        ("deepmimo4_3p5ghz", MISO | {"subcarriers": 4}, None),
        ("deepmimo3_60ghz/BS1_UE_0-10.mat", MISO | {"subcarriers": 4, "bandwidth_hz": 1e9}, "deepmimo3_60ghz"),
        ("deepmimo3_60ghz", MISO, "deepmimo3_60ghz_narrow"),
        ("paths_last_9x128.npz", {"axes": "n,rx,tx,path"}, None),
        ("deepmimo1_antennas_by_subcarriers.mat", {"axes": "n,tx,f"}, None),
        ("matlab_path_gains.mat", {"axes": "n,path,tx,rx"}, None),
        ("matlab_resource_grid.mat", {"axes": "f,n,rx,tx"}, None),
        ("nyusim_like.mat", {}, None),
        ("nyusim_like.mat", {"variable": "CIR_MIMO.H"}, None),
        ("octave_hdf5.h5", {"axes": "rx,tx,n"}, "octave"),
        ("octave_hdf5.mat", {"axes": "rx,tx,n"}, "octave"),
        ("sionna0_arrays_and_angles.npz", {}, None),
        ("sionna0_arrays_and_angles.npz", {"variable": "a"}, None),
        ("sionna0_single_antennas.npz", SIZES, None),
        ("sionna_cross_polarized.npz", {"tx_antennas": 16}, None),
        ("sionna_cir_for_band.npz", {"subcarriers": 4}, None),
        ("parts_in_two_files", {"rx_antennas": 1}, None),
        ("parts_in_two_files/site_imag.npy", {"axes": "n,tx"}, "parts_in_two_files"),
        ("site.paths.t001_01.r002.p2m", SIZES, "site_p2m"),
    ],
)
def test_layout_gives_expected_channels(name, options, key):
    expected = np.load(LAYOUTS / "expected.npz")[key or name.partition(".")[0]]
    actual = read_channels(LAYOUTS / name, **options)
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) < 1e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("deepmimo_panel_16_across_4_high.npy", {"tx_rows": 4}, "set tx_rows=16"),
        ("paths_last_9x128.npz", {}, "--axes n,rx,tx,path"),
        ("deepmimo1_antennas_by_subcarriers.mat", {}, "--axes n,tx,f"),
        ("matlab_path_gains.mat", {}, "--axes n,path,tx,rx"),
        ("matlab_path_gains.mat", SIZES, "--axes n,path,tx,rx"),
        ("matlab_resource_grid.mat", {}, "--axes f,n,rx,tx"),
        ("matlab_resource_grid.mat", {"rx_antennas": 2, "tx_antennas": 8}, "--axes f,n,rx,tx"),
        ("parts_offset_by_half.npz", {}, "with an offset"),
        ("octave_hdf5.h5", {}, "read it: --axes rx,tx,n"),
        ("octave_text.mat", {}, "save it with -v7"),
        ("siso_series.mat", {}, "one transmit antenna"),
    ],
)
def test_ambiguous_layout_is_refused_with_its_cause(name, options, cause):
    with pytest.raises(FedspimError, match=re.escape(cause)):
        read_channels(LAYOUTS / name, **options)


def test_every_top_level_input_gives_its_expected_channels():
    options_by_stem = {
        "subcarriers_last": {"axes": "n,tx,f"},
        "single_antenna_users": {"axes": "n,n,tx"},
        "one_row_a_user": {"rx_antennas": 1},
        "nine_channels": {"axes": "n,rx,tx"},
    }
    for stem, expected in np.load(INPUTS / "expected.npz").items():
        (path,) = INPUTS.glob(f"{stem}.*")
        actual = read_channels(path, **options_by_stem.get(stem, {"rx_antennas": 4, "tx_antennas": 32}))
        assert actual.shape == expected.shape, stem
        actual_rows, expected_rows = (
            channels.reshape(len(channels), -1).astype(complex) for channels in (actual, expected)
        )
        norms = np.linalg.norm(actual_rows, axis=1) * np.linalg.norm(expected_rows, axis=1)
        np.testing.assert_allclose(np.abs(np.vecdot(actual_rows, expected_rows)), norms, rtol=1e-5, err_msg=stem)


@pytest.mark.parametrize(
    ("name", "expected_name", "key"),
    [
        ("sionna_paths.npz", "sionna_expected.npz", "line"),
        ("deepmimo_v3.mat", "expected.npz", "deepmimo_v3"),
        ("object_beside_h.mat", "expected.npz", "object_beside_h"),
    ],
)
def test_sample_matches_matrices_of_its_tool(name, expected_name, key):
    expected = np.load(INPUTS / expected_name)[key]
    errors = np.linalg.norm(read_channels(INPUTS / name, rx_antennas=4, tx_antennas=32) - expected, axis=(1, 2))
    assert (errors <= 1e-3 * np.linalg.norm(expected, axis=(1, 2))).all()
