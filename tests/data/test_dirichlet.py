"""Dirichlet mixtures of sectors, for simulated channels and for split files."""

import numpy as np
import pytest

from fedspim import api
from fedspim.config.resolution import UnresolvedConfig
from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.data.channel_set import draw_log_mixture, simulate_channels
from fedspim.data.splits import load_client_datasets, partition_by_dirichlet
from fedspim.runs.reader import RunReader
from fedspim.workflows.in_process import record_in_process
from fedspim.workflows.stored_data import load_scoring_datasets, load_stored_datasets
from fedspim.workflows.sweep.grid import build_sweep_points
from support import load_weights
from support.federations import TINY, create_single_path_channels, create_tiny_settings, resume_run, run_until_killed

SITE = create_single_path_channels(np.linspace(-0.9, 0.9, 60))


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "site.npy", SITE)
    return DataSource(path=tmp_path / "site.npy", split="dirichlet")


def partition_positions(alpha, count, users, seed=0):
    return partition_by_dirichlet(np.array_split(np.arange(count), users), alpha, np.random.default_rng(seed))


def compute_purity(sectors_by_user):
    """Return the mean fraction of a client's positions that lie in its most frequent sector."""
    return np.mean([np.bincount(sectors).max() / len(sectors) for sectors in sectors_by_user])


@pytest.mark.parametrize("alpha", [0.2, 1, 5])
def test_mixture_has_dirichlet_moments(alpha):
    rng = np.random.default_rng(0)
    weights = np.exp([draw_log_mixture(4, alpha, rng) for _ in range(4000)])
    weights /= weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(weights.mean(axis=0), 1 / 4, atol=0.02)
    assert weights.var() == pytest.approx(3 / 16 / (4 * alpha + 1), rel=0.05)


@pytest.mark.parametrize("alpha", [1e-300, 0.5, 1e6])
@pytest.mark.parametrize(("count", "users"), [(103, 4), (5, 5), (3, 1)])
def test_partition_is_complete_and_balanced(alpha, count, users):
    parts = partition_positions(alpha, count, users)
    assert sorted(np.concatenate(parts)) == list(range(count))
    assert np.ptp([len(part) for part in parts]) <= 1


def test_partition_purity_rises_as_alpha_falls():
    low, medium, high = (
        compute_purity(part // 100 for seed in range(5) for part in partition_positions(alpha, 400, 4, seed))
        for alpha in (1000, 1, 0.01)
    )
    assert low < 0.33 < medium - 0.1 < high - 0.2


def test_simulated_purity_rises_as_alpha_falls():
    def iter_sectors(alpha):
        settings = create_tiny_settings(users=4, paths=1, tx_antennas=64, channels_per_user=100, dirichlet_alpha=alpha)
        for user in range(4):
            row = simulate_channels(settings, user).get_true_channels()[:, 0]
            degrees = np.degrees(np.arccos(np.angle(row[:, 1] / row[:, 0]) / np.pi))
            yield ((degrees - 30) // 30).astype(int)

    assert [set(sectors) for sectors in iter_sectors(0)] == [{0}, {1}, {2}, {3}]
    assert (
        compute_purity(iter_sectors(1000))
        < 0.36
        < compute_purity(iter_sectors(1))
        < 0.85
        < compute_purity(iter_sectors(0.01))
    )


@pytest.mark.parametrize(("split", "overrides", "alpha"), [("dirichlet", {}, 0.5), (None, {"dirichlet_alpha": 3}, 3)])
def test_resume_score_and_api_use_same_split(tmp_path, source, split, overrides, alpha):
    source = source.model_copy(update={"split": split})
    run_directory = tmp_path / "run"
    settings, client_datasets = load_client_datasets(source, TINY | overrides)
    assert settings.dirichlet_alpha == alpha
    run_until_killed(2, settings, run_directory, client_datasets, source)
    resume_run(run_directory, client_datasets=load_stored_datasets(RunReader(run_directory), None))
    expected = api.train(SITE, split=split or "sector", **TINY | overrides).model.weights()
    np.testing.assert_array_equal(load_weights(run_directory), expected)
    assert not np.array_equal(expected, api.train(SITE, **TINY).model.weights())
    for reloaded, original in zip(
        load_scoring_datasets(RunReader(run_directory), None, {})[1], client_datasets, strict=True
    ):
        np.testing.assert_array_equal(reloaded.matrices, original.matrices)


def test_sweep_records_alpha(source):
    assert [
        run.settings.dirichlet_alpha for run in build_sweep_points(UnresolvedConfig(TINY, source), ["rounds=1"], 1)
    ] == [0.5]
    varied = build_sweep_points(UnresolvedConfig(TINY, source), ["dirichlet_alpha=0.1,10"], 1)
    assert [run.settings.dirichlet_alpha for run in varied] == [0.1, 10]


def test_dirichlet_run_is_scored_on_directory(tmp_path, source):
    settings, client_datasets = load_client_datasets(source, TINY)
    record_in_process(settings, tmp_path / "run", client_datasets, data=source)
    data_directory = tmp_path / "users"
    data_directory.mkdir()
    for user in range(2):
        np.save(data_directory / f"{user}.npy", SITE[user::2])
    assert len(load_scoring_datasets(RunReader(tmp_path / "run"), DataSource(path=data_directory), {})[1]) == 2


@pytest.mark.parametrize(
    ("channels", "overrides"),
    [
        (SITE, {"split": "random", "dirichlet_alpha": 1}),
        (SITE, {"split": "dirichlett"}),
        ([SITE, SITE], {"dirichlet_alpha": 1}),
        ([SITE, SITE], {"split": "dirichlet"}),
        (None, {"split": "dirichlet"}),
    ],
)
def test_inapplicable_split_is_rejected(channels, overrides):
    with pytest.raises(FedspimError, match=r"split|dirichlet_alpha"):
        api.train(channels, **TINY | overrides)
