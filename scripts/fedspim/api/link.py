"""Validate a caller's channels and beams, and group them for a downlink."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedspim.api.channels import as_channels, validate_snr
from fedspim.core.batching import iter_batches
from fedspim.core.errors import FedspimError
from fedspim.radio.arrays import Beams, Complex, compute_gains_db, map_beam_arrays
from fedspim.radio.downlink import Precoding
from fedspim.radio.path_loss import compute_median_gain_db, to_link_scale
from fedspim.workflows.design.scheme_runner import resolve_design_settings

_LINK_SETTINGS = ("path_loss", "pilot_length", "subcarriers")
_BATCH_ENTRIES = 2**21


class Link(NamedTuple):
    """Channels and beams in groups of U users that are served together."""

    channels: Complex  # [groups, U, (K,) N_R, N_T], at the caller's scale
    beams: Beams  # [groups, U, ...]
    precoding: Precoding
    leading_shape: tuple[int, ...]  # The batch axes of the caller's beams
    normalize: bool
    path_loss: bool
    median_db: float

    def iter_scaled_batches(self) -> Iterator[tuple[Complex, Beams]]:
        """Yield channels at the link's scale with their beams, in batches of groups that bound the memory of copies."""
        for batch in iter_batches(len(self.channels), _BATCH_ENTRIES // self.channels[0].size):
            channels = self.channels[batch]
            if self.normalize:
                flat = channels.reshape(-1, *channels.shape[2:])
                channels = to_link_scale(flat, self.path_loss, self.median_db).reshape(channels.shape)
            yield channels, map_beam_arrays(itemgetter(batch), self.beams)


def prepare_link(
    channels: ArrayLike, beams: Beams, snr_db: float, together: bool, normalize: bool, settings: dict[str, Any]
) -> Link:
    """Validate the arguments, and group the users. Channels with one more axis than the precoders are wideband."""
    validate_snr(snr_db)
    if invalid_keys := settings.keys() - _LINK_SETTINGS:
        valid_keys = ", ".join(_LINK_SETTINGS)
        raise FedspimError(f"{min(invalid_keys)} has no effect on existing beams: the valid settings are {valid_keys}")
    matrices = as_channels(channels)
    beams = _as_beams(beams)
    resolved = resolve_design_settings(settings)
    leading_shape = _validate_shapes(matrices, beams, resolved.subcarriers if "subcarriers" in settings else None)
    if not ((beams.probabilities >= 0).all() and np.allclose(beams.probabilities.sum(axis=-1), 1)):
        raise FedspimError("each channel's probabilities must add up to 1")
    if together and not (leading_shape and leading_shape[-1] <= matrices.shape[-1]):
        raise FedspimError(f"users served together need channels [..., U, N_R, N_T] with U ≤ N_T, not {matrices.shape}")

    users = leading_shape[-1] if together else 1
    flat = matrices.reshape(-1, *matrices.shape[len(leading_shape) :])
    return Link(
        channels=flat.reshape(-1, users, *flat.shape[1:]),
        beams=map_beam_arrays(lambda field: field.reshape(-1, users, *field.shape[len(leading_shape) :]), beams),
        precoding=Precoding(resolved.pilot_length),
        leading_shape=leading_shape,
        normalize=normalize,
        path_loss=resolved.path_loss is True,
        median_db=compute_median_gain_db(
            compute_gains_db(flat)
        ),  # Computed even without path loss, because it rejects NaN.
    )


def _validate_shapes(channels: Complex, beams: Beams, subcarriers: int | None) -> tuple[int, ...]:
    """Return the batch axes that `channels` and `beams` share. `subcarriers` is None unless the caller set it."""
    is_wideband = channels.ndim == beams.precoders.ndim + 1
    leading_shape: tuple[int, ...] = channels.shape[: -3 if is_wideband else -2]
    rx_antennas, tx_antennas = channels.shape[-2:]
    paths = beams.precoders.shape[-1]
    expected = [(*leading_shape, *shape) for shape in [(tx_antennas, paths), (rx_antennas, paths), (paths,)]]
    actual = [field.shape for field in beams]
    fits_band = subcarriers in (None, channels.shape[-3] if is_wideband else 1)
    if actual != expected or not fits_band:
        band = "" if fits_band else f" with subcarriers = {subcarriers}"
        raise FedspimError(f"beams of shapes {actual} do not fit channels {channels.shape}{band}")
    return leading_shape


def _as_beams(beams: Any) -> Beams:
    """Also accept a plain tuple. Without probabilities, its beams are equally likely."""
    fields = [np.asarray(field) for field in beams] if isinstance(beams, tuple) else []
    if len(fields) not in (2, 3) or fields[0].ndim < 2 or not all(np.isfinite(field).all() for field in fields):
        raise FedspimError(
            "beams must be finite precoders [..., N_T, M], combiners [..., N_R, M] and probabilities [..., M]"
        )
    if len(fields) == 2:
        *leading_shape, _, paths = fields[0].shape
        fields.append(np.full((*leading_shape, paths), 1 / paths))
    return Beams._make(fields)
