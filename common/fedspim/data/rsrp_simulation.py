"""Simulate users who drive past the base station, which is at the origin and faces along x. Lengths are in metres."""

from typing import NamedTuple

import numpy as np

from fedspim.config.groups import Settings
from fedspim.core.seeds import Stream, create_rng
from fedspim.data.rsrp_channels import measure_rsrp
from fedspim.data.rsrp_splits import split_sequences
from fedspim.data.rsrp_table import RsrpTable
from fedspim.radio.arrays import Complex, Real
from fedspim.radio.path_loss import to_link_scale
from fedspim.radio.paths import Paths, Propagation

_SPEED_OF_LIGHT = 299_792_458.0
_BASE_STATION = np.array([0.0, 0.0, 6.0])
_USER_HEIGHT = 1.5
# With these streets and speeds, the line of sight typically crosses 0.3 to 3 of 64 beams a slot.
_STREET_DISTANCES = np.array([12.0, 18.0, 26.0])
_MAX_STREET_SLOPE = 0.2  # dx/dy
_HALF_LENGTH_RATIO = 1.3  # Of a street's distance. It gives a field of view of about ±52°.
_LANE_OFFSET = 1.5
_SPEED_RANGE = (0.6, 1.6)  # Metres a slot: 22 to 58 km/h with slots of 100 ms.
_MAX_SPEED_CHANGE = 0.3  # Over a pass, relative to its mean speed.
_SCATTERER_COUNT = 6
_SCATTERER_BOUNDS = ((6.0, -30.0, 1.0), (36.0, 30.0, 8.0))
_REFLECTION_LOSS_RANGE_DB = (4.0, 10.0)
_BLOCKAGE_PROBABILITY = 0.4  # Of one blockage in a pass.
_BLOCKAGE_SLOT_RANGE = (3, 10)
_BLOCKAGE_LOSS_RANGE_DB = (10.0, 25.0)
_MIN_PASS_COUNT = 5  # Passes are shortened to give a small table this many.


class _Site(NamedTuple):
    street_slopes: Real  # [streets]
    scatterers: Real  # [S, 3]
    reflection_losses_db: Real  # [S]


class _Pass(NamedTuple):
    positions: Real  # [slots, 3]
    blockage_db: Real  # [slots]: the loss of the line of sight.


def simulate_table(settings: Settings, user: int) -> RsrpTable:
    """Simulate `channels_per_user` sweeps of client `user`, or one fewer, with a sequence for each pass."""
    site = _draw_site(create_rng(settings.seed, Stream.SITE))
    rng = create_rng(settings.seed, Stream.USER_CHANNELS, user)
    max_slots = max(2, settings.channels_per_user // _MIN_PASS_COUNT)
    remaining_slots = settings.channels_per_user
    passes: list[_Pass] = []
    while remaining_slots > 1 or not passes:
        passes.append(_draw_pass(site, min(max_slots, remaining_slots), rng))
        remaining_slots -= len(passes[-1].positions)
    channels = _compute_channels(site, _Pass(*map(np.concatenate, zip(*passes, strict=True))), settings)
    rsrp_db = measure_rsrp(to_link_scale(channels, bool(settings.path_loss)), settings, rng)
    ends = np.cumsum([len(positions) for positions, _ in passes])
    return RsrpTable(*split_sequences(np.split(rsrp_db, ends[:-1]), settings.validation_fraction))


def _draw_site(rng: np.random.Generator) -> _Site:
    return _Site(
        rng.uniform(-_MAX_STREET_SLOPE, _MAX_STREET_SLOPE, len(_STREET_DISTANCES)),
        rng.uniform(*_SCATTERER_BOUNDS, (_SCATTERER_COUNT, 3)),
        rng.uniform(*_REFLECTION_LOSS_RANGE_DB, _SCATTERER_COUNT),
    )


def _draw_pass(site: _Site, max_slots: int, rng: np.random.Generator) -> _Pass:
    """Draw a pass along one street at a constant acceleration, or a random part of it with `max_slots` slots."""
    street = rng.integers(len(_STREET_DISTANCES))
    direction = rng.choice((-1, 1))
    half_length = _HALF_LENGTH_RATIO * _STREET_DISTANCES[street]
    slot_count = round(2 * half_length / rng.uniform(*_SPEED_RANGE))
    times = np.linspace(-1, 1, slot_count) + rng.uniform(-1, 1) / slot_count
    y = direction * half_length * (times + rng.uniform(-_MAX_SPEED_CHANGE, _MAX_SPEED_CHANGE) * (times**2 - 1) / 2)
    x = _STREET_DISTANCES[street] + direction * _LANE_OFFSET + site.street_slopes[street] * y
    blockage_db = np.zeros(slot_count)
    if rng.random() < _BLOCKAGE_PROBABILITY:
        start = rng.integers(slot_count)
        blockage_db[start : start + rng.integers(*_BLOCKAGE_SLOT_RANGE)] = rng.uniform(*_BLOCKAGE_LOSS_RANGE_DB)
    start = rng.integers(max(0, slot_count - max_slots) + 1)
    slots = slice(start, start + max_slots)
    return _Pass(np.stack([x, y, np.full(slot_count, _USER_HEIGHT)], axis=1)[slots], blockage_db[slots])


def _compute_channels(site: _Site, route: _Pass, settings: Settings) -> Complex:
    """Compute H [slots, (K,) N_R, N_T] from the line of sight, which is path 0, and one reflection a scatterer."""
    last_points = np.vstack([_BASE_STATION, site.scatterers])  # Where each path's last segment starts.
    arrivals = last_points - route.positions[:, None]
    departures = np.broadcast_to(last_points - _BASE_STATION, arrivals.shape).copy()
    lengths = np.linalg.norm(departures, axis=-1) + np.linalg.norm(arrivals, axis=-1)
    departures[:, 0] = -arrivals[:, 0]
    losses_db = 10 * settings.path_loss_exponent * np.log10(lengths)
    losses_db[:, 0] += route.blockage_db
    losses_db[:, 1:] += site.reflection_losses_db
    delays = lengths / _SPEED_OF_LIGHT
    gains = 10 ** (-losses_db / 20) * np.exp(-2j * np.pi * settings.carrier * delays)
    paths = Paths(gains, _compute_angles(departures, settings.tx_bearing_deg), _compute_angles(arrivals), delays)
    return Propagation(settings).compute_matrices(paths)


def _compute_angles(vectors: Real, rotation_deg: float = 0.0) -> Real:
    """Compute the azimuths, increased by `rotation_deg`, and the zeniths of `vectors`: [..., 3] → [2, ...]."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.stack([np.arctan2(y, x) + np.radians(rotation_deg), np.arctan2(np.hypot(x, y), z)])
