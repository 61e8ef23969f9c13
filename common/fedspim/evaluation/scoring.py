"""Run schemes on trials, and score their beams on the true channels. `compare_schemes` builds on this."""

import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fedspim.config.groups import Settings
from fedspim.core.threads import enable_threads, map_in_threads
from fedspim.evaluation.scheme import Scheme
from fedspim.evaluation.trials import Trials, draw_test_trials
from fedspim.radio.arrays import AnyBeams, Complex, Real, map_beam_arrays
from fedspim.radio.baseband import compute_row_scaled_inverse
from fedspim.radio.channel import Channels
from fedspim.radio.efficiency import compute_recovery, compute_spectral_efficiency


class Scores(NamedTuple):
    """One scheme's rates in bit/s/Hz, in each trial."""

    spectral_efficiency: Real  # [SNR, trials], summed over users, index bits included
    index_bits: Real  # [SNR, trials]
    by_user: Real  # [SNR, U, trials]: each user's part of the spectral efficiency
    recovery: Real | None  # [trials], where the paths are known
    outage_fraction: float = 0.0  # Of all positions, those with no path, which no trial serves


def score_schemes(
    settings: Settings,
    schemes: Sequence[Scheme],
    snrs_db: Sequence[float] | None = None,
    blocks: Iterable[Trials] | None = None,
    redesign: bool = False,
) -> list[Scores]:
    """Return each scheme's scores on the same `blocks` of trials. `compare_schemes` describes the parameters."""
    snrs_db = snrs_db or [settings.snr_db]
    # Each link is an SNR to design the beams at, and the SNRs to score them at.
    if redesign or settings.pilot_length:
        links: list[tuple[float, Sequence[float]]] = [(snr_db, [snr_db]) for snr_db in snrs_db]
    else:
        links = [(settings.snr_db, snrs_db)]
    runners_by_link = [
        [SchemeRunner(settings.model_copy(update={"snr_db": design_snr_db}), scheme) for scheme in schemes]
        for design_snr_db, _ in links
    ]

    def score_block(block: Trials) -> list[Scores]:
        scores_by_link = []
        for (design_snr_db, scored_snrs_db), runners in zip(links, runners_by_link, strict=True):
            trials = block.with_snr(design_snr_db, settings)
            scores_by_link.append([_score_trials(runner, trials, scored_snrs_db) for runner in runners])
        return [_concatenate_snrs(parts) for parts in zip(*scores_by_link, strict=True)]

    with enable_threads(all(scheme.threaded for scheme in schemes)):
        scores_by_block = list(map_in_threads(score_block, blocks or draw_test_trials(settings)))
    return [_concatenate_trials(parts) for parts in zip(*scores_by_block, strict=True)]


class SchemeRunner:
    """Runs a scheme on trials, and gives it only the input that it declares."""

    def __init__(self, settings: Settings, scheme: Scheme) -> None:
        self.settings = settings
        self.precoding = scheme.create_precoding(
            settings, compute_row_scaled_inverse if settings.baseband_scaling == "rows" else None
        )
        self._scheme = scheme
        self._pool_beams: tuple[Complex, AnyBeams] | None = None  # A pool of channels, and the beams for all of it
        self._lock = threading.Lock()

    def design_beams(self, trials: Trials) -> AnyBeams:
        """Return the scheme's beams [n, U, …]. Those for the exact channels of a pool are designed only once."""
        if self._scheme.input_kind == "estimate":
            return self._scheme.design_beams(Channels(trials.estimates), self.settings)
        if trials.pool is None or self._scheme.input_kind == "pilots":
            return self._scheme.design_beams(trials.truth, self.settings, trials.scoring_seed)
        pool, indices = trials.pool
        with self._lock:
            if self._pool_beams is None or self._pool_beams[0] is not pool:
                self._pool_beams = (pool, self._scheme.design_beams(Channels(pool), self.settings))
            return map_beam_arrays(lambda field: field[indices], self._pool_beams[1])


def _score_trials(runner: SchemeRunner, trials: Trials, snrs_db: Sequence[float]) -> Scores:
    truth = trials.truth
    beams = runner.design_beams(trials)
    rng = np.random.default_rng(trials.scoring_seed)
    symbol_bits, index_bits = compute_spectral_efficiency(
        truth.matrices, beams, snrs_db, rng, runner.settings.patterns, runner.precoding
    )
    recovery = None
    if truth.departures is not None:
        departures = truth.departures if truth.gains is None else truth.departures[..., np.array(truth.gains) > 0]
        recovery = compute_recovery(departures, beams.precoders).mean(axis=-1)
    bits = symbol_bits + index_bits
    return Scores(bits.sum(axis=-1), index_bits.sum(axis=-1), bits.swapaxes(1, 2), recovery, trials.outage_fraction)


def _concatenate_trials(parts: Sequence[Scores]) -> Scores:
    *fields, outage_fractions = zip(*parts, strict=True)
    arrays = [None if field[0] is None else np.concatenate(field, axis=-1) for field in fields]
    return Scores._make([*arrays, outage_fractions[0]])


def _concatenate_snrs(parts: Sequence[Scores]) -> Scores:
    *rates, recoveries, outage_fractions = zip(*parts, strict=True)
    recovery = None if recoveries[0] is None else np.mean(recoveries, axis=0)
    return Scores._make([*map(np.concatenate, rates), recovery, outage_fractions[0]])
