import numpy as np
import pytest
import torch
from safetensors.torch import load, save
from torch import nn
from torch.nn.utils import parameters_to_vector

from fedspim.client.user import User
from fedspim.config.groups import Settings, TrainingSettings
from fedspim.learning.optimizer import Optimizer, compute_schedule_factor, orthogonalize_matrix
from fedspim.server.federated import FederatedTrainer
from fedspim.server.station import BaseStation
from fedspim.server.transport import InProcessTransport
from fedspim.workflows.in_process import train_in_process


def apply_quintic(value):
    for _ in range(5):
        value = 3.4445 * value - 4.775 * value**3 + 2.0315 * value**5
    return value


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
def test_orthogonalization_keeps_singular_vectors_and_equalizes_values(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    values = np.array([30, 4, 1, 0.1])
    equalized = apply_quintic(values / np.linalg.norm(values))
    assert ((equalized > 0.68) & (equalized < 1.21)).all()
    np.testing.assert_allclose(
        orthogonalize_matrix(torch.tensor(left * values @ right)), left * equalized @ right, atol=1e-9
    )


def test_zero_matrix_orthogonalizes_to_zero():
    assert not orthogonalize_matrix(torch.zeros(3, 5)).any()


def test_muon_matches_torch_muon_and_adam():
    network = nn.ModuleList([nn.Conv2d(2, 6, 3), nn.Linear(5, 20), nn.Linear(20, 7)])
    settings = TrainingSettings(optimizer="muon", learning_rate=0.1, momentum=0.7, schedule="constant")
    parameters = [
        torch.zeros_like(parameter.flatten(1) if parameter.ndim > 1 else parameter)
        for parameter in network.parameters()
    ]
    references = [
        torch.optim.Muon(parameters[::2], lr=0.1, momentum=0.7, weight_decay=0.4),
        torch.optim.Adam(parameters[1::2], lr=0.01, betas=(0.7, 0.95)),
    ]
    weights = parameters_to_vector(parameters)
    optimizer = Optimizer(settings, network=network)
    state = optimizer.initial_state(weights)
    rng = torch.Generator().manual_seed(0)
    for step in range(1, 5):
        for parameter in parameters:
            parameter.grad = torch.randn(parameter.shape, generator=rng)
        optimizer.step(weights, state, parameters_to_vector(parameter.grad for parameter in parameters), step)
        for reference in references:
            reference.step()
    for actual, expected in zip(
        weights.split([parameter.numel() for parameter in parameters]), parameters, strict=True
    ):
        # torch orthogonalizes in bfloat16.
        assert (actual - expected.flatten()).norm() < (0.03 if expected.ndim > 1 else 1e-6) * expected.norm()


def test_trapezoid_schedule_shape():
    factors = [compute_schedule_factor("trapezoid", step, 50) for step in range(1, 51)]
    assert factors == pytest.approx([1 / 3, 2 / 3, *[1] * 15, *(0.03 * remaining for remaining in range(33, 0, -1))])
    assert compute_schedule_factor("trapezoid", 1, 1) == 1


def test_muon_resumes_bit_exactly():
    settings = Settings(users=2, channels_per_user=5, batch_size=4, rounds=4, optimizer="muon", schedule="trapezoid")

    def train_rounds(station, round_numbers):
        trainer = FederatedTrainer(
            station, InProcessTransport({user: User(settings, user) for user in range(settings.users)})
        )
        for round_number in round_numbers:
            trainer.train_round(round_number)
        return station

    restored = BaseStation(settings)
    restored.load_state(load(save(train_rounds(BaseStation(settings), (1, 2)).get_state())))
    np.testing.assert_array_equal(
        train_rounds(restored, (3, 4)).network.weights(), train_in_process(settings).weights()
    )
