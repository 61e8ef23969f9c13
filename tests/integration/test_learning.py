"""The learning is real, and as good as the README says."""

import numpy as np
import pytest

from fedspim.config.groups import Settings
from fedspim.evaluation.scheme import Scheme
from fedspim.evaluation.schemes import get_scheme
from fedspim.evaluation.scoring import score_schemes
from fedspim.radio.arrays import BeamPairs
from fedspim.report.runs import SCENARIO_SETTINGS, find_differing_keys
from fedspim.runs.reader import RunReader
from fedspim.server.rounds import train_unrecorded
from fedspim.tasks.beams.overhead import count_raw_upload_symbols
from fedspim.tasks.beams.task import BeamTask
from fedspim.workflows.in_process import create_federated_trainer, record_in_process, train_in_process
from support import create_small_options, read_csv_rows, read_summary, resolve_settings, run_fedspim, simulate_dataset


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_default_run_meets_targets(seed, default_run, tmp_path):
    run_directory = tmp_path if seed else default_run[0]
    if seed:
        record_in_process(Settings(seed=seed), run_directory)
    summary = read_summary(run_directory)
    assert [summary[key] for key in ("rounds", "users", "trials", "snr_db", "estimate_snr_db")] == [50, 8, 1000, 20, 20]
    assert summary["spectral_efficiency"] >= 0.99 * summary["model_based_spectral_efficiency"]
    assert summary["recovery"] >= 0.88
    assert summary["index_bits"] >= 0.95 * summary["model_based_index_bits"]
    assert summary["total_symbols"] <= 600_000
    assert float(read_csv_rows(run_directory / "rounds.csv")[0]["recovery"]) < 0.8


def test_dropout_nearly_halves_symbols(default_run, tmp_path):
    cheap = ["--set=batch_size=1", "--set=trials=2", "--set=round_trials=2", "--set=upload_search=false"]
    assert run_fedspim("run", "--dropout", 0, *cheap, "--out", tmp_path).returncode == 0
    assert read_summary(default_run[0])["total_symbols"] <= 0.55 * read_summary(tmp_path)["total_symbols"]


@pytest.mark.parametrize("seed", range(5))
def test_lean_preset_meets_targets(seed, tmp_path):
    settings = resolve_settings("lean", assignments=[f"seed={seed}"])
    _, summary, _ = record_in_process(settings, tmp_path)
    assert [row["users"] for row in read_csv_rows(tmp_path / "rounds.csv")] == ["0", "8", "8"]
    assert not find_differing_keys([settings, Settings()], (*SCENARIO_SETTINGS, "trials"))
    assert summary.quality >= 0.99
    assert summary.recovery >= 0.88
    assert (summary.total_symbols, summary.total_bytes) == (5 * 8 * (40 + 1), 5 * 8 * (40 + 4))


def test_run_stops_at_target_quality(tmp_path):
    result = run_fedspim(
        "run", *create_small_options(rounds=50, round_trials=20, target_quality=0.97), "--out", tmp_path
    )
    assert result.returncode == 0
    *earlier, last = RunReader(tmp_path).read_rounds()[1:]
    assert max(row.round_quality for row in earlier) < 0.97 <= last.round_quality
    assert read_summary(tmp_path)["rounds"] == last.round < 50
    assert read_summary(tmp_path)["total_symbols"] == 640 * last.round + 640


def test_federation_beats_baselines_on_uncalibrated_array():
    settings = resolve_settings("uncalibrated", assignments=["trials=200"])
    trainer = create_federated_trainer(settings)
    federated_network = train_unrecorded(trainer, settings.rounds)
    single_user_network = train_in_process(settings.model_copy(update={"dropout": 0.0}), [4])
    baselines = [get_scheme(key) for key in ("shrunk_one_beam", "noisy_one_beam", "model_based")]
    *scores, reference = score_schemes(
        settings,
        [*(Scheme("", network.predict_beams) for network in (federated_network, single_user_network)), *baselines],
    )
    federated, lone, shrunk, plain = (
        result.spectral_efficiency.mean() / reference.spectral_efficiency.mean() for result in scores
    )
    assert federated >= 0.96
    assert plain + 0.02 < shrunk < lone < federated - 0.005
    assert trainer.meter.count_symbols() < count_raw_upload_symbols(settings) / 4


@pytest.mark.parametrize("preset", ["default", "lean"])
def test_shuffled_labels_prevent_learning(preset, monkeypatch):
    settings = resolve_settings(preset, assignments=["trials=200"])
    datasets = [simulate_dataset(settings, user) for user in range(settings.users)]
    # Over the whole cell: within one user, a shuffled label would still give away the channel's sector.
    labels = BeamPairs(*map(np.concatenate, zip(*(dataset.labels for dataset in datasets), strict=True)))
    order = np.random.default_rng(0).permutation(len(labels.precoders)).reshape(settings.users, -1)
    for dataset, indices in zip(datasets, order, strict=True):
        dataset.labels = BeamPairs(*(side[indices] for side in labels))
    monkeypatch.setattr(BeamTask, "create_dataset", lambda _task, _channels, user: datasets[user])
    (learned,) = score_schemes(settings, [Scheme("", train_in_process(settings).predict_beams)])
    assert learned.recovery.mean() < 0.2
