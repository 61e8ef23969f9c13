"""The settings, in groups. A function takes the smallest group that it needs, and users see flat keys.

docs/settings.md describes each setting.
"""

import difflib
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fedspim.core.errors import FedspimError
from fedspim.core.limits import (
    MAX_BITS_PER_USE,
    MAX_CHANNELS,
    MAX_CODEBOOK_SIZE,
    MAX_ENTRIES,
    MAX_OUTPUT_WEIGHTS,
    MAX_PATHS,
    MAX_PATTERNS,
    MAX_PHASE_BITS,
    MAX_PROBES,
    MAX_RX_ANTENNAS,
    MAX_SUBCARRIERS,
    MAX_TX_ANTENNAS,
    MAX_USERS,
)
from fedspim.core.plugins import NAME_PATTERN, Registry

MAX_LOCAL_STEPS = 100_000
_DEFAULT_CARRIER_HZ = 28e9
_MIN_CARRIER_HZ = 1e6
_MIN_BANDWIDTH_HZ = 1e3
_UNKNOWN_KEY_HINT = "docs/settings.md lists the built-in ones, and a plugin's need --plugin"


def _parse_list(value: Any) -> Any:
    """Accept the command-line forms `20`, `20,25` and `[20, 25]`."""
    if isinstance(value, str):
        return value.strip("[]() ").replace(",", " ").split()
    return value if isinstance(value, list | tuple) else [value]


def _parse_integer(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _parse_bool_or_auto(value: Any) -> Any:
    return value if value == "auto" else TypeAdapter(bool).validate_python(value)


def _create_scaled_default(minimum: int, maximum: int, budget: int, *keys: str) -> Callable[[dict[str, Any]], int]:
    """Return a default factory: `budget` over the product of the settings `keys`, clipped to the bounds."""
    return lambda values: min(maximum, max(minimum, budget // math.prod(int(values.get(key, 1)) for key in keys)))


_List = BeforeValidator(_parse_list)
Decibels = Annotated[float, Field(ge=-50, le=100)]
DecibelList = Annotated[tuple[Decibels, ...], Field(min_length=1, max_length=32), _List]
Degrees = Annotated[float, Field(ge=0, le=180)]
Elevation = Annotated[float, Field(ge=-90, le=90)]
Gain = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
Seconds = Annotated[float, Field(gt=0, le=1e6)]


class Group(BaseModel):
    """A frozen set of related settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _reject_bool_parse_integer(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise ValueError("true and false are not values of this setting")
        return value


class PluginSetting(NamedTuple):
    """A setting that a plugin has declared. A run has it if its setting `selector` is one of `component_names`."""

    selector: str  # "algorithm", "model" or "channel_model"
    component_names: tuple[str, ...]
    group: type[Group]  # Its only field is the setting.


PLUGIN_SETTINGS = Registry[PluginSetting]("setting")


class ArraySettings(Group):
    """The arrays and the band. Each `*_error_*` is a standard deviation over the base station's antennas."""

    tx_antennas: int = Field(default=128, ge=2, le=MAX_TX_ANTENNAS)
    rx_antennas: int = Field(default=9, ge=1, le=MAX_RX_ANTENNAS)
    tx_rows: int = Field(default=1, ge=1, le=MAX_TX_ANTENNAS)
    rx_rows: int = Field(default=1, ge=1, le=MAX_RX_ANTENNAS)
    tx_bearing_deg: float = Field(default=0.0, ge=-360, le=360)
    subcarriers: int = Field(default=1, ge=1, le=MAX_SUBCARRIERS)
    bandwidth_hz: float = 100e6
    carrier_hz: float = Field(default=0.0, ge=0)
    beam_per_subcarrier: bool = False
    phase_error_deg: Degrees = 0.0
    gain_error_db: float = Field(default=0.0, ge=0, le=10)
    position_error_wavelengths: float = Field(default=0.0, ge=0, le=0.5)
    coupling: float = Field(default=0.0, ge=0, lt=0.5)
    seed: int = Field(default=0, ge=0, lt=2**63)

    @property
    def carrier(self) -> float:
        """The carrier frequency in Hz, with the default in place of 0."""
        return self.carrier_hz or _DEFAULT_CARRIER_HZ

    @property
    def channel_shape(self) -> tuple[int, ...]:
        """(K, N_R, N_T), or (N_R, N_T) for a narrowband channel."""
        matrix_shape = (self.rx_antennas, self.tx_antennas)
        return (self.subcarriers, *matrix_shape) if self.subcarriers > 1 else matrix_shape

    @model_validator(mode="after")
    def _validate_band(self) -> Self:
        if 0 < self.carrier_hz < _MIN_CARRIER_HZ or self.bandwidth_hz < _MIN_BANDWIDTH_HZ:
            raise ValueError("carrier_hz and bandwidth_hz are in hertz, as in 28e9 and 400e6")
        if self.subcarriers > 1 and self.bandwidth_hz >= 2 * self.carrier:
            raise ValueError(f"bandwidth_hz = {self.bandwidth_hz:g} does not fit around {self.carrier:g} Hz")
        return self


class BeamSettings(Group):
    """The link, and the kind of beams to design for it."""

    paths: int = Field(default=2, ge=1, le=MAX_PATHS)
    spim: Literal["uniform", "adaptive"] = "uniform"
    snr_db: Decibels = 20.0
    path_loss: Annotated[bool | Literal["auto"], BeforeValidator(_parse_bool_or_auto)] = "auto"
    pilot_length: int = Field(default=0, ge=0, le=1_000_000)
    bits_per_use: int = Field(default=0, ge=0, le=MAX_BITS_PER_USE)
    phase_bits: int = Field(default=0, ge=0, le=MAX_PHASE_BITS)
    labeller: Literal["batched", "pymanopt"] = "batched"


class CellSettings(Group):
    """The users, and the channels that are simulated for them."""

    users: int = Field(default=8, ge=1, le=MAX_USERS)
    channel_model: Name = "paper"
    path_gains: Annotated[tuple[Gain, ...], _List] = Field(
        default_factory=lambda values: (1 / values.get("paths", 1),) * values.get("paths", 1)
    )
    random_path_phases: bool = False
    angle_convention: Literal["cos", "sin"] = "cos"
    baseband_scaling: Literal["columns", "rows"] = "columns"
    cell_degrees: Annotated[tuple[Degrees, Degrees], _List] = (30.0, 150.0)
    elevation_degrees: Annotated[tuple[Elevation, Elevation], _List] = (-30.0, 30.0)
    clusters: int = Field(default=5, ge=1, le=64)
    rays_per_cluster: int = Field(default=10, ge=1, le=64)
    angle_spread_deg: float = Field(default=5.0, ge=0, le=90)
    delay_spread_ns: float = Field(default=50.0, ge=0, le=1e5)
    cell_radius_m: float = Field(default=100.0, gt=10, le=1e4)
    path_loss_exponent: float = Field(default=3.0, ge=0, le=8)
    estimate_snr_db: Decibels = 20.0


class DatasetSettings(Group):
    """Each user's training and validation data."""

    channels_per_user: int = Field(default=200, ge=1, le=MAX_CHANNELS)
    validation_fraction: float = Field(default=0.2, ge=0, lt=1)
    train_on: Literal["estimates", "given"] = "estimates"
    noisy_copies: int = Field(default=200, ge=1, le=1_000_000)
    train_snr_db: DecibelList = (20.0, 25.0, 30.0)
    dirichlet_alpha: float = Field(default=0.0, ge=0, le=1e6)
    turned_copies: bool = False
    turn_width: float = Field(default=0.06, gt=0, le=1)

    def count_training_positions(self, positions: int) -> int:
        """Return the size of the training split. With two or more `positions`, neither split is empty."""
        held_out = max(round(positions * self.validation_fraction), self.validation_fraction > 0)
        return max(1, positions - held_out)

    @property
    def has_validation_set(self) -> bool:
        return self.count_training_positions(self.channels_per_user) < self.channels_per_user

    @property
    def copies_per_channel(self) -> int:
        return len(self.train_snr_db) * self.noisy_copies


class RsrpSettings(Group):
    """The codebook and the reports of the tasks that learn from RSRP, which `measured_beams` above 0 selects."""

    measured_beams: int = Field(default=0, ge=0, le=MAX_CODEBOOK_SIZE)
    codebook_size: int = Field(default=64, ge=2, le=MAX_CODEBOOK_SIZE)
    quantize_reports: bool = False


class TrainingSettings(RsrpSettings):
    """The network, the federated algorithm and the optimizer."""

    model: Name = "beamspace"
    algorithm: Name = "auto"
    probes: int = Field(default=0, ge=0, le=MAX_PROBES)
    hidden_units: int = Field(default=32, ge=1, le=4096)
    dropout: float = Field(default=0.5, ge=0, lt=1)
    widths: Annotated[tuple[Fraction, ...], _List] = Field(default=(), max_length=MAX_USERS)
    fit_to_link: Literal["none", "turns", "shares"] = "none"
    min_turn_share: Fraction = 0.5
    top_share: Fraction = 0.1
    rounds: int = Field(default=50, ge=1, le=1_000_000)
    target_quality: float = Field(default=0.0, ge=0, le=2)
    participation: Fraction = 1.0
    weighting: Literal["dataset", "batch"] = "dataset"
    local_steps: int = Field(default=1, ge=1, le=MAX_LOCAL_STEPS)
    allow_one_local_step: bool = False
    payload_bits: Annotated[Literal[8, 16, 32], BeforeValidator(_parse_integer)] = 32
    batch_size: int = Field(default=160, ge=1)
    optimizer: Literal["adam", "sgd", "muon"] = "adam"
    learning_rate: float = Field(default=0.04, gt=0, le=10)
    server_learning_rate: float = Field(default=0.04, gt=0, le=10)
    proximal_weight: float = Field(default=0.1, ge=0, le=1e3)
    momentum: float = Field(default=0.8, ge=0, lt=1)
    schedule: Literal["cosine", "constant", "trapezoid"] = "cosine"
    centralized_batch_size: int = Field(default=128, ge=1)
    centralized_steps: int = Field(default=10, ge=1, le=1_000_000)
    uploaded_paths: int = Field(default=0, ge=0, le=64)

    @property
    def active_units(self) -> int:
        """The number of hidden units that a dropout mask retains."""
        return round(self.hidden_units * (1 - self.dropout))

    @property
    def samples_per_round(self) -> int:
        return self.batch_size * self.local_steps

    @property
    def algorithm_name(self) -> str:
        """`algorithm`, with "auto" resolved."""
        if self.algorithm != "auto":
            return self.algorithm
        return "fedsgd" if self.local_steps == 1 else "fedavg"


class ScoringSettings(Group):
    """The sample sizes of the evaluation."""

    trials: int = Field(default=1000, ge=2, le=1_000_000)
    # Both defaults fall with U: a trial holds U channels, and each pattern costs a U × U inverse.
    round_trials: int = Field(
        default_factory=_create_scaled_default(10, 25, 1600, "users", "subcarriers"), ge=2, le=10**6
    )
    patterns: int = Field(default_factory=_create_scaled_default(4, 32, 288, "users"), ge=1, le=MAX_PATTERNS)
    coherence_symbols: int = Field(default=10_000, ge=1)
    upload_search: bool = True


class WaitingSettings(Group):
    """Timeouts in seconds, and the quorum. They matter only if a user fails, and may change on resuming."""

    join_timeout: Seconds = 300.0
    round_timeout: Seconds = 60.0
    quorum: Fraction = 0.5


class DesignSettings(BeamSettings, ArraySettings):
    """The settings that beam design depends on."""

    @property
    def pilot_noise(self) -> float:
        """σ²/L: the variance of the noise on a pilot, at each receive antenna."""
        return float(10 ** (-self.snr_db / 10) / self.pilot_length)


# pydantic orders the fields from the last base to the first, and some defaults depend on earlier fields.
class Settings(WaitingSettings, ScoringSettings, TrainingSettings, DatasetSettings, CellSettings, DesignSettings):
    """All settings of a run."""

    model_config = ConfigDict(extra="allow")  # For the settings of plugins only: other keys are rejected below.

    @property
    def plugin_settings(self) -> dict[str, Any]:
        """The values of the settings that plugins declare for this run's algorithm, model and channel model."""
        return dict(self.model_extra or {})

    @property
    def users_per_round(self) -> int:
        return max(1, round(self.participation * self.users))

    @property
    def upload_search_trials(self) -> int:
        """The round trials that the search for the smallest upload scores on. It must resolve 0.2% of the rate."""
        affordable_count = _create_scaled_default(10, 100, 1600, "users", "subcarriers")(dict(self))
        return max(self.round_trials, min(affordable_count, self.trials))

    @property
    def quorum_users(self) -> int:
        return self._count_round_users(self.quorum)

    @property
    def min_turn_users(self) -> int:
        return self._count_round_users(self.min_turn_share)

    def _count_round_users(self, fraction: float) -> int:
        return max(1, math.ceil(round(fraction * self.users_per_round, 9)))

    @property
    def sweep_snr_db(self) -> float:
        """The SNR in dB of the estimate of a unit-norm channel."""
        if not self.pilot_length:
            return self.estimate_snr_db
        return -10 * math.log10(self.pilot_noise * self.rx_antennas * self.tx_antennas)

    @model_validator(mode="after")
    def _resolve_plugin_settings(self) -> Self:
        """Validate the settings of the selected plugin components, add their defaults, and drop those of the others."""
        overrides = self.plugin_settings
        require_known_keys(overrides)
        resolved: dict[str, Any] = {}
        for key in sorted(PLUGIN_SETTINGS.get_names()):
            setting = PLUGIN_SETTINGS[key]
            if getattr(self, setting.selector) in setting.component_names:
                values = {key: overrides[key]} if key in overrides else {}
                resolved |= validate_group(setting.group, values).model_dump()
        object.__setattr__(self, "__pydantic_extra__", resolved)
        return self

    @model_validator(mode="after")
    def _validate_radio(self) -> Self:
        for side in ("tx", "rx"):
            antennas = getattr(self, f"{side}_antennas")
            rows = getattr(self, f"{side}_rows")
            if antennas % rows:
                raise ValueError(f"{side}_antennas = {antennas} cannot be laid out in {side}_rows = {rows} equal rows")
        if self.users * self.paths > self.tx_antennas and not self.measured_beams:
            raise ValueError(
                f"users × paths = {self.users} × {self.paths} = {self.users * self.paths} beams need more "
                f"than tx_antennas = {self.tx_antennas}"
            )
        if len(self.path_gains) != self.paths:
            raise ValueError(f"path_gains needs one gain for each of paths = {self.paths}, not {len(self.path_gains)}")
        if not math.isclose(sum(self.path_gains), 1, abs_tol=1e-3 * self.paths):
            raise ValueError(f"path_gains must add up to 1, not {sum(self.path_gains):g}")
        if self.cell_degrees[0] >= self.cell_degrees[1]:
            raise ValueError(f"cell_degrees = {self.cell_degrees} must give the smaller angle first")
        if self.elevation_degrees[0] > self.elevation_degrees[1]:
            raise ValueError(f"elevation_degrees = {self.elevation_degrees} must give the smaller angle first")
        if self.measured_beams >= self.codebook_size:
            raise ValueError(
                f"measured_beams = {self.measured_beams} must be below codebook_size = {self.codebook_size}"
            )
        if self.probes and not self.pilot_length:
            raise ValueError(f"probes = {self.probes} requires a pilot_length above 0, such as 16")
        return self

    @model_validator(mode="after")
    def _validate_algorithm(self) -> Self:
        if self.active_units < 1:
            raise ValueError(f"dropout = {self.dropout} keeps none of hidden_units = {self.hidden_units}")
        if self.algorithm in ("fedsgd", "topk") and self.local_steps > 1:
            raise ValueError(f"algorithm = {self.algorithm} sends one gradient a round: for local_steps, choose fedavg")
        if self.algorithm == "topk" and (self.widths or self.fit_to_link == "shares"):
            raise ValueError(
                "algorithm = topk has no sub-networks, so it accepts no widths and no fit_to_link = shares"
            )
        if self.algorithm in ("heterofl", "fjord") and max(self.widths[: self.users], default=1) < 1:
            raise ValueError(f"widths = {self.widths} gives no user a width of 1, so the last units would never train")
        return self

    @model_validator(mode="after")
    def _validate_memory(self) -> Self:
        output_weights = self.hidden_units * 2 * self.paths * (self.tx_antennas + self.rx_antennas)
        if self.model == "paper" and output_weights > MAX_OUTPUT_WEIGHTS:
            raise ValueError(
                f"an output layer of {output_weights:,} weights is past the limit of {MAX_OUTPUT_WEIGHTS:,}"
            )
        channel_counts = {
            "channels_per_user": self.channels_per_user,
            "round_trials × users": self.round_trials * self.users,
        }
        for name, channel_count in channel_counts.items():
            if (entries := channel_count * math.prod(self.channel_shape)) > MAX_ENTRIES:
                sizes = f"{'subcarriers × ' * (self.subcarriers > 1)}rx_antennas × tx_antennas"
                raise ValueError(f"{name} × {sizes} = {entries:,} is past the limit of {MAX_ENTRIES:,}")
        return self


def get_group_keys(*groups: type[Group]) -> list[str]:
    """Return the built-in keys of `groups`."""
    return [key for group in groups for key in group.model_fields]


def require_known_keys(values: Mapping[str, Any]) -> None:
    """Raise unless each key of `values` is built in or declared by a loaded plugin."""
    known_keys = {*Settings.model_fields, *PLUGIN_SETTINGS.get_names()}
    for key, value in values.items():
        if isinstance(value, dict):
            raise FedspimError(f"settings belong at the top level, not in a table such as [{key}]")
        if key not in known_keys:
            matches = difflib.get_close_matches(key.lower(), known_keys, n=1)
            hint = f"did you mean {matches[0]!r}?" if matches else _UNKNOWN_KEY_HINT
            raise FedspimError(f"unknown setting {key!r}: {hint}")


def validate_group[G: Group](group: type[G], values: Mapping[str, Any]) -> G:
    """Return `values` as an instance of `group`, or raise a `FedspimError` that names the first invalid one."""
    try:
        return group.model_validate(values)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if error["loc"]:
            key = str(error["loc"][0])
            cause = f"{key} = {values[key]} is not allowed: {cause}"
        raise FedspimError(cause) from None
