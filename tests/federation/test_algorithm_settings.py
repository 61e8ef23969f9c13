import pytest

from fedspim import api
from fedspim.config.resolution import load_config
from fedspim.workflows.sweep.grid import build_sweep_points
from support import resolve_settings
from support.federations import TINY

INVALID_VALUES = {
    "algorithm": ["fed avg", ""],
    "widths": ["0", "1,1.5", "1,-0.5", "half", "nan"],
    "top_share": ["0", "1.1", "nan"],
    "fit_to_link": ["true", "turn"],
    "proximal_weight": ["-1", "inf"],
    "server_learning_rate": ["0", "11"],
    "dirichlet_alpha": ["-0.1", "inf"],
    "uploaded_paths": ["-1", "1.5", "65"],
    "bandwidth_hz": ["100", "-1e6", "nan"],
    "probes": ["-1", "2.5", "100000"],
    "pilot_length": ["-1"],
    "coherence_symbols": ["0"],
}


@pytest.mark.parametrize(("key", "value"), [(key, value) for key, values in INVALID_VALUES.items() for value in values])
def test_invalid_value_error_names_the_key(key, value):
    with pytest.raises(api.FedspimError, match=key):
        resolve_settings("probing", assignments=[f"{key}={value}"])


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"algorithm": "fedvag"}, "choose from .*fedavg"),
        ({"algorithm": "topk", "local_steps": 2}, "one gradient a round"),
        ({"algorithm": "fedsgd", "local_steps": 2}, "one gradient a round"),
        ({"algorithm": "topk", "widths": (1, 0.5)}, "no widths"),
        ({"algorithm": "topk", "fit_to_link": "shares"}, "no fit_to_link = shares"),
        ({"algorithm": "heterofl", "widths": (0.5,)}, "a width of 1"),
        ({"algorithm": "fjord", "widths": (0.5, 0.5, 1)}, "a width of 1"),
        ({"model": "probing", "probes": 4}, "pilot_length"),
        ({"model": "probing"}, "needs probes"),
        ({"probes": 4, "pilot_length": 16}, "no probes"),
    ],
)
def test_incompatible_settings_are_rejected(overrides, cause):
    with pytest.raises(api.FedspimError, match=cause):
        api.train(**TINY | overrides)


def test_probing_sweep_has_a_curve_for_each_algorithm():
    points = build_sweep_points(load_config("probing"), [], 1)
    by_curve = {point.curve: point.settings.algorithm for point in points}
    assert sorted(by_curve.values()) == ["fedadam", "fedavg", "fedprox", "fedsgd", "fjord", "heterofl", "topk"]
    assert len({point.settings for point in points}) == 7 * 3
    assert len({point.settings.samples_per_round for point in points}) == 1
