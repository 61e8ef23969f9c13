"""Train the study's runs, and run its experiments in worker processes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fedspim.config.groups import Settings
from fedspim.report.runs import FinishedRun, load_finished_run
from fedspim.runs.reader import CONFIG_FILE
from fedspim.workflows.reproduce.experiments import (
    ESTIMATE_SNRS_DB,
    STRONGEST_GAINS,
    Results,
    TrainedModels,
    compare_on_training_channels,
    compare_over_snrs,
    compare_with_estimate_snr,
    compare_with_path_gain,
    compare_with_sine_angles,
    train_local_models,
)
from fedspim.workflows.reproduce.runs import PAPER_KEYS, RUN_LABELS, RunPlan, execute_run
from fedspim.workflows.reproduce.uncalibrated import UncalibratedExperiment, UncalibratedResults
from fedspim.workflows.workers import ProgressLogger, create_worker_pool


@dataclass(frozen=True)
class Study:
    """All runs and measurements, from which the figures and the verdicts are derived."""

    settings: Settings
    runs: dict[str, FinishedRun]
    by_snr: Results
    on_training_channels: dict[str, Results]  # By the key of each run of the paper's network
    by_gain: dict[float, Results]
    by_estimate_snr: dict[float, Results]
    uncalibrated: UncalibratedResults


def run_study(
    settings: Settings, output_directory: Path, plans: Mapping[str, RunPlan], paper_run: Path | None
) -> Study:
    """Train `plans` into runs/ of `output_directory`, whose config file must hold `settings`, and measure them."""
    runs_directory = output_directory / "runs"
    directories = {key: runs_directory / key for key in plans}
    if paper_run:
        directories[PAPER_KEYS["federated"]] = paper_run
    directories = {key: directories[key] for key in RUN_LABELS if key in directories}  # In the order of the report
    paper_keys = [key for key in PAPER_KEYS.values() if key in directories]
    job_count = 3 + len(paper_keys) + len(STRONGEST_GAINS) + len(ESTIMATE_SNRS_DB) + UncalibratedExperiment.JOB_COUNT
    progress = ProgressLogger(len(plans) + job_count)
    for key, plan in plans.items():
        execute_run(plan, output_directory / CONFIG_FILE, directories[key])
        progress.log_step(plan.label)

    with create_worker_pool(progress) as submit:
        uncalibrated_experiment = UncalibratedExperiment(settings, runs_directory, submit)
        local_weights_future = submit("Each user trained alone", train_local_models, settings)
        sine_future = submit("Schemes with sin φ", compare_with_sine_angles, settings)
        training_channel_futures = {}
        for key in paper_keys:
            description = f"{RUN_LABELS[key]}, on copies of training channels"
            training_channel_futures[key] = submit(description, compare_on_training_channels, key, directories[key])
        gain_futures = {
            gain: submit(f"Schemes at γ₁ = {gain:.2f}", compare_with_path_gain, settings, gain)
            for gain in STRONGEST_GAINS
        }
        models = TrainedModels(directories, local_weights_future.result())
        snr_future = submit("Every scheme against SNR", compare_over_snrs, settings, models)
        estimate_futures = {
            snr_db: submit(
                f"Schemes from estimates at {snr_db} dB", compare_with_estimate_snr, settings, models, snr_db
            )
            for snr_db in ESTIMATE_SNRS_DB
        }
        uncalibrated_results = uncalibrated_experiment.collect_results()
        return Study(
            settings=settings,
            runs={key: load_finished_run(directory, RUN_LABELS[key]) for key, directory in directories.items()},
            by_snr=snr_future.result() | sine_future.result(),
            on_training_channels={key: future.result() for key, future in training_channel_futures.items()},
            by_gain={gain: future.result() for gain, future in gain_futures.items()},
            by_estimate_snr={snr_db: future.result() for snr_db, future in estimate_futures.items()},
            uncalibrated=uncalibrated_results,
        )
