"""The rates that designed beams achieve on the channels that they were designed for."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedspim.config.groups import DesignSettings
from fedspim.evaluation.statistics import compute_fifth_percentile
from fedspim.radio.arrays import Beams, Complex, Real, map_beam_arrays
from fedspim.radio.downlink import Precoding
from fedspim.radio.efficiency import compute_spectral_efficiency

PATTERN_BUDGET = 32  # Beam patterns evaluated for each group of users
_SAMPLE_SIZE = 4096  # A larger file is scored on a random sample of about this many channels.


class RateSummary(NamedTuple):
    """Per-user rates in bit/s/Hz."""

    mean: float
    fifth_percentile: float  # All-zero channels count as outage.
    sample_size: int | None  # None if all channels were scored


class RateAccumulator:
    """Accumulates per-user rates over the blocks of a file of `channel_count` channels."""

    def __init__(self, settings: DesignSettings, channel_count: int) -> None:
        self._snr_db = settings.snr_db
        self._channel_count = channel_count
        self._rng = np.random.default_rng(0)
        self._rates: list[Real] = [np.empty(0)]
        self.outage_count = 0

    def add(self, channels: Complex, beams: Beams, precoding: Precoding, is_blocked: NDArray[np.bool_]) -> None:
        """Score a sample of `channels` [groups, U, (K,) N_R, N_T]. Those with `is_blocked` [groups, U] are outage."""
        self.outage_count += int(is_blocked.sum())
        is_sampled = self._rng.random(len(channels)) < _SAMPLE_SIZE / self._channel_count
        if is_sampled.any():
            sampled_beams = map_beam_arrays(lambda field: field[is_sampled], beams)
            symbol_bits, index_bits = compute_spectral_efficiency(
                channels[is_sampled], sampled_beams, [self._snr_db], self._rng, PATTERN_BUDGET, precoding
            )
            self._rates.append((symbol_bits + index_bits)[0][~is_blocked[is_sampled]])

    def summarize(self) -> RateSummary | None:
        """Return the statistics of the rates, or None if no channel was scored."""
        rates = np.concatenate(self._rates)
        if not len(rates):
            return None
        fifth_percentile = compute_fifth_percentile(rates, self.outage_count / self._channel_count)
        sample_size = len(rates) if self._channel_count > _SAMPLE_SIZE else None
        return RateSummary(float(rates.mean()), fifth_percentile, sample_size)
