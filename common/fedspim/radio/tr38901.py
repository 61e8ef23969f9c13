"""The CDL-A to CDL-E and UMi models of 3GPP TR 38.901: downlink, with isotropic, vertically polarized elements.

Sionna draws the rays, and `Cell.channels_of` computes the matrices, because Sionna would store every ray for every
antenna pair. Neither Sionna nor torch is imported before the first draw.
"""

import importlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from fedspim.config.groups import Settings
from fedspim.core.batching import iter_batches
from fedspim.core.errors import FedspimError
from fedspim.radio.arrays import Complex, Indices, Real
from fedspim.radio.cell import Cell, register_channel_model
from fedspim.radio.channel import Channels
from fedspim.radio.paths import Paths

BATCH_SIZE = 250  # Users per draw. Bounds the memory, at about 400 rays per user.
STATION_HEIGHT_M = 10.0  # Table 7.2-1
USER_HEIGHT_M = 1.5
# Table 7.5-5: the delays of the 20 rays within the two strongest clusters, in units of the cluster's delay spread.
RAY_DELAYS = np.repeat([0, 1.28, 2.56, 1.28, 0], [8, 4, 4, 2, 2])
MEDIAN_SAMPLE_SHAPE = (10, 10_000)  # Ten batches, to save memory. One batch misses the median by 0.5 dB.
MIN_CARRIER_HZ = 0.5e9  # Clause 1 gives this range for all of the report's models.
MAX_CARRIER_HZ = 100e9

_CDL_NAMES = {f"cdl_{letter.lower()}": letter for letter in "ABCDE"}
_CPU_OPTIONS = {"precision": "double", "device": "cpu"}
_SIONNA_LOCK = threading.Lock()
_MEDIAN_AMPLITUDE_CACHE: dict[tuple[float, float], float] = {}


def require_valid_carrier(settings: Settings) -> None:
    """Raise if `settings` select one of these models at a carrier for which it is not defined."""
    if settings.channel_model in ("umi", *_CDL_NAMES) and not MIN_CARRIER_HZ <= settings.carrier <= MAX_CARRIER_HZ:
        raise FedspimError(
            f"carrier_hz = {settings.carrier:g} is outside the {MIN_CARRIER_HZ / 1e9:g} to {MAX_CARRIER_HZ / 1e9:g} "
            f"GHz for which TR 38.901 defines channel_model = {settings.channel_model}"
        )


def draw_cdl(letter: str, cell: Cell, users: Indices, rng: np.random.Generator) -> Channels:
    """Draw the clusters of CDL-`letter`, rotated so that their mean departure azimuth lies in the user's sector."""

    def draw_batch(batch: Indices) -> Complex:
        with _seed_sionna(rng) as sionna:
            delay_spread = cell.settings.delay_spread_ns * 1e-9
            antenna = _create_antenna(sionna, cell)
            model = sionna.CDL(
                letter, delay_spread, cell.settings.carrier, antenna, antenna, "downlink", **_CPU_OPTIONS
            )
            # CDL has no public interface to its rays, which is why Sionna's version is pinned.
            rays = model._create_rays(len(batch))
            topology = model._create_topology(len(batch), model._get_velocity(1))
            paths = _to_paths(rays, _get_los_angles(topology), _to_numpy(model._get_k_factor(len(batch))), 0.0, rng)
        resultant = np.sum(abs(paths.gains) ** 2 * np.exp(1j * paths.departures[0]), axis=-1, keepdims=True)
        paths.departures[0] += cell.to_azimuths(cell.sector_angles(batch, 1, rng)) - np.angle(resultant)
        return cell.channels_of(paths).matrices

    return _draw_in_batches(draw_batch, cell, users)


for _name, _letter in _CDL_NAMES.items():
    register_channel_model(_name)(partial(draw_cdl, _letter))


@register_channel_model("umi", own_path_loss=True)
def draw_umi(cell: Cell, users: Indices, rng: np.random.Generator) -> Channels:
    """Draw outdoor users of an urban microcell in their sectors, with independent line of sight and shadowing."""

    def draw_batch(batch: Indices) -> Complex:
        with _seed_sionna(rng) as sionna:
            scenario, large_scale = _drop_users(sionna, cell, batch, rng)
            ray_generator = sionna.RaysGenerator(scenario)
            ray_generator.topology_updated_callback()
            rays = ray_generator(large_scale)
        k_factor = _to_numpy(large_scale.k_factor) * _to_numpy(scenario.los)
        ray_delays = np.zeros(_to_numpy(rays.aod).shape)
        np.put_along_axis(ray_delays, _to_numpy(rays.strongest_cluster_indices)[..., None], RAY_DELAYS, axis=1)
        ray_delays *= _to_numpy(scenario.get_param("cDS"))[:, None, None] * 1e-9
        paths = _to_paths(rays, np.radians(_get_los_angles(scenario)), k_factor, ray_delays, rng)
        matrices = cell.channels_of(paths).matrices
        if cell.settings.path_loss is True:
            amplitudes = _compute_amplitudes(large_scale) / _get_median_amplitude(cell)
            matrices *= amplitudes.reshape(-1, *[1] * (matrices.ndim - 1))
        return matrices

    return _draw_in_batches(draw_batch, cell, users)


def _get_los_angles(topology: Any) -> Real:
    """Return the azimuth and zenith of the line of sight's departure, then of its arrival: [4, n]."""
    angles = topology.los_aod, topology.los_zod, topology.los_aoa, topology.los_zoa
    return np.array([_to_numpy(angle) for angle in angles])


def _to_paths(rays: Any, los_angles: Real, k_factor: Real, ray_delays: Real | float, rng: np.random.Generator) -> Paths:
    """Apply equations 7.5-28 to 7.5-30 to get [n, L] paths, line of sight first, for randomly oriented users.

    The line of sight has `k_factor` [n] times the clusters' power. `ray_delays` [n, clusters, rays] is added to each
    cluster's delay.
    """
    ray_angles = np.array([_to_numpy(angle) for angle in (rays.aod, rays.zod, rays.aoa, rays.zoa)])
    _, count, _, rays_per_cluster = ray_angles.shape
    angles = np.concatenate([los_angles[..., None], ray_angles.reshape(4, count, -1)], axis=-1)
    angles[2] += rng.uniform(0, 2 * np.pi, (count, 1))
    powers = np.column_stack([k_factor, np.repeat(_to_numpy(rays.powers) / rays_per_cluster, rays_per_cluster, axis=1)])
    gains = np.sqrt(powers / (1 + k_factor[:, None])) * np.exp(2j * np.pi * rng.random(powers.shape))
    delays = np.broadcast_to(_to_numpy(rays.delays)[..., None] + ray_delays, ray_angles.shape[1:]).reshape(count, -1)
    return Paths(gains, angles[:2], angles[2:], np.column_stack([delays.min(axis=1), delays]))


def _drop_users(sionna: Any, cell: Cell, users: Indices, rng: np.random.Generator) -> tuple[Any, Any]:
    """Return Sionna's scenario and large-scale parameters. Each user is a separate drop, so none are correlated."""
    import torch

    azimuths = cell.to_azimuths(cell.sector_angles(users, 1, rng))
    radii = cell.draw_distances(users, rng)[:, None]
    positions = np.dstack([radii * np.cos(azimuths), radii * np.sin(azimuths), np.full_like(radii, USER_HEIGHT_M)])
    zeros = torch.zeros(positions.shape)
    antenna = _create_antenna(sionna, cell)
    scenario = sionna.UMiScenario(cell.settings.carrier, "low", antenna, antenna, "downlink", **_CPU_OPTIONS)
    scenario.set_topology(
        ut_loc=torch.from_numpy(positions),
        bs_loc=zeros + torch.tensor([0, 0, STATION_HEIGHT_M]),
        ut_orientations=zeros,
        bs_orientations=zeros,
        ut_velocities=zeros,
        in_state=torch.zeros(radii.shape, dtype=torch.bool),
    )
    parameter_generator = sionna.LSPGenerator(scenario)
    parameter_generator.topology_updated_callback()
    return scenario, parameter_generator()


def _compute_amplitudes(large_scale: Any) -> Real:
    """Compute each user's amplitude gain from its path loss and shadow fading."""
    amplitudes: Real = 10 ** (-_to_numpy(large_scale.pathloss) / 20) * np.sqrt(_to_numpy(large_scale.sf))
    return amplitudes


def _get_median_amplitude(cell: Cell) -> float:
    """Return the cell's median amplitude gain. The sample has a fixed seed, so every process gets the same value."""
    key = cell.settings.carrier, cell.settings.cell_radius_m
    if key not in _MEDIAN_AMPLITUDE_CACHE:
        rng = np.random.default_rng(0)
        batches = np.zeros(MEDIAN_SAMPLE_SHAPE, int)  # The loss does not depend on the azimuth, so sector 0 suffices.
        with _seed_sionna(rng) as sionna:
            sample = [_compute_amplitudes(_drop_users(sionna, cell, users, rng)[1]) for users in batches]
        _MEDIAN_AMPLITUDE_CACHE[key] = float(np.median(sample))
    return _MEDIAN_AMPLITUDE_CACHE[key]


def _draw_in_batches(draw_batch: Callable[[Indices], Complex], cell: Cell, users: Indices) -> Channels:
    require_valid_carrier(cell.settings)
    flat_users = users.ravel()
    shape = cell.settings.channel_shape
    matrices = np.empty((users.size, *shape), dtype=np.complex128)
    for batch in iter_batches(users.size, BATCH_SIZE):
        matrices[batch] = draw_batch(flat_users[batch])
    return Channels(matrices.reshape(*users.shape, *shape))


def _create_antenna(sionna: Any, cell: Cell) -> Any:
    """Create a placeholder array: Sionna's models require one, although their rays do not depend on it."""
    return sionna.Antenna("single", "V", "omni", cell.settings.carrier, **_CPU_OPTIONS)


def _to_numpy(tensor: Any) -> Any:
    """Convert Sionna's [n, 1 base station, 1 user, ...] to [n, ...]."""
    return tensor.numpy()[:, 0, 0]


@contextmanager
def _seed_sionna(rng: np.random.Generator) -> Iterator[Any]:
    """Yield Sionna's TR 38.901 package, seeded from `rng`, and restore its generator's state on exit."""
    import torch

    with _SIONNA_LOCK:
        phy = _import_sionna()
        # Sionna's `config.seed` would reseed torch's global generator as well.
        sionna_rng = phy.config.torch_rng("cpu")
        state = sionna_rng.get_state()
        thread_count = torch.get_num_threads()
        sionna_rng.manual_seed(int(rng.integers(2**63)))
        torch.set_num_threads(1)  # A forked child would deadlock on its parent's thread pool.
        try:
            yield phy.channel.tr38901
        finally:
            sionna_rng.set_state(state)
            torch.set_num_threads(thread_count)


@cache
def _import_sionna() -> Any:
    import torch

    # Importing Sionna reseeds torch's global generators from the operating system.
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        try:
            importlib.import_module("sionna.phy.channel.tr38901")
        except ImportError as error:
            raise FedspimError(f'TR 38.901 channels need Sionna: pip install ".[sionna]" ({error})') from error
    return importlib.import_module("sionna.phy")
