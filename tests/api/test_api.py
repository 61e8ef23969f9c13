import inspect
import re

import numpy as np
import psutil
import pytest
from torch import nn

from fedspim import api
from support import ROOT, SMALL_SETTINGS

CHANNELS = api.simulate(4)


def build_two_layers(units):
    return nn.Sequential(nn.Linear(7, units), nn.Dropout(), nn.Linear(units, units), nn.Dropout(), nn.Linear(units, 2))


def test_custom_layers_are_masked_metered_and_reloaded(tmp_path):
    run = api.train(layers=build_two_layers, out=tmp_path, **SMALL_SETTINGS | {"hidden_units": 8, "dropout": 0.75})
    masked_count, full_count = (8 * units + units * (units + 1) + 2 * units + 2 for units in (2, 8))
    assert run.summary.total_symbols == 2 * (3 * 2 * masked_count + full_count)
    np.testing.assert_array_equal(api.load_model(tmp_path, build_two_layers).weights(), run.model.weights())
    with pytest.raises(api.FedspimError, match="own layers"):
        api.load_model(tmp_path)


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        (lambda units: nn.Sequential(nn.Linear(7, units), nn.Linear(units, 2)), "nn.Dropout"),
        (lambda units: nn.Sequential(nn.Linear(7, 2 * units), nn.Dropout(), nn.Linear(2 * units, 2)), "each axis"),
        (lambda units: nn.Sequential(nn.BatchNorm1d(256), build_two_layers(units)), "running statistics"),
        (
            lambda units: nn.Sequential(nn.Linear(7, units), nn.Dropout(), nn.Dropout(), nn.Linear(units, 2)),
            "one nn.Dropout",
        ),
        (lambda units: nn.Sequential(nn.Linear(7, units), *build_two_layers(units)[2:]), "one nn.Dropout"),
        (build_two_layers(4), "a function that builds"),
    ],
)
def test_unmaskable_layers_are_rejected(tmp_path, layers, cause):
    with pytest.raises(api.FedspimError, match=cause):
        api.train(layers=layers, out=tmp_path / "run", **SMALL_SETTINGS)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("width", [5, 16, 32])
def test_dropout_after_fixed_width_layer_has_no_effect(width):
    def create_factory(dropout):
        return lambda units: nn.Sequential(
            nn.Linear(7, width), dropout(), nn.Linear(width, units), nn.Dropout(), nn.Linear(units, 2)
        )

    actual = api.train(layers=create_factory(nn.Dropout), **SMALL_SETTINGS).model.weights()
    expected = api.train(layers=create_factory(nn.Identity), **SMALL_SETTINGS).model.weights()
    np.testing.assert_array_equal(actual, expected)


def test_training_leaks_no_file_descriptors(tmp_path):
    api.train(**SMALL_SETTINGS)
    before = psutil.Process().num_fds()
    api.train(**SMALL_SETTINGS, out=tmp_path / "run")
    with pytest.raises(api.FedspimError, match="training diverged") as failure:
        api.train(**SMALL_SETTINGS | {"rounds": 30}, optimizer="sgd", learning_rate=10, schedule="constant")
    assert failure.traceback  # It keeps every frame's objects alive.
    assert psutil.Process().num_fds() == before


def test_equal_models_have_identical_files(tmp_path):
    for seconds in range(1, 5):
        api.train(**SMALL_SETTINGS, round_timeout=seconds, out=tmp_path / str(seconds))
    assert len({path.read_bytes() for path in tmp_path.glob("*/model.safetensors")}) == 1


def test_baselines_and_estimates_match_reference_rates():
    cell = api.simulate(100)
    estimates = api.noisy_estimates(cell, -10)
    assert np.linalg.norm(estimates - cell) / np.linalg.norm(cell) == pytest.approx(10**0.5, rel=0.01)
    designs = api.design(cell, spim="uniform"), api.fft_rule(estimates, spim="uniform"), api.one_beam(cell)
    rates = [api.spectral_efficiency(cell, beams, together=True).total.sum(axis=1).mean() for beams in designs]
    np.testing.assert_allclose(rates, [50.6, 0.964 * 50.6, 49.6], atol=0.4)
    assert len(np.unique(api.fft_rule(cell).probabilities)) > 10


def test_reference_lists_every_exported_name():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in api.__all__ if not (re.search(rf"`{name}\b", page) and getattr(api, name))] == []


def test_single_channel_matches_batched_design():
    for single, batched in zip(api.design(CHANNELS[2, 3]), api.design(CHANNELS), strict=True):
        np.testing.assert_allclose(np.abs(single.conj().T @ batched[2, 3]), np.abs(single.conj().T @ single), atol=1e-6)


def test_scale_matters_only_without_normalization():
    beams = api.design(CHANNELS)
    rate, scaled_rate = (api.spectral_efficiency(CHANNELS * scale, beams).total for scale in (1, 1e-8))
    np.testing.assert_allclose(scaled_rate, rate)
    assert api.spectral_efficiency(CHANNELS * 1e-8, beams, normalize=False).total.max() < 1e-6
    assert (
        api.spectral_efficiency(CHANNELS[:, [0] * 8], api.design(CHANNELS[:, [0] * 8]), together=True).total.max() < 1
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: api.design(CHANNELS.real), "complex"),
        (lambda: api.design(CHANNELS[0, 0, 0]), "N_R, N_T"),
        (lambda: api.design(CHANNELS * np.nan), "NaN"),
        (lambda: api.design(CHANNELS, path=3), "did you mean 'paths'"),
        (lambda: api.spectral_efficiency(CHANNELS[:2], api.design(CHANNELS)), "do not fit"),
        (lambda: api.train([CHANNELS[0]], users=2), "1 arrays"),
        (lambda: api.design(CHANNELS, scheme="ftt"), "unknown scheme"),
        (lambda: api.train(model="mine"), "unknown model"),
        (lambda: api.load_model("missing"), "no run directory"),
    ],
)
def test_invalid_argument_is_reported(call, cause):
    with pytest.raises(api.FedspimError, match=cause):
        call()


def test_exported_functions_have_inspectable_signatures():
    functions = {name: member for name in api.__all__ if inspect.isfunction(member := getattr(api, name))}
    signatures = {name: inspect.signature(member) for name, member in functions.items()}
    assert "model" in signatures["design"].parameters
