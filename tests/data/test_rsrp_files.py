"""A table of RSRP gives the same sweeps however it was saved, or an error that names the cause."""

import logging

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from fedspim.config.groups import Settings
from fedspim.config.resolution import format_config, read_config
from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.data.rsrp_loading import ClientTableFile, build_client_tables, read_reports
from fedspim.data.splits import ClientDataFile

ROW_COUNT = 30
RSRP = np.random.default_rng(0).uniform(-110, -60, (ROW_COUNT, 12)).round(2)
RSRP[[0, 0, 4, 9], [0, 11, 5, 11]] = np.nan
ROWS = np.arange(ROW_COUNT)
SEQUENCE = ROWS // 6
INTERLEAVED = np.argsort(ROWS % 6, kind="stable")
REVERSED_IN_SEQUENCE = ROWS.reshape(-1, 6)[:, ::-1].ravel()
NAMES = [f"rsrp_dbm_{index}" for index in range(12)]
BEAMS = dict(zip(NAMES, RSRP.T, strict=True))


def compute_digest(rsrp_db=RSRP, sequence=SEQUENCE):
    return build_client_tables(rsrp_db, sequence, {"users": 1, "measured_beams": 1}, False)[1][0].digest


def format_csv(columns, order=slice(None), missing="", delimiter=",", has_header=True):
    rows = np.array([[missing if cell != cell else str(cell) for cell in column] for column in columns.values()]).T
    return "".join(delimiter.join(map(str, row)) + "\n" for row in [*[columns] * has_header, *rows[order]])


def save_source(directory, content, suffix=".csv", **options):
    path = directory / f"table{suffix}"
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif suffix == ".mat":
        scipy.io.savemat(path, content)
    elif suffix == ".npz":
        np.savez(path, **content)
    else:
        with h5py.File(path, "w") as file:
            file.update(content)
    return DataSource(path=path, **options)


CLEAN = {"sequence": SEQUENCE, **BEAMS}
METADATA = ["id", "x", "lat", "lon", "speed", "bestBeam", "label", "beam_index", "pos_1", "pos_2", "gyro_1", "gyro_2"]
EQUIVALENT_CSV = {
    "clean": format_csv(CLEAN),
    **{f"missing as {text}": format_csv(CLEAN, missing=text) for text in ("NaN", "N/A", "-inf", "-999", "9999", "ND")},
    **{name: format_csv({name: SEQUENCE, **BEAMS}) for name in ("seq_index", "Pass", "trackId", "UE ID", "id")},
    "metadata": format_csv({**dict.fromkeys(METADATA, ROWS), **CLEAN, "rsrp_max": ROWS}),
    "title": "Drive test 3\nDate,2026\n\n" + format_csv(CLEAN),
    "decimal commas": format_csv(CLEAN, delimiter=";").replace(".", ","),
    "numbers as names": format_csv({"": ROWS, "sequence": SEQUENCE, **dict(enumerate(RSRP.T))}),
    "names sorted as text": format_csv(dict(sorted(CLEAN.items()))),
    "names without numbers": format_csv(
        {"run": SEQUENCE, "speed": ROWS, **dict(zip("abcdefghijkl", RSRP.T, strict=True))}
    ),
    "features named x": format_csv({"run": SEQUENCE, **{f"x{index}": RSRP[:, index] for index in range(12)}}),
    "total": format_csv(CLEAN) + "Total" + ",-1" * 12 + "\n",
    "Windows line ends and spaces": format_csv(CLEAN).replace("\n", "\r\n").replace(",-", ", -"),
    "interleaved": format_csv(CLEAN, INTERLEAVED),
    "numeric times": format_csv({"time (s)": ROWS * 0.5, **CLEAN}, REVERSED_IN_SEQUENCE),
    "ISO times": format_csv(
        {"timestamp": np.datetime64("2026-03-14T23:59:50") + ROWS.astype("m8[s]"), **CLEAN}, REVERSED_IN_SEQUENCE
    ),
    "times of day": format_csv({"time": [f"12:00:{row:02}" for row in ROWS], **CLEAN}, REVERSED_IN_SEQUENCE),
    "other times": format_csv({"time": [f"1/2/2026 9:{row}" for row in ROWS], **CLEAN}),
    "slots that wrap": format_csv({"slot": ROWS % 4, **CLEAN}),
    "numbers that restart for each user": format_csv({"user": SEQUENCE // 2, "pass": SEQUENCE % 2, **BEAMS}),
    "row counter beside passes": format_csv({"seq": ROWS, "pass": SEQUENCE, **BEAMS}),
    "undetected rows": format_csv(CLEAN) + "," * 12 + "\n" + "4" + "," * 12 + "\n",
}


@pytest.mark.parametrize("case", EQUIVALENT_CSV)
def test_csv_variants_give_the_same_sweeps(tmp_path, case):
    assert ClientTableFile.open(save_source(tmp_path, EQUIVALENT_CSV[case], unit="dbm")).digest == compute_digest()


@pytest.mark.parametrize(
    "text",
    [
        format_csv(BEAMS, has_header=False),
        format_csv(BEAMS, has_header=False, missing="nan", delimiter=" "),
        format_csv({"id": [f"row{row}" for row in ROWS], **BEAMS}, has_header=False),
        format_csv(dict(enumerate(RSRP.T))),
        format_csv({"": ROWS, **dict(enumerate(RSRP.T))}),
        format_csv({"user": ["phone"] * ROW_COUNT, **BEAMS}),
    ],
    ids=["no header", "spaces", "ids", "numbers", "pandas", "one user"],
)
def test_csv_without_sequences_keeps_every_beam(tmp_path, text):
    assert ClientTableFile.open(save_source(tmp_path, text, unit="dbm")).digest == compute_digest(sequence=None)


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".h5"])
@pytest.mark.parametrize(
    "content",
    [
        {"rsrp_dbm": RSRP, "sequence": SEQUENCE, "position": np.ones((ROW_COUNT, 3)), "carrier": 28e9},
        {"rsrp_db": RSRP.T, "sequence": SEQUENCE.astype(float), "codebook_angles": np.ones((2, 12))},
        {"power_linear": np.nan_to_num(10 ** (RSRP / 10)), "ue_id": SEQUENCE.astype("S")},
        {"rsrp_db": RSRP[REVERSED_IN_SEQUENCE], "sequence": SEQUENCE, "time": REVERSED_IN_SEQUENCE},
        {"data": np.c_[SEQUENCE, RSRP], "columns": np.array(list(CLEAN), dtype="S")},
        CLEAN,
    ],
    ids=["metadata", "transposed", "linear", "times", "column names", "a variable for each column"],
)
def test_array_variants_give_the_same_sweeps(tmp_path, content, suffix):
    assert ClientTableFile.open(save_source(tmp_path, content, suffix)).digest == compute_digest()


def test_ambiguous_orientation_needs_the_axes(tmp_path):
    content = {"rsrp_db": RSRP.T}
    with pytest.raises(FedspimError, match="12 sweeps of 30 beams or the reverse"):
        ClientTableFile.open(save_source(tmp_path, content, ".mat"))
    assert ClientTableFile.open(save_source(tmp_path, content, ".mat", axes="beam,n")).digest == compute_digest(
        RSRP, None
    )
    assert ClientTableFile.open(save_source(tmp_path, content, ".mat", axes="n,beam")).digest == compute_digest(
        RSRP.T, None
    )


LONG_FORMAT = {"time": ROWS // 6, "beam": ROWS % 6, "rsrp_dbm": RSRP[:, 1]}
STRONGEST_BEAMS = {f"{name}_{rank}": ROWS for rank in range(4) for name in ("ssb_index", "rsrp_dbm")}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no row"),
        (format_csv(CLEAN).replace("_dbm", ""), "does not state the unit"),
        (format_csv(LONG_FORMAT), "long format"),
        (LONG_FORMAT, "long format"),
        (format_csv(STRONGEST_BEAMS), "lists the strongest beams"),
        (format_csv({**CLEAN, **{f"sinr_db_{index}": ROWS for index in range(12)}}), "several sets"),
        (format_csv({name: CLEAN[name] for name in CLEAN if name != NAMES[5]}), "no column for beam 5"),
        (format_csv(CLEAN, missing="0"), "0 for beam 0 in line 2, .* replace it with NaN"),
        (format_csv(CLEAN, missing="oops"), "'oops' in line 2, column 2"),
        (format_csv({"sequence": [*SEQUENCE[:-1], np.nan], **BEAMS}), "no 'sequence' in line 31"),
        (format_csv({"index": ROWS, **BEAMS}, has_header=False), "first column that ascends"),
        (format_csv({"text": ["approx 3", *RSRP[1:, 1]], **BEAMS}, has_header=False), "line 1"),
        ({"power_linear": RSRP}, "cannot be negative"),
        ({"rsrp_db": RSRP**2}, "too large for a power in dB"),
        ({"rsrp_db": np.full((20, 12), np.inf)}, "not a power"),
        ({"rsrp_db": RSRP * np.nan}, "no row with a detected beam"),
        ({"rsrp_db": RSRP[:0]}, "no row"),
        ({"rsrp_db": RSRP, "sequence": SEQUENCE[1:]}, "29 labels in sequence, but has 30 rows"),
        ({"rsrp_db": RSRP, "rsrp_dbm": RSRP}, "--variable"),
        ({"rsrp_db": RSRP.reshape(5, 6, 12)}, "concatenate the sweeps"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_table_is_rejected_with_its_cause(tmp_path, content, cause):
    with pytest.raises(FedspimError, match=cause):
        ClientTableFile.open(save_source(tmp_path, content, ".csv" if isinstance(content, str) else ".npz"))


@pytest.mark.parametrize("shape", [(10**9, 64), (10**4, 2000), (10**6, 1024), (64, 10**9)])
def test_declared_size_is_checked_before_reading(tmp_path, shape):
    with h5py.File(tmp_path / "table.h5", "w") as file:
        file.create_dataset("rsrp_db", shape, float, chunks=True)
    with pytest.raises(FedspimError, match="past the limit"):
        ClientTableFile.open(DataSource(path=tmp_path / "table.h5"))


def test_unparsable_times_are_reported(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("fedspim"), "propagate", True)
    ClientTableFile.open(save_source(tmp_path, EQUIVALENT_CSV["other times"]))
    assert "keep the file's order" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        {"H": np.ones((9, 2, 16), complex), "rsrp_db": RSRP},
        {"H": np.ones((9, 2, 16, 2))},
        {"H_real": RSRP, "H_imag": RSRP},
        {"power_db": RSRP, "aod_azimuth_deg": RSRP},
        dict.fromkeys(("power", "phase", "aod_az", "aod_el", "aoa_az", "aoa_el"), RSRP),
    ],
    ids=lambda content: "+".join(content),
)
def test_channels_are_not_tables_and_reject_a_unit(tmp_path, content):
    source = save_source(tmp_path, content, ".npz", unit="db")
    assert ClientTableFile.open(source) is None
    with pytest.raises(FedspimError, match="--unit applies to a table of powers"):
        ClientDataFile(source)


def test_real_part_in_a_file_of_its_own_is_not_a_table(tmp_path):
    for part in ("real", "imag"):
        np.save(tmp_path / f"H_{part}.npy", RSRP)
    assert ClientTableFile.open(DataSource(path=tmp_path / "H_real.npy")) is None


def test_reading_options_survive_the_config_file(tmp_path):
    source = DataSource(path=tmp_path / "table.csv", unit="dbm", has_header=False)
    (tmp_path / "config.toml").write_text(format_config(Settings(), source))
    assert read_config(tmp_path / "config.toml").data == source


def test_reports_keep_their_rows_and_sort_their_columns(tmp_path):
    text = "user,time,rsrp_11,rsrp_19,rsrp_3\na,2,-71,-72,-70\nb,1,,,\na,1,-81,,-80\n"
    reports = read_reports(save_source(tmp_path, text, unit="dbm"), [3, 64])
    assert reports.rsrp_db.tolist() == [[-70, -71, -72], [-np.inf] * 3, [-80, -81, -np.inf]]
    assert (reports.ids.tolist(), reports.beam_numbers) == (["a", "b", "a"], [3, 11, 19])
    assert [rows.tolist() for rows in reports.sequences] == [[2, 0], [1]]
    with pytest.raises(FedspimError, match=r"3 power columns .* but 8 or 64 are expected"):
        read_reports(save_source(tmp_path, text, unit="dbm"), [64, 8])


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
@pytest.mark.parametrize("rows", [RSRP[1], RSRP[1:3]], ids=["vector", "two rows"])
def test_few_reports_are_not_transposed(tmp_path, rows, suffix):
    reports = read_reports(save_source(tmp_path, {"rsrp_db": rows, "carrier": 28e9, "snr": 3}, suffix), [12])
    np.testing.assert_allclose(reports.rsrp_db, np.atleast_2d(rows))
    assert (reports.ids, reports.beam_numbers, len(reports.sequences)) == (None, None, 1)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 1000),
    shape=st.tuples(st.integers(1, 12), st.integers(2, 20)),
    missing=st.sampled_from(["", "nan", "N/A", "-9999", "not detected"]),
    delimiter=st.sampled_from(",;\t|"),
    metadata=st.lists(st.sampled_from(["id", "time", "lat", "speed", "best_beam", "sequence"]), unique=True),
)
def test_csv_round_trip_keeps_every_power(tmp_path_factory, seed, shape, missing, delimiter, metadata):
    rng = np.random.default_rng(seed)
    rsrp_db = np.where(rng.random(shape) < 0.4, np.nan, rng.uniform(-120, -50, shape).round(1))
    rsrp_db[:, rng.integers(shape[1])] = -55.5
    columns = [(f"rsrp_{beam} (dBm)", column) for beam, column in enumerate(rsrp_db.T)]
    columns += [(name, np.arange(shape[0])) for name in metadata]
    text = format_csv(dict(columns[i] for i in rng.permutation(len(columns))), missing=missing, delimiter=delimiter)
    reports = read_reports(save_source(tmp_path_factory.mktemp("csv"), text), [shape[1]])
    np.testing.assert_array_equal(reports.rsrp_db, np.nan_to_num(rsrp_db, nan=-np.inf).astype(np.float32))
