"""The records of a run directory. docs/log.md describes each field."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
)

Mode = Literal["federated", "centralized"]
# rounds.csv writes `nan` for what was not measured.
Measured = Annotated[float | None, AfterValidator(lambda value: None if value is None or math.isnan(value) else value)]
QualityCurves = dict[str, list[tuple[int, float]]]  # By label: the cost of a search, and its held-out quality.
Share = Annotated[float, Field(ge=0, le=1 + 1e-9)]
CDF_THRESHOLDS_DB = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 10, 15, 20)
UPLOAD_TOLERANCE = 0.002  # The smallest upload may fall this share short of the run.


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Accuracy(Record):
    """3GPP's measures of predicted beams, against the best beam of a full sweep. Clients send it, so it has bounds."""

    scored_slots: int = Field(ge=1, le=2**32)
    top3: Share
    rsrp_difference_db: float = Field(ge=0, le=1e4)  # The mean by which the predicted beam is weaker than the best
    # The share of slots whose difference is at most each of `CDF_THRESHOLDS_DB`.
    rsrp_difference_cdf: list[Share] = Field(min_length=len(CDF_THRESHOLDS_DB), max_length=len(CDF_THRESHOLDS_DB))
    beams_per_slot: float = Field(ge=1, le=1e4)

    @property
    def top1(self) -> float:
        return self.rsrp_difference_cdf[0]

    @property
    def within_1db(self) -> float:
        return self.rsrp_difference_cdf[CDF_THRESHOLDS_DB.index(1)]

    def get_measures(self) -> dict[str, Any]:
        """Return its fields and its properties, as summary.json names them."""
        return self.model_dump() | {"top1": self.top1, "within_1db": self.within_1db}


def pool_accuracies(accuracies: Iterable[Accuracy | None]) -> Accuracy | None:
    """Return the accuracy over all slots of `accuracies`, or None if there are none."""
    parts = [accuracy for accuracy in accuracies if accuracy]
    if not parts:
        return None
    counts = [part.scored_slots for part in parts]
    names = Accuracy.model_fields.keys() - {"scored_slots", "rsrp_difference_cdf"}
    means = {name: fmean([getattr(part, name) for part in parts], counts) for name in names}
    cdf = [fmean(shares, counts) for shares in zip(*(part.rsrp_difference_cdf for part in parts), strict=True)]
    return Accuracy(scored_slots=sum(counts), rsrp_difference_cdf=cdf, **means)


class Round(Record):
    """A row of rounds.csv."""

    round: int
    users: int
    downlink_symbols: int
    uplink_symbols: int
    total_symbols: int
    total_bytes: int
    centralized_symbols: int
    raw_upload_symbols: int
    loss: Measured = None
    spectral_efficiency: Measured = None
    model_based_spectral_efficiency: Measured = None
    index_bits: Measured = None
    recovery: Measured = None
    seconds: float
    missing: str
    rejected: str
    held_out_rate: Measured = None
    held_out_model_based_rate: Measured = None
    airtime_seconds: Measured = None
    raw_upload_airtime_seconds: Measured = None
    control_bytes: Annotated[int | None, BeforeValidator(lambda value: None if str(value) == "nan" else value)] = None
    round_quality: float | None = Field(default=None, validate_default=True)
    top1: Measured = None
    rsrp_difference_db: Measured = None

    @field_validator("round_quality", mode="before")
    @classmethod
    def _derive_round_quality(cls, _: object, info: ValidationInfo) -> float | None:
        """On the round trials, or on the users' own files if they have any. None if neither was scored."""
        for rate_key, reference_key in (
            ("spectral_efficiency", "model_based_spectral_efficiency"),
            ("held_out_rate", "held_out_model_based_rate"),
        ):
            if info.data.get(rate_key) is not None and info.data.get(reference_key):
                return float(info.data[rate_key] / info.data[reference_key])
        return None

    @property
    def round_score(self) -> float | None:
        """The round quality, or the Top-1 of a task that has none."""
        return self.top1 if self.round_quality is None else self.round_quality

    def to_csv_values(self) -> dict[str, Any]:
        """Return the fields as rounds.csv has them, with NaN for what was not measured."""
        return {name: math.nan if value is None else value for name, value in self}


class Traffic(Record):
    """All that was sent, from the first round to the end of the run."""

    downlink_symbols: int
    uplink_symbols: int
    broadcast_symbols: int
    total_symbols: int
    total_bytes: int
    control_bytes: int | None = None
    airtime_seconds: float | None = None
    symbols_by_user: list[int]


class Stop(Traffic):
    """stopped.json, which a run leaves in place of a summary if it failed or was interrupted."""

    rounds: int
    reason: str


class Summary(Traffic):
    """summary.json."""

    # What a reader must know before the figures: that the run did not learn, or whom a score leaves out.
    warnings: list[str] = []
    learned: bool | None = None
    mode: Mode
    rounds: int
    incomplete_rounds: int
    users: int
    parameters: int
    centralized_symbols: int
    raw_upload_symbols: int
    raw_upload_airtime_seconds: Measured = None
    paper_federated_symbols: int | None = None
    from_files: bool
    data_digests: list[str] = []
    estimates_from_files: bool = False
    # A run on RSRP has no link to score, and lacks these four.
    trials: int | None = None
    snr_db: float | None = None
    estimate_snr_db: float | None = None
    spim: str | None = None
    path_loss: bool = False
    subcarriers: int = 1
    # With `pilot_length`: what using the beams costs in each coherence block, for all users.
    pilot_length: int = 0
    probes: int = 0
    pilot_symbols: int | None = None
    feedback_symbols: int | None = None
    acquisition_pilot_symbols: int | None = None  # Once, to measure the training channels. Centralized pays it too.
    outage_fraction: float | None = None  # Of the files' positions, those with no path.
    # All users served together. A base station that never sees the users' files cannot say.
    spectral_efficiency: float | None = None
    spectral_efficiency_interval: float | None = None
    spectral_efficiency_by_user: list[float] | None = None
    net_spectral_efficiency: float | None = None
    fifth_percentile: float | None = None
    model_based_spectral_efficiency: float | None = None
    model_based_fifth_percentile: float | None = None
    quality: float | None = None
    quality_interval: float | None = None
    seen_quality: float | None = None  # On new noisy copies of training channels, where `quality` is on unseen ones.
    seen_quality_interval: float | None = None
    index_bits: float | None = None
    model_based_index_bits: float | None = None
    recovery: float | None = None
    # Each user by itself, on a file of its own.
    held_out_rate: float | None = None
    held_out_model_based_rate: float | None = None
    held_out_quality: float | None = None
    held_out_baseline_rate: float | None = None
    held_out_equal_cost_rate: float | None = None
    equal_cost_probe_length: int | None = None
    # 3GPP's measures on all held-out slots, for a model that ranks a codebook's beams or that probes. See `Accuracy`.
    measured_beams: int = 0
    codebook_size: int | None = None
    set_b: list[int] | None = None
    scored_slots: int | None = None
    top1: float | None = None
    top3: float | None = None
    within_1db: float | None = None
    rsrp_difference_db: float | None = None
    rsrp_difference_cdf: list[float] | None = None
    beams_per_slot: float | None = None
    scored_users: list[int] | None = None
    validation_loss: float | None
    untrained_validation_loss: float | None = None
    seconds: float
    libraries: dict[str, str]

    @property
    def accuracy(self) -> Accuracy | None:
        return Accuracy.model_validate(self, from_attributes=True) if self.scored_slots else None

    @property
    def has_baselines(self) -> bool:
        """Whether baselines can be scored as the model was, given its data."""
        return (self.top1 if self.measured_beams else self.quality) is not None


class Baseline(Record):
    total_symbols: int = 0
    quality: float
    quality_interval: float
    recovery: float | None
    fifth_percentile: float | None = None


class PluginBaseline(Baseline):
    label: str
    receive_chains: int
    sees_exact_channel: bool


class SmallestUpload(Baseline):
    channels: int
    reached: bool
    airtime_seconds: float | None = None


class Curves(Record):
    x: list[float]
    y: dict[str, list[float]]  # By label.


class ProbingScheme(Record):
    label: str
    probes: int  # The beams sent, for all users
    probe_length: int  # The symbols of each
    held_out_quality: float
    spectral_efficiency: float  # Of all users together
    net_spectral_efficiency: float
    fifth_percentile: float


class Probing(Record):
    """What a report shows of a probing model."""

    schemes: dict[str, ProbingScheme]  # The model comes first.
    quality_by_symbols: dict[float, QualityCurves]  # By SNR in dB, against the search symbols.
    is_tuned: bool = True  # Whether each baseline has its best pilot length.
    patterns: Curves  # Each probe's gain in dB against the azimuth in degrees.
    # Of held-out positions, if the file has them: x and y in metres, and the SNR in dB on the model's and the best beam
    site: list[tuple[float, float, float, float]] = []


class RsrpScheme(Record):
    training_symbols: int
    accuracy: Accuracy


class HeldOutPass(Record):
    """One held-out sequence, by slot."""

    gaps_db: list[list[float]]  # How far each beam is below the best one
    predicted_beams: list[int]
    measured_beams: list[list[int]]


class Baselines(Record):
    """baselines.json: all that is measured for a run's report. The schemes are scored on the run's test trials."""

    fft_rule: Baseline | None = None
    one_beam: Baseline | None = None
    smallest_upload: SmallestUpload | None = None
    schemes: dict[str, PluginBaseline] = {}
    subnetwork_parameters: int | None = None
    efficiency_by_snr: Curves | None = None
    probing: Probing | None = None
    rsrp_schemes: dict[str, RsrpScheme] = {}  # By label
    held_out_pass: HeldOutPass | None = None
    beam_patterns: dict[int, Curves] = {}  # By user: gain in dB against the angle in degrees.
