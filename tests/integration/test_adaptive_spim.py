"""Adaptive SPIM compared with uniform SPIM and one beam, on simulated and ray-traced channels."""

import pytest

from fedspim.config.groups import Settings
from fedspim.data.channel_set import ChannelSet
from fedspim.data.loading import normalize_channel_set
from fedspim.data.splits import split_channels
from fedspim.evaluation.scheme import Scheme
from fedspim.evaluation.schemes import get_scheme
from fedspim.evaluation.scoring import score_schemes
from fedspim.evaluation.trials import draw_test_trials
from fedspim.storage.model_file import load_model
from support import load_shared_channels


def assert_at_least_baseline_rate(settings, client_datasets, network):
    blocks = list(draw_test_trials(settings, client_datasets))
    baselines = score_schemes(settings, [get_scheme("model_based"), get_scheme("one_beam")], [0, 20, 40], blocks)
    for snr_index, snr_db in enumerate([0, 20, 40]):
        adaptive_settings = settings.model_copy(update={"snr_db": snr_db, "spim": "adaptive"})
        schemes = [get_scheme("adaptive")]
        if network:
            schemes.append(Scheme("", network.predict_beams))
        for adaptive in score_schemes(adaptive_settings, schemes, blocks=blocks):
            best = max(baseline.spectral_efficiency[snr_index].mean() for baseline in baselines)
            assert adaptive.spectral_efficiency.mean() >= 0.995 * best


@pytest.mark.parametrize("first_gain", [0.5, 0.7, 0.9, 1])
def test_adaptive_rate_is_at_least_baseline_rate(first_gain, default_run):
    network = load_model(default_run[0] / "model.safetensors")
    assert_at_least_baseline_rate(Settings(path_gains=(first_gain, 1 - first_gain), trials=100), None, network)


@pytest.mark.parametrize("path_loss", [False, True])
@pytest.mark.parametrize("name", ["munich", "factory", "cdl"])
def test_adaptive_rate_is_at_least_baseline_rate_on_sites(name, path_loss):
    channels = normalize_channel_set(
        ChannelSet(load_shared_channels(name)[:: 4 if name == "munich" else 1, None]), name, 1
    )
    values = {"trials": 200, "validation_fraction": 0.5, "path_loss": path_loss}
    assert_at_least_baseline_rate(*split_channels(channels, values, "sector"), None)
