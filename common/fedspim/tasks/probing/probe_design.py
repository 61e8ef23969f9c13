"""Site-independent probes, which initialize the probing network."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fedspim.beamforming.searches import build_wide_beams
from fedspim.config.groups import TrainingSettings
from fedspim.learning.optimizer import Optimizer
from fedspim.tasks.probing.directions import create_analog_beams, get_directions

_DESIGN_SNR = 7.0  # Linear, summed over the probes. It is a weak user's, because any probes serve strong users.
_SCHEDULE = TrainingSettings(rounds=150, learning_rate=0.25, momentum=0.9)
_DIRECTIONS_PER_STEP = 128
_PHASE_JITTER = 0.1  # Radians. It breaks the symmetry between the initial beams.


@lru_cache(maxsize=8)
@torch.inference_mode(False)
@torch.enable_grad()
def design_probe_phases(antenna_count: int, row_count: int, probe_count: int) -> Tensor:
    """Return probe phases [N_T, P] in [−π, π), optimized from wide beams.

    They minimize the mean over directions g of log(1 + Σ_h exp(−SNR ‖r_g − r_h‖² / 2) (1 − |a_gᴴ a_h|²)), for the
    noiseless amplitudes r. The sum is a union bound on confusing g with a direction h whose beam would miss it.
    """
    directions = get_directions(antenna_count, row_count)
    rng = np.random.default_rng(0)
    jitter = _PHASE_JITTER * rng.random((antenna_count, probe_count))
    phases = torch.from_numpy(np.angle(build_wide_beams(antenna_count, probe_count)) + jitter).float()
    optimizer = Optimizer(_SCHEDULE)
    state = optimizer.initial_state(phases)
    for step in range(1, _SCHEDULE.rounds + 1):
        batch = torch.from_numpy(rng.permutation(directions.grid.size)[:_DIRECTIONS_PER_STEP])
        variable = phases.clone().requires_grad_()
        received = directions.responses.mH @ create_analog_beams(variable)
        amplitudes = received.abs() * (antenna_count / probe_count) ** 0.5
        energy = amplitudes.square().sum(dim=1)
        squared_distances = energy[batch, None] + energy - 2 * amplitudes[batch] @ amplitudes.T
        bounds = (torch.exp(-_DESIGN_SNR / 2 * squared_distances) * (1 - directions.correlations[batch])).sum(dim=1)
        (gradient,) = torch.autograd.grad(bounds.log1p().mean(), variable)
        optimizer.step(phases, state, gradient, step)
    return (phases + torch.pi) % (2 * torch.pi) - torch.pi
