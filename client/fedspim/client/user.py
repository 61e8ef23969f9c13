"""A user's part in training: an update for the weights that it is sent, and a score for the trained model."""

from typing import Any

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.federation.client_pipeline import ClientPipeline
from fedspim.federation.codec import Codec
from fedspim.federation.messages import Reply, Validation
from fedspim.learning.dropout import SubnetworkCache
from fedspim.learning.learner import Learner
from fedspim.learning.model import Layers, Model
from fedspim.tasks.factory import create_task
from fedspim.tasks.models import build_network, create_initial_network


class User:
    def __init__(self, settings: Settings, index: int, data: Any = None, layers: Layers | None = None) -> None:
        """`data` is the user's dataset, of the type that the run's task takes. If None, the task simulates it."""
        self.index = index
        self._settings = settings
        self._layers = layers
        self._subnetworks = SubnetworkCache(build_network(settings, layers=layers))
        self._pipeline = ClientPipeline(self._subnetworks, index)
        self._workload = create_task(settings).create_workload(index, data)
        self.dataset_info = self._workload.dataset_info
        self.learner = self._create_learner(self._pipeline.default_network)

    def set_median_gain(self, median_db: float) -> None:
        """Calibrate the user's data to the median gain over all users, which has the SNR `snr_db`."""
        if self._workload.set_median_gain(median_db):
            self.learner = self._create_learner(self.learner.network)

    def compute_reply(self, round_number: int, download: bytes) -> Reply:
        """Train on the sub-network in `download`. An empty reply asks for a download that builds on no earlier one."""
        network = self._pipeline.load_download(download, round_number)
        if network is None:
            return Reply(round_number, b"", 0, None)
        validator = self._workload.validator
        rates = validator.compute_round_rates(network) if validator else None
        accuracy = validator.compute_accuracy(network, is_final=False) if validator else None
        return self._pipeline.compute_reply(self.learner, network, round_number)._replace(
            rates=rates, accuracy=accuracy
        )

    def validate(self, model: bytes) -> Validation:
        """Score the trained `model`, and the run's first weights, which follow from the seed, on the held-out data."""
        network = create_initial_network(self._settings, self._layers)
        codec = Codec(self._settings.payload_bits)
        expected_size = codec.count_bytes(network.count_parameters())
        if len(model) != expected_size:
            raise FedspimError(f"the base station sent {len(model):,} bytes of weights in place of {expected_size:,}")
        _, untrained_loss = self.learner.compute_held_out_loss(network)
        network.set_weights(codec.decode(model))
        sample_count, loss = self.learner.compute_held_out_loss(network)
        validator = self._workload.validator
        rates = validator.compute_final_rates(network) if validator else None
        accuracy = validator.compute_accuracy(network, is_final=True) if validator else None
        return Validation(sample_count, loss, untrained_loss, rates, accuracy)

    def _create_learner(self, network: Model) -> Learner:
        return Learner(network, self._workload.training_data, self._settings.batch_size, self._subnetworks)
