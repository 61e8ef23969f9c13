"""`fedspim score`: compare a run's model with the schemes that need no training."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from fedspim.config.groups import Settings
from fedspim.config.source import DataSource
from fedspim.evaluation.comparison import SchemeResult, compare_schemes
from fedspim.evaluation.held_out import ValidationEvaluator
from fedspim.evaluation.pilots import LinkOverhead
from fedspim.evaluation.scheme import Scheme, create_model_scheme
from fedspim.evaluation.schemes import get_comparable_plugins, get_hybrid_baselines, get_scheme
from fedspim.evaluation.trials import draw_test_trials
from fedspim.runs.reader import RunReader
from fedspim.storage.model_file import load_model
from fedspim.storage.records import ProbingScheme
from fedspim.tasks.beams.task import BeamTask
from fedspim.tasks.factory import create_task
from fedspim.workflows.stored_data import is_verified_held_out, load_scoring_datasets

MODEL_KEY = "the model"  # No registered scheme has a space in its name.
REFERENCE_KEY = "adaptive"
_BASELINE_KEYS = (REFERENCE_KEY, "adaptive_fft_rule", "model_based", "one_beam")
_FILE_ESTIMATE_BASELINE_KEYS = ("noisy_adaptive", "noisy_one_beam")


@dataclass(frozen=True)
class RunScores:
    """The result of `score_run`. `schemes`, `results` and `single_user_rates` have the same keys."""

    settings: Settings
    schemes: dict[str, Scheme]
    results: dict[str, SchemeResult]  # With all users served together
    single_user_rates: dict[str, float] | None  # Bit/s/Hz without interference, on the channels of files
    search_results: dict[str, ProbingScheme] | None  # Of a probing model and the beam searches
    channel_count: int | None  # None for simulated trials
    is_held_out: bool  # Whether the run is known not to have trained on the scored channels
    has_file_estimates: bool
    link_overhead: LinkOverhead


def score_run(run_directory: Path, source: DataSource | None, overrides: dict[str, Any]) -> RunScores:
    """Score the model in `run_directory` and the baselines, with `overrides` applied to the run's settings.

    The channels are the held-out part of `source`, or else of the run's files, or else the simulated test trials.
    """
    run = RunReader(run_directory)
    network = load_model(run.get_model_path())
    settings, client_datasets = load_scoring_datasets(run, source, overrides)
    has_file_estimates = any(dataset.truth is not None for dataset in client_datasets or [])
    baseline_keys = _BASELINE_KEYS + (_FILE_ESTIMATE_BASELINE_KEYS if has_file_estimates else ())
    schemes = {
        MODEL_KEY: create_model_scheme(network, "Adaptive SPIM, the model", "adaptive"),
        **{key: get_scheme(key) for key in baseline_keys},
        **get_hybrid_baselines(),
        **get_comparable_plugins(settings, client_datasets),
    }
    evaluators = [ValidationEvaluator(settings, dataset) for dataset in client_datasets or []]
    results = compare_schemes(
        settings, schemes, draw_test_trials(settings, client_datasets), reference_key=REFERENCE_KEY
    )

    task = cast(BeamTask, create_task(settings, client_datasets))
    search_results = task.compare_searches(network)
    # A search's single-user quality has another reference, so its own comparison replaces these rates.
    single_user_rates = _compute_single_user_rates(evaluators, schemes) if evaluators and not search_results else None

    return RunScores(
        settings=settings,
        schemes=schemes,
        results=results,
        single_user_rates=single_user_rates,
        search_results=search_results,
        channel_count=sum(evaluator.channels.count for evaluator in evaluators) if evaluators else None,
        is_held_out=client_datasets is None or is_verified_held_out(run, client_datasets),
        has_file_estimates=has_file_estimates,
        link_overhead=task.compute_link_overhead(settings),
    )


def _compute_single_user_rates(evaluators: list[ValidationEvaluator], schemes: dict[str, Scheme]) -> dict[str, float]:
    """Return each scheme's bit/s/Hz without interference, averaged over the clients with equal weights."""
    rates_by_client = [
        [result.spectral_efficiency for result in evaluator.compare(schemes).values()] for evaluator in evaluators
    ]
    return dict(zip(schemes, np.mean(rates_by_client, axis=0).tolist(), strict=True))
