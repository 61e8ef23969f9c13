"""A client's stages of the update pipeline: decode the download, compute the local update, and compress it."""

from functools import cache

import torch

from fedspim.core.errors import FedspimError
from fedspim.federation.algorithms import RngStage, create_algorithm, create_stage_rng
from fedspim.federation.compression import Values
from fedspim.federation.messages import Reply
from fedspim.learning.dropout import SubnetworkCache
from fedspim.learning.learner import Learner
from fedspim.learning.model import Model


class ClientPipeline:
    """Turn one client's downloads into replies. The data is reached only through a `Learner`'s gradients."""

    def __init__(self, subnetworks: SubnetworkCache, client_index: int) -> None:
        algorithm = create_algorithm(subnetworks.full)
        weight_count = subnetworks.full.count_parameters()
        self._settings = algorithm.settings
        self._client_index = client_index
        self._subnetworks = subnetworks
        self._get_algorithm = cache(create_algorithm)
        self._compressor = algorithm.create_compressor(weight_count)
        self._max_payload_bytes = self._compressor.count_max_bytes(weight_count)
        self.default_network = subnetworks[algorithm.units(client_index)].network

    def load_download(self, download: bytes, round_number: int) -> Model | None:
        """Return the sub-network with the weights of `download`, or None if that refers to state that was lost."""
        weights = self._compressor.decode_weights(download, round_number)
        if weights is None:
            return None
        subnetwork = self._subnetworks.find_by_weight_count(len(weights))
        if subnetwork is None:
            raise FedspimError(f"the base station sent {len(download):,} bytes of weights, which fit no sub-network")
        subnetwork.network.set_weights(weights)
        return subnetwork.network

    def compute_reply(self, learner: Learner, network: Model, round_number: int) -> Reply:
        """Train `network`, which `load_download` returned, on the learner's data."""
        learner.network = network
        update = self._get_algorithm(network).local_update(learner, torch.from_numpy(network.weights()), round_number)
        payload = self._compress_update(update.numpy(force=True), round_number)
        return Reply(round_number, payload, *learner.pop_progress())

    def _compress_update(self, update: Values, round_number: int) -> bytes:
        rng = create_stage_rng(self._settings.seed, RngStage.COMPRESSION, round_number, self._client_index)
        payload = self._compressor.encode_update(update, rng)
        method = f"{type(self._compressor).__name__}.encode_update"
        if not isinstance(payload, bytes):
            raise FedspimError(f"{method} must return bytes, not {type(payload).__name__}")
        if len(payload) > self._max_payload_bytes:  # The server's gRPC limit would drop the connection.
            raise FedspimError(
                f"{method} returned {len(payload):,} bytes, but count_max_bytes allows {self._max_payload_bytes:,}"
            )
        return payload
