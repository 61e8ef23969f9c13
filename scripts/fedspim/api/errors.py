"""Bit, symbol and index error rates of beams, by Monte Carlo simulation."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedspim.api.link import prepare_link
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_BITS_PER_USE
from fedspim.radio.arrays import Beams
from fedspim.radio.error_counts import ErrorCounts, ErrorRates
from fedspim.radio.transmission import Modulation, send_bits
from fedspim.workflows.design.scheme_runner import resolve_design_settings

# Symbols in one pass over the cell: the target for all users together, and the limits for each.
_SYMBOLS_PER_PASS = 2**18
_MIN_SYMBOLS_PER_USER = 128
_MAX_SYMBOLS_PER_USER = 2**15


def error_rates(
    cell: ArrayLike,
    beams: Beams,
    snr_db: float = 20,
    qam: int = 4,
    *,
    bits_per_use: int | None = None,
    errors: int = 2000,
    symbols: int = 4_000_000,
    seed: int = 0,
    normalize: bool = True,
    **settings: Any,
) -> ErrorRates:
    """Send bits to the users of `cell` [trials, U, (K,) N_R, N_T] until `errors` bit errors or `symbols` symbols.

    Each user sends `qam`-QAM and any beam index. With `bits_per_use`, the index and the QAM carry that many bits.
    """
    if qam not in [2**bits for bits in range(1, MAX_BITS_PER_USE + 1)]:
        raise FedspimError(f"qam must be a power of two from 2 to {2**MAX_BITS_PER_USE:,}, not {qam!r}")
    if bits_per_use not in (None, *range(1, MAX_BITS_PER_USE + 1)):
        raise FedspimError(f"bits_per_use must be an integer from 1 to {MAX_BITS_PER_USE}, not {bits_per_use!r}")
    modulation = Modulation(int(bits_per_use), True) if bits_per_use else Modulation(int(qam).bit_length() - 1)
    link = prepare_link(cell, beams, snr_db, together=True, normalize=normalize, settings=settings)
    rng = np.random.default_rng(resolve_design_settings({"seed": seed}).seed)
    if len(link.leading_shape) > 2:
        raise FedspimError(
            f"cell must be [trials, U, (K,) N_R, N_T], but the beams have batch axes {link.leading_shape}: on a band, "
            "design them with subcarriers=K"
        )
    symbols_per_user = min(symbols, _SYMBOLS_PER_PASS) // np.prod(link.leading_shape)
    symbol_count = int(np.clip(symbols_per_user, _MIN_SYMBOLS_PER_USER, _MAX_SYMBOLS_PER_USER))

    def simulate_pass() -> ErrorCounts:
        return ErrorCounts.concatenate(
            send_bits(*batch, snr_db, modulation, link.precoding, symbol_count, rng)
            for batch in link.iter_scaled_batches()
        )

    counts = simulate_pass()
    while counts.bit_errors.sum() < errors and counts.symbols.sum() < symbols:
        counts = ErrorCounts._make(map(np.add, counts, simulate_pass(), strict=True))
    return ErrorRates.from_counts(counts)
