"""Migrate stored values to the current format. Every loader calls these, and nothing else interprets a version.

Each function takes plain stored values and their format version, and returns new values with the same meaning.

| Format | Change |
| --- | --- |
| 2 | Positions are held out whole, and lists of paths give the same matrices as Sionna. |
| 3 | Files keep their path loss, subcarriers share their beams, and the meter stores symbols. |
| 4 | Users train on estimates, updates are weighted by dataset size, and searches choose their pilot length. |
"""

from collections.abc import Callable, Mapping
from typing import Any

from fedspim.core.errors import FedspimError
from fedspim.core.versions import FORMAT_VERSION

# The settings that a format introduced, with the values that repeat a run of an earlier format.
_LEGACY_SETTINGS_BY_FORMAT: dict[int, dict[str, Any]] = {
    3: {"path_loss": False, "beam_per_subcarrier": True},
    4: {"train_on": "given", "weighting": "batch"},
}
_LEGACY_SOURCE_BY_FORMAT: dict[int, dict[str, Any]] = {2: {"by_position": False}, 4: {"legacy_reading": True}}
_RENAMED_TENSORS_BY_FORMAT = {4: {"knobs": "score_parameters"}}


def read_format_version(stamp: Mapping[str, object], source: object, newest: int = FORMAT_VERSION) -> int:
    """Return the format version in `stamp`. Raise an error that names `source` if it is above `newest`."""
    version = stamp["format_version"]
    if str(version) not in map(str, range(1, newest + 1)):
        raise FedspimError(
            f"{source} has format version {version}, and this fedspim reads up to version {newest}: upgrade fedspim"
        )
    return int(str(version))


def migrate_settings(stored: Mapping[str, Any], format_version: int) -> dict[str, Any]:
    """Return the settings of a config.toml or a model file, with those that its format lacks."""
    implied = _merge_changes_after(format_version, _LEGACY_SETTINGS_BY_FORMAT)
    if format_version < 4:
        if stored.get("fit_to_link") == "turns" and "quorum" in stored:
            implied["min_turn_share"] = stored["quorum"]
        if stored.get("local_steps") == 1 and stored.get("algorithm", "auto") not in ("auto", "fedsgd", "topk"):
            implied["allow_one_local_step"] = True
    return implied | dict(stored)


def migrate_data_source(stored: Mapping[str, Any], format_version: int) -> dict[str, Any]:
    """Return the [data] table of a config.toml, with the options that read and split its files as that format did."""
    return _merge_changes_after(format_version, _LEGACY_SOURCE_BY_FORMAT) | dict(stored)


def migrate_tensors[T](stored: Mapping[str, T], format_version: int, model: str) -> dict[str, T]:
    """Return the tensors of a model file under their current names. Only the probing network's have changed."""
    new_names = _merge_changes_after(format_version, _RENAMED_TENSORS_BY_FORMAT) if model == "probing" else {}
    return {new_names.get(name, name): tensor for name, tensor in stored.items()}


def migrate_meter(stored: Mapping[str, Any], count_symbols: Callable[[int], int]) -> dict[str, Any]:
    """Return meter.json, which has no version. Before format 3 it listed (link, user, size, count) `buffers`.

    `count_symbols` gives the symbols in a buffer of a size in bytes.
    """
    migrated = dict(stored)
    buffers = migrated.pop("buffers", [])
    totals = [(link, user, count * count_symbols(size), count * size) for link, user, size, count in buffers]
    return migrated | {"sent": [*migrated.get("sent", []), *totals]}


def migrate_baselines(stored: Mapping[str, Any], format_version: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return baselines.json. Format 3 gave every search the run's `pilot_length`, and charted it against its beams."""
    if format_version >= 4 or not stored.get("probing"):
        return dict(stored)
    probing = dict(stored["probing"])
    pilot_length = settings["pilot_length"]
    probing["schemes"] = {
        name: scheme | {"held_out_quality": scheme["rate"], "probe_length": pilot_length}
        for name, scheme in probing["schemes"].items()
    }
    points_by_label = {scheme["label"]: [(scheme["probes"], scheme["rate"])] for scheme in probing["schemes"].values()}
    points_by_label |= probing.pop("rate_by_probes")
    curves = {
        label: [(beam_count * pilot_length, quality) for beam_count, quality in points]
        for label, points in points_by_label.items()
    }
    return {**stored, "probing": probing | {"quality_by_symbols": {settings["snr_db"]: curves}, "is_tuned": False}}


def _merge_changes_after(format_version: int, changes_by_format: Mapping[int, Mapping[str, Any]]) -> dict[str, Any]:
    later_changes = (changes for version, changes in changes_by_format.items() if version > format_version)
    return {key: value for changes in later_changes for key, value in changes.items()}
