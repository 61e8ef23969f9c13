"""Score a search by received power for a user alone, on the one beam that measured best."""

import math

import numpy as np

from fedspim.config.groups import Settings
from fedspim.evaluation.accuracy import measure_accuracy, rank_beams
from fedspim.evaluation.held_out import ValidationEvaluator
from fedspim.evaluation.scheme import Scheme, create_model_scheme
from fedspim.evaluation.schemes import get_scheme
from fedspim.evaluation.trials import iter_single_user_trials
from fedspim.federation.messages import Rates
from fedspim.learning.network import Network
from fedspim.radio.codebook import create_dft_codebook, measure_powers
from fedspim.storage.records import Accuracy, pool_accuracies

_MIN_POWER_RATIO = 1e-6  # Keeps the RSRP in an exact null finite.


class ProbingEvaluator(ValidationEvaluator):
    """The reference is the best beam pair on the exact channel, and the baselines are sweeps."""

    def get_reference(self) -> Scheme:
        return get_scheme("one_beam")

    def compute_final_rates(self, network: Network) -> Rates | None:
        equal_cost_length = get_equal_cost_length(self.settings)
        equal_cost_sweep = get_scheme("interpolated_sweep")._replace(probe_length=equal_cost_length)
        rates = self.compute_mean_rates(network, [get_scheme("sweep"), equal_cost_sweep])
        return Rates(*rates) if rates else None

    def compute_accuracy(self, network: Network, *, is_final: bool) -> Accuracy | None:
        """Rank the N_T beams of the DFT codebook by their correlation with the beam that measured best."""
        if not (is_final and self._can_score):
            return None
        settings = self.settings
        codebook = create_dft_codebook(settings.tx_antennas, settings.tx_rows, settings.tx_antennas)
        scheme = create_model_scheme(network).with_best_beam_only()
        accuracies = []
        for trials in iter_single_user_trials(settings, self.channels):
            precoders = scheme.design_beams(trials.truth, settings, trials.scoring_seed).precoders[:, 0, :, 0]
            powers = measure_powers(trials.truth.matrices[:, 0], codebook, 0, np.random.default_rng(0))
            rsrp_db = 10 * np.log10(powers + _MIN_POWER_RATIO * powers.max(axis=1, keepdims=True))
            ranking = rank_beams(np.abs(precoders.conj() @ codebook))
            accuracies.append(measure_accuracy(rsrp_db, ranking, settings.probes + settings.paths))
        return pool_accuracies(accuracies)


def get_equal_cost_length(settings: Settings) -> int:
    """Return the shortest pilot length at which a sweep of N_T beams takes at least the symbols of the run's probes."""
    return math.ceil(settings.probes * settings.pilot_length / settings.tx_antennas)
