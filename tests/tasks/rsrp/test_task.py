"""Both tasks on the shared machinery: algorithms, the meter, plugins, resuming and the centralized baseline."""

import math
from copy import copy
from unittest.mock import patch

import numpy as np
import pytest
from torch import nn

from fedspim import api
from fedspim.client.user import User
from fedspim.config.algorithm_defaults import DEFAULTS_BY_ALGORITHM
from fedspim.data.rsrp_table import RsrpTable
from fedspim.learning.model import MODELS
from fedspim.runs.writer import create_run
from fedspim.server.centralized import CentralizedTrainer
from fedspim.server.meter import TrafficMeter
from fedspim.server.rounds import run_rounds
from fedspim.tasks.factory import create_task
from fedspim.tasks.models import build_network
from fedspim.workflows.in_process import create_federated_trainer, record_in_process
from support import EXAMPLES, load_weights
from support.federations import restore_plugin_registries, resume_run, run_until_killed
from support.rsrp import (
    CODEBOOK_SIZE,
    MEASURED_BEAMS,
    PRESETS,
    SIMULATED,
    SLOT_COUNT,
    TINY,
    create_passes,
    create_tiny_settings,
    train_cached,
    train_on_passes,
)

each_preset = pytest.mark.parametrize("preset", PRESETS)
INPUT_COUNTS = {"prediction": MEASURED_BEAMS + 1, "tracking": 6}
OUTPUT_COUNTS = {"prediction": CODEBOOK_SIZE, "tracking": 1}


def create_tables(passes=None):
    """Return two clients' tables, each with four training passes and one held-out pass."""
    halves = np.split(create_passes() if passes is None else passes, 2)
    return [RsrpTable(list(half[:4]), [half[4]], f"digest-{user}") for user, half in enumerate(halves)]


def train_centralized(settings, tables, run_directory):
    task = create_task(settings, tables)
    with create_run(settings, run_directory, "centralized") as writer:
        return run_rounds(CentralizedTrainer(task), task, writer)


def create_layers(preset, units):
    hidden = [nn.Linear(INPUT_COUNTS[preset], units), nn.Tanh(), nn.Dropout()]
    return nn.Sequential(*hidden, nn.Linear(units, OUTPUT_COUNTS[preset]))


@each_preset
@pytest.mark.parametrize("algorithm", [*DEFAULTS_BY_ALGORITHM, "signsgd"])
def test_algorithm_lowers_held_out_loss(preset, algorithm):
    with restore_plugin_registries():
        api.load_plugin(EXAMPLES / "sign_sgd.py")
        summary = train_on_passes(preset, algorithm=algorithm, rounds=2).summary
    assert summary.validation_loss < summary.untrained_validation_loss
    assert summary.incomplete_rounds == 0


@each_preset
@pytest.mark.parametrize("payload_bits", [32, 8])
def test_symbols_follow_formula(preset, payload_bits):
    summary = train_on_passes(preset, payload_bits=payload_bits, dropout=0.5).summary
    dropped_count = TINY["hidden_units"] // 2 * (INPUT_COUNTS[preset] + 1 + OUTPUT_COUNTS[preset])
    # At 8 bits, each block of 256 weights has a scale.
    subnetwork_symbols, model_symbols = (
        count + (payload_bits == 8) * math.ceil(count / 256)
        for count in (summary.parameters - dropped_count, summary.parameters)
    )
    expected = TINY["rounds"] * TINY["users"] * subnetwork_symbols
    assert (summary.downlink_symbols, summary.uplink_symbols) == (expected, expected)
    assert summary.total_symbols == 2 * expected + TINY["users"] * model_symbols
    assert summary.total_bytes == pytest.approx(summary.total_symbols * payload_bits / 8, rel=0.1)
    assert summary.raw_upload_symbols == 8 * SLOT_COUNT * CODEBOOK_SIZE
    assert summary.validation_loss < summary.untrained_validation_loss


@each_preset
def test_summary_scores_the_held_out_passes(preset):
    model, summary, _ = train_on_passes(preset)
    for name, expected in model.compute_accuracy(create_passes()[[4, 9]]).get_measures().items():
        assert getattr(summary, name) == pytest.approx(expected), name
    assert summary.scored_slots == 2 * (SLOT_COUNT - (preset == "tracking"))


@each_preset
def test_held_out_passes_do_not_affect_weights(preset):
    passes = create_passes()
    passes[[4, 9]] = create_passes(2, seed=1)
    np.testing.assert_array_equal(*(train_on_passes(preset, data).model.weights() for data in (passes, None)))


@each_preset
def test_custom_layers_train_and_reload(preset, tmp_path):
    def layers(units):
        return create_layers(preset, units)

    model, summary, _ = train_on_passes(preset, layers=layers, out=tmp_path)
    assert summary.validation_loss < summary.untrained_validation_loss
    assert api.load_model(tmp_path, layers).compute_accuracy(create_passes()) == model.compute_accuracy(create_passes())
    with pytest.raises(api.FedspimError, match="layers"):
        api.load_model(tmp_path)


@pytest.mark.parametrize(("preset", "base"), [("prediction", "PredictionNetwork"), ("tracking", "TrackingNetwork")])
def test_plugin_subclass_trains_as_its_task(preset, base):
    subclass = type("Custom", (getattr(api, base),), {"default_layers": lambda _, units: create_layers(preset, units)})
    with patch.dict(vars(MODELS), {key: copy(value) for key, value in vars(MODELS).items()}):
        api.register_model("custom")(subclass)
        model = train_on_passes(preset, model="custom").model
    assert type(model) is subclass
    expected = train_on_passes(preset, layers=lambda units: create_layers(preset, units)).model
    np.testing.assert_array_equal(model.weights(), expected.weights())


@each_preset
def test_training_stops_at_target_top1(preset):
    scores = [row.top1 for row in train_on_passes(preset, rounds=6).rounds[1:]]
    summary = train_on_passes(preset, rounds=6, target_quality=max(scores[:5])).summary
    assert summary.rounds == scores.index(max(scores[:5])) + 1


@each_preset
@pytest.mark.parametrize("algorithm", ["fedsgd", "topk"])
def test_killed_run_resumes_to_same_weights(preset, algorithm, tmp_path):
    settings = create_tiny_settings(preset, algorithm=algorithm, rounds=4)
    run_until_killed(3, settings, tmp_path / "killed", create_tables())
    resumed = resume_run(tmp_path / "killed", client_datasets=create_tables())
    expected = record_in_process(settings, tmp_path / "complete", create_tables())
    np.testing.assert_array_equal(load_weights(tmp_path / "killed"), expected.network.weights())
    assert resumed.accuracy == expected.summary.accuracy


@each_preset
def test_centralized_run_meters_only_training_rows(preset, tmp_path):
    summary = train_centralized(create_tiny_settings(preset), create_tables(), tmp_path)
    expected = 8 * SLOT_COUNT * CODEBOOK_SIZE
    assert (summary.uplink_symbols, summary.total_symbols, summary.raw_upload_symbols) == (expected,) * 3
    assert (summary.broadcast_symbols, summary.total_bytes) == (0, 4 * expected)
    assert summary.validation_loss < summary.untrained_validation_loss
    assert summary.top1 == pytest.approx(api.load_model(tmp_path).compute_accuracy(create_passes()[[4, 9]]).top1)


@pytest.mark.parametrize(("payload_bits", "tolerance_db"), [(32, 1e-4), (16, 0.05), (8, 0.1)])
def test_upload_preserves_sweeps_and_undetected_beams(payload_bits, tolerance_db):
    passes = create_passes()
    tables = create_tables(np.where(passes < -89.8, -np.inf, passes))
    settings = create_tiny_settings("prediction", payload_bits=payload_bits)
    with patch("fedspim.tasks.rsrp.task.PredictionTask.dataset_class", staticmethod(lambda _, table, *__: table)):
        uploaded = create_task(settings, tables).upload_training_data(TrafficMeter(settings), None)
    assert np.isinf(uploaded.training).any()
    np.testing.assert_allclose(uploaded.training, tables[0].training + tables[1].training, atol=tolerance_db)


def test_tracking_needs_a_training_sequence_of_two_slots(tmp_path):
    first, second = create_passes(2)
    tables = [RsrpTable([first[:1]], [second], "digest")]
    settings = create_tiny_settings("tracking", users=1)
    with pytest.raises(api.FedspimError, match="training sequence of 2 or more slots"):
        User(settings, 0, tables[0])
    with pytest.raises(api.FedspimError, match="training sequence of 2 or more slots"):
        train_centralized(settings, tables, tmp_path)


@each_preset
def test_simulated_run_is_reproducible_and_scored(preset):
    first, second = (api.train(preset=preset, **TINY | SIMULATED) for _ in range(2))
    np.testing.assert_array_equal(first.model.weights(), second.model.weights())
    assert (first.summary.from_files, first.summary.scored_users) == (False, [0, 1])


@pytest.mark.parametrize("setting", [{"channel_model": "cdl_a"}, {"dirichlet_alpha": 1}])
def test_settings_of_channel_simulation_are_rejected(setting):
    with pytest.raises(api.FedspimError, match=f"{next(iter(setting))} = .* does not apply"):
        api.train(preset="prediction", **TINY | SIMULATED | setting)


@pytest.mark.parametrize("file_users", [[0], [1]])
def test_simulating_client_is_not_scored_beside_files(file_users, tmp_path):
    tables = [table if user in file_users else None for user, table in enumerate(create_tables())]
    settings = create_tiny_settings("prediction")
    with create_run(settings, tmp_path) as writer:  # As with remote clients, the base station has no tables.
        summary = run_rounds(create_federated_trainer(settings, tables), create_task(settings), writer)
    assert (summary.scored_users, summary.scored_slots) == (file_users, SLOT_COUNT)
    assert any("scored on the files alone" in warning for warning in summary.warnings)


@pytest.mark.parametrize(
    ("preset", "batch_size", "training_lengths", "held_out_lengths", "expected"),
    [
        ("prediction", 8, [20], [5], None),
        ("prediction", 7, [20], [5], "batch_size"),
        ("prediction", 8, [7], [100], "validation_fraction"),
        ("prediction", 4, [4], [1], None),  # A table below the minimum trains on all that it can.
        ("tracking", 7, [20], [5], "batch_size"),
        ("tracking", 8, [9], [100], None),
        ("tracking", 8, [8], [100], "validation_fraction"),
        ("tracking", 8, [2, *[1] * 20], [100], "validation_fraction"),  # 22 rows have one scored slot.
        ("tracking", 3, [2, 2, 2], [2], None),
    ],
)
def test_min_batch_size_counts_samples_with_a_loss(preset, batch_size, training_lengths, held_out_lengths, expected):
    sweeps_db = create_passes(1, 100)[0]
    table = RsrpTable(*([sweeps_db[:length] for length in lengths] for lengths in (training_lengths, held_out_lengths)))
    settings = create_tiny_settings(preset, batch_size=batch_size)
    task = create_task(settings)
    rejection = task.check_min_batch_size(table, 8)
    assert (rejection and rejection.rejected_setting) == expected

    data = task.create_workload(0, table).training_data
    data.prepare(network := build_network(settings))
    sample_count = sum(count for count, _ in data.iter_training_losses(network, 1, batch_size))
    assert sample_count == min(batch_size, sum(length - (preset == "tracking") for length in training_lengths))


def test_untrained_baseline_that_is_ahead_gives_a_warning():
    with pytest.warns(UserWarning, match="needs no training is ahead"):
        summary = train_on_passes("prediction", rounds=1, learning_rate=1e-4).summary
    assert summary.top1 < 0.2
    assert not any("is ahead" in warning for warning in train_cached("prediction").summary.warnings)
