"""Resolve settings from presets, a TOML file and the command line, and write them to a TOML file."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w
from pydantic import TypeAdapter, ValidationError

from fedspim.config.algorithm_defaults import DEFAULTS_BY_ALGORITHM
from fedspim.config.groups import (
    PLUGIN_SETTINGS,
    DecibelList,
    Group,
    Settings,
    TrainingSettings,
    require_known_keys,
    validate_group,
)
from fedspim.config.plugin_settings import select_declared_settings
from fedspim.config.presets import get_preset_values
from fedspim.config.source import DataSource
from fedspim.core.console import is_utf8
from fedspim.core.errors import FedspimError
from fedspim.core.versions import FORMAT_VERSION, get_version_metadata
from fedspim.storage.migrations import migrate_data_source, migrate_settings, read_format_version

MAX_CONFIG_BYTES = 2**20
_VERSION_TABLE = "written_by"
_DATA_TABLE = "data"
_PLUGIN_TABLE = "plugins"
_PLUGIN_SETTINGS_TABLE = "plugin_settings"
_DATA_PATH_KEYS = ("path", "truth")
_FILE_URI_PREFIX = "file:///"
# Each of these settings is read by one algorithm only.
_ALGORITHM_BY_KEY = {"proximal_weight": "fedprox", "server_learning_rate": "fedadam", "top_share": "topk"}


class UnresolvedConfig(NamedTuple):
    """Settings before validation. A resumed run or a data file may complete them, and a plugin may declare keys."""

    explicit: dict[str, Any]  # From a config file, the command line or keyword arguments.
    data: DataSource | None = None
    exact: bool = False  # Whether `data=None` means simulated channels, and not the data of a resumed run.
    preset: Mapping[str, Any] = {}  # The named presets, and a stored run's config.toml.

    @property
    def specified_values(self) -> dict[str, Any]:
        """The preset, overridden by the explicit settings."""
        return {**self.preset, **self.explicit}

    @property
    def values(self) -> dict[str, Any]:
        """The preset, overridden by the algorithm's defaults and the explicit settings. Plugins must be loaded."""
        require_known_keys(self.specified_values)
        _require_selected_components(self.specified_values)
        return self.specified_values | self.derive_algorithm_defaults()

    def derive_algorithm_defaults(self) -> dict[str, Any]:
        """Return the settings that follow from naming an algorithm. A plugin's algorithm must be loaded by now."""
        name = str(self.explicit.get("algorithm"))
        if name not in DEFAULTS_BY_ALGORITHM or name == self.preset.get("algorithm"):
            return {}
        return DEFAULTS_BY_ALGORITHM[name].derive_values(extract_group(TrainingSettings, self.preset), self.explicit)

    def with_overrides(self, explicit: Mapping[str, Any], preset: Mapping[str, Any] | None = None) -> UnresolvedConfig:
        """Return a copy in which `preset`, and then `explicit`, replace the present values."""
        preset = preset or {}
        retained = {key: value for key, value in self.explicit.items() if key not in preset}
        return self._replace(explicit={**retained, **explicit}, preset={**self.preset, **preset})

    def resolve_settings(self) -> Settings:
        """Return the validated settings."""
        return check_settings(self.values)

    def require_no_data(self) -> UnresolvedConfig:
        """Return this config, or raise if it names a data file. For a command that reads no channels."""
        if self.data:
            raise FedspimError("the config file names a file under [data], which this command does not read: remove it")
        return self


class ConfigFile(NamedTuple):
    """The migrated contents of a TOML file."""

    values: dict[str, Any]  # Of `plugin_settings`, only those that a loaded plugin declares.
    data: DataSource | None
    plugins: dict[str, str]  # A digest of each plugin that a stored run used. They are compared, and never loaded.
    plugin_settings: dict[str, Any]  # All that a stored run had, whether or not its plugins are loaded.
    is_stored_run: bool  # Whether fedspim wrote the file.
    migrated_keys: frozenset[str]  # The settings that its format lacks.


def load_config(
    preset: str | None = None, config: Path | None = None, assignments: Iterable[str] = ()
) -> UnresolvedConfig:
    """Merge `KEY=VALUE` `assignments` over the file `config` over `preset`. The file may also name the data."""
    unresolved = UnresolvedConfig({}, preset=get_preset_values(preset))
    if config:
        file = read_config(config)
        if file.is_stored_run:  # It lists every setting, so its values must not hide another algorithm's defaults.
            unresolved = unresolved.with_overrides({}, preset=file.plugin_settings | file.values)
        else:
            unresolved = unresolved.with_overrides(file.values)
        unresolved = unresolved._replace(data=file.data)
    return unresolved.with_overrides(parse_assignments(assignments))


def split_assignments(text: str) -> list[str]:
    """Split `text` before each `KEY=`, so that a list value may contain spaces and commas."""
    return [part for part in re.split(r"[\s,;]+(?=\w+\s*=)", text.strip()) if part]


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Return the text value of each `KEY=VALUE`. Raise if a key has two different values."""
    values: dict[str, str] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise FedspimError(f"a setting is written KEY=VALUE, not {assignment!r}")
        value = value.strip("\"'")
        if values.setdefault(key, value) != value:
            raise FedspimError(f"{key} is given twice, as {values[key]} and as {value}")
    return values


def parse_decibel_list(text: str, name: str) -> list[float]:
    """Parse the text of the option `name` as distinct SNRs in dB, in ascending order."""
    try:
        return sorted(set(TypeAdapter(DecibelList).validate_python(text)))
    except ValidationError:
        raise FedspimError(f"{name} takes 1 to 32 numbers from −50 to 100, as in 0,10,20, and not {text!r}") from None


def read_config(path: Path) -> ConfigFile:
    """Read a user's TOML file or a run's config.toml. The settings are migrated, but not validated."""
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise FedspimError(f"{path} is past the limit of {MAX_CONFIG_BYTES:,} bytes for a config file")
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise FedspimError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise FedspimError(f"{path} is not valid TOML: {error}") from None
    is_stored_run = isinstance(values.get(_VERSION_TABLE), dict)
    format_version = _parse_version_table(values.pop(_VERSION_TABLE), path) if is_stored_run else FORMAT_VERSION
    plugins = values.pop(_PLUGIN_TABLE, {}) if is_stored_run else {}
    plugin_settings = values.pop(_PLUGIN_SETTINGS_TABLE, {}) if is_stored_run else {}
    if not isinstance(plugin_settings, dict):
        raise FedspimError(f"{path}: {_PLUGIN_SETTINGS_TABLE} must be a table, not {plugin_settings!r}")
    data = _parse_data_table(values.pop(_DATA_TABLE), path, format_version) if _DATA_TABLE in values else None
    migrated = migrate_settings(values, format_version)
    migrated_keys = frozenset(migrated.keys() - values.keys())
    values = select_declared_settings(plugin_settings) | migrated
    return ConfigFile(values, data, plugins, plugin_settings, is_stored_run, migrated_keys)


def format_config(settings: Settings, data: DataSource | None = None, plugins: Mapping[str, str] | None = None) -> str:
    """Return a run's config.toml. It lists every setting, so that it repeats the run even if defaults change."""
    tables = {
        _DATA_TABLE: data and _dump_data_table(data),
        _PLUGIN_TABLE: plugins,
        _PLUGIN_SETTINGS_TABLE: settings.plugin_settings,
        _VERSION_TABLE: get_version_metadata(),
    }
    built_in_values = settings.model_dump(exclude=set(settings.plugin_settings))
    return tomli_w.dumps(built_in_values | {name: table for name, table in tables.items() if table})


def check_settings(values: Mapping[str, Any]) -> Settings:
    """Return `values` as `Settings`, or raise a `FedspimError` that names the first invalid one."""
    return check_group(Settings, values)


def check_group[G: Group](group: type[G], values: Mapping[str, Any]) -> G:
    """Return `values` as an instance of `group`, or raise a `FedspimError` that names the first invalid one."""
    require_known_keys(values)
    return validate_group(group, values)


def extract_group[G: Group](group: type[G], values: Mapping[str, Any]) -> G:
    """Validate only those `values` that belong to `group`, since a data file may yet determine the others."""
    require_known_keys(values)
    return validate_group(group, {key: values[key] for key in group.model_fields if key in values})


def _require_selected_components(values: Mapping[str, Any]) -> None:
    """Raise if `values` has a setting of one component, such as an algorithm, but leaves that choice at its default."""
    owners = {key: ("algorithm", name) for key, name in _ALGORITHM_BY_KEY.items()}
    for key in PLUGIN_SETTINGS.get_names():
        owners[key] = (PLUGIN_SETTINGS[key].selector, PLUGIN_SETTINGS[key].component_names[0])
    for key, (selector, name) in sorted(owners.items()):
        if key in values and selector not in values:
            raise FedspimError(f"{key} has no effect on the default {selector}: set {selector}={name}")


def _parse_version_table(table: dict[str, Any], config: Path) -> int:
    format_version = read_format_version({"format_version": None} | table, config)
    # A line that is appended to a run's config.toml becomes part of this table.
    if misplaced_keys := table.keys() - get_version_metadata().keys():
        raise FedspimError(f"{config}: move {', '.join(sorted(misplaced_keys))} above [{_VERSION_TABLE}]")
    return format_version


def _parse_data_table(table: object, config: Path, format_version: int) -> DataSource:
    keys = ", ".join(key for key in DataSource.model_fields if key != "path")
    usage = f"[{_DATA_TABLE}] is a table of a path, and optionally {keys}"
    if not isinstance(table, dict):
        raise FedspimError(f"{config}: {usage}")
    paths = {
        key: Path.from_uri(table[key]) for key in _DATA_PATH_KEYS if str(table.get(key)).startswith(_FILE_URI_PREFIX)
    }
    try:
        source = DataSource.model_validate(migrate_data_source(table, format_version) | paths)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
        raise FedspimError(f"{config}: {usage}. {error['loc'][0]}: {error['msg']}") from None
    return source.resolve_paths(config.parent)


def _dump_data_table(data: DataSource) -> dict[str, Any]:
    """TOML holds only UTF-8, so any other path is written as a percent-encoded file URI."""
    table = data.to_absolute().model_dump(exclude_defaults=True)
    for key in table.keys() & _DATA_PATH_KEYS:
        path = table[key]
        table[key] = str(path) if is_utf8(str(path)) else path.as_uri()
    return table
