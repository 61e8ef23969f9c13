"""The built-in schemes, none of which needs training. docs/reproduce.md describes each."""

from functools import partial

import numpy as np

from fedspim.beamforming import factorizations, rules, searches
from fedspim.beamforming.adaptive import design_adaptive_fft
from fedspim.beamforming.mo.design import design_adaptive, design_uniform
from fedspim.beamforming.mo.literal import design_from_random_start
from fedspim.beamforming.pairs import compute_receive_vectors, compute_singular_beams, match_combiners, refine_beams
from fedspim.beamforming.sounding import Sounding
from fedspim.config.groups import BeamSettings, DesignSettings, Settings
from fedspim.core.errors import FedspimError
from fedspim.data.splits import ClientDatasets
from fedspim.evaluation.scheme import SCHEMES, Scheme, register_scheme
from fedspim.radio.arrays import AnyBeams, BeamPairs, Complex, phases_of, quantize_beams
from fedspim.radio.baseband import compute_row_scaled_inverse, get_identity_baseband
from fedspim.radio.cell import Cell
from fedspim.radio.channel import Channels
from fedspim.radio.grid import get_grid

_DICTIONARY_DENSITY = 4
_register_wideband = partial(register_scheme, wideband=True)


def get_scheme(name: str) -> Scheme:
    return SCHEMES[name]


def get_reference_scheme(settings: BeamSettings) -> Scheme:
    """Return MO on the exact channels, to which every quality is a ratio."""
    return SCHEMES["adaptive" if settings.spim == "adaptive" else "model_based"]


def get_untrained_baselines(settings: BeamSettings) -> dict[str, Scheme]:
    """Return the rules that every report compares a model with. They see estimates, and need no training."""
    rule = SCHEMES["adaptive_fft_rule" if settings.spim == "adaptive" else "fft_rule"]
    return {"fft_rule": rule, "one_beam": SCHEMES["noisy_one_beam"]}


def create_hierarchical_search(wide_count: int, narrow_count: int) -> Scheme:
    """Return a search of `wide_count` beams for all users, and then of `narrow_count` beams for each."""

    def design(sounding: Sounding, settings: DesignSettings) -> AnyBeams:
        return sounding.confirm(searches.search_hierarchically(sounding, settings, wide_count, narrow_count), settings)

    return Scheme("Hierarchical search", design, "pilots", threaded=True)


def get_hybrid_baselines() -> dict[str, Scheme]:
    """Return the hybrid designs that papers are usually compared with."""
    return {name: SCHEMES[name] for name in ("omp", "pe_altmin", "omp_hybrid")}


def get_plugin_schemes(with_paths: bool) -> dict[str, Scheme]:
    """Return the schemes that plugins have registered. Those that see the paths are included only `with_paths`."""
    return {
        name: SCHEMES[name]
        for name in SCHEMES.get_plugin_digests()
        if with_paths or SCHEMES[name].input_kind != "paths"
    }


def get_comparable_plugins(settings: Settings, client_datasets: ClientDatasets | None) -> dict[str, Scheme]:
    """Return the plugins' schemes that can be scored on these channels, with this link's pilots."""
    has_paths = False
    if client_datasets is None:
        has_paths = Cell(settings).draw(np.zeros(1, dtype=int), np.random.default_rng(0)).departures is not None
    schemes = get_plugin_schemes(has_paths)
    return {name: scheme for name, scheme in schemes.items() if scheme.input_kind != "pilots" or settings.pilot_length}


@_register_wideband("model_based", "SPIM, model-based", sees="exact")
@_register_wideband("noisy_mo", "SPIM, MO on the estimate")
@_register_wideband(
    "row_scaling",
    "SPIM, F_BB scaled by rows",
    sees="exact",
    baseband=lambda effective, overlap, _: compute_row_scaled_inverse(effective, overlap),
    scale_baseband=False,
)
def _design_uniform_mo(channels: Complex, settings: DesignSettings) -> BeamPairs:
    return design_uniform(channels, settings)


@_register_wideband("adaptive", "Adaptive SPIM, model-based", sees="exact")
@_register_wideband("noisy_adaptive", "Adaptive SPIM, MO on the estimate")
def _design_adaptive_mo(channels: Complex, settings: DesignSettings) -> AnyBeams:
    return design_adaptive(channels, settings)


@register_scheme("random_start", "SPIM, MO from a random start", sees="exact")
def _design_random_start(channels: Complex, settings: DesignSettings) -> BeamPairs:
    return design_from_random_start(channels, settings.paths, np.random.default_rng(settings.seed))


@_register_wideband(
    "wang",
    "Wang et al.",
    sees="paths",
    baseband=lambda effective, overlap, _: get_identity_baseband(effective, overlap),
)
def _design_steering(channels: Channels, _: DesignSettings) -> BeamPairs:
    if channels.departures is None or channels.arrivals is None:
        raise FedspimError("this scheme steers at the true paths, which these channels do not come with")
    return BeamPairs(phases_of(channels.departures), channels.arrivals)


@_register_wideband("mmwave", "mmWave-MIMO", sees="paths", receive_chains=1)
def _design_strongest_path(channels: Channels, settings: DesignSettings) -> BeamPairs:
    return BeamPairs(*(side[..., [np.argmax(channels.gains or 0)]] for side in _design_steering(channels, settings)))


@register_scheme("mmwave_chains", "Strongest path, M receive chains", sees="paths", analog=False)
def _design_strongest_path_on_all_chains(channels: Channels, settings: DesignSettings) -> BeamPairs:
    strongest = quantize_beams(_design_strongest_path(channels, settings), settings.phase_bits)
    all_paths = quantize_beams(_design_steering(channels, settings), settings.phase_bits)
    return rules.merge_receive_chains(channels.matrices, strongest.precoders, all_paths.combiners)


@_register_wideband("one_beam", "One beam", sees="exact", receive_chains=1)
@_register_wideband("noisy_one_beam", "One beam from the estimate", receive_chains=1)
def _design_one_beam(channels: Complex, _: DesignSettings) -> BeamPairs:
    return rules.design_single_beam(channels)


@_register_wideband("shrunk_one_beam", "One beam from the shrunk estimate", receive_chains=1)
def _design_shrunk_one_beam(channels: Complex, settings: DesignSettings) -> BeamPairs:
    return rules.design_denoised_single_beam(channels, settings.paths, settings.tx_rows)


@_register_wideband("digital", "Fully digital", sees="exact", receive_chains="antennas", analog=False)
def _design_digital(channels: Complex, _: DesignSettings) -> BeamPairs:
    return compute_singular_beams(channels)


@_register_wideband("fft_rule", "SPIM, FFT rule")
def _design_fft_rule(channels: Complex, settings: DesignSettings) -> BeamPairs:
    return rules.apply_fft_rule(channels, settings.paths, settings.tx_rows)


@_register_wideband("refined_fft_rule", "SPIM, FFT rule refined once")
def _design_refined_fft_rule(channels: Complex, settings: DesignSettings) -> BeamPairs:
    return refine_beams(channels, _design_fft_rule(channels, settings))


@_register_wideband("adaptive_fft_rule", "Adaptive SPIM, FFT rule")
def _design_adaptive_fft_rule(channels: Complex, settings: DesignSettings) -> AnyBeams:
    return design_adaptive_fft(channels, settings)


@_register_wideband("omp", "SPIM, OMP")
def _design_omp(channels: Complex, settings: DesignSettings) -> BeamPairs:
    grid = get_grid(channels.shape[-1], settings.tx_rows, _DICTIONARY_DENSITY)
    return match_combiners(
        channels,
        factorizations.factorize_omp(compute_singular_beams(channels, settings.paths).precoders, settings.paths, grid),
    )


@_register_wideband("pe_altmin", "SPIM, PE-AltMin")
def _design_pe_altmin(channels: Complex, settings: DesignSettings) -> BeamPairs:
    return match_combiners(
        channels, factorizations.factorize_pe_altmin(compute_singular_beams(channels, settings.paths).precoders)
    )


@_register_wideband("omp_hybrid", "OMP, one stream on M chains at each end", analog=False)
def _design_omp_hybrid(channels: Complex, settings: DesignSettings) -> BeamPairs:
    def fit_hybrid(target: Complex, rows: int) -> Complex:
        return factorizations.compute_omp_hybrid(
            target, settings.paths, get_grid(target.shape[1], rows, _DICTIONARY_DENSITY)
        )

    precoder = fit_hybrid(compute_singular_beams(channels).precoders, settings.tx_rows)
    return BeamPairs(precoder, fit_hybrid(compute_receive_vectors(channels, precoder), settings.rx_rows))


@_register_wideband("sweep", "Sweep of all DFT beams", sees="pilots")
def _run_sweep(sounding: Sounding, settings: DesignSettings) -> AnyBeams:
    return sounding.confirm(searches.sweep_codebook(sounding, settings), settings)


@_register_wideband("interpolated_sweep", "Sweep, interpolated between its beams", sees="pilots")
def _run_interpolated_sweep(sounding: Sounding, settings: DesignSettings) -> AnyBeams:
    return sounding.confirm(searches.sweep_codebook(sounding, settings, interpolate=True), settings)
