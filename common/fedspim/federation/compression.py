"""The compression stage: weights and updates as payloads. The server and each client have their own compressor."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.federation.codec import Codec
from fedspim.federation.messages import MAX_MESSAGE_BYTES

Values = NDArray[np.float32]
_FLOAT_CODEC = Codec(32)
_HEADER_BYTES = 4
_ENVELOPE_BYTES = 2**10  # An upper bound on what Flower's message adds to a download.


class Compressor:
    """Send every value at `payload_bits`, with no state between rounds.

    A plugin overrides `encode_update`, `decode_update` and `count_update_symbols`. The meter measures the bytes itself.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._codec = Codec(settings.payload_bits)

    def encode_update(self, update: Values, rng: np.random.Generator) -> bytes:
        """At a client: return the payload of `update` [weights]. `rng` is seeded by the seed, round and user."""
        return self._codec.encode(update)

    def decode_update(self, payload: bytes, weight_count: int, user: int) -> Values | None:
        """At the server: return the update [weight_count] in `payload`, or None if it is malformed."""
        return self._codec.decode(payload) if len(payload) == self._codec.count_bytes(weight_count) else None

    def count_update_symbols(self, payload: bytes) -> int:
        """At the server: return how many numbers `payload` holds. It may be malformed."""
        return self._codec.count_symbols(len(payload))

    def count_max_bytes(self, weight_count: int) -> int:
        """Return an upper bound on the bytes of a payload in either direction, for a model of `weight_count`."""
        return self._codec.count_bytes(weight_count)

    def require_message_fits(self, weight_count: int) -> None:
        """Raise if a client could not receive the largest download for a network of `weight_count` weights."""
        if (size := self.count_max_bytes(weight_count) + _ENVELOPE_BYTES) > MAX_MESSAGE_BYTES:
            raise FedspimError(
                f"with algorithm = {self.settings.algorithm_name}, a model of {weight_count:,} weights needs messages "
                f"of {size:,} bytes, past the limit of {MAX_MESSAGE_BYTES:,}: lower hidden_units"
            )

    def encode_weights(self, weights: Values, user: int) -> tuple[bytes, int]:
        """At the server: return the download of `weights` [weights], and its number of symbols."""
        payload = self._codec.encode(weights)
        return payload, self._codec.count_symbols(len(payload))

    def decode_weights(self, payload: bytes, round_number: int) -> Values | None:
        """At a client: return the weights in a download, or None if it refers to state that this client has lost."""
        if len(payload) != self._codec.count_bytes(self._codec.count_values(len(payload))):
            raise FedspimError(
                f"invalid weight payload: {len(payload):,} bytes is not a valid length for "
                f"payload_bits={self.settings.payload_bits}"
            )
        return self._codec.decode(payload)

    def is_resync_request(self, payload: bytes) -> bool:
        """At the server: return whether a reply only reports that the client could not decode its download."""
        return False

    def commit_update(self, update: Values, user: int, round_number: int) -> None:
        """At the server: record that the decoded `update` is aggregated in this round."""

    def get_state(self) -> dict[str, Values]:
        """At the server: return the arrays to store in a checkpoint."""
        return {}

    def load_state(self, state: Mapping[str, Values]) -> None:
        """At the server: restore the result of `get_state`."""


class TopKCompressor(Compressor):
    """Top-k sparsification in both directions, with error feedback in the form EF21.

    Both sides hold the same estimate e of the weights, and of the client's update. For a new value x, the sender
    transmits the k largest entries c = top_k(x − e), and both set e ← e + c. The remainder is sent in later rounds.
    The server holds a copy of each client's estimates, so it can resynchronize a client that has restarted.
    """

    def __init__(self, settings: Settings, weight_count: int) -> None:
        super().__init__(settings)
        self._weight_count = weight_count
        self._k = max(1, math.ceil(round(settings.top_share * weight_count, 6)))
        self._index_dtype = np.dtype("<u2" if weight_count <= 2**16 else "<u4")
        self._correction_bytes = self._k * self._index_dtype.itemsize + self._codec.count_bytes(self._k)
        # The server's state, by user. Estimates are [2, weights]: of the weights, and of the update.
        self._estimates: dict[int, Values] = {}
        self._pending_weights: dict[int, Values] = {}  # The weight estimate after a download that has no reply yet.
        self._synchronized_rounds: dict[int, int] = {}  # The round after which the user has the same estimates.
        # A client's state.
        self._client_estimates = np.zeros((2, weight_count), np.float32)
        self._client_round = 0

    def encode_update(self, update: Values, rng: np.random.Generator) -> bytes:
        correction = self._encode_correction(update, self._client_estimates[1])
        self._client_estimates[1] = self._apply_correction(self._client_estimates[1], correction)
        return correction

    def decode_update(self, payload: bytes, weight_count: int, user: int) -> Values | None:
        if len(payload) != self._correction_bytes or self._decode_indices(payload).max() >= self._weight_count:
            return None
        estimate = self._estimates[user][1] if user in self._estimates else np.zeros(self._weight_count, np.float32)
        return self._apply_correction(estimate, payload)

    def count_update_symbols(self, payload: bytes) -> int:
        if len(payload) != self._correction_bytes:
            return super().count_update_symbols(payload)
        return self._k + self._codec.count_symbols(self._codec.count_bytes(self._k))

    def count_max_bytes(self, weight_count: int) -> int:
        return _HEADER_BYTES + _FLOAT_CODEC.count_bytes(2 * weight_count)

    def encode_weights(self, weights: Values, user: int) -> tuple[bytes, int]:
        """The header is the round that a correction is relative to, or 0 if the dense estimates follow."""
        base_round = self._synchronized_rounds.pop(user, 0)
        if user in self._estimates:
            weight_estimate, update_estimate = self._estimates[user]
            correction = self._encode_correction(weights, weight_estimate)
            self._pending_weights[user] = self._apply_correction(weight_estimate, correction)
            if base_round:
                header = base_round.to_bytes(_HEADER_BYTES, "little")
                return header + correction, 1 + self.count_update_symbols(correction)
            dense = np.concatenate([self._pending_weights[user], update_estimate])
        else:
            dense = weights.copy()
            self._pending_weights[user] = dense
        return bytes(_HEADER_BYTES) + _FLOAT_CODEC.encode(dense), 1 + len(dense)

    def decode_weights(self, payload: bytes, round_number: int) -> Values | None:
        base_round = int.from_bytes(payload[:_HEADER_BYTES], "little")
        body = payload[_HEADER_BYTES:]
        dense_bytes = _FLOAT_CODEC.count_bytes(self._weight_count)
        if len(body) not in ([self._correction_bytes] if base_round else [dense_bytes, 2 * dense_bytes]):
            raise FedspimError(
                f"invalid weight payload: {len(payload):,} bytes is not a valid length for topk on "
                f"{self._weight_count:,} weights"
            )
        if not base_round:
            dense = _FLOAT_CODEC.decode(body)
            self._client_estimates.fill(0)
            self._client_estimates.flat[: len(dense)] = dense
        elif base_round == self._client_round:
            self._client_estimates[0] = self._apply_correction(self._client_estimates[0], body)
        else:
            return None
        self._client_round = round_number
        return np.array(self._client_estimates[0])

    def is_resync_request(self, payload: bytes) -> bool:
        return not payload

    def commit_update(self, update: Values, user: int, round_number: int) -> None:
        self._estimates[user] = np.stack([self._pending_weights.pop(user), update])
        self._synchronized_rounds[user] = round_number

    def get_state(self) -> dict[str, Values]:
        return {str(user): estimates for user, estimates in self._estimates.items()}

    def load_state(self, state: Mapping[str, Values]) -> None:
        self._estimates = {int(user): estimates for user, estimates in state.items()}

    def _encode_correction(self, values: Values, estimate: Values) -> bytes:
        """Return the indices of the k largest errors, followed by those errors."""
        errors = values - estimate
        indices = np.sort(np.argpartition(np.abs(errors), -self._k)[-self._k :])
        return indices.astype(self._index_dtype).tobytes() + self._codec.encode(errors[indices])

    def _decode_indices(self, correction: bytes) -> NDArray[np.integer]:
        return np.frombuffer(correction, self._index_dtype, self._k)

    def _apply_correction(self, estimate: Values, correction: bytes) -> Values:
        indices = self._decode_indices(correction)
        corrected = estimate.copy()
        corrected[indices] += self._codec.decode(correction[indices.nbytes :])
        return corrected
