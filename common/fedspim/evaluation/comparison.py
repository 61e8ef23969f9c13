"""Compare schemes on the same trials. Summaries, reports and workflows get their figures from `compare_schemes`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from fedspim.config.groups import Settings
from fedspim.evaluation.scheme import Scheme
from fedspim.evaluation.scoring import Scores, score_schemes
from fedspim.evaluation.statistics import compute_ci_half_width, compute_fifth_percentile, compute_mean_ratio
from fedspim.evaluation.trials import Trials
from fedspim.radio.arrays import Real

REFERENCE = "reference"


@dataclass(frozen=True)
class SchemeResult:
    """One scheme's metrics. Rates are in bit/s/Hz, summed over the users of a trial, and averaged over any SNRs."""

    label: str
    receive_chains: int
    sees_exact_channel: bool
    scores: Scores  # Of each SNR and trial
    reference_scores: Scores | None = None

    @property
    def spectral_efficiency(self) -> float:
        return float(self.scores.spectral_efficiency.mean())

    @property
    def spectral_efficiency_interval(self) -> float:
        """Half the width of the 95% confidence interval, at the first SNR."""
        return float(compute_ci_half_width(self.scores.spectral_efficiency)[0])

    @property
    def spectral_efficiency_by_snr(self) -> Real:
        means: Real = self.scores.spectral_efficiency.mean(axis=1)
        return means

    @property
    def index_bits(self) -> float:
        return float(self.scores.index_bits.mean())

    @property
    def fifth_percentile(self) -> float:
        """The rate that 95% of the users exceed, with positions that have no path as outage."""
        return compute_fifth_percentile(self.scores.by_user, self.scores.outage_fraction)

    @property
    def recovery(self) -> float | None:
        """The fraction of users with a precoder on every path. None if the paths are not known."""
        return None if self.scores.recovery is None else float(self.scores.recovery.mean())

    @property
    def quality(self) -> float:
        """The spectral efficiency over the reference's."""
        return self._compute_ratio()[0]

    @property
    def quality_interval(self) -> float:
        """Half the width of the 95% confidence interval of `quality`, from paired trials."""
        return self._compute_ratio()[1]

    def with_reference(self, reference: SchemeResult) -> SchemeResult:
        """Return this result with its quality relative to `reference`, which was scored on the same trials."""
        return replace(self, reference_scores=reference.scores)

    def get_metrics(self) -> dict[str, float | None]:
        """Return the metrics that every table gives, by the names under which they are stored."""
        return {name: getattr(self, name) for name in ("quality", "quality_interval", "recovery", "fifth_percentile")}

    def _compute_ratio(self) -> tuple[float, float]:
        if self.reference_scores is None:
            raise ValueError(f"{self.label!r} was compared without a reference, so it has no quality")
        return compute_mean_ratio(self.scores.spectral_efficiency, self.reference_scores.spectral_efficiency)


def compare_schemes(
    settings: Settings,
    schemes: Mapping[str, Scheme],
    trials: Iterable[Trials] | None = None,
    *,
    snrs_db: Sequence[float] | None = None,
    reference_key: str = REFERENCE,
    redesign: bool = False,
) -> dict[str, SchemeResult]:
    """Score `schemes` on the same `trials`, by default the simulated test trials, and return their results by key.

    Qualities are relative to the scheme under `reference_key`, if there is one. Scoring is at `settings.snr_db`, or at
    each of `snrs_db`. Beams are chosen once, unless `redesign` is set or the link has pilots, whose noise follows the
    SNR.
    """
    all_scores = score_schemes(settings, list(schemes.values()), snrs_db, trials, redesign)
    scores_by_key = dict(zip(schemes, all_scores, strict=True))
    return {
        key: SchemeResult(
            label=scheme.label,
            receive_chains=scheme.count_receive_chains(settings),
            sees_exact_channel=scheme.sees_exact_channel,
            scores=scores_by_key[key],
            reference_scores=scores_by_key.get(reference_key),
        )
        for key, scheme in schemes.items()
    }
