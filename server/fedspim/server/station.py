"""The server's stages of the update pipeline, and the global model that they change."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.federation.algorithms import Update, create_algorithm
from fedspim.federation.codec import Codec
from fedspim.federation.compression import Values
from fedspim.federation.messages import Reply
from fedspim.learning.model import Layers
from fedspim.server.divergence import create_divergence_error
from fedspim.server.meter import TrafficMeter
from fedspim.server.selection import MaskSelector
from fedspim.server.update_validation import UpdateValidator
from fedspim.tasks.models import create_initial_network

# The names of a checkpoint's tensors, beside those of the algorithm's state.
_WEIGHTS_KEY = "weights"
_COMPRESSOR_PREFIX = "wire."
_NORMS_KEY = "screening.norms"


class BaseStation:
    """Steps on weights of full precision. `network` holds them rounded to `payload_bits`, as a client receives them."""

    def __init__(self, settings: Settings, layers: Layers | None = None) -> None:
        self.settings = settings
        self.meter = TrafficMeter(settings)
        self.clients = self.meter.clients
        self.network = create_initial_network(settings, layers)
        self._weights = torch.from_numpy(self.network.weights())
        self._algorithm = create_algorithm(self.network)
        self._algorithm_state = self._algorithm.initial_state(self._weights)
        self.compressor = self._algorithm.create_compressor(len(self._weights))
        self.compressor.require_message_fits(len(self._weights))
        self._masks = MaskSelector(self.network, self._algorithm, self.clients)
        self._validator = UpdateValidator(settings.samples_per_round)
        self._update_network()

    def create_download(self, round_number: int, user: int) -> bytes:
        """Mask, compress and meter the weights for `user`. Dropped weights are not sent, even as zeros."""
        positions = self._masks.select_positions(round_number, user)
        payload, symbols = self.compressor.encode_weights(self._weights.numpy()[positions], user)
        return self.meter.record_payload("downlink", user, payload, symbols, round_number)

    def count_reply(self, round_number: int, user: int, reply: Reply) -> None:
        """Meter `reply`, whether or not it is valid or on time."""
        self.meter.record_payload(
            "uplink", user, reply.payload, self.compressor.count_update_symbols(reply.payload), round_number
        )

    def validate_replies(
        self, round_number: int, replies: Mapping[int, Reply]
    ) -> tuple[dict[int, Update], dict[int, str]]:
        """Decompress and validate `replies`. Return the updates and the rejection reasons of the whole round so far."""
        validation = self._validator.get_round(round_number)
        positions = {user: self._masks.select_positions(round_number, user) for user in {*validation.replies, *replies}}
        for user, reply in sorted(replies.items()):
            validation.add_reply(user, reply, self._decode_update(reply.payload, len(positions[user]), user))
        sample_counts = self._get_sample_counts(validation.replies)
        updates = {
            user: Update(torch.from_numpy(values), positions[user], sample_counts[user])
            for user, values in validation.get_accepted().items()
        }
        return updates, validation.get_rejected()

    def aggregate_updates(self, round_number: int, updates: Mapping[int, Update]) -> None:
        """Merge `updates` into the model in user order, so that the result does not depend on their arrival order."""
        for user, update in updates.items():
            self.compressor.commit_update(update.values.numpy(), user, round_number)
        self._validator.finish_round({user: update.values.numpy() for user, update in updates.items()})
        ordered_updates = [updates[user] for user in sorted(updates)]
        self._algorithm.merge(self._weights, self._algorithm_state, ordered_updates, round_number)
        if not self._weights.isfinite().all():
            raise create_divergence_error(self.settings, round_number, "the merged weights hold NaN or infinity")
        self._update_network()

    def broadcast(self, users: Iterable[int]) -> bytes:
        """Return the payload of the full model, and meter it for each of `users`."""
        return self.meter.broadcast(users, self._weights.numpy())

    def get_state(self) -> dict[str, torch.Tensor]:
        """Return the tensors of a checkpoint. Later rounds depend only on these and on the seed."""
        if reserved := sorted(filter(_is_reserved_key, self._algorithm_state)):
            raise FedspimError(f"the algorithm's state uses the reserved name {reserved[0]!r}: choose another")
        state = {
            _COMPRESSOR_PREFIX + name: torch.from_numpy(array) for name, array in self.compressor.get_state().items()
        }
        state[_WEIGHTS_KEY] = self._weights
        state[_NORMS_KEY] = torch.tensor(sorted(self._validator.merged_norms.items()), dtype=torch.float64)
        return self._algorithm_state | state

    def load_state(self, state: Mapping[str, torch.Tensor]) -> None:
        """Restore the result of `get_state`."""
        self._weights.copy_(state[_WEIGHTS_KEY])
        compressor_keys = [key for key in state if key.startswith(_COMPRESSOR_PREFIX)]
        self.compressor.load_state(
            {key.removeprefix(_COMPRESSOR_PREFIX): state[key].numpy() for key in compressor_keys}
        )
        if _NORMS_KEY in state:  # Since format 4.
            self._validator.merged_norms = {int(user): norm for user, norm in state[_NORMS_KEY].tolist()}
        self._algorithm_state |= {key: tensor for key, tensor in state.items() if not _is_reserved_key(key)}
        self._update_network()

    def _decode_update(self, payload: bytes, weight_count: int, user: int) -> Values | None:
        """A malformed payload must not stop the run, even if a plugin's compressor does not check for it."""
        try:
            values = self.compressor.decode_update(payload, weight_count, user)
        except ValueError, IndexError:
            return None
        if values is None or values.shape != (weight_count,):
            return None
        return np.require(values, np.float32, ["C", "W"])

    def _get_sample_counts(self, replies: Mapping[int, Reply]) -> dict[int, int]:
        """Return each user's weight in the mean: the size of its training set, or else of its batches."""
        counts = {user: reply.samples for user, reply in replies.items()}
        if self.settings.weighting == "dataset":
            counts |= {user: info.get_training_count(self.settings) for user, info in self.clients.datasets.items()}
        return counts

    def _update_network(self) -> None:
        codec = Codec(self.settings.payload_bits)
        self.network.set_weights(codec.decode(codec.encode(self._weights.numpy())))


def _is_reserved_key(key: str) -> bool:
    return key in (_WEIGHTS_KEY, _NORMS_KEY) or key.startswith(_COMPRESSOR_PREFIX)
