"""Compare learning with calibration and with fixed rules, on an array with errors and from noisy estimates."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedspim.beamforming.calibration import calibrate
from fedspim.beamforming.mo.design import design_beams
from fedspim.beamforming.rules import apply_fft_rule
from fedspim.config.groups import DesignSettings, Settings
from fedspim.config.presets import PRESETS
from fedspim.config.resolution import check_settings
from fedspim.data.channel_set import simulate_channels
from fedspim.evaluation.comparison import compare_schemes
from fedspim.evaluation.scheme import Scheme
from fedspim.radio.arrays import BeamPairs, Complex
from fedspim.radio.geometry import ARRAY_ERRORS, is_ideal
from fedspim.radio.imperfections import Imperfections
from fedspim.server.meter import TrafficMeter
from fedspim.tasks.beams.overhead import count_raw_upload_symbols
from fedspim.tasks.beams.upload import upload_channels
from fedspim.tasks.models import create_network_with_weights
from fedspim.workflows.in_process import record_in_process
from fedspim.workflows.reproduce.experiments import (
    REFERENCE_KEY,
    Results,
    get_schemes,
    train_local_models,
    with_estimate_snr,
)
from fedspim.workflows.workers import SubmitJob

TABLE_ESTIMATE_SNR_DB = -10
_ESTIMATE_SNRS_DB = (-15, TABLE_ESTIMATE_SNR_DB, -5, 0, 20)
_UNTRAINED_KEYS = ("shrunk_one_beam", "noisy_one_beam", "refined_fft_rule", "fft_rule")
_MIN_UPLOAD_COUNT = 2

type _SchemeAndSymbols = tuple[Scheme, int]  # A picklable scheme, and the symbols that were sent to train it


class UncalibratedResults(NamedTuple):
    by_estimate_snr: dict[int, Results]  # With qualities relative to the model-based scheme
    symbols: dict[str, int]  # Sent for training, by scheme key
    raw_upload_symbols: int


class UncalibratedExperiment:
    """Submits its training jobs when it is created, so that they overlap with the study's other jobs."""

    JOB_COUNT = 4 + len(_ESTIMATE_SNRS_DB)

    def __init__(self, settings: Settings, runs_directory: Path, submit: SubmitJob) -> None:
        array_errors = {} if is_ideal(settings) else settings.model_dump(include=set(ARRAY_ERRORS))
        values = settings.model_dump() | PRESETS["uncalibrated"] | array_errors
        self._settings = check_settings(values)
        self._submit = submit
        lean_settings = check_settings(values | PRESETS["lean"])
        train_default = partial(_train_federated, "federated", "Federated", runs_directory / "uncalibrated")
        train_lean = partial(_train_federated, "lean", "Federated, lean", runs_directory / "uncalibrated_lean")
        self._training_futures = [
            submit("Uncalibrated: federated", train_default, self._settings),
            submit("Uncalibrated: lean", train_lean, lean_settings),
            submit("Uncalibrated: each user alone", _train_median_local_model, self._settings),
            submit("Uncalibrated: classical calibration", _calibrate_fft_rules, self._settings),
        ]

    def collect_results(self) -> UncalibratedResults:
        """Wait for the training, then score all schemes at each SNR of the estimates."""
        schemes = {}
        symbols = dict.fromkeys(_UNTRAINED_KEYS, 0)
        for future in self._training_futures:
            for key, (scheme, symbol_count) in future.result().items():
                schemes[key] = scheme
                symbols[key] = symbol_count
        futures = {
            snr_db: self._submit(f"Uncalibrated: estimates at {snr_db} dB", _compare, self._settings, schemes, snr_db)
            for snr_db in _ESTIMATE_SNRS_DB
        }
        results = {snr_db: future.result() for snr_db, future in futures.items()}
        return UncalibratedResults(results, symbols, count_raw_upload_symbols(self._settings))


def _compare(settings: Settings, schemes: dict[str, Scheme], estimate_snr_db: int) -> Results:
    schemes = schemes | get_schemes(REFERENCE_KEY, *_UNTRAINED_KEYS)
    results = compare_schemes(with_estimate_snr(settings, estimate_snr_db), schemes, reference_key=REFERENCE_KEY)
    del results[REFERENCE_KEY]
    return results


def _train_federated(key: str, label: str, run_directory: Path, settings: Settings) -> dict[str, _SchemeAndSymbols]:
    network, summary, _ = record_in_process(settings, run_directory)
    return {key: (Scheme(label, partial(_predict_beams, settings, network.weights())), summary.total_symbols)}


def _train_median_local_model(settings: Settings) -> dict[str, _SchemeAndSymbols]:
    """Train on each client's data only, and return the median model: of an even count, the better middle one."""
    schemes = {
        str(user): Scheme("The median user, trained alone", partial(_predict_beams, settings, weights))
        for user, weights in enumerate(train_local_models(settings))
    }
    results = compare_schemes(settings, schemes)
    ranking = sorted(results, key=lambda key: results[key].spectral_efficiency)
    return {"alone": (schemes[ranking[len(ranking) // 2]], 0)}


def _predict_beams(
    settings: Settings, weights: NDArray[np.float32], estimates: Complex, _: DesignSettings
) -> BeamPairs:
    """Rebuild the network at each call, so that a scheme can pass between processes as plain arrays."""
    return create_network_with_weights(settings, weights).predict(estimates)


def _calibrate_fft_rules(settings: Settings) -> dict[str, _SchemeAndSymbols]:
    """Return the FFT rule on array responses fitted to exact channels, either uploaded or those of one client."""
    local_channels = simulate_channels(settings, settings.users // 2).select_training(settings).get_estimates()
    local_design = partial(_apply_calibrated_rule, _fit_array(settings, local_channels))
    return {
        "calibrated": _calibrate_from_uploads(settings, settings.users),
        "calibrated_from_fewest": _calibrate_from_uploads(settings, min(_MIN_UPLOAD_COUNT, settings.users)),
        "self_calibrated": (Scheme("Calibrated by one user, from its own", local_design), 0),
    }


def _calibrate_from_uploads(settings: Settings, channel_count: int) -> _SchemeAndSymbols:
    meter = TrafficMeter(settings)
    array = _fit_array(settings, upload_channels(settings, meter, channel_count))
    meter.broadcast(range(settings.users), np.concatenate([np.angle(array.gains), array.offsets], dtype=np.float32))
    scheme = Scheme(f"Calibrated from {channel_count} uploaded channels", partial(_apply_calibrated_rule, array))
    return scheme, meter.count_symbols()


def _fit_array(settings: Settings, channels: Complex) -> Imperfections:
    return calibrate(np.concatenate(design_beams(channels, settings.paths).precoders, axis=1))


def _apply_calibrated_rule(array: Imperfections, estimates: Complex, settings: DesignSettings) -> BeamPairs:
    return apply_fft_rule(estimates, settings.paths, array=array)
