"""The base class of the tasks that design beams for complex channels."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar

from fedspim.config.groups import Settings
from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_ENTRIES
from fedspim.core.seeds import Stream
from fedspim.data.acquisition import acquire_channels, count_acquisition_pilots
from fedspim.data.channel_set import ChannelSet, simulate_channels
from fedspim.data.rsrp_loading import ClientTableFile
from fedspim.data.splits import ClientDataFile, ClientDatasets, iter_client_datasets, load_client_datasets
from fedspim.evaluation.comparison import REFERENCE, SchemeResult, compare_schemes
from fedspim.evaluation.held_out import ValidationEvaluator
from fedspim.evaluation.pilots import LinkOverhead
from fedspim.evaluation.prefetch import receive_baselines
from fedspim.evaluation.scheme import Scheme, create_model_scheme
from fedspim.evaluation.schemes import get_comparable_plugins, get_reference_scheme, get_untrained_baselines
from fedspim.evaluation.statistics import combine_outage_fractions
from fedspim.evaluation.trials import Trials, can_score_multi_user, draw_test_trials, draw_training_trials, draw_trials
from fedspim.federation.messages import DatasetInfo
from fedspim.federation.privacy import SettingsRejection, check_min_batch_size
from fedspim.learning.network import Network
from fedspim.storage.records import Baselines, Curves, PluginBaseline, ProbingScheme
from fedspim.tasks.base import Task, Uplink, Validator
from fedspim.tasks.beams import overhead
from fedspim.tasks.beams.dataset import ChannelDataset
from fedspim.tasks.beams.upload import count_pool_channels, upload_channels
from fedspim.tasks.beams.workload import ChannelWorkload, describe_channels

MIN_BASELINE_RATIO = 0.9  # Below this fraction of its baseline's quality, a run gets a warning.
_CURVE_SNRS_DB = [0.0, 10.0, 20.0, 30.0, 40.0]
_CURVE_BLOCK_COUNT = 2
_TABLE_HINT = "holds a table of RSRP, and this model needs channels: use --preset prediction or --preset tracking"


class BeamTask(Task[ChannelSet]):
    """Clients hold channels, which MO labels. A model is scored by the spectral efficiency of its beams."""

    dataset_class: ClassVar[type[ChannelDataset]]
    evaluator_class: ClassVar[type[ValidationEvaluator]]
    fits_paths: ClassVar[bool]  # Whether estimates are denoised as paths on an ideal array, which hides its errors.
    upload_size_range: ClassVar[tuple[int, int]]  # In channels, for the search for the smallest upload.

    @abstractmethod
    def compute_link_overhead(self, settings: Settings) -> LinkOverhead:
        """Return the pilots and feedback that using a model takes in each coherence block."""

    @abstractmethod
    def get_curve_baselines(self) -> dict[str, Scheme]:
        """Return the task's own baselines for the chart against SNR."""

    @abstractmethod
    def measure_charts(self, network: Any) -> dict[str, Any]:
        """Return the task's own fields of `Baselines`."""

    def compare_searches(self, network: Network) -> dict[str, ProbingScheme] | None:
        """Return the model's results beside those of the beam searches, or None if it is not a search itself."""
        return None

    @classmethod
    def load_datasets(cls, source: DataSource, values: Mapping[str, Any]) -> tuple[Settings, ClientDatasets]:
        try:
            return load_client_datasets(source, values)
        except FedspimError as error:
            if _holds_table(source):
                raise FedspimError(f"{source.path} {_TABLE_HINT}") from error
            raise

    def load_client_file(self, file: ClientDataFile | ClientTableFile) -> ChannelSet:
        if isinstance(file, ClientTableFile):
            raise FedspimError(f"--data {_TABLE_HINT}")
        return file.load_channels(self.settings)

    def check_min_batch_size(self, data: ChannelSet, min_batch_size: int) -> SettingsRejection | None:
        return check_min_batch_size(self.settings, data, min_batch_size)

    def can_be_scored(self) -> bool:
        if self.client_datasets:
            return can_score_multi_user(self.settings, self.client_datasets)
        return self.settings.has_validation_set or not self.validates_simulated_data

    def score_plugin_schemes(self) -> dict[str, float]:
        plugins = get_comparable_plugins(self.settings, self.client_datasets)
        if not plugins:
            return {}
        results = self.compare_on_test_trials({f"plugin {name}": scheme for name, scheme in plugins.items()})
        return {name: results[f"plugin {name}"].quality for name in plugins}

    def create_validator(self, channels: ChannelSet) -> ValidationEvaluator | None:
        """Return the evaluator of a user's held-out `channels`, or None if the base station can score alone."""
        return (
            self.evaluator_class(self.settings, channels) if channels.digest or self.validates_simulated_data else None
        )

    def create_dataset(self, channels: ChannelSet, client_index: int) -> ChannelDataset:
        """Return a client's training data: its channels as it can measure them, with their labels."""
        acquired = acquire_channels(self.settings, channels, client_index, fit_paths=self.fits_paths)
        return self.dataset_class(self.settings, acquired, channels.select_training(self.settings).count, client_index)

    def create_workload(self, client_index: int, data: ChannelSet | None) -> ChannelWorkload:
        return ChannelWorkload(
            self.settings,
            data or simulate_channels(self.settings, client_index),
            lambda channels: self.create_dataset(channels, client_index),
            self.create_validator,
        )

    def describe_datasets(self) -> list[DatasetInfo]:
        channel_sets = iter_client_datasets(self.settings, self.client_datasets)
        return [describe_channels(channels, self.settings) for channels in channel_sets]

    def create_validators(self) -> list[Validator]:
        if not (self.client_datasets or self.validates_simulated_data):
            return []
        return list(filter(None, map(self.create_validator, iter_client_datasets(self.settings, self.client_datasets))))

    def require_pool_fits(self) -> None:
        entry_count = sum(count_pool_channels(self.settings, self.client_datasets)[0]) * math.prod(
            self.settings.channel_shape
        )
        if entry_count > MAX_ENTRIES:
            raise FedspimError(f"the pooled channels hold {entry_count:,} entries, past the limit of {MAX_ENTRIES:,}")

    def upload_training_data(self, uplink: Uplink, sample_count: int | None) -> ChannelDataset:
        channel_counts, training_counts = count_pool_channels(self.settings, self.client_datasets)
        pool = upload_channels(
            self.settings, uplink, sample_count or sum(channel_counts), self.client_datasets, self.fits_paths
        )
        return self.dataset_class(self.settings, pool, sample_count or sum(training_counts))

    def count_upload_symbols(self, dataset: DatasetInfo) -> int:
        return overhead.count_raw_upload_symbols(self.settings, [dataset])

    def count_centralized_symbols(self, datasets: Sequence[DatasetInfo] | None) -> dict[str, int]:
        return {
            "centralized_symbols": overhead.count_centralized_symbols(self.settings, datasets),
            "raw_upload_symbols": overhead.count_raw_upload_symbols(self.settings, datasets),
        }

    def get_upload_sizes(self) -> list[int]:
        min_size, max_size = self.upload_size_range
        training_count = sum(count_pool_channels(self.settings, self.client_datasets)[1])
        max_size = min(max_size, training_count, MAX_ENTRIES // math.prod(self.settings.channel_shape))
        return sorted({min(min_size * 2**exponent, max_size) for exponent in range(max_size.bit_length() + 1)})

    def score_round(self, network: Network) -> dict[str, float | None]:
        result = compare_schemes(self.settings, {"model": create_model_scheme(network)}, self._round_trials)["model"]
        return {
            "spectral_efficiency": result.spectral_efficiency,
            "model_based_spectral_efficiency": self._round_reference.spectral_efficiency,
            "index_bits": result.index_bits,
            "recovery": result.recovery,
        }

    def summarize(self, network: Network, datasets: Mapping[int, DatasetInfo]) -> dict[str, Any]:
        fields = self._describe_link(datasets)
        has_files = any(dataset.from_file for dataset in datasets.values())
        if not has_files or (self.client_datasets and can_score_multi_user(self.settings, self.client_datasets)):
            fields |= self._score_multi_user(network)
        return fields

    def compare_on_test_trials(self, schemes: Mapping[str, Scheme]) -> dict[str, SchemeResult]:
        """Return the results of `schemes` and of the reference. Each untrained baseline is scored only once."""
        cached = self._baseline_results
        schemes = {**schemes, REFERENCE: get_reference_scheme(self.settings)}
        missing = {key: scheme for key, scheme in schemes.items() if key not in cached}
        trials = draw_test_trials(self.settings, self.client_datasets)
        results = cached | (compare_schemes(self.settings, missing, trials) if missing else {})
        cached |= {key: results[key] for key in (REFERENCE, *get_untrained_baselines(self.settings)) if key in results}
        return {key: results[key].with_reference(results[REFERENCE]) for key in schemes}

    def measure_baselines(
        self, network: Network, upload_network: Network | None = None
    ) -> tuple[Baselines, dict[str, Any]]:
        rules = get_untrained_baselines(self.settings)
        plugins = get_comparable_plugins(self.settings, self.client_datasets)
        plugins_by_key = {f"plugin {name}": scheme for name, scheme in plugins.items()}
        upload_schemes = {"upload": create_model_scheme(upload_network)} if upload_network else {}
        results = self.compare_on_test_trials(rules | plugins_by_key | upload_schemes)
        fields: dict[str, Any] = {key: results[key].get_metrics() for key in rules} | self.measure_charts(network)
        record = Baselines(
            **fields,
            schemes={name: _create_plugin_baseline(results[f"plugin {name}"]) for name in plugins},
            efficiency_by_snr=self._measure_snr_curves(network, rules | self.get_curve_baselines() | plugins_by_key),
        )
        return record, results["upload"].get_metrics() if upload_network else {}

    @cached_property
    def _baseline_results(self) -> dict[str, SchemeResult]:
        return {} if self.client_datasets else receive_baselines(self.settings)

    @cached_property
    def _round_trials(self) -> list[Trials]:
        return list(draw_trials(self.settings, Stream.ROUND_TRIALS, self.settings.round_trials, self.client_datasets))

    @cached_property
    def _round_reference(self) -> SchemeResult:
        return compare_schemes(self.settings, {REFERENCE: get_reference_scheme(self.settings)}, self._round_trials)[
            REFERENCE
        ]

    def _describe_link(self, datasets: Mapping[int, DatasetInfo]) -> dict[str, Any]:
        """Clients' files override the sizes in the settings. If they differ, the largest stands for all."""
        settings = self.settings
        files = [dataset for dataset in datasets.values() if dataset.from_file]
        fields: dict[str, Any] = {"paper_federated_symbols": overhead.count_paper_federated_symbols(settings)}
        if files:
            largest = max(files, key=lambda dataset: dataset.entries)
            sizes = largest.model_dump(include={"rx_antennas", "tx_antennas", "subcarriers"})
            settings = settings.model_copy(update=sizes)
            fields["outage_fraction"] = combine_outage_fractions(
                (file.channels, file.outage_fraction) for file in files
            )
        if settings.pilot_length:
            fields |= self.compute_link_overhead(settings)._asdict()
        training_counts = [dataset.get_training_count(settings) for dataset in datasets.values()]
        return fields | {
            **settings.model_dump(include={"trials", "snr_db", "spim", "subcarriers", "pilot_length"}),
            "acquisition_pilot_symbols": count_acquisition_pilots(settings, training_counts),
            "path_loss": settings.path_loss is True or any(file.median_db is not None for file in files),
            "estimate_snr_db": settings.sweep_snr_db,
        }

    def _score_multi_user(self, network: Network) -> dict[str, Any]:
        settings = self.settings
        schemes = {"model": create_model_scheme(network)}
        results = self.compare_on_test_trials(schemes)
        result = results["model"]
        training_trials = draw_training_trials(settings, self.client_datasets)
        training_result = compare_schemes(
            settings, schemes | {REFERENCE: get_reference_scheme(settings)}, training_trials
        )["model"]
        net_rate = self.compute_link_overhead(settings).compute_net_rate(result.spectral_efficiency, settings)
        return result.get_metrics() | {
            "seen_quality": training_result.quality,
            "seen_quality_interval": training_result.quality_interval,
            "spectral_efficiency": result.spectral_efficiency,
            "spectral_efficiency_interval": result.spectral_efficiency_interval,
            "spectral_efficiency_by_user": result.scores.by_user[0].mean(axis=-1).tolist(),
            "net_spectral_efficiency": net_rate if settings.pilot_length else None,
            "index_bits": result.index_bits,
            "model_based_spectral_efficiency": results[REFERENCE].spectral_efficiency,
            "model_based_fifth_percentile": results[REFERENCE].fifth_percentile,
            "model_based_index_bits": results[REFERENCE].index_bits,
        }

    def _measure_snr_curves(self, network: Network, schemes: Mapping[str, Scheme]) -> Curves:
        """Score the model, the reference and `schemes` on the first few test trials."""
        settings = self.settings
        block_count = _CURVE_BLOCK_COUNT * max(1, settings.subcarriers // 8)
        blocks = islice(draw_test_trials(settings, self.client_datasets), block_count)
        # Without its pool, a block does not make a scheme design beams for held-out channels that are never drawn.
        trials = (block._replace(pool=None) for block in blocks)
        schemes = {"model": create_model_scheme(network), REFERENCE: get_reference_scheme(settings), **schemes}
        results = compare_schemes(settings, schemes, trials, snrs_db=_CURVE_SNRS_DB)
        rates_by_label = {
            f"{result.label} [{result.receive_chains} RX]": result.spectral_efficiency_by_snr.round(3).tolist()
            for result in results.values()
        }
        return Curves(x=_CURVE_SNRS_DB, y=rates_by_label)


def is_far_below(quality: float, baseline_quality: float = 1.0) -> bool:
    """A baseline's quality counts as 1 at most, since one beam can beat the reference where no SPIM could."""
    return quality < MIN_BASELINE_RATIO * min(baseline_quality, 1)


def _holds_table(source: DataSource) -> bool:
    with suppress(FedspimError, OSError):
        return ClientTableFile.open(source) is not None
    return False


def _create_plugin_baseline(result: SchemeResult) -> PluginBaseline:
    fields = {name: getattr(result, name) for name in ("label", "receive_chains", "sees_exact_channel")}
    return PluginBaseline.model_validate(result.get_metrics() | fields)
