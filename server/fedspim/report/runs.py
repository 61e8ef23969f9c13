"""Load stored runs for a report, and determine which of them are comparable."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedspim.config.groups import (
    CellSettings,
    DatasetSettings,
    DesignSettings,
    Settings,
    TrainingSettings,
    get_group_keys,
)
from fedspim.config.source import DataSource
from fedspim.core.console import escape_undecodable
from fedspim.core.errors import FedspimError
from fedspim.runs.reader import RunReader
from fedspim.storage.records import Baselines, Mode, Round, Stop, Summary

# These settings define the problem, and so the meaning of a quality or a symbol count. The others select the method.
CELL_SETTINGS = [key for key in get_group_keys(CellSettings, DesignSettings) if key not in ("seed", "labeller")]
SCENARIO_SETTINGS = [*CELL_SETTINGS, *get_group_keys(DatasetSettings), "codebook_size", "quantize_reports"]


@dataclass(frozen=True)
class FinishedRun:
    """The stored records of a run that has a summary."""

    name: str
    settings: Settings
    rounds: list[Round]
    summary: Summary
    baselines: Baselines
    data: DataSource | None


@dataclass(frozen=True)
class UnfinishedRun:
    """The stored records of a run without a summary. `stop` is None if it is still running or was killed."""

    name: str
    settings: Settings
    rounds: list[Round]
    stop: Stop | None
    data: DataSource | None


Run = FinishedRun | UnfinishedRun


def load_run(run_directory: Path, name: str) -> Run:
    """Load the run in `run_directory`, which reports label with `name`."""
    name = escape_undecodable(name)
    reader = RunReader(run_directory)
    outcome = reader.read_outcome()
    rounds = reader.read_rounds()
    settings = reader.settings.model_copy(update=reader.plugin_settings)  # They are shown without the plugin too.
    if not isinstance(outcome, Summary):
        return UnfinishedRun(name, settings, rounds, outcome, reader.data)
    return FinishedRun(name, settings, rounds, outcome, reader.read_baselines() or Baselines(), reader.data)


def load_finished_run(run_directory: Path, name: str) -> FinishedRun:
    """Load a run as `load_run` does, and raise `FedspimError` if it has no summary."""
    run = load_run(run_directory, name)
    if not isinstance(run, FinishedRun):
        raise FedspimError(f"the run in {run_directory} did not finish")
    return run


def find_differing_keys(settings: Sequence[Settings], keys: Sequence[str]) -> list[str]:
    """Return the `keys` whose values differ among `settings`. A plugin's key may be absent from some of them."""
    dumps = [run_settings.model_dump() for run_settings in settings]
    return [key for key in keys if any(dump.get(key) != dumps[0].get(key) for dump in dumps)]


def has_same_data(run: Run, other: Run) -> bool:
    """Compare the digests of the clients' files. An unfinished run, or one of format 1, has only names and sizes."""
    digests = [item.summary.data_digests if isinstance(item, FinishedRun) else [] for item in (run, other)]
    if all(digests):
        return digests[0] == digests[1]
    return _get_data_name_and_size(run) == _get_data_name_and_size(other)


def _get_data_name_and_size(run: Run) -> tuple[str | None, int | None]:
    # Only a run on files has rounds without a spectral efficiency.
    is_on_files = bool(run.rounds) and run.rounds[-1].spectral_efficiency is None
    return run.data.path.name if run.data else None, run.rounds[-1].raw_upload_symbols if is_on_files else None


def find_matching_run(
    run: FinishedRun, candidates: Sequence[FinishedRun], mode: Mode, dropout: float
) -> FinishedRun | None:
    """Return a candidate that differs from `run` only in having `mode` and `dropout`, preferably with the same seed."""
    keys = [key for key in (*SCENARIO_SETTINGS, "labeller", *get_group_keys(TrainingSettings)) if key != "dropout"]
    if mode == run.summary.mode == "federated":
        keys = [key for key in keys if not key.startswith("centralized_")]
    plugin_keys = run.settings.model_dump().keys() - get_group_keys(Settings)
    matches = [
        other
        for other in candidates
        if (other.summary.mode, other.settings.dropout) == (mode, dropout)
        and not find_differing_keys(
            [run.settings, other.settings], [*keys, *(plugin_keys & other.settings.model_dump().keys())]
        )
        and has_same_data(run, other)
    ]
    return min(matches, key=lambda other: other.settings.seed != run.settings.seed, default=None)
