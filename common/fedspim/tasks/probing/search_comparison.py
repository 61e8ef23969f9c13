"""Compare beam searches fairly: each at its own best pilot length, and all on the same held-out positions."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from fedspim.config.groups import Settings
from fedspim.data.splits import ClientDatasets, iter_client_datasets
from fedspim.evaluation.comparison import compare_schemes
from fedspim.evaluation.held_out import restrict_search_to_best_beam
from fedspim.evaluation.pilots import compute_search_overhead, count_probes
from fedspim.evaluation.scheme import Scheme, create_model_scheme
from fedspim.evaluation.schemes import create_hierarchical_search, get_scheme
from fedspim.evaluation.trials import draw_test_trials
from fedspim.radio.arrays import Real
from fedspim.storage.records import ProbingScheme, QualityCurves
from fedspim.tasks.models import build_network, create_initial_network
from fedspim.tasks.probing.evaluator import ProbingEvaluator

_PROBE_LENGTHS = sorted({factor * 2**exponent for factor in (1, 3) for exponent in range(19)})
_SAMPLE_SIZE = 1024  # Positions over all users, for choosing a pilot length and for a curve.
_CURVE_BUDGETS = (1, 2, 4, 8, 16)  # Search symbols, in units of N_T.


class SearchComparison:
    """The searches' results on the channels of `client_datasets`, or on simulated channels if it is None."""

    def __init__(self, settings: Settings, client_datasets: ClientDatasets | None) -> None:
        self._settings = settings
        self._client_datasets = client_datasets
        self._channel_sets = list(iter_client_datasets(settings, client_datasets))
        self._sample = slice(math.ceil(_SAMPLE_SIZE / (settings.users * settings.subcarriers)))
        self.evaluators = [ProbingEvaluator(settings, channels) for channels in self._channel_sets]
        self.compute_rates = cache(lambda scheme: _compute_rates(self.evaluators, scheme))

    def compute_quality(self, scheme: Scheme) -> float:
        """Return the held-out quality: a lone user's mean rate, over that of the best beam pair."""
        return float(self.compute_rates(scheme).mean() / self.compute_rates(self.evaluators[0].reference).mean())

    def select_best_variant(self, variants: Sequence[Scheme]) -> Scheme:
        """Return the variant and `probe_length` with the highest rate net of pilots, on training positions."""
        return max(map(self._tune_probe_length, variants), key=lambda result: result[0])[1]

    def compare(self, schemes: Mapping[str, Scheme]) -> dict[str, ProbingScheme]:
        """Score each scheme for a user alone, and for all users together."""
        settings = self._settings
        multi_user_results = compare_schemes(settings, schemes, draw_test_trials(settings, self._client_datasets))
        results = {}
        for name, scheme in schemes.items():
            result = multi_user_results[name]
            probe_count = count_probes(scheme, settings)
            probe_length = scheme.probe_length or settings.pilot_length
            overhead = compute_search_overhead(settings, probe_count, probe_length)
            results[name] = ProbingScheme(
                label=scheme.label,
                probes=probe_count,
                probe_length=probe_length,
                held_out_quality=self.compute_quality(scheme),
                spectral_efficiency=result.spectral_efficiency,
                net_spectral_efficiency=overhead.compute_net_rate(result.spectral_efficiency, settings),
                fifth_percentile=result.fifth_percentile,
            )
        return results

    def compare_with_baselines(self, model: Scheme, baselines: Mapping[str, Scheme]) -> dict[str, ProbingScheme]:
        """Score `model` as it was trained, and at its best pilot length if that differs, beside tuned `baselines`."""
        schemes = {"model": model}
        tuned_model = self.select_best_variant([model])
        if tuned_model.probe_length != self._settings.pilot_length:
            schemes["tuned_model"] = tuned_model._replace(label="The model, at its best pilot length")
        return self.compare(schemes | {name: self.select_best_variant([scheme]) for name, scheme in baselines.items()})

    def compute_curves(self, schemes: Sequence[Scheme], snr_db: float) -> QualityCurves:
        """Return each scheme's (search symbols, quality) at `snr_db`, on a sample of the held-out positions."""
        settings = self._settings.model_copy(update={"snr_db": snr_db})
        users = [
            ProbingEvaluator(settings, channels, channels.select_held_out(settings).take(self._sample))
            for channels in self._channel_sets
        ]
        best_rate = _compute_rates(users, users[0].reference).mean()
        curves = {}
        for scheme in schemes:
            probes = count_probes(scheme, settings)
            lengths = sorted({max(1, budget * settings.tx_antennas // probes) for budget in _CURVE_BUDGETS})
            curves[scheme.label] = [
                (probes * length, float(_compute_rates(users, scheme._replace(probe_length=length)).mean() / best_rate))
                for length in lengths
            ]
        return curves

    @cached_property
    def _tuning_users(self) -> list[ProbingEvaluator]:
        return [
            ProbingEvaluator(self._settings, channels, channels.select_training(self._settings).take(self._sample))
            for channels in self._channel_sets
            if len(channels.select_training(self._settings))
        ]

    def _tune_probe_length(self, scheme: Scheme) -> tuple[float, Scheme]:
        """Climb from the length that costs what the run's probes do, since the net rate has one peak."""
        settings = self._settings
        probes = count_probes(scheme, settings)

        @cache
        def compute_net_rate(index: int) -> float:
            if not 0 <= index < len(_PROBE_LENGTHS):
                return -math.inf
            rates = _compute_rates(self._tuning_users, scheme._replace(probe_length=_PROBE_LENGTHS[index]))
            return compute_search_overhead(settings, probes, _PROBE_LENGTHS[index]).compute_net_rate(
                float(rates.mean()), settings
            )

        equal_cost_length = settings.probes * settings.pilot_length / probes
        index = int(np.abs(np.log(np.divide(_PROBE_LENGTHS, equal_cost_length))).argmin())
        while (best_index := max((index, index - 1, index + 1), key=compute_net_rate)) != index:
            index = best_index
        return compute_net_rate(index), scheme._replace(probe_length=_PROBE_LENGTHS[index])


def _compute_rates(users: Sequence[ProbingEvaluator], scheme: Scheme) -> Real:
    """Return the bit/s/Hz of a user alone on each scored channel."""
    schemes = {"scheme": restrict_search_to_best_beam(scheme)}
    return np.concatenate([user.compare(schemes)["scheme"].scores.spectral_efficiency[0] for user in users])


def get_search_baselines(settings: Settings) -> dict[str, Scheme]:
    """Return the searches that measure powers, as a probing model does, and need no training."""
    wide_count = max(2, settings.tx_antennas // 8)
    return {
        "sweep": get_scheme("sweep"),
        "interpolated_sweep": get_scheme("interpolated_sweep"),
        "hierarchical": create_hierarchical_search(wide_count, settings.tx_antennas // wide_count),
        "designed": create_matching_scheme(settings, settings.probes, designed=True),
        "random": create_matching_scheme(settings, settings.probes, designed=False),
    }


def create_matching_scheme(settings: Settings, probes: int, designed: bool) -> Scheme:
    """The untrained probing network matches the powers to each direction's own, with the noise allowed for."""
    untrained = settings.model_copy(update={"model": "probing", "probes": probes})
    network = create_initial_network(untrained) if designed else build_network(untrained)
    return create_model_scheme(network, f"Matching on {'designed' if designed else 'random'} probes")
