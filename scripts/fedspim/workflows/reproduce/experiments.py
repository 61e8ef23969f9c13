"""The comparisons behind the figures. Each `compare_*` function is one job for a worker process."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedspim.config.groups import DesignSettings, Settings
from fedspim.evaluation.comparison import SchemeResult, compare_schemes
from fedspim.evaluation.scheme import Scheme, create_model_scheme
from fedspim.evaluation.schemes import get_plugin_schemes, get_scheme
from fedspim.evaluation.trials import draw_training_trials
from fedspim.radio.arrays import BeamPairs, Complex, Real
from fedspim.runs.reader import MODEL_FILE
from fedspim.storage.model_file import load_model
from fedspim.tasks.models import create_network_with_weights
from fedspim.workflows.in_process import train_in_process

REFERENCE_KEY = "model_based"
SNRS_DB = tuple(range(0, 41, 5))
GAIN_SNRS_DB = (20, 30, 40)
STRONGEST_GAINS = tuple(percent / 100 for percent in range(50, 101, 5))
ESTIMATE_SNRS_DB = tuple(range(-15, 31, 5))
_SNR_SWEEP_KEYS = (
    "model_based", "random_start", "row_scaling", "wang", "mmwave", "mmwave_chains", "one_beam", "digital", "fft_rule",
    "refined_fft_rule", "noisy_mo", "noisy_one_beam", "omp", "pe_altmin", "omp_hybrid",
)  # fmt: skip
_MODEL_LABELS = {
    "federated": "SPIM, federated",
    "no_dropout": "SPIM, federated without dropout",
    "centralized": "SPIM, centralized",
    "paper_network": "SPIM, the paper's network, federated",
    "paper_no_dropout": "SPIM, the paper's network, federated without dropout",
    "paper_centralized": "SPIM, the paper's network, centralized",
}

type Results = dict[str, SchemeResult]


class TrainedModels(NamedTuple):
    run_directories: Mapping[str, Path]  # By run key
    local_weights: Sequence[NDArray[np.float32]]  # From `train_local_models`


def train_local_models(settings: Settings) -> list[NDArray[np.float32]]:
    """Return the weights that each client trains on its data only. It sends nothing, so it uses no dropout."""
    settings = settings.model_copy(update={"dropout": 0.0})
    return [train_in_process(settings, [user]).weights() for user in range(settings.users)]


def get_schemes(*keys: str) -> dict[str, Scheme]:
    """Return the registered schemes with these keys."""
    return {key: get_scheme(key) for key in keys}


def get_trial_rates(result: SchemeResult, snr_db: int, snrs_db: Sequence[int] = SNRS_DB) -> Real:
    """Return the bit/s/Hz [trials] at `snr_db` of a result that was scored at `snrs_db`."""
    rates: Real = result.scores.spectral_efficiency[snrs_db.index(snr_db)]
    return rates


def compare_over_snrs(settings: Settings, models: TrainedModels) -> Results:
    """Score the built-in schemes, the plugins' schemes and all models at `SNRS_DB`."""
    schemes = (
        get_schemes(*_SNR_SWEEP_KEYS) | get_plugin_schemes(with_paths=True) | _load_model_schemes(settings, models)
    )
    results = compare_schemes(settings, schemes, snrs_db=SNRS_DB)
    network = load_model(models.run_directories["federated"] / MODEL_FILE)
    adaptive_model = {"adaptive_federated": create_model_scheme(network, "Adaptive SPIM, federated")}
    return results | _compare_adaptive(settings, get_schemes("adaptive") | adaptive_model, SNRS_DB)


def compare_on_training_channels(key: str, run_directory: Path) -> Results:
    """Score the model of run `key` and the reference at `SNRS_DB`, on new noisy copies of its training channels."""
    network = load_model(run_directory / MODEL_FILE)
    schemes = get_schemes(REFERENCE_KEY) | {key: create_model_scheme(network, _MODEL_LABELS[key])}
    return compare_schemes(network.settings, schemes, draw_training_trials(network.settings), snrs_db=SNRS_DB)


def compare_with_sine_angles(settings: Settings) -> Results:
    """Score at `SNRS_DB` with the same random angles φ, but with sin φ as the spatial direction."""
    schemes = {
        "sine": get_scheme("model_based")._replace(label="SPIM, sin φ"),
        "sine_mmwave": get_scheme("mmwave")._replace(label="mmWave-MIMO, sin φ"),
        "sine_row_scaling": get_scheme("row_scaling")._replace(label="SPIM, sin φ and F_BB scaled by rows"),
    }
    return compare_schemes(settings.model_copy(update={"angle_convention": "sin"}), schemes, snrs_db=SNRS_DB)


def compare_with_path_gain(settings: Settings, strongest_gain: float, with_learning: bool = True) -> Results:
    """Score at `GAIN_SNRS_DB` with path gains (γ₁, 1 − γ₁), for which `with_learning` trains a federated model."""
    settings = settings.model_copy(update={"path_gains": (strongest_gain, 1 - strongest_gain)})
    schemes = get_schemes(REFERENCE_KEY, "mmwave", "one_beam")
    if with_learning:
        schemes["federated"] = create_model_scheme(train_in_process(settings), _MODEL_LABELS["federated"])
    results = compare_schemes(settings, schemes, snrs_db=GAIN_SNRS_DB)
    return results | _compare_adaptive(settings, get_schemes("adaptive"), GAIN_SNRS_DB)


def compare_with_estimate_snr(settings: Settings, models: TrainedModels, estimate_snr_db: float) -> Results:
    """Score with channel estimates at `estimate_snr_db`. The models are not retrained."""
    settings = with_estimate_snr(settings, estimate_snr_db)
    models = models._replace(run_directories={key: models.run_directories[key] for key in ("federated", "centralized")})
    baselines = get_schemes(REFERENCE_KEY, "fft_rule", "noisy_mo", "noisy_one_beam")
    return compare_schemes(settings, baselines | _load_model_schemes(settings, models))


def with_estimate_snr(settings: Settings, estimate_snr_db: float) -> Settings:
    """Return `settings` with estimates at `estimate_snr_db` and without pilots, which would determine that SNR."""
    return settings.model_copy(update={"estimate_snr_db": estimate_snr_db, "pilot_length": 0})


def find_crossover_gain(results_by_gain: Mapping[float, Results], snr_db: int) -> float | None:
    """Return the first γ₁ at which SPIM's rate falls to mmWave-MIMO's, by linear interpolation, or None."""
    margins = {}
    for gain, results in results_by_gain.items():
        spim_rates = get_trial_rates(results[REFERENCE_KEY], snr_db, GAIN_SNRS_DB)
        mmwave_rates = get_trial_rates(results["mmwave"], snr_db, GAIN_SNRS_DB)
        margins[gain] = float(np.mean(spim_rates - mmwave_rates))
    for gain, next_gain in pairwise(margins):
        if margins[gain] > 0 >= margins[next_gain]:
            return gain + (next_gain - gain) * margins[gain] / (margins[gain] - margins[next_gain])
    return None


def _load_model_schemes(settings: Settings, models: TrainedModels) -> dict[str, Scheme]:
    networks = [create_network_with_weights(settings, weights) for weights in models.local_weights]

    def design_with_local_models(estimates: Complex, _: DesignSettings) -> BeamPairs:
        """Design each user's beams with its own model. The rows of `estimates` are ordered by trial, then by user."""
        beams_by_user = [network.predict(estimates[user :: len(networks)]) for user, network in enumerate(networks)]
        return BeamPairs(*map(_stack_by_trial, zip(*beams_by_user, strict=True)))

    schemes = {
        key: create_model_scheme(load_model(run_directory / MODEL_FILE), _MODEL_LABELS[key])
        for key, run_directory in models.run_directories.items()
    }
    return schemes | {"alone": Scheme("SPIM, each user trained alone", design_with_local_models)}


def _stack_by_trial(arrays: Iterable[Complex]) -> Complex:
    stacked_arrays = np.stack(list(arrays), axis=1)
    return stacked_arrays.reshape(-1, *stacked_arrays.shape[2:])


def _compare_adaptive(settings: Settings, schemes: Mapping[str, Scheme], snrs_db: Sequence[float]) -> Results:
    """Score with adaptive SPIM, whose beams depend on the SNR and so are redesigned at each of `snrs_db`."""
    return compare_schemes(settings.model_copy(update={"spim": "adaptive"}), schemes, snrs_db=snrs_db, redesign=True)
