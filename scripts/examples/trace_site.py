"""Trace a Sionna RT scene into a site file: the strongest paths from one base station to many outdoor positions.

python scripts/examples/trace_site.py munich_square.npz

It needs `pip install sionna-rt==2.2.0`, and nothing from fedspim. On a CPU, Sionna RT crashes with LLVM 14 and 15:
install Debian's libllvm19, and set DRJIT_LIBLLVM_PATH=/usr/lib/x86_64-linux-gnu/libLLVM-19.so.
"""

import argparse
from typing import Any

import drjit as dr  # type: ignore[import-not-found, unused-ignore]
import mitsuba as mi  # type: ignore[import-not-found, unused-ignore]
import numpy as np
import sionna.rt as rt  # type: ignore[import-not-found, import-untyped, unused-ignore]
from numpy.typing import NDArray

PATH_COUNT = 10  # Stored for each position.
MAX_DEPTH = 3  # Interactions along a path.
USER_HEIGHT_M = 1.5
BATCH_SIZE = 250  # Positions traced together.
OVERSAMPLING = 20  # Random points drawn for each position of a batch, since many are indoors.
RAY_HEIGHT_M = 1e3  # Above any building.
MIN_ROOF_HEIGHT_M = 0.5


def find_outdoor_positions(scene: Any, points: NDArray[Any]) -> NDArray[Any]:
    """Return user positions [n, 3] in metres at those `points` [m, 2] whose highest surface is also their lowest."""
    x = mi.Float(points[:, 0])
    y = mi.Float(points[:, 1])
    top = scene.mi_scene.ray_intersect(mi.Ray3f(mi.Point3f(x, y, RAY_HEIGHT_M), mi.Vector3f(0, 0, -1.0)))
    bottom = scene.mi_scene.ray_intersect(mi.Ray3f(mi.Point3f(x, y, -RAY_HEIGHT_M), mi.Vector3f(0, 0, 1.0)))
    ground = top.p.z.numpy()
    is_outdoors: NDArray[np.bool] = top.is_valid().numpy() & (ground - bottom.p.z.numpy() < MIN_ROOF_HEIGHT_M)
    return np.column_stack([points, ground + USER_HEIGHT_M])[is_outdoors]


def trace_strongest_paths(scene: Any, positions: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Return each path field as [n, PATH_COUNT], strongest first and zero-padded. Angles are scene-frame radians."""
    scene.remove(list(scene.receivers))
    scene.add([rt.Receiver(f"user{index}", position.tolist()) for index, position in enumerate(positions)])
    # The limit on paths also sizes the hash table that drops repeated ones. At its default, collisions lose real paths.
    paths = rt.PathSolver()(scene, MAX_DEPTH, max_num_paths_per_src=10**7, samples_per_src=200_000, refraction=False)
    gain, delay = paths.cir(normalize_delays=False, out_type="numpy")
    angles = {"aod_az": paths.phi_t, "aod_zen": paths.theta_t, "aoa_az": paths.phi_r, "aoa_zen": paths.theta_r}
    fields = {"gain": gain, "delay": delay} | {name: angle.numpy() for name, angle in angles.items()}
    padding = [(0, 0), (0, PATH_COUNT)]
    fields = {name: np.pad(values.reshape(len(positions), -1), padding) for name, values in fields.items()}
    order = np.argsort(-abs(fields["gain"]), axis=1)[:, :PATH_COUNT]
    is_path = fields["gain"] != 0
    return {name: np.take_along_axis(np.where(is_path, values, 0), order, 1) for name, values in fields.items()}


def trace_site(options: argparse.Namespace) -> dict[str, Any]:
    """Return the arrays of the site file. Its frame has the base station at x = y = 0, and is rotated about it."""
    scene = rt.load_scene(getattr(rt.scene, options.scene, options.scene))
    scene.frequency = options.frequency_hz
    scene.tx_array = scene.rx_array = rt.PlanarArray(num_rows=1, num_cols=1, pattern="iso", polarization="V")
    scene.add(rt.Transmitter("station", options.station))
    rng = np.random.default_rng(options.seed)
    angle_rad = np.radians(options.turn_deg)
    rotation = np.array([[np.cos(angle_rad), -np.sin(angle_rad)], [np.sin(angle_rad), np.cos(angle_rad)]])

    batches: list[dict[str, NDArray[Any]]] = []
    covered_count = 0
    while (missing_count := options.positions - covered_count) > 0:
        offsets = rng.uniform(-options.reach_m, options.reach_m, (OVERSAMPLING * BATCH_SIZE, 2))
        points = offsets @ rotation + options.station[:2]
        positions = find_outdoor_positions(scene, points)[:BATCH_SIZE]
        if not len(positions) or not (batch := trace_strongest_paths(scene, positions))["gain"].any():
            raise SystemExit("No path reaches an outdoor position. Check --station, or lower --reach-m.")
        positions[:, :2] = (positions[:, :2] - options.station[:2]) @ rotation.T
        batch["position"] = positions.astype(np.float32)
        # A position with no path stays as a row of zeros, which fedspim counts as outage.
        covered_counts = np.cumsum(batch["gain"][:, 0] != 0)
        row_count = np.searchsorted(covered_counts, missing_count) + 1
        batches.append({name: values[:row_count] for name, values in batch.items()})
        covered_count += min(missing_count, covered_counts[-1])
        print(f"{covered_count:,} of {options.positions:,}", flush=True)

    site = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    for name in ("aod_az", "aoa_az"):
        site[name] = np.where(site["gain"] != 0, np.angle(np.exp(1j * (site[name] + angle_rad))), 0).astype(np.float32)
    return site | {"bs_position": np.array([0.0, 0.0, options.station[2]]), "frequency_hz": options.frequency_hz}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("output", help="the .npz file to write")
    parser.add_argument("--scene", default="munich", help="one of Sionna's scenes, or a Mitsuba XML file")
    parser.add_argument("--station", type=float, nargs=3, default=[8.5, 21, 27], help="x, y and z in the scene, metres")
    parser.add_argument("--reach-m", type=float, default=150, help="users lie this far from the station in x and in y")
    parser.add_argument("--positions", type=int, default=12_000, help="trace until this many have a path")
    parser.add_argument("--turn-deg", type=float, default=-90, help="anticlockwise scene rotation; arrays face +x")
    parser.add_argument("--frequency-hz", type=float, default=28e9, help="the carrier")
    parser.add_argument("--seed", type=int, default=0, help="of the positions")
    parser.add_argument("--threads", type=int, default=dr.thread_count(), help="for tracing on a CPU")
    arguments = parser.parse_args()
    if arguments.positions < 1:
        parser.error("--positions must be at least 1")
    dr.set_thread_count(arguments.threads)
    np.savez_compressed(arguments.output, **trace_site(arguments))
