"""Both presets on a measured scenario of DeepSense 6G."""

import pytest

from fedspim.config.presets import get_preset_values
from fedspim.config.source import DataSource
from fedspim.server.rounds import train_unrecorded
from fedspim.tasks.factory import create_task, load_task_data
from fedspim.workflows.in_process import create_federated_trainer
from support import SHARED_DATA_DIRECTORY
from support.rsrp import PRESETS


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_beats_untrained_baselines_on_measured_sweeps(preset):

    path = SHARED_DATA_DIRECTORY / "deepsense/scenario3.npz"
    if not path.exists():
        pytest.skip(f"there is no {path}")
    settings, tables = load_task_data(DataSource(path=path), get_preset_values(preset))
    model = train_unrecorded(create_federated_trainer(settings, tables), settings.rounds)
    task = create_task(settings, tables)
    accuracy = model.compute_accuracy(task.get_held_out_sequences())
    assert accuracy.top1 > 0.55
    assert accuracy.beams_per_slot <= settings.measured_beams
    baselines = [scheme.accuracy for scheme in task.compare_baselines(model).values() if not scheme.training_symbols]
    assert accuracy.top1 > max(baseline.top1 for baseline in baselines)
    assert accuracy.rsrp_difference_db < min(baseline.rsrp_difference_db for baseline in baselines)
