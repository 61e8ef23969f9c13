"""A scheme to compare with: the best beam of a DFT codebook, with a regularized inverse as its F_BB.

fedspim run --plugin scripts/examples/own_scheme.py
"""

import numpy as np
from numpy.typing import NDArray

from fedspim import api

Complex = NDArray[np.complexfloating]


def compute_regularized_inverse(effective: Complex, overlap: Complex, settings: api.DesignSettings) -> Complex:
    """Return F_BB = H_effᴴ (H_eff H_effᴴ + σ² I)⁻¹ for `effective` [..., U, U]. fedspim normalizes its power."""
    loading = 10 ** (-settings.snr_db / 10) * np.eye(effective.shape[-1])
    return np.linalg.solve(effective @ effective.mT.conj() + loading, effective).mT.conj()


@api.register_scheme("codebook", "Best beam of a DFT codebook", receive_chains=1, baseband=compute_regularized_inverse)
def select_codebook_beam(channels: Complex, settings: api.DesignSettings) -> tuple[Complex, Complex]:
    """Return one precoder [n, N_T, 1] and one combiner [n, N_R, 1] for `channels` [n, N_R, N_T]."""
    antenna_count = channels.shape[-1]
    best_bins = (np.abs(np.fft.fft(channels)) ** 2).sum(axis=1).argmax(axis=1)
    precoders = api.steering_vectors(2 * best_bins[:, None] / antenna_count, antenna_count)
    return precoders, api.phases_of(channels @ precoders)
