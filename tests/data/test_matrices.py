"""Files of matrices: formats, axis orders, and the rules that infer a layout."""

import itertools
import re

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from fedspim.api import FedspimError, read_channels, simulate
from fedspim.config.groups import ArraySettings
from fedspim.config.source import DataSource
from fedspim.data.channel_file import open_channels
from fedspim.data.layout import Layout
from fedspim.data.lazy_array import LazyArray
from fedspim.radio.channel import draw_complex_normal

CHANNELS = simulate(5, users=4, rx_antennas=4, tx_antennas=32, random_path_phases=True).reshape(20, 4, 32)


def save_hdf5(path, array):
    with h5py.File(path, "w") as file:
        file["campaign/H"] = array
        file["frequency"] = 28e9


def save_mat_73(path, array):
    """Save as MATLAB does, with a text header, reversed axes, and a compound type for complex numbers."""
    with h5py.File(path, "w", userblock_size=512) as file:
        file["H"] = np.rec.fromarrays([array.T.real, array.T.imag], names="real,imag")
        file["H"].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


WRITERS = {
    "h.npy": np.save,
    "h.npz": lambda path, array: np.savez(path, H=array, snr=np.arange(3.0)),
    "packed.npz": lambda path, array: np.savez_compressed(path, np.asfortranarray(array)),
    "v5.mat": lambda path, array: savemat(path, {"H": array, "note": "text"}, do_compression=True),
    "struct.mat": lambda path, array: savemat(path, {"data": {"H": array, "fc": 28e9}}),
    "v73.mat": save_mat_73,
    "h.h5": save_hdf5,
}


def write_array(directory, name, array):
    WRITERS[name](directory / name, array)
    return directory / name


@pytest.mark.parametrize("name", WRITERS)
@given(st.permutations(range(3)), st.lists(st.integers(0, 3), max_size=2), st.sampled_from(["<c8", ">c16"]))
def test_reading_is_invariant_to_format_order_and_dtype(tmp_path_factory, name, order, singletons, dtype):
    array = (CHANNELS * 10**-7.5).transpose(order).astype(dtype)
    for axis in singletons:
        array = np.expand_dims(array, axis)
    path = write_array(tmp_path_factory.mktemp("channels"), name, array)
    by_axes = read_channels(path, axes=",".join(["n", "rx", "tx"][axis] for axis in order))
    np.testing.assert_allclose(by_axes, CHANNELS * 10**-7.5, rtol=1e-6)
    np.testing.assert_array_equal(read_channels(path, rx_antennas=4, tx_antennas=32), by_axes)


@pytest.mark.parametrize("name", ["h.npy", "v5.mat", "v73.mat"])
@pytest.mark.parametrize("count", [3, 20, 50])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_inferred_layout_is_correct_or_rejected(tmp_path, name, count, order):
    channels = simulate(count, users=1, rx_antennas=4, tx_antennas=32)[:, 0]
    path = write_array(tmp_path, name, channels.transpose(order))
    if (name, order, count) == ("h.npy", (1, 0, 2), 3):
        assert read_channels(path).shape == (4, 3, 32)  # Indistinguishable from 4 channels in the standard order.
    elif name == "h.npy" and order == (0, 1, 2) and count > 4:
        np.testing.assert_array_equal(read_channels(path), channels)
    else:
        with pytest.raises(FedspimError, match=rf"--axes \S+ \({count} of 4 × 32\)"):
            read_channels(path)


@pytest.mark.parametrize("name", ["h.npy", "v5.mat", "v73.mat"])
def test_default_sizes_need_no_axes(tmp_path, name):
    single = simulate(1)[0, :1]
    np.testing.assert_array_equal(read_channels(write_array(tmp_path, name, single[0])), single)
    channels = simulate(1).reshape(8, 9, 128)
    np.testing.assert_array_equal(read_channels(write_array(tmp_path, name, channels.transpose(2, 1, 0))), channels)


def test_single_receive_antenna(tmp_path):
    np.testing.assert_array_equal(read_channels(write_array(tmp_path, "h.npy", CHANNELS[:, :1])), CHANNELS[:, :1])
    np.testing.assert_array_equal(
        read_channels(write_array(tmp_path, "h.npy", CHANNELS[:, 0].T), axes="tx,n"), CHANNELS[:, :1]
    )


@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(1, 40))
def test_blocks_are_bounded_and_ordered(counts, block_size):
    array = np.arange(6 * np.prod(counts)).reshape(3, *counts, 2)
    blocks = list(
        Layout.from_roles(array.shape, {array.ndim - 1: "rx", 0: "tx"}).iter_blocks(
            LazyArray.from_array(array), block_size
        )
    )
    assert max(map(len, blocks)) <= block_size
    np.testing.assert_array_equal(np.concatenate(blocks), np.moveaxis(array, 0, -1).reshape(-1, 2, 3))


def test_several_variables_need_selection(tmp_path):
    savemat(tmp_path / "h.mat", {"H": CHANNELS[0], "run": {"estimate": CHANNELS[1]}})
    with pytest.raises(FedspimError, match=r"--variable: H \(4, 32\), run/estimate \(4, 32\)"):
        read_channels(tmp_path / "h.mat")
    with pytest.raises(FedspimError, match="no variable 'h': it holds H"):
        read_channels(tmp_path / "h.mat", variable="h")
    np.testing.assert_array_equal(
        read_channels(tmp_path / "h.mat", variable="run.estimate", axes="rx,tx"), CHANNELS[1:2]
    )


@pytest.mark.parametrize("name", WRITERS)
@given(st.floats(0, 0.9))
def test_truncated_file_is_rejected(tmp_path_factory, name, fraction):
    path = write_array(tmp_path_factory.mktemp("cut"), name, CHANNELS)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(FedspimError, match="cut short"):
        read_channels(path, axes="n,rx,tx")


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (CHANNELS.real, {}, "channels are complex"),
        (CHANNELS[:0], {}, "empty"),
        (CHANNELS + np.where(np.arange(20) == 2, np.nan, 0)[:, None, None], {}, "NaN or infinity in channel 2"),
        (np.ones((1, 1, 5000), dtype=complex), {"axes": "tx"}, "past the limit"),
        (np.ones((5000, 1), dtype=complex), {}, "5,000 channels with one transmit antenna"),
        (np.ones((200, 1), dtype=complex), {}, "one transmit antenna.*give --axes tx"),
        (np.ones((200, 1), dtype=complex), {"axes": "n,tx"}, "one transmit antenna"),
        (np.array([{"pickled": 1}]), {}, "pickled"),
        (CHANNELS, {"axes": "n,tx"}, "n, rx, tx, f or path for each axis"),
        (CHANNELS, {"axes": "rx,tx,tx"}, "only one rx and one tx"),
        (CHANNELS, {"tx_antennas": 64}, "ask for N_T = 64"),
    ],
)
def test_invalid_array_is_rejected(tmp_path, array, options, cause):
    with pytest.raises(FedspimError, match=cause):
        read_channels(write_array(tmp_path, "h.npy", array), **options)


def test_oversized_file_is_rejected(tmp_path):
    with h5py.File(tmp_path / "h.h5", "w") as file:
        file.create_dataset("H", (10**8, 9, 128), complex, chunks=True)
    with pytest.raises(FedspimError, match="past the limit of 1,000,000 channels"):
        read_channels(tmp_path / "h.h5")


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((128, 9, 64), "n,rx,tx (128 of 9 × 64)"),
        ((9, 4, 128), "n,rx,tx (9 of 4 × 128)"),
        ((20, 32), "n,tx (20 of 1 × 32)"),
        ((100, 32, 64), "n,tx,f (100 of 1 × 32, on 64 subcarriers)"),
        ((12, 1, 16, 32), "n,tx,f (12 of 1 × 16, on 32 subcarriers)"),
        ((30, 4, 32, 16), "n,rx,tx,f (30 of 4 × 32, on 16 subcarriers)"),
        ((2, 9, 128, 2), "n,rx,tx,path (2 of 9 × 128, summed over 2 paths)"),
        ((4, 23, 16, 2), "n,path,tx,rx (4 of 2 × 16, summed over 23 paths)"),
        ((24, 14, 2, 8), "f,n,rx,tx (14 of 2 × 8, on 24 subcarriers)"),
        ((50, 16, 32), "n,tx,f (50 of 1 × 16, on 32 subcarriers)"),
        ((8, 9, 1, 128, 5, 1), "n,rx,tx,n (40 of 9 × 128)"),
    ],
)
def test_ambiguous_shape_suggests_correct_axes(tmp_path, shape, expected):
    with pytest.raises(FedspimError, match=re.escape(f"--axes {expected}")):
        read_channels(write_array(tmp_path, "h.npy", np.ones(shape, dtype=np.complex64)))


@pytest.mark.parametrize("name", ["h.npy", "v5.mat"])
def test_single_antenna_users_need_only_rx_antennas(tmp_path, name):
    actual = read_channels(write_array(tmp_path, name, CHANNELS[:, 0]), rx_antennas=1)
    np.testing.assert_array_equal(actual, CHANNELS[:, :1])


@given(st.permutations(range(5)))
def test_subcarrier_and_path_axes_in_any_order(tmp_path_factory, order):
    array = draw_complex_normal((5, 3, 2, 8, 4), np.random.default_rng(0))
    path = write_array(tmp_path_factory.mktemp("axes"), "h.npy", array.transpose(order))
    actual = read_channels(path, axes=",".join(["n", "f", "rx", "tx", "path"][axis] for axis in order))
    np.testing.assert_allclose(actual, array.sum(axis=-1))


def test_conjugate_converts_hermitian_model(tmp_path):
    columns = CHANNELS[:, 0].reshape(5, 4, 32).conj().mT
    actual = read_channels(write_array(tmp_path, "h.npy", columns), axes="n,tx,n", conjugate=True)
    np.testing.assert_array_equal(actual, CHANNELS[:, :1])


@pytest.mark.parametrize("name", ["h.npy", "v5.mat"])
@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_sizes_never_fold_an_unnamed_axis_into_n(tmp_path, name, order):
    band = draw_complex_normal((5, 3, 2, 16), np.random.default_rng(0))
    path = write_array(tmp_path, name, band.transpose(order))
    with pytest.raises(FedspimError, match="say how to read it") as error:
        read_channels(path, rx_antennas=2, tx_antennas=16)
    for role in ("n", "f", "path"):
        assert f"--axes {','.join(['n', role, 'rx', 'tx'][axis] for axis in order)} (" in str(error.value)
    np.testing.assert_array_equal(read_channels(path, rx_antennas=2, tx_antennas=16, subcarriers=3), band)


def test_description_suggests_conjugate(tmp_path):
    def describe_file(array, axes, conjugate=False):
        source = DataSource(path=write_array(tmp_path, "h.npy", array), axes=axes, conjugate=conjugate)
        with open_channels(source, ArraySettings()) as file:
            return str(file)

    assert "--conjugate" in describe_file(CHANNELS, "n,tx,n")
    assert "--conjugate" in describe_file(CHANNELS.mT, "n,tx,rx")
    assert describe_file(CHANNELS, "n,rx,tx").endswith("N_T = 32")
    assert describe_file(CHANNELS, "n,tx,n", conjugate=True).endswith("N_T = 4, conjugated")
