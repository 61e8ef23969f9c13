"""The quality of adaptive SPIM against its baselines, and of training on external channels."""

import warnings

import numpy as np

from fedspim import api
from fedspim.beamforming.rules import design_single_beam
from fedspim.config.groups import DesignSettings, Settings
from fedspim.data.channel_set import ChannelSet
from fedspim.data.loading import normalize_channel_set
from fedspim.data.splits import ClientDatasets, split_channels
from fedspim.evaluation.comparison import compare_schemes
from fedspim.evaluation.scheme import Scheme, create_model_scheme
from fedspim.evaluation.schemes import get_scheme
from fedspim.evaluation.trials import draw_test_trials
from fedspim.learning.network import Network
from fedspim.radio.arrays import BeamPairs, Complex
from fedspim.radio.channel import add_noise
from fedspim.tasks.models import build_network

from .tools import iter_external_channels, print_header, print_row

_SNRS_DB = (0, 10, 20, 30, 40)
_FOLD_COUNT = 5


def report() -> None:
    """Print the rates of adaptive SPIM and its baselines, and then the quality of models on external channels."""
    warnings.filterwarnings("ignore", "No channel was held out")  # The cross-validation holds out its own folds.
    default_model = api.train().model
    print("Bit/s/Hz of 8 users together at 20 dB, and the worst ratio to the best baseline from 0 to 40 dB.\n")
    baseline_titles = "Uniform SPIM", "One beam", "One beam, 2 chains"
    print_header("Channels", *baseline_titles, "Adaptive, MO", "Adaptive, model", "Worst, MO", "Worst, model")
    for gain in (0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 1):
        _print_baseline_row(f"γ₁ = {gain}", Settings(path_gains=(gain, 1 - gain)), None, default_model)
    for name, channels in iter_external_channels():
        for split in ("sector", "random"):
            # Hold out all but one of each user's channels, since the model has trained on none of them.
            overrides = {"validation_fraction": 0.999, "path_loss": False}
            channel_set = normalize_channel_set(ChannelSet(channels[:, None]), name, 1)
            settings, client_datasets = split_channels(channel_set, overrides, split)
            _print_baseline_row(f"{name}, {split}", settings, client_datasets, default_model)

    print(
        f"\nEach user alone, as a share of adaptive MO. Training on a file is cross-validated in {_FOLD_COUNT} folds.\n"
    )
    print_header("Channels", "Adaptive MO, bit/s/Hz", "Trained on the file", "The default model", "Untrained, 5 seeds")
    for name, channels in iter_external_channels():
        _print_cross_validation_row(name, channels, default_model)


def _design_one_beam_on_two_chains(channels: Complex, _: DesignSettings) -> BeamPairs:
    """Serve one beam with both of SPIM's receive chains, combined at baseband, as a baseline with equal hardware."""
    precoder = design_single_beam(channels).precoders
    received = channels @ precoder
    # Any vector is the sum of two of constant modulus, so two chains can match the received vector exactly.
    return BeamPairs(precoder, received / np.linalg.norm(received, axis=-2, keepdims=True))


def _print_baseline_row(name: str, settings: Settings, client_datasets: ClientDatasets | None, model: Network) -> None:
    trials = list(draw_test_trials(settings, client_datasets))
    baseline_schemes = {key: get_scheme(key) for key in ("model_based", "one_beam")}
    baseline_schemes["two_chains"] = Scheme("One beam, 2 chains", _design_one_beam_on_two_chains, "exact", analog=False)
    results = compare_schemes(settings, baseline_schemes, trials, snrs_db=_SNRS_DB)
    baseline_rates = np.array([result.spectral_efficiency_by_snr for result in results.values()])  # [3, SNRs]
    adaptive_schemes = {"adaptive": get_scheme("adaptive"), "model": create_model_scheme(model)}
    adaptive_settings = settings.model_copy(update={"spim": "adaptive"})
    results = compare_schemes(adaptive_settings, adaptive_schemes, trials, snrs_db=_SNRS_DB, redesign=True)
    adaptive_rates = np.array([result.spectral_efficiency_by_snr for result in results.values()])  # [2, SNRs]
    worst_ratios = (adaptive_rates / baseline_rates.max(axis=0)).min(axis=1)
    rates = np.concatenate([baseline_rates, adaptive_rates])[:, _SNRS_DB.index(20)]
    print_row(name, *(f"{rate:.1f}" for rate in rates), *(f"{ratio:.3f}" for ratio in worst_ratios))


def _print_cross_validation_row(name: str, channels: Complex, default_model: Network) -> None:
    estimates = add_noise(channels, 20, np.random.default_rng(0))
    folds = np.arange(len(channels)) % _FOLD_COUNT
    reference_rates = api.spectral_efficiency(channels, api.design(channels)).total

    def compute_fraction(model: Network, fold: int | None = None) -> float:
        """Return the model's sum rate on `fold`, or on all channels, over the reference's on all channels."""
        selection = slice(None) if fold is None else folds == fold
        rates = api.spectral_efficiency(channels[selection], api.design(estimates[selection], model)).total
        return float(rates.sum() / reference_rates.sum())

    cross_validated = sum(
        compute_fraction(api.train(channels[folds != fold], validation_fraction=0, path_loss=False).model, fold)
        for fold in range(_FOLD_COUNT)
    )
    untrained = [compute_fraction(build_network(Settings(seed=seed))) for seed in range(5)]
    fractions = f"{cross_validated:.3f}", f"{compute_fraction(default_model):.3f}"
    print_row(name, f"{reference_rates.mean():.2f}", *fractions, f"{min(untrained):.2f} to {max(untrained):.2f}")
