"""The centralized baseline: users upload their training data, and the base station trains on the pool."""

from collections.abc import Mapping
from typing import Any

import torch

from fedspim.core.errors import FedspimError
from fedspim.core.seeds import Stream, create_rng
from fedspim.federation.messages import DatasetInfo, Validation
from fedspim.learning.dropout import enable_per_sample_dropout
from fedspim.learning.learner import Learner
from fedspim.learning.model import Model
from fedspim.learning.optimizer import Optimizer
from fedspim.server.meter import TrafficMeter
from fedspim.server.trainer import RoundResult
from fedspim.storage.records import pool_accuracies
from fedspim.tasks.base import Task
from fedspim.tasks.models import build_network, create_initial_network


class CentralizedTrainer:
    """Only the upload and any final broadcast are sent. A round is `centralized_steps` × `local_steps` steps."""

    def __init__(
        self,
        task: Task[Any],
        sample_count: int | None = None,
        initial_model: Model | None = None,
        dataset_infos: dict[int, DatasetInfo] | None = None,
    ) -> None:
        """Train on all training data, or on only `sample_count` samples, in which case nothing is validated.

        Training starts from the weights of any `initial_model`. Passing `dataset_infos` saves computing them.
        """
        settings = task.settings
        self._task = task
        self._settings = settings
        self._sample_count = sample_count
        self.network = create_initial_network(settings)
        self.meter = TrafficMeter(settings)
        self.meter.clients.datasets = dataset_infos or task.dataset_infos
        self._validators = task.create_validators() if sample_count is None else []
        self._steps_per_round = settings.centralized_steps * settings.local_steps
        self._weights = torch.from_numpy((initial_model or self.network).weights())
        self._optimizer = Optimizer(settings, settings.rounds * self._steps_per_round, self.network)
        self._optimizer_state = self._optimizer.initial_state(self._weights)

    def start(self) -> None: ...

    def train_round(self, round_number: int) -> RoundResult:
        if round_number == 1:  # The upload is this round's uplink.
            self._learner = self._create_learner()
        last_step = round_number * self._steps_per_round
        for step in range(last_step - self._steps_per_round + 1, last_step + 1):
            gradient = self._learner.gradient(self._weights, step)
            self._optimizer.step(self._weights, self._optimizer_state, gradient, step)
        if not self._weights.isfinite().all():
            raise FedspimError(f"training diverged in round {round_number}: lower learning_rate")
        self.network.set_weights(self._weights.numpy())
        _, loss = self._learner.pop_progress()
        rates = [validator.compute_round_rates(self.network) for validator in self._validators]
        accuracy = pool_accuracies(
            validator.compute_accuracy(self.network, is_final=False) for validator in self._validators
        )
        return RoundResult(self._settings.users, loss, list(filter(None, rates)), accuracy=accuracy)

    def finish(self) -> Mapping[int, Validation]:
        """The pool's held-out samples are scored as one set, so each user is given their mean loss."""
        settings = self._settings
        if self._task.clients_run_model:
            payload = self.meter.broadcast(range(settings.users), self._weights.numpy())
            self.network.set_weights(self.meter.codec.decode(payload))
        if self._sample_count is not None:
            return {}
        _, loss = self._learner.compute_held_out_loss(self.network)
        _, untrained_loss = self._learner.compute_held_out_loss(create_initial_network(settings))
        scores = {
            user: (validator.compute_final_rates(self.network), validator.compute_accuracy(self.network, is_final=True))
            for user, validator in enumerate(self._validators)
        }
        return {
            user: Validation(
                info.channels - info.get_training_count(settings), loss, untrained_loss, *scores.get(user, (None, None))
            )
            for user, info in self.meter.clients.datasets.items()
        }

    def _create_learner(self) -> Learner:
        data = self._task.upload_training_data(self.meter, self._sample_count)
        network = build_network(self._settings)
        enable_per_sample_dropout(network, create_rng(self._settings.seed, Stream.MASKS))
        return Learner(network, data, self._settings.centralized_batch_size)
