"""Compute our figure for each claim of the paper, and the verdict that follows. claims.toml has the wording."""

import math
import tomllib
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

import jinja2

from fedspim.config.groups import DatasetSettings, Settings, TrainingSettings, get_group_keys
from fedspim.config.presets import PRESETS
from fedspim.evaluation.statistics import compute_ci_half_width, compute_mean_ratio
from fedspim.report.runs import find_differing_keys
from fedspim.tasks.beams import overhead
from fedspim.tasks.models import build_network
from fedspim.workflows.reproduce.experiments import (
    GAIN_SNRS_DB,
    REFERENCE_KEY,
    SNRS_DB,
    Results,
    find_crossover_gain,
    get_trial_rates,
)
from fedspim.workflows.reproduce.runs import PAPER_KEYS
from fedspim.workflows.reproduce.study import Study

_MIN_QUALITY = 0.95  # Our reading of "closely follows"
_JUDGED_SNR_DB = 20
_PAPER_ROUNDS = 50
_PAPER_CROSSOVER_GAIN = 0.8
_PAPER_PARAMETER_COUNTS = [600_192, 1_190_016]  # With and without dropout
_PAPER_SYMBOL_TOTALS = (480e6, 952e6, 5.3e9)  # With dropout, without, and centralized

_TEXTS = tomllib.loads(files().joinpath("claims.toml").read_text(encoding="utf-8"))
_ENVIRONMENT = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True)
_ENVIRONMENT.filters["fmt"] = format


class Claim(NamedTuple):
    """A row of claims.csv."""

    claim: str
    our_figure: str
    verdict: str


def check_claims(study: Study) -> list[Claim]:
    """Return every claim with its verdict, in the order of claims.toml."""
    return [
        *_check_beamforming(study),
        *_check_literal_readings(study),
        *_check_learning(study),
        *_check_paper_network(study),
        _check_paper_variants(study),
        *_check_overhead(study),
    ]


def render_text(template: str, **values: object) -> str:
    """Render the Jinja source `template` as plain text. Its `fmt` filter is Python's `format`."""
    return _ENVIRONMENT.from_string(template).render(values)


def _create_claim(key: str, holds: bool, **values: object) -> Claim:
    verdict = "holds" if holds else "not reproduced under our reading"
    return Claim(_TEXTS[key]["claim"], render_text(_TEXTS[key]["figure"], **values), verdict)


def _skip_claim(key: str, fragment: str = "skipped", **values: object) -> Claim:
    return Claim(_TEXTS[key]["claim"], render_text(_TEXTS["fragments"][fragment], **values), "not run")


@dataclass(frozen=True)
class _Margin:
    """The mean bit/s/Hz of a scheme and of a baseline."""

    rate: float
    baseline_rate: float
    snr_db: int
    is_significant: bool  # Whether the scheme is better by more than the confidence interval of the difference

    def __str__(self) -> str:
        return f"{self.rate:.1f} against {self.baseline_rate:.1f} bit/s/Hz at {self.snr_db} dB"


def _compute_margin(study: Study, key: str, baseline_key: str, snr_db: int = _JUDGED_SNR_DB) -> _Margin:
    rates = get_trial_rates(study.by_snr[key], snr_db)
    baseline_rates = get_trial_rates(study.by_snr[baseline_key], snr_db)
    differences = rates - baseline_rates
    is_significant = bool(differences.mean() > compute_ci_half_width(differences))
    return _Margin(float(rates.mean()), float(baseline_rates.mean()), snr_db, is_significant)


def _compute_quality(
    results: Results, key: str, reference_key: str = REFERENCE_KEY, snrs_db: tuple[int, ...] = SNRS_DB
) -> tuple[float, float]:
    """Return the quality at `_JUDGED_SNR_DB`, and the half-width of its confidence interval."""
    rates = get_trial_rates(results[key], _JUDGED_SNR_DB, snrs_db)
    return compute_mean_ratio(rates, get_trial_rates(results[reference_key], _JUDGED_SNR_DB, snrs_db))


def _compute_index_bits(study: Study, key: str) -> float:
    return float(study.by_snr[key].scores.index_bits[SNRS_DB.index(_JUDGED_SNR_DB)].mean())


def _check_beamforming(study: Study) -> list[Claim]:
    mmwave = _compute_margin(study, REFERENCE_KEY, "mmwave")
    chains = _compute_margin(study, REFERENCE_KEY, "mmwave_chains")
    wang = _compute_margin(study, REFERENCE_KEY, "wang", 30)
    one_beam_snrs_db = [snr for snr in SNRS_DB if _compute_margin(study, "one_beam", REFERENCE_KEY, snr).is_significant]
    symbol_rate = chains.rate - _compute_index_bits(study, REFERENCE_KEY)
    gains = {snr_db: find_crossover_gain(study.by_gain, snr_db) for snr_db in GAIN_SNRS_DB}
    gain_error = abs((gains[max(GAIN_SNRS_DB)] or 0) - _PAPER_CROSSOVER_GAIN)
    chain_count = study.settings.paths
    return [
        _create_claim("beats_mmwave", mmwave.is_significant, margin=mmwave, snrs_db=one_beam_snrs_db),
        _create_claim(
            "equal_chains", chains.is_significant, margin=chains, chain_count=chain_count, symbol_rate=symbol_rate
        ),
        _create_claim("beats_wang", wang.is_significant, margin=wang),
        _create_claim("crossover", gain_error <= 0.02, gains=gains),
    ]


def _check_literal_readings(study: Study) -> list[Claim]:
    literal_bits = _compute_index_bits(study, "random_start")
    reference_bits = _compute_index_bits(study, REFERENCE_KEY)
    finds_paths = literal_bits >= _MIN_QUALITY * reference_bits
    sine = _compute_margin(study, "sine", "sine_mmwave")
    cosine_rate = get_trial_rates(study.by_snr[REFERENCE_KEY], _JUDGED_SNR_DB).mean()
    row_scaling = _compute_margin(study, "sine_row_scaling", "sine", 40)
    return [
        _create_claim("literal_mo", finds_paths, literal_bits=literal_bits, reference_bits=reference_bits),
        _create_claim("sine_angles", sine.is_significant, margin=sine, cosine_rate=cosine_rate),
        _create_claim("row_scaling", row_scaling.rate >= _MIN_QUALITY * row_scaling.baseline_rate, margin=row_scaling),
    ]


def _check_learning(study: Study) -> list[Claim]:
    model = study.settings.model
    uniform = _compute_quality(study.by_snr, "federated")
    adaptive = _compute_quality(study.by_snr, "adaptive_federated")
    max_lower_bound = max(value - half_width for value, half_width in (uniform, adaptive))
    ratios = [_compute_quality(study.by_snr, "federated", variant)[0] for variant in ("centralized", "no_dropout")]
    min_quality, worst_gain = min(
        (_compute_quality(results, "federated", snrs_db=GAIN_SNRS_DB)[0], gain)
        for gain, results in study.by_gain.items()
    )
    return [
        _create_claim(
            "learning",
            uniform[0] >= _MIN_QUALITY,
            model=model,
            quality=uniform[0],
            fft_rule_quality=_compute_quality(study.by_snr, "fft_rule")[0],
            local_quality=_compute_quality(study.by_snr, "alone")[0],
        ),
        _create_claim(
            "learning_at_all_gains", min_quality >= _MIN_QUALITY, model=model, quality=min_quality, gain=worst_gain
        ),
        _create_claim("label_bound", max_lower_bound <= 1, uniform=uniform, adaptive=adaptive),
        _create_claim("variants", min(ratios) >= _MIN_QUALITY, model=model, ratios=ratios),
    ]


def _check_paper_network(study: Study) -> list[Claim]:
    sample_count = (
        study.settings.count_training_positions(study.settings.channels_per_user) * study.settings.copies_per_channel
    )
    full_gradient_claim = _skip_claim("paper_full_gradient", "skipped_full_gradient", sample_count=sample_count)
    key = PAPER_KEYS["federated"]
    if key not in study.runs:
        return [_skip_claim("paper_on_copies"), _skip_claim("paper_on_unseen"), full_gradient_claim]

    settings = study.runs[key].settings
    training_quality, _ = _compute_quality(study.on_training_channels[key], key)
    test_quality, _ = _compute_quality(study.by_snr, key)
    holds_on_training = settings.rounds <= _PAPER_ROUNDS and training_quality >= _MIN_QUALITY
    holds_on_test = settings.rounds <= _PAPER_ROUNDS and test_quality >= _MIN_QUALITY
    values = {
        "training": render_text(_TEXTS["fragments"]["training"], settings=settings),
        "training_quality": training_quality,
        "test_quality": test_quality,
    }
    if settings.batch_size >= sample_count:
        full_gradient_claim = _create_claim("paper_full_gradient", holds_on_training, **values)
    return [
        _create_claim("paper_on_copies", holds_on_training, optimizer=settings.optimizer, **values),
        _create_claim("paper_on_unseen", holds_on_test, **values),
        full_gradient_claim,
    ]


def _check_paper_variants(study: Study) -> Claim:
    keys = PAPER_KEYS.values()
    if any(key not in study.runs for key in keys):
        return _skip_claim("paper_variants")
    training_qualities = [_compute_quality(study.on_training_channels[key], key)[0] for key in keys]
    setting_keys = [key for key in get_group_keys(DatasetSettings, TrainingSettings) if key != "dropout"]
    return _create_claim(
        "paper_variants",
        training_qualities[0] >= _MIN_QUALITY * max(training_qualities),
        training_qualities=training_qualities,
        test_qualities=[_compute_quality(study.by_snr, key)[0] for key in keys],
        differing_keys=find_differing_keys([study.runs[key].settings for key in keys], setting_keys),
    )


def _check_overhead(study: Study) -> list[Claim]:
    """Judge the formulas at the paper's settings, which are the defaults, and not at `study.settings`."""
    settings = Settings()
    formula_counts = [overhead.count_paper_parameters(dropout) for dropout in (settings.dropout, 0)]
    network_settings = settings.model_copy(update=PRESETS["paper"])
    counts = [
        build_network(network_settings, units).count_parameters() for units in (network_settings.active_units, None)
    ]

    federated = overhead.count_paper_federated_symbols(settings)
    no_dropout = overhead.count_paper_federated_symbols(Settings(dropout=0))
    centralized = overhead.count_centralized_symbols(settings)
    raw_upload = overhead.count_raw_upload_symbols(settings)
    formula_totals = (federated, no_dropout, centralized)
    matches_totals = all(
        math.isclose(total, expected, rel_tol=0.01)
        for total, expected in zip(formula_totals, _PAPER_SYMBOL_TOTALS, strict=True)
    )
    ratios = (centralized / federated, centralized / no_dropout)

    metered_totals = [study.runs[key].summary.total_symbols for key in ("federated", "no_dropout")]
    paper_totals = None
    if all(key in study.runs for key in PAPER_KEYS.values()):
        paper_totals = [study.runs[key].summary.total_symbols for key in PAPER_KEYS.values()]
    return [
        _create_claim("parameter_formula", formula_counts == _PAPER_PARAMETER_COUNTS, counts=formula_counts),
        _create_claim("network_size", math.isclose(counts[1], formula_counts[1], rel_tol=0.05), counts=counts),
        _create_claim("symbol_totals", matches_totals, totals=formula_totals, metered=paper_totals),
        _create_claim("symbol_ratios", ratios[0] >= 9 and ratios[1] >= 4.5, ratios=ratios),
        _create_claim(
            "raw_upload",
            federated < raw_upload,
            symbols=raw_upload,
            paper_ratio=federated / raw_upload,
            metered_ratio=metered_totals[0] / overhead.count_raw_upload_symbols(study.settings),
        ),
        _create_claim(
            "dropout_saving",
            metered_totals[0] <= 0.6 * metered_totals[1],
            model=study.settings.model,
            totals=metered_totals,
            paper_totals=paper_totals,
            counts=counts,
        ),
    ]
