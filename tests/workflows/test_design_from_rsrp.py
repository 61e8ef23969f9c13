"""Ranked beams from a table of RSRP, by `design`."""

import numpy as np
import pytest
import scipy.io

from fedspim import api
from fedspim.config.source import DataSource
from fedspim.storage.model_file import serialize_model
from fedspim.workflows.design.command import design_file
from support.rsrp import CODEBOOK_SIZE, PRESETS, create_passes, replay_tracker, train_cached, write_table

PASSES = create_passes(2, seed=1)
SWEEPS_DB = PASSES[0]


@pytest.fixture
def design(tmp_path):
    def design_beams(preset, columns, out="beams.npz", overrides=None, **options):
        model_path = tmp_path / "model.safetensors"
        model_path.write_bytes(serialize_model(train_cached(preset).model))
        source = DataSource(path=write_table(tmp_path / "table.csv", columns))
        design_file(source, tmp_path / out, overrides or {}, model_path, **options)
        return scipy.io.loadmat(tmp_path / out) if out.endswith(".mat") else dict(np.load(tmp_path / out))

    return design_beams


def name_columns(rows, numbers=None):
    numbers = range(rows.shape[1]) if numbers is None else numbers
    return {f"rsrp_db_{number}": column for number, column in zip(numbers, rows.T, strict=True)}


def get_set_b():
    return api.get_measured_beams(train_cached("prediction").model)


def predict_rankings(sweeps_db):
    return api.predict_beams(sweeps_db[:, get_set_b()], train_cached("prediction").model)


@pytest.mark.parametrize("layout", ["beam", "beam from 1", "position", "position from 1", "reversed", "full sweep"])
def test_predictor_accepts_set_b_or_full_sweeps(design, layout):
    set_b = get_set_b()
    columns = {
        "beam": name_columns(SWEEPS_DB[:, set_b], set_b),
        "beam from 1": name_columns(SWEEPS_DB[:, set_b], set_b + 1),
        "position": name_columns(SWEEPS_DB[:, set_b]),
        "position from 1": name_columns(SWEEPS_DB[:, set_b], range(1, len(set_b) + 1)),
        "reversed": name_columns(SWEEPS_DB[:, set_b[::-1]], set_b[::-1]),
        "full sweep": name_columns(SWEEPS_DB),
    }[layout]
    result = design("prediction", columns)
    assert result.keys() == {"beams", "measured"}
    np.testing.assert_array_equal(result["beams"], predict_rankings(SWEEPS_DB))
    assert [np.flatnonzero(row).tolist() for row in result["measured"]] == [set_b.tolist()] * len(SWEEPS_DB)


def test_predictor_rejects_other_beams(design, tmp_path):
    with pytest.raises(api.FedspimError, match="but the model measures"):
        design("prediction", name_columns(SWEEPS_DB[:, get_set_b()], get_set_b() + 2))
    assert not (tmp_path / "beams.npz").exists()


@pytest.mark.parametrize(("preset", "column_count"), [("prediction", 5), ("tracking", 4), ("tracking", 15)])
def test_wrong_column_count_is_rejected(design, preset, column_count):
    with pytest.raises(api.FedspimError, match=str(CODEBOOK_SIZE)):
        design(preset, name_columns(SWEEPS_DB[:, :column_count]))


def test_tracker_follows_interleaved_sequences_in_time_order(design):
    rankings = np.concatenate([replay_tracker(train_cached("tracking").model, rows)[1] for rows in PASSES])
    order = np.random.default_rng(0).permutation(len(rankings))
    sequences, times = np.divmod(order, len(SWEEPS_DB))
    result = design("tracking", {"sequence": sequences, "time": times} | name_columns(np.concatenate(PASSES)[order]))
    np.testing.assert_array_equal(result["beams"], rankings[order])
    np.testing.assert_array_equal(result["measured"].all(axis=1), times == 0)


@pytest.mark.parametrize("preset", PRESETS)
def test_rows_without_a_detected_beam_are_kept(design, preset):
    sweeps_db = SWEEPS_DB.copy()
    sweeps_db[[0, 5]] = np.nan
    beams = design(preset, name_columns(sweeps_db))["beams"]
    np.testing.assert_array_equal(np.sort(beams), np.tile(np.arange(CODEBOOK_SIZE), (len(sweeps_db), 1)))
    assert np.abs(beams[-3:, 0] - SWEEPS_DB[-3:].argmax(axis=1)).max() <= 2


@pytest.mark.parametrize("out", ["beams.npz", "beams.mat"])
def test_output_has_ids_and_can_be_replaced(design, out):
    for prefix, sweeps_db in zip("ab", PASSES, strict=True):
        ids = [f"{prefix}{row:02}" for row in range(len(sweeps_db))]
        result = design("prediction", {"id": ids} | name_columns(sweeps_db), out)
        assert np.hstack(result["ids"].ravel()).tolist() == ids
        np.testing.assert_array_equal(result["beams"], predict_rankings(sweeps_db))
        assert result["measured"].sum() == len(sweeps_db) * len(get_set_b())


def test_unrelated_output_is_not_replaced(design, tmp_path):
    np.savez(tmp_path / "beams.npz", beams=[1], notes=[2])
    with pytest.raises(api.FedspimError, match="choose another --out"):
        design("prediction", name_columns(SWEEPS_DB))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"users": 2}, "--users"),
        ({"overrides": {"snr_db": "0"}}, "snr_db"),
        ({"scheme_name": "fft_rule"}, "--scheme"),
        ({"noise_dbm": -90}, "--noise-dbm"),
    ],
)
def test_channel_options_are_rejected(design, options, cause):
    with pytest.raises(api.FedspimError, match=cause):
        design("prediction", name_columns(SWEEPS_DB), **options)
