"""Statistics over trials, with their confidence intervals."""

from collections.abc import Iterable

import numpy as np

from fedspim.radio.arrays import Real


def compute_ci_half_width(values: Real) -> Real:
    """Return 1.96 s / √n, half the width of the 95% confidence interval of the mean over the last axis."""
    half_width: Real = 1.96 * values.std(axis=-1, ddof=1) / values.shape[-1] ** 0.5
    return half_width


def compute_mean_ratio(values: Real, reference: Real) -> tuple[float, float]:
    """Return the ratio of two means over the same trials, and its 95% half-width by the delta method."""
    ratio = values.mean() / reference.mean()
    return float(ratio), float(compute_ci_half_width((values - ratio * reference).ravel()) / reference.mean())


def compute_fifth_percentile(rates: Real, outage_fraction: float) -> float:
    """Return the 5th percentile of a population of which `outage_fraction` has rate 0, and the rest `rates`."""
    if outage_fraction >= 0.05:
        return 0.0
    return float(np.quantile(rates, (0.05 - outage_fraction) / (1 - outage_fraction)))


def combine_outage_fractions(datasets: Iterable[tuple[int, float]]) -> float:
    """Return the outage fraction over all `datasets`, each a count of channels with a path and an outage fraction."""
    covered_count = 0
    outage_count = 0.0
    for count, fraction in datasets:
        covered_count += count
        outage_count += count * fraction / (1 - fraction)
    return outage_count / max(covered_count + outage_count, 1)
