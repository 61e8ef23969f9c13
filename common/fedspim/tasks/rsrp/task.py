"""The tasks whose clients hold tables of RSRP, and are scored by 3GPP's measures on held-out sequences."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from fedspim.config.groups import DatasetSettings, Settings
from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.data.rsrp_loading import ClientTableFile, load_client_tables
from fedspim.data.rsrp_simulation import simulate_table
from fedspim.data.rsrp_table import Rsrp, RsrpTable
from fedspim.data.splits import ClientDataFile
from fedspim.federation.messages import DatasetInfo
from fedspim.federation.privacy import SettingsRejection
from fedspim.storage.records import Accuracy, Baselines, HeldOutPass, RsrpScheme, Summary
from fedspim.tasks.base import Task, Uplink, Validator
from fedspim.tasks.rsrp import baselines
from fedspim.tasks.rsrp.dataset import WINDOW_SLOTS, RsrpDataset, SweepDataset, WindowDataset, cut_windows
from fedspim.tasks.rsrp.network import RsrpNetwork, compute_gaps_db
from fedspim.tasks.rsrp.prediction import PredictionNetwork, space_evenly

_ROUND_WINDOWS = 8
_ROUND_SWEEPS = 128
_MAX_PASS_SLOTS = 150
_MIN_TOP1_RATIO = 0.9  # Below this fraction of a baseline's Top-1, a run gets a warning.


class RsrpValidator(Validator):
    def __init__(self, task: RsrpTask, table: RsrpTable) -> None:
        self._sequences = table.held_out
        self._sample = task.select_round_sample(table.held_out)

    def compute_accuracy(self, network: RsrpNetwork, *, is_final: bool) -> Accuracy | None:
        return network.compute_accuracy(self._sequences if is_final else self._sample)


class RsrpWorkload:
    def __init__(self, task: RsrpTask, table: RsrpTable, client_index: int) -> None:
        settings = task.settings
        self.dataset_info = describe_table(table)
        self.training_data = task.dataset_class(settings, table, client_index, settings.rounds * settings.local_steps)
        self.validator = RsrpValidator(task, table)

    def set_median_gain(self, median_db: float) -> bool:
        return False


class RsrpTask(Task[RsrpTable]):
    clients_run_model = False
    validates_simulated_data = True
    primary_metric = "top1"
    default_sweep = "algorithms"
    dataset_class: ClassVar[type[RsrpDataset]]
    needs_motion: ClassVar[bool]

    def __init__(self, settings: Settings, client_datasets: Sequence[RsrpTable] | None = None) -> None:
        super().__init__(settings, client_datasets)
        for key in ("channel_model", "dirichlet_alpha"):
            if (value := getattr(settings, key)) != Settings.model_fields[key].default:
                raise FedspimError(
                    f"{key} = {value} does not apply to a model that learns from RSRP, whose simulated users drive "
                    "along streets: to train on other channels, give them with --data"
                )

    @abstractmethod
    def select_round_sample(self, sequences: Sequence[Rsrp]) -> list[Rsrp]:
        """Return the part of a client's held-out `sequences` that scores each round."""

    @abstractmethod
    def fit_baselines(self, training: Sequence[Rsrp]) -> dict[str, baselines.Scorer]:
        """Return the baselines that send no training symbols, by label."""

    def fit_uploading_baselines(self, network: Any, training: Sequence[Rsrp]) -> dict[str, baselines.Scorer]:
        """Return the baselines that need the raw upload, by label."""
        return {}

    @classmethod
    def load_datasets(cls, source: DataSource, values: Mapping[str, Any]) -> tuple[Settings, Sequence[RsrpTable]]:
        return load_client_tables(source, values, cls.needs_motion)

    def load_client_file(self, file: ClientDataFile | ClientTableFile) -> RsrpTable:
        return file.load_table(self.settings, self.needs_motion)

    def check_min_batch_size(self, data: RsrpTable, min_batch_size: int) -> SettingsRejection | None:
        """A batch has no sample twice. A smaller table must train on half of what the default split leaves it."""
        training_count = self._count_samples(data.training)
        total_count = training_count + self._count_samples(data.held_out)
        required_count = min(min_batch_size, DatasetSettings().count_training_positions(total_count) // 2)
        if self.settings.batch_size < min(min_batch_size, training_count):
            return SettingsRejection(rejected_setting="batch_size", min_batch_size=min_batch_size)
        if training_count < required_count:
            return SettingsRejection(rejected_setting="validation_fraction", min_batch_size=min_batch_size)
        return None

    def can_be_scored(self) -> bool:
        return self._count_samples(self.get_held_out_sequences()) > 0

    def create_workload(self, client_index: int, data: RsrpTable | None) -> RsrpWorkload:
        table = data or simulate_table(self.settings, client_index)
        if not self._count_samples(table.training):
            raise FedspimError(f"user {client_index} has no training sequence of 2 or more slots, which tracking needs")
        return RsrpWorkload(self, table, client_index)

    def describe_datasets(self) -> list[DatasetInfo]:
        return list(map(describe_table, self._tables))

    def create_validators(self) -> list[Validator]:
        return [RsrpValidator(self, table) for table in self._tables]

    def upload_training_data(self, uplink: Uplink, sample_count: int | None) -> RsrpDataset:
        """Held-out sequences are not sent or metered, since clients can compute the validation loss themselves."""
        training = [part for user, table in enumerate(self._tables) for part in _send_table(table, user, uplink)]
        if not self._count_samples(training):
            raise FedspimError("no user has a training sequence of 2 or more slots, which tracking needs")
        held_out = self.get_held_out_sequences()
        step_count = self.settings.rounds * self.settings.local_steps * self.settings.centralized_steps
        return self.dataset_class(self.settings, RsrpTable(training, held_out), self.settings.users, step_count)

    def count_upload_symbols(self, dataset: DatasetInfo) -> int:
        return dataset.get_training_count(self.settings) * self.settings.codebook_size

    def count_centralized_symbols(self, datasets: Sequence[DatasetInfo] | None) -> dict[str, int]:
        """A table has no noisy copies, so the two counts are equal."""
        infos = self.dataset_infos.values() if datasets is None else datasets
        return dict.fromkeys(("centralized_symbols", "raw_upload_symbols"), sum(map(self.count_upload_symbols, infos)))

    def summarize(self, network: Any, datasets: Mapping[int, DatasetInfo]) -> dict[str, Any]:
        return self.settings.model_dump(include={"measured_beams", "codebook_size"})

    def measure_baselines(self, network: Any, upload_network: Any = None) -> tuple[Baselines, dict[str, Any]]:
        held_out = self.get_held_out_sequences()
        return Baselines(rsrp_schemes=self.compare_baselines(network), held_out_pass=_trace_pass(network, held_out)), {}

    def get_held_out_sequences(self) -> list[Rsrp]:
        """Return those of all clients."""
        return [sequence for table in self._tables for sequence in table.held_out]

    def compare_baselines(self, network: RsrpNetwork) -> dict[str, RsrpScheme]:
        """Score the baselines on the held-out sequences."""
        training = self._get_training_sequences()
        scorers = self.fit_uploading_baselines(network, training) if training else {}
        return self._untrained_schemes | self._score_schemes(scorers, sum(sequence.size for sequence in training))

    def describe_shortfall(self, summary: Summary) -> str | None:
        if summary.top1 is None or (summary.from_files and not self.client_datasets):
            return None
        for label, scheme in self._untrained_schemes.items():
            top1 = scheme.accuracy.top1
            if scheme.accuracy.beams_per_slot <= self.settings.measured_beams and summary.top1 < _MIN_TOP1_RATIO * top1:
                return (
                    f"A baseline that needs no training is ahead of this run, with a Top-1 of {top1:.2f} against "
                    f"{summary.top1:.2f}: {label[0].lower()}{label[1:]}."
                )
        return None

    def _count_samples(self, sequences: Sequence[Rsrp]) -> int:
        """Return the number of slots that have a loss. A tracker's first slot of a sequence has none."""
        return sum(map(len, sequences)) - (len(sequences) if self.needs_motion else 0)

    def _get_training_sequences(self) -> list[Rsrp]:
        return [sequence for table in self._tables for sequence in table.training]

    def _score_schemes(self, scorers: Mapping[str, baselines.Scorer], training_symbols: int) -> dict[str, RsrpScheme]:
        return {
            label: RsrpScheme(training_symbols=training_symbols, accuracy=accuracy)
            for label, scorer in scorers.items()
            if (accuracy := scorer(self.get_held_out_sequences()))
        }

    @cached_property
    def _untrained_schemes(self) -> dict[str, RsrpScheme]:
        """Without training sequences, they are tuned on the scored ones, which favours them."""
        return self._score_schemes(
            self.fit_baselines(self._get_training_sequences() or self.get_held_out_sequences()), 0
        )

    @cached_property
    def _tables(self) -> Sequence[RsrpTable]:
        return self.client_datasets or [simulate_table(self.settings, user) for user in range(self.settings.users)]


class PredictionTask(RsrpTask):
    dataset_class = SweepDataset
    needs_motion = False

    def select_round_sample(self, sequences: Sequence[Rsrp]) -> list[Rsrp]:
        if not sequences:
            return []
        sweeps_db = np.concatenate(sequences)
        return [sweeps_db[:: len(sweeps_db) // _ROUND_SWEEPS + 1]]

    def summarize(self, network: PredictionNetwork, datasets: Mapping[int, DatasetInfo]) -> dict[str, Any]:
        return super().summarize(network, datasets) | {"set_b": network.get_set_b().tolist()}

    def fit_baselines(self, training: Sequence[Rsrp]) -> dict[str, baselines.Scorer]:
        even_beams = space_evenly(self.settings)
        return {
            "The strongest of evenly spaced beams": partial(baselines.score_strongest_beam, self.settings, even_beams)
        }

    def fit_uploading_baselines(
        self, network: PredictionNetwork, training: Sequence[Rsrp]
    ) -> dict[str, baselines.Scorer]:
        beam_sets = {"evenly spaced beams": space_evenly(self.settings), "the model's Set B": network.get_set_b()}
        return {
            f"Nearest neighbours, on {name}": baselines.fit_nearest_neighbours(self.settings, beams, training)
            for name, beams in beam_sets.items()
        }


class TrackingTask(RsrpTask):
    dataset_class = WindowDataset
    needs_motion = True

    def select_round_sample(self, sequences: Sequence[Rsrp]) -> list[Rsrp]:
        windows = [window for window in cut_windows(sequences) if len(window) > WINDOW_SLOTS] or cut_windows(sequences)
        return windows[:: len(windows) // _ROUND_WINDOWS + 1]

    def fit_baselines(self, training: Sequence[Rsrp]) -> dict[str, baselines.Scorer]:
        return {
            "The same Bayes filter, untrained": baselines.fit_untrained_filter(self.settings, training),
            "Local search": baselines.fit_local_search(self.settings, training),
            "The previous slot's full sweep": partial(baselines.score_previous_sweep, self.settings),
        }


def describe_table(table: RsrpTable) -> DatasetInfo:
    """Return what a client reports of its `table` on joining. A sweep counts as a channel of 1 × B entries."""
    return DatasetInfo(
        channels=table.row_count,
        training_channels=table.training_row_count,
        rx_antennas=1,
        tx_antennas=table.codebook_size,
        from_file=bool(table.digest),
        digest=table.digest,
    )


def _send_table(table: RsrpTable, user: int, uplink: Uplink) -> list[Rsrp]:
    """Return the training sequences as the base station receives them. An undetected beam takes a symbol too."""
    sweeps_db = np.concatenate(table.training)
    is_detected = np.isfinite(sweeps_db)
    # Centring spends the steps of a short number format on the table's range.
    center_db = np.floor(sweeps_db[is_detected].mean())
    payload = uplink.codec.encode(np.where(is_detected, sweeps_db - center_db, 0).ravel())
    received_db = uplink.codec.decode(uplink.record_payload("uplink", user, payload)).reshape(sweeps_db.shape)
    boundaries = np.cumsum([len(sequence) for sequence in table.training[:-1]], dtype=int)
    return np.split(np.where(is_detected, received_db + center_db, sweeps_db), boundaries)


def _trace_pass(network: RsrpNetwork, sequences: Sequence[Rsrp]) -> HeldOutPass | None:
    """Return the start of the sequence of median length, with the beams that `network` measures and predicts."""
    ordered = sorted((sequence for sequence in sequences if len(sequence) > 1), key=len)
    if not ordered:
        return None
    sweeps_db = ordered[len(ordered) // 2][:_MAX_PASS_SLOTS]
    rankings, is_measured = network.replay_sequence(sweeps_db)
    return HeldOutPass(
        gaps_db=compute_gaps_db(sweeps_db).astype(float).round(1).tolist(),
        predicted_beams=rankings[:, 0].tolist(),
        measured_beams=[np.flatnonzero(row).tolist() for row in is_measured],
    )
