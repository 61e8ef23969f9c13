"""The paper's task: a user designs its beams from an estimate of its whole channel."""

from typing import Any

from fedspim.config.groups import Settings
from fedspim.evaluation.held_out import ValidationEvaluator
from fedspim.evaluation.pilots import LinkOverhead, compute_estimation_overhead
from fedspim.evaluation.scheme import Scheme
from fedspim.evaluation.schemes import get_hybrid_baselines, get_untrained_baselines
from fedspim.learning.network import Network
from fedspim.storage.records import Summary
from fedspim.tasks.beams.patterns import compare_patterns_with_mo
from fedspim.tasks.beams.task import BeamTask, is_far_below
from fedspim.tasks.channel_estimate.dataset import NoisyCopyDataset

_SMALL_MODELS = ("beamspace", "calibrating")
_SMALL_MODEL_OPTIMIZER = {"optimizer": "adam", "learning_rate": 0.08, "momentum": 0.8, "schedule": "cosine"}


class ChannelEstimateTask(BeamTask):
    dataset_class = NoisyCopyDataset
    evaluator_class = ValidationEvaluator
    fits_paths = False  # A model may learn the array's errors.
    upload_size_range = (1, 1024)

    def compute_link_overhead(self, settings: Settings) -> LinkOverhead:
        return compute_estimation_overhead(settings)

    def get_upload_schedules(self, sample_count: int) -> list[Settings]:
        """On a few channels, a short schedule does as well as the full one, in a thirtieth of the time."""
        if self.settings.model == "paper":
            return [self.settings]
        schedule: dict[str, Any] = {
            "rounds": 1,
            "local_steps": 1,
            "centralized_steps": max(100, sample_count // 4),
            "centralized_batch_size": 8,
            "dropout": 0.0,
        }
        if self.settings.model in _SMALL_MODELS:  # A plugin's model keeps the only optimizer that is known to suit it.
            schedule |= _SMALL_MODEL_OPTIMIZER
        return [self.settings.model_copy(update=schedule)]

    def get_curve_baselines(self) -> dict[str, Scheme]:
        return get_hybrid_baselines()

    def measure_charts(self, network: Network) -> dict[str, Any]:
        return {} if self.client_datasets else {"beam_patterns": compare_patterns_with_mo(network)}

    def describe_shortfall(self, summary: Summary) -> str | None:
        quality = summary.held_out_quality if summary.quality is None else summary.quality
        if quality is None or not is_far_below(quality):
            return None
        if summary.quality is None:
            metric = "held-out quality"
            baseline = (summary.held_out_baseline_rate or 0) / (summary.held_out_model_based_rate or 1)
        else:
            metric = "quality"
            rules = get_untrained_baselines(self.settings)
            results = self.compare_on_test_trials(rules)
            baseline = max(results[key].quality for key in rules)
        if not is_far_below(quality, baseline):
            return None
        if summary.seen_quality is not None and not is_far_below(summary.seen_quality, baseline):
            return (
                f"This run learned its training channels better than others: its seen quality is "
                f"{summary.seen_quality:.2f} and its quality {quality:.2f}, where a rule that needs no training has "
                f"{baseline:.2f}."
            )
        return (
            f"A rule that needs no training is ahead of this run, with a {metric} of {baseline:.2f} against "
            f"{quality:.2f}."
        )
