"""Error counts, error rates and their confidence intervals."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fedspim.radio.arrays import Real

_Z_SCORE_95 = 1.96


class ErrorCounts(NamedTuple):
    """Counts per trial [trials], summed over the users. An index error also counts as a symbol error."""

    bits: Real
    bit_errors: Real
    symbols: Real
    symbol_errors: Real
    indices: Real  # One per channel use of K symbols. A user with one active beam sends none.
    index_errors: Real
    information: Real  # Mutual information in bits, summed over the symbols

    @staticmethod
    def concatenate(batches: Iterable[ErrorCounts]) -> ErrorCounts:
        """Join `batches` along the trial axis."""
        return ErrorCounts._make(map(np.concatenate, zip(*batches, strict=True)))


class ErrorRates(NamedTuple):
    """Error rates over all trials and users, with their 95% confidence intervals as (low, high)."""

    bit: float  # Includes the index bits.
    symbol: float  # An index error also counts as a symbol error.
    index: float  # type: ignore[assignment]  # Among the users with more than one active beam
    bit_interval: tuple[float, float]
    symbol_interval: tuple[float, float]
    index_interval: tuple[float, float]
    mutual_information: float  # Bits per symbol, averaged over the users
    bits_per_use: float  # Bits sent per symbol, averaged over the users
    symbols: int  # Total over all users

    @staticmethod
    def from_counts(counts: ErrorCounts) -> ErrorRates:
        """Reduce per-trial `counts` to rates."""
        pairs = (
            (counts.bit_errors, counts.bits),
            (counts.symbol_errors, counts.symbols),
            (counts.index_errors, counts.indices),
        )
        rates = [float(errors.sum()) / max(float(sent.sum()), 1) for errors, sent in pairs]
        intervals = [compute_wilson_interval(errors, sent) for errors, sent in pairs]
        symbol_count = counts.symbols.sum()
        bits_per_symbol = [float(bits.sum() / symbol_count) for bits in (counts.information, counts.bits)]
        return ErrorRates._make([*rates, *intervals, *bits_per_symbol, int(symbol_count)])


def compute_wilson_interval(errors: Real, sent: Real) -> tuple[float, float]:
    """Compute Wilson's 95% interval for Σ errors / Σ sent, from counts [trials].

    Errors cluster in the trials with poor channels, so the effective sample size is derived from the variance
    between trials.
    """
    if not (total := float(sent.sum())):
        return 0.0, 0.0
    rate = float(errors.sum()) / total
    sample_size = total
    if len(sent) > 1 and (variance := float((errors - rate * sent).var(ddof=1)) * len(sent) / total**2):
        sample_size = min(total, rate * (1 - rate) / variance)
    correction = _Z_SCORE_95**2 / sample_size
    center = rate + correction / 2
    half_width = (correction * (rate * (1 - rate) + correction / 4)) ** 0.5
    low = (center - half_width) / (1 + correction) if rate else 0.0
    return low, (center + half_width) / (1 + correction)
