"""What the tracker may see, its budget of beams, and its behaviour on degenerate sweeps."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedspim.evaluation.accuracy import measure_accuracy
from fedspim.storage.records import pool_accuracies
from fedspim.tasks.models import build_network
from fedspim.tasks.rsrp import tracking
from fedspim.tasks.rsrp.dataset import cut_windows
from support.rsrp import (
    compute_shuffled_loss,
    create_passes,
    create_sweeps,
    create_tiny_settings,
    replay_tracker,
    train_cached,
)

UNSEEN_PASSES = create_passes(seed=1)


@pytest.fixture
def model():
    return train_cached("tracking").model


def compute_track(model, sweeps_db):
    ((_, track),) = model.iter_tracks([sweeps_db])
    return track


def test_tracker_follows_unseen_passes(model):
    assert model.compute_accuracy(UNSEEN_PASSES).top1 > 0.7


def test_unmeasured_beams_do_not_affect_track(model):
    rng = np.random.default_rng(0)
    for sweeps_db in UNSEEN_PASSES:
        ranking, is_measured = model.replay_sequence(sweeps_db)
        assert is_measured[0].all()
        assert is_measured[1:].sum(axis=1).mean() <= model.settings.measured_beams
        corrupted_db = np.where(is_measured, sweeps_db, rng.choice(np.float32([-np.inf, -200, 50]), sweeps_db.shape))
        np.testing.assert_equal(model.replay_sequence(corrupted_db), (ranking, is_measured))
        np.testing.assert_equal(compute_track(model, corrupted_db), compute_track(model, sweeps_db))


@pytest.mark.parametrize("slot", [1, 2, 7])
def test_later_slots_do_not_affect_track(model, slot):
    sweeps_db = UNSEEN_PASSES[0]
    edited_db = np.concatenate([sweeps_db[:slot], UNSEEN_PASSES[1][slot:] - 40])
    expected = compute_track(model, sweeps_db)
    edited = compute_track(model, edited_db)
    np.testing.assert_array_equal(edited.scores[: slot - 1], expected.scores[: slot - 1])
    assert not np.allclose(edited.scores[slot - 1], expected.scores[slot - 1])
    # The beams of the first edited slot are selected before it is measured.
    np.testing.assert_array_equal(*(model.replay_sequence(rows)[1][: slot + 1] for rows in (edited_db, sweeps_db)))


def test_constant_offset_does_not_affect_track(model):
    sweeps_db = np.round(UNSEEN_PASSES[0] * 256) / 256  # Makes the addition exact.
    np.testing.assert_equal(model.replay_sequence(sweeps_db + 128), model.replay_sequence(sweeps_db))


@pytest.mark.parametrize("variant", ["exact", "undetected", "quantized"])
def test_beam_tracker_equals_batched_scoring(model, variant):
    network = build_network(model.settings.model_copy(update={"quantize_reports": variant == "quantized"}))
    network.set_weights(model.weights())
    passes = np.where(UNSEEN_PASSES < -87, -np.inf, UNSEEN_PASSES) if variant == "undetected" else UNSEEN_PASSES
    sequences = [sweeps_db[: 2 + index] for index, sweeps_db in enumerate(passes)]
    accuracies = []
    for sweeps_db in sequences:
        selections, rankings = replay_tracker(network, sweeps_db)
        accuracies.append(measure_accuracy(sweeps_db[1:], rankings[1:], list(map(len, selections[1:]))))
    batched = network.compute_accuracy([*sequences, passes[0][:1]]).get_measures()
    for name, expected in pool_accuracies(accuracies).get_measures().items():
        assert batched[name] == pytest.approx(expected), name


def test_training_scores_equal_deployed_scores(model, monkeypatch):
    captured = []
    monkeypatch.setattr(tracking, "compute_ranking_loss", lambda scores, *_: captured.append(scores) or scores)
    model.compute_loss([UNSEEN_PASSES[0]])
    expected = compute_track(model, UNSEEN_PASSES[0]).scores
    np.testing.assert_allclose(captured[0].softmax(-1).detach(), expected / expected.sum(1, keepdims=True), atol=1e-3)


def test_shuffled_labels_fail_to_train(model, monkeypatch):
    monkeypatch.setattr(tracking, "compute_ranking_loss", compute_shuffled_loss)
    shuffled = train_cached.__wrapped__("tracking").model
    assert shuffled.compute_accuracy(UNSEEN_PASSES).top1 < model.compute_accuracy(UNSEEN_PASSES).top1 - 0.25


@pytest.mark.parametrize(("start", "end"), [(2, 13), (13, 2), (3, 9)])
def test_tracker_recovers_after_jump(model, start, end):
    sweeps_db = create_sweeps([start] * 8 + [end] * 14, rng=np.random.default_rng(0))
    _, rankings = replay_tracker(model, sweeps_db)
    assert np.abs(rankings[-6:, 0] - end).max() <= 1


def create_degenerate_sweeps(kind, codebook_size, rng):
    sweeps_db = create_sweeps(rng.uniform(0, codebook_size, 16), codebook_size, rng)
    if kind == "constant":
        sweeps_db[:] = -80
    elif kind == "level changes":
        sweeps_db += rng.choice([-200, 0, 380], (16, 1))
    elif kind == "outages":
        sweeps_db[1:][rng.random(15) < 0.5] = -np.inf
    elif kind == "one detected beam":
        sweeps_db[sweeps_db < sweeps_db.max(axis=1, keepdims=True)] = -np.inf
    return sweeps_db


@pytest.mark.parametrize("kind", ["jumps", "constant", "level changes", "outages", "one detected beam"])
@settings(max_examples=12)
@given(st.data(), st.integers(2, 70), st.booleans(), st.integers(0, 100))
def test_selections_are_distinct_and_within_budget(kind, data, codebook_size, quantize_reports, seed):
    budget = data.draw(st.sampled_from([1, codebook_size - 1]) | st.integers(1, codebook_size - 1))
    network = build_network(
        create_tiny_settings(
            "tracking", codebook_size=codebook_size, measured_beams=budget, quantize_reports=quantize_reports
        )
    )
    rng = np.random.default_rng(seed)
    network.set_weights(network.weights() + 0.3 * rng.standard_normal(network.count_parameters(), np.float32))
    sweeps_db = create_degenerate_sweeps(kind, codebook_size, rng)
    selections, rankings = replay_tracker(network, sweeps_db)
    for beams in selections:
        assert beams.tolist() == sorted(set(beams.tolist()) & set(range(codebook_size))) != []
    assert (np.cumsum([len(beams) - budget for beams in selections[1:]]) <= 0).all()
    assert (np.sort(rankings) == np.arange(codebook_size)).all()
    assert np.isfinite(compute_track(network, sweeps_db).scores).all()
    if kind != "outages":  # Tables have no such rows.
        network.compute_loss([sweeps_db[:6], sweeps_db[6:9]]).backward()
        assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@given(st.lists(st.integers(1, 40), max_size=4), st.integers(1, 11))
def test_windows_score_each_slot_once_within_its_sequence(lengths, first_slots):
    sequences = [100 * index + np.arange(length) for index, length in enumerate(lengths)]
    windows = cut_windows(sequences, first_slots)
    assert all(len(window) > 1 and (np.diff(window) == 1).all() for window in windows)
    assert [slot for window in windows for slot in window[1:]] == [slot for rows in sequences for slot in rows[1:]]
