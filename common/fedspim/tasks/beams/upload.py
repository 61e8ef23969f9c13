"""The central upload of channels, as matrices or as their strongest paths."""

import numpy as np

from fedspim.config.groups import Settings
from fedspim.data.acquisition import acquire_channels
from fedspim.data.channel_set import simulate_channels
from fedspim.data.path_compression import build_channels_from_paths, find_strongest_paths
from fedspim.data.splits import ClientDatasets
from fedspim.radio.arrays import Complex, compute_gains_db, normalize_gain
from fedspim.radio.path_loss import apply_gain_db
from fedspim.tasks.base import Uplink


def count_pool_channels(settings: Settings, client_datasets: ClientDatasets | None) -> tuple[list[int], list[int]]:
    """Return each user's number of channels, and its number of training channels."""
    if client_datasets:
        training_counts = [channels.select_training(settings).count for channels in client_datasets]
        return [channels.count for channels in client_datasets], training_counts
    count = settings.channels_per_user
    return [count] * settings.users, [settings.count_training_positions(count)] * settings.users


def upload_channels(
    settings: Settings,
    uplink: Uplink,
    count: int,
    client_datasets: ClientDatasets | None = None,
    fit_paths: bool = False,
) -> Complex:
    """Return the first `count` channels [count, (K,) N_R, N_T] of the pool, which takes one from each user in turn.

    Held-out channels come last. They are not sent or metered, since users can compute the validation loss themselves.
    """
    channel_counts, training_counts = count_pool_channels(settings, client_datasets)
    owners = np.repeat(np.arange(settings.users), channel_counts)
    ranks = np.concatenate([np.arange(channel_count) for channel_count in channel_counts])
    is_held_out = ranks >= np.array(training_counts)[owners]
    owners = owners[np.lexsort((ranks, is_held_out))[:count]]
    pool = np.empty((count, *settings.channel_shape), dtype=np.complex64)
    for user in np.unique(owners).tolist():
        channels = client_datasets[user] if client_datasets else simulate_channels(settings, user)
        acquired = acquire_channels(settings, channels, user, int(np.sum(owners == user)), fit_paths)
        training_rows = slice(training_counts[user])
        acquired[training_rows] = _send_channels(acquired[training_rows], user, settings, uplink)
        pool[owners == user] = acquired
    return pool


def _send_channels(channels: Complex, user: int, settings: Settings, uplink: Uplink) -> Complex:
    """Return `channels` as the base station receives them."""
    if settings.path_loss is not True or settings.payload_bits == 32:
        return _send_matrices(channels, user, settings, uplink)
    # Rounding would leave nothing of the weak channels, so their gains are sent apart.
    channel_gains_db = compute_gains_db(channels).astype(np.float32)
    uplink.record_payload("uplink", user, channel_gains_db.tobytes(), len(channel_gains_db))
    return apply_gain_db(_send_matrices(normalize_gain(channels), user, settings, uplink), channel_gains_db)


def _send_matrices(channels: Complex, user: int, settings: Settings, uplink: Uplink) -> Complex:
    if not settings.uploaded_paths:
        return _send_values(channels, user, uplink)
    bins, gains = find_strongest_paths(channels, settings.uploaded_paths, settings)
    uplink.record_payload("uplink", user, bins.astype(np.min_scalar_type(bins.max())).tobytes(), bins.size)
    return build_channels_from_paths(bins, _send_values(gains, user, uplink), settings)


def _send_values(values: Complex, user: int, uplink: Uplink) -> Complex:
    payload = uplink.codec.encode(values.astype(np.complex64).view(np.float32).ravel())
    uplink.record_payload("uplink", user, payload)
    return uplink.codec.decode(payload).view(np.complex64).reshape(values.shape)
