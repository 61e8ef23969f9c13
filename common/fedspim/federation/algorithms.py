"""Federated algorithms: a client's local update, and the server's aggregation and optimizer step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedspim.config.algorithm_defaults import DEFAULTS_BY_ALGORITHM, AlgorithmDefaults
from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.core.plugins import Registry
from fedspim.core.seeds import Stream, create_rng
from fedspim.federation.compression import Compressor, TopKCompressor
from fedspim.learning.learner import Learner
from fedspim.learning.model import Model
from fedspim.learning.optimizer import Optimizer

_DEFAULT_ORDERED_WIDTHS = (1.0, 0.5, 0.25, 0.25)  # Their mean is the fraction that dropout = 0.5 retains.


class Update(NamedTuple):
    """One client's update, as the server decoded it."""

    values: Tensor  # [sub-network weights]
    positions: NDArray[np.integer]  # [sub-network weights]: the index of each value in the full flat weights.
    samples: int  # Its weight in a mean: the size of the client's training set, unless weighting = batch.


class RngStage(IntEnum):
    """The stages that give a plugin a random generator. Results depend on these numbers, so never change one."""

    LOCAL_UPDATE = 0
    COMPRESSION = 1
    MERGE = 2


def create_stage_rng(seed: int, stage: RngStage, round_number: int, user: int = 0) -> np.random.Generator:
    """Return an independent generator for each combination of the arguments."""
    # FjORD draws from the same stream with two indices, which these three never reproduce.
    return create_rng(seed, Stream.WIDTHS, stage, round_number, user)


class Algorithm(ABC):
    """A federated algorithm on flat weights. Its only state is the server's `state`, which checkpoints store."""

    ordered: ClassVar[bool] = False  # Whether a sub-network has the first hidden units, instead of random ones.
    _defaults: ClassVar[AlgorithmDefaults] = AlgorithmDefaults()  # A plugin's subclass inherits them.

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def optimizer(self) -> Optimizer:
        """The optimizer that the settings describe, unless a subclass assigns or wraps it."""
        return self._default_optimizer

    @cached_property
    def _default_optimizer(self) -> Optimizer:
        return Optimizer(self.settings)

    @classmethod  # noqa: B027
    def require_suitable(cls, settings: Settings) -> None:
        """Raise if `settings` would reduce this algorithm to another one."""

    def units(self, user: int) -> int:
        """Return the number of hidden units in the sub-network of `user`. `widths` are assigned cyclically."""
        widths = self.settings.widths or (_DEFAULT_ORDERED_WIDTHS if self.ordered else ())
        if not widths:
            return self.settings.active_units
        return max(1, round(self.settings.hidden_units * widths[user % len(widths)]))

    def create_compressor(self, weight_count: int) -> Compressor:
        """Return the compressor of the server or of one client, for a full network of `weight_count` weights."""
        return Compressor(self.settings)

    def create_rng(self, round_number: int, user: int | None = None) -> np.random.Generator:
        """Return a generator that depends only on the seed, the round and `user`, which is None at the server."""
        if user is None:
            return create_stage_rng(self.settings.seed, RngStage.MERGE, round_number)
        return create_stage_rng(self.settings.seed, RngStage.LOCAL_UPDATE, round_number, user)

    def initial_state(self, weights: Tensor) -> dict[str, Tensor]:
        """Return the tensors that the server keeps between rounds, beside the full network's `weights`."""
        return {}

    @abstractmethod
    def local_update(self, learner: Learner, weights: Tensor, round_number: int) -> Tensor:
        """At a client: return an update of the shape of its sub-network's `weights`, from ≤ `local_steps` batches."""

    @abstractmethod
    def merge(self, weights: Tensor, state: dict[str, Tensor], updates: Sequence[Update], round_number: int) -> None:
        """At the server: aggregate `updates`, which are in user order, and change `weights` and `state` in place."""


ALGORITHMS = Registry[type[Algorithm]]("algorithm")


def register_algorithm[A: type[Algorithm]](name: str) -> Callable[[A], A]:
    """Return a decorator for a subclass of `Algorithm`, which `algorithm = name` then selects."""

    def register_subclass(algorithm: A) -> A:
        ALGORITHMS.create_subclass_decorator(name, Algorithm)(algorithm)
        DEFAULTS_BY_ALGORITHM[name] = algorithm._defaults
        return algorithm

    return register_subclass


def create_algorithm(network: Model) -> Algorithm:
    """Return the run's algorithm, with an optimizer for the weights of this network or sub-network."""
    algorithm = ALGORITHMS[network.settings.algorithm_name](network.settings)
    for optimizer in (algorithm._default_optimizer, algorithm.optimizer):
        if isinstance(optimizer, Optimizer):
            optimizer.set_layout(network)
    return algorithm


def mean_update(updates: Sequence[Update], size: int, among_holders: bool = False) -> Tensor:
    """Return the weighted mean Σᵤ nᵤ Δᵤ / Σᵤ nᵤ, of shape [size], where nᵤ is an update's `samples`.

    An update counts as 0 outside its `positions`. With `among_holders`, it is omitted from the denominator there too.
    """
    weighted_sum = np.zeros(size)
    sample_counts = np.zeros(size)
    for update in updates:
        weighted_sum[update.positions] += update.values.numpy() * np.float64(update.samples)
        sample_counts[update.positions if among_holders else slice(None)] += update.samples
    return torch.from_numpy((weighted_sum / np.maximum(sample_counts, 1)).astype(np.float32))


def _reject_single_local_step(settings: Settings, cause: str, remedy: str) -> None:
    if settings.local_steps == 1 and not settings.allow_one_local_step:
        raise FedspimError(f"local_steps = 1 does not run algorithm = {settings.algorithm}, since {cause}: {remedy}")


@register_algorithm("fedsgd")
class FedSgd(Algorithm):
    """The paper's algorithm: each client sends one gradient, and the server's optimizer steps on their mean."""

    _defaults = DEFAULTS_BY_ALGORITHM["fedsgd"]

    def initial_state(self, weights: Tensor) -> dict[str, Tensor]:
        return self.optimizer.initial_state(weights)

    def local_update(self, learner: Learner, weights: Tensor, round_number: int) -> Tensor:
        return learner.gradient(weights, round_number)

    def merge(self, weights: Tensor, state: dict[str, Tensor], updates: Sequence[Update], round_number: int) -> None:
        mean_gradient = mean_update(updates, len(weights))
        self.optimizer.step(weights, state, mean_gradient, round_number)


@register_algorithm("fedavg")
class FedAvg(Algorithm):
    """Each client takes `local_steps` steps from a new optimizer state, and sends Δ = w − w_local. Then w ← w − Δ̄."""

    _defaults = DEFAULTS_BY_ALGORITHM["fedavg"]

    @classmethod
    def require_suitable(cls, settings: Settings) -> None:
        # Adam's first step is the sign of the gradient, and Muon uses Adam for its vectors.
        if settings.optimizer != "sgd" and cls.local_update is FedAvg.local_update:
            cause = f"the first step of {settings.optimizer} discards the gradient's magnitude, as sign-SGD does"
            _reject_single_local_step(settings, cause, "set local_steps to 2 or more, or optimizer=sgd")

    def local_update(self, learner: Learner, weights: Tensor, round_number: int) -> Tensor:
        local_weights = weights.clone()
        state = self.optimizer.initial_state(weights)
        first_step = (round_number - 1) * self.settings.local_steps + 1
        for step in range(first_step, first_step + self.settings.local_steps):
            gradient = self.local_gradient(learner, local_weights, weights, step)
            self.optimizer.step(local_weights, state, gradient, step)
        return weights - local_weights

    def local_gradient(self, learner: Learner, local: Tensor, start: Tensor, step: int) -> Tensor:
        """Return the gradient at the weights `local`, in a round that began at the weights `start`."""
        return learner.gradient(local, step)

    def merge(self, weights: Tensor, state: dict[str, Tensor], updates: Sequence[Update], round_number: int) -> None:
        # A dropped weight has a zero gradient, but no local update: it is averaged over the clients that trained it.
        mean_delta = mean_update(updates, len(weights), among_holders=True)
        self._step_server_optimizer(weights, state, mean_delta, round_number)

    def _step_server_optimizer(
        self, weights: Tensor, state: dict[str, Tensor], mean_delta: Tensor, round_number: int
    ) -> None:
        weights -= mean_delta


@register_algorithm("fedprox")
class FedProx(FedAvg):
    """FedAvg with μ/2 ‖w − w_start‖² added to each client's loss, which limits client drift (Li et al., 2020)."""

    @classmethod
    def require_suitable(cls, settings: Settings) -> None:
        _reject_single_local_step(settings, "the proximal term is 0 in the first step", "set local_steps to 2 or more")

    def local_gradient(self, learner: Learner, local: Tensor, start: Tensor, step: int) -> Tensor:
        return learner.gradient(local, step) + self.settings.proximal_weight * (local - start)


@register_algorithm("fedadam")
class FedAdam(FedAvg):
    """FedAvg with Adam at the server, on Δ̄ as a gradient (Reddi et al., 2021). The bias correction is Flower's.

    m ← β₁ m + (1 − β₁) Δ̄,  v ← β₂ v + (1 − β₂) Δ̄²,  w ← w − η √(1 − β₂ᵗ⁺¹) / (1 − β₁ᵗ⁺¹) · m / (√v + τ)
    """

    _defaults = DEFAULTS_BY_ALGORITHM["fedadam"]
    betas = (0.9, 0.99)
    tau = 1e-9

    def initial_state(self, weights: Tensor) -> dict[str, Tensor]:
        return {"mean": torch.zeros_like(weights), "mean_square": torch.zeros_like(weights)}

    def _step_server_optimizer(
        self, weights: Tensor, state: dict[str, Tensor], mean_delta: Tensor, round_number: int
    ) -> None:
        beta1, beta2 = self.betas
        state["mean"].lerp_(mean_delta, 1 - beta1)
        state["mean_square"].lerp_(mean_delta.square(), 1 - beta2)
        exponent = round_number + 1
        step_size = self.settings.server_learning_rate * (1 - beta2**exponent) ** 0.5 / (1 - beta1**exponent)
        weights -= step_size * state["mean"] / (state["mean_square"].sqrt() + self.tau)


@register_algorithm("heterofl")
class HeteroFl(FedAvg):
    """FedAvg in which each client trains the first hidden units, up to its width (Diao et al., 2021)."""

    ordered = True


@register_algorithm("fjord")
class Fjord(HeteroFl):
    """Ordered dropout (Horváth et al., 2021): each local step draws one of the widths up to the client's width."""

    def local_gradient(self, learner: Learner, local: Tensor, start: Tensor, step: int) -> Tensor:
        unit_counts = sorted({min(self.units(user), learner.network.units) for user in range(self.settings.users)})
        rng = create_rng(self.settings.seed, Stream.WIDTHS, learner.user, step)
        return learner.gradient(local, step, int(rng.choice(unit_counts)))


@register_algorithm("topk")
class TopKSgd(FedSgd):
    """FedSGD on the full network, with only the fraction `top_share` of the values sent in each direction."""

    _defaults = DEFAULTS_BY_ALGORITHM["topk"]

    def units(self, user: int) -> int:
        return self.settings.hidden_units

    def create_compressor(self, weight_count: int) -> Compressor:
        return TopKCompressor(self.settings, weight_count)
