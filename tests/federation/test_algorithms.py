"""Each algorithm's arithmetic, against closed-form cases and against Flower's strategies."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy

from fedspim.client.user import User
from fedspim.federation.algorithms import ALGORITHMS, Update
from fedspim.federation.codec import Codec
from fedspim.federation.messages import Reply
from fedspim.learning.model import DropoutScaling
from fedspim.server.station import BaseStation
from support import simulate_dataset
from support.federations import PROBING, create_tiny_settings

PLAIN_STEPS = {"optimizer": "sgd", "momentum": 0, "schedule": "constant", "learning_rate": 0.5, "local_steps": 2}


def create_algorithm(name, **overrides):
    return ALGORITHMS[name](create_tiny_settings(algorithm=name, **PLAIN_STEPS | overrides))


def create_quadratic_learner(target, curvature=1):
    """Return a learner whose loss is curvature × ½ ‖w − target‖²."""
    return SimpleNamespace(gradient=lambda weights, _: curvature * (weights - torch.as_tensor(target)))


def create_update(values, samples=1):
    return Update(torch.as_tensor(values), np.arange(len(values)), samples)


@pytest.mark.parametrize(
    ("name", "distance"), [("fedavg", 1.5), ("fedadam", 1.5), ("heterofl", 1.5), ("fedprox", 1.25)]
)
def test_local_update_is_start_minus_end(name, distance):
    """From 1 towards 3 by halves: 2, then 2.5. At 2, a proximal weight of ½ cancels half of the gradient."""
    start = torch.tensor([1.0, 2.0])
    update = create_algorithm(name, proximal_weight=0.5).local_update(create_quadratic_learner([3.0, 0.0]), start, 1)
    assert (update.tolist(), start.tolist()) == ([-distance, distance], [1, 2])


def test_fedavg_weights_updates_by_samples():
    weights = torch.tensor([1.0, 2.0])
    create_algorithm("fedavg").merge(weights, {}, [create_update([4.0, 0.0], 1), create_update([0.0, -4.0], 3)], 1)
    assert weights.tolist() == [0, 5]


def test_fedadam_first_step_is_scale_invariant():
    """m = 0.1 Δ and √v = 0.1 |Δ|, and the rate is corrected by √(1 − 0.99²) / (1 − 0.9²) = 0.74246."""
    fedadam = create_algorithm("fedadam", server_learning_rate=0.1)
    weights = torch.zeros(3)
    fedadam.merge(weights, fedadam.initial_state(weights), [create_update([50.0, -0.001, 0.0])], 1)
    np.testing.assert_allclose(weights, [-0.074246, 0.074246, 0], atol=1e-6)


@pytest.mark.parametrize("name", ["fedavg", "fedprox", "fedadam"])
def test_five_rounds_match_flower_strategy(name):
    start, *targets = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
    users = list(zip(targets, [0.3, 1.0, 0.6], [5, 2, 9], strict=True))
    algorithm = create_algorithm(name, proximal_weight=0.7, server_learning_rate=0.1, local_steps=3)
    weights = start.clone()
    state = algorithm.initial_state(weights)
    parameters = ndarrays_to_parameters([start.numpy()])
    reference = {
        "fedavg": strategy.FedAvg(),
        "fedprox": strategy.FedProx(proximal_mu=0.7),
        "fedadam": strategy.FedAdam(initial_parameters=parameters, eta=0.1),
    }[name]

    def fit_client(target, curvature, samples):
        global_weights = torch.tensor(parameters_to_ndarrays(parameters)[0])
        local = global_weights.clone().requires_grad_()
        for _ in range(3):
            loss = (
                curvature * (local - target).square()
                + getattr(reference, "proximal_mu", 0) * (local - global_weights).square()
            )
            local = local - 0.5 * torch.autograd.grad(loss.sum() / 2, local)[0]
        return None, FitRes(Status(Code.OK, ""), ndarrays_to_parameters([local.detach().numpy()]), samples, {})

    for round_number in range(1, 6):
        updates = [
            create_update(
                algorithm.local_update(create_quadratic_learner(target, curvature), weights, round_number), samples
            )
            for target, curvature, samples in users
        ]
        algorithm.merge(weights, state, updates, round_number)
        parameters, _ = reference.aggregate_fit(round_number, [fit_client(*user) for user in users], [])
        np.testing.assert_allclose(weights, parameters_to_ndarrays(parameters)[0], atol=1e-5)
    assert (weights - start).abs().max() > 0.1


@pytest.mark.parametrize("name", ["heterofl", "fjord"])
def test_narrow_client_trains_only_the_first_units(name):
    station = BaseStation(create_tiny_settings(**PROBING, algorithm=name, widths=(1, 0.25)))
    codec = Codec(32)
    before = {key: parameter.detach().clone() for key, parameter in station.network.named_parameters()}
    first_two = {"layers.0.weight": np.s_[:2], "layers.0.bias": np.s_[:2], "layers.3.weight": np.s_[:, :2]}
    narrow = torch.cat([parameter[first_two.get(key, ...)].flatten() for key, parameter in before.items()])
    for round_number in (1, 2):
        np.testing.assert_array_equal(codec.decode(station.create_download(round_number, 1)), narrow)

    wide_reply = Reply(1, codec.encode(np.full(station.network.count_parameters(), 1.0)), 1, 0.0)
    narrow_reply = Reply(1, codec.encode(np.full(len(narrow), 3.0)), 3, 0.0)
    station.aggregate_updates(1, station.validate_replies(1, {0: wide_reply, 1: narrow_reply})[0])
    for key, after in station.network.named_parameters():
        expected = torch.ones_like(after)
        expected[first_two.get(key, ...)] = (1 * 1 + 3 * 3) / 4
        np.testing.assert_allclose(before[key] - after.detach(), expected, atol=1e-5)


@pytest.mark.parametrize(("client_units", "expected_units"), [(32, {8, 16, 32}), (16, {8, 16}), (8, {8})])
def test_fjord_draws_widths_uniformly_up_to_the_client_width(client_units, expected_units):
    unit_counts = Counter()
    learner = SimpleNamespace(
        user=0,
        network=SimpleNamespace(units=client_units),
        gradient=lambda weights, _, units: unit_counts.update([units]) or torch.zeros_like(weights),
    )
    create_algorithm("fjord", users=4, local_steps=300).local_update(learner, torch.zeros(1), 1)
    assert unit_counts == pytest.approx(dict.fromkeys(expected_units, 300 / len(expected_units)), rel=0.25)


def test_narrow_gradient_matches_masked_autograd():
    settings = create_tiny_settings(algorithm="fjord", widths=(0.5, 1))
    station = BaseStation(settings)
    dataset = simulate_dataset(settings)
    global_weights = torch.from_numpy(Codec(32).decode(station.create_download(1, 0)))
    gradient = User(settings, 0).learner.gradient(global_weights, 1, units=8)

    network = station.network
    ((estimates, indices),) = dataset.iter_batch(1, settings.batch_size)
    (dropout,) = (module for module in network.modules() if isinstance(module, DropoutScaling))
    with dropout.register_forward_pre_hook(lambda _, hidden: hidden[0] * 4 * (torch.arange(32) < 8)):
        network.loss(estimates, network.targets(dataset.labels)[indices]).backward()
    expected = torch.cat([parameter.grad.flatten() for parameter in network.parameters()])
    positions = station.validate_replies(1, {0: Reply(1, Codec(32).encode(gradient.numpy()), 1, 0.0)})[0][0].positions
    assert 0 < gradient.count_nonzero() <= 80
    np.testing.assert_allclose(gradient, expected[positions], atol=1e-4 * expected.abs().max())


@pytest.mark.parametrize(
    ("overrides", "units"),
    [
        ({"algorithm": "heterofl"}, [32, 16, 8, 8, 32]),
        ({"algorithm": "fjord", "widths": "1,0.001"}, [32, 1, 32, 1, 32]),
        ({"widths": (0.75, 0.25)}, [24, 8, 24, 8, 24]),
        ({"algorithm": "fedprox", "dropout": 0.75}, [8] * 5),
    ],
)
def test_widths_are_assigned_cyclically(overrides, units):
    station = BaseStation(create_tiny_settings(users=5, **overrides))
    assert [len(station.create_download(1, user)) // 40 for user in range(5)] == units


def test_unordered_widths_change_units_each_round():
    station = BaseStation(create_tiny_settings(widths=(0.25,)))
    assert station.create_download(1, 0) != station.create_download(2, 0)
