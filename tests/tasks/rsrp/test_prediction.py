"""What the predictor may see, and what it must learn."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fedspim import api
from fedspim.tasks.models import build_network
from fedspim.tasks.rsrp import prediction
from support.rsrp import compute_shuffled_loss, create_passes, create_tiny_settings, train_cached, train_on_passes

UNSEEN_DB = np.concatenate(create_passes(seed=1))
MIN_TOP1 = 0.65  # Choosing among the measured beams alone gives about 0.25.


def compute_top1(model, sweeps_db):
    ranking = api.predict_beams(sweeps_db[:, api.get_measured_beams(model)], model)
    return np.mean(ranking[:, 0] == sweeps_db.argmax(axis=1))


@pytest.fixture
def model():
    return train_cached("prediction").model


def test_predictor_finds_unmeasured_best_beams(model):
    assert compute_top1(model, UNSEEN_DB) > MIN_TOP1
    assert model.compute_accuracy([UNSEEN_DB]).top1 == pytest.approx(compute_top1(model, UNSEEN_DB))


def test_unmeasured_beams_do_not_affect_prediction(model):
    ranking, is_measured = model.replay_sequence(UNSEEN_DB)
    assert (is_measured.sum(axis=1) == model.settings.measured_beams).all()
    random_db = np.random.default_rng(0).normal(-80, 30, UNSEEN_DB.shape).astype(np.float32)
    np.testing.assert_array_equal(model.replay_sequence(np.where(is_measured, UNSEEN_DB, random_db))[0], ranking)


def test_other_rows_do_not_affect_prediction(model):
    reports_db = UNSEEN_DB[:, api.get_measured_beams(model)]
    expected = api.predict_beams(reports_db, model)[:, 0]
    assert [api.predict_beams(row, model)[0] for row in reports_db] == expected.tolist()


@pytest.mark.parametrize("offset_db", [-64, 128])
def test_constant_offset_does_not_affect_prediction(model, offset_db):
    sweeps_db = np.round(UNSEEN_DB * 256) / 256  # Makes the addition exact.
    np.testing.assert_array_equal(model.replay_sequence(sweeps_db + offset_db)[0], model.replay_sequence(sweeps_db)[0])


@pytest.mark.parametrize("preset", ["prediction", "tracking"])
def test_constant_offset_does_not_affect_training(preset):
    passes = np.round(create_passes() * 256) / 256
    first, second = (train_on_passes(preset, passes + offset_db).summary for offset_db in (0, 128))
    assert second.validation_loss == pytest.approx(first.validation_loss, rel=1e-3)


def test_shuffled_labels_fail_to_train(monkeypatch):
    monkeypatch.setattr(prediction, "compute_ranking_loss", compute_shuffled_loss)
    model = train_cached.__wrapped__("prediction").model
    assert compute_top1(model, UNSEEN_DB) < 0.25


def test_predictor_learns_permuted_columns_of_odd_codebook():
    codebook_size = 21
    order = np.random.default_rng(0).permutation(codebook_size)
    passes = create_passes(30, codebook_size=codebook_size)[..., order]
    model = train_on_passes("prediction", passes, rounds=100, batch_size=66, measured_beams=6, hidden_units=32).model
    assert compute_top1(model, np.concatenate(create_passes(codebook_size=codebook_size, seed=1))[:, order]) > 0.55


@pytest.mark.parametrize("quantize_reports", [False, True])
def test_deployed_ranking_equals_torch_scores(monkeypatch, quantize_reports):
    """Random weights put the network's inputs in another order than Set B."""
    network = build_network(create_tiny_settings("prediction", quantize_reports=quantize_reports))
    network.set_weights(np.random.default_rng(0).standard_normal(network.count_parameters(), np.float32))
    captured = []
    monkeypatch.setattr(prediction, "compute_ranking_loss", lambda scores, *_: captured.append(scores) or scores)
    with torch.no_grad():
        network.compute_loss(UNSEEN_DB, 1.0, np.random.default_rng(0))
    ranked_scores = np.take_along_axis(captured[0].numpy(), network.replay_sequence(UNSEEN_DB)[0], axis=1)
    assert np.diff(ranked_scores).max() < 1e-4


@settings(max_examples=20)
@given(st.data(), st.integers(2, 40), st.booleans(), st.integers(0, 100))
def test_set_b_and_rankings_are_valid_for_any_size(data, codebook_size, quantize_reports, seed):
    count = data.draw(st.sampled_from([1, codebook_size - 1]) | st.integers(1, codebook_size - 1))
    network = build_network(
        create_tiny_settings(
            "prediction", codebook_size=codebook_size, measured_beams=count, quantize_reports=quantize_reports
        )
    )
    rng = np.random.default_rng(seed)
    network.set_weights(rng.standard_normal(network.count_parameters(), np.float32))
    set_b = api.get_measured_beams(network)
    assert len(set_b) == count
    assert set_b.tolist() == sorted(set(set_b.tolist()) & set(range(codebook_size)))

    sweeps_db = rng.choice(np.float32([-np.inf, -300, -80, 300]), (20, codebook_size))
    sweeps_db[:, 0] = -80  # A row of a table has a detected beam.
    sweeps_db[0] = -80
    reports_db = np.vstack([sweeps_db[:, set_b], np.full(count, np.nan)])
    assert (np.sort(api.predict_beams(reports_db, network)) == np.arange(codebook_size)).all()
    for progress in (0.0, 1.0):
        network.compute_loss(sweeps_db, progress, rng).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
