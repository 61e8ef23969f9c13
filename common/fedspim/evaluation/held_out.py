"""Score schemes for one user alone, on the channels that it holds out."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from fedspim.config.groups import Settings
from fedspim.data.channel_set import ChannelSet
from fedspim.evaluation.comparison import SchemeResult, compare_schemes
from fedspim.evaluation.scheme import Scheme, create_model_scheme
from fedspim.evaluation.schemes import get_reference_scheme, get_untrained_baselines
from fedspim.evaluation.trials import Trials, iter_single_user_trials
from fedspim.federation.messages import Rates
from fedspim.learning.network import Network
from fedspim.storage.records import Accuracy


class ValidationEvaluator:
    """Scores with adaptive SPIM and no interference, in bit/s/Hz."""

    def __init__(self, settings: Settings, channels: ChannelSet, subset: ChannelSet | None = None) -> None:
        """`channels` are all of a user's. `subset` is the part to score on, by default the held-out one."""
        path_loss = channels.median_db is not None or settings.path_loss is True
        self.settings = settings.model_copy(update=channels.sizes | {"spim": "adaptive", "path_loss": path_loss})
        self.channels = channels.select_held_out(settings) if subset is None else subset
        self.reference = self.get_reference()
        self._can_score = channels.can_be_scored(settings)

    def get_reference(self) -> Scheme:
        return get_reference_scheme(self.settings)

    def compare(self, schemes: Mapping[str, Scheme]) -> dict[str, SchemeResult]:
        """Score `schemes` on each channel once."""
        trials = iter_single_user_trials(self.settings, self.channels)
        return compare_schemes(self.settings, schemes, trials)

    def compute_mean_rates(self, network: Network, schemes: Sequence[Scheme]) -> list[float]:
        """Return the rates of the model, the reference and each of `schemes`, or none if nothing can be scored."""
        if not self._can_score:
            return []
        all_schemes = [create_model_scheme(network), self.reference, *schemes]
        return self._compute_means(all_schemes, iter_single_user_trials(self.settings, self.channels))

    def compute_round_rates(self, network: Network) -> Rates | None:
        """Score on the first block of channels only, which keeps a round short."""
        if not self._can_score:
            return None
        (model_rate,) = self._compute_means([create_model_scheme(network)], [self._first_block])
        return Rates(model_rate, self._round_reference_rate)

    def compute_final_rates(self, network: Network) -> Rates | None:
        """Score on all channels, beside the best rule that needs no training."""
        rates = self.compute_mean_rates(network, list(get_untrained_baselines(self.settings).values()))
        return Rates(rates[0], rates[1], max(rates[2:])) if rates else None

    def compute_accuracy(self, network: Network, *, is_final: bool) -> Accuracy | None:
        """A model that sees the whole channel chooses from no codebook."""
        return None

    @cached_property
    def _first_block(self) -> Trials:
        return next(iter_single_user_trials(self.settings, self.channels))

    @cached_property
    def _round_reference_rate(self) -> float:
        return self._compute_means([self.reference], [self._first_block])[0]

    def _compute_means(self, schemes: Sequence[Scheme], trials: Iterable[Trials]) -> list[float]:
        keyed_schemes = {str(index): restrict_search_to_best_beam(scheme) for index, scheme in enumerate(schemes)}
        return [result.spectral_efficiency for result in compare_schemes(self.settings, keyed_schemes, trials).values()]


def restrict_search_to_best_beam(scheme: Scheme) -> Scheme:
    """A scheme that measures pilots is scored alone on the beam that measured best. Others are unchanged."""
    return scheme.with_best_beam_only() if scheme.input_kind == "pilots" else scheme
