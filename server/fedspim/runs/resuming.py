"""Find and reopen the run that `--resume` refers to."""

import logging
import re
from pathlib import Path

from fedspim.config.groups import Settings, WaitingSettings
from fedspim.config.resolution import UnresolvedConfig, check_settings
from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError, describe_error
from fedspim.runs.reader import CHECKPOINT_FILE, CONFIG_FILE, SUMMARY_FILE, RunReader
from fedspim.runs.writer import LOCK_FILE, RUNS_DIRECTORY, RunWriter
from fedspim.tasks.plugin_checks import find_plugin_mismatch, get_available_plugins

logger = logging.getLogger(__name__)


def reopen_run(request: UnresolvedConfig, directory: Path | None) -> RunWriter | None:
    """Reopen the run in `directory`, or else the newest unfinished run in runs/ that matches `request`, if any.

    A run keeps its stored settings and data. `request` may change only the quorum and the timeouts.
    """
    if directory is not None:
        return _open_writer(RunReader(directory), request) if (directory / CONFIG_FILE).exists() else None
    for candidate in sorted((lock.parent for lock in RUNS_DIRECTORY.glob(f"*/{LOCK_FILE}")), reverse=True):
        try:
            return _open_writer(RunReader(candidate), request)
        except _PluginMismatchError:
            raise  # The run matches otherwise, and starting a new one would hide the error.
        except (FedspimError, OSError) as error:
            logger.info(f"Skipping an unfinished run: {describe_error(error)}.")
    return None


class _PluginMismatchError(FedspimError):
    """The loaded plugins differ from those of the stored run."""


def _merge_settings(reader: RunReader, request: UnresolvedConfig) -> Settings:
    """Return the stored settings with the permitted overrides. Raise if `request` changes anything else."""
    stored = reader.settings.model_dump()
    # The run stores its algorithm's defaults. The preset values that they replaced were never in effect.
    algorithm_defaults = request.derive_algorithm_defaults()
    overrides = {key: value for key, value in request.specified_values.items() if key not in algorithm_defaults}
    if request.exact:  # It includes the current defaults, which may differ from those of an earlier format.
        for key in reader.migrated_keys:
            if overrides.get(key) == Settings.model_fields[key].default:
                del overrides[key]
    if reader.data:
        overrides.pop("channels_per_user", None)  # The data files determine it.
    if (request.data or (request.exact and reader.data)) and not _has_same_data(reader, request):
        raise FedspimError(f"cannot resume {reader.directory} with other data")
    try:
        settings = check_settings(stored | overrides)
    except FedspimError:
        settings = (
            request.resolve_settings()
        )  # Raises if the request is invalid by itself. Otherwise a key differs below.
    fixed_keys = [key for key in overrides if key not in WaitingSettings.model_fields]
    values = settings.model_dump()
    if changed_keys := [key for key in fixed_keys if values.get(key) != stored.get(key)]:
        raise FedspimError(f"cannot resume {reader.directory} with other settings: {', '.join(changed_keys)}")
    return settings


def _has_same_data(reader: RunReader, request: UnresolvedConfig) -> bool:
    """Compare the file name and the reading options. The content is compared with the checkpoint after loading."""
    if not (reader.data and request.data and reader.data.has_same_name(request.data)):
        return False
    requested = reader.data.model_copy(update=request.data.model_dump(exclude_unset=True))
    return _get_reading_options(requested) == _get_reading_options(reader.data)


def _get_reading_options(source: DataSource) -> dict[str, object]:
    """Return every field of `source` in a canonical form. A file may move, so only its presence counts."""
    options = {key: isinstance(value, Path) or value for key, value in source}
    return options | {
        "axes": source.axes and re.findall(r"\w+", source.axes.lower()),
        "split": source.split or "sector",
        "truth_variable": source.truth and (source.truth_variable or source.variable),
    }


def _open_writer(reader: RunReader, request: UnresolvedConfig) -> RunWriter:
    settings = _merge_settings(reader, request)
    directory = reader.directory
    # A run with a summary is still unfinished if it was killed while writing its report.
    never_started = (directory / LOCK_FILE).exists() and not reader.has_rounds()
    if not ((directory / SUMMARY_FILE).exists() or never_started or (directory / CHECKPOINT_FILE).exists()):
        raise FedspimError(f"cannot resume {directory}: it has no {CHECKPOINT_FILE}")
    if mismatch := find_plugin_mismatch(reader.plugins, get_available_plugins()):
        raise _PluginMismatchError(f"cannot resume {directory}: {mismatch}")
    return RunWriter(settings, directory, "federated")
