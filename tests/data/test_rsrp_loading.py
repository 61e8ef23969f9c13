"""Sequences are held out whole and reach exactly one client, from tables and from channels."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedspim.config.presets import get_preset_values
from fedspim.config.resolution import check_settings
from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.data.digests import get_base_digest
from fedspim.data.rsrp_loading import ClientTableFile, build_client_tables, load_client_tables, read_whole_table
from fedspim.data.rsrp_splits import split_sequences
from fedspim.data.splits import ClientDataFile
from fedspim.radio.arrays import steering_vectors
from support import ROOT

VALUES = get_preset_values("tracking")
DEEPSENSE = ROOT.parent / "shared/data/deepsense"
SEQUENCE = np.arange(800) // 40
property_settings = settings(max_examples=50, deadline=None, derandomize=True, database=None)


def create_sweeps(best_beams, seed=0):
    """Return noisy sweeps of 48 beams that peak at `best_beams`."""
    distances = abs(np.arange(48) - np.asarray(best_beams)[:, None])
    return -np.minimum(distances**2, 25) + np.random.default_rng(seed).normal(0, 0.1, distances.shape)


MOVING = create_sweeps(np.arange(800) % 40 + 4)


def save_source(path, **arrays):
    np.savez(path, **arrays)
    return DataSource(path=path)


def list_sequences(tables):
    return [[[rows.tolist() for rows in part] for part in (table.training, table.held_out)] for table in tables]


@property_settings
@given(count=st.integers(1, 300), percent=st.integers(0, 99))
def test_split_matches_exact_arithmetic(count, percent):
    fraction = Fraction(percent, 100)
    expected = [index for index in range(count) if (index + 1) * fraction // 1 > index * fraction // 1]
    expected = expected or [count - 1] * (percent > 0 and count > 1)
    training, held_out = split_sequences(range(count), percent / 100)
    assert held_out == expected
    assert sorted(training + held_out) == list(range(count))
    assert training


@property_settings
@given(labels=st.lists(st.integers(0, 30), min_size=1, max_size=80), users=st.integers(1, 5), seed=st.integers(0, 9))
def test_each_sequence_reaches_one_client_whole(labels, users, seed):
    rsrp_db = np.tile(np.arange(len(labels))[:, None], 6)  # A power is its row's index.
    sequences = [[row for row, other in enumerate(labels) if other == label] for label in dict.fromkeys(labels)]
    expected = split_sequences(sequences, 0.2)
    values = VALUES | {"users": users, "seed": seed}
    if len(expected[0]) < users:
        with pytest.raises(FedspimError, match="needs a training sequence"):
            build_client_tables(rsrp_db, labels, values, False)
        return
    _, tables = build_client_tables(rsrp_db, labels, values, False)
    for name, expected_sequences in zip(("training", "held_out"), expected, strict=True):
        parts = [getattr(table, name) for table in tables]
        assert sorted(rows[:, 0].tolist() for part in parts for rows in part) == expected_sequences
        assert np.ptp(list(map(len, parts))) <= 1


def test_rows_without_sequences_are_cut_into_contiguous_blocks():
    _, tables = build_client_tables(np.tile(np.arange(800)[:, None] / 8, 6), None, VALUES, False)
    assert {(len(table.training), len(table.held_out)) for table in tables} == {(4, 1)}
    assert all((np.diff(rows, axis=0) == 1 / 8).all() for table in tables for rows in table.training + table.held_out)


def test_file_sets_the_sizes_and_loads_identically_again(tmp_path):
    source = save_source(tmp_path / "table.npz", rsrp_db=MOVING, sequence=SEQUENCE)
    run_settings, tables = load_client_tables(source, VALUES, True)
    assert (run_settings.codebook_size, run_settings.users, run_settings.channels_per_user) == (48, 8, 120)
    digests = [table.digest for table in tables]
    assert len(set(digests)) == 8
    assert max(map(len, digests)) <= 64
    for other_settings, other_tables in (
        load_client_tables(source, run_settings.model_dump(), True),
        build_client_tables(MOVING, SEQUENCE, VALUES, True),
    ):
        assert (other_settings, [table.digest for table in other_tables]) == (run_settings, digests)
        assert list_sequences(other_tables) == list_sequences(tables)
    whole = read_whole_table(source, run_settings, True)
    assert (whole.training, len(whole.held_out), whole.codebook_size) == ([], 20, 48)
    assert set(map(get_base_digest, digests)) == {get_base_digest(whole.digest)}


def test_digest_covers_values_order_and_grouping():
    variants = [
        (MOVING, SEQUENCE),
        (MOVING + 1, SEQUENCE),
        (MOVING[::-1], SEQUENCE),
        (MOVING, SEQUENCE // 2),
        (MOVING, None),
    ]
    assert len({build_client_tables(*variant, VALUES, False)[1][0].digest for variant in variants}) == len(variants)


def test_directory_client_column_list_and_remote_clients_agree(tmp_path):
    (directory := tmp_path / "clients").mkdir()
    parts = {"user2": MOVING[:400], "user10": MOVING[400:]}
    sources = [save_source(directory / f"{name}.npz", rsrp_db=parts[name], sequence=SEQUENCE[:400]) for name in parts]
    run_settings, tables = load_client_tables(DataSource(path=directory), VALUES, True)
    assert (run_settings.users, [len(table.held_out) for table in tables]) == (2, [2, 2])
    remote_tables = [ClientTableFile.open(source).load_table(run_settings, True) for source in sources]
    array_tables = build_client_tables(list(parts.values()), [SEQUENCE[:400]] * 2, VALUES, True)[1]
    for other_tables in (remote_tables, array_tables):
        assert [table.digest for table in other_tables] == [table.digest for table in tables]
        assert list_sequences(other_tables) == list_sequences(tables)
    clients = np.repeat(list(parts), 400)
    source = save_source(tmp_path / "all.npz", rsrp_db=MOVING, sequence=SEQUENCE % 10, client=clients)
    assert list_sequences(load_client_tables(source, VALUES, True)[1]) == list_sequences(tables)
    assert read_whole_table(DataSource(path=directory), run_settings, True).row_count == 800


def test_remote_client_names_the_codebook_size_to_set(tmp_path):
    file = ClientTableFile.open(save_source(tmp_path / "table.npz", rsrp_db=MOVING))
    with pytest.raises(FedspimError, match="--set codebook_size=48 on the base station"):
        file.load_table(check_settings(VALUES), False)


@pytest.mark.parametrize(
    ("options", "values", "cause"),
    [
        ({"split": "sector"}, {}, "--split sector"),
        ({"truth": "truth.npz"}, {}, "--truth"),
        ({"conjugate": True}, {}, "--conjugate"),
        ({"axes": "n,tx"}, {}, "n,beam or beam,n"),
        ({"unit": "linear"}, {}, "contradicts --unit linear"),
        ({}, {"dirichlet_alpha": 0.5}, "dirichlet_alpha"),
        ({}, {"measured_beams": 48}, "full sweeps"),
    ],
)
def test_inapplicable_options_are_rejected(tmp_path, options, values, cause):
    source = save_source(tmp_path / "table.npz", rsrp_db=MOVING).model_copy(update=options)
    with pytest.raises(FedspimError, match=cause):
        load_client_tables(source, VALUES | values, False)


@pytest.mark.parametrize(
    ("rsrp_db", "sequences", "cause"),
    [
        (MOVING[0], None, r"\(n, B\)"),
        ([], None, r"\(n, B\)"),
        ([[1, 2], [3]], None, "different lengths"),
        (MOVING, SEQUENCE[1:], "800 rows"),
        ([MOVING, MOVING], SEQUENCE, "each of the 2 arrays"),
        ([MOVING, MOVING[:, 1:]], None, "one codebook"),
        (np.zeros((2, 2000)), None, "past the limit"),
    ],
)
def test_invalid_arrays_are_rejected(rsrp_db, sequences, cause):
    with pytest.raises(FedspimError, match=cause):
        build_client_tables(rsrp_db, sequences, VALUES, False)


@pytest.mark.parametrize("slots_per_beam", [1, 4])
@pytest.mark.parametrize("axis", [0, 1], ids=["rows", "columns"])
def test_tracking_rejects_shuffled_rows_or_columns(slots_per_beam, axis):
    rsrp_db = create_sweeps(np.arange(800) // slots_per_beam % 40)
    build_client_tables(rsrp_db, SEQUENCE, VALUES, True)
    shuffled = np.random.default_rng(0).permutation(rsrp_db, axis)
    build_client_tables(shuffled, SEQUENCE, VALUES, False)
    build_client_tables(shuffled[:20], None, VALUES | {"users": 1}, True)
    with pytest.raises(FedspimError, match="cannot be tracked"):
        build_client_tables(shuffled, SEQUENCE, VALUES, True)


@pytest.mark.parametrize("reflection_probability", [0, 0.3])
@pytest.mark.parametrize("spacing", [0, 2], ids=["one position", "many positions"])
def test_tracking_accepts_stationary_users(spacing, reflection_probability):
    is_reflected = np.random.default_rng(0).random(800) < reflection_probability
    build_client_tables(create_sweeps((SEQUENCE * spacing + 20 * is_reflected) % 48), SEQUENCE, VALUES, True)


def test_tracking_rejects_sequences_of_one_row():
    with pytest.raises(FedspimError, match="only sequences of one row"):
        build_client_tables(MOVING, np.arange(800), VALUES, True)


@pytest.mark.skipif(not DEEPSENSE.is_dir(), reason="the measurements are not part of the repository")
@pytest.mark.parametrize("scenario", [1, 3, 5, 7, 9])
def test_deepsense_scenarios_can_be_tracked(scenario):
    source = DataSource(path=DEEPSENSE / f"scenario{scenario}.npz")
    assert load_client_tables(source, VALUES, True)[0].codebook_size == 64


def create_channels(tx_antennas):
    """Return 100 channels with N_R = 2, whose direction and gain in dB rise linearly."""
    responses = steering_vectors(np.linspace(-0.9, 0.9, 100), tx_antennas).T.conj()
    return (10 ** np.linspace(-6, -5, 100)[:, None] * responses)[:, None].repeat(2, axis=1)


@pytest.mark.parametrize(("tx_antennas", "codebook_size"), [(32, 64), (128, 128)])
def test_channels_keep_their_sizes_order_and_path_loss(tmp_path, tx_antennas, codebook_size):
    source = save_source(tmp_path / "channels.npz", H=create_channels(tx_antennas))
    values = VALUES | {"users": 1, "validation_fraction": 0, "pilot_length": 0}
    run_settings, (table,) = load_client_tables(source, values, True)
    sizes = (run_settings.rx_antennas, run_settings.tx_antennas, run_settings.codebook_size)
    assert sizes == (2, tx_antennas, codebook_size)
    rsrp_db = np.concatenate(table.training)
    assert (np.diff(rsrp_db.argmax(axis=1)) >= 0).all()
    gains_db = 10 * np.log10((10 ** (rsrp_db / 10)).sum(axis=1) * tx_antennas / codebook_size)
    np.testing.assert_allclose(gains_db, np.linspace(-10, 10, 100), atol=1e-3)


def test_channels_give_the_same_noisy_table_on_every_route(tmp_path):
    channels = create_channels(32)
    channels[7] = 0
    labels = np.arange(100) % 5
    source = save_source(tmp_path / "channels.npz", H=channels, sequence=labels)
    values = VALUES | {"users": 1}
    run_settings, tables = load_client_tables(source, values, True)
    assert list(map(len, tables[0].training)) == [20, 20, 19, 20]
    file = ClientDataFile(source)
    for other_tables in (
        load_client_tables(source, run_settings.model_dump(), True)[1],
        build_client_tables(channels, labels, values, True)[1],
        [file.load_table(run_settings, True)],
    ):
        assert other_tables[0].digest == file.digest
        assert list_sequences(other_tables) == list_sequences(tables)
    assert list_sequences(load_client_tables(source, values | {"seed": 1}, True)[1]) != list_sequences(tables)
    with pytest.raises(FedspimError, match="codebook_size=32"):
        file.load_table(check_settings(VALUES | {"codebook_size": 16}), True)


def test_path_list_uses_the_arrays_of_the_settings(tmp_path):
    azimuths = dict.fromkeys(["aod_azimuth_deg", "aoa_azimuth_deg"], np.linspace(-50, 50, 100)[:, None])
    elevations = dict.fromkeys(["aod_elevation_deg", "aoa_elevation_deg"], np.zeros((100, 1)))
    source = save_source(tmp_path / "paths.npz", gain=np.ones((100, 1), complex), **azimuths, **elevations)
    run_settings, tables = load_client_tables(source, VALUES, True)
    assert (run_settings.tx_antennas, run_settings.rx_antennas, sum(table.row_count for table in tables)) == (
        16,
        1,
        100,
    )
    assert load_client_tables(source, run_settings.model_dump(), True)[0] == run_settings
