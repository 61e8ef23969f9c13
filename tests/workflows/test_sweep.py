import pytest

from fedspim.config.presets import PRESETS
from fedspim.config.resolution import UnresolvedConfig, load_config
from fedspim.core.errors import FedspimError
from fedspim.workflows.sweep.grid import build_sweep_points


def test_default_grid_covers_all_techniques_on_both_arrays():
    points = build_sweep_points(UnresolvedConfig({}), [], 1)
    assert len({point.settings for point in points}) == len(points) == 2 * (6 * 5 - 1)
    assert {point.settings.dropout for point in points} == {0, 0.25, 0.5, 0.75, 0.9}
    assert {point.settings.phase_error_deg for point in points} == {0, 60}


def test_chart_title_matches_array():
    points = build_sweep_points(UnresolvedConfig(PRESETS["uncalibrated"]), [], 1)
    assert {(point.chart, point.settings.phase_error_deg) for point in points} == {("Uncalibrated array", 60)}
    points = build_sweep_points(UnresolvedConfig({"model": "paper"}), [], 1)
    assert {(point.chart, point.settings.model) for point in points} == {("Ideal array", "paper")}


def test_presets_and_lists_can_be_varied():
    points = build_sweep_points(
        UnresolvedConfig({"users": 4}), ["preset=default,lean", "path_gains=0.5,0.5;0.8,0.2"], 1
    )
    values = [(point.settings.users, point.settings.rounds, point.settings.path_gains[0]) for point in points]
    assert values == [(4, 50, 0.5), (4, 50, 0.8), (4, 2, 0.5), (4, 2, 0.8)]


@pytest.mark.parametrize(
    ("vary", "message"),
    [("dropout=0,1", "dropout = 1"), ("droput=0", "did you mean"), ("seed=1,2", "--seeds"), ("dropout=", "0 runs")],
)
def test_invalid_grid_is_rejected(vary, message):
    with pytest.raises(FedspimError, match=message):
        build_sweep_points(UnresolvedConfig({}), [vary], 1)


@pytest.mark.parametrize("preset", ["prediction", "tracking"])
def test_default_sweep_on_rsrp_compares_algorithms(preset):
    points = build_sweep_points(load_config(preset, None, ["users=2", "channels_per_user=40"]), [], 1)
    assert {point.settings.algorithm for point in points} >= {"fedsgd", "fedavg", "topk"}
    assert {point.settings.model for point in points} == {preset}


def test_sweep_rejects_runs_without_a_common_metric():
    with pytest.raises(FedspimError, match="share no metric"):
        build_sweep_points(UnresolvedConfig({}), ["preset=quick,tracking"], 1)
