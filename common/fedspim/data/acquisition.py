"""Acquire a client's training channels from pilots or from a file of estimates, and count the pilot overhead."""

from collections.abc import Iterable

import numpy as np

from fedspim.config.groups import Settings
from fedspim.core.seeds import Stream, create_rng
from fedspim.data.channel_set import ChannelSet
from fedspim.data.denoising import denoise_channels
from fedspim.radio.arrays import Complex, compute_gains_db, normalize_gain
from fedspim.radio.channel import draw_estimates
from fedspim.radio.path_loss import apply_gain_db


def is_measured_by_pilots(settings: Settings) -> bool:
    """Return whether each training channel is estimated from one sweep of N_T pilots."""
    return settings.train_on == "estimates" and settings.pilot_length > 0


def acquire_channels(
    settings: Settings, channels: ChannelSet, user: int, count: int | None = None, fit_paths: bool = False
) -> Complex:
    """Return a user's channels [n, (K,) N_R, N_T] at the link's scale, with the held-out channels last.

    A file of estimates is denoised. Exact channels are estimated from the run's pilots, if it has any, and denoised.
    With `count`, only the first `count` channels are acquired.
    `denoise_channels` describes `fit_paths`.
    """
    subsets = (channels.select_training(settings), channels.select_held_out(settings))
    matrices = np.concatenate([subset.get_estimates() for subset in subsets])[:count]
    if settings.train_on == "estimates" and (channels.noisy or channels.truth is not None):
        denoised = denoise_channels(matrices, settings, None, fit_paths)
        # With a truth file, `matrices` already has the true gains, which the removed noise must not lower.
        return denoised if channels.noisy else apply_gain_db(normalize_gain(denoised), compute_gains_db(matrices))
    if not is_measured_by_pilots(settings):
        return matrices
    estimates = draw_estimates(matrices, settings, create_rng(settings.seed, Stream.ACQUISITION, user))
    return denoise_channels(estimates, settings, settings.pilot_noise, fit_paths)


def count_acquisition_pilots(settings: Settings, training_counts: Iterable[int]) -> int | None:
    """Return L N_T max(`training_counts`) symbols, since one broadcast sweep gives every user one training channel.

    Return None if the run models no such pilots.
    """
    if not is_measured_by_pilots(settings):
        return None
    return settings.pilot_length * settings.tx_antennas * max(training_counts)
