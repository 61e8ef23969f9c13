"""A simulated cell, and the registry of channel models."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedspim.config.groups import Settings
from fedspim.core.batching import iter_batches
from fedspim.core.errors import FedspimError
from fedspim.core.plugins import Registry
from fedspim.radio.arrays import Complex, Indices, Real, normalize_gain
from fedspim.radio.channel import Channels
from fedspim.radio.geometry import create_arrays
from fedspim.radio.paths import Paths, Propagation

MIN_DISTANCE_M = 10.0
_NORMALIZATION_BATCH_SIZE = 64  # Normalizing all channels at once would double the memory.
DrawFunction = Callable[["Cell", Indices, np.random.Generator], Channels | Complex]


class ChannelModel(NamedTuple):
    """A registered draw function, and whether it applies path loss itself."""

    draw: DrawFunction
    own_path_loss: bool


CHANNEL_MODELS = Registry[ChannelModel]("channel model")


def register_channel_model[D: DrawFunction](name: str, *, own_path_loss: bool = False) -> Callable[[D], D]:
    """Register `draw(cell, users, rng)`, which returns channels [..., (K,) N_R, N_T] for user indices `users` [...].

    With the `path_loss` setting, the cell applies distance-based path loss unless `own_path_loss` is true.
    """

    def register(draw: D) -> D:
        CHANNEL_MODELS.add(name, ChannelModel(draw, own_path_loss))
        return draw

    return register


class Cell:
    """A base station whose angular range is split into equal sectors, one per user."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.rx_array, self.tx_array = create_arrays(settings)

    def draw(self, users: Indices, rng: np.random.Generator) -> Channels:
        """Draw channels [..., (K,) N_R, N_T] from the configured `channel_model`, for user indices `users` [...]."""
        name = self.settings.channel_model
        shape = (*users.shape, *self.settings.channel_shape)
        model = CHANNEL_MODELS[name]
        result = model.draw(self, users, rng)
        channels = result if isinstance(result, Channels) else Channels(result)
        if np.shape(channels.matrices) != shape or not np.isfinite(channels.matrices).all():
            raise FedspimError(
                f"the channel model {name!r} must give finite numbers of shape {shape}, "
                f"and gave {np.shape(channels.matrices)}"
            )
        # A plugin may reuse the array that it returned, so only a built-in model's array is scaled in place.
        matrices = np.array(channels.matrices, np.complex128, copy=name in CHANNEL_MODELS.get_plugin_digests() or None)
        if self.settings.path_loss is True and not model.own_path_loss:
            relative_distances = self.draw_distances(users, rng) / self._compute_distance_quantile(0.5)
            amplitudes = relative_distances ** (-self.settings.path_loss_exponent / 2)
            matrices *= amplitudes.reshape(*users.shape, *[1] * (len(shape) - users.ndim))
        return channels._replace(matrices=matrices)

    def channels_of(self, paths: Paths) -> Channels:
        """Compute the unit-gain channels [..., (K,) N_R, N_T] of `paths` on this cell's arrays and subcarriers."""
        matrices = Propagation(self.settings).compute_matrices(paths)
        flat = matrices.reshape(-1, *self.settings.channel_shape)
        scaled = flat.astype(np.complex128, copy=False)
        for batch in iter_batches(len(flat), _NORMALIZATION_BATCH_SIZE):
            scaled[batch] = normalize_gain(flat[batch])
        return Channels(scaled.reshape(matrices.shape))

    def sector_angles(self, users: Indices, count: int, rng: np.random.Generator) -> Real:
        """Draw angles [..., count] in radians from the y axis, uniformly within the sectors of `users` [...]."""
        low, high = np.radians(self.settings.cell_degrees)
        angles: Real = low + (high - low) * (users[..., None] + rng.random((*users.shape, count))) / self.settings.users
        return angles

    def to_azimuths(self, angles: Real) -> Real:
        """Convert sector angles φ to azimuths, in radians.

        The paper's sin φ convention takes φ as the azimuth, which gives users u and U + 1 − u the same directions.
        """
        return np.pi / 2 - angles if self.settings.angle_convention == "cos" else angles

    def draw_zeniths(self, shape: tuple[int, ...], rng: np.random.Generator) -> Real:
        """Draw zeniths in radians, uniformly within `elevation_degrees`. If both arrays have one row, all are π/2."""
        if self.tx_array.rows == self.rx_array.rows == 1:
            return np.full(shape, np.pi / 2)
        return np.pi / 2 - np.radians(rng.uniform(*self.settings.elevation_degrees, shape))

    def draw_distances(self, users: Indices, rng: np.random.Generator) -> Real:
        """Draw distances [...] in meters from the base station, uniformly over the cell's area."""
        return self._compute_distance_quantile(rng.random(users.shape))

    def _compute_distance_quantile(self, area_fraction: float | Real) -> Real:
        squared_range = self.settings.cell_radius_m**2 - MIN_DISTANCE_M**2
        return np.asarray(np.sqrt(MIN_DISTANCE_M**2 + area_fraction * squared_range))
