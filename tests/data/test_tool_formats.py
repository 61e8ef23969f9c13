"""Files laid out as MATLAB, Sionna and DeepMIMO write them."""

import h5py
import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

from fedspim.api import FedspimError, read_channels, simulate
from fedspim.radio.channel import draw_complex_normal

RNG = np.random.default_rng(0)
CHANNELS = draw_complex_normal((6, 4, 32), RNG)
SIZES = {"rx_antennas": 4, "tx_antennas": 32}
IS_PATH = np.arange(3) < np.array([0, 1, 2, 3, 3, 1])[:, None]
DECIBELS = RNG.uniform(-110, -80, (6, 3))
PHASE = RNG.uniform(-180, 180, (6, 3))
AOD_AZ, AOA_AZ = RNG.uniform(-180, 180, (2, 6, 3))
AOD_ZEN, AOA_ZEN = RNG.uniform(60, 120, (2, 6, 3))
GAINS = 10 ** (DECIBELS / 20) * np.exp(1j * np.radians(PHASE)) * IS_PATH
DEEPMIMO = {
    "phase": PHASE,
    "delay": IS_PATH * 1e-7,
    "power": DECIBELS,
    "aoa_az": AOA_AZ,
    "aoa_el": AOA_ZEN,
    "aod_az": AOD_AZ,
    "aod_el": AOD_ZEN,
}
PATH_COLUMNS = {
    "power_db": DECIBELS,
    "phase_deg": PHASE,
    "aod_az_deg": AOD_AZ,
    "aod_zen_deg": AOD_ZEN,
    "aoa_az_deg": AOA_AZ,
    "aoa_zen_deg": AOA_ZEN,
}
RADIANS = np.radians([AOD_AZ, AOD_ZEN, AOA_AZ, AOA_ZEN])


def compute_path_matrices(centered_phase=True):
    """Return [n, N_R, N_T, path], by the formula of docs/data.md."""

    def compute_responses(antenna_count, azimuth, zenith):
        offsets = np.arange(antenna_count) - centered_phase * (antenna_count - 1) / 2
        return np.exp(1j * np.pi * offsets[:, None] * (np.sin(zenith) * np.sin(azimuth))[:, None])

    return np.einsum("nl,nrl,ntl->nrtl", GAINS, compute_responses(4, *RADIANS[2:]), compute_responses(32, *RADIANS[:2]))


def pad_columns(columns, fill):
    return {name: np.where(IS_PATH, values, fill) for name, values in columns.items()}


def create_cells(items):
    array = np.empty((1, len(items)), dtype=object)
    for index, item in enumerate(items):
        array[0, index] = item
    return array


def save_mat_73(path, variables):
    """Save arrays, text, sparse matrices, structs and cells, as MATLAB stores them with -v7.3."""

    def store(group, name, value):
        if isinstance(value, dict):
            for field, child in value.items():
                store(group.require_group(name), field, child)
            return group[name]
        if sparse.issparse(value):
            parts = np.rec.fromarrays([value.data.real, value.data.imag], names="real,imag")
            group.create_group(name).update(data=parts, ir=value.indices, jc=value.indptr)
            group[name].attrs["MATLAB_sparse"] = value.shape[0]
            matlab_class = "double"
        elif isinstance(value, str):
            group[name] = np.array([[ord(letter)] for letter in value], dtype="u2")
            matlab_class = "char"
        elif value.dtype == object:
            pool = group.file.require_group("#refs#")
            references = [store(pool, str(len(pool)), cell).ref for cell in value.flat]
            group[name] = np.array(references, dtype=h5py.ref_dtype)[:, None]
            matlab_class = "cell"
        else:
            parts = np.rec.fromarrays([value.T.real, value.T.imag], names="real,imag")
            group[name] = parts if value.dtype.kind == "c" else value.T
            matlab_class = "double"
        group[name].attrs["MATLAB_class"] = np.bytes_(matlab_class)
        return group[name]

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            store(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.fixture(params=[savemat, save_mat_73])
def save_mat(request, tmp_path):
    def write_mat(**variables):
        request.param(tmp_path / "h.mat", variables)
        return tmp_path / "h.mat"

    return write_mat


@pytest.fixture
def save_npz(tmp_path):
    def write_npz(**arrays):
        np.savez(tmp_path / "h.npz", **arrays)
        return tmp_path / "h.npz"

    return write_npz


def test_matrices_in_cells_and_structs(save_mat):
    np.testing.assert_array_equal(read_channels(save_mat(H=create_cells(CHANNELS))), CHANNELS)
    users = create_cells([{"H": channel, "location": np.ones((1, 3))} for channel in CHANNELS])
    np.testing.assert_array_equal(
        read_channels(save_mat(site={"user": users}, names=create_cells(["ab", "c"]))), CHANNELS
    )
    with pytest.raises(FedspimError, match="different sizes"):
        read_channels(save_mat(H=create_cells([CHANNELS[0], CHANNELS[1, :2]])))


def test_sparse_matrix_keeps_zeros(save_mat):
    matrix = CHANNELS[0] * (RNG.random((4, 32)) < 0.3)
    np.testing.assert_array_equal(read_channels(save_mat(H=sparse.csc_array(matrix)), axes="rx,tx")[0], matrix)


@pytest.mark.parametrize("names", [("H_real", "H_imag"), ("real", "imag"), ("re_H", "im_H"), ("chanRe", "chanIm")])
def test_parts_in_two_arrays_are_joined(save_npz, names):
    np.testing.assert_array_equal(
        read_channels(save_npz(**dict(zip(names, (CHANNELS.real, CHANNELS.imag), strict=True)))), CHANNELS
    )


def test_parts_on_last_axis_are_joined_unless_polar(save_npz):
    np.testing.assert_array_equal(
        read_channels(save_npz(H=np.stack([CHANNELS.real, CHANNELS.imag], axis=-1))), CHANNELS
    )
    with pytest.raises(FedspimError, match="like a magnitude"):
        read_channels(save_npz(H=np.stack([np.abs(CHANNELS), np.angle(CHANNELS)], axis=-1)))


@pytest.mark.parametrize("fill", [0, np.nan])
def test_padded_path_list_in_struct(save_mat, fill):
    np.testing.assert_allclose(
        read_channels(save_mat(rays=pad_columns(PATH_COLUMNS, fill)), **SIZES), compute_path_matrices().sum(axis=-1)
    )


def test_cell_array_labels_paths(save_mat):
    names = create_cells([f"user {number}" for number in np.nonzero(IS_PATH)[0]])
    path = save_mat(channel=names, **{name: values[IS_PATH][:, None] for name, values in PATH_COLUMNS.items()})
    np.testing.assert_allclose(read_channels(path, **SIZES), compute_path_matrices().sum(axis=-1)[1:])


def test_cell_array_labels_rows(save_mat):
    path = save_mat(channel=create_cells(["hall", "Büro", "c", "d", "e", "f"]), **pad_columns(PATH_COLUMNS, 0))
    np.testing.assert_allclose(read_channels(path, **SIZES), compute_path_matrices().sum(axis=-1))


def test_sionna_paths_and_impulse_response(save_npz):
    angles = dict(zip(["phi_t", "theta_t", "phi_r", "theta_r"], RADIANS[:, :, None], strict=True))
    angles["tau"] = PHASE[:, None]
    expected = compute_path_matrices().sum(axis=-1)
    on_arrays = compute_path_matrices()[:, :, None, :, :, None]
    np.testing.assert_allclose(
        read_channels(save_npz(a=GAINS[:, None, None, None, :, None], **angles), **SIZES), expected
    )
    np.testing.assert_allclose(read_channels(save_npz(a=on_arrays, **angles)), expected)
    with pytest.raises(FedspimError, match="several transmitters"):
        read_channels(save_npz(a=on_arrays.repeat(2, axis=2), tau=PHASE))


def test_incomplete_path_list_is_not_read_as_matrices(save_npz):
    with pytest.raises(FedspimError, match="needs a column named aoa_"):
        read_channels(save_npz(gain=GAINS, aod_az=RADIANS[0], aod_zen=RADIANS[1]))


@pytest.mark.parametrize("metadata", [DEEPMIMO, PATH_COLUMNS, {"aod_az": RADIANS[0]}])
def test_real_path_columns_beside_matrices_are_ignored(save_npz, metadata):
    np.testing.assert_array_equal(read_channels(save_npz(channel=CHANNELS, **metadata)), CHANNELS)


def test_deepmimo_file_cells_and_scenario(save_npz, tmp_path):
    expected = compute_path_matrices(centered_phase=False).sum(axis=-1)
    rows = np.stack([*DEEPMIMO.values(), IS_PATH], axis=1)
    np.testing.assert_allclose(read_channels(save_npz(**pad_columns(DEEPMIMO, np.nan)), **SIZES), expected)
    savemat(
        tmp_path / "v3.mat",
        {"channels": create_cells([{"p": paths[:, is_path]} for paths, is_path in zip(rows, IS_PATH, strict=True)])},
    )
    np.testing.assert_allclose(read_channels(tmp_path / "v3.mat", **SIZES), expected)
    for station in (0, 1):
        for name, values in pad_columns(DEEPMIMO, np.nan).items():
            savemat(tmp_path / f"{name}_t001_tx00{station}_r000.mat", {name: values[station:]})
    with pytest.raises(FedspimError, match="--variable: t001_tx000_r000"):
        read_channels(tmp_path)
    np.testing.assert_allclose(read_channels(tmp_path, "t001_tx001_r000", **SIZES), expected[1:])


DELAYS = RNG.uniform(1e-7, 3e-7, (6, 3))
SIONNA = dict(
    zip(["phi_t", "theta_t", "phi_r", "theta_r", "tau"], np.stack([*RADIANS, DELAYS])[:, :, None], strict=True)
)
ON_SINGLE_ANTENNAS = GAINS[:, None, None, None, :, None]
ON_ARRAYS = compute_path_matrices()[:, :, None, :, :, None]


@pytest.mark.parametrize("baseband", [ON_SINGLE_ANTENNAS, ON_ARRAYS])
def test_sionna_passband_coefficients_get_the_carrier_phase(save_npz, baseband):
    passband = baseband[..., 0] * np.exp(2j * np.pi * 28e9 * DELAYS)[:, None, None, None]
    for coefficients in (passband, (passband.real, passband.imag)):
        actual = read_channels(save_npz(a=coefficients, frequency_hz=28e9, **SIONNA), **SIZES)
        np.testing.assert_allclose(actual, compute_path_matrices().sum(axis=-1))
        with pytest.raises(FedspimError, match=r"paths\.cir"):
            read_channels(save_npz(a=coefficients, **SIONNA), **SIZES)


@pytest.mark.parametrize("coefficients", [ON_SINGLE_ANTENNAS, ON_ARRAYS])
def test_sionna_batch_axis_is_read(save_npz, coefficients):
    batched = {name: array.reshape(2, 3, *array.shape[1:]) for name, array in (SIONNA | {"a": coefficients}).items()}
    np.testing.assert_allclose(read_channels(save_npz(**batched), "a", **SIZES), compute_path_matrices().sum(axis=-1))


@pytest.mark.parametrize("tau", [SIONNA["tau"], np.broadcast_to(DELAYS[:, None, None, None], (6, 4, 1, 32, 3))])
def test_sionna_impulse_response_gives_a_band(save_npz, tau):
    phasors = np.exp(-2j * np.pi * DELAYS[..., None] * [-25e6, 25e6])
    expected = np.einsum("nrtl,nlk->nkrt", compute_path_matrices(), phasors)
    np.testing.assert_allclose(read_channels(save_npz(a=ON_ARRAYS, tau=tau), subcarriers=2), expected)
    with pytest.raises(FedspimError, match="3 times"):
        read_channels(save_npz(a=ON_ARRAYS.repeat(3, axis=-1), tau=tau), subcarriers=2)


@pytest.mark.parametrize("subcarriers", [1, 3])
def test_sionna_polarizations_become_rows(save_npz, subcarriers):
    polarized = ON_SINGLE_ANTENNAS * RNG.uniform(-1, 1, (6, 2, 1, 1, 3, 1))
    rows = [
        read_channels(save_npz(a=polarized[:, [row]], **SIONNA), rx_antennas=1, subcarriers=subcarriers)
        for row in (0, 1)
    ]
    path = save_npz(a=polarized, **SIONNA)
    np.testing.assert_array_equal(read_channels(path, subcarriers=subcarriers), np.concatenate(rows, axis=-2))
    with pytest.raises(FedspimError, match="2 receive antennas or polarizations"):
        read_channels(path, rx_antennas=4)


def test_deepmimo_3_scenario_joins_user_ranges_and_gives_its_carrier(save_npz, tmp_path):
    band = SIZES | {"subcarriers": 2, "bandwidth_hz": 1e9}
    expected = read_channels(save_npz(**pad_columns(DEEPMIMO, np.nan)), carrier_hz=6e10, **band)
    users = [
        {"p": paths[:, is_path]} for paths, is_path in zip(np.stack([*DEEPMIMO.values()], axis=1), IS_PATH, strict=True)
    ]
    savemat(tmp_path / "params.mat", {"carrier_freq": 6e10})
    for name, selected in {"BS1_UE_10-14": users[2:], "BS1_UE_8-10": users[:2], "BS1_BS": users[1:3]}.items():
        savemat(tmp_path / f"{name}.mat", {"channels": create_cells(selected)})
    np.testing.assert_array_equal(read_channels(tmp_path, **band), expected)
    savemat(tmp_path / "BS2_UE_0-4.mat", {"channels": create_cells(users[2:])})
    with pytest.raises(FedspimError, match="--variable: BS1, BS2"):
        read_channels(tmp_path)
    np.testing.assert_array_equal(read_channels(tmp_path, "BS2", **band), expected[2:])


@pytest.mark.parametrize(("row_count", "column_count"), [(4, 16), (2, 8), (8, 4)])
def test_antennas_numbered_row_by_row_are_detected(save_npz, row_count, column_count):
    arrays = {"rx_antennas": 1, "tx_antennas": row_count * column_count, "tx_rows": row_count}
    by_columns = simulate(400, users=1, **arrays)[:, 0]
    np.testing.assert_array_equal(read_channels(save_npz(H=by_columns), **arrays), by_columns)
    by_rows = by_columns.reshape(400, 1, column_count, row_count).mT[:, :, ::-1].reshape(400, 1, -1)
    with pytest.raises(FedspimError, match=f"set tx_rows={column_count}"):
        read_channels(save_npz(H=by_rows), **arrays)
    np.testing.assert_array_equal(read_channels(save_npz(H=by_rows), **arrays | {"tx_rows": column_count}), by_rows)


def test_nyusim_paths_are_summed(save_mat):
    path = save_mat(CIR_MIMO={"H": create_cells(CHANNELS), "H_ensemble": CHANNELS.sum(axis=0)})
    for variable in (None, "CIR_MIMO.H"):
        np.testing.assert_allclose(read_channels(path, variable), CHANNELS.sum(axis=0, keepdims=True))


def test_two_dimensional_cell_array_keeps_both_axes(tmp_path):
    savemat(tmp_path / "h.mat", {"H": create_cells(CHANNELS).reshape(2, 3)})
    with pytest.raises(FedspimError, match="--axes n,f,rx,tx"):
        read_channels(tmp_path / "h.mat")
    np.testing.assert_array_equal(read_channels(tmp_path / "h.mat", axes="n,f,rx,tx"), CHANNELS.reshape(2, 3, 4, 32))


@pytest.mark.parametrize("name", ["h.h5", "h.mat"])
def test_octave_hdf5_has_the_axes_that_size_shows(tmp_path, name):
    def store_variable(parent, name, value):
        group = parent.create_group(name)
        group.attrs["OCTAVE_NEW_FORMAT"] = np.uint8(1)
        if value is not None:
            group["value"] = np.rec.fromarrays([value.T.real, value.T.imag], names="real,imag")
        return group

    with h5py.File(tmp_path / name, "w") as file:
        store_variable(file, "H", CHANNELS.transpose(1, 2, 0))
        cell = store_variable(file, "C", None).create_group("value")
        cell["dims"] = [3, 2]
        for index, channel in enumerate(CHANNELS.reshape(2, 3, 4, 32).swapaxes(0, 1).reshape(6, 4, 32)):
            store_variable(cell, f"_{index}", channel)
    np.testing.assert_array_equal(read_channels(tmp_path / name, "H", "rx,tx,n"), CHANNELS)
    np.testing.assert_array_equal(read_channels(tmp_path / name, "C", "n,n,rx,tx"), CHANNELS)


def test_scalar_carrier_in_an_hdf5_group_is_used(save_npz, tmp_path):
    columns = pad_columns(PATH_COLUMNS, 0) | {"delay": DELAYS, "frequency_hz": 3.5e9}
    with h5py.File(tmp_path / "h.h5", "w") as file:
        file.create_group("rays").update(columns)
    expected = read_channels(save_npz(**columns), subcarriers=2)
    np.testing.assert_array_equal(read_channels(tmp_path / "h.h5", subcarriers=2), expected)


def test_parts_in_two_files_are_joined_unless_they_have_an_offset(tmp_path):
    np.save(tmp_path / "site_real.npy", CHANNELS.real)
    np.save(tmp_path / "site_imag.npy", CHANNELS.imag)
    for path in (tmp_path, tmp_path / "site_real.npy", tmp_path / "site_imag.npy"):
        np.testing.assert_array_equal(read_channels(path), CHANNELS)
    np.save(tmp_path / "site_real.npy", CHANNELS.real + 10)
    with pytest.raises(FedspimError, match="with an offset"):
        read_channels(tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"), [("h.mat", "save it with -v7"), ("h.pt", r"H\.numpy"), ("h.xlsx", "as CSV"), ("h.zip", "Unpack")]
)
def test_unsupported_format_gets_conversion_advice(tmp_path, name, cause):
    (tmp_path / name).write_text("# Created by Octave 9.2.0\n", encoding="utf-8")
    with pytest.raises(FedspimError, match=cause):
        read_channels(tmp_path / name)


def format_insite_paths():
    lines = ["# Receiver Set: grid", "6"]
    for receiver, is_path in enumerate(IS_PATH):
        lines += [f"{receiver + 1} {is_path.sum()}", *["-90 2e-07 1e-08"] * bool(is_path.any())]
        for index in np.flatnonzero(is_path):
            values = " ".join(str(DEEPMIMO[name][receiver, index]) for name in INSITE_ORDER)
            lines += [f"{index + 1} 1 {values}", "Tx-R-Rx", "0 0 10", "5 5 5", f"{receiver} 7 1.5"]
    return "\n".join(lines) + "\n"


INSITE_ORDER = ("power", "phase", "delay", "aoa_el", "aoa_az", "aod_el", "aod_az")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_insite_paths_keep_a_row_for_each_receiver(tmp_path, newline):
    (tmp_path / "a.p2m").write_text(format_insite_paths(), encoding="utf-8", newline=newline)
    np.testing.assert_allclose(
        read_channels(tmp_path / "a.p2m", **SIZES), compute_path_matrices(centered_phase=False).sum(axis=-1)
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_insite_paths().rpartition("Tx-R-Rx")[0], "cut short"),
        (format_insite_paths().replace("\n6\n", "\n5\n"), "after the 5 receivers"),
        (format_insite_paths().replace("\n6\n", "\n1e12\n"), "from 0 to 1,000,000"),
        (format_insite_paths().replace("\n2 1\n", "\n1 1\n"), "repeats receiver 1 in line 4"),
        (format_insite_paths().replace(f" {PHASE[1, 0]}", ""), "no phase in line 6"),
        ("# power\n1 0.0 0.0 1.5 10.0 -90.0 12.0\n", "Propagation Paths"),
    ],
)
def test_invalid_insite_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "a.p2m").write_text(text, encoding="utf-8")
    with pytest.raises(FedspimError, match=cause):
        read_channels(tmp_path / "a.p2m")
