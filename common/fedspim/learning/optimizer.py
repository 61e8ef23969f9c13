"""SGD, Adam and Muon on flat weights, for the server's step and for a client's local steps."""

import math

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fedspim.config.groups import TrainingSettings

_ADAM_BETA2 = 0.95
_ADAM_EPSILON = 1e-8
# The fractions of all steps over which the trapezoid schedule rises and falls.
_WARM_UP_FRACTION = 0.06
_DECAY_FRACTION = 2 / 3
_MUON_VECTOR_RATE_FACTOR = 0.1  # With Muon, Adam steps the biases and gains at this fraction of the learning rate.
_MUON_WEIGHT_DECAY = 0.4  # Muon's steps have a fixed norm, so their relative size would fall as a matrix grows.
# Keller Jordan's values, as in torch.optim.Muon.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


def compute_schedule_factor(schedule: str, step: int, step_count: int) -> float:
    """Return the factor in (0, 1] on `learning_rate` at `step`, which runs from 1 to `step_count`."""
    if schedule == "cosine":
        return (1 + math.cos(math.pi * (step - 1) / step_count)) / 2
    if schedule == "trapezoid":
        return min(step / (_WARM_UP_FRACTION * step_count), 1, (step_count + 1 - step) / (_DECAY_FRACTION * step_count))
    return 1


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Map U S Vᵀ to about U Vᵀ, by the Newton-Schulz iteration X ← a X + (b G + c G²) X, where G = X Xᵀ.

    All but the smallest singular values end between 0.68 and 1.2. torch's implementation always uses bfloat16, which
    takes over three times as long on a processor without that format.
    """
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix


class Optimizer:
    """A wrapper of torch's functional optimizers. Its optimizer classes import the compiler: 1 s and 100 MB."""

    def __init__(self, settings: TrainingSettings, steps: int | None = None, network: nn.Module | None = None) -> None:
        """The schedule spans `steps`, by default `rounds` × `local_steps`. `network` is passed to `set_layout`."""
        self._settings = settings
        self._step_count = steps or settings.rounds * settings.local_steps
        self._layout: list[tuple[torch.Size, torch.device]] = []
        if network is not None:
            self.set_layout(network)

    def set_layout(self, network: nn.Module) -> None:
        """Record the parameter shapes of `network`, by which Muon finds the matrices in the flat weights."""
        self._layout = [(parameter.shape, parameter.device) for parameter in network.parameters()]

    def initial_state(self, weights: Tensor) -> dict[str, Tensor]:
        """Return the zero moments for `weights` [weights]."""
        if self._settings.optimizer == "sgd":
            return {"momentum_buffer": torch.zeros_like(weights)}
        return {"exp_avg": torch.zeros_like(weights), "exp_avg_sq": torch.zeros_like(weights), "step": torch.zeros(())}

    def step(self, weights: Tensor, state: dict[str, Tensor], gradient: Tensor, number: int) -> None:
        """Change `weights` and `state` in place by `gradient` [weights]. `number` counts the run's steps from 1."""
        settings = self._settings
        learning_rate = settings.learning_rate * compute_schedule_factor(settings.schedule, number, self._step_count)
        apply_step = {"sgd": self._step_sgd, "adam": self._step_adam, "muon": self._step_muon}[settings.optimizer]
        apply_step(weights, state, gradient, learning_rate)

    def _step_muon(self, weights: Tensor, state: dict[str, Tensor], gradient: Tensor, learning_rate: float) -> None:
        """Move each matrix along its orthogonalized Nesterov momentum. A convolution has one row for each filter."""
        momentum = self._settings.momentum
        offset = 0
        for shape, device in self._layout:
            span = slice(offset, offset + shape.numel())
            offset = span.stop
            if len(shape) < 2:
                adam_state = {name: state[name][span] for name in ("exp_avg", "exp_avg_sq")}
                adam_state["step"] = state["step"].clone()
                self._step_adam(weights[span], adam_state, gradient[span], _MUON_VECTOR_RATE_FACTOR * learning_rate)
                continue
            state["exp_avg"][span].lerp_(gradient[span], 1 - momentum)
            nesterov_gradient = gradient[span].lerp(state["exp_avg"][span], momentum)
            update = orthogonalize_matrix(nesterov_gradient.view(shape[0], -1).to(device))
            rows, columns = update.shape
            weights[span].mul_(1 - learning_rate * _MUON_WEIGHT_DECAY)
            weights[span].sub_(update.flatten().cpu(), alpha=learning_rate * max(1, rows / columns) ** 0.5)
        state["step"] += 1

    def _step_adam(self, weights: Tensor, state: dict[str, Tensor], gradient: Tensor, learning_rate: float) -> None:
        adam(
            [weights],
            [gradient],
            [state["exp_avg"]],
            [state["exp_avg_sq"]],
            [],
            [state["step"]],
            lr=learning_rate,
            beta1=self._settings.momentum,
            beta2=_ADAM_BETA2,
            eps=_ADAM_EPSILON,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )

    def _step_sgd(self, weights: Tensor, state: dict[str, Tensor], gradient: Tensor, learning_rate: float) -> None:
        sgd(
            [weights],
            [gradient],
            [state["momentum_buffer"]],
            lr=learning_rate,
            momentum=self._settings.momentum,
            dampening=0,
            weight_decay=0,
            nesterov=False,
            maximize=False,
        )
