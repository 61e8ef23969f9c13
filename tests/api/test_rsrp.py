"""The arguments of the API for prediction and tracking. tests/tasks/rsrp covers what the models compute."""

import numpy as np
import pytest

from fedspim import api
from support.federations import TINY as TINY_CHANNEL_SETTINGS
from support.rsrp import CODEBOOK_SIZE, PRESETS, TINY, create_passes, flatten_passes, replay_tracker, train_cached

SWEEPS_DB = create_passes(1, seed=1)[0]
ROWS_DB, LABELS = flatten_passes(create_passes())


@pytest.fixture
def predictor():
    return train_cached("prediction").model


@pytest.fixture
def tracker_model():
    return train_cached("tracking").model


def test_prediction_accepts_any_batch_axes_and_dtype(predictor):
    reports_db = SWEEPS_DB[:, api.get_measured_beams(predictor)].round()
    expected = api.predict_beams(reports_db, predictor)
    assert expected.shape == SWEEPS_DB.shape
    for variant in (reports_db.tolist(), reports_db.astype(np.int8), reports_db.astype(">f8"), reports_db[None]):
        np.testing.assert_array_equal(api.predict_beams(variant, predictor).reshape(expected.shape), expected)
    assert api.predict_beams(reports_db[0], predictor).shape == (CODEBOOK_SIZE,)
    assert api.predict_beams(reports_db[:0], predictor).shape == (0, CODEBOOK_SIZE)


@pytest.mark.parametrize("marker", [np.nan, -999, np.ma.masked])
def test_markers_of_undetected_beams_are_equivalent(predictor, tracker_model, marker):
    expected_db = np.where(SWEEPS_DB < -88, -np.inf, SWEEPS_DB)
    marked_db = np.ma.array(SWEEPS_DB, copy=True) if marker is np.ma.masked else SWEEPS_DB.copy()
    marked_db[SWEEPS_DB < -88] = marker
    set_b = api.get_measured_beams(predictor)
    np.testing.assert_array_equal(*(api.predict_beams(rows[:, set_b], predictor) for rows in (marked_db, expected_db)))
    np.testing.assert_equal(*(replay_tracker(tracker_model, rows) for rows in (marked_db, expected_db)))


@pytest.mark.parametrize(
    ("rsrp_db", "cause"),
    [
        (SWEEPS_DB, "each of 4 beams"),
        (-80.0, "each of 4 beams"),
        ([1j] * 4, "must be real"),
        (["-80"] * 4, "must be real"),
        ([[1, 2, 3, 4], [1, 2, 3]], "different lengths"),
        ([-80, -81, np.inf, np.nan], "no power in dB"),
    ],
)
def test_prediction_rejects_invalid_reports(predictor, rsrp_db, cause):
    with pytest.raises(api.FedspimError, match=cause):
        api.predict_beams(rsrp_db, predictor)


def test_mutating_returned_beams_does_not_affect_model(predictor, tracker_model):
    tracker = api.BeamTracker(tracker_model)
    for get_beams in (lambda: api.get_measured_beams(predictor), tracker.select_beams):
        expected = get_beams().tolist()
        get_beams()[:] = 0
        assert get_beams().tolist() == expected


def test_repeated_selection_and_rejected_update_do_not_advance_tracker(tracker_model):
    tracker = api.BeamTracker(tracker_model)
    for sweep_db, beams, ranking in zip(SWEEPS_DB, *replay_tracker(tracker_model, SWEEPS_DB), strict=True):
        with pytest.raises(api.FedspimError, match="call select_beams"):
            tracker.update(sweep_db[beams])
        tracker.select_beams()
        with pytest.raises(api.FedspimError, match=f"each of {len(beams)} beams"):
            tracker.update(sweep_db[beams][1:])
        with pytest.raises(api.FedspimError, match="one user"):
            tracker.update(sweep_db[None, beams])
        np.testing.assert_array_equal(tracker.select_beams(), beams)
        np.testing.assert_array_equal(tracker.update(sweep_db[beams]), ranking)


def test_tracker_sweeps_until_a_beam_is_detected(tracker_model):
    selections, rankings = replay_tracker(tracker_model, np.vstack([np.full((2, CODEBOOK_SIZE), np.nan), SWEEPS_DB]))
    assert list(map(len, selections[:3])) == [CODEBOOK_SIZE] * 3
    assert rankings[2, 0] == SWEEPS_DB[0].argmax()
    np.testing.assert_array_equal(rankings[2:], replay_tracker(tracker_model, SWEEPS_DB)[1])


def test_model_of_another_task_is_rejected(predictor, tracker_model):
    channel_model = api.train(**TINY_CHANNEL_SETTINGS | {"rounds": 1}).model
    for model in (tracker_model, channel_model, "runs/1"):
        with pytest.raises(api.FedspimError, match="must be a predictor"):
            api.get_measured_beams(model)
    for model in (predictor, channel_model):
        with pytest.raises(api.FedspimError, match="must be a tracker"):
            api.BeamTracker(model)
    for model in (predictor, tracker_model):
        with pytest.raises(api.FedspimError, match="from RSRP"):
            api.design(api.simulate(1, users=2, tx_antennas=16, rx_antennas=1), model)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"truth": ROWS_DB}, "do not apply"),
        ({"split": "dirichlet"}, "do not apply"),
        ({"split": "typo"}, "do not apply"),
        ({"channels": None}, "array, which is missing"),
        ({"sequences": LABELS[1:]}, "120 rows to label"),
        ({"measured_beams": CODEBOOK_SIZE}, "lower measured_beams"),
        ({"users": 9}, "lower --users"),
        ({"model": "beamspace"}, "takes no RSRP"),
        ({"preset": None, "measured_beams": 0}, "applies to the presets"),
    ],
)
def test_training_rejects_invalid_arguments(arguments, cause):
    with pytest.raises(api.FedspimError, match=cause):
        api.train(**TINY | {"channels": ROWS_DB, "sequences": LABELS, "preset": "prediction"} | arguments)


@pytest.mark.parametrize("preset", PRESETS)
def test_list_of_arrays_gives_one_client_each(preset):
    summary = api.train(np.split(ROWS_DB, 2), sequences=np.split(LABELS, 2), preset=preset, rounds=1).summary
    assert (summary.users, summary.scored_users, summary.codebook_size) == (2, [0, 1], CODEBOOK_SIZE)
