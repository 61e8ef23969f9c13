"""3GPP's measures against cases worked by hand, and their encoding in a client's metrics."""

import json

import numpy as np
import pytest

from fedspim.evaluation.accuracy import measure_accuracy, rank_beams
from fedspim.federation.messages import Reply, Validation
from fedspim.storage.records import CDF_THRESHOLDS_DB, pool_accuracies


def score_rows(rsrp_db, ranking, measured_counts=2):
    return measure_accuracy(np.float32(rsrp_db), np.array(ranking), measured_counts)


def test_measures_match_hand_calculation():
    rankings = [[0, 1, 2, 3], [1, 2, 0, 3], [2, 1, 3, 0], [3, 0, 1, 2]]
    accuracy = score_rows([[-70, -70.5, -73, -82]] * 4, rankings, [1, 2, 3, 8])
    assert (accuracy.scored_slots, accuracy.top1, accuracy.top3, accuracy.within_1db) == (4, 0.25, 0.75, 0.5)
    assert (accuracy.rsrp_difference_db, accuracy.beams_per_slot) == ((0 + 0.5 + 3 + 12) / 4, 3.5)
    expected_cdf = [np.mean(np.array([0, 0.5, 3, 12]) <= threshold) for threshold in CDF_THRESHOLDS_DB]
    assert accuracy.rsrp_difference_cdf == expected_cdf


def test_tie_with_best_beam_counts_as_best():
    accuracy = score_rows([[5, 1, 5], [5, 1, 5]], [[0], [2]])
    assert (accuracy.top1, accuracy.top3, accuracy.rsrp_difference_db) == (1, 1, 0)


def test_near_tie_does_not_count_as_best():
    accuracy = score_rows([[5, 4.99995]], [[1]])
    assert (accuracy.top1, accuracy.top3, accuracy.within_1db) == (0, 0, 1)


@pytest.mark.parametrize(("weaker_db", "expected"), [(-64.3, 1), (-64.31, 0)])
def test_within_1db_includes_exactly_1db(weaker_db, expected):
    """In single precision, -63.3 - (-64.3) is slightly above 1."""
    assert score_rows([[-63.3, weaker_db]], [[1, 0]]).within_1db == expected


def test_undetected_prediction_counts_as_weakest_detected_value():
    accuracy = score_rows([[10, -np.inf, 8], [9, 3, -np.inf]], [[1, 0, 2], [0, 1, 2]])
    assert (accuracy.top1, accuracy.top3, accuracy.within_1db, accuracy.rsrp_difference_db) == (0.5, 1, 0.5, 3.5)


def test_undetected_prediction_is_never_best():
    accuracy = score_rows([[10, -np.inf]], [[1]])
    assert (accuracy.top1, accuracy.top3, accuracy.within_1db) == (0, 0, 0)


def test_equal_scores_rank_by_beam_index():
    np.testing.assert_array_equal(rank_beams(np.tile([1.0, 2.0], 20)), [*range(1, 40, 2), *range(0, 40, 2)])


def test_pooling_equals_scoring_the_concatenation():
    rng = np.random.default_rng(0)
    rsrp_db = rng.normal(-80, 2, (50, 8))
    ranking = rank_beams(rsrp_db + rng.normal(0, 2, rsrp_db.shape))
    counts = rng.integers(1, 8, 50)
    parts = [score_rows(rsrp_db[rows], ranking[rows], counts[rows]) for rows in np.split(np.arange(50), [1, 12])]
    pooled = pool_accuracies([None, *parts]).get_measures()
    for name, expected in score_rows(rsrp_db, ranking, counts).get_measures().items():
        assert pooled[name] == pytest.approx(expected), name
    assert pool_accuracies([None]) is None


ACCURACY = score_rows([[3, 2.5, 0]] * 3, [[0], [1], [2]])


@pytest.mark.parametrize("accuracy", [ACCURACY, None])
def test_accuracy_round_trips_through_metrics(accuracy):
    reply = Reply(3, b"update", 5, 0.5, accuracy=accuracy)
    assert Reply.from_wire(b"update", 5, reply.encode_metrics()) == reply
    validation = Validation(5, 0.5, 1.5, accuracy=accuracy)
    assert Validation.from_wire(5, 0.5, validation.encode_metrics()) == validation


INVALID_FIELDS = [
    {"scored_slots": 0},
    {"scored_slots": 10**400},
    {"top3": 1.1},
    {"top3": np.nan},
    {"rsrp_difference_db": -1},
    {"rsrp_difference_db": np.inf},
    {"rsrp_difference_cdf": [0.5]},
    {"rsrp_difference_cdf": [np.nan] * len(CDF_THRESHOLDS_DB)},
    {"beams_per_slot": np.nan},
    {"beams_per_slot": 0},  # The break-even count of users divides by it.
    {"beams_per_slot": 1e-320},
]


@pytest.mark.parametrize(
    "encoded",
    [*(json.dumps(ACCURACY.model_dump() | fields) for fields in INVALID_FIELDS), "", "{}", "[]", 0.5, b"\xff"],
    ids=lambda _: "",
)
def test_invalid_accuracy_is_dropped_and_update_is_kept(encoded):
    metrics = {"round": 3, "loss": 0.5, "untrained_loss": 1.5, "accuracy": encoded}
    assert Reply.from_wire(b"update", 5, metrics) == Reply(3, b"update", 5, 0.5)
    assert Validation.from_wire(5, 0.5, metrics) == Validation(5, 0.5, 1.5)
