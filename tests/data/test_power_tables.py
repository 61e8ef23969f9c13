"""Tables of powers keep their rows, the order of their columns, their unit and their ids."""

import h5py
import numpy as np
import pytest
import scipy.io

from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.data.power_units import PowerUnit, parse_unit
from fedspim.data.powers_file import read_power_table
from support import ROOT

POWERS = np.random.default_rng(0).uniform(1, 3000, (3, 12)).round(2)
NAMES = [f"probe_{index}" for index in range(12)]
TEXT_ORDER = sorted(range(12), key=str)
ANGLES = range(-55, 60, 10)
IDS = ["007", "ue 2", "Gaodong"]
SAMPLES = ROOT.parent / "shared/inputs/powers"


def format_csv(*rows, delimiter=",", number_format="{}"):
    def format_cell(cell):
        return number_format.format(cell) if isinstance(cell, float) else str(cell)

    return "".join(delimiter.join(map(format_cell, row)) + "\n" for row in rows)


def insert_first_column(cells, rows=POWERS):
    return [[cell, *row] for cell, row in zip(cells, rows, strict=True)]


@pytest.fixture
def read_table(tmp_path):
    def write_and_read(content, suffix=".csv", unit=PowerUnit.linear, has_header=None, variable=None, beam_count=12):
        path = tmp_path / f"powers{suffix}"
        if suffix == ".csv":
            path.write_text(content, encoding="utf-8", newline="")
        elif suffix == ".mat":
            scipy.io.savemat(path, content)
        elif suffix == ".npz":
            np.savez(path, **content)
        else:
            with h5py.File(path, "w") as file:
                for name, array in content.items():
                    file[name] = array
        return read_power_table(DataSource(path=path, variable=variable), beam_count, unit, has_header)

    return write_and_read


CSV = format_csv(NAMES, *POWERS)
EQUIVALENT_FILES = {
    "no header": format_csv(*POWERS),
    "titles": "Drive test 3\n,,,\nDate,2026\n" + CSV,
    "title without header": "Drive test\n\n" + format_csv(*POWERS),
    "numbered from 0": format_csv(range(12), *POWERS),
    "numbered from 1": format_csv(range(1, 13), *POWERS),
    "names sorted as text": format_csv(np.array(NAMES)[TEXT_ORDER], *POWERS[:, TEXT_ORDER]),
    "numbers sorted as text": format_csv(TEXT_ORDER, *POWERS[:, TEXT_ORDER]),
    "reversed": format_csv([f"tx1 beam-{index}" for index in range(12, 0, -1)], *POWERS[:, ::-1]),
    "ascending angles": format_csv([f"{angle}°" for angle in ANGLES], *POWERS),
    "names without numbers": format_csv("abcdefghijkl", *POWERS),
    "time and position": format_csv(["time (s)", *NAMES, "x"], *([0.5, *row, ""] for row in POWERS)),
    "Excel": "\ufeff" + CSV.replace(",", ";").replace(".", ",").replace("\n", "\r\n") + ";;;\r\n",
    "doubled line ends": CSV.replace("\n", "\r\r\n"),
    "tabs": CSV.replace(",", "\t"),
    "savetxt": "# " + format_csv(NAMES, *POWERS, delimiter="  ", number_format="{:.18e}"),
    "three decimals": format_csv(*POWERS, delimiter=";", number_format="{:.3f}"),
    "thousands separators": format_csv(*POWERS, number_format='"{:,.2f}"'),
    "German separators": format_csv(*POWERS, delimiter=";", number_format="{:,.2f}").translate({44: 46, 46: 44}),
    "total": CSV + format_csv(["Total", *POWERS.sum(axis=0)[1:]]),
    "subtotal": CSV + format_csv(["Subtotal", *POWERS.sum(axis=0)[1:]]),
}


@pytest.mark.parametrize("case", EQUIVALENT_FILES)
def test_csv_variants_give_the_same_table(read_table, case):
    table = read_table(EQUIVALENT_FILES[case])
    np.testing.assert_array_equal(table.values, POWERS)
    assert table.ids is None


@pytest.mark.parametrize(
    "text",
    [
        format_csv(["user", *NAMES], *insert_first_column(IDS)),
        format_csv(["Teilnehmer", *NAMES], *insert_first_column(IDS)),
        format_csv(["cell_id", "user", *NAMES], *insert_first_column("777", insert_first_column(IDS))),
        format_csv(["", *range(12)], *insert_first_column(IDS)),
        format_csv(["", "UE ID", *NAMES], *insert_first_column(range(3), insert_first_column(IDS))),
        format_csv([*NAMES, "id"], *([*row, name] for name, row in zip(IDS, POWERS, strict=True))),
        format_csv(["user", *NAMES], [""] * 13, *insert_first_column(IDS)),
    ],
    ids=lambda text: text[:12],
)
def test_csv_ids_are_read_as_text(read_table, text):
    table = read_table(text)
    np.testing.assert_array_equal(table.values, POWERS)
    assert table.ids.tolist() == IDS


def test_text_ids_need_no_header(read_table):
    assert read_table(format_csv(*insert_first_column("abc"))).ids.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize(
    "row",
    [
        [""] * 12,
        ["N/A"] * 12,
        ["timeout"] * 12,
        ["#N/A", "-", "n/a"] * 4,
        ["no signal"],
        [f"{value} dB" for value in POWERS[0]],
        [f"({value})" for value in POWERS[0]],
        [f"１２．{index}" for index in range(12)],
        ["", *POWERS[0, 1:]],
        ["#DIV/0!", *POWERS[0, 1:]],
        [f"# {POWERS[0, 0]}", *POWERS[0, 1:]],
        POWERS[0, 1:],
    ],
    ids=lambda row: str(row[0]),
)
def test_unreadable_row_is_reported_and_never_skipped(read_table, row, index, has_header):
    rows = [*POWERS[:index], row, *POWERS[index:]]
    with pytest.raises(FedspimError, match=rf"line {index + has_header + 1}\b"):
        read_table(format_csv(*[NAMES] * has_header, *rows))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_csv(NAMES), "no row"),
        ("", "no row"),
        (format_csv(NAMES, "abcdefghijkl", *POWERS), "'a' in line 2"),
        (format_csv(["user", *NAMES[:-1]], *POWERS), "11 power columns"),
        (format_csv(["speed", *NAMES[:-1]], *POWERS), "11 power columns"),
        (format_csv([*NAMES, "probe_12"], *insert_first_column(range(3))), "13 power columns"),
        (format_csv(*insert_first_column(range(3))), "add a header"),
        (format_csv([*NAMES, "x"], *POWERS), "12 columns in line 2, but 13"),
        (format_csv([NAMES[0], *NAMES[:-1]], *POWERS), "order of the beams is ambiguous"),
        (format_csv([f"{angle}°" for angle in reversed(ANGLES)], *POWERS), "order of the beams is ambiguous"),
        (format_csv(["1.234", *[5] * 11], delimiter=";"), "thousands separator"),
        (format_csv(["1.5", *["2,5"] * 11], delimiter=";"), "another decimal mark"),
        (format_csv(["id", *NAMES], ["x" * 300, *POWERS[0]]), "256 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_or_ambiguous_csv_is_rejected(read_table, text, cause):
    with pytest.raises(FedspimError, match=cause):
        read_table(text)


def test_single_column_does_not_lose_a_blank_row(read_table):
    assert read_table("power\n1.5\n2.5\n\n", beam_count=1).values.tolist() == [[1.5], [2.5]]
    with pytest.raises(FedspimError, match="empty row in line 3"):
        read_table("power\n1.5\n\n2.5\n", beam_count=1)


@pytest.mark.parametrize("labels", [ANGLES, np.degrees(np.arcsin(np.linspace(-0.9, 0.9, 12))).round(1)])
def test_ordered_first_row_needs_the_header_option(read_table, labels):
    text = format_csv(labels, *POWERS)
    with pytest.raises(FedspimError, match="--header to read 3 rows, or --no-header to read 4"):
        read_table(text)
    np.testing.assert_array_equal(read_table(text, has_header=True).values, POWERS)
    np.testing.assert_array_equal(read_table(text, has_header=False).values, [labels, *POWERS])


def test_variable_selects_among_sets_of_columns(read_table):
    names = [f"{quantity}_{index}" for index in range(12) for quantity in ("rsrp_dbm", "sinr_db")]
    text = format_csv(names, *np.stack([-POWERS, POWERS], axis=2).reshape(3, 24))
    with pytest.raises(FedspimError, match="--variable"):
        read_table(text)
    table = read_table(text, unit=None, variable="rsrp")
    assert (table.unit, table.values.tolist()) == ("dbm", (-POWERS).tolist())


@pytest.mark.parametrize(
    ("template", "unit"),
    [("snrdB{}", "db"), ("rsrp_{} (dBm)", "dbm"), ("p{}dB", "db"), ("L1_{}_DB", "db"), ("power_linear_{}", "linear")],
)
def test_header_states_the_unit(read_table, template, unit):
    assert read_table(format_csv(map(template.format, range(12)), *POWERS), unit=None).unit == unit


def test_row_of_units_states_the_unit(read_table):
    table = read_table(format_csv(["id", *NAMES], ["", *["[dBm]"] * 12], *insert_first_column(IDS)), unit=None)
    assert (table.unit, table.values.tolist()) == ("dbm", POWERS.tolist())


@pytest.mark.parametrize("name", ["feedback", "receivedBeams", "powers_20dB", "at_20_db", "power_dbw", "db_to_linear"])
def test_other_words_state_no_unit(name):
    assert parse_unit(name) is None


def test_missing_or_contradictory_unit_is_rejected(read_table):
    with_parameter = format_csv([f"{name}_snr20dB" for name in NAMES], *POWERS)
    for content, suffix in ((CSV, ".csv"), (with_parameter, ".csv"), ({"rsrp": POWERS}, ".mat")):
        with pytest.raises(FedspimError, match="--unit linear, --unit db or --unit dbm"):
            read_table(content, suffix, unit=None)
    with pytest.raises(FedspimError, match="states the unit db, which contradicts --unit linear"):
        read_table({"snr_db": POWERS}, ".npz")
    with pytest.raises(FedspimError, match="same unit"):
        read_table(format_csv([f"p{index % 6} {'dB' if index < 6 else 'dBm'}" for index in range(12)], *POWERS))


@pytest.mark.parametrize(
    ("suffix", "ids", "expected"),
    [
        (".npz", IDS, IDS),
        (".npz", [2**60 + 1, 5, 6], [str(2**60 + 1), "5", "6"]),
        (".mat", IDS, IDS),
        (".mat", np.array(IDS, dtype=object), IDS),
        (".mat", [1.0, 20.0, 3.0], ["1", "20", "3"]),
        (".h5", IDS, IDS),
    ],
)
def test_array_files_give_unit_and_ids(read_table, suffix, ids, expected):
    table = read_table({"rsrp_dbm": -POWERS, "user_id": ids, "position": np.ones((3, 3))}, suffix, unit=None)
    assert (table.unit, table.ids.tolist(), table.values.tolist()) == ("dbm", expected, (-POWERS).tolist())


def test_ids_are_not_read_as_powers(read_table):
    powers = np.tile(POWERS, (4, 1))
    table = read_table({"powers": powers, "id": np.arange(12)}, ".mat")
    assert (table.values.tolist(), table.ids[-1]) == (powers.tolist(), "11")


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
def test_structured_array_is_ordered_by_its_field_names(read_table, suffix):
    names = ["id", *(f"snr_db_{index}" for index in TEXT_ORDER)]
    records = np.rec.fromarrays([np.array(IDS, dtype="S"), *POWERS.T[TEXT_ORDER]], names=names)
    table = read_table({"table": records}, suffix, unit=None)
    assert (table.unit, table.ids.tolist(), table.values.tolist()) == ("db", IDS, POWERS.tolist())


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".h5"])
def test_array_is_ordered_by_its_column_names(read_table, suffix):
    content = {"powers": POWERS[:, TEXT_ORDER], "columns": [NAMES[index] for index in TEXT_ORDER]}
    np.testing.assert_array_equal(read_table(content, suffix).values, POWERS)


def test_variable_selects_table_and_ids(read_table):
    content = {"monday": {"powers": POWERS, "id": [1, 2, 3]}, "tuesday": {"powers": POWERS[:2], "id": [8, 9]}}
    with pytest.raises(FedspimError, match="--variable"):
        read_table(content, ".mat")
    for variable in ("tuesday", "tuesday.powers"):
        assert read_table(content, ".mat", variable=variable).ids.tolist() == ["8", "9"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"powers": POWERS.T}, "transpose it"),
        ({"powers": POWERS[:0]}, "no row"),
        ({"powers": POWERS, "ids": [1, 2]}, "2 ids in ids, for 3 rows"),
        ({"powers": POWERS, "columns": NAMES[1:]}, "does not name each of its columns"),
    ],
)
def test_invalid_arrays_are_rejected(read_table, content, cause):
    with pytest.raises(FedspimError, match=cause):
        read_table(content, ".npz")


def test_declared_size_is_checked_before_reading(tmp_path):
    with h5py.File(tmp_path / "powers.h5", "w") as file:
        file.create_dataset("power_linear", (10**9, 12), float, chunks=True)
    with pytest.raises(FedspimError, match="past the limit"):
        read_power_table(DataSource(path=tmp_path / "powers.h5"), 12)


def test_channels_and_paths_are_not_tables(read_table):
    assert read_table({"H": POWERS + 0j}, ".npz") is None
    assert read_table({"power_db": POWERS, "aod_az": POWERS}, ".npz") is None
    assert read_table("channel,power_db,AoD azimuth (°)\n1,2,3\n") is None


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the sample files are not part of the repository")
@pytest.mark.parametrize(
    ("name", "unit", "offset_db"),
    [
        ("columns_sorted_as_text", PowerUnit.linear, None),
        ("with_id_column", PowerUnit.linear, None),
        ("header_of_angles", PowerUnit.linear, None),
        ("db_in_header", None, 0),
        ("db_without_header", PowerUnit.db, 0),
        ("dbm_noise_at_minus_100", None, 100),
    ],
)
def test_sample_files_hold_the_same_powers(name, unit, offset_db):
    has_header = True if name == "header_of_angles" else None
    values = read_power_table(DataSource(path=SAMPLES / f"{name}.csv"), 16, unit, has_header).values
    linear = values if offset_db is None else 10 ** ((values + offset_db) / 10)
    np.testing.assert_allclose(linear, np.loadtxt(SAMPLES / "clean.csv", delimiter=",", skiprows=1), rtol=1e-4)
