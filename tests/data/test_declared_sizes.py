"""A small file that declares a huge array is refused before anything is allocated."""

import io
import os
import resource
import struct
import tempfile
import tracemalloc
import zipfile
import zlib

import h5py
import numpy as np
import pytest
from numpy.lib import format as npy
from scipy import sparse
from scipy.io import savemat

from fedspim.api import FedspimError, read_channels

CHANNELS = np.random.default_rng(0).standard_normal((20, 4, 64)).view(complex)
PATHS = dict.fromkeys(["aod_az", "aod_zen", "aoa_az", "aoa_zen"], np.ones((5, 2))) | {"gain": np.ones((5, 2), complex)}
HUGE_SHAPE = (10**5, 10**5)


def assert_refused_without_allocation(path, cause, **options):
    tracemalloc.start()
    try:
        with pytest.raises(FedspimError, match=cause) as error:
            read_channels(path, **options)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**25
    assert str(error.value).count(str(path)) == 1


def create_npy_header(shape, dtype):
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    return header.getvalue()


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "matlab_class"),
    [
        ("H", (10**9, 9, 128, 2), float, None),
        ("H", HUGE_SHAPE, h5py.ref_dtype, "cell"),
        ("channel", HUGE_SHAPE, "u2", "char"),
        ("channel", (10**9, 5), "u2", "char"),
        ("channel", (10,), "S1000000000", None),
        ("channel", (10**10,), h5py.string_dtype(), None),
    ],
)
def test_huge_hdf5_dataset_is_refused(tmp_path, name, shape, dtype, matlab_class):
    with h5py.File(tmp_path / "h.h5", "w") as file:
        file.update(PATHS if name == "channel" else {})
        dataset = file.create_dataset(name, shape, dtype)
        dataset.attrs.update({"MATLAB_class": np.bytes_(matlab_class)} if matlab_class else {})
    assert_refused_without_allocation(tmp_path / "h.h5", "past the limit")


def test_channel_with_a_huge_path_axis_is_refused(tmp_path):
    with h5py.File(tmp_path / "h.h5", "w") as file:
        file.create_dataset("H", (2, 9, 128, 10**6), complex)
    assert_refused_without_allocation(tmp_path / "h.h5", "past the limit", axes="n,rx,tx,path")


@pytest.mark.parametrize(
    ("row_count", "column_count", "stored_count"), [(10**10, 8, 4), (4, 10**10, 4), (4, 8, 10**10)]
)
def test_huge_hdf5_sparse_matrix_is_refused(tmp_path, row_count, column_count, stored_count):
    with h5py.File(tmp_path / "h.h5", "w") as file:
        group = file.create_group("H")
        group.attrs["MATLAB_sparse"] = row_count
        group.create_dataset("data", (stored_count,), complex)
        group.create_dataset("ir", (stored_count,), int)
        group.create_dataset("jc", (column_count + 1,), int)
    assert_refused_without_allocation(tmp_path / "h.h5", "past (the limit|its size)", axes="rx,tx")


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("shape", [HUGE_SHAPE, (2000, 2000), (10**4, 10**4)])
@pytest.mark.parametrize(
    "value", [np.full((3, 7), 1.0, object), np.zeros((3, 7), [("field", object)]), np.array(["seventh"] * 3)]
)
def test_huge_mat_dimensions_are_refused(tmp_path, value, shape, is_nested, is_compressed):
    savemat(buffer := io.BytesIO(), {"H": {"inner": value} if is_nested else value})
    variable = buffer.getvalue()[128:].replace(struct.pack("<2i", 3, 7), struct.pack("<2i", *shape), 1)
    if is_compressed:
        variable = struct.pack("<2I", 15, len(packed := zlib.compress(variable))) + packed
    (tmp_path / "h.mat").write_bytes(buffer.getvalue()[:128] + variable)
    assert_refused_without_allocation(tmp_path / "h.mat", "past the limit|bytes declares")


def test_huge_sparse_matrix_in_a_mat_cell_is_refused(tmp_path):
    cells = np.empty((1, 2), object)
    cells[0, 0] = cells[0, 1] = sparse.csc_array(([1j], ([0], [0])), shape=(2 * 10**9, 2))
    savemat(tmp_path / "h.mat", {"H": cells})
    assert_refused_without_allocation(tmp_path / "h.mat", "past the limit")


@pytest.mark.parametrize(("shape", "dtype"), [((10**9, 9, 128, 2), "<f8"), ((10**9, 9, 128), "<c16")])
def test_huge_npy_is_refused(tmp_path, shape, dtype):
    (tmp_path / "h.npy").write_bytes(create_npy_header(shape, dtype))
    assert_refused_without_allocation(tmp_path / "h.npy", "past the limit")


@pytest.mark.parametrize(
    ("shape", "dtype", "cause"),
    [((10,), "<U100000000", "past the limit"), ((10**12,), "<U0", "past the limit"), ((10,), "<U9", "header declares")],
)
def test_huge_or_missing_npz_text_is_refused(tmp_path, shape, dtype, cause):
    np.savez(tmp_path / "h.npz", **PATHS)
    with zipfile.ZipFile(tmp_path / "h.npz", "a") as archive:
        archive.writestr("channel.npy", create_npy_header(shape, dtype))
    assert_refused_without_allocation(tmp_path / "h.npz", cause)


def test_full_temporary_directory_is_named(tmp_path):
    np.savez(tmp_path / "h.npz", H=CHANNELS)
    temporary_directory = tempfile.gettempdir()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(FedspimError, match=r"temporary directory .* is full .* set TMPDIR") as error:
            read_channels(tmp_path / "h.npz")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"directory {temporary_directory} " in str(error.value)
    assert "cut short" not in str(error.value)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat", ".h5", ".csv"])
def test_path_that_is_not_utf8_is_read(tmp_path, suffix):
    np.save(tmp_path / "h.npy", CHANNELS)
    np.savez(tmp_path / "h.npz", H=CHANNELS)
    savemat(tmp_path / "h.mat", {"H": CHANNELS})
    with h5py.File(tmp_path / "h.h5", "w") as file:
        file["H"] = CHANNELS
    header = "channel,power_db,phase_deg,aod_az_deg,aod_el_deg,aoa_az_deg,aoa_el_deg"
    (tmp_path / "h.csv").write_text(f"{header}\n1,-3,0,9,0,0,0\n", encoding="utf-8")
    expected = read_channels(tmp_path / f"h{suffix}", rx_antennas=4, tx_antennas=32)
    directory = tmp_path / os.fsdecode(b"B\xfcro")
    directory.mkdir()
    path = (tmp_path / f"h{suffix}").rename(directory / (os.fsdecode(b"kan\xe4le") + suffix))
    np.testing.assert_array_equal(read_channels(path, rx_antennas=4, tx_antennas=32), expected)
