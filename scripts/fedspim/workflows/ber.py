"""`fedspim ber`: error rates against SNR, for a run's model and the baselines at equal bits per channel use."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedspim.beamforming.adaptive import create_single_beam_probabilities
from fedspim.beamforming.mo.design import design_uniform
from fedspim.beamforming.rules import design_single_beam
from fedspim.config.groups import DesignSettings, Settings
from fedspim.config.resolution import UnresolvedConfig
from fedspim.core.errors import FedspimError
from fedspim.data.splits import ClientDatasets, load_client_datasets
from fedspim.evaluation.scheme import Scheme, create_model_scheme
from fedspim.evaluation.schemes import get_comparable_plugins, get_scheme
from fedspim.evaluation.scoring import SchemeRunner
from fedspim.evaluation.trials import draw_test_trials
from fedspim.radio.arrays import Beams, Complex
from fedspim.radio.error_counts import ErrorCounts, ErrorRates
from fedspim.radio.transmission import Modulation, send_bits
from fedspim.report.errors import ErrorCurves, write_error_report
from fedspim.runs.reader import RunReader
from fedspim.runs.writer import create_results_directory
from fedspim.storage.model_file import load_model
from fedspim.workflows.stored_data import load_scoring_datasets, require_scorable
from fedspim.workflows.workers import ProgressLogger, create_worker_pool

logger = logging.getLogger(__name__)

_SYMBOLS_PER_USER = 256  # In each trial
_MIN_TRIALS = 100
_MAX_RELATIVE_CI_WIDTH = 0.4  # Over the bit error rate: about ± 20%


class ErrorRateJob(NamedTuple):
    """The inputs of an error rate measurement."""

    settings: Settings
    client_datasets: ClientDatasets | None  # None for simulated trials
    model_path: Path | None
    min_bit_errors: int  # That each scheme needs before an SNR stops early


class ErrorRateResult(NamedTuple):
    curves: ErrorCurves
    report_path: Path


def create_job(request: UnresolvedConfig, run: RunReader | None, min_bit_errors: int) -> ErrorRateJob:
    """Resolve the settings and load the channels. Those of `run` apply, unless `request` overrides them."""
    if request.values.get("measured_beams") or (run and run.settings.measured_beams):
        raise FedspimError("error rates need channels, but a model with measured_beams takes RSRP: use `fedspim score`")
    model_path = run.get_model_path() if run else None
    client_datasets = None
    if run:
        settings, client_datasets = load_scoring_datasets(run, request.data, request.values)
    elif request.data:
        settings, client_datasets = load_client_datasets(request.data, request.values)
        require_scorable(settings, client_datasets)
    else:
        settings = request.resolve_settings()
    default_bits = settings.paths.bit_length() + 1  # log2(paths) index bits and a QPSK symbol
    settings = settings.model_copy(update={"bits_per_use": settings.bits_per_use or default_bits})
    return ErrorRateJob(settings, client_datasets, model_path, min_bit_errors)


def measure_error_rates(job: ErrorRateJob, snrs_db: Sequence[float], output_directory: Path | None) -> ErrorRateResult:
    """Measure every scheme at each of `snrs_db`, and write the figures, the CSV files and the report."""
    settings = job.settings
    if settings.paths.bit_count() > 1 or settings.bits_per_use < settings.paths.bit_length():
        raise FedspimError(
            f"paths = {settings.paths} with bits_per_use = {settings.bits_per_use} is not allowed: an index of whole "
            "bits needs paths = 1, 2, 4 or 8, and bits_per_use must be at least log2(paths) + 1"
        )
    labels = [f"{scheme.label} [{scheme.count_receive_chains(settings)} RX]" for scheme in _create_schemes(job)]
    output_directory = create_results_directory(settings, output_directory, "_ber")
    index_note = ", and on top of them any index, once for all subcarriers" if settings.subcarriers > 1 else ""
    logger.info(
        f"Sending {settings.bits_per_use} bits a use to each of {settings.users} users{index_note}. "
        f"Writing to {output_directory}"
    )
    with create_worker_pool(ProgressLogger(len(snrs_db))) as submit:
        # The highest SNRs have the fewest errors and take longest, so they start first.
        futures = {snr: submit(f"{snr:g} dB", measure_snr_point, job, snr) for snr in sorted(snrs_db, reverse=True)}
        rates_by_snr = [futures[snr].result() for snr in snrs_db]
    rates_by_scheme = zip(*rates_by_snr, strict=True)
    curves = ErrorCurves(list(snrs_db), dict(zip(labels, rates_by_scheme, strict=True)))
    return ErrorRateResult(curves, write_error_report(output_directory, curves, settings, job.client_datasets))


def measure_snr_point(job: ErrorRateJob, snr_db: float) -> list[ErrorRates]:
    """Return each scheme's error rates at `snr_db`. All use the same trials, which stop once all have converged."""
    settings = job.settings.model_copy(update={"snr_db": snr_db})
    runners = [SchemeRunner(settings, scheme) for scheme in _create_schemes(job)]
    modulation = Modulation(settings.bits_per_use, with_index=True)
    counts_by_scheme: list[list[ErrorCounts]] = [[] for _ in runners]
    for block in draw_test_trials(job.settings, job.client_datasets):
        trials = block.with_snr(snr_db, job.settings)._replace(pool=None)
        channels = trials.truth.matrices
        for runner, counts in zip(runners, counts_by_scheme, strict=True):
            beams = runner.design_beams(trials)
            rng = np.random.default_rng(trials.scoring_seed)
            counts.append(send_bits(channels, beams, snr_db, modulation, runner.precoding, _SYMBOLS_PER_USER, rng))
        if all(_has_converged(ErrorCounts.concatenate(counts), job.min_bit_errors) for counts in counts_by_scheme):
            break
    return [ErrorRates.from_counts(ErrorCounts.concatenate(counts)) for counts in counts_by_scheme]


def _has_converged(counts: ErrorCounts, min_bit_errors: int) -> bool:
    if len(counts.bits) < _MIN_TRIALS or counts.bit_errors.sum() < min_bit_errors:
        return False
    rates = ErrorRates.from_counts(counts)
    lower_bound, upper_bound = rates.bit_interval
    return upper_bound - lower_bound <= _MAX_RELATIVE_CI_WIDTH * rates.bit


def _create_schemes(job: ErrorRateJob) -> list[Scheme]:
    """Return the schemes to measure. All get channel estimates, except a plugin's that declares another input."""
    schemes = []
    if job.model_path:
        network = load_model(job.model_path)
        schemes += [
            create_model_scheme(network, f"{spim.title()} SPIM, the model", spim) for spim in ("adaptive", "uniform")
        ]
    schemes += [
        get_scheme("noisy_adaptive")._replace(label="Adaptive SPIM, MO"),
        get_scheme("noisy_mo")._replace(label="Uniform SPIM, MO"),
        get_scheme("noisy_one_beam")._replace(label="One beam"),
    ]
    if job.settings.paths > 1:
        schemes += [
            Scheme("One beam, heard on all chains", _design_one_beam_on_all_chains),
            get_scheme("omp"),
            get_scheme("pe_altmin"),
        ]
    return [*schemes, *get_comparable_plugins(job.settings, job.client_datasets).values()]


def _design_one_beam_on_all_chains(channels: Complex, settings: DesignSettings) -> Beams:
    """Return adaptive beams that always use the first beam: the one-beam baseline with SPIM's receiver."""
    precoders, combiners = design_uniform(channels, settings)
    precoders[..., :1], combiners[..., :1] = design_single_beam(channels)
    return Beams(precoders, combiners, create_single_beam_probabilities(len(channels), settings.paths))
