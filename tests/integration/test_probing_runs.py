"""Probing with the rest of the product: channels of every kind, the commands, the report and the presets."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fedspim import api
from fedspim.cli.launcher import run_centralized
from fedspim.cli.output import format_run_scores
from fedspim.config.presets import get_preset_values
from fedspim.config.resolution import UnresolvedConfig
from fedspim.config.source import DataSource
from fedspim.data.splits import load_client_datasets
from fedspim.evaluation.scheme import create_model_scheme
from fedspim.runs.reader import RunReader
from fedspim.server.rounds import train_unrecorded
from fedspim.tasks.factory import create_task
from fedspim.tasks.models import build_network, create_initial_network
from fedspim.tasks.probing.search_comparison import SearchComparison
from fedspim.workflows import ber
from fedspim.workflows.in_process import create_federated_trainer, record_in_process
from fedspim.workflows.score import score_run
from fedspim.workflows.smallest_upload import search_uploads
from support import (
    EXAMPLES,
    SHARED_DATA_DIRECTORY,
    create_small_options,
    read_summary,
    resolve_settings,
    run_fedspim,
    write_report,
)
from support.sites import LEARNING, TINY, create_site

MUNICH = SHARED_DATA_DIRECTORY / "munich_square_28ghz_paths.npz"


@pytest.fixture(scope="module")
def site_run(tmp_path_factory):
    """A run on a file whose positions have x equal to their channel's gain in dB."""
    directory = tmp_path_factory.mktemp("site")
    channels = create_site(200)
    gains_db = 20 * np.log10(np.linalg.norm(channels, axis=(1, 2)))
    np.savez(
        directory / "site.npz", h=channels, position=np.column_stack([gains_db - np.median(gains_db), np.arange(200)])
    )
    source = DataSource(path=directory / "site.npz")
    settings, client_datasets = load_client_datasets(source, get_preset_values("probing") | LEARNING | {"rounds": 15})
    model, summary, _ = record_in_process(settings, directory / "run", client_datasets, data=source)
    return directory / "run", model, summary, client_datasets


@pytest.mark.parametrize(
    "changes",
    [
        {"paths": 1},
        {"paths": 3},
        {"tx_rows": 4, "rx_antennas": 4, "rx_rows": 2},
        {"subcarriers": 3, "channel_model": "clustered"},
        {"phase_bits": 3, "path_loss": True},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:This run learned")
def test_probing_learns_simulated_channels(changes):
    sizes = {"rounds": 8, "channels_per_user": 200, "batch_size": 80, "cell_degrees": (60, 100)}
    model, summary, _ = api.train(preset="probing", **TINY | sizes | changes)
    assert summary.validation_loss < 0.9 * summary.untrained_validation_loss
    assert 0.6 < summary.held_out_quality < 1
    precoders = api.precoders_from_powers([[3, 90, 7, 2]], model)
    assert (api.probes(model).shape, precoders.shape) == ((32, 4), (1, 32, model.settings.paths))
    for beams in (api.probes(model), precoders):
        np.testing.assert_allclose(np.abs(beams), 32**-0.5, rtol=1e-5)
        assert np.allclose((beams * 32**0.5) ** 8, 1, atol=1e-4) == ("phase_bits" in changes)


def test_run_without_validation_set_has_no_held_out_figures():
    model, summary, _ = api.train(preset="probing", **TINY, validation_fraction=0)
    baselines = create_task(model.settings).measure_baselines(model)[0]
    assert (summary.held_out_quality, baselines.probing) == (None, None)
    assert baselines.efficiency_by_snr.x == [0, 10, 20, 30, 40]


def test_site_map_has_each_positions_snr(site_run):
    _, model, summary, client_datasets = site_run
    probing = create_task(model.settings, client_datasets).measure_baselines(model)[0].probing
    gains_db, numbers, model_snrs_db, best_snrs_db = np.transpose(probing.site)
    assert len(set(numbers)) == 40
    np.testing.assert_allclose(best_snrs_db, 20 + gains_db, atol=0.11)
    assert 0 < np.median(best_snrs_db - model_snrs_db) < 2
    assert probing.schemes["model"].held_out_quality == pytest.approx(summary.held_out_quality)
    assert list(probing.quality_by_symbols) == [10, 20]
    curves = {label: dict(points) for label, points in probing.quality_by_symbols[20].items()}
    assert curves["The model"][4 * 16] == pytest.approx(summary.held_out_quality)
    assert [curves["Sweep of all DFT beams"][32 * 16], curves["Sweep, interpolated between its beams"][4 * 16]] == (
        pytest.approx(
            np.divide(
                [summary.held_out_baseline_rate, summary.held_out_equal_cost_rate], summary.held_out_model_based_rate
            )
        )
    )
    assert probing.schemes["model"].net_spectral_efficiency == pytest.approx(summary.net_spectral_efficiency)

    responses = api.steering_vectors(np.sin(np.radians(probing.patterns.x)), 32)
    gains = 32 * np.abs(responses.conj().T @ api.probes(model)).T ** 2
    drawn = 10 ** (np.array(list(probing.patterns.y.values())) / 10)
    assert any(np.allclose(candidate, gains, rtol=0.02, atol=2e-3) for candidate in (drawn, drawn[:, ::-1]))


def test_site_report_has_patterns_curves_and_map(site_run, tmp_path):
    write_report([site_run[0]], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for words in ("The learned probes", "Held-out quality against search symbols", "Gain over the site"):
        assert words in page
    assert f"<td>4</td><td>16</td><td>64</td><td>{site_run[2].held_out_quality:.3f}</td>" in page


def test_centralized_probing_learns_and_has_no_map_without_positions(tmp_path, monkeypatch):
    monkeypatch.setattr("fedspim.cli.observer.ignore_stop_signals", lambda: None)
    np.save(tmp_path / "site.npy", create_site(200))
    values = get_preset_values("probing") | TINY | {"centralized_batch_size": 160, "rounds": 3, "uploaded_paths": 1}
    run_centralized(UnresolvedConfig(values, DataSource(path=tmp_path / "site.npy")), tmp_path / "run")
    summary = read_summary(tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert summary["total_symbols"] == summary["uplink_symbols"] == 160 * 4
    assert summary["acquisition_pilot_symbols"] == 16 * 32 * 80
    assert summary["held_out_quality"] > 0.9
    assert "The learned probes" in page
    assert "Gain over the site" not in page


def test_score_repeats_held_out_quality_and_checks_array_size(site_run, tmp_path):
    run_directory, _, summary, _ = site_run
    output = format_run_scores(score_run(run_directory, None, {}))
    (row,) = (line.split() for line in output.splitlines() if line.startswith("The model "))
    assert row[2:6] == ["4", "16", "64", f"{summary.held_out_quality:.3f}"]
    np.save(tmp_path / "other.npy", create_site(20)[..., :16])
    with pytest.raises(api.FedspimError, match="2 × 32, not 2 × 16"):
        score_run(run_directory, DataSource(path=tmp_path / "other.npy"), {})


def test_bit_error_rate_falls_with_snr(site_run, tmp_path, monkeypatch):
    @contextlib.contextmanager
    def create_thread_pool(_):
        with ThreadPoolExecutor(1) as pool:
            yield lambda _, work, *arguments: pool.submit(work, *arguments)

    curves = []
    monkeypatch.setattr(ber, "create_worker_pool", create_thread_pool)
    monkeypatch.setattr(ber, "write_error_report", lambda _, drawn, *__: curves.append(drawn))
    ber.measure_error_rates(
        ber.create_job(UnresolvedConfig({"trials": 20}), RunReader(site_run[0]), 10), [0, 30], tmp_path
    )
    low, high = next(rates for label, rates in curves[0][1].items() if "Adaptive SPIM, the model" in label)
    assert low.bit > 0.1 > 0.01 > high.bit


def test_upload_search_meters_paths(site_run):
    _, model, _, client_datasets = site_run
    untrained = create_initial_network(model.settings.model_copy(update={"uploaded_paths": 2, "round_trials": 20}))
    upload = search_uploads(create_task(untrained.settings, client_datasets), untrained)
    assert (upload.sample_count, upload.matches_run) == (32, True)
    assert upload.trainer.meter.count_symbols() == 32 * 2 * 4
    assert upload.trainer.meter.get_airtime_seconds() > 0


@pytest.mark.parametrize(("preset", "max_symbols"), [("probing", 3_000_000), ("probing,thrifty", 300_000)])
def test_preset_stays_within_symbol_budget(preset, max_symbols):
    settings = resolve_settings(preset)
    weights, sent = (build_network(settings, units).count_parameters() for units in (None, settings.active_units))
    assert (settings.users, settings.probes, settings.algorithm_name) == (8, 16, "fedsgd")
    assert weights <= 10_000
    assert settings.users * (2 * settings.rounds * sent + weights) <= max_symbols


@pytest.mark.skipif(not MUNICH.exists(), reason=f"there is no {MUNICH}")
def test_thrifty_preset_matches_sweep_on_munich_square(tmp_path):
    values = get_preset_values("probing,thrifty") | {"trials": 2}
    settings, client_datasets = load_client_datasets(DataSource(path=MUNICH), values)
    _, summary, _ = record_in_process(settings, tmp_path, client_datasets)
    sweep = summary.held_out_baseline_rate / summary.held_out_model_based_rate
    assert sweep == pytest.approx(0.920, abs=0.01)
    assert summary.held_out_quality >= max(sweep, 0.920)
    assert summary.total_symbols <= 300_000
    assert summary.held_out_equal_cost_rate / summary.held_out_model_based_rate == pytest.approx(0.928, abs=0.005)
    assert (summary.raw_upload_symbols, summary.acquisition_pilot_symbols) == (9600 * 2304, 1200 * 128 * 16)


@pytest.mark.skipif(not MUNICH.exists(), reason=f"there is no {MUNICH}")
def test_probing_preset_reaches_target_on_munich_square():
    settings, client_datasets = load_client_datasets(DataSource(path=MUNICH), get_preset_values("probing"))
    assert settings.train_on == "estimates"
    network = train_unrecorded(create_federated_trainer(settings, client_datasets), settings.rounds)
    assert SearchComparison(settings, client_datasets).compute_quality(create_model_scheme(network)) >= 0.945


def test_grid_free_example_has_published_size_and_trains(tmp_path):
    example = ["--plugin", EXAMPLES / "grid_free.py", "--preset=probing", "--config", EXAMPLES / "grid_free.toml"]
    options = create_small_options(
        paths=1, channels_per_user=100, centralized_steps=15, centralized_batch_size=64, cell_degrees="85,95"
    )
    result = run_fedspim("centralized", *example, *options, "--out", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    summary = read_summary(tmp_path)
    assert summary["parameters"] == 587_264
    assert summary["validation_loss"] < 0.8 * summary["untrained_validation_loss"]
    assert json.loads((tmp_path / "baselines.json").read_text())["probing"]["schemes"]["model"]["probes"] == 16
