"""Beam prediction and tracking on measured sweeps, beside their baselines, and the time of one deployed step."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fedspim import api
from fedspim.config.groups import Settings
from fedspim.config.presets import get_preset_values
from fedspim.config.source import DataSource
from fedspim.data.rsrp_table import Rsrp, RsrpTable
from fedspim.evaluation.accuracy import measure_accuracy, rank_beams
from fedspim.radio.arrays import Indices
from fedspim.server.centralized import CentralizedTrainer
from fedspim.server.rounds import train_unrecorded
from fedspim.server.trainer import Trainer
from fedspim.storage.records import Accuracy, RsrpScheme
from fedspim.tasks.factory import create_task, load_task_data
from fedspim.tasks.rsrp.network import compute_ranking_loss
from fedspim.tasks.rsrp.prediction import GAP_WEIGHT, space_evenly
from fedspim.workflows.in_process import create_federated_trainer

from .sites import SEEDS, run_in_parallel
from .tools import DATA_DIRECTORY, measure_time, print_header, print_row

_SCENARIOS = [DATA_DIRECTORY / f"deepsense/scenario{number}.npz" for number in (1, 3, 5, 7, 9)]
_OTHER_BUDGETS = {"tracking": (2, 8), "prediction": (4, 16)}
_FEDERATED = "Federated"
# The usual MLP has 4 hidden layers of 96. It has our loss, and a cosine schedule.
_MLP_WIDTH = 96
_MLP_DEPTH = 4
_MLP_BATCH_SIZE = 128
_MLP_LEARNING_RATE = 0.003
_MLP_STEP_COUNTS = (700, 2000)


class _Case(NamedTuple):
    path: Path
    seed: int
    preset: str
    overrides: dict[str, Any]
    trains_alternatives: bool


def report_tracking() -> None:
    """Print the tracker and its baselines, as means over the scenarios and the seeds, and then by scenario."""
    _report_preset("tracking")


def report_prediction() -> None:
    """Print the predictor and its baselines, as means over the scenarios and the seeds, and then by scenario."""
    _report_preset("prediction")


def report_step_time() -> None:
    """Print the time of one call of `api.predict_beams`, and of one slot of `api.BeamTracker`."""
    print_header("Codebook", "One prediction, µs", "A row of 100,000, µs", "One tracked slot, µs")
    for size in (32, 64, 256):
        sizes: dict[str, Any] = {"codebook_size": size, "tx_antennas": size // 4, "rounds": 20, "users": 2}
        predictor = api.train(preset="prediction", **sizes).model
        reports = np.random.default_rng(0).normal(-90, 5, (100_000, predictor.settings.measured_beams))
        tracker = api.train(preset="tracking", **sizes).model
        sweeps_db = -0.02 * (np.arange(size) - np.linspace(0, size, 200)[:, None]).clip(-25, 25) ** 2
        calls = (
            (partial(_predict_each_row, reports[:200], predictor), 200, 25),
            (partial(api.predict_beams, reports, predictor), len(reports), 3),
            (partial(_track_pass, sweeps_db, tracker), len(sweeps_db), 25),
        )
        print_row(size, *(f"{1000 * measure_time(*call)[0]:.3g}" for call in calls))


def _predict_each_row(reports: Any, model: Any) -> None:
    for report in reports:
        api.predict_beams(report, model)


def _track_pass(sweeps_db: Any, model: Any) -> None:
    tracker = api.BeamTracker(model)
    for sweep_db in sweeps_db:
        tracker.update(sweep_db[tracker.select_beams()])


def _report_preset(preset: str) -> None:
    variants: list[dict[str, Any]] = [{}, {"quantize_reports": True}]
    variants += [{"measured_beams": count} for count in _OTHER_BUDGETS[preset]]
    for overrides in variants:
        seeds = SEEDS[:1] if overrides else SEEDS
        cases = [_Case(path, seed, preset, overrides, not overrides) for path in _SCENARIOS for seed in seeds]
        results: dict[str, list[RsrpScheme]] = defaultdict(list)
        for schemes in run_in_parallel(_score_case, zip(cases)):
            for label, scheme in schemes.items():
                results[label].append(scheme)
        print(f"\nThe preset {preset}, with {overrides or 'its defaults'}, on seeds {seeds}.\n")
        titles = "Beams a slot", "Top-1", "Top-3", "Within 1 dB", "RSRP difference", "Training symbols"
        print_header("Scheme", *titles, "RSRP difference by scenario")
        for label, runs in results.items():
            fields = "beams_per_slot", "top1", "top3", "within_1db", "rsrp_difference_db"
            means = [f"{fmean(getattr(run.accuracy, field) for run in runs):.3f}" for field in fields]
            by_scenario = np.reshape([run.accuracy.rsrp_difference_db for run in runs], (-1, len(seeds))).mean(axis=1)
            symbols = f"{fmean(run.training_symbols for run in runs):,.0f}"
            print_row(label, *means, symbols, ", ".join(f"{value:.3f}" for value in by_scenario))


def _score_case(case: _Case) -> dict[str, RsrpScheme]:
    values = get_preset_values(case.preset) | case.overrides | {"seed": case.seed}
    settings, tables = load_task_data(DataSource(path=case.path), values)
    task: Any = create_task(settings, tables)
    held_out = task.get_held_out_sequences()

    def score_trainer(trainer: Trainer) -> RsrpScheme:
        network = train_unrecorded(trainer, settings.rounds)
        trainer.finish()
        return RsrpScheme(training_symbols=trainer.meter.count_symbols(), accuracy=network.compute_accuracy(held_out))

    federated = create_federated_trainer(settings, tables)
    schemes = {_FEDERATED: score_trainer(federated)}
    if case.trains_alternatives:
        schemes["Centralized"] = score_trainer(CentralizedTrainer(task))
        # Each seed takes another client, with the centralized run's batches.
        lone_task = create_task(settings.model_copy(update={"users": 1}), [tables[case.seed]])
        schemes["A client alone"] = score_trainer(CentralizedTrainer(lone_task)).model_copy(
            update={"training_symbols": 0}
        )
    if case.preset == "prediction" and not settings.quantize_reports:
        network: Any = federated.network
        beam_sets = {"The usual MLP, on evenly spaced beams": space_evenly(settings)}
        if case.trains_alternatives:
            beam_sets["The usual MLP, on the model's Set B"] = network.get_set_b()
        upload_symbols = sum(table.training_row_count for table in tables) * settings.codebook_size
        for label, beams in beam_sets.items():
            schemes[label] = RsrpScheme(training_symbols=upload_symbols, accuracy=_score_mlp(settings, beams, tables))
    schemes.update(task.compare_baselines(federated.network))
    return schemes


def _score_mlp(settings: Settings, set_b: Indices, tables: Sequence[RsrpTable]) -> Accuracy:
    """Find the number of steps on a part of the training sequences, and then train for that long on all of them."""
    sequences = [sequence for table in tables for sequence in table.training]
    held_out = np.concatenate([sequence for table in tables for sequence in table.held_out])

    def train(sweeps_db: Rsrp, scored_db: Rsrp, step_count: int) -> Accuracy:
        torch.manual_seed(settings.seed)
        widths = [len(set_b) + 1, *[_MLP_WIDTH] * _MLP_DEPTH]
        hidden = [layer for width in widths[:-1] for layer in (nn.Linear(width, _MLP_WIDTH), nn.ReLU())]
        network = nn.Sequential(*hidden, nn.Linear(_MLP_WIDTH, settings.codebook_size))
        optimizer = torch.optim.Adam(network.parameters(), _MLP_LEARNING_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
        inputs = _compute_mlp_inputs(sweeps_db[:, set_b])
        for rows in np.random.default_rng(settings.seed).integers(len(inputs), size=(step_count, _MLP_BATCH_SIZE)):
            optimizer.zero_grad()
            torch.autograd.backward(
                compute_ranking_loss(network(inputs[torch.from_numpy(rows)]), sweeps_db[rows], GAP_WEIGHT).mean()
            )
            optimizer.step()
            schedule.step()
        scores = network(_compute_mlp_inputs(scored_db[:, set_b])).numpy(force=True)
        return measure_accuracy(scored_db, rank_beams(scores), len(set_b))

    fitting = np.concatenate([sequence for index, sequence in enumerate(sequences) if index % 4])
    validation = np.concatenate(sequences[::4])
    step_count = min(_MLP_STEP_COUNTS, key=lambda count: train(fitting, validation, count).rsrp_difference_db)
    return train(np.concatenate(sequences), held_out, step_count)


def _compute_mlp_inputs(rsrp_db: Rsrp) -> Tensor:
    """Return each beam's dB above the weakest, divided by their span, and the span's logarithm."""
    excess_db = rsrp_db - rsrp_db.min(axis=1, keepdims=True)
    span_db = excess_db.max(axis=1, keepdims=True) + 1e-3
    return torch.from_numpy(np.concatenate([excess_db / span_db, np.log(span_db)], axis=1))
