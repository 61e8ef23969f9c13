"""Plan the runs of a sweep."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from fedspim.config.groups import ArraySettings, RsrpSettings, Settings, TrainingSettings
from fedspim.config.presets import PRESETS, get_preset_values
from fedspim.config.resolution import UnresolvedConfig, check_settings, extract_group, parse_assignments
from fedspim.config.source import DataSource
from fedspim.core.console import suppress_logging
from fedspim.core.errors import FedspimError
from fedspim.data.splits import DEFAULTS_WITH_DATA
from fedspim.radio.geometry import is_ideal
from fedspim.tasks.factory import create_task, get_task_class, load_task_data
from fedspim.tasks.plugin_checks import require_registered

MAX_RUNS = 10_000
_ALGORITHMS: dict[str, dict[str, Any]] = {
    "Federated dropout": {"algorithm": "fedsgd"},
    "FedAvg": {"algorithm": "fedavg"},
    "FedProx": {"algorithm": "fedprox"},
    "FedAdam": {"algorithm": "fedadam"},
    "HeteroFL": {"algorithm": "heterofl"},
    "FjORD": {"algorithm": "fjord"},
    "Top-k": {"algorithm": "topk", "widths": (), "fit_to_link": "none"},
}
_ROUNDS = (2, 8, 32)
_DROPOUTS = (0.0, 0.25, 0.5, 0.75, 0.9)
_TARGET_QUALITY_BY_CHART = {"Ideal array": 0.99, "Uncalibrated array": 0.96, "Your channels": 0.99}
# The settings that determine a file's channels, and whether each user holds some of them out.
_DATA_INPUT_KEYS = (
    *ArraySettings.model_fields.keys() - {"seed"},
    "users",
    "validation_fraction",
    "dirichlet_alpha",
    *RsrpSettings.model_fields,
    "model",
)
# The settings that a file determines.
_DATA_OUTPUT_KEYS = {
    "users",
    "rx_antennas",
    "tx_antennas",
    "subcarriers",
    "channels_per_user",
    "dirichlet_alpha",
    "codebook_size",
}

_Variant = tuple[str, str, str, dict[str, Any]]  # A `SweepPoint` with unvalidated settings, before its seed is set.


class SweepPoint(NamedTuple):
    """One run, with the chart and the curve that show it, and its step along that curve."""

    chart: str
    curve: str
    step: str
    settings: Settings


def build_sweep_points(config: UnresolvedConfig, vary: Sequence[str], seeds: int) -> list[SweepPoint]:
    """Return the validated runs for each `KEY=VALUES` of `vary`, or for the default sweep, on `seeds` seeds each."""
    first_seed = extract_group(ArraySettings, config.specified_values).seed
    if vary:
        variants = _iter_grid(config, vary, seeds)
    else:
        iter_variants = {"techniques": _iter_techniques, "algorithms": _iter_algorithms}
        variants = iter_variants[
            get_task_class(extract_group(TrainingSettings, config.specified_values)).default_sweep
        ](config)
    points = []
    data_settings: dict[str, dict[str, Any]] = {}
    for chart, curve, step, values in variants:
        if config.data:
            cache_key = str([values.get(key) for key in _DATA_INPUT_KEYS])
            if cache_key not in data_settings:
                with suppress_logging() if data_settings else nullcontext():
                    data_settings[cache_key] = _read_data_settings(config.data, values)
            values = DEFAULTS_WITH_DATA | values | data_settings[cache_key]
        for seed in range(first_seed, first_seed + seeds):
            points.append(SweepPoint(chart, curve, step, check_settings(values | {"seed": seed})))
        settings = points[-1].settings
        require_registered(settings)
        if not (config.data or create_task(settings).can_be_scored()):
            raise FedspimError("a sweep needs a score: users of this model must hold some channels out")
    if len({bool(point.settings.measured_beams) for point in points}) > 1:
        raise FedspimError("models that take RSRP and models that take channels share no metric: sweep them separately")
    return points


def _read_data_settings(data: DataSource, values: dict[str, Any]) -> dict[str, Any]:
    settings, client_datasets = load_task_data(data, values)
    if not create_task(settings, client_datasets).can_be_scored():
        raise FedspimError("a sweep needs a score: every user must hold a position out, and estimates need --truth")
    return settings.model_dump(include=_DATA_OUTPUT_KEYS)


def _iter_grid(config: UnresolvedConfig, vary: Sequence[str], seeds: int) -> Iterator[_Variant]:
    """Yield every combination. The last key varies along each curve."""
    choices = {key: _split_choices(text) for key, text in parse_assignments(vary).items()}
    if "seed" in choices:
        raise FedspimError("seeds are varied with --seeds N, from --seed upwards")
    run_count = math.prod(map(len, choices.values())) * seeds
    if not 0 < run_count <= MAX_RUNS:
        raise FedspimError(f"--vary gives {run_count:,} runs, and a sweep takes 1 to {MAX_RUNS:,}")
    for combination in itertools.product(*choices.values()):
        overrides = dict(zip(choices, combination, strict=True))
        *curve_labels, step = (f"{key} = {value}" for key, value in overrides.items())
        preset = get_preset_values(overrides.pop("preset", None))
        curve = ", ".join(curve_labels) or f"By {list(choices)[-1]}"
        yield "Sweep", curve, step, config.with_overrides(config.explicit | overrides, preset).values


def _split_choices(text: str) -> list[str]:
    """Return the distinct values in `text`. Semicolons separate values that are lists themselves."""
    choices = (choice.strip() for choice in text.split(";" if ";" in text else ","))
    return list(dict.fromkeys(filter(None, choices)))


def _select_arrays(config: UnresolvedConfig) -> dict[str, dict[str, Any]]:
    """Return a preset for each chart: both arrays, unless `config` sets the data, array errors or the model."""
    if config.data:
        return {"Your channels": {}}
    if not is_ideal(extract_group(ArraySettings, config.specified_values)):
        return {"Uncalibrated array": {}}
    if config.specified_values.get("model", "beamspace") != "beamspace":
        return {"Ideal array": {}}
    return {"Ideal array": {}, "Uncalibrated array": PRESETS["uncalibrated"]}


def _iter_algorithms(config: UnresolvedConfig) -> Iterator[_Variant]:
    """Yield each algorithm at each number of rounds. It adapts all of `config`, as it would adapt a preset."""
    for (curve, algorithm), rounds in itertools.product(_ALGORITHMS.items(), _ROUNDS):
        rounds *= 2 if algorithm["algorithm"] == "topk" else 1  # Its rounds are far cheaper.
        values = UnresolvedConfig(algorithm | {"rounds": rounds}, preset=config.specified_values).values
        yield "Algorithms", curve, f"rounds = {rounds}", values


def _iter_techniques(config: UnresolvedConfig) -> Iterator[_Variant]:
    """Yield each way of reducing the overhead at each dropout that retains a unit."""
    for chart, array_preset in _select_arrays(config).items():
        techniques: dict[str, dict[str, Any]] = {
            "One gradient a round": {},
            "16-bit payloads": {"payload_bits": 16},
            "8-bit payloads": {"payload_bits": 8},
            "Stopping at a target": {"target_quality": _TARGET_QUALITY_BY_CHART[chart]},
            "Local steps": {key: PRESETS["lean"][key] for key in ("rounds", "local_steps", "batch_size")},
            "Lean: local steps, 8 bits, 4 units": PRESETS["lean"],
        }
        for (curve, technique), dropout in itertools.product(techniques.items(), _DROPOUTS):
            values = config.with_overrides(technique | {"dropout": dropout}, array_preset).values
            if extract_group(TrainingSettings, values).active_units:
                yield chart, curve, f"dropout = {dropout:g}", values
