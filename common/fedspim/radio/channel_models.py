"""The channel models that need only NumPy: the paper's, and the clustered Saleh–Valenzuela model."""

import numpy as np

from fedspim.radio.arrays import Indices, Real
from fedspim.radio.cell import Cell, register_channel_model
from fedspim.radio.channel import Channels, draw_complex_normal
from fedspim.radio.paths import Paths, Propagation

_RAY_DECAY_RATIO = 0.25  # The rays' decay time divided by the clusters'.


@register_channel_model("paper")
def draw_paper_channels(cell: Cell, users: Indices, rng: np.random.Generator) -> Channels:
    """Draw H = A_R diag(√γ) A_Tᴴ for each of `users` [...], with M paths whose angles lie in the user's sector."""
    settings = cell.settings
    gains = settings.path_gains
    shape = (*users.shape, len(gains))
    tx_azimuths = cell.to_azimuths(cell.sector_angles(users, len(gains), rng))
    rx_azimuths = cell.to_azimuths(cell.sector_angles(users, len(gains), rng))
    amplitudes = np.broadcast_to(np.sqrt(np.divide(gains, settings.rx_antennas * settings.tx_antennas)) + 0j, shape)
    if settings.random_path_phases:
        amplitudes = amplitudes * np.exp(2j * np.pi * rng.random(shape))
    departures = np.stack([tx_azimuths, cell.draw_zeniths(shape, rng)])
    # The paper's A_R is the conjugate of a ray tracer's response, which is the response at the negated azimuth.
    arrivals = np.stack([-rx_azimuths, cell.draw_zeniths(shape, rng)])
    delays = rng.exponential(1e-9 * settings.delay_spread_ns, shape) if settings.subcarriers > 1 else None
    return Channels(
        Propagation(settings, centered=False).compute_matrices(Paths(amplitudes, departures, arrivals, delays)),
        cell.tx_array.responses(*cell.tx_array.to_cosines(departures)),
        cell.rx_array.responses(*-cell.rx_array.to_cosines(arrivals)),
        gains,
    )


@register_channel_model("clustered")
def draw_clustered_channels(cell: Cell, users: Indices, rng: np.random.Generator) -> Channels:
    """Draw clusters and rays that arrive as Poisson processes, with Rayleigh gains of exponentially decaying power.

    The first cluster departs in the user's sector, and the others anywhere in the cell.
    """
    settings = cell.settings
    cluster_shape = (*users.shape, settings.clusters)
    ray_shape = (*cluster_shape, settings.rays_per_cluster)
    # Times are in units of the respective decay time. Two clusters arrive per unit, and a cluster's rays span two.
    cluster_times = _draw_arrival_times(cluster_shape, 2, rng)[..., None]
    ray_times = _draw_arrival_times(ray_shape, settings.rays_per_cluster / 2, rng)
    gains = draw_complex_normal(ray_shape, rng) * np.exp(-(cluster_times + ray_times) / 2)
    delays = 1e-9 * settings.delay_spread_ns * (cluster_times + _RAY_DECAY_RATIO * ray_times)

    tx_angles = np.radians(rng.uniform(*settings.cell_degrees, cluster_shape))
    tx_angles[..., :1] = cell.sector_angles(users, 1, rng)
    ray_angles = []  # Departures, then arrivals.
    for azimuths in (cell.to_azimuths(tx_angles), rng.uniform(-np.pi, np.pi, cluster_shape)):
        offsets = rng.laplace(0, np.radians(settings.angle_spread_deg) / 2**0.5, (2, *ray_shape))
        ray_angles.append(np.stack([azimuths, cell.draw_zeniths(cluster_shape, rng)])[..., None] + offsets)
    paths = Paths._make(array.reshape(*array.shape[:-2], -1) for array in (gains, *ray_angles, delays))
    return cell.channels_of(paths)


def _draw_arrival_times(shape: tuple[int, ...], rate: float, rng: np.random.Generator) -> Real:
    """Draw a Poisson process along the last axis, with the first arrival at time 0."""
    intervals = rng.exponential(1 / rate, shape)
    intervals[..., 0] = 0
    return intervals.cumsum(axis=-1)
