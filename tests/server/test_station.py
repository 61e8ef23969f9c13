import numpy as np
import pytest
import torch

from fedspim.client.user import User
from fedspim.config.groups import Settings
from fedspim.federation.algorithms import Update, mean_update
from fedspim.federation.codec import Codec
from fedspim.federation.messages import Reply
from fedspim.learning.dropout import draw_active_units
from fedspim.learning.model import DropoutScaling
from fedspim.server.links import ClientCatalog
from fedspim.server.selection import ClientSelector
from fedspim.server.station import BaseStation
from fedspim.workflows.in_process import train_in_process
from support import simulate_dataset


def create_dense_updates(gradient):
    return {0: Update(torch.from_numpy(gradient), np.arange(len(gradient)), 1)}


@pytest.mark.parametrize(
    ("model", "dropout"),
    [("beamspace", 0), ("beamspace", 0.5), ("beamspace", 0.8), ("calibrating", 0.5), ("paper", 0.5)],
)
def test_aggregate_matches_autograd_on_the_masked_network(model, dropout):
    settings = Settings(users=3, model=model, dropout=dropout, channels_per_user=20)
    station = BaseStation(settings)
    network = station.network
    sizes = [7, 70, 23]
    users = [User(settings.model_copy(update={"batch_size": size}), user) for user, size in enumerate(sizes)]
    replies = {user: users[user].compute_reply(2, station.create_download(2, user)) for user in (2, 0, 1)}
    datasets = [simulate_dataset(settings, user) for user in range(3)]

    for user, dataset in enumerate(datasets):
        mask = torch.zeros(settings.hidden_units)
        mask[draw_active_units(settings, 2, user)] = settings.hidden_units / settings.active_units
        estimates, indices = (np.concatenate(part) for part in zip(*dataset.iter_batch(2, sizes[user]), strict=True))
        (dropout_layer,) = (module for module in network.modules() if isinstance(module, DropoutScaling))
        with dropout_layer.register_forward_pre_hook(lambda _, hidden, mask=mask: hidden[0] * mask):
            loss = network.loss(estimates, network.targets(dataset.labels)[indices])
        assert replies[user].loss == pytest.approx(loss.item(), rel=1e-5)
        (loss * sizes[user] / sum(sizes)).backward()
    expected = torch.cat([parameter.grad.flatten() for parameter in network.parameters()]).numpy()
    assert np.abs(expected).max() > 0.01
    mean = mean_update(list(station.validate_replies(2, replies)[0].values()), len(expected))
    np.testing.assert_allclose(mean, expected, atol=1e-4 * np.abs(expected).max())


def test_zero_gradients_do_not_reject_other_updates():
    station = BaseStation(Settings(users=3))
    replies = {user: Reply(1, Codec(32).encode(np.full(160, size)), 1, 0.0) for user, size in enumerate([0, 0, 0.1])}
    assert station.validate_replies(1, replies)[1] == {}


def test_sampling_is_uniform_and_replaces_absent_users():
    settings = Settings(participation=0.25)
    selector = ClientSelector(settings, ClientCatalog(settings))
    selected = [selector.select_users(round_number, range(8)) for round_number in range(800)]
    np.testing.assert_allclose(np.bincount(np.ravel(selected)), 200, atol=40)
    assert {len(selector.select_users(round_number, [1, 2, 5])) for round_number in range(20)} == {2}


def test_sgd_matches_the_momentum_update():
    settings = Settings(optimizer="sgd", momentum=0.9, learning_rate=0.5, schedule="constant", rounds=2)
    station = BaseStation(settings)
    start = station.network.weights()
    for round_number in (1, 2):
        station.aggregate_updates(round_number, create_dense_updates(np.ones_like(start)))
    np.testing.assert_allclose(station.network.weights(), start - 0.5 * (1 + 1.9), atol=1e-6)


def test_adam_matches_torch_with_cosine_decay():
    station = BaseStation(Settings(rounds=5))
    weights = torch.from_numpy(station.network.weights())
    reference = torch.optim.Adam([weights], lr=0.04, betas=(0.8, 0.95))
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(reference, 5)
    for round_number, gradient in enumerate(np.random.default_rng(0).normal(size=(5, 320)).astype(np.float32), start=1):
        station.aggregate_updates(round_number, create_dense_updates(gradient))
        weights.grad = torch.from_numpy(gradient)
        reference.step()
        decay.step()
    np.testing.assert_allclose(station.network.weights(), weights, atol=1e-6)


def test_local_steps_of_one_user_equal_rounds():
    values = {"users": 1, "dropout": 0, "channels_per_user": 20, "batch_size": 4}
    by_rounds = train_in_process(Settings(**values, rounds=6))
    by_steps = train_in_process(Settings(**values, rounds=1, local_steps=6))
    np.testing.assert_allclose(by_steps.weights(), by_rounds.weights(), atol=1e-5)


def test_local_updates_are_averaged_among_holders():
    station = BaseStation(Settings(users=2, local_steps=2))
    start = station.network.weights()
    replies = {user: Reply(1, Codec(32).encode(np.full(160, 1.0 + 2 * user)), 1, 0.0) for user in (0, 1)}
    station.aggregate_updates(1, station.validate_replies(1, replies)[0])
    assert set((start - station.network.weights()).round(4)) == {0, 1, 2, 3}


def test_scored_network_equals_the_broadcast():
    station = BaseStation(Settings(payload_bits=8))
    station.aggregate_updates(1, create_dense_updates(np.ones(320, dtype=np.float32)))
    np.testing.assert_array_equal(station.network.weights(), Codec(8).decode(station.broadcast([0])))
    assert not np.array_equal(station.network.weights(), station.get_state()["weights"])


@pytest.mark.parametrize("bits", [8, 16])
def test_quantized_reply_is_validated(bits):
    station = BaseStation(Settings(users=4, payload_bits=bits))
    valid = np.ones(160, dtype=np.float32)
    values = [valid, np.append(valid[1:], np.float32("nan")), np.append(valid[1:], np.float32("inf")), valid[1:]]
    replies = {user: Reply(1, Codec(bits).encode(update), 1, 0.0) for user, update in enumerate(values)}
    assert station.validate_replies(1, replies)[1] == {1: "NaN or infinity", 2: "NaN or infinity", 3: "wrong length"}
