"""The probing task: the base station chooses a user's beams from the received powers of a few probes."""

from collections.abc import Mapping
from typing import Any

from fedspim.config.groups import Settings
from fedspim.evaluation.pilots import LinkOverhead, compute_search_overhead
from fedspim.evaluation.scheme import Scheme, create_model_scheme
from fedspim.evaluation.schemes import get_scheme
from fedspim.federation.messages import DatasetInfo
from fedspim.learning.network import Network
from fedspim.storage.records import ProbingScheme, Summary
from fedspim.tasks.beams.dataset import ChannelDataset
from fedspim.tasks.beams.task import BeamTask, is_far_below
from fedspim.tasks.probing.evaluator import ProbingEvaluator, get_equal_cost_length
from fedspim.tasks.probing.power_network import PowerNetwork
from fedspim.tasks.probing.report_data import measure_probing
from fedspim.tasks.probing.search_comparison import SearchComparison, get_search_baselines

# (steps, learning rate). The network memorizes a few channels, so it also gets a gentle schedule to choose from.
_UPLOAD_SCHEDULES = ((20, 0.01), (100, 0.04))
_MAX_UPLOAD_BATCH_SIZE = 1200


class ProbingTask(BeamTask):
    clients_run_model = False
    validates_simulated_data = True
    primary_metric = "held_out_quality"
    default_sweep = "algorithms"
    dataset_class = ChannelDataset  # The network adds noise to the probes' powers, so the channels get none.
    evaluator_class = ProbingEvaluator
    fits_paths = True  # The network steers an ideal array.
    upload_size_range = (32, 8192)

    def compare_searches(self, network: Network) -> dict[str, ProbingScheme] | None:
        if not (self.client_datasets or self.settings.has_validation_set):
            return None
        comparison = SearchComparison(self.settings, self.client_datasets)
        return comparison.compare_with_baselines(create_model_scheme(network), get_search_baselines(self.settings))

    def compute_link_overhead(self, settings: Settings) -> LinkOverhead:
        return compute_search_overhead(settings, settings.probes, settings.pilot_length)

    def get_upload_schedules(self, sample_count: int) -> list[Settings]:
        common = {"rounds": 1, "local_steps": 1, "dropout": 0.0}
        if self.settings.model != "probing":  # A plugin's model keeps the run's learning rate.
            schedules: list[dict[str, Any]] = [
                {"centralized_steps": max(100, sample_count // 4), "centralized_batch_size": 8}
            ]
        else:
            batch_size = min(4 * sample_count, _MAX_UPLOAD_BATCH_SIZE)
            schedules = [
                {"centralized_steps": steps, "learning_rate": learning_rate, "centralized_batch_size": batch_size}
                for steps, learning_rate in _UPLOAD_SCHEDULES
            ]
        return [self.settings.model_copy(update=common | schedule) for schedule in schedules]

    def get_curve_baselines(self) -> dict[str, Scheme]:
        return {"sweep": get_scheme("sweep")}

    def measure_charts(self, network: PowerNetwork) -> dict[str, Any]:
        if not self.settings.has_validation_set:
            return {}
        return {"probing": measure_probing(network, self.settings, self.client_datasets)}

    def summarize(self, network: Network, datasets: Mapping[int, DatasetInfo]) -> dict[str, Any]:
        fields = {"probes": self.settings.probes, "equal_cost_probe_length": get_equal_cost_length(self.settings)}
        fields["codebook_size"] = max(
            (info.tx_antennas for info in datasets.values()), default=self.settings.tx_antennas
        )
        return super().summarize(network, datasets) | fields

    def describe_shortfall(self, summary: Summary) -> str | None:
        baseline_rate = summary.held_out_equal_cost_rate or summary.held_out_baseline_rate or 0
        baseline = baseline_rate / (summary.held_out_model_based_rate or 1)
        if summary.held_out_quality is None or not is_far_below(summary.held_out_quality, baseline):
            return None
        return (
            f"An interpolated sweep with a pilot length of {summary.equal_cost_probe_length} is ahead of this run, "
            f"with a held-out quality of {baseline:.2f} against {summary.held_out_quality:.2f}."
        )
