"""signSGD with majority vote (Bernstein et al., 2018): an algorithm with its own compressor and its own setting.

fedspim run --plugin scripts/examples/sign_sgd.py --set algorithm=signsgd --set sign_noise=0.5
fedspim sweep --plugin scripts/examples/sign_sgd.py --set algorithm=signsgd --vary sign_noise=0,1,4
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fedspim import api

# The standard deviation of the noise that is added before taking signs, relative to the gradient's RMS value.
api.register_setting("sign_noise", float, 0.0, ge=0, le=100, algorithm="signsgd")


class SignCompressor(api.Compressor):
    """One bit for each weight on the uplink. The downlink stays at `payload_bits`."""

    def encode_update(self, update: NDArray[np.float32], rng: np.random.Generator) -> bytes:
        noise = rng.standard_normal(len(update))
        noise_scale = self.settings.plugin_settings["sign_noise"] * np.sqrt(np.mean(update**2))
        dithered = update + noise_scale * noise
        # A bit cannot encode 0, so a zero gets a random sign. A fixed one would make unused weights drift.
        is_positive = np.where(dithered == 0, noise, dithered) > 0
        return np.packbits(is_positive).tobytes()

    def decode_update(self, payload: bytes, weight_count: int, user: int) -> NDArray[np.float32] | None:
        if len(payload) != (weight_count + 7) // 8:
            return None
        bits = np.unpackbits(np.frombuffer(payload, np.uint8), count=weight_count)
        return np.where(bits, 1, -1).astype(np.float32)

    def count_update_symbols(self, payload: bytes) -> int:
        """A symbol is one number at any precision, so each bit is one. That includes the last byte's padding."""
        return 8 * len(payload)


@api.register_algorithm("signsgd")
class SignSgd(api.FedSgd):
    """The server's optimizer steps on sign(Σᵤ nᵤ sign(gᵤ)), where nᵤ is the size of a client's training set."""

    def create_compressor(self, weight_count: int) -> api.Compressor:
        return SignCompressor(self.settings)

    def merge(
        self, weights: Tensor, state: dict[str, Tensor], updates: Sequence[api.Update], round_number: int
    ) -> None:
        majority_vote = api.mean_update(updates, len(weights)).sign()
        self.optimizer.step(weights, state, majority_vote, round_number)
