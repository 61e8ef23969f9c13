"""The paper's Figures 2 to 4, and three further figures."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fedspim.config.groups import Settings
from fedspim.evaluation.comparison import SchemeResult
from fedspim.evaluation.statistics import compute_ci_half_width
from fedspim.radio.arrays import Real
from fedspim.report.charts import BLACK, BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION, Curve, Panel, Style
from fedspim.report.panels import build_quality_panel, get_curve_style
from fedspim.tasks.beams.overhead import BLOCK_SYMBOLS, count_centralized_symbols, count_paper_federated_symbols
from fedspim.workflows.reproduce.experiments import (
    GAIN_SNRS_DB,
    REFERENCE_KEY,
    SNRS_DB,
    Results,
    find_crossover_gain,
    get_trial_rates,
)
from fedspim.workflows.reproduce.runs import PAPER_KEYS, VARIANTS
from fedspim.workflows.reproduce.study import Study
from fedspim.workflows.reproduce.uncalibrated import TABLE_ESTIMATE_SNR_DB, UncalibratedResults

_RATE_LABEL = "Spectral efficiency (bit/s/Hz)"
_BLOCKS_LABEL = "Transmission blocks"
_ESTIMATE_SNR_LABEL = "SNR of the channel estimate (dB)"
_STYLES = {
    "digital": Style(GREY, ":"),
    "model_based": Style(BLACK, "-", "+"),
    "federated": Style(BLUE, "-", "o"),
    "wang": Style(GREEN, "-.", "^"),
    "mmwave": Style(VERMILION, "--", "s"),
    "one_beam": Style(ORANGE, "--", "d"),
    "random_start": Style(PURPLE, ":", "x"),
    "paper_network": Style(SKY, "-", "v"),
    "adaptive": Style(GREY, "-", "*"),
    "centralized": Style(GREEN, "--", "^"),
    "alone": Style(SKY, ":", "v"),
    "fft_rule": Style(VERMILION, "-.", "s"),
    "noisy_mo": Style(PURPLE, "--", "x"),
    "noisy_one_beam": Style(ORANGE, "--", "d"),
}
_UNCALIBRATED_STYLES = {
    "federated": Style(BLUE, "-", "o"),
    "lean": Style(BLACK, "-", "+"),
    "alone": Style(SKY, ":", "v"),
    "calibrated": Style(GREEN, "--", "^"),
    "self_calibrated": Style(GREY, ":", "1"),
    "shrunk_one_beam": Style(ORANGE, "--", "d"),
    "refined_fft_rule": Style(PURPLE, "--", "x"),
    "fft_rule": Style(VERMILION, "-.", "s"),
}
_FIGURE_2_KEYS = ("digital", "model_based", "federated", "adaptive", "wang", "mmwave", "one_beam", "random_start")
# Bounds on the lower limit of Figure 2(b), in bit/s/Hz. Wang et al., or a network that did not learn, would otherwise
# compress the other curves.
_MIN_DIFFERENCE_BOUNDS = (-20, -10)
_QUALITY_LIMITS = (0.2, 1.07)


def create_figures(study: Study) -> dict[str, list[Panel]]:
    """Return the panels of each figure, by file name."""
    return {
        "fig2_snr": _plot_snr(study),
        "fig3_gain": [_plot_gain(study.by_gain, snr_db) for snr_db in GAIN_SNRS_DB],
        "fig4_overhead": [_plot_formula_overhead(), *_plot_metered_overhead(study)],
        "estimate_snr": _plot_estimate_snr(study.by_estimate_snr, study.settings.snr_db),
        "uncalibrated": _plot_uncalibrated(study.uncalibrated),
        "quality_symbols": [build_quality_panel(list(study.runs.values()))],
    }


def _create_curve(result: SchemeResult, style: Style, x: Sequence[float], values: Real) -> Curve:
    """Return the mean over trials of `values` [len(x), trials], with its confidence interval."""
    label = f"{result.label} [{result.receive_chains} RX]"
    return Curve(label, x, values.mean(axis=-1).tolist(), style, compute_ci_half_width(values).tolist())


def _plot_snr(study: Study) -> list[Panel]:
    # Each result comes with the reference on its trials. Copies of training channels are other trials than the rest.
    reference_result = study.by_snr[REFERENCE_KEY]
    series = [(study.by_snr[key], reference_result, _STYLES[key]) for key in _FIGURE_2_KEYS]
    if (key := PAPER_KEYS["federated"]) in study.runs:
        training_results = study.on_training_channels[key]
        training_result = replace(training_results[key], label="The paper's network, copies of training channels")
        test_result = replace(study.by_snr[key], label="The paper's network, unseen channels")
        series.append((training_result, training_results[REFERENCE_KEY], Style(SKY, "--", "p")))
        series.append((test_result, reference_result, _STYLES[key]))

    curves = []
    differences = []
    for result, reference_result, style in series:
        rates = result.scores.spectral_efficiency
        curves.append(_create_curve(result, style, SNRS_DB, rates))
        differences.append(_create_curve(result, style, SNRS_DB, rates - reference_result.scores.spectral_efficiency))
    min_paper_difference = min((min(curve.y) for curve in differences[len(_FIGURE_2_KEYS) :]), default=0)
    y_limits = (float(np.clip(1.08 * min_paper_difference, *_MIN_DIFFERENCE_BOUNDS)), 4.5)
    title = "(b) Difference from model-based SPIM"
    return [
        Panel("(a) Sum over users", "SNR (dB)", _RATE_LABEL, curves),
        Panel(title, "SNR (dB)", "Difference (bit/s/Hz)", differences, y_limits=y_limits),
    ]


def _create_sweep_curves(
    results_by_x: Mapping[float, Results], get_trial_values: Callable[[SchemeResult], Real]
) -> list[Curve]:
    """Return a curve for each scheme: the mean of `get_trial_values` [trials] against the swept parameter."""
    curves = []
    for key, result in next(iter(results_by_x.values())).items():
        values = np.stack([get_trial_values(results[key]) for results in results_by_x.values()])
        curves.append(_create_curve(result, _STYLES[key], list(results_by_x), values))
    return curves


def _plot_gain(results_by_gain: Mapping[float, Results], snr_db: int) -> Panel:
    curves = _create_sweep_curves(results_by_gain, partial(get_trial_rates, snr_db=snr_db, snrs_db=GAIN_SNRS_DB))
    notes = {}
    if gain := find_crossover_gain(results_by_gain, snr_db):
        notes[f"{gain:.2f}"] = (gain, float(np.interp(gain, curves[0].x, curves[0].y)))
    curves = [_disconnect_last_point(curve) if curve.label.startswith("SPIM") else curve for curve in curves]
    y_label = _RATE_LABEL if snr_db == GAIN_SNRS_DB[0] else ""
    return Panel(f"SNR = {snr_db} dB", "Gain of the first path, γ₁", y_label, curves, notes=notes)


def _disconnect_last_point(curve: Curve) -> Curve:
    """Insert a gap before γ₁ = 1, where SPIM repeats its only beam and so its rate is discontinuous."""
    x, y, half_widths = ([*values[:-1], math.nan, values[-1]] for values in (curve.x, curve.y, curve.interval or []))
    return Curve(curve.label, x, y, curve.style, half_widths)


def _plot_estimate_snr(results_by_snr: Mapping[float, Results], snr_db: float) -> list[Panel]:
    rates = _create_sweep_curves(results_by_snr, lambda result: result.scores.spectral_efficiency[0])
    recoveries = _create_sweep_curves(results_by_snr, lambda result: np.asarray(result.scores.recovery))
    return [
        Panel(f"(a) At SNR = {snr_db:g} dB", _ESTIMATE_SNR_LABEL, _RATE_LABEL, rates),
        Panel("(b) Users with a beam on every path", _ESTIMATE_SNR_LABEL, "Recovery", recoveries),
    ]


def _plot_uncalibrated(uncalibrated: UncalibratedResults) -> list[Panel]:
    results_by_snr = uncalibrated.by_estimate_snr
    raw_upload = uncalibrated.raw_upload_symbols
    symbol_range = [min(filter(None, uncalibrated.symbols.values())) / 2, raw_upload]
    snr_curves = []
    symbol_curves = []
    for key, style in _UNCALIBRATED_STYLES.items():
        result = results_by_snr[TABLE_ESTIMATE_SNR_DB][key]
        qualities = [results[key].quality for results in results_by_snr.values()]
        half_widths = [results[key].quality_interval for results in results_by_snr.values()]
        snr_curves.append(Curve(result.label, list(results_by_snr), qualities, style, half_widths))
        if symbol_count := uncalibrated.symbols[key]:
            symbol_curves.append(Curve(result.label, [symbol_count], [result.quality], style))
        else:  # A logarithmic axis has no 0, so the scheme is a horizontal line.
            symbol_curves.append(Curve(result.label, symbol_range, [result.quality] * 2, replace(style, marker="")))
    symbol_curves.append(Curve("Raw upload", [raw_upload] * 2, [0, 1.05], Style(GREY, "--")))
    y_label = "Quality (1 = model-based)"
    title = f"(b) From estimates at {TABLE_ESTIMATE_SNR_DB} dB. Level lines send nothing".replace("-", "−")
    return [
        Panel("(a) Over the whole cell", _ESTIMATE_SNR_LABEL, y_label, snr_curves, y_limits=_QUALITY_LIMITS),
        Panel(title, "Symbols sent", "", symbol_curves, "log", y_limits=_QUALITY_LIMITS),
    ]


def _plot_formula_overhead() -> Panel:
    totals = {
        "federated": count_paper_federated_symbols(Settings()),
        "no_dropout": count_paper_federated_symbols(Settings(dropout=0)),
        "centralized": count_centralized_symbols(Settings()),
    }
    limits = (0, 1.15 * max(totals.values()))
    curves = [_create_overhead_curve(variant, total, limits) for variant, total in totals.items()]
    return Panel("(a) By the paper's formulas", _BLOCKS_LABEL, "Symbols sent", curves)


def _plot_metered_overhead(study: Study) -> list[Panel]:
    """Return a panel for each network that was trained, all with the same limits."""
    totals = {key: run.summary.total_symbols for key, run in study.runs.items()}
    limits = (min(BLOCK_SYMBOLS, min(totals.values()) / 10), 10 * max(totals.values()))
    keys_by_network = {
        "The paper's network": PAPER_KEYS,
        f"The {study.settings.model} network": {variant: variant for variant in VARIANTS},
    }
    panels: list[Panel] = []
    for network, keys in keys_by_network.items():
        curves = [
            _create_overhead_curve(variant, totals[key], limits) for variant, key in keys.items() if key in totals
        ]
        if curves:
            title = f"({'bc'[len(panels)]}) {network}, metered"
            panels.append(Panel(title, _BLOCKS_LABEL, "", curves, "log", "log", y_limits=limits))
    return panels


def _create_overhead_curve(variant: str, total_symbols: int, symbol_limits: tuple[float, float]) -> Curve:
    """Return the symbols sent against blocks: every block is full until `total_symbols`, and empty afterwards."""
    start, end = symbol_limits
    index = list(VARIANTS).index(variant)
    style = replace(get_curve_style(index, "osd"[index]), line=("-", "--", "-.")[index])
    blocks = [symbol_count / BLOCK_SYMBOLS for symbol_count in (start, total_symbols, end)]
    return Curve(VARIANTS[variant].label, blocks, [start, total_symbols, total_symbols], style)
