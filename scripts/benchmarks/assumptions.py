"""The effect of each of the paper's assumptions on the rate, and SPIM's error rates with QAM constellations."""

from typing import Any

from fedspim.config.groups import Settings
from fedspim.config.presets import get_preset_values
from fedspim.config.resolution import check_settings
from fedspim.config.source import DataSource
from fedspim.data.splits import ClientDatasets, load_client_datasets
from fedspim.evaluation.comparison import REFERENCE, compare_schemes
from fedspim.evaluation.scheme import create_model_scheme
from fedspim.evaluation.schemes import get_reference_scheme, get_untrained_baselines
from fedspim.evaluation.trials import draw_test_trials
from fedspim.workflows.ber import ErrorRateJob, measure_snr_point

from .sites import run_in_parallel, train_to_completion
from .tools import DATA_DIRECTORY, print_header, print_row

_MUNICH = DATA_DIRECTORY / "munich_28ghz_paths.npz"
_TRIAL_COUNT = 300
_PLANAR_ARRAYS = {"tx_rows": 8, "rx_rows": 3}
_UNCALIBRATED = get_preset_values("uncalibrated")
_RATE_CASES: dict[str, dict[str, Any]] = {
    "The paper's cell": {},
    "… with pilots of 128 symbols": {"pilot_length": 128},
    "… with pilots of 16 symbols": {"pilot_length": 16},
    "… with path loss": {"path_loss": True},
    "… on 8 × 16 and 3 × 3 arrays": _PLANAR_ARRAYS,
    "… on 8 subcarriers that sample a band of 400 MHz": {"subcarriers": 8, "bandwidth_hz": 400e6},
    "Uncalibrated, with estimates at −10 dB": _UNCALIBRATED,
    "… with pilots of 1 symbol, or estimates at −10.6 dB": _UNCALIBRATED | {"pilot_length": 1},
    "… with pilots of 16 symbols, or estimates at 1.4 dB": _UNCALIBRATED | {"pilot_length": 16},
    "Clustered, with adaptive SPIM": {"channel_model": "clustered", "spim": "adaptive"},
    "Munich at unit norm, with adaptive SPIM": {"data": _MUNICH, "path_loss": False},
    "… with its path loss": {"data": _MUNICH},
    "… and pilots of 16 symbols": {"data": _MUNICH, "pilot_length": 16},
}
_ERROR_CASES: dict[str, dict[str, Any]] = {
    "The paper's cell": {},
    "… on planar arrays": _PLANAR_ARRAYS,
    "Clustered": {"channel_model": "clustered"},
    "Munich at unit norm": {"data": _MUNICH, "path_loss": False},
}
_SNR_DB_BY_BITS = {3: 13, 4: 16, 6: 22}  # The SNRs at which one beam has a bit error rate of about 1%


def report() -> None:
    """Print the rate and the quality of a model trained on each case, and the quality of the baselines."""
    print(f"Bit/s/Hz of 8 users together at 20 dB, on {_TRIAL_COUNT} trials, for a model trained on each case.\n")
    print_header("Case", "The model", "Its 5th percentile", "Quality", "FFT rule's", "One beam's")
    jobs = [(overrides,) for overrides in _RATE_CASES.values()]
    for name, cells in zip(_RATE_CASES, run_in_parallel(_score_case, jobs), strict=True):
        print_row(name, *cells)


def report_errors() -> None:
    """Print the bit error rate and the mutual information of SPIM and of one beam, at equal bits per use."""
    print(f"Bit error rate, and mutual information in bits a use, on up to {_TRIAL_COUNT} trials.\n")
    print_header("Channels", "Bits a use", "SNR, dB", "Uniform SPIM", "Adaptive SPIM", "One beam on both chains")
    jobs = [(name, bits, snr_db) for name in _ERROR_CASES for bits, snr_db in _SNR_DB_BY_BITS.items()]
    for job, cells in zip(jobs, run_in_parallel(_measure_error_case, jobs), strict=True):
        print_row(*job, *cells)


def _load_case(overrides: dict[str, Any]) -> tuple[Settings, ClientDatasets | None]:
    values = {key: value for key, value in overrides.items() if key != "data"} | {"trials": _TRIAL_COUNT}
    if "data" in overrides:
        return load_client_datasets(DataSource(path=overrides["data"]), values)
    return check_settings(values), None


def _score_case(overrides: dict[str, Any]) -> list[str]:
    settings, client_datasets = _load_case(overrides)
    network = train_to_completion(settings, client_datasets).network
    schemes = {
        REFERENCE: get_reference_scheme(settings),
        "model": create_model_scheme(network),
        **get_untrained_baselines(settings),
    }
    results = compare_schemes(settings, schemes, draw_test_trials(settings, client_datasets))
    qualities = [f"{result.quality:.3f}" for key, result in results.items() if key != REFERENCE]
    return [f"{results['model'].spectral_efficiency:.1f}", f"{results['model'].fifth_percentile:.2f}", *qualities]


def _measure_error_case(name: str, bits: int, snr_db: int) -> list[str]:
    settings, client_datasets = _load_case(_ERROR_CASES[name] | {"bits_per_use": bits})
    adaptive, uniform, _, single_beam, *_ = measure_snr_point(
        ErrorRateJob(settings, client_datasets, None, 200), snr_db
    )
    return [f"{rates.bit:.4f}, {rates.mutual_information:.2f}" for rates in (uniform, adaptive, single_beam)]
