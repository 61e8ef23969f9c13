"""The pilots and feedback that using beams takes in each coherence block. docs/radio.md gives the protocol."""

from typing import NamedTuple

import numpy as np

from fedspim.beamforming.sounding import Sounding
from fedspim.config.groups import Settings
from fedspim.evaluation.scheme import Scheme


class LinkOverhead(NamedTuple):
    """For all users, in each coherence block."""

    pilot_symbols: int  # Uses of the downlink, on each subcarrier
    feedback_symbols: int  # Real numbers on the uplink

    def compute_net_rate(self, spectral_efficiency: float, settings: Settings) -> float:
        """Return `spectral_efficiency` × (1 − `pilot_symbols` / `coherence_symbols`), or 0 if that is negative."""
        return spectral_efficiency * max(0, 1 - self.pilot_symbols / settings.coherence_symbols)


def compute_estimation_overhead(settings: Settings) -> LinkOverhead:
    """Return the cost of a sweep of N_T pilots, after which a user feeds back the phases of its M beams."""
    choice_symbols = settings.paths * (settings.tx_antennas + (settings.spim == "adaptive"))
    return _add_effective_channel(settings, settings.tx_antennas * settings.pilot_length, choice_symbols)


def compute_search_overhead(settings: Settings, probe_count: int, probe_length: int) -> LinkOverhead:
    """Return the cost of `probe_count` probes of `probe_length` symbols, whose powers each user feeds back.

    Each user's M precoders are then sent once, for its combiners and its choice.
    """
    confirmation_symbols = settings.users * settings.paths * settings.pilot_length
    search_symbols = probe_count * probe_length + confirmation_symbols
    return _add_effective_channel(settings, search_symbols, probe_count + settings.paths)


def count_probes(scheme: Scheme, settings: Settings) -> int:
    """Return the probes that a scheme which sees pilots sends for all users, by running it on one channel."""
    sounding = Sounding(np.ones((1, *settings.channel_shape), dtype=complex), settings, np.random.default_rng(0))
    scheme.design(sounding, settings)
    return sounding.broadcast_count + settings.users * sounding.dedicated_count


def _add_effective_channel(settings: Settings, search_symbols: int, choice_symbols: int) -> LinkOverhead:
    """Add one pilot on each of the U M chosen beams, and each user's M × U M complex gains on every subcarrier."""
    beam_count = settings.users * settings.paths
    gain_symbols = 2 * settings.paths * beam_count * settings.subcarriers
    pilot_symbols = search_symbols + beam_count * settings.pilot_length
    return LinkOverhead(pilot_symbols, settings.users * (choice_symbols + gain_symbols))
