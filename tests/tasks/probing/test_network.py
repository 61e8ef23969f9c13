"""The probing network's only input is P noisy powers, and it learns from them without label leakage."""

import numpy as np
import pytest
import torch

from fedspim import api
from fedspim.client.user import User
from fedspim.data.channel_set import ChannelSet
from fedspim.data.loading import normalize_channel_set
from fedspim.data.splits import split_channels
from fedspim.learning.model import seed_torch
from fedspim.tasks.models import build_network, create_initial_network
from fedspim.tasks.probing.directions import get_directions
from fedspim.tasks.probing.network import ProbingNetwork
from support.sites import (
    LEARNING,
    TINY,
    compute_powers,
    create_single_path_channels,
    create_site,
    create_tiny_settings,
    receive_beams,
    train_site_model,
)

TEST_CHANNELS = create_site(2000, seed=1)


@pytest.fixture
def recorded_powers(monkeypatch):
    """The powers that are measured in training, and those that precoders are chosen from."""
    calls = []
    measure = ProbingNetwork.measure
    precoders = ProbingNetwork.precoders

    def record(powers):
        calls.append(powers.detach().reshape(-1, 4))
        return powers

    monkeypatch.setattr(ProbingNetwork, "measure", lambda *arguments: record(measure(*arguments)))
    monkeypatch.setattr(ProbingNetwork, "precoders", lambda network, powers: precoders(network, record(powers)))
    return calls


def compute_rate(model, channels=TEST_CHANNELS, transform=lambda powers: powers):
    """Simulate a deployment independently of the scorer. On a single path, the best beam pair has the full gain."""
    rng = np.random.default_rng(0)
    precoders = api.precoders_from_powers(
        transform(compute_powers(receive_beams(channels, api.probes(model), rng))), model
    )
    received = receive_beams(channels, precoders, rng)
    gains = np.abs((np.exp(-1j * np.angle(received)) * (channels @ precoders)).sum(axis=1)) ** 2 / 2
    chosen = gains[np.arange(len(gains)), compute_powers(received).argmax(axis=1)]
    return np.log2(1 + 100 * chosen).mean() / np.log2(1 + 100 * compute_powers(channels).sum(axis=1)).mean()


def perturb_null_space(beams, channels):
    """Return different channels H′ with H′ F = H F for `beams` F."""
    perturbation = create_site(len(channels), seed=2)
    return (channels + 3 * (perturbation - perturbation @ beams @ np.linalg.pinv(beams))).astype(np.complex64)


def test_precoders_depend_on_channels_only_through_powers():
    model = train_site_model().model
    channels = TEST_CHANNELS[:50]

    def predict(channels, seed=0):
        sounding = api.Sounding(channels, model.settings, np.random.default_rng(seed))
        beams = model.predict_beams(sounding, model.settings.model_copy(update={"spim": "uniform"}))
        assert (sounding.broadcast_count, sounding.dedicated_count) == (4, 0)
        return beams.precoders.sum(axis=-1)  # The user ranks them afterwards, by their received power.

    np.testing.assert_allclose(predict(perturb_null_space(api.probes(model), channels)), predict(channels), atol=1e-3)
    assert np.abs(predict(channels, seed=1) - predict(channels)).max() > 0.1


def test_loss_depends_on_channels_only_through_powers():
    model = train_site_model().model
    channels = TEST_CHANNELS[:50].astype(np.complex64)
    targets = model.compute_targets(channels, api.design(channels, spim="uniform"))
    shifted_probes = np.hstack(
        [get_directions(32, 1).shift_beams(model.probes(), shift).detach() for shift in (-1, 0, 1)]
    )

    def compute_loss(channels, seed=0):
        with seed_torch(np.random.default_rng(seed)):
            return model.loss(channels, targets).item()

    assert compute_loss(perturb_null_space(shifted_probes, channels)) == pytest.approx(compute_loss(channels), rel=1e-4)
    assert compute_loss(channels, seed=1) != pytest.approx(compute_loss(channels), rel=1e-3)
    assert compute_loss(channels[::-1].copy()) > 2 * compute_loss(channels)


def test_training_draws_new_noise_at_link_snr(recorded_powers):
    """At −50 dB the powers are the noise of two antennas, with mean 2 and variance 2."""
    learner = User(create_tiny_settings(snr_db=-50, batch_size=1000, train_on="given"), 0).learner
    weights = torch.from_numpy(learner.network.weights())

    def record_powers(step):
        recorded_powers.clear()
        learner.gradient(weights, step)
        return torch.cat(recorded_powers)

    first = record_powers(1)
    assert first.shape == (3 * 1000, 4)
    assert (first.mean(), first.var()) == pytest.approx((2, 2), rel=0.06)
    assert torch.equal(record_powers(1), first)
    assert not torch.isclose(record_powers(2), first).all(dim=1).any()


def test_pure_noise_gives_chance_level_quality(recorded_powers):
    summary = api.train(preset="probing", **TINY | {"snr_db": -30, "channels_per_user": 500}).summary
    assert torch.cat(recorded_powers).median() == pytest.approx(1.68, abs=0.15)  # That of two antennas' noise.
    assert summary.held_out_quality < 0.15


def test_precoders_are_independent_of_batch():
    model = train_site_model().model
    powers = compute_powers(receive_beams(TEST_CHANNELS[:600], api.probes(model), np.random.default_rng(0)))
    batched = api.precoders_from_powers(powers, model)
    for row in (0, 511, 512, 599):
        np.testing.assert_allclose(api.precoders_from_powers(powers[row], model), batched[row], atol=1e-3)


def test_independent_deployment_matches_summary_rate():
    model, summary, _ = train_site_model()
    settings, client_datasets = split_channels(
        normalize_channel_set(ChannelSet(create_site(500)[:, None]), "", 1), LEARNING | {"probes": 0}, "sector"
    )
    held_out = np.concatenate([dataset.select_held_out(settings).get_true_channels() for dataset in client_datasets])
    assert compute_rate(model, np.tile(held_out, (20, 1, 1))) == pytest.approx(summary.held_out_quality, abs=0.015)


def test_training_beats_untrained_network_on_test_positions():
    model, summary, _ = train_site_model()
    assert compute_rate(model) > 0.93 > compute_rate(create_initial_network(create_tiny_settings())) + 0.1
    assert summary.learned


def test_designed_probes_beat_random_probes_at_low_snr():
    rng = np.random.default_rng(0)
    settings = create_tiny_settings(probes=8)
    weak = 0.15 * create_single_path_channels(rng.uniform(-1, 1, 2000), rng)
    assert compute_rate(create_initial_network(settings), weak) > compute_rate(build_network(settings), weak) + 0.03


def test_mismatched_powers_give_low_rate():
    assert compute_rate(train_site_model().model, transform=lambda powers: np.roll(powers, 1, axis=0)) < 0.6


def test_shuffled_targets_give_low_rate(monkeypatch):
    """Shuffle both targets, because the rate losses alone suffice for training."""
    targets_on = ProbingNetwork.compute_targets
    rng = np.random.default_rng(0)

    def shuffle_targets(network, channels, labels):
        return targets_on(network, channels, labels)[rng.permutation(len(channels))]

    baseline = compute_rate(train_site_model().model)
    monkeypatch.setattr(ProbingNetwork, "compute_targets", shuffle_targets)
    assert (
        compute_rate(api.train(create_site(500), preset="probing", split="random", **LEARNING).model) < baseline - 0.2
    )


@pytest.mark.parametrize("rows", [1, 4])
def test_shifted_copies_are_scored_against_shifted_targets(rows, recorded_powers):
    """The loss on one channel is the mean over its three shifts, each with recomputed targets."""
    settings = create_tiny_settings(tx_rows=rows, snr_db=30, pilot_length=10**6)
    directions = get_directions(32, rows)
    network = create_initial_network(settings)
    channel = api.simulate(1, users=1, tx_antennas=32, rx_antennas=2, tx_rows=rows)[0].astype(np.complex64)
    labels = api.design(channel, tx_rows=rows, spim="uniform")
    with seed_torch(np.random.default_rng(0)):
        loss = network.loss(channel, network.compute_targets(channel, labels)).item()

    (powers,) = recorded_powers
    losses = []
    scores = network.compute_scores(powers).detach()
    for index, shift in enumerate((-1, 0, 1)):
        ramp = directions.shift_beams(torch.ones(32, 1), shift).numpy()
        shifted = channel * ramp.T
        exact = compute_powers(shifted @ network.get_deployed_probes())[0] / settings.pilot_noise
        np.testing.assert_allclose(powers[index], exact, rtol=0.01)
        soft_labels = network.compute_targets(shifted, labels._replace(precoders=labels.precoders * ramp.conj()))[0, 0]
        bits = torch.from_numpy(np.log2(1 + 1000 * compute_powers(shifted @ directions.responses.numpy())[0]))
        losses.append((2 * scores[index]).softmax(0) @ (bits.max() - bits) - scores[index].log_softmax(0) @ soft_labels)
    assert loss == pytest.approx(np.mean(losses), rel=1e-3)
    assert not torch.allclose(powers[0], powers[2], rtol=0.05)


@pytest.mark.parametrize("bits", [1, 2])
def test_training_uses_quantized_probes(bits):
    network = create_initial_network(create_tiny_settings(phase_bits=bits))
    np.testing.assert_allclose(network.probes().detach(), api.probes(network), atol=1e-5)
    assert torch.autograd.grad(network.probes().imag.sum(), network.phases)[0].any()
