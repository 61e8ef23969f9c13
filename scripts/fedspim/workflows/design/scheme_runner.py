"""Resolve the settings and the scheme of a design, and run it, for `fedspim design` and the Python API."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from fedspim.beamforming.adaptive import compute_link_snrs_db
from fedspim.beamforming.mo.design import design_adaptive, design_uniform, get_optimizer
from fedspim.config.groups import PLUGIN_SETTINGS, DesignSettings, Settings
from fedspim.config.resolution import check_group
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_ENTRIES, MAX_PATTERNS
from fedspim.core.threads import enable_threads
from fedspim.evaluation.scheme import SCHEMES, Scheme, create_model_scheme
from fedspim.evaluation.schemes import get_scheme
from fedspim.radio.arrays import AnyBeams, Beams, Complex, Indices, Real, design_in_batches
from fedspim.radio.channel import Channels
from fedspim.radio.downlink import Precoding, iter_downlinks
from fedspim.radio.path_loss import apply_gain_db
from fedspim.radio.patterns import list_patterns
from fedspim.workflows.design.from_powers import is_power_network

if TYPE_CHECKING:  # MO alone needs no torch.
    from fedspim.learning.network import Network

_BATCH_ENTRIES = 2**18
_TRAINING_ONLY_KEYS = Settings.model_fields.keys() - DesignSettings.model_fields.keys()
# The settings that describe a run's own files do not apply to other channels.
_INHERITED_KEYS = DesignSettings.model_fields.keys() - {"path_loss", "beam_per_subcarrier", "spim"}


def resolve_design_settings(overrides: dict[str, Any], network: Network | None = None) -> DesignSettings:
    """Return `overrides` on top of the network's settings or the defaults. Unlike in a run, SPIM is adaptive."""
    if invalid_keys := overrides.keys() & {*_TRAINING_ONLY_KEYS, *PLUGIN_SETTINGS.get_names()}:
        valid_keys = ", ".join(sorted(DesignSettings.model_fields))
        raise FedspimError(f"{min(invalid_keys)} has no effect on designing beams: the valid settings are {valid_keys}")
    if network and overrides.keys() & {"paths", "labeller"}:
        raise FedspimError("--paths and --labeller are for MO: a model keeps the paths that it was trained with")
    assignments = tuple((key, str(value)) for key, value in overrides.items())
    return _validate_settings(network.settings if network else None, assignments)


@lru_cache(maxsize=16)
def _validate_settings(run_settings: Settings | None, assignments: tuple[tuple[str, str], ...]) -> DesignSettings:
    """Cached, because validation takes as long as designing one channel's beams."""
    inherited = run_settings.model_dump(include=_INHERITED_KEYS) if run_settings else {}
    return check_group(DesignSettings, inherited | {"spim": "adaptive"} | dict(assignments))


def resolve_scheme(network: Network | None = None, name: str | None = None) -> Scheme:
    """Return the scheme of `network`, the registered scheme `name`, or else MO. It takes channel matrices."""
    if network and name:
        raise FedspimError("give a model or a scheme, not both")
    if network and not is_power_network(network):
        return create_model_scheme(network)
    if not (network or name):
        return Scheme("MO", _design_by_mo, threaded=True)
    scheme = create_model_scheme(network) if network else _get_design_scheme(name or "")

    def design_at_link_scale(channels: Complex, settings: DesignSettings) -> AnyBeams:
        def design_batch(normalized: Complex, relative_gains_db: Real, indices: Indices) -> AnyBeams:
            scaled = apply_gain_db(normalized, relative_gains_db) if settings.path_loss is True else normalized
            return scheme.design_beams(Channels(scaled), settings, seed=int(indices[0]))

        batch_size = max(1, _BATCH_ENTRIES // (channels.shape[-2] * channels.shape[-1]))
        relative_gains_db = compute_link_snrs_db(channels, settings) - settings.snr_db
        indices = np.arange(len(channels))
        return design_in_batches(design_batch, channels, batch_size, np.complex128, relative_gains_db, indices)

    return scheme._replace(design=design_at_link_scale, input_kind="exact", wideband=True)


def _get_design_scheme(name: str) -> Scheme:
    """Return the scheme `name`. An error lists only the schemes that can design beams from channel matrices."""
    inputs = {key: get_scheme(key).input_kind for key in SCHEMES.get_names()}
    if inputs.get(name, "paths") != "paths":
        return get_scheme(name)
    if name in inputs:
        cause = f"the scheme {name!r} steers at a simulated channel's true paths, which these channels lack"
    else:
        cause = f"unknown scheme {name!r} (load a plugin's with --plugin)"
    from_matrices = ", ".join(key for key, kind in inputs.items() if kind in ("estimate", "exact"))
    from_pilots = ", ".join(key for key, kind in inputs.items() if kind == "pilots")
    raise FedspimError(f"{cause}: choose from {from_matrices}; or with a pilot_length, from {from_pilots}")


def _design_by_mo(channels: Complex, settings: DesignSettings) -> AnyBeams:
    design = design_adaptive if settings.spim == "adaptive" else design_uniform
    return design(channels, settings, get_optimizer(settings.labeller))


def run_scheme(channels: Complex, settings: DesignSettings, scheme: Scheme) -> Beams:
    """Return beams for `channels` [..., (K,) N_R, N_T], with equal probabilities for uniform SPIM.

    With path loss, the channels must be at the link's scale. Without it, their scale is arbitrary.
    """
    if settings.paths > channels.shape[-1]:
        raise FedspimError(f"{settings.paths} beams need more than {channels.shape[-1]} transmit antennas")
    with enable_threads(scheme.threaded):
        beams = scheme.design_beams(Channels(channels), settings)
    if isinstance(beams, Beams):
        return beams
    *leading_shape, _, paths = beams.precoders.shape
    return Beams(*beams, np.full((*leading_shape, paths), 1 / paths))


def require_baseband_fits(groups: int, users: int, paths: int, tx_antennas: int) -> None:
    """Raise if the users' beams outnumber the antennas, or if F_BB for all patterns exceeds the size limits."""
    if users * paths > tx_antennas:
        raise FedspimError(f"{users} users × {paths} beams need more than {tx_antennas} transmit antennas")
    if paths**users > MAX_PATTERNS or groups * paths**users * users**2 > MAX_ENTRIES:
        raise FedspimError(
            f"{groups:,} × {paths}^{users} baseband precoders of {users} × {users} are past the limit of "
            f"{MAX_PATTERNS:,} patterns and {MAX_ENTRIES:,} entries"
        )


def compute_baseband(channels: Complex, beams: AnyBeams, precoding: Precoding, snr_db: float) -> Complex:
    """Return F_BB [groups, (K,) M^U, U, U] of every pattern, for `channels` [groups, U, (K,) N_R, N_T]."""
    groups, users, _, paths = beams.precoders.shape
    patterns = list_patterns(users, paths)
    start = 0
    precoders = np.empty((groups, *channels.shape[2:-2], len(patterns), users, users), dtype=np.complex128)
    for link in iter_downlinks(channels, beams, precoding, len(patterns), users):
        batch = link.compute_basebands(patterns[None], 10 ** (-snr_db / 10), None)
        precoders[start : start + len(batch)] = batch.reshape(-1, *precoders.shape[1:])
        start += len(batch)
    return precoders
